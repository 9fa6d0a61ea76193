"""Holds the package to api.txt, which lists what has been promised. Its lines may be added and grow, but not change."""

import enum
import importlib.util
import inspect
from pathlib import Path

import pytest

import blocksmith
from reference import normal, operand, scalar

PROMISED = {
    name: words for name, *words in map(str.split, Path(__file__).with_name("api.txt").read_text().splitlines())
}
MODULES = ["blocksmith", "blocksmith.compat", "blocksmith.functional"]
MODULES += ["blocksmith.cluster"] if importlib.util.find_spec("ray") else []
ON_REQUEST = {"cluster", "inductor", "transformers"}  # modules that users import themselves


def words_of(value):
    """The parameters, as in `a b=1 * c=None`, or the members of an enum."""
    if isinstance(value, enum.EnumMeta):
        return ["*", *(f"{member.name}={member.value!r}" for member in value)]
    parameters = inspect.signature(value).parameters.values()
    words = []
    for parameter in parameters:
        assert parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        words += ["*"] * (parameter.kind is parameter.KEYWORD_ONLY and "*" not in words)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}".replace(" ", "")
        words.append(parameter.name + default)
    return words


def offered():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value):
                yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                methods = (key for key in vars(value) if not key.startswith("_") and callable(getattr(value, key)))
                yield from ((f"{module.__name__}.{name}.{key}", getattr(value, key)) for key in methods)


def is_compatible(old, new):
    """Whether every call that `old` takes means the same to `new`."""
    positional = old[: old.index("*")] if "*" in old else old
    added = set(new) - set(old) - {"*"}
    return new[: len(positional)] == positional and set(old) - {"*"} <= set(new) and all("=" in word for word in added)


@pytest.mark.parametrize("name", dict(offered()))
def test_a_signature_keeps_its_promise(name):
    words = words_of(dict(offered())[name])
    assert is_compatible(PROMISED.get(name, words), words), "this change breaks callers"
    assert PROMISED.get(name) == words, f"if this is to last, put it in api.txt: {name} {' '.join(words)}"


def test_no_name_is_lost():
    promised = {name for name in PROMISED if "blocksmith.cluster" in MODULES or ".cluster." not in name}
    assert promised <= dict(offered()).keys()


def test_no_name_is_exported_by_accident():
    assert {name for name in vars(blocksmith) if not name.startswith("_")} - ON_REQUEST == set(blocksmith.__all__)


def test_results_and_saved_layers_keep_their_fields():
    assert blocksmith.Quantized._fields == ("data", "scales", "global_scale")  # callers unpack it
    w = operand("nvfp4", 32, 64)
    layer = blocksmith.Linear(w.data, w.scales, "nvfp4", global_scale=scalar(1), input_scale=scalar(1), bias=normal(32))
    assert list(layer.state_dict()) == ["weight", "scales", "global_scale", "input_scale", "bias"]
    assert (layer.in_features, layer.out_features, layer.format, layer.constant_weight) == (64, 32, "nvfp4", False)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("a b=1 e=0 * c=2 d=3", True),
        ("a b=1 c=2", True),
        ("x b=1 * c=2", False),
        ("a b=0 * c=2", False),
        ("a * b=1 c=2", False),
        ("a e=0 b=1 * c=2", False),
        ("a b=1", False),
        ("a b=1 * c=2 d", False),
    ],
)
def test_what_counts_as_compatible(new, expected):
    assert is_compatible(["a", "b=1", "*", "c=2"], new.split()) == expected
