"""The entry points that vLLM and SGLang call in every process, whether or not the user wants us.

They lie outside the package so that, without $BLOCKSMITH_PLUGIN, they import nothing.
"""

import os


def switch(variable: str, *other_words: str) -> str:
    """Reads an environment variable as "0", "1" or one of the other words."""
    value, words = os.environ.get(variable, ""), ("0", "1", *other_words)
    word = value.strip().lower()
    word = {"": "0", "false": "0", "true": "1"}.get(word, word)
    if word not in words:
        raise ValueError(f"{variable} is {value!r}; it must be {', '.join(words[:-1])} or {words[-1]}")
    return word


def vllm() -> None:
    _start("vllm")


def sglang() -> None:
    _start("sglang")


def _start(engine: str) -> None:
    try:
        if (word := switch("BLOCKSMITH_PLUGIN", "force")) != "0":
            import importlib

            importlib.import_module(f"blocksmith._plugins.{engine}").install(force=word == "force")
    except Exception as error:  # importing an engine that has changed can raise anything
        import logging

        # vLLM shows only the loggers under its own name.
        logging.getLogger(f"{engine}.blocksmith").warning(
            "blocksmith is off, so %s keeps its kernels: %s", engine, error
        )
