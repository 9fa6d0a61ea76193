"""The ops as PyTorch's dispatcher, compiler, streams and graphs see them."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import blocksmith
from blocksmith import compat
from reference import DEVICE, E4M3, assert_product, integers, normal, operand, same_bits, scalar, tiled

M, N, K = 24, 256, 256
x, w, stack, offs = normal(M, K), normal(N, K), normal(3, N, K), integers(5, 5, M)
a8, b8, b4 = operand("fp8-row", M, K), operand("fp8-row", 3, N, K), operand("nvfp4", N, K)
small = [normal(*shape).requires_grad_() for shape in [(3, M, 128), (3, 64, 128), (64,)]]

CALLS = {
    "mm": lambda: blocksmith.mm(small[0][0], small[1][0].t()),
    "mm_into": lambda: blocksmith.mm(x, w.t(), out=normal(M, N)),
    "addmm": lambda: blocksmith.addmm(small[2], small[0][0], small[1][0].t(), alpha=2),
    "bmm": lambda: blocksmith.bmm(small[0], small[1].mT),
    "scaled_mm": lambda: blocksmith.scaled_mm(a8.data, b8.data[0].t(), a8.scales, b8.scales[0].t()),
    "grouped_mm": lambda: blocksmith.grouped_mm(x, stack.mT, offs),
    "scaled_grouped_mm": lambda: blocksmith.scaled_grouped_mm(a8.data, b8.data.mT, a8.scales, b8.scales, offs),
    "gemm": lambda: blocksmith.gemm(x, b4.data, None, b4.scales, "bf16:nvfp4"),
    "gemm_into": lambda: blocksmith.gemm(x, b4.data, None, b4.scales, "bf16:nvfp4", out=normal(M, N)),
    "quantize": lambda: blocksmith.quantize(x, "fp8-1x128", scale_layout="column"),
    "quantize_into": lambda: compat.sgl_per_tensor_quant_fp8(x, x.to(E4M3), scalar(0), False),
    "dequantize": lambda: blocksmith.dequantize(a8.data, a8.scales, "fp8-row"),
}


class Watch(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "blocksmith":
            self.call = op, args
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name, monkeypatch):
    with Watch() as watch:
        CALLS[name]()
    op, args = watch.call
    assert op.name() == f"blocksmith::{name}"
    # The check for mutation means to compare bits, but does so by arithmetic, which FP8 lacks.
    allclose = torch.allclose
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **how: same_bits(a, b) if a.itemsize == 1 else allclose(a, b, **how)
    )
    leaves = [arg.detach().requires_grad_(arg.requires_grad) if torch.is_tensor(arg) else arg for arg in args]
    assert set(torch.library.opcheck(op, tuple(leaves)).values()) == {"SUCCESS"}


def test_meta_tensors_give_shapes():
    assert blocksmith.mm(x.to("meta"), w.t().to("meta")).shape == (M, N)


class Counting:
    """Inductor on a GPU. On the CPU it would spend its time on a C++ compiler."""

    def __init__(self):
        torch.compiler.reset()
        self.graphs = 0

    def __call__(self, graph, inputs):
        self.graphs += 1
        return torch._dynamo.lookup_backend("inductor" if DEVICE == "cuda" else "aot_eager")(graph, inputs)


def test_a_compiled_layer_still_chooses_its_kernel_by_m(own_cache, caplog):
    winners = {}
    for m, config in (8, "sm90_swap tile=8x64"), (2048, "sm90_cooperative tile=128x64"):
        (row,) = blocksmith.tune(f"mm bf16 {m}x64x64", flags=["--config", config])
        winners[m] = row["config"]
    weight, backend = normal(64, 64), Counting()
    layer = torch.compile(lambda x: blocksmith.mm(x, weight.t()), backend=backend, fullgraph=True, dynamic=True)
    for m in 2048, 8:
        input = normal(m, 64)
        with caplog.at_level(logging.DEBUG, "blocksmith"):
            assert_product(layer(input), input.double(), weight.double())
        assert f"runs {winners[m]} (exact, chosen for M={m})" in caplog.messages[-1]
    assert backend.graphs == 1


def test_quantized_layers_and_compat_compile_whole():
    linear = torch.nn.Linear(K, N, False, device=DEVICE, dtype=torch.bfloat16)
    layers = [blocksmith.Linear.from_linear(linear, format) for format in ("fp8-block", "bf16:nvfp4")]
    scales, one = tiled(b4.scales), scalar(1)

    def model(x):
        data, x_scales = compat.scaled_fp4_quant(x, one)
        product = compat.mm_fp4(data, b4.data.T, x_scales, scales.T, one, out=x.new_empty(x.size(0), N))
        return product, *compat.scaled_fp8_quant(x), *(layer(x[None]) for layer in layers)

    backend = Counting()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for input in normal(M, K), normal(M + 3, K):
        assert all(map(same_bits, compiled(input), model(input)))
    assert backend.graphs == 1


def test_a_new_thread_may_make_the_first_call(own_cache):
    with ThreadPoolExecutor(1) as pool:
        assert_product(pool.submit(blocksmith.mm, x, w.t()).result(), x.double(), w.double())


@pytest.mark.gpu
def test_ops_run_on_the_current_stream():
    blocksmith.mm(x, w.t())
    input, stream = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        result = blocksmith.mm(input.copy_(x), w.t())
    stream.synchronize()
    assert_product(result, x.double(), w.double())


@pytest.mark.gpu
def test_a_graph_follows_new_data_and_new_offsets():
    input, ends = x.clone(), offs.clone()
    layer = blocksmith.Linear(b4.data, b4.scales, "nvfp4")  # whose quantizer needs a workspace

    def step(rows):
        return layer(input[:rows]), blocksmith.grouped_mm(input, stack.mT, ends)

    step(M)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(M - 3)  # an M that was never seen
    input.normal_()
    ends.copy_(integers(0, 20, M))
    graph.replay()
    assert all(map(same_bits, results, step(M - 3)))


@pytest.mark.gpu
def test_a_cold_call_leaves_a_capture_valid(own_cache):
    expected, graph = blocksmith.mm(x, w.t()), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="once before capturing"):
            blocksmith.mm(x, w[:72].t())
        result = blocksmith.mm(x, w.t())
    graph.replay()
    assert same_bits(result, expected)
