"""A helper that runs beside the supervisor's commands. Nothing has to wait for it, and it cannot outlive hitrun."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import time
from collections.abc import Sequence

from hitrun.process import family
from hitrun.process.spawn import Descriptors, memory_file, spawn
from hitrun.process.supervisor import is_stopping

REQUESTS = 3  # Where the helper reads them.
NEWS = 5  # Where it writes what hitrun is to hear at once.
_F_SETSIG = 10
_TICK = 0.5  # All the time that a helper gets after a stop signal.


def _kill_when_closed(reader: int, group: int) -> None:
    """The kernel sends the signal once the pipe has no writer, however that came about, and to no reused id."""
    fcntl.fcntl(reader, fcntl.F_SETOWN, -group)
    fcntl.fcntl(reader, _F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


class Aside:
    """Start it within a supervisor, while no command runs. Its output is kept in memory, so it never blocks.

    The caller reads `news`, and closes it.
    """

    def __init__(self, command: Sequence[str]) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as its, contextlib.ExitStack() as callers:
            # In this order, since they are passed on in the order of their numbers.
            requests, writer = os.pipe()
            its.callback(os.close, requests)
            self._requests = ours.enter_context(open(writer, "wb", buffering=0))
            os.set_blocking(writer, False)
            lifeline, held = os.pipe()
            its.callback(os.close, lifeline)
            ours.callback(os.close, held)
            self.news, news = os.pipe()
            its.callback(os.close, news)
            callers.callback(os.close, self.news)
            os.set_blocking(self.news, False)
            self._stderr, stderr = os.pipe()
            its.callback(os.close, stderr)
            ours.callback(os.close, self._stderr)
            self._output = memory_file("hitrun-aside")
            ours.callback(os.close, self._output)
            self._start(
                command, Descriptors(os.devnull, self._output, stderr, (requests, lifeline, news), REQUESTS), lifeline
            )
            self._undo = ours.pop_all()
            callers.pop_all()

    def _start(self, command: Sequence[str], descriptors: Descriptors, lifeline: int) -> None:
        """As an orphan that we do not adopt, or the supervisor would take it for something that a test left."""
        family.adopt_orphans(False)
        try:
            shell = spawn(["/bin/sh", "-c", '"$@" &', "sh", *command], os.environ, descriptors)
            _kill_when_closed(lifeline, shell)
            os.waitpid(shell, 0)
        finally:
            family.adopt_orphans(True)

    def ask(self, line: bytes) -> None:
        """A helper that has died, or no longer reads, does not get it."""
        with contextlib.suppress(OSError):
            self._requests.write(line + b"\n")

    def finish(self, seconds: float) -> bytes:
        """Ends the requests, gives it so long to exit, and returns all that it has printed."""
        self._requests.close()
        exit_ = select.poll()
        exit_.register(self._stderr, select.POLLHUP)
        deadline = time.monotonic() + seconds
        while not exit_.poll(_TICK * 1000) and time.monotonic() < deadline and not is_stopping():
            pass
        return os.pread(self._output, os.fstat(self._output).st_size, 0)

    def kill(self) -> None:
        self._undo.close()
