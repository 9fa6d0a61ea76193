"""The ops of SGLang, vLLM, DeepGEMM, FlashInfer and torchao, under their own names and signatures."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import torch
from torch import Tensor

from ._formats import E2M1_PAIR, E4M3, E5M2, check_choice, round_up, tiled_shape
from ._gemm import gemm
from ._quantize import quantize, quantize_op
from ._upstream import transposed, with_names
from ._views import check_dimensions, check_dtype, check_shape

__all__ = [
    "ScaleCalculationMode",
    "batch_deepgemm_fp8_nt_groupwise",
    "cutlass_scaled_fp4_mm",
    "fp8_gemm_nt",
    "fp8_m_grouped_gemm_nt_masked",
    "group_deepgemm_fp8_nt_groupwise",
    "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked",
    "mm_fp4",
    "mx_fp4_bf16",
    "nvfp4_quantize",
    "per_token_group_quant_fp8",
    "quantize_fp8",
    "scaled_fp4_quant",
    "scaled_fp8_quant",
    "sgl_per_tensor_quant_fp8",
    "to_mx",
]


# ---- SGLang and vLLM


@with_names(scale="input_global_scale")
def scaled_fp4_quant(input: Tensor, input_global_scale: Tensor) -> tuple[Tensor, Tensor]:
    """NVFP4 codes [M, K/2] and 128x4 scales. The global scale is usually 2688 / amax."""
    rows = torch.atleast_2d(input).flatten(0, -2)
    data, scales, _ = quantize(
        rows, "nvfp4", scale=input_global_scale, scale_layout="128x4", rounding="sglang", inverse_global=True
    )
    return data, scales.view(tiled_shape(rows.size(0), rows.size(1) // 16, "128x4"))


@with_names(a_scales="block_scale_a", b_scales="block_scale_b", global_scale="alpha")
def cutlass_scaled_fp4_mm(
    a: Tensor, b: Tensor, block_scale_a: Tensor, block_scale_b: Tensor, alpha: Tensor, out_dtype: torch.dtype
) -> Tensor:
    """NVFP4 a[M, K/2] times the transpose of b[N, K/2], with 128x4 scales."""
    return gemm(
        a,
        b,
        block_scale_a,
        block_scale_b,
        "nvfp4",
        a_scale_layout="128x4",
        b_scale_layout="128x4",
        global_scale=alpha,
        out_dtype=out_dtype,
    )


def _quantize_fp8_into(
    out: Tensor, input: Tensor, scale: Tensor, format: str, rounding: str = "", static: bool = False
) -> None:
    given, computed = (scale, None) if static else (None, scale)
    quantize_op(input, given, format, "row", rounding, static, False, False, False, out, computed)


@with_names(out="output_q", out_scales="output_s", scale="output_s")
def sgl_per_tensor_quant_fp8(input: Tensor, output_q: Tensor, output_s: Tensor, is_static: bool) -> None:
    """Writes e4m3 codes, and the one scale unless it is static."""
    if input.dim() < 2:
        input, output_q = torch.atleast_2d(input, output_q)
    _quantize_fp8_into(output_q, input, output_s, "fp8-tensor", static=is_static)


@with_names(out="output")
def scaled_fp8_quant(
    input: Tensor,
    scale: Tensor | None = None,
    num_token_padding: int | None = None,
    scale_ub: Tensor | None = None,
    use_per_token_if_dynamic: bool = False,
    output: Tensor | None = None,
    group_shape: tuple[int, int] | None = None,
) -> tuple[Tensor, Tensor]:
    """e4m3 codes, with one scale or one for each token. Rows added by num_token_padding are not written."""
    check_dimensions("input", input, 2)
    if group_shape is not None and tuple(group_shape) != (-1, -1):
        raise NotImplementedError(f"group_shape is {group_shape}; a static scale must be for the whole tensor")
    tokens, per_token = input.size(0), scale is None and use_per_token_if_dynamic
    rows = max(tokens, num_token_padding) if num_token_padding else tokens
    if output is None:
        output = input.new_empty((rows, input.size(1)), dtype=E4M3)
    check_shape("output", output, (rows, input.size(1)))
    codes = output[:tokens] if num_token_padding else output
    if per_token:
        if scale_ub is not None:  # the bound caps amax, and what lies beyond it saturates
            check_dtype("scale_ub", scale_ub, torch.float32)
            input = input.float().clamp(-scale_ub, scale_ub)
        scale = input.new_empty((rows, 1), dtype=torch.float32)
        _quantize_fp8_into(codes, input, scale[:tokens] if num_token_padding else scale, "fp8-row", "vllm")
    else:
        static = scale is not None
        scale = input.new_empty(1, dtype=torch.float32) if scale is None else scale
        _quantize_fp8_into(codes, input, scale, "fp8-tensor", static=static)
    return output, scale


@with_names(input="x")
def per_token_group_quant_fp8(
    x: Tensor,
    group_size: int,
    eps: float = 1e-10,
    dtype: torch.dtype | None = None,
    column_major_scales: bool = False,
    tma_aligned_scales: bool = False,
    out_q: Tensor | None = None,
    use_ue8m0: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """e4m3 codes, and a float32 scale for each 1x128."""
    check_choice("group_size", group_size, [128])
    check_choice("eps", eps, [1e-10])
    check_choice("dtype", dtype, [None, E4M3])
    if out_q is not None:
        check_dtype("out_q", out_q, E4M3)
        check_shape("out_q", out_q, tuple(x.shape))
    layout = "column" if column_major_scales and x.dim() == 2 else "row"
    data, scales, _ = quantize(x, "fp8-1x128", scale_layout=layout, rounding="vllm", pow2_scales=bool(use_ue8m0))
    if column_major_scales:
        *stack, rows, columns = scales.shape
        height = round_up(rows, 4) if tma_aligned_scales else rows
        if scales.stride()[-2:] != (1, height):
            scales = scales.new_empty((*stack, columns, height)).mT[..., :rows, :].copy_(scales)
    return data if out_q is None else out_q.copy_(data), scales


# ---- DeepGEMM. An operand is a pair of codes and scales.

_Pair = tuple[Tensor, Tensor]
_Recipe = Sequence[int] | None


def _format_of_recipe(b: _Pair, recipe: _Recipe, recipe_a: _Recipe, recipe_b: _Recipe) -> str:
    """With no recipe, the shape of B's scales tells."""
    check_choice("recipe", recipe and tuple(recipe), [None, (1, 128, 128), (1, 1, 128)])
    check_choice("recipe_a", recipe_a and tuple(recipe_a), [None, (1, 128)])
    check_choice("recipe_b", recipe_b and tuple(recipe_b), [None, (128, 128), (1, 128)])
    named = recipe_b or recipe
    has_row_scales = named[-2] == 1 if named else b[1].shape[:-1] == b[0].shape[:-1]
    return "fp8-1x128" if has_row_scales else "fp8-block"


@with_names(out="d")
def fp8_gemm_nt(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    c: Tensor | None = None,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """d[M, N] = c + a[M, K] times the transpose of b[N, K]."""
    operands = a[0], b[0], a[1], b[1], _format_of_recipe(b, recipe, recipe_a, recipe_b)
    if c is None:
        gemm(*operands, out=d)
        return
    product = gemm(*operands, out_dtype=torch.float32)
    check_shape("c", c, tuple(product.shape))
    check_shape("d", d, tuple(product.shape))
    d.copy_(product.add_(c))


@with_names(out="d", indices="grouped_layout")
def m_grouped_fp8_gemm_nt_contiguous(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    grouped_layout: Tensor,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Row r of a times the transpose of b[grouped_layout[r]]. Groups start on multiples of 128 rows."""
    gemm(a[0], b[0], a[1], b[1], _format_of_recipe(b, recipe, recipe_a, recipe_b), indices=grouped_layout, out=d)


@with_names(out="d", counts="masked_m")
def m_grouped_fp8_gemm_nt_masked(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """The first masked_m[g] rows of a[g] times the transpose of b[g]."""
    format = _format_of_recipe(b, recipe, recipe_a, recipe_b)
    gemm(a[0], b[0], a[1], b[1], format, counts=masked_m, expected_m=expected_m, out=d)


fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked  # the name that both engines call


# ---- FlashInfer


@with_names(a_scales="a_descale", b_scales="b_descale", global_scale="alpha")
def mm_fp4(
    a: Tensor,
    b: Tensor,
    a_descale: Tensor,
    b_descale: Tensor,
    alpha: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    out: Tensor | None = None,
    block_size: int = 16,
    use_8x4_sf_layout: bool = False,
    backend: str = "auto",
    use_nvfp4: bool = True,
    enable_pdl: bool = True,
) -> Tensor:
    """FP4 a[M, K/2] times b[K/2, N]. The back end names only a layout: for trtllm, b and its scales are shuffled."""
    check_choice("backend", backend, ["auto", "cudnn", "cutlass", "cute-dsl", "trtllm"])
    check_choice("block_size", block_size, [16 if use_nvfp4 else 32])
    product = gemm(
        a,
        transposed("b", b),
        a_descale,
        b_descale if b_descale.is_contiguous() else transposed("b_descale", b_descale),
        "nvfp4" if use_nvfp4 else "mxfp4",
        a_scale_layout="8x4" if use_8x4_sf_layout else "128x4",
        b_scale_layout="128x4",
        global_scale=alpha if use_nvfp4 else None,
        shuffled_b=backend == "trtllm",
        out_dtype=out_dtype if out is None else None,
        out=out,
    )
    return product if use_nvfp4 or alpha is None else product.mul_(alpha)


def _block_format(scale_granularity_mnk: Sequence[int]) -> str:
    check_choice("scale_granularity_mnk", tuple(scale_granularity_mnk), [(1, 128, 128), (1, 1, 128)])
    return "fp8-block" if scale_granularity_mnk[1] == 128 else "fp8-1x128"


@with_names(a_scales="a_scale", b_scales="b_scale", indices="m_indices")
def group_deepgemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Row r of a[M, K] times the transpose of b[m_indices[r]]. Groups start on multiples of 128 rows."""
    format = _block_format(scale_granularity_mnk)
    return gemm(a, b, a_scale, b_scale, format, indices=m_indices, out_dtype=out_dtype, out=out)


@with_names(a_scales="a_scale", b_scales="b_scale", counts="masked_m")
def batch_deepgemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    masked_m: Tensor,
    expected_m: int,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """The first masked_m[g] rows of a[g] times the transpose of b[g]."""
    format = _block_format(scale_granularity_mnk)
    return gemm(a, b, a_scale, b_scale, format, counts=masked_m, expected_m=expected_m, out_dtype=out_dtype, out=out)


@with_names(input="x")
def quantize_fp8(
    x: Tensor, scale_shape: Sequence[int], tile_shape: Sequence[int], scale_major_mode: str
) -> tuple[Tensor, Tensor]:
    """e4m3 codes and power-of-two scales. Any mode but "K" swaps the last two dimensions of the scales."""
    check_dimensions("x", x, 2, 3)
    check_choice("tile_shape", tuple(tile_shape), [(*[1] * (x.dim() - 2), rows, 128) for rows in (1, 128)])
    data, scales, _ = quantize(x, "fp8-1x128" if tile_shape[-2] == 1 else "fp8-block", rounding="flashinfer")
    if scale_major_mode != "K":
        scales = scales.mT.contiguous()
    if scales.shape != tuple(scale_shape):
        raise ValueError(f"scale_shape is {tuple(scale_shape)}; these tiles give {tuple(scales.shape)}")
    return data, scales


# ---- torchao


class ScaleCalculationMode(enum.Enum):
    FLOOR = "floor"
    CEIL = "ceil"
    EVEN = "even"
    RCEIL = "rceil"


@with_names(a="A", b="B", a_scales="A_scale", b_scales="B_scale")
def mx_fp4_bf16(A: Tensor, B: Tensor, A_scale: Tensor, B_scale: Tensor) -> Tensor:
    """MXFP4 A[M, K/2] times a column-major B[K/2, N], with 128x4 scales."""
    return gemm(A, transposed("B", B), A_scale, B_scale, "mxfp4", a_scale_layout="128x4", b_scale_layout="128x4")


@with_names(input="data_hp", rounding="scaling_mode")
def to_mx(
    data_hp: Tensor,
    elem_dtype: torch.dtype,
    block_size: int,
    scaling_mode: enum.Enum = ScaleCalculationMode.FLOOR,
    is_swizzled_scales: bool = False,
) -> tuple[Tensor, Tensor]:
    """e8m0 scales and codes, in that order. torchao's own ScaleCalculationMode serves too."""
    formats = {E4M3: "mxfp8", E5M2: "mxfp8-e5m2", E2M1_PAIR: "mxfp4"}
    check_choice("elem_dtype", elem_dtype, formats)
    check_choice("block_size", block_size, [32])
    layout = "128x4" if is_swizzled_scales else "row"
    rounding = scaling_mode.name.lower()
    data, scales, _ = quantize(torch.atleast_2d(data_hp), formats[elem_dtype], scale_layout=layout, rounding=rounding)
    if is_swizzled_scales:  # torchao counts a tile of 128x4 as 32x16
        rows, columns = tiled_shape(data.size(-2), data_hp.size(-1) // 32, layout)
        return scales.view(*data.shape[:-2], rows // 4, columns * 4), data
    return (scales[0], data[0]) if data_hp.dim() == 1 else (scales, data)


@with_names(input="data_hp", scale="per_tensor_scale")
def nvfp4_quantize(
    data_hp: Tensor, block_size: int = 16, per_tensor_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Row-major e4m3 scales and codes, in that order. The tensor's scale is usually amax / 2688."""
    check_choice("block_size", block_size, [16])
    options = "nvfp4", "row", "torchao_cuda", True, False, False, False
    data, scales = quantize_op(data_hp, per_tensor_scale, *options, None, None)
    return scales, data
