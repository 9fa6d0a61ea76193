"""Python's tables of formats and roles against the library's."""

import inspect
import re
import subprocess

import pytest

import _blocksmith_cli
from blocksmith import _formats, _kernel

TYPES = {_formats.E4M3: "E4M3", _formats.E5M2: "E5M2", _formats.E2M1_PAIR: "E2M1", _formats.E8M0: "E8M0"}


def emit(*flags):
    command = [_blocksmith_cli.PROGRAM, "emit", "--arch", "sm_90a", "--op", "quantize", "--shape", "128x0x256", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_both_know_the_same_formats():
    choices = emit("--dtype", "unheard-of").stderr.partition("choose from ")[2].partition(" (")[0]
    assert sorted(choices.split(", ")) == sorted(_formats.FORMATS)


@pytest.mark.parametrize(
    "format", [f for f in _formats.FORMATS.values() if f.scale and not f.is_int4], ids=lambda format: format.name
)
def test_both_describe_a_format_alike(format):
    constants = dict(re.findall(r"(\w+) = (\w+)[,;]", emit("--dtype", format.name).stdout)[::-1])
    assert (constants["CODE_TYPE"], constants["SCALE_TYPE"]) == (TYPES[format.element], TYPES.get(format.scale, "FP32"))
    assert (int(constants["BLOCK_ROWS"]), int(constants["BLOCK_COLUMNS"])) == (format.block_rows, format.block_columns)
    assert (emit("--dtype", format.name, "--inverse-global").returncode == 0) == format.has_global_scale


@pytest.mark.parametrize("format", [f for f in _formats.FORMATS.values() if f.is_int4], ids=lambda format: format.name)
def test_both_give_int4_the_same_groups(format):
    assert f"GROUP_SIZE = {format.block_columns};" in emit("--dtype", format.name).stdout


def test_a_launch_takes_the_roles_in_the_librarys_order():
    parameters = list(inspect.signature(_kernel.Kernel.launch).parameters)
    assert (*parameters[1:-1], "workspace") == _kernel.ROLES[: len(parameters) - 1]  # the later ones go by name
