"""hitrun starts this script in place of the MPI launcher. It starts the launcher, and passes on output in whole lines.

A launcher mixes its ranks' output in pieces that end anywhere. So each rank's waiter sends us the reading ends of the
rank's streams instead. We outlive the ranks and their waiters, and so lose nothing when the launcher kills those.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
import time

JOB = "job.json"
CUT = "cut"  # This file is made if a line was too long to hold, and another's output came within it.
LONGEST_LINE = 1 << 20
LAUNCHER = -1  # In place of a rank's number.

_STREAMS = (1, 2)
_CHUNK = 1 << 16
_DRAIN_READS = 256  # Enough to empty a pipe or a terminal, yet a writer that never stops cannot hold us.
_LINGER = 0.1  # For what outlives the launcher to finish its output.


class _Source:
    """One stream of a rank, or of the launcher."""

    def __init__(self, stream: int, rank: int) -> None:
        self.stream = stream
        self.rank = rank
        self.held = bytearray()
        self.is_in_line = False  # What was passed on of it ends within a line.


class _Relay:
    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, JOB)) as file:
            job = json.load(file)
        self._folder = folder
        self._password = job["password"].encode()
        self._names_ranks = bool(job["folders"])  # Before each piece of stdout, since each rank is followed apart.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(job["relay"])
        self._socket.setblocking(False)
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._poller.register(self._wakeup, select.POLLIN)
        self._sources: dict[int, _Source] = {}
        self._last_writers: dict[int, _Source] = {}
        self._was_told_to_end = False

    def _add(self, readers: list[int], rank: int) -> None:
        for reader, stream in zip(readers, _STREAMS, strict=True):
            os.set_blocking(reader, False)
            self._sources[reader] = _Source(stream, rank)
            self._poller.register(reader, select.POLLIN)

    def _start(self, command: list[str]) -> int:
        with open("/proc/self/environ", "rb") as file:  # Python adds a locale to its own.
            environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
        pipes = {stream: os.pipe() for stream in _STREAMS}
        actions = [(os.POSIX_SPAWN_DUP2, writer, stream) for stream, (_, writer) in pipes.items()]
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        pid = os.posix_spawn(command[0], command, environment, file_actions=actions, setsigdef=ignored_by_python)
        for _, writer in pipes.values():
            os.close(writer)
        self._add([reader for reader, _ in pipes.values()], LAUNCHER)
        return pid

    def _take_new_ranks(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                said, readers, _, _ = socket.recv_fds(self._socket, 256, len(_STREAMS))
                password, _, rank = said.partition(b" ")
                if password == self._password:
                    self._add(readers, int(rank))
                else:
                    for reader in readers:
                        os.close(reader)

    def _pass_on(self, source: _Source, size: int) -> None:
        if not size:
            return
        data = bytes(source.held[:size])
        del source.held[:size]
        last = self._last_writers.get(source.stream, source)
        if last is not source:
            if source.is_in_line and not data.startswith(b"\n") and not self._was_told_to_end:
                os.close(os.open(os.path.join(self._folder, CUT), os.O_CREAT))
            if last.is_in_line:
                data = b"\n" + data
        self._last_writers[source.stream], source.is_in_line = source, not data.endswith(b"\n")
        if self._names_ranks and source.stream == 1:
            data = b"%d %d\n%b" % (source.rank, len(data), data)
        while data:
            data = data[os.write(source.stream, data) :]

    def _read(self, reader: int) -> bool:
        """Whether there may be more."""
        source = self._sources[reader]
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # So a terminal ends.
            data = b""
        source.held += data
        if not data or len(source.held) > LONGEST_LINE:
            self._pass_on(source, len(source.held))
        elif b"\n" in data:
            self._pass_on(source, source.held.rindex(b"\n") + 1)
        if not data:
            self._poller.unregister(reader)
            del self._sources[reader]
            os.close(reader)
        return bool(data)

    def _flush(self) -> None:
        for source in self._sources.values():
            self._pass_on(source, len(source.held))

    def _wait(self, seconds: float | None) -> None:
        for ready, _ in self._poller.poll(None if seconds is None else seconds * 1000):
            if ready == self._wakeup:
                os.read(ready, _CHUNK)
            elif ready == self._socket.fileno():
                self._take_new_ranks()
            else:
                self._read(ready)
        if self._was_told_to_end:
            self._flush()  # SIGKILL may follow.

    def _on_term(self, *_: object) -> None:
        """hitrun signals the launcher and the ranks itself."""
        self._was_told_to_end = True

    def run(self, command: list[str]) -> int:
        """Gives the launcher's exit code or negated signal."""
        pid = self._start(command)
        signal.signal(signal.SIGTERM, self._on_term)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            self._wait(None)
        self._take_new_ranks()
        deadline = time.monotonic() + _LINGER
        while self._sources and (self._was_told_to_end or time.monotonic() < deadline):
            self._wait(_LINGER)
        for reader in list(self._sources):
            for _ in range(_DRAIN_READS):
                if not self._read(reader):
                    break
        self._flush()
        return os.waitstatus_to_exitcode(ended[1])


def _end_as(ending: int) -> None:
    if ending < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if ending != -signal.SIGKILL:
            signal.signal(-ending, signal.SIG_DFL)
        os.kill(os.getpid(), -ending)
    os._exit(ending)  # A preloaded leak checker must not report on Python.


if __name__ == "__main__":
    try:
        _end_as(_Relay(sys.argv[1]).run(sys.argv[2:]))
    except OSError as error:
        sys.exit(f"hitrun: the MPI launcher could not be run: {error}")
