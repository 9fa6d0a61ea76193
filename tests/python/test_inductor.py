"""Inductor with our back end. Each test reads the generated code, to see whom it calls."""

import copy
import functools
import re
import subprocess
import sys

import pytest
import torch
from torch._inductor import config
from torch._inductor.utils import fresh_cache, run_and_get_code
from torch.nn import functional as F

import blocksmith
import blocksmith.inductor
from blocksmith import _tune
from reference import DEVICE, assert_product, integers, normal, operand

M, N, K = 32, 64, 128


@pytest.fixture(autouse=True)
def only_ours():
    torch.compiler.reset()
    with fresh_cache(), config.patch(max_autotune_gemm=True, max_autotune_gemm_backends="BLOCKSMITH"):
        yield


def compiled(function, *arguments, **options):
    """The result, and the library kernels that the code calls."""
    result, sources = run_and_get_code(torch.compile(function, fullgraph=True, **options), *arguments)
    return result, re.findall(r"(?:= |^ +)extern_kernels\.(\w+)\(", "\n".join(sources), re.MULTILINE)


def test_the_16_bit_products():
    x, w, bias, stack = normal(M, K), normal(N, K), normal(N), normal(2, N, K)

    def products(x, w, bias, stack):
        return x @ w.t(), torch.addmm(bias, x, w.t(), beta=2, alpha=0.5), stack @ stack.mT

    (plain, biased, batched), called = compiled(products, x, w, bias, stack)
    assert sorted(called) == ["blocksmith_addmm", "blocksmith_bmm", "blocksmith_mm"]
    assert_product(plain, x.double(), w.double())
    assert_product(biased, x.double() / 2, w.double(), 2 * bias.double())
    assert_product(batched, stack.double(), stack.double())


def test_a_bias_is_read_as_a_vector():
    x, w, bias = normal(M, K), normal(N, K), normal(N)
    with blocksmith.record() as problems:
        compiled(F.linear, x, w, bias)
    assert problems == [f"addmm bf16 {M}x{N}x{K} out=bf16 bias=vector"]


def test_a_sum_of_two_products():
    a, b, c, d = (normal(*shape).sign() for shape in [(M, K), (K, N)] * 2)
    result, called = compiled(lambda a, b, c, d: a @ b + c @ d, a, b, c, d)
    assert called and all(name.startswith("blocksmith_") for name in called)
    assert torch.equal(result.double(), a.double() @ b.double() + c.double() @ d.double())


@pytest.mark.parametrize(("format", "fast"), [("fp8-tensor", False), ("fp8-row", True)])
def test_scaled_mm(format, fast):
    a, b, bias = operand(format, M, K), operand(format, N, K), normal(N)
    product = functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=fast)
    with blocksmith.record() as problems:
        result, called = compiled(lambda *x: product(*x), a.data, b.data.t(), a.scales, b.scales.t(), bias)
    assert called == ["blocksmith_scaled_mm"] and ["fast_accum" in problem for problem in problems] == [fast]
    assert_product(result, a.values, b.values, bias.double(), fp8=True)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this Inductor does not autotune the functional form")
def test_the_functional_scaled_mm():
    a, b, rows = operand("fp8-row", M, K), operand("fp8-row", N, K), F.ScalingType.RowWise
    result, called = compiled(lambda: F.scaled_mm(a.data, b.data.t(), a.scales, rows, b.scales.t(), rows))
    assert called == ["blocksmith_scaled_mm_v2"]
    assert_product(result, a.values, b.values, fp8=True)


def test_the_grouped_products():
    x, w, a, b = normal(M, K), normal(2, N, K), operand("fp8-row", M, K), operand("fp8-row", 2, N, K)

    def products(x, w, a, b, scale_a, scale_b, offs):
        scaled = torch._scaled_grouped_mm(a, b.mT, scale_a, scale_b, offs, out_dtype=torch.bfloat16)
        return torch._grouped_mm(x, w.mT, offs), scaled

    arguments = x, w, a.data, b.data, a.scales[:, 0], b.scales[..., 0], integers(16, M)
    (plain, scaled), called = compiled(products, *arguments)
    assert sorted(called) == ["blocksmith_grouped_mm", "blocksmith_scaled_grouped_mm"]
    for group, rows in enumerate([slice(16), slice(16, M)]):
        assert_product(plain[rows], x[rows].double(), w[group].double())
        assert_product(scaled[rows], a.values[rows], b.values[group], fp8=True)


def test_dynamic_shapes_compile_once():
    w, product = normal(N, K), torch.compile(F.linear, dynamic=True, fullgraph=True)
    product(normal(5, K), w)
    with torch.compiler.set_stance("fail_on_recompile"), blocksmith.record() as problems:
        for x in normal(7, K), normal(40, K):
            assert_product(product(x, w), x.double(), w.double())
    assert [problem.split()[2] for problem in problems] == [f"7x{N}x{K}", f"40x{N}x{K}"]


def test_we_compete_and_leave_what_we_lack():
    x, w = normal(M, K), normal(K, N)
    with config.patch(max_autotune_gemm_backends="ATEN,BLOCKSMITH"), blocksmith.record() as problems:
        result, called = compiled(torch.mm, x, w)
        assert called in (["mm"], ["blocksmith_mm"]) and len(problems) == 1
        assert torch.allclose(result.double(), x.double() @ w.double(), rtol=0.01, atol=0.01)
        assert compiled(torch.mm, x.float(), w.float())[1] == ["mm"]


def test_with_no_other_back_end_the_reason_is_logged(caplog):
    with pytest.raises(Exception, match="No choices"):
        compiled(torch.mm, normal(M, K).float(), normal(K, N).float())
    assert "blocksmith lacks this mm: input is torch.float32" in caplog.text


@pytest.mark.parametrize("settings", [{"max_autotune_gemm_backends": "ATEN"}, {"max_autotune_gemm": False}])
def test_we_keep_out_unless_we_are_asked(settings):
    with config.patch(settings), blocksmith.record() as problems:
        assert compiled(torch.mm, normal(M, K), normal(K, N))[1] == ["mm"]
    assert not problems


def test_a_level_tunes_while_compiling_even_if_the_graph_is_cached(own_cache, monkeypatch):
    if DEVICE != "cuda":  # one candidate is enough, as the emulator's times mean nothing
        run = _tune.run
        monkeypatch.setattr(
            _tune, "run", lambda words, **more: run([w.replace("pruned", "none") for w in words], **more)
        )
    x, w = normal(M, K), normal(N, K)

    def winners(**options):
        torch.compiler.reset()
        assert_product(torch.compile(F.linear, options=options)(x, w), x.double(), w.double())
        return [row["problem"] for row in _tune.run(["cache", "ls", f"--cache={own_cache}"]) if row["time_us"]]

    assert winners() == []
    assert winners(blocksmith_level="0") == [f"mm bf16 {M}x{N}x{K} out=bf16"]


def test_a_variable_gives_the_default_level(monkeypatch):
    monkeypatch.setenv("BLOCKSMITH_INDUCTOR_LEVEL", "1111")
    program = "import blocksmith.inductor; from torch._inductor import config; print(config.blocksmith_level)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1111\n"


def test_a_wrong_level_is_named():
    with pytest.raises(Exception, match="level"):
        compiled(torch.mm, normal(M, K), normal(K, N), options={"blocksmith_level": "fastest"})


@pytest.mark.gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_reduce_overhead(dynamic):
    w, product = normal(N, K), torch.compile(F.linear, mode="reduce-overhead", dynamic=dynamic)
    for m in 5, 40:
        for call in range(4):
            x = normal(m, K)
            with torch.no_grad(), blocksmith.record() as problems:
                assert_product(product(x, w), x.double(), w.double())
            assert bool(problems) == (call < 2), "the second call is captured, and later ones are replayed"


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_torchaos_float8_training_layer(recipe):
    float8 = pytest.importorskip("torchao.float8")
    plain = torch.nn.Sequential(torch.nn.Linear(512, 768, bias=False, device=DEVICE, dtype=torch.bfloat16))
    settings = float8.Float8LinearConfig.from_recipe_name(recipe)
    x, grad = normal(256, 512), normal(256, 768)

    def step(backends):
        torch.compiler.reset()
        model, input = (
            float8.convert_to_float8_training(copy.deepcopy(plain), config=settings),
            x.clone().requires_grad_(),
        )

        def forward_and_backward():
            (output := torch.compile(model)(input)).backward(grad)
            return output, input.grad, model[0].weight.grad

        with config.patch(max_autotune_gemm_backends=backends):
            results, sources = run_and_get_code(forward_and_backward)
        return results, "\n".join(sources).count("extern_kernels.blocksmith_scaled_mm(")

    (ours, calls), (theirs, none) = step("BLOCKSMITH"), step("ATEN")
    assert (calls, none) == (3, 0)
    for our, their in zip(ours, theirs, strict=True):
        assert (our - their).double().norm() < 0.004 * their.double().norm()
