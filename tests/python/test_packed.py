"""Packed weights and INT4: the conversions, gemm, and a Linear that packs by itself."""

import copy
import io
import logging

import pytest
import torch
from torch import nn

import blocksmith
from blocksmith import Linear
from reference import DEVICE, assert_product, decode, integers, normal, operand, same_bits, tiled

N, K = 72, 192


def int4(format, *shape, dtype=torch.bfloat16, zero_points=False):
    """Random codes, scales and zero points, and the exact values that they stand for."""
    *stack, rows, k = shape
    size = int(format.partition("-g")[2] or k)
    data = torch.randint(256, (*stack, rows, k // 2), dtype=torch.uint8, device=DEVICE)
    scales = (torch.rand(*stack, rows, k // size, device=DEVICE) + 0.5).to(dtype)
    zeros = torch.randint_like(scales, 16, dtype=torch.uint8) if zero_points else None
    return data, scales, zeros, int4_values(data, scales, zeros)


def int4_values(data, scales, zeros):
    codes = torch.stack([data & 15, data >> 4], -1).flatten(-2).double().unflatten(-1, (scales.size(-1), -1))
    return ((codes - (8 if zeros is None else zeros[..., None])) * scales[..., None]).flatten(-2)


@pytest.mark.parametrize(
    ("format", "dtype", "zero_points"), [("int4-g32", torch.bfloat16, False), ("int4-row", torch.float16, True)]
)
def test_int4_rounds_to_nearest_and_comes_back(format, dtype, zero_points):
    weight = normal(2, N, K, dtype=dtype)
    weight[0, 3] = 0
    data, scales, zeros = blocksmith.quantize(weight, format, zero_points=zero_points)
    assert (data.shape, scales.dtype, zeros is not None) == ((2, N, K // 2), dtype, zero_points)
    values = int4_values(data, scales, zeros)
    step = scales.double().repeat_interleave(K // scales.size(-1), -1)
    assert ((values - weight).abs() <= 0.53 * step).all() and not values[0, 3].any()
    assert torch.equal(
        blocksmith.dequantize(data, scales, format, zero_points=zeros, out_dtype=dtype), values.to(dtype)
    )


@pytest.mark.parametrize("format", ["bf16:int4-g32", "fp8-row:int4-row", "bf16:nvfp4", "fp8-row:mxfp4", "bf16:fp8-row"])
def test_unpack_gives_the_bytes_that_were_packed(format):
    name = format.partition(":")[2]
    if name.startswith("int4"):
        parts = int4(name, 2, N, K, zero_points=True)[:3]
    else:
        weight = operand(name, 2, N, K)
        parts = weight.data, None if name == "fp8-row" else weight.scales, None
    packed = blocksmith.pack(parts[0], parts[1], format, zero_points=parts[2])
    assert (packed.n, packed.k, packed.data.shape[:2]) == (N, K, (2, 2))
    for given, back in zip(parts, blocksmith.unpack(packed), strict=True):
        assert back is None if given is None else same_bits(given, back) and given.dtype == back.dtype


def test_pack_reads_tiled_scales():
    weight = operand("nvfp4", N, K)
    packed = blocksmith.pack(weight.data, tiled(weight.scales), "bf16:nvfp4", scale_layout="128x4")
    assert torch.equal(packed.data, blocksmith.pack(weight.data, weight.scales, "bf16:nvfp4").data)


@pytest.mark.parametrize("inputs", ["bf16", "fp8-row"])
def test_gemm_takes_packed_experts(inputs):
    format, a = f"{inputs}:int4-g64", operand(inputs, 11, K)
    data, scales, zeros, values = int4("int4-g64", 2, N, K, zero_points=True)
    packed = blocksmith.pack(data, scales, format, zero_points=zeros)
    result = blocksmith.gemm(a.data, packed, a.scales, None, format, offsets=integers(4, 11))
    values = values.bfloat16().double() if inputs == "bf16" else values
    assert_product(result[:4], a.values[:4], values[0], fp8=inputs != "bf16")
    assert_product(result[4:], a.values[4:], values[1], fp8=inputs != "bf16")


def test_gemm_takes_fp8_weights_beside_16_bits():
    a, b = operand("bf16", 5, K), operand("fp8-block", N, K)
    packed = blocksmith.pack(b.data, None, "bf16:fp8-block")

    def product(a):
        return blocksmith.gemm(a, packed, None, b.scales, "bf16:fp8-block")

    assert_product(product(a.data), a.values, b.values)
    assert same_bits(torch.compile(product, backend="aot_eager", fullgraph=True)(a.data), product(a.data))


def test_packed_bytes_are_never_read_as_something_else():
    data, scales, _, _ = int4("int4-g32", N, K)
    packed, a = blocksmith.pack(data, scales, "bf16:int4-g32"), operand("fp8-row", 5, K)
    with pytest.raises(ValueError, match="packed for bf16:int4-g32, not for fp8-row:int4-g32"):
        blocksmith.gemm(a.data, packed, a.scales, None, "fp8-row:int4-g32")
    with pytest.raises(TypeError, match=r"packed with torch\.bfloat16 scales"):
        blocksmith.gemm(normal(5, K, dtype=torch.float16), packed, None, None, "fp16:int4-g32")
    with pytest.raises(ValueError, match="a has 160 elements along K, but b has 192"):
        blocksmith.gemm(normal(5, 160), packed, None, None, "bf16:int4-g32")
    with pytest.raises(ValueError, match="b_scales must be None"):
        blocksmith.gemm(normal(5, K), packed, None, scales, "bf16:int4-g32")
    with pytest.raises(ValueError, match="needs packed weights"):
        blocksmith.gemm(normal(5, K), data, None, scales, "bf16:int4-g32")
    with pytest.raises(ValueError, match="multiple of its group"):
        blocksmith.pack(data, scales[:, :2], "bf16:int4-g128")


# ---- Linear


def nvfp4_layer(**options):
    weight = operand("nvfp4", N, K)
    return Linear(weight.data, weight.scales, "bf16:nvfp4", **options), weight


def test_a_linear_holds_its_weight_once_and_saves_it_in_rows():
    layer, weight = nvfp4_layer()
    assert [name for name, _ in layer.named_buffers()] == ["packed"]
    state, plain = layer.state_dict(), Linear(weight.data, weight.scales, "bf16:nvfp4", pack=False)
    assert list(state) == list(plain.state_dict()) == ["weight", "scales"]
    assert same_bits(state["weight"], weight.data) and same_bits(layer.scales, weight.scales)
    torch.save(layer, file := io.BytesIO())
    assert bytes(layer.packed[0, :512].tolist()) not in file.getvalue()
    x = normal(5, K)
    for each in layer, plain, copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert_product(each(x), x.double(), weight.values)


def test_every_way_to_change_a_packed_weight_reaches_the_kernel():
    layer, x = nvfp4_layer()[0], normal(5, K)
    address = layer.packed.data_ptr()

    def load(new):
        layer.load_state_dict({"weight": new.data, "scales": new.scales})

    def write(new):
        layer.weight[:8] = new.data[:8]
        layer.weight.data[8:].copy_(new.data[8:])
        layer.scales.view(torch.uint8).copy_(new.scales.view(torch.uint8))

    def write_while_inferring(new):
        with torch.inference_mode():
            write(new)

    def assign(new):
        layer.weight, layer.scales = new.data, new.scales

    for change in load, write, write_while_inferring, assign:
        change(new := operand("nvfp4", N, K))
        assert_product(layer(x), x.double(), new.values)
        assert change is assign or layer.packed.data_ptr() == address


def test_a_linear_leaves_the_gpu_in_rows_and_packs_again_on_return():
    data, scales, zeros, values = int4("int4-g32", N, K, zero_points=True)
    layer = Linear(data, scales, "bf16:int4-g32", zero_points=zeros)
    torch.save(layer.state_dict(), file := io.BytesIO())
    assert {name for name, _ in layer.to("meta").named_buffers()} == {"weight", "scales", "zero_points"}
    layer.to_empty(device=DEVICE).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    x = normal(2, 3, K)
    assert_product(layer(x), x.double(), values.bfloat16().double())
    assert same_bits(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))
    assert same_bits(Linear.from_checkpoint(layer.state_dict())(x), layer(x))
    with pytest.raises(RuntimeError, match="zero_points is absent in the state"):
        layer.load_state_dict({"weight": data, "scales": scales})


@pytest.mark.parametrize("input_dtype", [torch.bfloat16, torch.float16])
def test_int4_beside_fp8_keeps_its_scales_whatever_the_input(input_dtype):
    source = nn.Linear(K, N, device=DEVICE, dtype=torch.float16)
    layer, x = Linear.from_linear(source, "fp8-row:int4-g64", zero_points=True), normal(5, K, dtype=input_dtype)
    values = int4_values(*(layer.state_dict()[name] for name in ("weight", "scales", "zero_points")))
    exact = decode(*blocksmith.quantize(x, "fp8-row")[:2], "fp8-row") @ values.t() + source.bias.detach()
    assert layer(x).dtype == input_dtype and (layer(x) - exact).norm() < 2**-7 * exact.norm()


def test_w4afp8_is_in_twos_complement():
    data, scales, _, values = int4("int4-g128", N, 256)
    tensors = {
        "weight": (data ^ 0x88).view(torch.int8),
        "weight_scale_inv": scales.float(),
        "input_scale": scales.new_ones(1),
    }
    layer, x = Linear.from_checkpoint(tensors), operand("fp8-row", 5, 256).data.bfloat16()
    assert layer.format == "fp8-tensor:int4-g128"
    assert_product(layer(x), x.double(), values, fp8=True)


def test_a_linear_gives_expanded_weights_their_workspace(own_cache, caplog):
    layer = Linear.from_linear(nn.Linear(256, N, device=DEVICE, dtype=torch.bfloat16), "fp8-row:int4-g128")
    x = normal(20, 256, dtype=torch.bfloat16)
    expected = layer(x)
    with blocksmith.record() as problems:
        layer(x)
    [product] = [problem for problem in problems if problem.startswith("scaled_mm")]
    blocksmith.tune(product, flags=["--config", "sm90_swap tile=32x64 expand=b"])
    with caplog.at_level(logging.DEBUG, "blocksmith"):
        torch.testing.assert_close(layer(x), expected, rtol=2**-7, atol=2**-9)
    assert "expand=b" in caplog.text
