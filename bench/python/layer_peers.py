"""The peers for whole layers. Each gives its call on a case, or None if it does not compute that layer."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from cases import Operand
from four_bit import HUMMING_WEIGHTS
from layer_cases import EPSILON, LayerCase
from race import Call
from torch import Tensor

Product = Callable[[tuple[Tensor, Tensor], Operand, Tensor], object]


def _of_vllm_moe(name: str) -> Any:
    return importlib.import_module(f"vllm.model_executor.layers.fused_moe.{name}")


# ---- An MLP is four kernels: two GEMMs, and the two of glue.py.


def _mlp(case: LayerCase, product: Product) -> Call:
    glue, weights, shape = importlib.import_module("glue"), case.weights, case.shape
    first, second = (glue.buffers(case.tokens, width, weights.down.data.dtype) for width in (shape.hidden, shape.inner))
    total, wide, out = (
        torch.empty_like(case.x),
        case.x.new_empty(case.tokens, 2 * shape.inner),
        torch.empty_like(case.x),
    )

    def call() -> Tensor:
        glue.norm(case.x, case.residual, total, weights.norm, EPSILON, *first)
        product(first, weights.gate_up, wide)
        glue.swiglu(wide, *second)
        product(second, weights.down, out)
        return out

    return call


def cublas_16(case: LayerCase) -> Call | None:
    if case.shape.top_k or case.shape.dtype != "bf16":
        return None
    return _mlp(case, lambda a, b, out: torch.mm(a[0], b.data.t(), out=out))


def deepgemm(case: LayerCase, dependent_launch: bool = False) -> Call | None:
    if case.shape.top_k or case.shape.dtype != "fp8-block":
        return None
    library = importlib.import_module("deep_gemm")

    def product(a: tuple[Tensor, Tensor], b: Operand, out: Tensor) -> None:
        library.set_pdl(dependent_launch)
        library.fp8_gemm_nt(a, (b.data, b.scales), out, compiled_dims="nk")

    return _mlp(case, product)


# ---- Experts


def _vllm_formats(case: LayerCase) -> Any:
    scales = case.weights.gate_up.scales, case.weights.down.scales
    return (
        None if scales[0] is None else _of_vllm_moe("config").fp8_w8a8_moe_quant_config(*scales, block_shape=[128, 128])
    )


def vllm_triton(case: LayerCase) -> Call | None:
    if not case.shape.top_k or ":" in case.shape.dtype:
        return None
    tensors = case.x, case.weights.gate_up.data, case.weights.down.data, case.shares, case.ids
    return functools.partial(_of_vllm_moe("fused_moe").fused_experts, *tensors, quant_config=_vllm_formats(case))


def vllm_deepgemm(case: LayerCase) -> Call | None:
    """As vLLM runs it with no all-to-all."""
    shape, weights = case.shape, (case.weights.gate_up.data, case.weights.down.data)
    if not shape.top_k or shape.dtype != "fp8-block":
        return None
    experts = _of_vllm_moe("experts.deep_gemm_moe").DeepGemmExperts(SimpleNamespace(), _vllm_formats(case))
    activation, quantize = (
        _of_vllm_moe("activation").MoEActivation.SILU,
        _of_vllm_moe("utils").moe_kernel_quantize_input,
    )
    sizes = case.tokens, 2 * shape.inner, shape.hidden, shape.top_k, shape.experts, shape.experts
    buffer_shapes = experts.workspace_shapes(*sizes, None, activation)

    def call() -> Tensor:
        *workspaces, out = (case.x.new_empty(each) for each in buffer_shapes)
        codes, scales = quantize(case.x, None, torch.float8_e4m3fn, False, [128, 128])
        routing = case.shares, case.ids, activation, shape.experts, None
        experts.apply(out, codes, *weights, *routing, scales, None, *workspaces, None, False)
        return out

    return call


def _humming_layer(weight: Operand) -> Any:
    experts, n, k = weight.data.size(0), weight.data.size(1), 2 * weight.data.size(2)
    make, schema = importlib.import_module("humming.layer").HummingLayer, dict(HUMMING_WEIGHTS[weight.format.name])
    with weight.data.device:
        layer = make(
            n, k, schema, num_experts=experts, torch_dtype=torch.bfloat16, pad_n_to_multiple=256, pad_k_to_multiple=128
        )
    layer.load_from_tensors({"weight": weight.data.view(torch.int32), "weight_scale": weight.scales})
    layer.transform()
    return layer


def humming(case: LayerCase) -> Call | None:
    """Its indexed GEMMs, between vLLM's sort, gate and weighted sum."""
    shape, weights, rows = case.shape, case.weights, case.tokens * case.shape.top_k
    if not shape.top_k or ":" not in shape.dtype:
        return None
    if "humming" not in weights.of_peers:
        weights.of_peers["humming"] = _humming_layer(weights.gate_up), _humming_layer(weights.down)
    layers = weights.of_peers["humming"]
    config_of = importlib.import_module("humming.tune").get_heuristics_config
    first, second = (dict(config_of(layer.humming_config, rows, gemm_type="indexed")) for layer in layers)
    if second["block_shape"][0] != first["block_shape"][0]:  # both take one sort
        second = first
    sort, add_up = (
        _of_vllm_moe("moe_align_block_size").moe_align_block_size,
        _of_vllm_moe("moe_fused_mul_sum").moe_fused_mul_sum,
    )

    def call() -> Tensor:
        wide, inner, products = (case.x.new_empty(rows, n) for n in (2 * shape.inner, shape.inner, shape.hidden))
        order = dict(
            zip(
                ("sorted_ids", "expert_ids", "num_tokens_padded"),
                sort(case.ids, first["block_shape"][0], shape.experts),
                strict=True,
            )
        )
        options = {**order, "valid_shape_m": rows, "compute_config": {"gemm_type": "indexed"}}
        layers[0](case.x, wide, top_k=shape.top_k, tuning_config=first, **options)
        torch.ops._C.silu_and_mul(inner, wide)
        layers[1](inner, products, tuning_config=second, **options)
        out: Tensor = add_up(products.view(case.tokens, shape.top_k, -1), case.shares)
        return out

    return call


def read(case: LayerCase) -> Call | None:
    """Not a peer but a floor, for few tokens: one kernel that only reads as many bytes as the touched weights have."""
    if case.tokens > 128:
        return None
    weights = case.weights
    if "read" not in weights.of_peers:
        weights.of_peers["read"] = case.x.new_empty(weights.bytes, dtype=torch.uint8).random_()
    start = int(torch.randint(weights.bytes - case.touched_bytes + 1, ())) // 256 * 256
    touched = weights.of_peers["read"][start : start + case.touched_bytes // 4 * 4]

    def call() -> None:
        importlib.import_module("read_floor").read(touched)

    return call


PEERS: dict[str, Callable[[LayerCase], Call | None]] = {
    "cublas_16": cublas_16,
    "deepgemm": deepgemm,
    "deepgemm_pdl": functools.partial(deepgemm, dependent_launch=True),
    "vllm_triton": vllm_triton,
    "vllm_deepgemm": vllm_deepgemm,
    "humming": humming,
    "read": read,
}
