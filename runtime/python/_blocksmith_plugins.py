"""The entry points that vLLM and SGLang call in every process, whether or not the user wants us.

They lie outside the package so that, without $BLOCKSMITH_PLUGIN, they import nothing.
"""

import os

_SWITCH_VALUES = {"": "off", "0": "off", "false": "off", "1": "on", "true": "on", "force": "force"}


def vllm() -> None:
    _start("vllm")


def sglang() -> None:
    _start("sglang")


def _start(engine: str) -> None:
    value = os.environ.get("BLOCKSMITH_PLUGIN", "")
    switch = _SWITCH_VALUES.get(value.strip().lower())
    if switch == "off":
        return
    import importlib
    import logging

    try:
        if switch is None:
            raise ValueError(f"BLOCKSMITH_PLUGIN is {value!r}; it must be 0, 1 or force")
        importlib.import_module(f"blocksmith._plugins.{engine}").install(force=switch == "force")
    except Exception as error:  # importing an engine that has changed can raise anything
        # vLLM shows only the loggers under its own name.
        logging.getLogger(f"{engine}.blocksmith").warning(
            "blocksmith is off, so %s keeps its kernels: %s", engine, error
        )
