"""An engine reads what transformers' save_pretrained wrote for a model that we quantized."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import checkpoints
from blocksmith.transformers import BlocksmithConfig
from checkpoints import KINDS
from reference import normal
from test_layers import output_of


@pytest.mark.parametrize("format", ["fp8-block", "fp8-row", "bf16:nvfp4", "bf16:int4-g64", "mxfp8", "bf16:mxfp4"])
@torch.no_grad()
def test_it_computes_what_the_model_did(engine, format, tmp_path):
    if engine.__name__ != "in_vllm" and format not in ("fp8-block", "fp8-row", "bf16:int4-g64"):
        pytest.skip(f"this engine does not load {format} from compressed-tensors")
    plain = checkpoints.write_with_experts(tmp_path / "plain", KINDS["bf16"])
    model = AutoModelForCausalLM.from_pretrained(plain.folder, quantization_config=BlocksmithConfig(format))
    model.save_pretrained(tmp_path / "saved")
    served, block, x = engine.load(tmp_path / "saved"), model.model.layers[0], normal(5, 256)
    expected = torch.cat([getattr(block.self_attn, f"{part}_proj")(x) for part in "qkv"], 1)
    assert (output_of(served.model.layers[0].self_attn.qkv_proj, x) - expected).norm() < 0.005 * expected.norm()
    weights, ids = torch.rand(5, 4).topk(2)
    expected = block.mlp.experts(x, ids, weights)
    assert (engine.mix(served, x, ids.int(), weights) - expected).norm() < 0.005 * expected.norm()
