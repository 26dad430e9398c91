"""Time that passes only while hitrun can attend to its commands."""

from __future__ import annotations

import time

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
