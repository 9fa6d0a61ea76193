"""Linear on INT4 checkpoints: those that compressed-tensors itself writes, and AWQ's and GPTQ's."""

import pytest
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoConfig, AutoModelForCausalLM

import blocksmith
import checkpoints
from blocksmith import Linear
from checkpoints import KINDS
from reference import DEVICE, assert_product, normal

N, K = 72, 256


@pytest.mark.parametrize(("group", "symmetric"), [(128, True), (32, False), (None, True)])
def test_the_librarys_output_means_to_us_what_it_does_to_the_library(group, symmetric):
    arguments = QuantizationArgs(
        num_bits=4, symmetric=symmetric, strategy="group" if group else "channel", group_size=group
    )
    scheme, weight = QuantizationScheme(targets=["Linear"], weights=arguments), normal(N, K).cpu()
    groups = weight.view(N, -1, group or K)
    scales, zero_points = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)
    stored = PackedQuantizationCompressor.compress(
        {"weight": weight, "weight_scale": scales, "weight_zero_point": zero_points}, scheme
    )
    theirs = PackedQuantizationCompressor.decompress(dict(stored), scheme)["weight"].to(DEVICE)

    layer, x = Linear.from_checkpoint(stored, device=DEVICE), normal(5, K)
    format, state = layer.format.removeprefix("bf16:"), layer.state_dict()
    assert format == (f"int4-g{group}" if group else "int4-row")
    assert torch.equal(
        blocksmith.dequantize(state["weight"], state["scales"], format, zero_points=state.get("zero_points")), theirs
    )
    assert_product(layer(x), x.double(), theirs.double())

    data, own_scales, own_zero_points = blocksmith.quantize(weight.to(DEVICE), format, zero_points=not symmetric)
    ours = blocksmith.dequantize(data, own_scales, format, zero_points=own_zero_points)
    assert torch.equal(own_scales.cpu(), scales) or not symmetric  # the library rounds the range before it divides
    assert (ours.cpu() - weight).double().norm() <= 1.01 * (theirs.cpu() - weight).double().norm()


@pytest.mark.parametrize("name", ["awq", "gptq", "gptq-asymmetric", "gptq-v2", "ct-int4-zero-points"])
def test_a_folder_loads_into_a_model(name, tmp_path):
    checkpoint = checkpoints.write(tmp_path, KINDS[name], "Llama")
    config = AutoConfig.from_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_config(config).to(DEVICE)
    assert len(blocksmith.load_checkpoint(model, tmp_path)) == 7
    x = normal(5, 256)
    assert_product(
        model.model.layers[0].self_attn.k_proj(x),
        x.double(),
        checkpoint.values["model.layers.0.self_attn.k_proj.weight"].to(DEVICE),
    )


def test_what_the_tensors_leave_in_doubt_is_refused_by_name():
    tensors, _ = checkpoints.quantize(KINDS["gptq-v2"], torch.randn(N, K, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"qzeros is asymmetric.*pass gptq_format"):
        Linear.from_checkpoint(tensors)
    with pytest.raises(NotImplementedError, match="g_idx puts the groups in activation order"):
        Linear.from_checkpoint(tensors | {"g_idx": tensors["g_idx"].flip(0)}, gptq_format="gptq_v2")
    tensors, _ = checkpoints.quantize(KINDS["ct-int4"], torch.randn(N, K, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"weight_shape is \[72, 128\]"):  # as with 8 bits
        Linear.from_checkpoint(tensors | {"weight_shape": torch.tensor([N, K // 2])})
