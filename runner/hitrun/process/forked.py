"""A copy of this process that loads something slow on another core, and then answers one request."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from collections.abc import Callable

from hitrun.process.spawn import memory_file

Answerer = Callable[[bytes], bytes]


def is_worth_forking() -> bool:
    """It takes a second core. And no second thread, whose locks would stay held in the copy."""
    return len(os.sched_getaffinity(0)) > 1 and len(os.listdir("/proc/self/task")) == 1


class Forked:
    """Make it before taking any lock or signal, which the copy would share. If hitrun is killed, the copy exits."""

    def __init__(self, load: Callable[[], Answerer]) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as its:
            # The request and the answer go through memory, so that neither side can block on the other.
            self._file = memory_file("hitrun-forked")
            ours.callback(os.close, self._file)
            asked, self._ask = os.pipe()
            its.callback(os.close, asked)
            ours.callback(os.close, self._ask)
            self._answered, answer = os.pipe()
            its.callback(os.close, answer)
            ours.callback(os.close, self._answered)
            self.pid = os.fork()
            if not self.pid:
                try:
                    os.close(self._ask)
                    self._serve(load(), asked, answer)
                finally:
                    os._exit(0)  # Whatever went wrong here comes up again when the caller does the work itself.
            self._undo = ours.pop_all()

    def _serve(self, answerer: Answerer, asked: int, answer: int) -> None:
        if os.read(asked, 1):
            self._put(answerer(self._get()))
            os.write(answer, b"\n")

    def _put(self, data: bytes) -> None:
        with open(self._file, "wb", closefd=False) as file:
            file.seek(0)
            file.write(data)
            file.truncate()

    def _get(self) -> bytes:
        return os.pread(self._file, os.fstat(self._file).st_size, 0)

    def ask(self, request: bytes) -> None:
        """Raises OSError if the copy has died."""
        self._put(request)
        os.write(self._ask, b"\n")

    def answer(self, seconds: float) -> bytes | None:
        """None unless the whole of it comes in that time."""
        waiting = select.poll()
        waiting.register(self._answered, select.POLLIN)
        return self._get() if waiting.poll(seconds * 1000) and os.read(self._answered, 1) else None

    def close(self) -> None:
        self._undo.close()
        with contextlib.suppress(ChildProcessError):  # A supervisor has reaped it, so the id is no longer ours.
            if not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
