"""All that the package asks of torch.cuda."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from . import _native

DEVICE_TYPE = "cuda"


@contextmanager
def preparing(device: torch.device, problem: str) -> Iterator[None]:
    """Makes the device's context current, for loading kernels into it."""
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"no kernel is loaded for {problem}; make the same call once before capturing a graph")
        torch.cuda.current_stream().query()  # a thread gets its context from its first real call to CUDA
        yield


def launch(call: _native.Call, tensors: Sequence[torch.Tensor | None], device_index: int) -> None:
    """Enqueues on the device's current stream. The public ways to ask for both take longer than the launch."""
    if torch._C._cuda_getDevice() != device_index:
        with torch.cuda.device(device_index):
            return launch(call, tensors, device_index)
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    _native.launch(call, addresses, torch._C._cuda_getCurrentRawStream(device_index))
