"""These tests run under .ci/engine, which puts one real engine on the path. Our kernels run on the emulator."""

import importlib
import importlib.util
import logging
import os

import pytest
import torch

import blocksmith
import emulated
from blocksmith import _cuda

os.environ["BLOCKSMITH_PLUGIN"] = "1"
os.environ["BSM_EMULATOR_EARLY_READS"] = "1"  # which constant_b allows
torch.set_num_threads(1)
emulated.install(os.path.abspath(os.environ["BSM_EMULATOR_DIR"]))


@pytest.fixture(scope="session")
def engine():
    return importlib.import_module("in_vllm" if importlib.util.find_spec("vllm") else "in_sglang")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory):
    """The emulator's compiler is slow, so the engines' runs may share what it made."""
    torch.manual_seed(0)
    path = os.environ.get("BSM_ENGINES_CACHE") or tmp_path_factory.getbasetemp() / "engines.db"
    blocksmith.use_cache(path, writable=True)


@pytest.fixture
def launches(monkeypatch):
    """The M of each kernel that we launch."""
    seen, launch = [], _cuda.launch_here

    def counting(calls, m, *rest):
        seen.extend([m] * len(calls))
        launch(calls, m, *rest)

    monkeypatch.setattr(_cuda, "launch_here", counting)
    return seen


@pytest.fixture
def log(engine, monkeypatch):
    """Our messages alone."""
    messages, logger = [], logging.getLogger(engine.LOGGER)
    monkeypatch.setattr(
        logger, "filters", [lambda record: messages.append(record.getMessage())]
    )  # engines reset handlers
    logger.setLevel(logging.INFO)
    return messages
