"""MLP, Experts and route, against float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import blocksmith
from blocksmith import MLP, Clamp, Experts, ExpertWeights, Linear
from blocksmith._formats import operand_formats
from blocksmith._layer import rounding_for
from reference import DEVICE, normal, same_bits, scalar

ACTIVATIONS = {"silu": functional.silu, "gelu": functional.gelu, "relu2": lambda x: x.relu() ** 2}


def values_of(layer):
    """A Linear's or ExpertWeights' weight in float64."""
    if isinstance(layer, nn.Linear) or layer.scales is None:
        return layer.weight.detach().double()
    format = operand_formats(layer.format)[1].name
    if "int4" in format and "fp8" in layer.format:  # beside FP8 no weight is rounded to 16 bits
        codes = torch.stack([layer.weight & 15, layer.weight >> 4], -1).flatten(-2).double() - 8
        return codes * layer.scales.double().repeat_interleave(codes.size(-1) // layer.scales.size(-1), -1)
    parts = [(layer.weight, layer.scales)] if layer.weight.dim() == 2 else zip(layer.weight, layer.scales, strict=True)
    options = {"out_dtype": torch.float32}
    values = torch.stack([blocksmith.dequantize(w.clone(), s.clone(), format, **options) for w, s in parts]).double()
    if layer.global_scale is not None:
        values *= layer.global_scale.view(len(values), -1, 1)
    return values[0] if layer.weight.dim() == 2 else values


def as_input(x, layer, dtype):
    """What a layer's GEMM sees of these values."""
    format = operand_formats(getattr(layer, "format", "bf16"))[0]
    if format.scale is None:
        return x.to(dtype).double()
    data, scales, factor = blocksmith.quantize(
        x.float(), format.name, scale=layer.input_scale, rounding=rounding_for(format.name)
    )
    return blocksmith.dequantize(data, scales, format.name, global_scale=factor, out_dtype=torch.float32).double()


def gated(x, activation="silu", gate="halves", clamp=None):
    if gate is None:
        return ACTIVATIONS[activation](x)
    gates, ups = x.chunk(2, -1) if gate == "halves" else (x[..., ::2], x[..., 1::2])
    if clamp is None:
        return ACTIVATIONS[activation](gates) * ups
    gates = gates.clamp(max=clamp.limit)
    return gates * torch.sigmoid(clamp.alpha * gates) * (ups.clamp(-clamp.limit, clamp.limit) + clamp.beta)


def either_way(inner):
    """Three versions of the inner values, since the FP8 tensor cores' short sums may send one near a tie either way."""
    nudge = 2**-11 * inner.square().mean(-1, keepdim=True).sqrt()
    return inner, inner + nudge, inner - nudge


def assert_close(result, expected, format):
    """Each row must be close to one version of it. A code that differs moves a coarse format's result the most."""
    allowed = 0.04 if operand_formats(format)[0].per_item > 1 else 0.015
    versions = expected[None] if expected.dim() == result.dim() else expected
    assert result.shape == versions.shape[1:]
    errors, sizes = (result.double() - versions).norm(dim=-1).amin(0), versions[0].norm(dim=-1)
    assert (errors <= allowed * sizes).all(), (errors / sizes).max()


# ---- MLP


def linear_of(k, n, format, bias=False, dtype=torch.bfloat16):
    plain = nn.Linear(k, n, bias, device=DEVICE, dtype=dtype).requires_grad_(False)
    plain.weight.normal_(std=k**-0.5)
    if format in ("bf16", "fp16"):
        return plain
    layer = Linear.from_linear(plain, format)
    if format in ("fp8-tensor", "nvfp4"):
        layer.input_scale = scalar(0.02 if format == "fp8-tensor" else 0.004)
    return layer


def mlp_in_float64(mlp, x, **epilogue):
    def project(layer, values):
        return as_input(values, layer, x.dtype) @ values_of(layer).t() + (
            0 if layer.bias is None else layer.bias.double()
        )

    inner = gated(project(mlp.gate_up, x), **epilogue)
    dtype = x.dtype if "row" in getattr(mlp.down, "format", "") else inner.dtype
    return torch.stack([project(mlp.down, version.to(dtype)) for version in either_way(inner)])


@pytest.mark.parametrize(
    ("format", "launches"),
    [
        ("bf16", 3),
        ("fp8-block", 3),
        ("fp8-row", 4),
        ("fp8-tensor", 3),
        ("mxfp8", 3),
        ("nvfp4", 3),
        ("bf16:int4-g64", 3),
        ("bf16:nvfp4", 3),
        ("fp8-block:mxfp4", 3),
    ],
)
def test_an_mlp_goes_from_the_residual_stream_to_its_output(format, launches, caplog):
    weight = normal(128)
    mlp = MLP(linear_of(128, 384, format), linear_of(192, 128, format), norm_weight=weight)
    x, residual = normal(2, 3, 128), normal(2, 3, 128)
    x[1, 0] = -residual[1, 0]
    with caplog.at_level("DEBUG", "blocksmith"):
        out, total = mlp(x, residual)
    assert sum(record.getMessage().startswith("mlp") for record in caplog.records) == launches
    assert torch.equal(total, x + residual)
    normalized = functional.rms_norm(total.double(), (128,), weight.double(), 1e-6).bfloat16()
    assert_close(out.flatten(0, 1), mlp_in_float64(mlp, normalized.flatten(0, 1)), format)
    assert not out[1, 0].any()


@pytest.mark.parametrize(
    "epilogue",
    [
        {"activation": "gelu"},
        {"activation": "relu2", "gate": None},
        {"gate": "interleaved", "clamp": Clamp(1, 1.702, 1)},
    ],
)
def test_an_mlp_takes_each_kind_of_gate_and_biases(epilogue):
    width = 72 if epilogue.get("gate", "halves") is None else 144
    mlp = MLP(
        linear_of(64, width, "fp16", True, torch.float16), linear_of(72, 64, "fp16", True, torch.float16), **epilogue
    )
    x = normal(5, 64, dtype=torch.float16)
    assert_close(mlp(x), mlp_in_float64(mlp, x, **epilogue), "fp16")
    assert mlp(x[:0]).shape == (0, 64)


def test_a_token_keeps_its_bits_in_any_batch_and_beside_a_nan():
    gate_up, down = linear_of(256, 256, "fp8-block"), linear_of(128, 256, "fp8-block")
    mlp = MLP(gate_up, down, norm_weight=normal(256), gemma=True, batch_invariant=True)
    x = normal(70, 256)
    alone = mlp(x[3:4])
    x[4, 9] = torch.nan
    together = mlp(x)
    assert same_bits(together[3:4], alone)
    assert together.isnan().any(1).tolist() == [row == 4 for row in range(70)]


def test_an_mlp_of_three_layers_traces_and_saves():
    gate, up, down = linear_of(64, 64, "bf16"), linear_of(64, 64, "bf16"), linear_of(64, 64, "bf16")
    norm = nn.RMSNorm(64, 1e-5, device=DEVICE, dtype=torch.bfloat16)
    x = normal(4, 64)
    plain = MLP.from_linears(gate, up, down, norm=norm)
    assert_close(plain(x), down(functional.silu(gate(norm(x))) * up(norm(x))).detach().double(), "bf16")
    packed = MLP.from_linears(gate, up, down, "bf16:mxfp4", norm=norm)
    assert same_bits(torch.compile(packed, fullgraph=True, backend="aot_eager")(x, x)[0], packed(x, x)[0])
    other = MLP.from_linears(up, gate, down, "bf16:mxfp4", norm=norm)
    other.load_state_dict(packed.state_dict())
    assert same_bits(other(x), copy.deepcopy(packed)(x))


@pytest.mark.parametrize("format", ["fp8-block", "fp8-tensor", "bf16:nvfp4", "bf16:int4-g32"])
def test_layers_that_share_an_input_become_one_with_the_same_weights(format):
    layers = [linear_of(128, n, format, bias=n == 64) for n in (192, 64, 32)]
    layers[1].scales = layers[1].scales * 2 if "fp8" in format else layers[1].scales
    whole = Linear.concatenate(layers)
    assert torch.equal(values_of(whole), torch.cat([values_of(layer) for layer in layers]))
    x = normal(3, 128)
    assert_close(whole(x), torch.cat([layer(x) for layer in layers], 1).double(), format)


def test_an_mlp_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="does not feed down"):
        MLP(linear_of(64, 64, "bf16"), linear_of(64, 64, "bf16"))
    with pytest.raises(ValueError, match="gate_up is bf16, but down is fp8-row"):
        MLP(linear_of(64, 128, "bf16"), linear_of(64, 64, "fp8-row"))
    with pytest.raises(ValueError, match="need gate=interleaved"):
        MLP(linear_of(64, 192, "bf16:mxfp4"), linear_of(96, 64, "bf16:mxfp4"))(normal(1, 64))
    with pytest.raises(ValueError, match="clamp is for a gate with silu"):
        MLP(linear_of(64, 128, "bf16"), linear_of(64, 64, "bf16"), activation="gelu", clamp=Clamp(7))(normal(1, 64))
    dynamic = MLP(*(Linear.from_linear(linear_of(64, n, "bf16"), "fp8-tensor") for n in (128, 64)))
    with pytest.raises(ValueError, match="up_input_scale"):
        dynamic(normal(1, 64))


# ---- Experts


def stack_of(experts, k, n, format, bias=False):
    options = {"bias": normal(experts, n) if bias else None}
    if format in ("fp8-tensor", "nvfp4"):
        options["input_scale"] = scalar(0.02 if format == "fp8-tensor" else 0.004)
    return ExpertWeights.from_tensor(normal(experts, n, k) * k**-0.5, format, **options)


def experts_of(format, count=5, hidden=128, inner=192, bias=False, **options):
    width = inner if options.get("gate", "halves") is None else 2 * inner
    return Experts(
        stack_of(count, hidden, width, format, bias), stack_of(count, inner, hidden, format, bias), **options
    )


def rows_in_float64(layer, x, ids, input_weights=None, **epilogue):
    """[versions, tokens, choices, hidden], for ids that are indices or -1."""
    rows = x.new_zeros((3, *ids.shape, x.size(1)), dtype=torch.float64)
    weights = values_of(layer.gate_up), values_of(layer.down)

    def project(stack, weight, expert, values):
        return as_input(values, stack, x.dtype) @ weight[expert].t() + (
            0 if stack.bias is None else stack.bias[expert].double()
        )

    for expert in range(layer.down.experts):
        tokens, slots = (ids == expert).nonzero(as_tuple=True)
        if len(tokens):
            inputs = (
                x[tokens] if input_weights is None else (x[tokens] * input_weights[tokens, slots, None]).to(x.dtype)
            )
            inner = gated(project(layer.gate_up, weights[0], expert, inputs), **epilogue)
            dtype = x.dtype if "row" in layer.down.format else inner.dtype
            for own, version in zip(rows, either_way(inner), strict=True):
                own[tokens, slots] = project(layer.down, weights[1], expert, version.to(dtype))
    return rows


def choices(tokens, count, top_k):
    weights, ids = torch.randn(tokens, count, device=DEVICE).softmax(1).topk(top_k)
    return ids, weights


@pytest.mark.parametrize(
    "format",
    [
        "bf16",
        "fp8-block",
        "fp8-row",
        "fp8-tensor",
        "mxfp8",
        "bf16:int4-g32",
        "bf16:mxfp4",
        "bf16:nvfp4",
        "fp8-row:mxfp4",
        "fp8-block:int4-g64",
    ],
)
def test_experts_give_the_weighted_sum(format):
    layer, x, (ids, weights) = experts_of(format), normal(7, 128), choices(7, 5, 2)
    assert_close(layer(x, ids, weights), (rows_in_float64(layer, x, ids) * weights[..., None]).sum(-2), format)


@pytest.mark.parametrize("format", ["fp8-block", "fp8-row", "fp8-tensor", "bf16:nvfp4", "fp8-block:int4-g64"])
def test_gathered_rows_give_the_bits_that_copied_ones_do(format, caplog):
    layer, x = experts_of(format, count=4, inner=64, shared_expert=True, batch_invariant=True), normal(700, 128)
    ids, weights = choices(700, 3, 2)
    ids[::9, 0] = -1
    with caplog.at_level("DEBUG", "blocksmith"):
        halves = [layer(*half) for half in zip(x.chunk(2), ids.chunk(2), weights.chunk(2), strict=True)]
        assert "sort threads=" not in caplog.text
        together = layer(x, ids, weights)
        assert "sort threads=" in caplog.text
    assert same_bits(together, torch.cat(halves))


def test_experts_as_gpt_oss_has_them():
    epilogue = {"gate": "interleaved", "clamp": Clamp(1, 1.702, 1)}
    layer = experts_of("bf16:mxfp4", hidden=96, inner=96, bias=True, routed_scale=2.5, **epilogue)
    x, (ids, weights) = normal(6, 96), choices(6, 5, 3)
    expected = 2.5 * (rows_in_float64(layer, x, ids, **epilogue) * weights[..., None]).sum(-2)
    assert_close(
        layer(x.view(2, 3, 96), ids.int().view(2, 3, 3), weights.view(2, 3, 3)).flatten(0, 1), expected, "bf16"
    )
    assert layer(x[:0], ids[:0], weights[:0]).shape == (0, 96)


def test_a_shared_expert_takes_every_token_and_weights_may_go_on_the_input():
    layer = experts_of("bf16", inner=64, shared_expert=True, weigh_input=True, activation="relu2", gate=None)
    x, (ids, weights) = normal(6, 128), choices(6, 4, 1)
    all_ids, all_weights = functional.pad(ids, (0, 1), value=4), functional.pad(weights, (0, 1), value=1)
    expected = rows_in_float64(layer, x, all_ids, all_weights, activation="relu2", gate=None).sum(-2)
    assert_close(layer(x, ids, weights), expected, "bf16")


def test_a_rank_adds_nothing_for_other_ranks_experts_or_for_wrong_ids():
    expert_map = torch.tensor([-1, 2, -1, 0, 1, 99], dtype=torch.int32, device=DEVICE)
    layer = experts_of("fp8-block", count=4, inner=128, expert_map=expert_map, uncombined=True)
    layer.gate_up.scales[3] = layer.down.scales[3] = torch.nan  # which no id names
    ids = torch.tensor([[1, 0, 3], [-1, 6, 5], [4, 4, 2**32 + 1]], device=DEVICE)
    local = torch.tensor([[2, -1, 0], [-1, -1, -1], [1, 1, -1]], device=DEVICE)
    x, weights = normal(3, 128), torch.rand(3, 3, device=DEVICE)
    expected = rows_in_float64(layer, x, local) * weights[..., None]
    weights[1] = torch.nan
    assert_close(layer(x, ids, weights), expected, "fp8-block")


def test_all_tokens_may_take_one_expert_and_each_keeps_its_bits():
    layer = experts_of("bf16", count=3, hidden=32, inner=16, batch_invariant=True)
    x, weights = normal(1100, 32), torch.rand(1100, 2, device=DEVICE)
    ids = torch.ones(1100, 2, dtype=torch.int32, device=DEVICE)
    together = layer(x, ids, weights)
    assert_close(together, (rows_in_float64(layer, x, ids) * weights[..., None]).sum(-2), "bf16")
    assert same_bits(layer(x[700:701], ids[:1], weights[700:701]), together[700:701])


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["fp8-block", "bf16:int4-g128"])
def test_a_graph_follows_the_routing(format):
    layer, x = experts_of(format, count=64, hidden=1024, inner=256, constant_weight=True), normal(9, 1024)
    ids, weights = choices(9, 64, 8)
    layer(x, ids, weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outs = [layer(x, ids, weights), layer(x, ids.flip(0), weights)]
    for _ in range(3):
        ids.copy_(choices(9, 64, 8)[0])
        graph.replay()
        for out, own in zip(outs, (ids, ids.flip(0)), strict=True):
            assert_close(out, (rows_in_float64(layer, x, own) * weights[..., None]).sum(-2), format)


@pytest.mark.gpu
def test_a_long_prompt_goes_in_passes():
    layer, x = experts_of("fp8-block", count=1024, inner=128, constant_weight=True), normal(20001, 128)
    ids, weights = choices(len(x), 1024, 16)
    some = torch.arange(0, len(x), 400, device=DEVICE)
    expected = (rows_in_float64(layer, x[some], ids[some]) * weights[some, :, None]).sum(-2)
    assert_close(layer(x, ids, weights)[some], expected, "fp8-block")


def test_experts_trace_and_save():
    layer, other = (experts_of("bf16:nvfp4", count=2, hidden=64, inner=64) for _ in range(2))
    inputs = normal(3, 64), *choices(3, 2, 1)
    other.load_state_dict(layer.state_dict())
    assert same_bits(torch.compile(other, fullgraph=True, backend="aot_eager")(*inputs), layer(*inputs))


def test_experts_refuse_what_does_not_fit():
    layer, (ids, weights) = experts_of("bf16", hidden=32, inner=16), choices(3, 5, 2)
    with pytest.raises(ValueError, match=r"ids has the shape \[2, 2\]"):
        layer(normal(3, 32), ids[:2], weights)
    with pytest.raises(TypeError, match=r"ids is torch\.float32"):
        layer(normal(3, 32), weights, weights)
    with pytest.raises(ValueError, match="top_k"):
        layer(normal(3, 32), ids.repeat(1, 9), weights.repeat(1, 9))
    with pytest.raises(ValueError, match="does not feed down"):
        Experts(layer.gate_up, stack_of(4, 16, 32, "bf16"))


# ---- The router


def test_softmax_routing_is_that_of_pytorch():
    logits = normal(9, 60, dtype=torch.float32)
    ids, weights = blocksmith.route(logits, 4, renormalize=True)
    best, expected_ids = logits.topk(4)
    assert torch.equal(ids.long(), expected_ids)
    torch.testing.assert_close(weights, best.softmax(1))


def test_grouped_routing_chooses_by_the_bias_and_weighs_without_it():
    logits, bias = normal(9, 64, dtype=torch.float32), normal(64, dtype=torch.float32) / 4
    ids, weights = blocksmith.route(
        logits, 6, scoring="sigmoid", bias=bias, expert_groups=8, top_groups=3, routed_scale=2.5
    )
    keys = (logits.sigmoid() + bias).view(9, 8, 8)
    worst = keys.topk(2).values.sum(2).topk(5, largest=False).indices
    expected_ids = keys.scatter(1, worst[..., None].expand(9, 5, 8), -torch.inf).flatten(1).topk(6).indices
    assert torch.equal(ids.long(), expected_ids)
    torch.testing.assert_close(weights, 2.5 * logits.sigmoid().gather(1, expected_ids))
