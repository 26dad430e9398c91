"""Ends a run's processes if hitrun itself is killed.

The guardian is a shell that waits on a pipe, which costs a run next to nothing. Only if the pipe closes without a
farewell does it become Python and run this module.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterable

from hitrun.process import family

# The subshell is orphaned at once: CTest ends a test's whole tree, and would end a plain child with it.
_WATCH = '(trap "" INT TERM HUP; read -r farewell <&3 || exec "$@") &'
_PIPE, _SESSIONS = 3, 4


class Guardian:
    """Start it before adopting orphans, or it becomes our child again."""

    def __init__(self, run_token: str) -> None:
        watched, self._alive = os.pipe()
        self._sessions = os.memfd_create("hitrun-sessions")
        search_path = os.pathsep.join(filter(None, sys.path))
        # Moved clear of the fixed numbers first, since either may hold the other's.
        spare = max(watched, self._sessions, _SESSIONS) + 1
        pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _WATCH, "hitrun-guardian", sys.executable, "-m", __name__, run_token],
            {**os.environ, "PYTHONPATH": search_path},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, self._sessions, spare),
                (os.POSIX_SPAWN_DUP2, watched, _PIPE),
                (os.POSIX_SPAWN_DUP2, spare, _SESSIONS),
                *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)),
            ],
            setsid=True,
        )
        os.close(watched)
        os.waitpid(pid, 0)

    def watch(self, sessions: Iterable[int]) -> None:
        """Replace the list of sessions to end, which finds the processes that cleared their environment."""
        os.pwrite(self._sessions, " ".join(map(str, sessions)).encode() + b"\n", 0)

    def dismiss(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._alive, b"\n")
        os.close(self._alive)
        os.close(self._sessions)


def _end_run(run_token: str) -> None:
    import psutil

    sessions = set(map(int, os.pread(_SESSIONS, 1 << 20, 0).partition(b"\n")[0].split()))
    # Repeated, since a process may fork between the search and the signal.
    for _ in range(20):
        ours = [
            pid
            for pid in psutil.pids()
            if family.session_of(pid) in sessions or family.owner_of(pid).startswith(f"{run_token}.")
        ]
        if not ours:
            return
        # An id is free for reuse once its session is empty.
        sessions &= {family.session_of(pid) for pid in ours}
        family.send(family.with_descendants(ours), signal.SIGKILL)
        time.sleep(0.05)


if __name__ == "__main__":
    _end_run(sys.argv[1])
