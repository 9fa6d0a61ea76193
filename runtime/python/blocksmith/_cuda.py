"""All that the package asks of torch.cuda."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch._C._dynamo import guards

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


# The public ways to allocate, and to ask for the device and the stream, each take about as long as a launch. These are
# the ones that Inductor's code uses.
_empty_strided_cuda: Callable[..., torch.Tensor] = guards._empty_strided_cuda  # type: ignore[attr-defined]


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device_index: int) -> torch.Tensor:
    if torch._C._cuda_getDevice() != device_index:
        return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device_index))
    return _empty_strided_cuda(shape, strides, dtype)


def launch(calls: tuple[_native.Call, ...], m: int, tensors: tuple[torch.Tensor | None, ...], device_index: int) -> None:
    """Enqueues on the device's current stream."""
    if torch._C._cuda_getDevice() != device_index:
        with torch.cuda.device(device_index):
            return launch(calls, m, tensors, device_index)
    _native.launch(calls, m, tensors, torch._C._cuda_getCurrentRawStream(device_index))
