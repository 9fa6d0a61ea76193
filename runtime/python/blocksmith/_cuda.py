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
empty_here: Callable[..., torch.Tensor] = guards._empty_strided_cuda  # type: ignore[attr-defined]
current_device: Callable[[], int | None] = getattr(torch._C, "_cuda_getDevice", lambda: None)  # CPU builds lack it


# The SMs that PyTorch's own GEMMs leave to other work, or None.
carve_out: Callable[[], int | None] = torch._C._get_sm_carveout_experimental


def sm_count(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def launch_here(calls: tuple[_native.Call, ...], m: int, tensors: tuple[torch.Tensor | None, ...], index: int) -> None:
    """Enqueues on the current stream of the current device, which has this index."""
    _native.launch(calls, m, tensors, torch._C._cuda_getCurrentRawStream(index))


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device_index: int) -> torch.Tensor:
    if current_device() != device_index:
        return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device_index))
    return empty_here(shape, strides, dtype)


def launch(calls: tuple[_native.Call, ...], m: int, tensors: tuple[torch.Tensor | None, ...], index: int) -> None:
    if current_device() == index:
        return launch_here(calls, m, tensors, index)
    with torch.cuda.device(index):
        launch_here(calls, m, tensors, index)
