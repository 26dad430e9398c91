"""A copy of hitrun that goes on after the command that started it."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Collection
from typing import NoReturn


def _carry_out(work: Callable[[], None], log: int, kept: Collection[int]) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        # Whoever started us may wait for a pipe to close, or for a lock that we inherited.
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor not in kept:
                os.closerange(descriptor, descriptor + 1)
        work()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)


def detach(work: Callable[[], None], log_path: str, kept: Collection[int]) -> None:
    """Call it outside any supervisor. `work` has a session of its own, and of our descriptors only `kept`."""
    with open(log_path, "wb") as log:
        if not os.fork():
            _carry_out(work, log.fileno(), kept)
