"""Bad input raises an exception that begins with the argument's name."""

import pytest
import torch

import blocksmith
from blocksmith import _cuda, compat
from reference import integers, normal, operand, scalar, tiled

M, N, K = 24, 256, 256
x, w, stack = normal(M, K), normal(N, K), normal(3, N, K)
a8, b8 = operand("fp8-1x128", M, K), operand("fp8-block", N, K)
a4, b4 = operand("nvfp4", M, K), operand("nvfp4", N, K)
experts = operand("fp8-block", 3, N, K)

CALLS = {
    blocksmith.mm: {"input": x, "mat2": w.t()},
    blocksmith.addmm: {"input": normal(N), "mat1": x, "mat2": w.t()},
    blocksmith.grouped_mm: {"input": x, "mat2": stack.mT, "offs": integers(5, 5, M)},
    blocksmith.scaled_mm: {"input": a8.data, "mat2": b8.data.t(), "scale_a": a8.scales, "scale_b": b8.scales.t()},
    blocksmith.gemm: {"a": x, "b": b4.data, "a_scales": None, "b_scales": b4.scales, "format": "bf16:nvfp4"},
    blocksmith.quantize: {"input": x, "format": "nvfp4"},
    blocksmith.dequantize: {"data": a8.data, "scales": a8.scales, "format": "fp8-1x128"},
    compat.mm_fp4: {"a": a4.data, "b": b4.data.T, "a_descale": tiled(a4.scales), "b_descale": tiled(b4.scales).T},
    compat.group_deepgemm_fp8_nt_groupwise: {
        "a": a8.data,
        "b": experts.data,
        "a_scale": a8.scales,
        "b_scale": experts.scales,
        "m_indices": integers(*[0] * M),
    },
}

FAULTS = [
    (blocksmith.mm, "input", x.float()),
    (blocksmith.mm, "input", x[0]),
    (blocksmith.mm, "input", x[:, :8]),
    (blocksmith.mm, "input", [[1.0]]),
    (blocksmith.mm, "input", None),
    (blocksmith.mm, "input", x.to_sparse()),
    (blocksmith.mm, "mat2", w.t().half()),
    (blocksmith.mm, "out_dtype", torch.int32),
    (blocksmith.mm, "out", normal(M, N - 1)),
    (blocksmith.mm, "out", normal(N, M).t()),
    (blocksmith.mm, "out", normal(N).expand(M, N)),
    (blocksmith.mm, "out", normal(M, N, dtype=torch.float16)),
    (blocksmith.addmm, "input", normal(N - 1)),
    (blocksmith.addmm, "alpha", "2"),
    (blocksmith.grouped_mm, "offs", None),
    (blocksmith.grouped_mm, "offs", integers(5, M)),
    (blocksmith.grouped_mm, "offs", integers(5, 5, M).long()),
    (blocksmith.grouped_mm, "bias", normal(N)),
    (blocksmith.scaled_mm, "input", x),
    (blocksmith.scaled_mm, "mat2", b8.data),
    (blocksmith.scaled_mm, "scale_a", a8.scales[1:]),
    (blocksmith.scaled_mm, "scale_a", scalar(1)),
    (blocksmith.scaled_mm, "scale_a", a8.scales.double()),
    (blocksmith.scaled_mm, "scale_b", scalar(1).expand(2, 2)),
    (blocksmith.scaled_mm, "bias", normal(N, dtype=torch.float16)),
    (blocksmith.scaled_mm, "out_dtype", torch.int32),
    (blocksmith.gemm, "format", "int4"),
    (blocksmith.gemm, "a", normal(M, K + 1)[:, 1:]),
    (blocksmith.gemm, "a_scales", scalar(1)),
    (blocksmith.gemm, "b_scales", None),
    (blocksmith.gemm, "b_scales", b4.scales[:, 1:]),
    (blocksmith.gemm, "b_scales", torch.cat([b4.scales.view(torch.uint8)] * 2, 1)[:, 1 : K // 16 + 1]),
    (blocksmith.gemm, "global_scale", normal(2, dtype=torch.float32)),
    (blocksmith.quantize, "input", x[:, :24]),
    (blocksmith.quantize, "input", x.double()),
    (blocksmith.quantize, "scale", normal(2, dtype=torch.float32)),
    (blocksmith.quantize, "scale_layout", "column"),
    (blocksmith.quantize, "rounding", "upwards"),
    (blocksmith.quantize, "rounding", "row"),
    (blocksmith.gemm, "load", "row"),
    (blocksmith.mm, "mat2", w.t().to("meta")),
    (blocksmith.mm, "out", normal(M, N).to("meta")),
    (blocksmith.mm, "out", x),
    (blocksmith.quantize, "rounding", "torchao k=4096"),
    (blocksmith.dequantize, "scales", a8.scales[:, :1]),
    (compat.mm_fp4, "a_descale", a4.scales),
    (compat.mm_fp4, "b", b4.data.T.contiguous()),
    (compat.mm_fp4, "alpha", scalar(1).double()),
    (compat.mm_fp4, "backend", "triton"),
    (compat.group_deepgemm_fp8_nt_groupwise, "b_scale", experts.scales[:2]),
    (compat.group_deepgemm_fp8_nt_groupwise, "m_indices", integers(0)),
]


@pytest.mark.parametrize(("function", "name", "value"), FAULTS, ids=[f"{f.__name__}-{name}" for f, name, _ in FAULTS])
def test_a_fault_is_named(function, name, value):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=rf"^(unknown )?{name}\b"):
        function(**{**CALLS[function], name: value})


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
def test_cpu_tensors_are_refused(function, monkeypatch):
    monkeypatch.setattr(_cuda, "DEVICE_TYPE", "cuda")
    arguments = {name: value.cpu() if torch.is_tensor(value) else value for name, value in CALLS[function].items()}
    with blocksmith.record(), pytest.raises(ValueError, match=f"^{next(iter(arguments))} is on cpu; .* CUDA tensors"):
        function(**arguments)


@pytest.mark.parametrize(
    "function",
    [f for f in CALLS if len(CALLS[f]) > 3 or f is blocksmith.grouped_mm],
    ids=lambda function: function.__name__,
)
def test_no_scales_or_routing_may_be_a_little_short(function):
    """The library cannot see sizes, so one that slipped through would be read past its end."""
    for name, tensor in list(CALLS[function].items())[2:]:
        for dim in range(tensor.dim()) if torch.is_tensor(tensor) else ():
            with pytest.raises(ValueError, match=name):
                function(**{**CALLS[function], name: tensor.narrow(dim, 1, tensor.size(dim) - 1).clone()})


def test_a_freed_storage_is_refused():
    weight = w.clone()
    blocksmith.mm(x, weight.t())
    transposed = weight.t()
    weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"^mat2 has no memory"):
        blocksmith.mm(x, transposed)


def test_only_dense_ops_have_gradients():
    input = x.clone().requires_grad_()
    result = blocksmith.gemm(**{**CALLS[blocksmith.gemm], "a": input})
    with pytest.raises(NotImplementedError, match="gemm does not support autograd"):
        result.sum().backward()
    with pytest.raises(RuntimeError, match="does not support autograd when it is given its output"):
        blocksmith.mm(input, w.t(), out=normal(M, N))
