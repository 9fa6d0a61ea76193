"""Stands in for blocksmith._cuda on a machine with no GPU: CPU tensors visit the emulator for each launch.

Each storage gets an allocation of exactly its size, so the emulator reports any access past its ends.
"""

import contextlib
import ctypes
import os

import torch

from blocksmith import _cuda, _native


class Driver:
    def __init__(self, folder):
        # Loaded by its path, it also answers when the library asks for its soname.
        self.library = ctypes.CDLL(os.path.join(folder, "libcuda.so.1"))
        self.context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), 0)

    def call(self, name, *args):
        status = getattr(self.library, name)(*(ctypes.c_uint64(arg) if type(arg) is int else arg for arg in args))
        assert status == 0, f"{name} failed with {status}"

    def sm_count(self):
        count = ctypes.c_int()
        self.call("cuDeviceGetAttribute", ctypes.byref(count), 16, 0)
        return count.value

    @contextlib.contextmanager
    def preparing(self, device, problem):
        self.call("cuCtxSetCurrent", self.context)
        yield

    @contextlib.contextmanager
    def on_device(self, storage):
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), storage.nbytes())
        try:
            self.call("cuMemcpyHtoD_v2", address, storage.data_ptr(), storage.nbytes())
            yield address.value
            self.call("cuMemcpyDtoH_v2", storage.data_ptr(), address, storage.nbytes())
        finally:
            self.call("cuMemFree_v2", address)

    def launch(self, calls, m, tensors, device_index):
        self.call("cuCtxSetCurrent", self.context)
        with contextlib.ExitStack() as stack:
            copies = {}

            def address_of(tensor):
                if tensor is None or tensor.data_ptr() == 0:
                    return 0
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in copies:
                    copies[storage.data_ptr()] = stack.enter_context(self.on_device(storage))
                return copies[storage.data_ptr()] + tensor.data_ptr() - storage.data_ptr()

            _native.launch(calls, m, tuple(map(address_of, tensors)), 0)


def install(folder):
    os.environ["LD_LIBRARY_PATH"] = folder  # for the tuner's processes
    os.environ["BLOCKSMITH_NVRTC"] = os.path.join(folder, "libemulator_nvrtc.so")
    os.environ["BSM_EMULATOR_SKIP_REPLAYS"] = "1"  # only the tuner replays, for times that mean nothing here
    driver = Driver(folder)
    _cuda.DEVICE_TYPE, _cuda.preparing, _cuda.launch_here = "cpu", driver.preparing, driver.launch
    _cuda.sm_count = lambda device: driver.sm_count()
    _cuda.current_device = lambda: None  # the index of the CPU
    _cuda.empty_here = lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
