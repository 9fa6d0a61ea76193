"""Small Llama, Qwen3 and gpt-oss checkpoints in each quantized format, with the float64 weights that they stand for.

Nothing here uses blocksmith or an engine.
"""

import json
from dataclasses import dataclass, replace

import torch
from safetensors.torch import save_file

E4M3 = torch.float8_e4m3fn
E2M1_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


@dataclass(frozen=True)
class Kind:
    config: dict | None  # the quantization_config
    weights: str  # how they are scaled
    format: str  # in which we serve a layer that is neither fused nor cut
    static: bool = False
    zero_points: bool = False

    @property
    def pow2_scales(self):
        return "scale_fmt" in (self.config or {})

    @property
    def producer(self):
        return self.config and self.config["quant_method"]


def _fp8(**fields):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", **fields}


def _modelopt(algorithm, **fields):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"], **fields}


def _compressed(format, weights, inputs):
    group = {"targets": ["Linear"], "format": format, "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "ignore": ["lm_head"],
        "config_groups": {"0": group},
    }


def _floats(bits, strategy, dynamic=False, **fields):
    return {"type": "float", "num_bits": bits, "symmetric": True, "strategy": strategy, "dynamic": dynamic, **fields}


def _compressed_fp8(weights, inputs):
    return _compressed("float-quantized", weights, inputs)


def _compressed_int4(group, symmetric=True, inputs=None):
    strategy = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    weights = {"type": "int", "num_bits": 4, "symmetric": symmetric, "dynamic": False, **strategy}
    return _compressed("pack-quantized", weights, inputs)


def _gptq(**fields):
    return {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "desc_act": False, **fields}


_MX = {"group_size": 32, "scale_dtype": "torch.uint8"}
_NVFP4 = _floats(4, "tensor_group", group_size=16)
KINDS = {
    "bf16": Kind(None, "none", "bf16"),
    "fp8-block": Kind(_fp8(weight_block_size=[128, 128]), "block", "fp8-block"),
    "fp8-ue8m0": Kind(_fp8(weight_block_size=[128, 128], scale_fmt="ue8m0"), "block", "fp8-block"),
    "fp8-tensor": Kind(_fp8(), "tensor", "fp8-row:fp8-tensor"),
    "fp8-static": Kind(_fp8(activation_scheme="static"), "tensor", "fp8-tensor", static=True),
    "mxfp8": Kind(_fp8(quant_method="mxfp8", weight_block_size=[1, 32]), "mxfp8", "mxfp8"),
    "ct-block": Kind(
        _compressed_fp8(_floats(8, "block", block_structure=[128, 128]), _floats(8, "group", True, group_size=128)),
        "block",
        "fp8-block",
    ),
    "ct-row": Kind(_compressed_fp8(_floats(8, "channel"), _floats(8, "token", True)), "row", "fp8-row"),
    "ct-row-static": Kind(
        _compressed_fp8(_floats(8, "channel"), _floats(8, "tensor")), "row", "fp8-tensor:fp8-row", static=True
    ),
    "ct-static": Kind(_compressed_fp8(_floats(8, "tensor"), _floats(8, "tensor")), "tensor", "fp8-tensor", static=True),
    "ct-mxfp8": Kind(
        _compressed("mxfp8-quantized", _floats(8, "group", **_MX), _floats(8, "group", True, **_MX)), "mxfp8", "mxfp8"
    ),
    "ct-mxfp4": Kind(_compressed("mxfp4-pack-quantized", _floats(4, "group", **_MX), None), "mxfp4", "bf16:mxfp4"),
    "ct-nvfp4": Kind(
        _compressed("nvfp4-pack-quantized", _NVFP4, {**_NVFP4, "dynamic": "local"}), "nvfp4", "bf16:nvfp4", static=True
    ),
    "ct-nvfp4-a16": Kind(_compressed("nvfp4-pack-quantized", _NVFP4, None), "nvfp4", "bf16:nvfp4"),
    "modelopt-static": Kind(_modelopt("FP8"), "tensor", "fp8-tensor", static=True),
    "modelopt-row": Kind(_modelopt("FP8_PER_CHANNEL_PER_TOKEN"), "row", "fp8-row"),
    "modelopt-block": Kind(_modelopt("FP8_PB_WO"), "block", "fp8-block"),
    "modelopt-mxfp8": Kind(_modelopt("MXFP8"), "mxfp8", "mxfp8"),
    "modelopt-nvfp4": Kind(_modelopt("NVFP4", group_size=16), "nvfp4", "bf16:nvfp4", static=True),
    "modelopt-nvfp4-a16": Kind(_modelopt("W4A16_NVFP4", group_size=16), "nvfp4", "bf16:nvfp4"),
    "ct-row-a16": Kind(_compressed_fp8(_floats(8, "channel"), None), "row", "bf16:fp8-row"),
    "ct-block-a16": Kind(
        _compressed_fp8(_floats(8, "block", block_structure=[128, 128]), None), "block", "bf16:fp8-block"
    ),
    "ct-int4": Kind(_compressed_int4(32), "int4", "bf16:int4-g32"),
    "ct-int4-row": Kind(_compressed_int4(None), "int4", "bf16:int4-row"),
    "ct-int4-zero-points": Kind(_compressed_int4(64, False), "int4", "bf16:int4-g64", zero_points=True),
    "ct-int4-fp8": Kind(_compressed_int4(128, inputs=_floats(8, "token", True)), "int4", "fp8-row:int4-g128"),
    "awq": Kind(
        {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "gemm"},
        "int4",
        "bf16:int4-g64",
        zero_points=True,
    ),
    "gptq": Kind(_gptq(), "int4", "bf16:int4-g64"),
    "gptq-asymmetric": Kind(_gptq(sym=False), "int4", "bf16:int4-g64", zero_points=True),
    "gptq-v2": Kind(_gptq(sym=False, checkpoint_format="gptq_v2"), "int4", "bf16:int4-g64", zero_points=True),
    "w4afp8": Kind({"quant_method": "w4afp8"}, "block", "fp8-block"),  # as all its layers but the experts are
}
STATIC_INPUT_SCALE = 2**-4  # inputs up to 28 fit


def kind_of_experts(kind):
    return replace(kind, weights="int4", format="fp8-row:int4-g128") if kind.producer == "w4afp8" else kind


def largest_of_blocks(values, height, width):
    return torch.nn.functional.max_pool2d(values.abs()[None], (height, width), ceil_mode=True)[0]


def spread(scales, height, width, like):
    return scales.double().repeat_interleave(height, 0).repeat_interleave(width, 1)[: like.size(0), : like.size(1)]


def _encode(values, scales, bits):
    """The codes as they are stored, and what they stand for."""
    scaled = values / scales
    if bits == 8:
        codes = scaled.clamp(-448, 448).to(E4M3)
        return codes, codes.double() * scales
    magnitudes = (scaled.abs()[..., None] - E2M1_VALUES).abs().argmin(-1)
    nibbles = (magnitudes + 8 * (scaled < 0)).to(torch.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, E2M1_VALUES[magnitudes] * scaled.sign() * scales


def _words(nibbles, order=range(8)):
    """Eight along the last dimension go into each int32, from its low end."""
    eights = nibbles.long().unflatten(-1, (-1, 8))
    return sum(eights[..., column] << 4 * place for place, column in enumerate(order)).to(torch.int32)


def _quantize_int4(kind, values):
    n, k = values.shape
    size = int(kind.format.partition("int4-g")[2] or k)
    groups = values.view(n, -1, size)
    low, high = groups.amin(-1), groups.amax(-1)
    scales = ((high - low) / 15 if kind.zero_points else high.maximum(-low) / 7).bfloat16()
    zeros = (-low / scales).round().clamp(0, 15) if kind.zero_points else torch.full_like(low, 8)
    codes = ((groups / scales[..., None]).round() + zeros[..., None]).clamp(0, 15)
    exact, codes = ((codes - zeros[..., None]) * scales[..., None]).view(n, k), codes.view(n, k)
    if kind.producer == "awq":
        order = 0, 2, 4, 6, 1, 3, 5, 7
        tensors = {"qweight": _words(codes.t(), order), "qzeros": _words(zeros.t(), order), "scales": scales.t()}
    elif kind.producer == "w4afp8":
        tensors = {"weight": _words((codes + 8) % 16).view(torch.int8), "weight_scale_inv": scales.float()}
    elif kind.producer == "gptq":
        stored = zeros if kind.config.get("checkpoint_format") == "gptq_v2" else (zeros - 1) % 16
        tensors = {"qweight": _words(codes).t(), "qzeros": _words(stored.t()), "scales": scales.t()}
        tensors["g_idx"] = torch.arange(k, dtype=torch.int32) // size
    else:
        tensors = {"weight_packed": _words(codes), "weight_scale": scales, "weight_shape": torch.tensor([n, k])}
        tensors |= {"weight_zero_point": _words(zeros.t()).t()} if kind.zero_points else {}
    return tensors, exact.bfloat16().double() if kind.format.startswith("bf16") else exact


def quantize(kind, values):
    """A layer's tensors by their names, and the weight that they stand for."""
    n, k = values.shape
    is_compressed = kind.producer == "compressed-tensors"
    if kind.weights == "none":
        return {"weight": values.bfloat16()}, values.bfloat16().double()
    if kind.weights == "int4":
        return _quantize_int4(kind, values)

    tensors, bits = {}, 4 if kind.weights.endswith("fp4") else 8
    height, width = {"block": (128, 128), "tensor": (n, k), "row": (1, k), "nvfp4": (1, 16)}.get(kind.weights, (1, 32))
    ideal = largest_of_blocks(values, height, width) / (448 if bits == 8 else 6)
    if kind.weights == "nvfp4":
        overall = (ideal.max() / 448).float()
        stored = (ideal / overall).clamp(2**-6, 448).to(E4M3)
        scales = stored.double() * overall
        tensors |= {"weight_global_scale": 1 / overall[None]} if is_compressed else {"weight_scale_2": overall}
    elif kind.weights.startswith("mx"):
        scales, stored = ideal.log2().ceil().exp2(), (ideal.log2().ceil() + 127).to(torch.uint8)
    else:
        ideal = ideal.log2().ceil().exp2() if kind.pow2_scales else ideal
        stored = ideal.to(torch.bfloat16 if is_compressed else torch.float32)  # as these producers save them
        scales = stored.double()
        if kind.weights == "tensor":
            stored = stored.reshape((1,) if is_compressed else ())
        elif kind.producer == "modelopt":
            stored = stored.flatten() if kind.weights == "row" else stored[:, None, :, None]

    codes, exact = _encode(values, spread(scales, height, width, values), bits)
    tensors["weight_packed" if is_compressed and bits == 4 else "weight"] = codes
    is_deepseek = kind.producer in ("fp8", "mxfp8", "w4afp8") and kind.weights != "tensor"
    tensors["weight_scale_inv" if is_deepseek else "weight_scale"] = stored
    if kind.static:
        name = "input_global_scale" if is_compressed and bits == 4 else "input_scale"
        tensors[name] = torch.full((1,) if is_compressed else (), STATIC_INPUT_SCALE)
    return tensors, exact


@dataclass
class Checkpoint:
    folder: object
    kind: Kind
    config: dict
    tensors: dict
    values: dict  # the model's weights in float64, by transformers' names


def write(
    folder, kind, family, *, seed=0, layers=1, hidden=256, inner=256, heads=4, kv_heads=2, vocabulary=256, **fields
):
    """`fields` go into config.json."""
    generator = torch.Generator().manual_seed(seed)
    config = {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 64,
        "vocab_size": vocabulary,
        "max_position_embeddings": 2048,
        "tie_word_embeddings": False,
        **({"quantization_config": kind.config} if kind.config else {}),
        **fields,
    }
    tensors, values, experts = {}, {}, config.get("num_experts", 0)

    def normal(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    def add_plain(name, tensor):
        tensors[name], values[name] = tensor.bfloat16(), tensor.bfloat16().double()

    def add_linear(name, n, k, has_bias, kind=kind):
        # Sizes differ from block to block and from layer to layer, so a scale in the wrong place shows.
        sizes = spread((normal(-(-n // 128), -(-k // 128)) * 0.5).exp2(), 128, 128, torch.empty(n, k))
        stored, values[f"{name}.weight"] = quantize(kind, normal(n, k) * sizes * k**-0.5)
        tensors.update({f"{name}.{suffix}": tensor for suffix, tensor in stored.items()})
        if has_bias:
            add_plain(f"{name}.bias", normal(n) * 0.5)

    add_plain("model.embed_tokens.weight", normal(vocabulary, hidden))
    add_plain("model.norm.weight", torch.ones(hidden))
    if config["tie_word_embeddings"]:
        values["lm_head.weight"] = values["model.embed_tokens.weight"]
    else:
        add_plain("lm_head.weight", normal(vocabulary, hidden) * hidden**-0.5)
    for block in (f"model.layers.{i}" for i in range(layers)):
        queries, keys = heads * config["head_dim"], kv_heads * config["head_dim"]
        for name, n, k in ("q", queries, hidden), ("k", keys, hidden), ("v", keys, hidden), ("o", hidden, queries):
            add_linear(f"{block}.self_attn.{name}_proj", n, k, config.get("attention_bias"))
        for mlp in [f"mlp.experts.{i}" for i in range(experts)] or ["mlp"]:
            for name, n, k in ("gate", inner, hidden), ("up", inner, hidden), ("down", hidden, inner):
                add_linear(f"{block}.{mlp}.{name}_proj", n, k, False, kind_of_experts(kind) if experts else kind)
        if experts:
            add_plain(f"{block}.mlp.gate.weight", normal(experts, hidden) * hidden**-0.5)
        for name in ("q", "k") if family.startswith("Qwen3") else ():
            add_plain(f"{block}.self_attn.{name}_norm.weight", torch.ones(config["head_dim"]))
        for name in "input", "post_attention":
            add_plain(f"{block}.{name}_layernorm.weight", 1 + normal(hidden) / 4)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return Checkpoint(folder, kind, config, tensors, values)


def write_with_experts(folder, kind, *, experts=4, top_k=2, inner=256, layers=1, **fields):
    """A Qwen3-MoE, whose routers stay in 16 bits."""
    routers = [f"model.layers.{i}.mlp.gate" for i in range(layers)]
    key = "ignore" if kind.producer in ("compressed-tensors", "modelopt") else "modules_to_not_convert"
    if kind.config and kind.producer != "gptq":
        kind = replace(kind, config=kind.config | {key: ["lm_head", *routers]})
    fields |= {"num_experts": experts, "num_experts_per_tok": top_k, "moe_intermediate_size": inner}
    return write(
        folder, kind, "Qwen3Moe", layers=layers, inner=inner, model_type="qwen3_moe", norm_topk_prob=True, **fields
    )


def write_gpt_oss(folder, *, experts=4, hidden=192, inner=192):
    """Its experts alone are written: stacked, in MXFP4, with biases, and with gates and ups in turns."""
    config = {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
    }
    fields = {"num_local_experts": experts, "num_experts_per_tok": 2, "swiglu_limit": 7.0, "sliding_window": 8}
    fields |= {"model_type": "gpt_oss", "layer_types": ["full_attention"], "attention_bias": True}
    checkpoint = write(
        folder, KINDS["bf16"], "GptOss", hidden=hidden, inner=inner, quantization_config=config, **fields
    )
    tensors, block = {name: x for name, x in checkpoint.tensors.items() if ".mlp." not in name}, "model.layers.0"
    tensors[f"{block}.self_attn.sinks"] = torch.zeros(4).bfloat16()
    tensors[f"{block}.mlp.router.weight"] = torch.randn(experts, hidden).bfloat16()
    tensors[f"{block}.mlp.router.bias"] = torch.zeros(experts).bfloat16()
    for name, n, k in ("gate_up_proj", 2 * inner, hidden), ("down_proj", hidden, inner):
        stored, values = quantize(KINDS["ct-mxfp4"], 4 * k**-0.5 * torch.randn(experts * n, k, dtype=torch.float64))
        stem = f"{block}.mlp.experts.{name}"
        tensors[f"{stem}_blocks"] = stored["weight_packed"].view(experts, n, -1, 16)
        tensors[f"{stem}_scales"] = stored["weight_scale"].view(experts, n, -1)
        tensors[f"{stem}_bias"] = (2 * torch.randn(experts, n)).bfloat16()
        checkpoint.values |= {stem: values.view(experts, n, k), f"{stem}_bias": tensors[f"{stem}_bias"].double()}
    save_file(tensors, folder / "model.safetensors")
    return replace(checkpoint, tensors=tensors)
