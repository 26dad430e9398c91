import contextlib
import gc
import importlib
import os
import sys

from hitrun import main


def _prepare() -> None:
    from hitrun.lazy_regex import lazy_regexes
    from hitrun.process import inherited

    inherited.unblock_signals()
    # Much of these imports goes into regexes that hitrun never uses, such as those of PyYAML's parser in Python.
    with lazy_regexes():
        importlib.import_module("msgspec")
        importlib.import_module("yaml")


def console() -> None:
    """The `hitrun` command."""
    # A run makes few cycles and keeps most of what it makes, so frequent collections only cost time.
    gc.set_threshold(200_000)
    try:
        _prepare()
        code = main()
    except KeyboardInterrupt:  # Still among the imports.
        code = 130
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Everything is written and closed by now; tearing down the interpreter would add a tenth to a short run.
    os._exit(code)


if __name__ == "__main__":
    console()
