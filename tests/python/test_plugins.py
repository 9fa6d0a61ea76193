"""The entry points by themselves. tests/engines runs them in the real engines."""

import importlib.metadata
import logging
import os
import subprocess
import sys

import pytest

GROUPS = {"vllm": "vllm.general_plugins", "sglang": "sglang.srt.plugins"}


def entry_point(engine):
    [entry] = importlib.metadata.entry_points(group=GROUPS[engine], name="blocksmith")
    return entry


@pytest.mark.parametrize("engine", GROUPS)
@pytest.mark.parametrize("switch", [None, "", "0"])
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
