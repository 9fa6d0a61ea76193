"""Real vLLM generates from a small model in each format, and its log-probabilities are compared with transformers'."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import checkpoints

NAMES = (
    "bf16",
    "fp8-block",
    "fp8-tensor",
    "fp8-static",
    "ct-row",
    "ct-mxfp8",
    "ct-mxfp4",
    "modelopt-nvfp4",
    "ct-int4",
    "awq",
    "fp8-block experts",
    "ct-int4 experts",
)
OFFLINE = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and importlib.util.find_spec("vllm")), reason="needs a GPU and vLLM"
)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """vLLM takes a minute to start, so all of them start at once."""
    started = {}
    for name in (item.callspec.params["name"] for item in request.session.items if item.module is request.module):
        folder, kind = tmp_path_factory.mktemp("model"), checkpoints.KINDS[name.removesuffix(" experts")]
        if name.endswith(" experts"):  # each token takes all four, since a router's near ties would flip
            checkpoint = checkpoints.write_with_experts(folder, kind, top_k=4, layers=2, hidden=512)
        else:
            checkpoint = checkpoints.write(folder, kind, "Qwen3", layers=2, hidden=512, inner=768)
        own = {
            "BLOCKSMITH_PLUGIN": "1",
            "VLLM_LOGGING_LEVEL": "INFO",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_CACHE_ROOT": str(folder / "cache"),
        }
        with open(folder / "log", "w") as log:
            command = sys.executable, Path(__file__).with_name("generate.py"), folder
            started[name] = (
                checkpoint,
                subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | OFFLINE | own),
            )
    yield started
    for _, process in started.values():
        process.kill()


def reference_model(checkpoint):
    import transformers

    fields = {name: value for name, value in checkpoint.config.items() if name not in ("quantization_config", "dtype")}
    config = transformers.AutoConfig.for_model(**fields)
    options = {"experts_implementation": "eager"} if "num_experts" in fields else {}
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    return model_class.from_pretrained(
        None, config=config, state_dict=checkpoint.values, dtype=torch.float64, **options
    )


@pytest.mark.parametrize("name", NAMES)
def test_log_probabilities_agree_with_transformers(runs, name):
    checkpoint, process = runs[name]
    model, errors = reference_model(checkpoint), []
    status, log = process.wait(timeout=600), (checkpoint.folder / "log").read_text()
    assert status == 0, log[-6000:]
    assert "took 9 layers, of which 9 are untuned, and left 0" in log
    generated = json.loads((checkpoint.folder / "generated.json").read_text())
    assert {1, 4} <= set(generated["captured"])
    has_quantizers = not checkpoint.kind.format.startswith("bf16")
    assert all((option in " ".join(generated["loaded"])) == (name != "bf16") for option in ("norm=rms", "gate=halves"))
    for sequence in generated["sequences"]:
        tokens = torch.tensor(sequence["tokens"])
        with torch.no_grad():
            expected = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None]).flatten()
        errors.append(torch.tensor(sequence["logprobs"]) - expected)

    # They spread by about 1 from token to token. Only FP8 inputs are rounded more coarsely than to bf16.
    error = torch.cat(errors).square().mean().sqrt().item()
    print(f"{name}: the root mean square error is {error:.3f}")
    assert error < (0.12 if has_quantizers else 0.03)
