"""transformers' from_pretrained, generate and save_pretrained, with our layers."""

import importlib.util
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import blocksmith
import checkpoints
from blocksmith import Experts, Linear
from checkpoints import KINDS
from reference import DEVICE, normal

transformers = pytest.importorskip("transformers", reason="needs transformers; .ci/test-engines runs this file with it")
BlocksmithConfig = importlib.import_module("blocksmith.transformers").BlocksmithConfig
AutoModel, AutoModelForCausalLM = transformers.AutoModel, transformers.AutoModelForCausalLM

TOKENS = torch.arange(1, 7, device=DEVICE)[None]
pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def load(folder, kind=AutoModelForCausalLM, **options):
    if "quantization_config" not in (*options, *json.loads((folder / "config.json").read_text())):
        options["use_kernels"] = False  # which transformers would download
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model.to(DEVICE)


def dequantized(checkpoint):
    fields = {name: value for name, value in checkpoint.config.items() if name != "quantization_config"}
    config = transformers.AutoConfig.for_model(**fields)
    options = {"config": config, "state_dict": checkpoint.values, "dtype": torch.bfloat16, "use_kernels": False}
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(None, **options).to(DEVICE)


def distance(model, other):
    logits, expected = (each(TOKENS).logits.double() for each in (model, other))
    return (logits - expected).norm() / expected.norm()


def formats_of(model):
    return {getattr(x, "down", x).format for x in model.modules() if isinstance(x, Linear | Experts)}


def write_mixtral(folder):
    """Its checkpoint names both its blocks of experts and their projections otherwise than the model does."""
    sizes = {"hidden_size": 256, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 16}
    config = transformers.MixtralConfig(num_local_experts=2, num_attention_heads=4, num_key_value_heads=2, **sizes)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


@pytest.mark.parametrize("name", [name for name in KINDS if name != "bf16"])
def test_a_checkpoint_runs_on_our_layers_and_is_saved_whole(name, tmp_path):
    checkpoint = checkpoints.write(tmp_path / "theirs", KINDS[name], "Llama")
    model = load(checkpoint.folder)
    assert [blocksmith._formats.operand_formats(x) for x in formats_of(model)] == [
        blocksmith._formats.operand_formats(KINDS[name].format)
    ]
    assert distance(model, dequantized(checkpoint)) < (0.02 if KINDS[name].format.startswith("bf16") else 0.1)
    model.save_pretrained(tmp_path / "ours")
    assert distance(load(tmp_path / "ours"), model) < (0.01 if "nvfp4" in name else 1e-30)  # by a reciprocal


@pytest.mark.parametrize("name", ["fp8-block", "fp8-static", "modelopt-nvfp4", "awq"])
def test_so_does_one_with_experts(name, tmp_path):
    checkpoint = checkpoints.write_with_experts(tmp_path / "theirs", KINDS[name], experts=2, inner=128)
    model = load(checkpoint.folder)
    assert isinstance(model.model.layers[0].mlp.experts, Experts)
    assert distance(model, dequantized(checkpoint)) < (0.02 if KINDS[name].format.startswith("bf16") else 0.1)
    model.save_pretrained(tmp_path / "ours")
    assert distance(load(tmp_path / "ours"), model) < (0.01 if "nvfp4" in name else 1e-30)


def test_so_does_gpt_oss(tmp_path):
    checkpoint, x = checkpoints.write_gpt_oss(tmp_path / "theirs"), normal(5, 192)
    model = load(checkpoint.folder)
    assert formats_of(model) == {"bf16:mxfp4"}
    model.save_pretrained(tmp_path / "ours")  # with gates and ups apart, though the module has them in turns
    weights, ids = torch.rand(5, 4, device=DEVICE).topk(2)
    first, again = (each.model.layers[0].mlp.experts(x, ids, weights) for each in (model, load(tmp_path / "ours")))
    assert (first - again).norm() < 0.005 * first.norm()


def test_a_base_model_loads_from_a_whole_one(tmp_path):
    checkpoint = checkpoints.write(tmp_path, KINDS["fp8-block"], "Llama", tie_word_embeddings=True)
    whole, base = load(checkpoint.folder), load(checkpoint.folder, AutoModel)
    assert torch.equal(base(TOKENS).last_hidden_state, whole.model(TOKENS).last_hidden_state)


def test_a_faulty_checkpoint_is_refused_by_name(tmp_path):
    checkpoint, name = checkpoints.write(tmp_path, KINDS["fp8-block"], "Llama"), "model.layers.0.mlp.up_proj"
    save_file(checkpoint.tensors | {f"{name}.rotation": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"{name}.rotation belongs to the layer"):
        load(tmp_path)
    save_file(
        {key.replace("up_proj", "upp"): x for key, x in checkpoint.tensors.items()}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ValueError, match=r"mlp\.upp\.weight\S* is quantized"):
        load(tmp_path)
    with pytest.raises(ValueError, match="quantized already"):
        load(tmp_path, quantization_config=BlocksmithConfig("fp8-row"))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("gptq", {"desc_act": True}), ("awq", {"bits": 8}), ("ct-row", {"sparsity_config": {"format": "sparse-24"}})],
)
def test_what_we_lack_is_left_to_transformers(kind, changes):
    assert blocksmith.transformers._is_served(KINDS[kind].config)
    assert not blocksmith.transformers._is_served(KINDS[kind].config | changes)


FORMATS = ["fp8-block", "fp8-row", "mxfp8", "bf16:fp8-row", "bf16:nvfp4", "bf16:mxfp4", "bf16:int4-g64"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_config_quantizes_as_swap_linears_does(format, tmp_path):
    checkpoint = checkpoints.write(tmp_path / "plain", KINDS["bf16"], "Llama", attention_bias=True)
    model, swapped = load(checkpoint.folder, quantization_config=BlocksmithConfig(format)), load(checkpoint.folder)
    blocksmith.swap_linears(swapped, format, skip=["lm_head"])
    assert formats_of(model) == {format} and distance(model, swapped) == 0
    model.save_pretrained(tmp_path / "saved")
    assert distance(load(tmp_path / "saved"), model) < (0.01 if "nvfp4" in format else 1e-30)


def test_experts_are_quantized_and_saved_under_their_checkpoints_names(tmp_path):
    write_mixtral(tmp_path / "plain")
    model = load(tmp_path / "plain", quantization_config=BlocksmithConfig("fp8-block", skip=["*.o_proj"]))
    assert isinstance(model.model.layers[0].mlp.experts, Experts)
    assert distance(model, load(tmp_path / "plain")) < 0.1
    model.save_pretrained(tmp_path / "saved")
    assert "model.layers.0.block_sparse_moe.experts.1.w3.weight_scale" in load_file(
        tmp_path / "saved/model.safetensors"
    )
    ignored = json.loads((tmp_path / "saved/config.json").read_text())["quantization_config"]["ignore"]
    assert ignored == ["model.layers.0.self_attn.o_proj", "model.layers.0.block_sparse_moe.gate", "lm_head"]
    assert distance(load(tmp_path / "saved"), model) == 0


@pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="a device_map needs accelerate")
def test_a_device_map_counts_quantized_bytes_and_may_not_offload(tmp_path):
    checkpoint = checkpoints.write(tmp_path, KINDS["ct-int4"], "Llama")
    assert distance(load(tmp_path, device_map=DEVICE), load(tmp_path)) == 0
    room = 1.6 * sum(x.nbytes for x in checkpoint.tensors.values())  # less than it takes in 16 bits
    options = {"device_map": "sequential", "max_memory": {0 if DEVICE == "cuda" else "cpu": int(room)}}
    assert formats_of(load(tmp_path, **options)) == {"bf16:int4-g32"}
    with pytest.raises(ValueError, match="device_map offloads"):
        load(tmp_path, device_map={"model": "disk", "lm_head": DEVICE})


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_our_experts_implementation(family, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 16, "pad_token_id": 0}
    sizes |= {"num_local_experts": 3, "num_experts_per_tok": 3, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.1, **sizes)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path)
    ours, theirs = (load(tmp_path, experts_implementation=name) for name in ("blocksmith", "eager"))
    with blocksmith.record() as problems:
        assert distance(torch.compile(ours, backend="aot_eager", fullgraph=True), theirs) < 0.02
    assert [problem.split()[:2] for problem in problems] == [["moe", "bf16"]]
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
    theirs.set_experts_implementation("blocksmith")
    assert distance(theirs, ours) == 0


@pytest.mark.parametrize("has_experts", [False, True])
def test_generate_gives_the_same_when_it_is_compiled_with_a_static_cache(has_experts, tmp_path):
    write = checkpoints.write_with_experts if has_experts else lambda *x, **_: checkpoints.write(*x, "Llama")
    model = load(write(tmp_path, KINDS["fp8-block" if has_experts else "ct-int4"], top_k=4).folder)
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    eager = model.generate(TOKENS, **options)
    compiling = transformers.CompileConfig(fullgraph=True)
    if DEVICE != "cuda":
        compiling = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        compiling._compile_all_devices = True
    static = model.generate(TOKENS, cache_implementation="static", compile_config=compiling, **options)
    assert hasattr(model, "_compiled_call")
    for step, (logits, expected) in enumerate(zip(static.logits, eager.logits, strict=True)):
        if torch.equal(*(x.sequences[:, : TOKENS.size(1) + step] for x in (static, eager))):  # a near tie may flip
            assert (logits - expected).norm() < 0.08 * expected.norm()
