"""Ends a run's processes if hitrun itself is killed.

The guardian is a shell that waits on a pipe, which costs a run next to nothing. Only if the pipe closes without a
farewell does it become Python and run this module.
"""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import sys
import time

from hitrun.process import family
from hitrun.process.spawn import Descriptors, memory_file, python_calling, spawn

# The subshell is orphaned at once: CTest ends a test's whole tree, and would end a plain child with it.
_WATCH = '(trap "" INT TERM HUP; read -r farewell <&3 || exec "$@") &'
_PIPE, _SESSIONS = 3, 4
_SLOT = struct.Struct("i")


class Guardian:
    """Start it before adopting orphans, or it becomes our child again."""

    def __init__(self, run: int) -> None:
        # In this order, since they are passed on in the order of their numbers.
        watched, self._alive = os.pipe()
        self._sessions = memory_file("hitrun-sessions")
        self._slots: dict[int, int] = {}
        self._free_slots: list[int] = []
        command = ["/bin/sh", "-c", _WATCH, "hitrun-guardian", *python_calling(__name__, "main"), str(run)]
        search_path = os.pathsep.join(filter(None, sys.path))
        with open(os.devnull, "wb") as null:
            descriptors = Descriptors(os.devnull, null.fileno(), null.fileno(), (watched, self._sessions), _PIPE)
            pid = spawn(command, {**os.environ, "PYTHONPATH": search_path}, descriptors)
        os.close(watched)
        os.waitpid(pid, 0)

    def watch(self, session: int) -> None:
        """Add a session to those that it ends, which finds processes that have lost their marks."""
        slot = self._slots[session] = self._free_slots.pop() if self._free_slots else len(self._slots)
        os.pwrite(self._sessions, _SLOT.pack(session), slot * _SLOT.size)

    def forget(self, session: int) -> None:
        slot = self._slots.pop(session)
        self._free_slots.append(slot)
        os.pwrite(self._sessions, _SLOT.pack(0), slot * _SLOT.size)

    def dismiss(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._alive, b"\n")
        os.close(self._alive)
        os.close(self._sessions)


def _end_run(run: int) -> None:
    import psutil  # noqa: PLC0415

    sessions = {session for (session,) in _SLOT.iter_unpack(os.pread(_SESSIONS, 1 << 20, 0)) if session}
    # Repeated, since a process may fork between the search and the signal.
    for _ in range(20):
        ours = [pid for pid in psutil.pids() if family.session_of(pid) in sessions or family.owner_of(pid, run)]
        if not ours:
            return
        # An id is free for reuse once its session is empty.
        sessions &= {family.session_of(pid) for pid in ours}
        family.send(family.with_descendants(ours), signal.SIGKILL)
        time.sleep(0.05)


def main() -> None:
    _end_run(int(sys.argv[1]))
