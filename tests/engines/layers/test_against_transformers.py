"""Our layers beside transformers' own modules, on the same weights."""

import pytest
import torch
from safetensors.torch import save_file

import blocksmith
import checkpoints
from blocksmith import Clamp, Experts, ExpertWeights
from checkpoints import KINDS
from reference import normal

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 8, "pad_token_id": 0}
SIZES |= {"num_attention_heads": 1, "num_key_value_heads": 1, "num_experts_per_tok": 2}


def mlp_of(model_type, **fields):
    config = transformers.AutoConfig.for_model(model_type, **SIZES | fields)
    mlp = transformers.AutoModel.from_config(config, experts_implementation="eager").layers[0].mlp.requires_grad_(False)
    for tensor in *mlp.parameters(), *mlp.buffers():
        tensor.copy_(normal(*tensor.shape) / 4)
    return mlp


def assert_close(result, expected):
    assert (result - expected).norm() < 0.01 * expected.norm()


def stacks_of(experts, transposed=False):
    for name in "gate_up_proj", "down_proj":
        weight, bias = getattr(experts, name).bfloat16(), getattr(experts, f"{name}_bias", None)
        yield ExpertWeights.from_tensor(
            weight.mT if transposed else weight, bias=None if bias is None else bias.bfloat16()
        )


def test_qwen3_moe():
    theirs, x = mlp_of("qwen3_moe", num_experts=6, moe_intermediate_size=32, norm_topk_prob=True), normal(9, 64)
    routing = blocksmith.route(x.float() @ theirs.gate.weight.t(), 2, renormalize=True)
    assert_close(Experts(*stacks_of(theirs.experts))(x, *routing), theirs(x[None].float())[0])


def test_gpt_oss():
    theirs, x = mlp_of("gpt_oss", num_local_experts=6), 4 * normal(9, 64)
    routing = blocksmith.route(x.float() @ theirs.router.weight.t() + theirs.router.bias, 2, renormalize=True)
    ours = Experts(*stacks_of(theirs.experts, transposed=True), gate="interleaved", clamp=Clamp(7, 1.702, 1))
    assert_close(ours(x, *routing), theirs(x[None].float())[0][0])


def test_deepseek_v3():
    fields = {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "moe_intermediate_size": 32}
    theirs, x = mlp_of("deepseek_v3", first_k_dense_replace=0, **fields), normal(9, 64)
    options = {"scoring": "sigmoid", "expert_groups": 4, "top_groups": 2, "renormalize": True, "routed_scale": 2.5}
    routing = blocksmith.route(
        x.float() @ theirs.gate.weight.t(), 2, bias=theirs.gate.e_score_correction_bias, **options
    )
    shared = theirs.shared_experts
    appended = torch.cat([shared.gate_proj.weight, shared.up_proj.weight]), shared.down_proj.weight
    stacks = [
        torch.cat([x, last[None]]).bfloat16() for x, last in zip(theirs.experts.parameters(), appended, strict=True)
    ]
    ours = Experts(*map(ExpertWeights.from_tensor, stacks), shared_expert=True)
    assert_close(ours(x, *routing), theirs(x[None].float())[0])


# ---- Whole models

TOKENS = torch.arange(6)[None]


def model_of(checkpoint, dtype=torch.bfloat16):
    fields = {name: value for name, value in checkpoint.config.items() if name not in ("quantization_config", "dtype")}
    config = transformers.AutoConfig.for_model(**fields)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation="eager")
    return model.eval().requires_grad_(False)


def dequantized_model_of(checkpoint):
    """Each token should take every expert, since a router's near ties would flip."""
    config = model_of(checkpoint).config
    options = {"config": config, "state_dict": checkpoint.values, "dtype": torch.bfloat16}
    model = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(None, **options)
    return model.requires_grad_(False)


def distance(model, other):
    logits, expected = (each(TOKENS).logits.double() for each in (model, other))
    return (logits - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    "name", ["bf16", "fp8-block", "fp8-static", "ct-row", "modelopt-nvfp4", "ct-int4", "awq", "w4afp8"]
)
def test_a_checkpoint_with_experts_loads(name, tmp_path):
    checkpoint = checkpoints.write_with_experts(tmp_path, KINDS[name], experts=2, inner=128)
    model = model_of(checkpoint)
    assert "model.layers.0.mlp.experts" in blocksmith.load_checkpoint(model, tmp_path)
    assert isinstance(model.model.layers[0].mlp.experts, Experts)
    assert distance(model, dequantized_model_of(checkpoint)) < (0.02 if "bf16" in KINDS[name].format else 0.1)


def test_gpt_oss_loads(tmp_path):
    checkpoint, x = checkpoints.write_gpt_oss(tmp_path), normal(5, 192)
    model, theirs = model_of(checkpoint), model_of(checkpoint, torch.float32).model.layers[0].mlp.experts
    assert blocksmith.load_checkpoint(model, tmp_path) == ["model.layers.0.mlp.experts"]
    for name, parameter in theirs.named_parameters():
        values = checkpoint.values[f"model.layers.0.mlp.experts.{name}"]
        parameter.copy_(values.mT if values.dim() == 3 else values)
    weights, ids = torch.rand(5, 4).topk(2)
    assert_close(model.model.layers[0].mlp.experts(x, ids, weights), theirs(x.float(), ids, weights))
    assert model(TOKENS).logits.isfinite().all()


@pytest.mark.parametrize("format", ["fp8-block", "fp8-row", "bf16:nvfp4", "bf16:int4-g64"])
def test_swapped_experts_are_saved_and_load_again(format, tmp_path):
    checkpoint = checkpoints.write_with_experts(tmp_path / "plain", KINDS["bf16"], experts=2, inner=128)
    model, again = dequantized_model_of(checkpoint), model_of(checkpoint)
    assert "model.layers.0.mlp.experts" in blocksmith.swap_linears(model, format, skip=["lm_head"])
    assert distance(model, dequantized_model_of(checkpoint)) < 0.3
    model.save_pretrained(tmp_path / "saved")
    blocksmith.load_checkpoint(again, tmp_path / "saved", format)
    assert distance(again, model) == 0


def test_experts_that_cannot_have_a_format_stay_with_a_warning(tmp_path):
    model = model_of(checkpoints.write_with_experts(tmp_path, KINDS["bf16"], experts=2, inner=128))
    with pytest.warns(UserWarning, match="experts stays as it is: .* need a static scale"):
        assert not any("experts" in name for name in blocksmith.swap_linears(model, "fp8-tensor"))


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        ("1.up_proj.", None, r"no \S*experts\.1\.up_proj"),
        ("1.down_proj.weight_scale_inv", None, r"no \S*experts\.1\.down_proj\.weight_scale"),
        (None, "0.gate_proj.rotation", r"experts\.0\.gate_proj\.rotation belongs"),
        (None, "2.down_proj.weight", r"experts\.2\.down_proj is in the checkpoint"),
    ],
)
def test_a_faulty_expert_is_named_and_changes_nothing(removed, added, message, tmp_path):
    checkpoint, stem = (
        checkpoints.write_with_experts(tmp_path, KINDS["fp8-block"], experts=2),
        "model.layers.0.mlp.experts.",
    )
    tensors = {name: x for name, x in checkpoint.tensors.items() if not (removed and name.startswith(stem + removed))}
    save_file(tensors | ({stem + added: torch.ones(1)} if added else {}), tmp_path / "model.safetensors")
    model = model_of(checkpoint)
    before = list(model.modules())
    with pytest.raises((KeyError, ValueError), match=message):
        blocksmith.load_checkpoint(model, tmp_path)
    assert list(model.modules()) == before


def test_a_scale_format_of_ue8m0_reaches_every_quantizer(tmp_path):
    checkpoint = checkpoints.write_with_experts(tmp_path, KINDS["fp8-ue8m0"], experts=2, inner=128)
    model = model_of(checkpoint)
    blocksmith.load_checkpoint(model, tmp_path)
    with blocksmith.record() as problems:
        assert distance(model, dequantized_model_of(checkpoint)) < 0.1
    assert {problem.split()[0] for problem in problems if "pow2_scales=1" in problem} == {"quantize", "moe"}
    assert all("pow2_scales=1" in problem for problem in problems if not problem.startswith("scaled_mm"))
