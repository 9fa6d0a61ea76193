"""An engine builds and loads a model through our plug-in, and each of its layers is compared with float64."""

import json
import subprocess
from dataclasses import replace

import pytest
import torch

import _blocksmith_cli
import blocksmith
import checkpoints
from blocksmith import _cache, _native
from blocksmith._plugins import hooks, kernels, parameters, takeover
from checkpoints import KINDS, STATIC_INPUT_SCALE
from reference import assert_product, decode, normal, same_bits, scalar

M = 5
PARTS = {
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}


def input_values(x, kind, first_column=0):
    """What the layer's quantizer makes of x, whose blocks lie where they do in the whole weight."""
    format = kind.format.partition(":")[0].replace("fp8-block", "fp8-1x128")
    if format == "bf16":
        return x.double()
    left = first_column % 128 if format == "fp8-1x128" else 0
    options = {"fp8-tensor": {"scale": scalar(STATIC_INPUT_SCALE)}, "mxfp8": {"rounding": "rceil"}}.get(format, {})
    options |= {"pow2_scales": kind.pow2_scales}
    data, scales, _ = blocksmith.quantize(torch.nn.functional.pad(x, (left, 0)), format, **options)
    return decode(data, scales, format)[:, left:]


def output_of(layer, x):
    """Some engines' layers also give a bias that they have not added."""
    result = layer(x)
    return result[0] if isinstance(result, tuple) else result


def check_layers(model, checkpoint, tp=1, rank=0):
    for name, parts in PARTS.items():
        weights = [checkpoint.values[f"model.layers.0.{part}.weight"] for part in parts]
        biases = [checkpoint.values.get(f"model.layers.0.{part}.bias") for part in parts]
        shares_k = len(parts) == 1
        weight = torch.cat([each.chunk(tp, int(shares_k))[rank] for each in weights])
        bias = 0
        if biases[0] is not None and not (shares_k and rank):
            bias = biases[0] if shares_k else torch.cat([each.chunk(tp)[rank] for each in biases])
        x = normal(M, weight.size(1))
        result = output_of(model.model.layers[0].get_submodule(name), x)
        values = input_values(x, checkpoint.kind, rank * weight.size(1) if shares_k else 0)
        assert_product(result, values, weight, bias, fp8=not checkpoint.kind.format.startswith("bf16"))


def write(engine, folder, name, family=None, **fields):
    if name in engine.UNKNOWN_KINDS:
        pytest.skip(f"this engine does not load {name} checkpoints")
    return checkpoints.write(folder, KINDS[name], family or engine.FAMILY, **fields)


def inner_for_two_ranks(name):
    """Each rank's 192 cut a block: along N in gate and up, and along K in down. An engine refuses a few such kinds."""
    return 512 if name in ("modelopt-block", "ct-int4-fp8", "awq") else 384


def run_cli(*arguments):
    return json.loads(subprocess.check_output([_blocksmith_cli.PROGRAM, *arguments, "--format=json"]))


def kernels_of(asked, folder, *flags, tokens="8"):
    """The problems that were asked for and those that --model lists, each with its layers as their parts."""

    def listed(*flags):
        return {json.dumps(row | {"layer": None, "count": None, "tokens": None}) for row in run_cli("shapes", *flags)}

    plan = _blocksmith_cli.PROGRAM, "shapes", "--model", folder, f"--tokens={tokens}", "--format=csv", *flags
    (folder / "planned.csv").write_bytes(subprocess.check_output(plan))
    return listed(*(f"--problem={text}" for text in asked)), listed("--shapes", folder / "planned.csv")


@pytest.mark.parametrize("name", KINDS)
def test_every_layer_of_a_checkpoint_is_ours_and_right(engine, name, tmp_path, launches, log, monkeypatch):
    checkpoint = write(engine, tmp_path, name)
    model = engine.load(tmp_path)
    [line] = log
    assert line.endswith("took 5 layers, of which 5 are untuned, and left 0")
    launches.clear()  # of packing

    with monkeypatch.context() as serving:
        serving.delattr(_native, "prepare")  # nothing may be loaded any more
        for layer_name in PARTS:
            model.model.layers[0].get_submodule(layer_name)(normal(3, 256))
        x = normal(3, 256)
        logits = engine.logits(model, x)
    assert launches == [3] * (5 if checkpoint.kind.format.startswith("bf16") else 9)
    assert_product(logits, x.double(), checkpoint.values["lm_head.weight"])
    check_layers(model, checkpoint)


@pytest.mark.parametrize(
    "name",
    [
        "fp8-block",
        "ct-block",
        "fp8-static",
        "ct-nvfp4",
        "modelopt-nvfp4",
        "bf16",
        "ct-block-a16",
        "ct-int4-row",
        "ct-int4-zero-points",
        "awq",
        "gptq",
    ],
)
def test_each_rank_multiplies_by_its_share(engine, name, tmp_path, log):
    checkpoint = write(engine, tmp_path, name, inner=inner_for_two_ranks(name), attention_bias=True)
    for rank in range(2):
        check_layers(engine.load(tmp_path, tp=2, rank=rank), checkpoint, 2, rank)
    assert [line.endswith("and left 0") for line in log] == [True, True]


@pytest.mark.parametrize("name", ["fp8-block", "fp8-tensor", "fp8-static", "ct-nvfp4", "bf16", "awq", "ct-int4"])
def test_reloaded_weights_are_served(engine, name, tmp_path):
    first = write(engine, tmp_path / "first", name, inner=inner_for_two_ranks(name))
    second = write(engine, tmp_path / "second", name, inner=inner_for_two_ranks(name), seed=1)
    model = engine.load(first.folder, tp=2, rank=1)
    check_layers(model, first, 2, 1)
    addresses = {name: parameter.data_ptr() for name, parameter in model.named_parameters()}  # which graphs hold
    engine.reload(model, second.tensors.items())
    check_layers(model, second, 2, 1)
    assert {name: parameter.data_ptr() for name, parameter in model.named_parameters()} == addresses


def test_a_packed_weight_is_held_once_and_follows_its_loaders(engine, tmp_path):
    first, second = (write(engine, tmp_path / str(seed), "awq", seed=seed) for seed in (0, 1))
    model = engine.load(first.folder)
    held = sum(parameter.nbytes for parameter in model.model.layers[0].mlp.down_proj.parameters())
    assert held <= sum(tensor.nbytes for name, tensor in first.tensors.items() if "down_proj" in name)
    model.load_weights(second.tensors.items())  # with no processing after it
    check_layers(model, second)


def test_groups_in_activation_order_keep_the_engines_kernel(engine, tmp_path, monkeypatch):
    kind = KINDS["gptq"]
    checkpoints.write(tmp_path, replace(kind, config=kind.config | {"desc_act": True}), engine.FAMILY)
    reasons, take = [], takeover.Takeover._take_quantized

    def noting_refusals(*args):
        with pytest.raises(parameters.Unservable) as refusal:
            take(*args)
        reasons.append(str(refusal.value))

    monkeypatch.setattr(takeover.Takeover, "_take_quantized", noting_refusals)
    with pytest.raises(Exception) as failure:  # the engine's own kernels need a GPU
        engine.load(tmp_path)
    assert reasons == ["its groups are in activation order"] * 4 or (not reasons and "desc_act" in str(failure.value))


class WithoutAttention(torch.nn.Module):
    """Gives the queries as they are, since the engine's attention needs a GPU."""

    def __init__(self, attention):
        super().__init__()
        self.qkv_proj, self.o_proj = attention.qkv_proj, attention.o_proj

    def forward(self, positions, hidden_states, forward_batch=None):
        return output_of(self.o_proj, output_of(self.qkv_proj, hidden_states)[:, :256])


def block_in_float64(checkpoint, index, x, residual):
    """Rounds where the fused kernels do."""

    def tensor(name):
        return checkpoint.values[f"model.layers.{index}.{name}.weight"]

    def linear(name, x):
        return (input_values(x.bfloat16(), checkpoint.kind) @ tensor(name).t()).bfloat16().double()

    def norm(name, x):
        return x * (x.square().mean(-1, keepdim=True) + checkpoint.config["rms_norm_eps"]).rsqrt() * tensor(name)

    residual = (x.double() + (0 if residual is None else residual.double())).bfloat16().double()
    queries = linear("self_attn.q_proj", norm("input_layernorm", residual))
    residual = (residual + linear("self_attn.o_proj", queries)).bfloat16().double()
    gate, up = (linear(f"mlp.{part}_proj", norm("post_attention_layernorm", residual)) for part in ("gate", "up"))
    return linear("mlp.down_proj", torch.nn.functional.silu(gate) * up), residual


# The calls into the library that attention's two layers make, and the MLP. Only a whole MLP makes one.
CALLS = {
    **dict.fromkeys(["fp8-block", "ct-mxfp8", "ct-row-static"], (2, 2, 1)),
    **dict.fromkeys(["fp8-static", "ct-row", "ct-int4-fp8"], (2, 2, 2, 2)),
    **dict.fromkeys(["awq", "ct-nvfp4"], (2, 1, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_blocks_norms_and_gate_are_fused(engine, name, tmp_path, launches, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # or Dynamo asks for the GPU's random state
    checkpoint = write(engine, tmp_path, name, engine.FUSED_FAMILY, layers=2, rms_norm_eps=0.25)
    x, residual = normal(11, 256), None  # a batch that goes in two pieces
    for index, block in enumerate(engine.load(tmp_path).model.layers):
        block.self_attn = WithoutAttention(block.self_attn)
        expected = block_in_float64(checkpoint, index, x, residual)
        launches.clear()
        torch.compiler.reset()
        with torch.no_grad():
            results = engine.run_block(block, x, residual)
            assert launches == [m for calls in CALLS[name] for m in [8] * calls + [3] * calls]
            compiled = engine.run_block(
                torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True), x, residual
            )
        for result, again, exact in zip(results, compiled, expected, strict=True):
            assert same_bits(result, again)
            assert (result - exact).norm() < 0.03 * exact.norm()  # a value near a tie may take the next FP8 code
        x, residual = results


def test_each_rank_reduces_its_share_of_a_whole_mlp(engine, tmp_path, launches, monkeypatch):
    checkpoint = write(engine, tmp_path, "fp8-block", engine.FUSED_FAMILY, rms_norm_eps=0.25)
    x, residual, shares = normal(M, 256), normal(M, 256), []
    for rank in range(2):
        block = engine.load(tmp_path, tp=2, rank=rank).model.layers[0]
        monkeypatch.setattr(engine.group(), "all_reduce", lambda share: shares.append(share) or share)
        block.mlp(block.post_attention_layernorm(x, residual)[0])
    assert launches == [M, M] and len(shares) == 2
    checkpoint.values["model.layers.0.self_attn.o_proj.weight"] *= 0
    expected = block_in_float64(checkpoint, 0, x, residual)[0]
    assert (sum(shares) - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(("name", "expected"), [("fp8-block", [8, 8, 8, 8, 3, 3]), ("bf16", [])])
def test_a_batch_beyond_what_was_loaded(engine, name, expected, tmp_path, launches):
    checkpoint = write(engine, tmp_path, name)
    layer, x = engine.load(tmp_path).model.layers[0].mlp.down_proj, normal(19, 256)
    result = output_of(layer, x)
    assert launches == expected
    weight = checkpoint.values["model.layers.0.mlp.down_proj.weight"]
    assert_product(result, input_values(x, checkpoint.kind), weight, fp8=name != "bf16")


def test_a_head_loads_kernels_for_the_sampled_rows_alone(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "HEAD_ROWS_MAX", 8)
    checkpoint = write(engine, tmp_path, "bf16")
    model, x = engine.load(tmp_path, max_tokens=16), normal(11, 256)
    assert model.lm_head.quant_method.call.max_rows == 8
    assert model.model.layers[0].mlp.down_proj.quant_method.call.max_rows == 16
    assert_product(engine.logits(model, x), x.double(), checkpoint.values["lm_head.weight"])


@pytest.mark.parametrize("name", ["fp8-block", "bf16"])
def test_the_engines_batch_invariant_mode_gets_ours(engine, name, tmp_path, monkeypatch):
    write(engine, tmp_path, name)
    with blocksmith.record() as problems:
        layer = engine.load_batch_invariant(tmp_path, monkeypatch).model.layers[0].mlp.down_proj
    products = [problem for problem in problems if not problem.startswith("quantize")]
    assert products and all("batch_invariant=1" in problem and "constant_b=1" in problem for problem in products)
    x = normal(11, 256)
    assert same_bits(output_of(layer, x)[9:10], output_of(layer, x[9:10]))


@pytest.mark.parametrize(("name", "tp"), [("fp8-block", 2), ("fp8-static", 1), ("awq", 2)])
def test_a_tuned_model_is_served_with_no_compiler_and_no_miss(engine, name, tp, tmp_path, log, monkeypatch):
    write(engine, tmp_path, name, engine.FUSED_FAMILY, inner=inner_for_two_ranks(name))
    (tmp_path / "best.lua").write_text("return { level(0)[1] }")
    monkeypatch.setenv("BLOCKSMITH_CACHE", str(tmp_path / "tuned.db"))
    winners = run_cli("tune", "--model", tmp_path, f"--tp={tp}", "--tokens=8", "--space", tmp_path / "best.lua")
    monkeypatch.setenv("BLOCKSMITH_MISS_LOG", str(tmp_path / "misses.csv"))
    monkeypatch.setenv("BLOCKSMITH_NO_COMPILE", "1")
    monkeypatch.setattr(_cache, "_cache", None)
    model = engine.load(tmp_path, tp=tp, rank=tp - 1)
    assert output_of(model.model.layers[0].mlp.down_proj, normal(M, inner_for_two_ranks(name) // tp)).isfinite().all()
    assert log[0].endswith("took 5 layers, of which 0 are untuned, and left 0")
    assert (tmp_path / "misses.csv").read_text() == "problem\n"
    served = kernels_of([text for _, text in _cache._cache.loaded], tmp_path, f"--tp={tp}")[0]
    assert len(served) == len(winners) - len(AS_STATED.get(name, []))
    assert not _cache.settings().compile


# The GEMMs that are also listed as the checkpoint states them: all four of a block, or the two fused ones.
AS_STATED = {
    "fp8-tensor": ["fp8-tensor"] * 4,
    **dict.fromkeys(["fp8-static", "ct-static", "modelopt-static"], ["fp8-tensor"] * 2),
    **dict.fromkeys(["ct-nvfp4", "modelopt-nvfp4"], ["nvfp4"] * 4),
    **dict.fromkeys(["ct-nvfp4-a16", "modelopt-nvfp4-a16"], ["bf16:nvfp4"] * 4),  # not packed
    "ct-mxfp4": ["bf16:mxfp4"] * 4,
}


@pytest.mark.parametrize("name", KINDS)
def test_the_planner_lists_what_the_plug_in_asks_for(engine, name, tmp_path):
    write(engine, tmp_path, name, engine.FUSED_FAMILY, inner=inner_for_two_ranks(name), attention_bias=True, layers=2)
    with blocksmith.record() as asked:
        engine.load(tmp_path, tp=2, rank=1)

    served, planned = kernels_of(asked, tmp_path, "--tp=2")
    assert served <= planned
    assert [json.loads(row)["dtype"] for row in planned - served] == AS_STATED.get(name, [])


@pytest.mark.parametrize("name", ["fp8-block", "bf16"])
def test_a_layer_is_traced_once_for_every_batch(engine, name, tmp_path, launches, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # or Dynamo asks for the GPU's random state
    write(engine, tmp_path, name)
    layer, graphs = engine.load(tmp_path).model.layers[0].mlp.gate_up_proj, []
    torch.compiler.reset()
    compiled = torch.compile(
        layer, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    with torch.no_grad():
        for x in normal(7, 256), normal(2, 256), normal(12, 256):
            assert same_bits(output_of(compiled, x), output_of(layer, x))
    assert len(graphs) == 1 and "blocksmith.linear" in graphs[0].code and launches


def test_the_engines_compile_cache_tells_our_models_apart(engine, tmp_path):
    keys = []
    for name in "bf16", "fp8-block":
        write(engine, tmp_path / name, name)
        engine.load(tmp_path / name)
        keys.append(engine.compile_cache_key())
    assert keys[0] != keys[1]


def test_a_layer_that_we_cannot_serve_keeps_the_engines_kernel(engine, tmp_path, launches, log):
    checkpoint = write(engine, tmp_path, "bf16", inner=260)
    layer, x = engine.load(tmp_path).model.layers[0].mlp.down_proj, normal(M, 260)
    assert log[0].endswith("and left 1 (1: its rows are no multiple of 16 bytes)")
    assert_product(output_of(layer, x), x.double(), checkpoint.values["model.layers.0.mlp.down_proj.weight"])
    assert not launches


def test_a_missing_kernel_leaves_a_layer_to_the_engine_if_compiling_is_forbidden(engine, tmp_path, log):
    write(engine, tmp_path, "bf16")
    blocksmith.use_cache(tmp_path / "empty.db", writable=True, compile=False)
    engine.load(tmp_path)
    assert "took 0 layers" in log[0] and "run blocksmith tune" in log[0]


def test_an_engine_whose_hooks_do_not_fit_keeps_its_kernels(engine, tmp_path, launches, log, monkeypatch):
    checkpoint = write(engine, tmp_path, "bf16")
    monkeypatch.setattr(engine.Fp8LinearMethod, "create_weights", lambda self, layer, geometry: None)
    check_layers(engine.load(tmp_path), checkpoint)
    [line] = log
    assert "keeps its kernels: Fp8LinearMethod.create_weights takes (layer, geometry)" in line and not launches


def test_an_unknown_version_is_left_alone(engine, log, monkeypatch):
    monkeypatch.setattr(hooks.metadata, "version", lambda package: "9.0.1")
    monkeypatch.delattr(hooks.Hook, "install")
    [entry] = hooks.metadata.entry_points(group=engine.PLUGIN_GROUP, name="blocksmith")
    entry.load()()
    assert "not 9.0.1; BLOCKSMITH_SKIP_VERSION_CHECK=1 tries anyway" in log[0]
