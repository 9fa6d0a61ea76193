"""Our layers beside transformers' own modules, on the same 16-bit weights."""

import pytest
import torch

import blocksmith
from blocksmith import Clamp, Experts, ExpertWeights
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
