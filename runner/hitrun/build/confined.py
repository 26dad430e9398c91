"""Calling a function in a child process that has limits on time and memory, and that a signal ends at once."""

from __future__ import annotations

import os
import resource
import select
import signal
import time
from collections.abc import Callable

from hitrun.files import read_text
from hitrun.process.supervisor import STOP_SIGNALS

# Processor time, so that neither a busy machine nor a suspension counts.
SECONDS = 5
MEMORY_MIB = 512
_TICK = 0.05


class OutOfTime(BaseException):
    """Raised in the child. It is no Exception, so that the code which it interrupts does not catch it."""


def call(function: Callable[[], bytes], raise_if_stopped: Callable[[], None]) -> bytes | None:
    """What the function returns; None if the child died first."""
    reader, writer = os.pipe()
    parent = os.getpid()
    child = os.fork()
    if child == 0:
        try:
            _confine(parent, writer)
            answer = function()
            signal.setitimer(signal.ITIMER_PROF, 0)
            with open(writer, "wb") as pipe:
                pipe.write(answer)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    try:
        answer = _read_to_end(reader, raise_if_stopped)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        os.close(reader)
        _, status = os.waitpid(child, 0)
    return answer if status == 0 else None


def _read_to_end(reader: int, raise_if_stopped: Callable[[], None]) -> bytes:
    poller = select.poll()
    poller.register(reader)
    chunks: list[bytes] = []
    while True:
        raise_if_stopped()
        if poller.poll(_TICK * 1000):
            if not (chunk := os.read(reader, 1 << 20)):
                return b"".join(chunks)
            chunks.append(chunk)


def _confine(parent: int, writer: int) -> None:
    def on_tick(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)
        if time.process_time() > SECONDS:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise OutOfTime

    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # The parent decides.
    # The parent's locks must not outlive it here.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor != writer:
            os.closerange(descriptor, descriptor + 1)
    signal.signal(signal.SIGPROF, on_tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    # One long operation in C never lets the handler run, so the kernel ends that.
    _lower(resource.RLIMIT_CPU, SECONDS + 2)
    in_use = int(read_text("/proc/self/statm").split()[0]) * resource.getpagesize()
    _lower(resource.RLIMIT_AS, in_use + (MEMORY_MIB << 20))


def _lower(kind: int, limit: int) -> None:
    present, _ = resource.getrlimit(kind)
    if present == resource.RLIM_INFINITY or limit < present:
        resource.setrlimit(kind, (limit, limit))
