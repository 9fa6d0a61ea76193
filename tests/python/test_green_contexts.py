"""PyTorch's green contexts, each of which is a share of one device's SMs."""

import contextlib

import pytest
import torch

import blocksmith

pytestmark = pytest.mark.gpu


@contextlib.contextmanager
def as_current_context(green):
    green.set_context()
    try:
        yield
        torch.cuda.synchronize()
    finally:
        green.pop_context()


@contextlib.contextmanager
def as_current_stream(green):
    stream = green.Stream()
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


@pytest.mark.parametrize("enter", [as_current_context, as_current_stream])
@pytest.mark.parametrize("first_call_is_green", [False, True])
@pytest.mark.parametrize("m", [4, 700])
def test_one_kernel_serves_inside_and_outside(own_cache, enter, first_call_is_green, m):
    # Small integers, so that every sum is exact.
    a = torch.randint(-1, 2, (m, 256), device="cuda").bfloat16()
    b = torch.randint(-1, 2, (1024, 256), device="cuda").bfloat16().t()
    expected = (a.float() @ b.float()).bfloat16()
    torch.cuda.synchronize()
    green = torch.cuda.green_contexts.GreenContext.create(16, 0)
    for is_green in (first_call_is_green, not first_call_is_green, True):
        with enter(green) if is_green else contextlib.nullcontext():
            result = blocksmith.mm(a, b)
        assert torch.equal(result, expected)
