"""A checkpoint loads as it was meant, or its fault is named and the model stays as it was."""

import pytest
import torch
from torch import nn

import blocksmith
from blocksmith import Linear
from reference import DEVICE, normal, operand, same_bits, scalar

N, K = 256, 512


def model_of(*names, bias=False):
    return nn.ModuleDict({name: nn.Linear(K, N, bias, device=DEVICE, dtype=torch.bfloat16) for name in names})


def fp8_layer(name):
    w = operand("fp8-block", N, K)
    return {f"{name}.weight": w.data, f"{name}.weight_scale_inv": w.scales}


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv", "scale", "scale_weight", "scales"])
@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-1x128", "fp8-block", "mxfp8", "mxfp4"])
def test_the_format_follows_from_types_and_shapes(format, name):
    w = operand(format, N, K)
    layer = Linear.from_checkpoint({"weight": w.data, name: w.scales})
    assert layer.format.split(":")[-1] == format and same_bits(layer.scales, w.scales)


def test_the_layouts_of_modelopt_transformers_and_deepseek_v4():
    w = operand("fp8-block", N, K)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale": w.scales[:, None, :, None]})
    assert layer.format == "fp8-block" and same_bits(layer.scales, w.scales)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale_inv": scalar(2)[0], "activation_scale": scalar(3)})
    assert (layer.format, layer.scales.item(), layer.input_scale.item()) == ("fp8-tensor:fp8-tensor", 2, 3)
    w = operand("mxfp4", N, K)
    layer = Linear.from_checkpoint({"weight": w.data.view(torch.int8), "scale": w.scales})
    assert layer.format == "bf16:mxfp4" and same_bits(layer.weight, w.data.view(torch.uint8))


@pytest.mark.parametrize("name", ["weight_scale_2", "weight_global_scale", "input_scale", "input_global_scale"])
@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan")])
def test_a_bad_global_scale_is_named(name, value):
    w, is_input = operand("nvfp4", N, K), name.startswith("input")
    tensors = {"weight": w.data, "weight_scale": w.scales, name: scalar(value)}
    if is_input:
        tensors["weight_scale_2"] = scalar(1)
        assert Linear.from_checkpoint(tensors).input_scale is None  # a 16-bit input needs none
    with pytest.raises(ValueError, match=f"^{name} must be positive"):
        Linear.from_checkpoint(tensors, format="nvfp4")


def test_nvfp4_needs_its_global_scale():
    w = operand("nvfp4", N, K)
    with pytest.raises(KeyError, match="no weight_global_scale or weight_scale_2"):
        Linear.from_checkpoint({"weight": w.data, "weight_scale": w.scales})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.update(fp8_layer("text.down")), r"text\.down\.weight is quantized"),
        (lambda tensors: tensors.pop("down.weight_scale_inv"), r"no down\.weight_scale"),
        (lambda tensors: tensors.pop("down.weight"), r"or down\.weight"),
        (lambda tensors: tensors.pop("down.bias"), r"no down\.bias"),
        (lambda tensors: tensors.update({"down.v_input.weight": normal(8, 8)}), r"down\.v_input\.weight belongs"),
        (lambda tensors: tensors.update({"down.weight_zero_point": scalar(1)}), r"zero_point is not zero"),
        (lambda tensors: tensors.update({"down.weight_scale": scalar(1)}), r"both down\.weight_scale and"),
    ],
)
def test_every_tensor_is_accounted_for(change, message):
    model = model_of("up", "down", bias=True)
    tensors = fp8_layer("up") | fp8_layer("down") | {"up.bias": normal(N), "down.bias": normal(N)}
    change(tensors)
    with pytest.raises((KeyError, ValueError), match=message):
        blocksmith.swap_linears(model, checkpoint=tensors)
    assert all(type(layer) is nn.Linear for layer in model.values())


def test_skip_excuses_a_weight_with_no_layer_and_warns_of_an_idle_pattern():
    tensors = fp8_layer("up") | fp8_layer("experts.0.up") | {"up.k_scale": scalar(1)}
    with pytest.warns(UserWarning, match="'lm_haed' matches no layer") as caught:
        assert blocksmith.swap_linears(model_of("up"), checkpoint=tensors, skip=["experts.*", "lm_haed"]) == ["up"]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("register", ["register_forward_pre_hook", "register_forward_hook"])
def test_hooks_are_never_lost(register):
    model = model_of("up")
    getattr(model.up, register)(lambda *_: None)
    with pytest.raises(ValueError, match=r"^up: the layer has hooks"):
        blocksmith.swap_linears(model, checkpoint=fp8_layer("up"))


@pytest.mark.parametrize("format", ["fp8-block", "bf16:nvfp4", "nvfp4"])
def test_a_swapped_models_state_loads_again(format):
    model, again, x = model_of("up", bias=True), model_of("up", bias=True), normal(8, K)
    blocksmith.swap_linears(model, format)
    assert blocksmith.swap_linears(again, format, checkpoint=model.state_dict()) == ["up"]
    assert same_bits(again.up(x), model.up(x))


@pytest.mark.parametrize("shape", [(128, 128), (1, 128), (1, 256), (256, 64)])
@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-1x128", "fp8-block"])
def test_scales_that_fit_several_formats_load_in_the_one_asked_for(format, shape):
    w = operand(format, *shape)
    assert Linear.from_checkpoint({"weight": w.data, "scales": w.scales}, format=format).format == format


def test_load_state_dict_never_parts_codes_from_their_scales():
    model, other = model_of("up"), operand("fp8-block", N, K)
    blocksmith.swap_linears(model, checkpoint=fp8_layer("up"))
    before = model.up.weight.clone()
    for state, message in [
        (fp8_layer("up"), r"up\.scales is absent"),
        ({"up.scales": other.scales}, r"up\.weight is absent"),
        ({"up.weight": normal(N, K), "up.scales": other.scales}, r"up\.weight is torch\.bfloat16"),
        ({"up.weight": other.data, "up.scales": other.scales[:1]}, r"up\.scales is torch\.float32 \[1, 4\]"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(state, strict=False)
        assert same_bits(model.up.weight, before)
