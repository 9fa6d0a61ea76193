"""After this module is imported, transformers' `from_pretrained` puts quantized checkpoints on our layers.

It also offers `experts_implementation="blocksmith"`, and a config that quantizes a model while it loads. All that
depends on transformers' private API lies here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import core_model_loading, modeling_utils
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.quantizers import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import _compressed_tensors, _cuda
from ._experts import Experts
from ._formats import FLOAT_NAMES, HALF_TYPES, operand_formats
from ._kernel import NO_CLAMP
from ._layer_ops import LayerOptions, Projection, moe
from ._linear import Linear
from ._load import read_files
from ._plugins.hooks import Hook, require_version
from ._reading import Reading, groups_of
from ._stacked_experts import epilogue_of, projection_names, weights_of
from ._swap import layers_of, matching, owner_of, parent_of, replacement, stored_layers

__all__ = ["BlocksmithConfig"]

require_version("transformers", "5.12", "5.27")

_ROUTERS = "gate", "router", "shared_expert_gate"  # the engines keep them in 16 bits


class BlocksmithConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """Quantizes a 16-bit model while it loads, one layer at a time.

    Args:
        format: As in Linear, such as "fp8-block" or "bf16:int4-g128".
        skip: Patterns for the names of layers that stay in 16 bits, as the output head and the routers always do.
    """

    def __init__(self, format: str, skip: Iterable[str] = ()) -> None:
        if operand_formats(format)[1].scale is None:
            raise ValueError(f"format is {format}, in which the weight is not quantized")
        self.quant_method, self.format, self.skip = "blocksmith", format, [skip] if isinstance(skip, str) else [*skip]


class _StoredConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """A checkpoint's quantization_config as it is. transformers' own classes need other packages."""

    def __init__(self, **fields: Any) -> None:
        self.quant_method = "modelopt"  # whose older configs name none
        for name, value in fields.items():
            setattr(self, name, value)


def _unregister_parameters(module: nn.Module) -> None:
    """transformers then neither loads nor misses them, while a model's code that initializes them still finds them."""
    for name, parameter in [*module.named_parameters(recurse=False)]:
        del module._parameters[name]
        vars(module)[name] = nn.Parameter(torch.empty_like(parameter, device="meta"))


class _Quantizer(HfQuantizer):  # type: ignore[misc]
    """Our layers enter the model last, since transformers would cast and initialize their buffers."""

    requires_calibration, is_trainable, is_compileable = False, False, True

    def __init__(self, config: Any, *, pre_quantized: bool) -> None:
        super().__init__(config, pre_quantized=pre_quantized)
        self._model: Any = None
        self._layers: dict[str, Any] = {}  # the model's own, that are to be replaced

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return dtype if dtype in HALF_TYPES else torch.bfloat16

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        places = {str(place) for place in device_map.values()} if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError("device_map offloads a part of the model, but blocksmith's layers must all be on GPUs")

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        if getattr(model.config, "distributed_config", None) is not None:
            raise NotImplementedError("blocksmith's layers are not sharded; use a device_map, or serve with vLLM")
        self._model, self._files = model, options.get("checkpoint_files")
        # Kernels from the hub would be downloaded next, and some read the weights of the layers that we replace.
        model.set_use_kernels = lambda *_, **__: None

    def _new_layer(self, name: str) -> nn.Module:
        raise NotImplementedError

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        while self._layers:
            name = next(iter(self._layers))
            hook = getattr(self._layers[name], "_hf_hook", None)  # which moves inputs between GPUs
            if hook:
                from accelerate import hooks

                hooks.remove_hook_from_module(self._layers[name])
                vars(self._layers[name]).pop("forward", None)
            layer = self._new_layer(name)
            model.set_submodule(name, (hooks.add_hook_to_module(layer, hook) if hook else layer).eval())
            del self._layers[name]
        self._model = None
        del model.set_use_kernels

    def get_state_dict_and_metadata(self, model: Any, *_: Any, **__: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        """save_pretrained calls this before it writes the config."""
        ours = {name: x for name, x in model.named_modules() if isinstance(x, Linear | Experts)}
        patterns = [pattern for each in getattr(model, "_weight_conversions", ()) for pattern in each.source_patterns]
        is_mixtral = any(".w1." in pattern for pattern in patterns)
        expert_parts = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
        state: dict[str, Tensor] = {}
        for name, module in model.named_modules(remove_duplicate=False):
            if name in ours:
                stored = _compressed_tensors.tensors_of(ours[name], expert_parts)
                state |= {f"{name}.{leaf}": tensor for leaf, tensor in stored.items()}
            elif not owner_of(name, ours):
                module._save_to_state_dict(state, name and f"{name}.", False)

        def saved_name(name: str) -> str:
            [renamed] = core_model_loading.revert_weight_conversion(model, {f"{name}.weight": torch.empty(0)})
            return parent_of(renamed)

        ignored = [saved_name(name) for name, x in model.named_modules() if name not in ours and _is_projection(x)]
        ignored += [f"re:{saved_name(name)}\\..*" for name, x in layers_of(model).items() if hasattr(x, "has_gate")]
        if ours:
            config = _compressed_tensors.config_of({saved_name(name): x for name, x in ours.items()}, ignored)
            model.config.quantization_config = _StoredConfig(**config)
            if (text := model.config.get_text_config(decoder=True)) is not model.config:
                vars(text).pop("quantization_config", None)
        else:
            vars(model.config).pop("quantization_config", None)
        return state, {}


def _is_projection(module: nn.Module) -> bool:
    weight = module._parameters.get("weight")
    return weight is not None and weight.dim() == 2 and not isinstance(module, nn.Embedding)


# ---- Quantized checkpoints


class _Loader(_Quantizer):
    def update_weight_conversions(self, conversions: list[Any], *_: Any, **__: Any) -> list[Any]:
        """This is the first hook that knows how the checkpoint's names become the model's."""
        model, files = self._model, [*map(Path, self._files or ())]
        if not files or any(file.suffix != ".safetensors" for file in files):
            raise ValueError("blocksmith loads a quantized checkpoint only from safetensors files")
        layers = layers_of(model)
        self._stored = stored_layers(_by_model_names(read_files(files), model, conversions), layers, (), False)
        converters = [each for each in conversions if isinstance(each, core_model_loading.WeightConverter)]
        for name, tensors in self._stored.items():
            layer = self._layers[name] = layers[name]
            if (
                isinstance(layer, nn.Linear)
                and core_model_loading.rename_source_key(f"{name}.weight", [], converters)[1]
            ):
                raise NotImplementedError(f"transformers rearranges {name}.weight, which it cannot do to codes")
            _unregister_parameters(layer)
            # It counts in an automatic device_map, and shows the layer's place there.
            size = sum(tensor.nbytes for tensor in tensors.values())
            layer.register_buffer("reserved", torch.empty(size, dtype=torch.uint8, device="meta"), persistent=False)
        prefix = f"^({re.escape(model.base_model_prefix)}\\.)?"
        names = [re.escape(name.removeprefix(f"{model.base_model_prefix}.")) for name in self._stored]
        ours = {f"{prefix}({'|'.join(names)})\\."} if names else set()
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), *ours}
        return conversions

    def _new_layer(self, name: str) -> nn.Module:
        layer, reading = self._layers[name], Reading.of_configs([self.quantization_config.to_dict()])
        device = layer._buffers.pop("reserved").device
        with torch.device("cpu"):
            loaded = replacement(layer, name, reading, self._stored.pop(name))
        assert loaded is not None
        copy: nn.Module = loaded._apply(lambda tensor: tensor.to(device, copy=True))  # that outlives the files
        return copy


def _by_model_names(checkpoint: Mapping[str, Tensor], model: Any, conversions: list[Any]) -> dict[str, Tensor]:
    """Without the tensors that the model is known not to need."""
    renamings = [each for each in conversions if isinstance(each, core_model_loading.WeightRenaming)]
    layers, prefix = layers_of(model), f"{model.base_model_prefix}."
    unneeded = [*map(re.compile, model._keys_to_ignore_on_load_unexpected or ())]
    renamed = {}
    for stored_name, tensor in checkpoint.items():
        name = core_model_loading.rename_source_key(stored_name, renamings, [])[0]
        choices = name, stored_name, name.removeprefix(prefix), prefix + name
        owned = next((each for each in choices if owner_of(each, layers)), None)
        if owned or not any(pattern.search(name) for pattern in unneeded):
            renamed[owned or name] = tensor
    return renamed


def _is_served(config: Mapping[str, Any]) -> bool:
    """Any other checkpoint is left to transformers."""
    method = str(config.get("quant_method", "modelopt" if "quant_algo" in config else "")).lower()
    if method == "compressed-tensors":
        groups = groups_of(config)
        forms = [group[side] for group in groups for side in ("weights", "input_activations") if group.get(side)]
        has_more = config.get("sparsity_config") or config.get("transform_config")
        is_in_order = all(form.get("actorder") not in ("group", "dynamic", True) for form in forms)
        is_compressed = config.get("format") != "dense" and config.get("quantization_status") in (None, "compressed")
        has_kernels = all(map(_compressed_tensors.format_of_arguments, forms))
        return bool(forms and has_kernels and is_in_order and is_compressed and not has_more)
    if method in ("awq", "gptq"):
        is_plain = not config.get("desc_act") and str(config.get("version", "gemm")).lower() == "gemm"
        return is_plain and config.get("bits") == 4 and config.get("group_size") in (32, 64, 128, -1)
    if method in ("fp8", "mxfp8"):
        return config.get("weight_block_size") in (None, [128, 128], [1, 32]) and not config.get("dequantize")
    return method in ("modelopt", "mxfp4", "w4afp8") and not config.get("dequantize")


# ---- Quantizing while loading


class _OnTheFly(_Quantizer):
    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        super()._process_model_before_weight_loading(model, **options)
        layers, head = layers_of(model), model.get_output_embeddings()
        skipped = matching(self.quantization_config.skip, {*layers})
        tied = {parent_of(name) for pair in model.all_tied_weights_keys.items() for name in pair}
        exact = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
        for name, layer in layers.items():
            *_, leaf = words = name.split(".")
            if not (name in skipped or name in tied or layer is head or leaf in _ROUTERS or exact & {*words}):
                self._layers[name] = layer
        self._made: dict[str, nn.Module] = {}

    def param_needs_quantization(self, model: Any, name: str, **_: Any) -> bool:
        return parent_of(name) in self._layers

    def param_element_size(self, model: Any, name: str, parameter: Tensor) -> float:
        if parent_of(name) not in self._layers:
            return parameter.itemsize
        format = operand_formats(self.quantization_config.format)[1]
        return 1 / format.per_item + (2 / format.block_columns if format.packs_scales and format.block_columns else 0)

    def get_quantize_ops(self) -> _OnTheFly:
        return self

    def convert(self, tensors: Mapping[str, Any], *, missing_keys: set[str], **_: Any) -> dict[str, Tensor]:
        """Takes parameters as they are read, and quantizes a layer once it has all of its own. Gives the others."""
        others = {}
        for name, tensor in tensors.items():
            owner, _dot, leaf = name.rpartition(".")
            if owner not in self._layers:
                others[name] = tensor
                continue
            layer, value = self._layers[owner], tensor[0] if isinstance(tensor, list) else tensor
            if value.shape != getattr(layer, leaf).shape:
                raise ValueError(f"{name} is {list(value.shape)}, but {list(getattr(layer, leaf).shape)} in the model")
            setattr(layer, leaf, nn.Parameter(value))
            getattr(layer, leaf)._is_hf_initialized = True
            missing_keys.discard(name)
            if not any(parameter.is_meta for parameter in layer.parameters()):
                self._quantize(owner, value.device)
        return others

    def _quantize(self, name: str, device: torch.device) -> None:
        layer = self._layers[name].to(device if device.type == _cuda.DEVICE_TYPE else _cuda.DEVICE_TYPE)
        if (made := replacement(layer, name, Reading(self.quantization_config.format), None)) is None:
            self._layers.pop(name).to(device)
        else:
            self._made[name] = made.to(device)
            _unregister_parameters(layer)

    def _new_layer(self, name: str) -> nn.Module:
        if name not in self._made:
            raise KeyError(f"the checkpoint lacks a tensor of {name}; skip that layer if it is to be new")
        return self._made.pop(name)


def _choose_quantizer(original: Any, config: Any, asked: Any, device_map: Any, *rest: Any, **more: Any) -> Any:
    """A caller who passes one of transformers' own configs gets transformers' own quantizer."""
    holders = config, config.get_text_config(decoder=True)
    stored = next(filter(None, (getattr(holder, "quantization_config", None) for holder in holders)), None)
    stored = stored.to_dict() if isinstance(stored, _StoredConfig) else stored
    quantizer: _Quantizer
    if isinstance(asked, BlocksmithConfig):
        if stored:
            raise ValueError("the checkpoint is quantized already; load it without a BlocksmithConfig")
        quantizer = _OnTheFly(asked, pre_quantized=False)
    elif asked is None and isinstance(stored, dict) and _is_served(stored):
        quantizer = _Loader(_StoredConfig(**stored), pre_quantized=True)
    else:
        return original(config, asked, device_map, *rest, **more)
    quantizer.validate_environment(device_map=device_map)
    config.quantization_config = quantizer.quantization_config
    return quantizer, config, device_map


# ---- Experts in 16 bits


def _prepare_experts(module: Any) -> None:
    """Puts K last in the weights' memory. The parameters keep their shapes and values."""
    for name, (weight, _) in zip(projection_names(module), weights_of(module), strict=True):
        if not weight.is_contiguous():
            getattr(module, name).data = weight.contiguous().mT if module.is_transposed else weight.contiguous()
    if "_blocksmith_epilogue" not in vars(module):
        epilogue = epilogue_of(module)
        options = LayerOptions(epilogue["activation"], epilogue["gate"] or "").text
        module._blocksmith_epilogue = options, *map(float, epilogue["clamp"] or NO_CLAMP)


def _run_experts(module: Any, states: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        _prepare_experts(module)
    options, *clamp = module._blocksmith_epilogue
    up, down = (Projection(weight, None, bias) for weight, bias in weights_of(module))
    format = FLOAT_NAMES.get(up.weight.dtype, str(up.weight.dtype))
    if up.weight.dtype not in HALF_TYPES:
        raise TypeError(f"the experts are {format}; load the model with a dtype of bfloat16 or float16")
    tensors = states.to(up.weight.dtype), ids, weights, None, *up, *down
    result: Tensor = moe(*tensors, format, options, None, 1.0, *clamp, 0, None)
    return result.to(states.dtype)


def _finish_loading(original: Any, model: Any, *rest: Any, **more: Any) -> Any:
    """A model may be compiled before its first call."""
    report = original(model, *rest, **more)
    module: Any
    for module in layers_of(model).values():
        is_ours = hasattr(module, "has_gate") and module.config._experts_implementation == "blocksmith"
        if is_ours and not module.down_proj.is_meta:
            _prepare_experts(module)
    return report


ALL_EXPERTS_FUNCTIONS.register("blocksmith", _run_experts)
for _hook in (
    Hook(modeling_utils, "get_hf_quantizer", _choose_quantizer, "quantization_config", "device_map"),
    Hook(modeling_utils.PreTrainedModel, "_finalize_model_loading", _finish_loading),
):
    _hook.install()
