"""The tests run on the GPU if there is one, and else on the emulator in the folder that $BSM_EMULATOR_DIR names."""

import os

import pytest
import torch

import blocksmith
import emulated
from reference import DEVICE


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    torch.manual_seed(0)
    if DEVICE == "cuda":
        return
    if not os.environ.get("BSM_EMULATOR_DIR"):
        raise pytest.UsageError("there is no GPU; set BSM_EMULATOR_DIR to a build's tests/emulator")
    emulated.install(os.path.abspath(os.environ["BSM_EMULATOR_DIR"]))
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE != "cuda":
        pytest.skip("needs a GPU")
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    path = tmp_path_factory.mktemp("cache") / "session.db"
    blocksmith.use_cache(path, writable=True)
    return path


@pytest.fixture
def own_cache(tmp_path, session_cache):
    """The path of an empty cache, which is in use for one test."""
    blocksmith.use_cache(tmp_path / "own.db", writable=True)
    yield tmp_path / "own.db"
    blocksmith.use_cache(session_cache, writable=True)
