"""Ctrl-Z for the whole run. The terminal stops only hitrun, since each command has a session of its own.

This runs in a signal handler, perhaps in the middle of an import, so it reads /proc without psutil.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections import defaultdict
from collections.abc import Callable

# A process may fork between the search and the signal.
_SEARCHES = 20


def _active_descendants(is_ours: Callable[[int], bool]) -> list[int]:
    """Parents first. What a test has stopped itself is left out, and so stays stopped."""
    children: dict[int, list[int]] = defaultdict(list)
    stopped = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, *_ = file.read().rpartition(b")")[2].split()
            children[int(parent)].append(pid)
            if state in (b"T", b"t"):
                stopped.add(pid)
    found = list(filter(is_ours, children.pop(os.getpid(), [])))
    for pid in found:
        found.extend(children.pop(pid, []))
    return [pid for pid in found if pid not in stopped]


def _send(pids: list[int], signal_number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal_number)


def suspend(is_ours: Callable[[int], bool]) -> None:
    """Stop the children that `is_ours` picks, their descendants, and then hitrun. Returns when all go on again."""
    stopped: list[int] = []
    handler = signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        for _ in range(_SEARCHES):
            known = set(stopped)
            more = [pid for pid in _active_descendants(is_ours) if pid not in known]
            if not more:
                break
            _send(more, signal.SIGSTOP)
            stopped += more
        # Not SIGSTOP: the kernel drops this one where no shell could continue us.
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
    finally:
        signal.signal(signal.SIGTSTP, handler)
        _send(stopped[::-1], signal.SIGCONT)
