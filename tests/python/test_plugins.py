"""The entry points by themselves. tests/engines runs them in the real engines."""

import importlib.metadata
import logging
import os
import subprocess
import sys

import pytest
import torch

from blocksmith import _cache
from blocksmith._plugins import hooks

GROUPS = {"vllm": "vllm.general_plugins", "sglang": "sglang.srt.plugins"}


def entry_point(engine):
    [entry] = importlib.metadata.entry_points(group=GROUPS[engine], name="blocksmith")
    return entry


@pytest.mark.parametrize("engine", GROUPS)
@pytest.mark.parametrize("switch", [None, "", "0", "False"])
def test_without_the_switch_an_entry_point_imports_nothing(engine, switch):
    entry = entry_point(engine)
    program = f"import os, sys; before = set(sys.modules); import {entry.module}; {entry.module}.{entry.attr}()"
    program += "; print(*set(sys.modules) - before)"
    environment = {name: value for name, value in os.environ.items() if name != "BLOCKSMITH_PLUGIN"}
    environment |= {} if switch is None else {"BLOCKSMITH_PLUGIN": switch}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == f"{entry.module}\n"


@pytest.mark.parametrize(("switch", "reason"), [("1", "vllm"), ("yes please", "must be 0, 1 or force")])
def test_what_keeps_the_plug_in_off_is_a_warning(switch, reason, monkeypatch, caplog):
    monkeypatch.setenv("BLOCKSMITH_PLUGIN", switch)
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.delitem(sys.modules, "blocksmith._plugins.vllm", raising=False)
    entry_point("vllm").load()()
    [record] = caplog.records
    assert record.levelno == logging.WARNING and reason in record.getMessage().partition("keeps its kernels")[2]


def test_only_its_own_switch_skips_a_version_check(monkeypatch):
    monkeypatch.setenv("BLOCKSMITH_PLUGIN", "force")
    monkeypatch.setenv("BLOCKSMITH_SKIP_VERSION_CHECK", "false")
    with pytest.raises(ImportError, match="BLOCKSMITH_SKIP_VERSION_CHECK=1 tries anyway"):
        hooks.require_version("torch", "1.0", "1.1")
    monkeypatch.delenv("BLOCKSMITH_PLUGIN")
    monkeypatch.setenv("BLOCKSMITH_SKIP_VERSION_CHECK", "1")
    hooks.require_version("torch", "1.0", "1.1")
    hooks.check_version("torch", "1.0", "1.1")


@pytest.mark.parametrize(
    ("value", "compiles"), [("", True), ("false", True), ("1", False), ("TRUE", False), ("?", None)]
)
def test_no_compile_is_read_as_the_other_switches(value, compiles, monkeypatch):
    monkeypatch.setenv("BLOCKSMITH_NO_COMPILE", value)
    monkeypatch.setattr(_cache, "_cache", None)
    monkeypatch.setattr(_cache, "use_cache", lambda compile: sys.exit(f"compile={compile}"))
    with pytest.raises((SystemExit, ValueError), match="must be 0 or 1" if compiles is None else f"={compiles}"):
        _cache.load(_cache.Problem("mm", "bf16", 8, 8, 8, {}), torch.device("cpu"))
