"""Time in which hitrun does not run: Ctrl-Z for the whole run, and the clock that leaves such time out."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable

# A process may fork between the search and the signal.
_SEARCHES = 20
# Whoever waits must read the clock this often.
TICK = 0.1
_ABSENCE = 0.25
_A_MOMENT = 0.01


class Clock:
    """A frozen cgroup or a stalled pipe sends no signal, so an absence is known by its trace: a long gap between two
    readings in which hitrun did no work. Work counts in full, so a busy runner still times a hang out.
    """

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._worked = time.process_time()
        self._absent = 0.0

    def read(self) -> float:
        now = time.monotonic()
        if now - self._read_at < _A_MOMENT:  # Asking for the work done is a system call.
            return now - self._absent
        worked = time.process_time()
        idle = (now - self._read_at) - (worked - self._worked)
        if idle > _ABSENCE:
            self._absent += idle - TICK
        self._read_at, self._worked = now, worked
        return now - self._absent


def _active_descendants(is_ours: Callable[[int], bool]) -> list[int]:
    """Parents first. What a test has stopped itself is left out, and so stays stopped.

    This runs in a signal handler, perhaps in the middle of an import, so it reads /proc without psutil.
    """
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
    """Stop the children that `is_ours` picks, their descendants, and then hitrun. Returns when all go on again.

    The terminal stops only hitrun, since each command has a session of its own.
    """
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
