import random

import pytest
import torch

import blocksmith
from reference import assert_product, normal, same_bits

M, N, K = 24, 64, 128


@pytest.mark.parametrize(("dtype", "out_dtype"), [(torch.bfloat16, None), (torch.float16, torch.float32)])
def test_mm(dtype, out_dtype):
    x, w = normal(M, K, dtype=dtype), normal(N, K, dtype=dtype)
    assert_product(blocksmith.mm(x, w.t(), out_dtype), x.double(), w.double(), dtype=out_dtype or dtype)


def laid_out(tensor, how):
    rows, columns = tensor.shape
    storage = tensor.new_full((2 * (rows + 8) * (columns + 8),), torch.nan)
    strides, offset = {
        "rows": ((columns, 1), 0),
        "columns": ((1, rows), 0),
        "padded": ((columns + 8, 1), 8),
        "unaligned": ((columns + 1, 1), 1),
        "scattered": ((2 * columns, 2), 0),
    }[how]
    return storage.as_strided(tensor.shape, strides, offset).copy_(tensor)


def test_mm_takes_any_strides():
    chance, hows = random.Random(1), ["rows", "columns", "padded", "scattered"]
    x, w = normal(M, K), normal(K, N)
    for left, right in [*(chance.choices(hows, k=2) for _ in range(12)), ("unaligned", "rows")]:
        assert_product(blocksmith.mm(laid_out(x, left), laid_out(w, right)), x.double(), w.double().t())
    assert_product(blocksmith.mm(x[:1].expand(M, K), w), x[:1].expand(M, K).double(), w.double().t())


def test_a_plan_is_not_reused_for_another_alignment():
    storage, w = normal(M * K + 1), normal(K, N)
    for x in storage[:-1].view(M, K), storage[1:].view(M, K):
        assert_product(blocksmith.mm(x, w), x.double(), w.double().t())


def test_odd_sizes():
    x, w = normal(1, 37), normal(13, 37)
    assert_product(blocksmith.mm(x, w.t()), x.double(), w.double())


def test_empty_sizes():
    assert blocksmith.mm(normal(0, K), normal(K, N)).shape == (0, N)
    assert blocksmith.mm(normal(M, K), normal(K, 0)).shape == (M, 0)
    assert blocksmith.bmm(normal(0, M, K), normal(0, K, N)).shape == (0, M, N)
    bias = normal(N)
    assert torch.equal(blocksmith.addmm(bias, normal(M, 0), normal(0, N)), bias.expand(M, N))


def test_out_is_written_and_nothing_round_it():
    x, w, frame = normal(M, K), normal(N, K), normal(M + 2, N + 16)
    expected, out = frame.clone(), frame[1:-1, 8:-8]
    expected[1:-1, 8:-8] = blocksmith.mm(x, w.t())
    version = out._version
    assert blocksmith.mm(x, w.t(), out=out) is out
    assert same_bits(frame, expected)
    assert out._version > version


@pytest.mark.parametrize("shape", [(N,), (1, N), (M, N), (M, 1), (1,), ()])
def test_addmm_broadcasts(shape):
    x, w, c = normal(M, K), normal(N, K), normal(shape)
    assert_product(blocksmith.addmm(c, x, w.t(), beta=-3, alpha=0.5), x.double() / 2, w.double(), -3 * c.double())


def test_addmm_ignores_its_input_if_beta_is_zero():
    x, w = normal(M, K), normal(N, K)
    assert_product(blocksmith.addmm(normal(N) * torch.nan, x, w.t(), beta=0), x.double(), w.double())


def test_bmm():
    x, w = normal(3, M, K), normal(3, N, K)
    assert_product(blocksmith.bmm(x, w.mT), x.double(), w.double())
    assert_product(blocksmith.bmm(x, w[:1].expand(3, N, K).mT), x.double(), w[:1].double())


@pytest.mark.parametrize(
    "compute",
    [
        lambda ops, x, w, c: ops.mm(x[0], w[0].t()),
        lambda ops, x, w, c: ops.addmm(c, x[0], w[0].t(), beta=2, alpha=0.5),
        lambda ops, x, w, c: ops.bmm(x, w.mT),
    ],
    ids=["mm", "addmm", "bmm"],
)
def test_gradients(compute):
    # Sums of small integers are exact, so the gradients must be PyTorch's to the bit.
    ours = [normal(*shape).sign().requires_grad_() for shape in [(3, M, K), (3, N, K), (N,)]]
    theirs = [tensor.detach().double().requires_grad_() for tensor in ours]
    result = compute(blocksmith, *ours)
    grad = normal(*result.shape).sign()
    result.backward(grad)
    compute(torch, *theirs).backward(grad.double())
    for our, their in zip(ours, theirs, strict=True):
        assert our.grad is their.grad is None or torch.equal(our.grad.double(), their.grad)
