"""Whatever view or state a tensor has, an op gives what it gives for a plain copy, or raises one of our errors."""

import contextlib
import random

import pytest
import torch
from torch.autograd import forward_ad

import blocksmith
from reference import DEVICE, E4M3, assert_product, integers, normal, operand, same_bits, scalar

N, K = 64, 256
REFUSALS = TypeError, ValueError, NotImplementedError


def _within(tensor, shape):
    """A larger tensor of NaN, for a view to lie in."""
    room = torch.full((torch.Size(shape).numel() * tensor.itemsize,), 255, dtype=torch.uint8, device=tensor.device)
    return room.view(tensor.dtype).view(shape)


def misaligned(t):
    return _within(t, [t.numel() + 1])[1:].view(t.shape).copy_(t)


def padded(t):
    return _within(t, [*t.shape[:-1], t.size(-1) + 16])[..., :-16].copy_(t)


def stepped(t):
    return _within(t, [*t.shape[:-1], 2 * t.size(-1)])[..., ::2].copy_(t)


def reversed_dimensions(t):
    return _within(t, t.shape[::-1]).permute(*range(t.dim())[::-1]).copy_(t)


def odd_unit_strides(t):
    return t.as_strided(t.shape, [3 if size == 1 else stride for size, stride in zip(t.shape, t.stride(), strict=True)])


def expanded(t):
    return t[:1].expand(t.shape)


def overlapping(t):
    return t.as_strided(t.shape, [1] * t.dim())


def negated(t):
    return torch._neg_view(t) if t.itemsize > 1 and t.is_floating_point() else t


def lazy_zeros(t):
    return torch._efficientzerotensor(t.shape, dtype=t.dtype, device=t.device) if t.itemsize == 2 else t


def parameter(t):
    return torch.nn.Parameter(t, requires_grad=t.is_floating_point())


def subclass(t):
    return t.as_subclass(type("Subclass", (torch.Tensor,), {}))


def for_inference(t):
    with torch.inference_mode():
        return t.clone()


def copy_on_write(t):
    return t.clone()._lazy_clone()


STRIDED = [misaligned, padded, stepped, reversed_dimensions, odd_unit_strides, expanded, overlapping]
ALWAYS_TAKEN = [negated, lazy_zeros, parameter, subclass, for_inference, copy_on_write]


def plain(t):
    with torch.no_grad():
        return torch.empty(t.shape, dtype=t.dtype, device=t.device).copy_(t.resolve_neg()).as_subclass(torch.Tensor)


def scaled(data, scales):
    return data.double() * scales.double()


def cases(m):
    """Each op with its tensors, and the factors and addend that those stand for."""
    a, b, w = operand("fp8-row", m, K), operand("fp8-row", N, K), operand("mxfp4", N, K)
    x, y, bias = normal(m, K), normal(N, K), normal(N)
    layer = blocksmith.Linear(w.data, w.scales, "bf16:mxfp4")
    return {
        "mm": (lambda x, y: blocksmith.mm(x, y.t()), [x, y], lambda x, y: (x.double(), y.double())),
        "addmm": (
            lambda c, x, y: blocksmith.addmm(c, x, y.t()),
            [bias, x, y],
            lambda c, x, y: (x.double(), y.double(), c.double()),
        ),
        "bmm": (
            lambda x, y: blocksmith.bmm(x, y.mT),
            [normal(2, m, K), normal(2, N, K)],
            lambda x, y: (x.double(), y.double()),
        ),
        "grouped_mm": (
            lambda x, y: blocksmith.grouped_mm(x, y.mT, integers(0, m)),
            [x, normal(2, N, K)],
            lambda x, y: (x.double(), y[1].double()),
        ),
        "scaled_mm": (
            lambda a, b, s, t: blocksmith.scaled_mm(a, b.t(), s, t.t()),
            [a.data, b.data, a.scales, b.scales],
            lambda a, b, s, t: (scaled(a, s), scaled(b, t)),
        ),
        "Linear": (layer, [x], lambda x: (x.double(), w.values)),
    }


@pytest.mark.parametrize("m", [1, 5])
@pytest.mark.parametrize("name", cases(1))
def test_a_product_is_right_or_refused(name, m):
    run, tensors, meaning = cases(m)[name]
    run(*tensors)  # a plan for plain tensors must not serve the others
    chance = random.Random(f"{name} {m}")
    for change in STRIDED + ALWAYS_TAKEN:
        at = chance.randrange(len(tensors))
        changed = [change(tensor) if i == at else tensor for i, tensor in enumerate(tensors)]
        may_refuse = change in {"scaled_mm": STRIDED, "bmm": [expanded]}.get(name, [])
        with contextlib.suppress(REFUSALS if may_refuse else ()):
            result = run(*changed)
            assert_product(plain(result), *meaning(*map(plain, changed)), fp8=name == "scaled_mm")


@pytest.mark.parametrize("m", [1, 5])
def test_a_quantizer_gives_the_bits_of_a_plain_copy(m):
    x = normal(m, K)
    for change in STRIDED + ALWAYS_TAKEN:
        changed = change(x)
        result, wanted = (blocksmith.quantize(tensor, "fp8-1x128") for tensor in (changed, plain(changed)))
        assert same_bits(plain(result.data), wanted.data) and same_bits(plain(result.scales), wanted.scales), change


@pytest.mark.parametrize("change", STRIDED + ALWAYS_TAKEN[:1] + ALWAYS_TAKEN[3:], ids=lambda change: change.__name__)
def test_an_output_is_written_rightly_or_refused(change):
    x, y = normal(5, K), normal(N, K)
    out = change(normal(5, N))
    with contextlib.suppress(REFUSALS if change in (*STRIDED, negated) else ()):
        blocksmith.mm(x, y.t(), out=out)
        assert_product(plain(out), x.double(), y.double())


def test_an_output_may_interleave_with_an_input_but_not_overlap_it():
    both, y = normal(5, K + N), normal(N, K)
    x, values = both[:, :K], both[:, :K].double()
    assert_product(blocksmith.mm(x, y.t(), out=both[:, K:]), values, y.double())
    with pytest.raises(ValueError, match=r"^out overlaps input"):
        blocksmith.mm(x, y.t(), out=both[:, K - 8 : K - 8 + N])
    c = normal(5, N)
    addend = c.double()
    assert_product(blocksmith.addmm(c, x, y.t(), out=c), values, y.double(), addend)


def test_forward_mode_derivatives_are_refused_not_zero():
    x, y = normal(5, K), normal(N, K)

    def product(x):
        return blocksmith.mm(x, y.t())

    product(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(product, (x,), (x,))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(torch.vmap(product), (x[None],), (x[None],))
    with forward_ad.dual_level():
        assert_product(product(x), x.double(), y.double())
        with pytest.raises(NotImplementedError, match="forward-mode"):
            product(forward_ad.make_dual(x, x))


def test_empty_batches_give_empty_results():
    a, b = normal(0, 4, 8).requires_grad_(), normal(0, 8, 8).requires_grad_()
    blocksmith.bmm(a, b).sum().backward()
    assert (a.grad.shape, b.grad.shape) == (a.shape, b.shape)
    assert blocksmith.bmm(normal(2, 4, 16)[:0, :, ::2], b.detach()).shape == (0, 4, 8)
    assert blocksmith.grouped_mm(normal(16, 64), normal(2, 64, 16)[:0, :, ::2], integers()).shape == (16, 8)


@pytest.mark.parametrize("value", [float("inf"), float("nan")])
def test_an_empty_sum_is_zero_whatever_its_scales(value):
    a = torch.zeros(32, 0, dtype=E4M3, device=DEVICE)
    assert not blocksmith.scaled_mm(a, a.t(), scalar(value), scalar(value)).any()
    a, scales = torch.ones(16, 128, device=DEVICE).to(E4M3), torch.ones(3, 16, device=DEVICE)
    scales[1] = value
    out = blocksmith.scaled_grouped_mm(a, a.t(), scales.flatten(), scales.flatten(), integers(64, 64, 128))
    assert not out[1].any() and (out[::2] == 64).all()


@pytest.mark.parametrize("b_format", ["fp8-1x128", "fp8-block"])
def test_scaled_mm_takes_128x128_scales_on_a(b_format):
    a, b = operand("fp8-block", 130, K), operand(b_format, 256, K)
    assert_product(blocksmith.scaled_mm(a.data, b.data.t(), a.scales, b.scales.t()), a.values, b.values, fp8=True)
