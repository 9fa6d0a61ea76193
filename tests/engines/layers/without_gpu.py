"""Makes an engine believe in an H100, so that it builds its layers as it would there. Tensors stay on the CPU."""

import os
import sys
from types import SimpleNamespace

import torch

H100 = SimpleNamespace(name="NVIDIA H100", major=9, minor=0, total_memory=80 << 30, multi_processor_count=132)


def pretend():
    # The engines' extensions name functions of the driver that the emulator lacks, and never call them here.
    sys.setdlopenflags(os.RTLD_LAZY)
    answers = {
        "current_device": 0,
        "device_count": 1,
        "get_device_capability": (H100.major, H100.minor),
        "get_device_name": H100.name,
        "get_device_properties": H100,
        "max_memory_allocated": 0,
        "mem_get_info": (H100.total_memory, H100.total_memory),
        "set_device": None,
        "synchronize": None,
        "empty_cache": None,
    }
    for name, answer in answers.items():
        for module in torch.cuda, torch.accelerator:
            if hasattr(module, name):
                setattr(module, name, lambda *args, answer=answer, **kwargs: answer)
