import contextlib
import gc
import os
import signal
import sys

from hitrun import main


def console() -> None:
    """The `hitrun` command."""
    # A run makes few cycles and keeps most of what it makes, so frequent collections only cost time.
    gc.set_threshold(20_000)
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # The caller may have left some blocked.
        code = main()
    except KeyboardInterrupt:  # Still among the imports.
        code = 130
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Everything is written and closed by now; tearing down the interpreter would add a tenth to a short run.
    os._exit(code)


if __name__ == "__main__":
    console()
