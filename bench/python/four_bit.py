"""The peers for 4-bit weights. Each gets the case's own codes and scales, and repacks them ahead of time."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch
from cases import Case
from race import Call
from torch import Tensor, nn

HUMMING_WEIGHTS = {
    "int4-g128": {"dtype": "uint4", "group_size": 128},
    "nvfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e4m3", "group_size": 16},
    "mxfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e8m0", "group_size": 32},
}


def _scales_in_rows(case: Case, inputs: tuple[str, ...], weights: Any) -> Tensor | None:
    """None unless the case is a dense product of such formats."""
    is_such = case.problem.op == "scaled_mm" and case.a.format.name in inputs and case.b.format.name in weights
    return case.b.scales if is_such and case.b.layout == "row" else None


def humming(case: Case, dependent_launch: bool = False) -> Call | None:
    """With only this M's entry of its table, which would otherwise compile dozens of kernels."""
    if (scales := _scales_in_rows(case, ("bf16", "fp8-row"), HUMMING_WEIGHTS)) is None:
        return None
    p, a = case.problem, case.a
    inputs = None if a.scales is None else {"dtype": "float8e4m3"}
    make = importlib.import_module("humming.layer").HummingLayer
    with a.data.device:
        layer = make(p.n, p.k, dict(HUMMING_WEIGHTS[case.b.format.name]), inputs, torch_dtype=torch.bfloat16)
    layer.load_from_tensors({"weight": case.b.data.view(torch.int32), "weight_scale": scales})
    layer.transform()
    config = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config, p.m)
    return functools.partial(layer, a.data, case.new_output(), a.scales, tuning_config=config, use_pdl=dependent_launch)


def _of_vllm(name: str) -> Any:
    return importlib.import_module(f"vllm.{name}")


def _marlin_fp4(case: Case, scales: Tensor) -> Call:
    p, marlin = case.problem, _of_vllm("model_executor.layers.quantization.utils.marlin_utils_fp4")
    layer: Any = nn.Module()
    layer.output_size_per_partition, layer.input_size_per_partition, layer.params_dtype = p.n, p.k, torch.bfloat16
    tensors = {"weight": case.b.data, "weight_scale": scales}
    tensors |= {"weight_global_scale": torch.ones(1, device=scales.device)} if case.b.format.has_global_scale else {}
    for name, tensor in tensors.items():
        layer.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
    marlin.prepare_fp4_layer_for_marlin(layer)
    weights = layer.weight, layer.weight_scale, getattr(layer, "weight_global_scale", None)
    return functools.partial(marlin.apply_fp4_marlin_linear, case.a.data, *weights, layer.workspace, p.n, p.k)


def marlin(case: Case) -> Call | None:
    """As vLLM builds it."""
    if (scales := _scales_in_rows(case, ("bf16",), HUMMING_WEIGHTS)) is None:
        return None
    if not case.b.format.is_int4:
        return _marlin_fp4(case, scales)
    p, utilities = case.problem, _of_vllm("model_executor.layers.quantization.utils.marlin_utils")
    none = scales.new_empty(0, dtype=torch.int32)
    weight = _of_vllm("_custom_ops").gptq_marlin_repack(
        case.b.data.view(torch.int32).t().contiguous(), none, p.k, p.n, 4
    )
    scales = utilities.marlin_permute_scales(scales.t().contiguous(), p.k, p.n, 128)
    options = (
        utilities.marlin_make_workspace_new(scales.device),
        _of_vllm("scalar_type").scalar_types.uint4b8,
        p.n,
        p.k,
        True,
    )
    return functools.partial(
        utilities.apply_gptq_marlin_linear, case.a.data, weight, scales, none, none, none, *options
    )


def machete(case: Case) -> Call | None:
    if (scales := _scales_in_rows(case, ("bf16",), ("int4-g128",))) is None:
        return None
    ops, codes = _of_vllm("_custom_ops"), _of_vllm("scalar_type").scalar_types.uint4b8
    weight = ops.machete_prepack_B(case.b.data.view(torch.int32).t(), torch.bfloat16, codes, torch.bfloat16)
    return functools.partial(ops.machete_mm, case.a.data, weight, codes, None, scales.t().contiguous(), None, 128)


def read(case: Case) -> Call | None:
    """Not a peer but a floor, for few rows: a kernel that only reads the packed bytes."""
    if not case.problem.is_packed or case.problem.m > 64:
        return None
    return functools.partial(importlib.import_module("read_floor").read, case.packed.data.clone())
