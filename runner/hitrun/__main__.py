import contextlib
import gc
import os
import sys

from hitrun import main
from hitrun.process import inherited


def console() -> None:
    """The `hitrun` command."""
    # A run makes few cycles and keeps most of what it makes, so frequent collections only cost time.
    gc.set_threshold(200_000)
    try:
        inherited.unblock_signals()
        code = main()
    except KeyboardInterrupt:  # Still among the imports.
        code = 130
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Everything is written and closed by now; tearing down the interpreter would add a tenth to a short run.
    os._exit(code)


if __name__ == "__main__":
    console()
