"""Starts commands, reads their output, and ends them and all that they started. One thread, one epoll."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from hitrun.process import family
from hitrun.process.guardian import Guardian
from hitrun.process.tasks import Future

STDOUT, STDERR = 0, 1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

LINGER = 0.1  # For a pipeline's last stage to finish by itself after the program.
TERM_GRACE = 2.0
KILL_GRACE = 5.0
_RECHECK = 0.1
_CHUNK = 1 << 16
# A pipe holds at most 1 MiB, so this many reads empty one, yet a writer that never stops cannot hold us.
_DRAIN_READS = 16
_FIRST_PASSED_DESCRIPTOR = 200

Sink = Callable[[int, bytes], None]


class StoppedError(Exception):
    """A signal has asked the run to end."""


class Process(Future):
    """One command and everything that descends from it."""

    def __init__(self, pid: int, owner: str, timeout: float | None, sink: Sink) -> None:
        super().__init__()
        self.pid = pid
        self.owner = owner
        self.sink = sink
        self.returncode: int | None = None  # Negative for a signal.
        self.timed_out = False
        self.cut_short = False  # Ended because the run is ending.
        self.outlived_by: list[str] = []
        self.unkillable: list[str] = []
        self.pipes: list[int] = []
        self.orphans: set[int] = set()
        self.deadline = time.monotonic() + timeout if timeout else float("inf")
        self.terminated_at: float | None = None
        self.asked_to_end: set[int] = set()


class Output:
    """A sink that keeps everything, for commands that say little."""

    def __init__(self) -> None:
        self._streams = (bytearray(), bytearray())

    def __call__(self, stream: int, data: bytes) -> None:
        if len(self._streams[stream]) < 64 << 20:
            self._streams[stream].extend(data)

    @property
    def stdout(self) -> str:
        return self._streams[STDOUT].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._streams[STDERR].decode(errors="replace")


class Supervisor:
    """As a context manager it owns this process's children and its stop signals."""

    def __enter__(self) -> Supervisor:
        self.stop_signal = 0
        self._token = os.urandom(8).hex()
        self._started = 0
        self._running: dict[int, Process] = {}
        self._readers: dict[int, tuple[Process, int]] = {}
        self._suspects: dict[int, set[Process]] = {}
        self._guardian = Guardian(self._token)
        # A shell that execs hitrun hands over its children, and they are not ours to end.
        self._strangers = set(family.own_children())
        family.adopt_orphans(True)
        self._home = os.open(".", os.O_PATH)
        self._poller = select.epoll()
        self._wakeup, self._wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poller.register(self._wakeup, select.EPOLLIN)
        self._old_wakeup = signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        # Under nohup a hang-up is meant to be ignored.
        wanted = [each for each in STOP_SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
        self._old_handlers = {each: signal.signal(each, self._on_signal) for each in (*wanted, signal.SIGCHLD)}
        return self

    def __exit__(self, *_: object) -> None:
        self.end_all()
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._old_wakeup)
        family.adopt_orphans(False)
        self._guardian.dismiss()
        self._poller.close()
        for descriptor in (self._wakeup, self._wakeup_writer, self._home):
            os.close(descriptor)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if number != signal.SIGCHLD:
            self.stop(number)

    def stop(self, signal_number: int) -> None:
        self.stop_signal = self.stop_signal or signal_number

    def raise_if_stopped(self) -> None:
        if self.stop_signal:
            raise StoppedError(self.stop_signal)

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        sink: Sink,
        *,
        cwd: str | None = None,
        stdin: str = os.devnull,
        timeout: float | None = None,
        keep_open: Sequence[int] = (),
    ) -> Process:
        """Raises OSError if it cannot start. The command's processes inherit the descriptors in `keep_open`."""
        self._started += 1
        owner = f"{self._token}.{self._started}"
        pipes = (os.pipe(), os.pipe())
        first_kept = max(_FIRST_PASSED_DESCRIPTOR, max(keep_open, default=0) + 1)
        actions = [
            (os.POSIX_SPAWN_DUP2, pipes[STDOUT][1], 1),
            (os.POSIX_SPAWN_DUP2, pipes[STDERR][1], 2),
            (os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0),
            *((os.POSIX_SPAWN_DUP2, kept, first_kept + index) for index, kept in enumerate(keep_open)),
        ]
        try:
            # posix_spawn costs half of what subprocess does, but cannot set the child's folder.
            if cwd:
                os.chdir(cwd)
            pid = os.posix_spawnp(
                command[0],
                list(command),
                {**environment, family.OWNER_VARIABLE: owner},
                file_actions=actions,
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except OSError:
            for reader, _ in pipes:
                os.close(reader)
            raise
        finally:
            os.fchdir(self._home)
            for _, writer in pipes:
                os.close(writer)
        process = self._running[pid] = Process(pid, owner, timeout, sink)
        self._guardian.watch(self._running)
        for stream, (reader, _) in enumerate(pipes):
            os.set_blocking(reader, False)
            self._poller.register(reader, select.EPOLLIN)
            self._readers[reader] = (process, stream)
            process.pipes.append(reader)
        return process

    def run(
        self, command: Sequence[str], environment: Mapping[str, str], *, timeout: float | None = None
    ) -> tuple[Process, Output]:
        """Run one command to its end. A stop signal does not cut it short."""
        output = Output()
        process = self.start(command, environment, output, timeout=timeout)
        while not process.done:
            self.poll()
        return process, output

    def wait_for(self, process: Process) -> None:
        while not process.done:
            self.raise_if_stopped()
            self.poll()

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.raise_if_stopped()
            self.poll(left)

    def end_all(self) -> None:
        for process in self._running.values():
            process.sink = lambda _stream, _data: None
        self.terminate_all()
        while self._running:
            self.poll()

    def terminate_all(self) -> None:
        for process in self._running.values():
            if process.terminated_at is None:
                process.cut_short = process.returncode is None
                self._escalate(process, time.monotonic())

    def poll(self, at_most: float = 1.0) -> list[Process]:
        """Wait for something to happen, and return the processes that are done because of it."""
        nearest = min((process.deadline for process in self._running.values()), default=float("inf"))
        signalled = False
        for descriptor, _ in self._poller.poll(max(0.0, min(at_most, nearest - time.monotonic()))):
            if descriptor == self._wakeup:
                os.read(descriptor, 4096)
                signalled = True
            else:
                self._read(descriptor)
        now = time.monotonic()
        if not signalled and now < nearest:
            return []
        self._reap(now)
        done = []
        for process in list(self._running.values()):
            if now >= process.deadline and (process.returncode is None or process.orphans):
                process.timed_out |= process.returncode is None and process.terminated_at is None
                self._escalate(process, now)
            if process.unkillable or (process.returncode is not None and not process.orphans):
                self._finish(process)
                done.append(process)
        return done

    def _read(self, descriptor: int) -> bool:
        process, stream = self._readers[descriptor]
        try:
            data = os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            process.sink(stream, data)
        else:
            self._close(descriptor)
        return bool(data)

    def _close(self, descriptor: int) -> None:
        self._readers.pop(descriptor)[0].pipes.remove(descriptor)
        self._poller.unregister(descriptor)
        os.close(descriptor)

    def _reap(self, now: float) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                self._strangers.discard(pid)
                self._suspects.pop(pid, None)
                process = self._running.get(pid)
                if process and process.returncode is None:
                    process.returncode = os.waitstatus_to_exitcode(status)
                    if process.terminated_at is None:
                        process.deadline = now + LINGER
        for process in self._running.values():
            process.orphans.clear()
        for pid in family.own_children():
            if pid not in self._running and pid not in self._strangers:
                self._attribute(pid)

    def _attribute(self, orphan: int) -> None:
        """Give an adopted process to the command that it came from."""
        if orphan not in self._suspects:
            session, owner = family.session_of(orphan), family.owner_of(orphan)
            running = set(self._running.values())
            known = {process for process in running if process.pid == session or process.owner == owner}
            # One that dropped both marks may be any running command's, and must outlive them all. If
            # strangers' orphans can reach us too, it may be nobody's, and is left alone.
            self._suspects[orphan] = known or (set() if self._strangers else running)
        suspects = {process for process in self._suspects[orphan] if not process.done}
        ending = [each for each in suspects if each.returncode is not None or each.terminated_at is not None]
        if suspects and len(ending) == len(suspects):
            ending[0].orphans.add(orphan)

    def _escalate(self, process: Process, now: float) -> None:
        """TERM, then KILL until nothing is left, then give up on what survives."""
        leader = [process.pid] if process.returncode is None else []
        members = family.with_descendants([*leader, *process.orphans])
        process.deadline = now + _RECHECK
        if process.terminated_at is None:
            process.terminated_at = now
            process.outlived_by = [] if leader else family.describe(members)
        if now - process.terminated_at > TERM_GRACE + KILL_GRACE:
            process.unkillable = family.describe(members)
        elif now - process.terminated_at > TERM_GRACE:
            family.send(members, signal.SIGKILL)
        else:
            unasked = [member for member in members if member.pid not in process.asked_to_end]
            process.asked_to_end.update(member.pid for member in unasked)
            family.send(unasked, signal.SIGTERM)
            family.send(unasked, signal.SIGCONT)  # A stopped process acts on TERM only once it runs again.

    def _finish(self, process: Process) -> None:
        for descriptor in list(process.pipes):
            for _ in range(_DRAIN_READS):
                if not self._read(descriptor):
                    break
            if descriptor in self._readers:
                self._close(descriptor)
        if process.returncode is None:
            self._suspects[process.pid] = set()
        del self._running[process.pid]
        self._guardian.watch(self._running)
        process.finish()
