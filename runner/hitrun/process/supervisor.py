"""Starts commands, reads their output, and ends them and all that they started. One thread, one epoll."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from types import FrameType
from typing import ClassVar

from hitrun.errors import StoppedError
from hitrun.process import family, limits, suspension
from hitrun.process.command import FIRST_KEPT, NEVER, STDERR, STDOUT, Output, Process, Sink, Streams
from hitrun.process.guardian import Guardian
from hitrun.process.spawn import Descriptors, spawn
from hitrun.process.suspension import TICK, Clock
from hitrun.process.tasks import Future, Tasks

__all__ = [
    "STDERR",
    "STDOUT",
    "STOP_SIGNALS",
    "Output",
    "Process",
    "Sink",
    "StoppedError",
    "Streams",
    "Supervisor",
    "discard",
]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

LINGER = 0.1  # For a pipeline's last stage to finish by itself after the program.
TERM_GRACE = 2.0
KILL_GRACE = 5.0
_STOP_GRACE = 3.0
_READER_GRACE = 1.0
_RECHECK = 0.1
_SAME_SIGNAL = 0.5
_CHUNK = 1 << 16
# A pipe holds at most 1 MiB, so this many reads empty one, yet a writer that never stops cannot hold us.
_DRAIN_READS = 16


def discard(_stream: int, _data: bytes) -> None:
    pass


def _one_write_pipe() -> tuple[int, int]:
    """A second write to it waits until the first has been read."""
    reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
    return reader, writer


# What makes the pipe of stdout, and that of stderr.
_PIPES: dict[Streams, tuple[Callable[[], tuple[int, int]], ...]] = {
    Streams.APART: (os.pipe, os.pipe),
    Streams.MERGED: (os.pipe,),
    Streams.IN_STEP: (_one_write_pipe, os.pipe),
    Streams.TERMINAL: (),
}


def _next_ended() -> tuple[int, int] | None:
    """A child's id and its wait status."""
    try:
        ended = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return None
    return ended if ended[0] else None


def _give_up_unread_output() -> None:
    """Python resumes a write after a signal, so a reader that has stopped reading would keep hitrun from ending."""
    for stream in (1, 2):
        with contextlib.suppress(OSError):
            if not select.select([], [stream], [], _READER_GRACE)[1]:
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), stream)


def is_stopping() -> bool:
    """For a wait that is not the supervisor's. Where there is no supervisor, a signal ends the wait by itself."""
    return bool(Supervisor.active and Supervisor.active.stop_signal)


class Supervisor:
    """As a context manager it owns this process's children and its stop signals."""

    active: ClassVar[Supervisor | None] = None  # The one that has the signals now.

    def __enter__(self) -> Supervisor:
        self.stop_signal = 0
        self.is_forced = False
        self._stopped_at = NEVER
        self._last_stop_at = -NEVER
        self.clock = Clock().read  # Monotonic seconds, less those in which hitrun was suspended or blocked.
        self.on_poll: Callable[[], None] = lambda: None
        self._running: dict[int, Process] = {}
        self._readers: dict[int, tuple[Process, int]] = {}
        self._awaited: dict[int, Future] = {}
        try:
            with contextlib.ExitStack() as undo:
                self._set_up(undo)
                self._undo = undo.pop_all()
        except OSError as error:
            limits.raise_if_shortage(error)
            raise
        return self

    def _set_up(self, undo: contextlib.ExitStack) -> None:
        self._open_files = limits.OpenFiles()
        self._open_files.lift()
        undo.callback(self._open_files.restore)
        self._marks = family.Marks()
        undo.callback(self._marks.restore)
        self._home = os.open(".", os.O_PATH)
        undo.callback(os.close, self._home)
        self._poller = undo.enter_context(select.epoll())
        self._orphans = family.Orphans(self._running, self._marks.run)
        undo.callback(self._orphans.close)
        # Before the first child: while SIGCHLD is ignored, the kernel discards exit codes.
        self._take_signals(undo)
        undo.callback(setattr, Supervisor, "active", Supervisor.active)
        Supervisor.active = self
        self._guardian = Guardian(self._marks.run)
        undo.callback(self._guardian.dismiss)
        family.adopt_orphans(True)
        undo.callback(family.adopt_orphans, False)

    def _take_signals(self, undo: contextlib.ExitStack) -> None:
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        undo.callback(os.close, self._wakeup)
        undo.callback(os.close, writer)
        self._poller.register(self._wakeup, select.EPOLLIN)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
        wanted = [*STOP_SIGNALS, signal.SIGCHLD, signal.SIGTSTP]
        # These are ignored on purpose: under nohup, and where there is no job control.
        for number in (signal.SIGHUP, signal.SIGTSTP):
            if signal.getsignal(number) == signal.SIG_IGN:
                wanted.remove(number)
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, wanted))
        for number in wanted:
            undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
        # Python prints an error for a signal that comes just as its handler goes.
        undo.callback(signal.pthread_sigmask, signal.SIG_BLOCK, wanted)

    def __exit__(self, *_: object) -> None:
        self.end_all()
        self._undo.close()

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGTSTP:
            # At once, not at the next poll: hitrun may be blocked writing to a pager that has just stopped too.
            with limits.lifted():
                suspension.suspend(self._orphans.is_ours)
        elif number == signal.SIGINT and any(each.streams is Streams.TERMINAL for each in self._running.values()):
            return  # Ctrl-C is meant for the command that has the terminal, which gets it too.
        elif number != signal.SIGCHLD:
            self.stop(number)
            _give_up_unread_output()

    def at_work(self) -> list[str]:
        """The labels of the running commands, each with its time so far. The oldest comes first."""
        working = [each for each in self._running.values() if each.label and (each.is_open or not each.is_ending)]
        working.sort(key=lambda each: each.started_at)
        return [f"{each.label} ({self.clock() - each.started_at:.0f} s)" for each in working]

    def room(self, descriptors_each: int, besides: int = 0) -> int:
        """How many more commands can run at once, if each needs its pipes and so many further descriptors.

        `besides` is how many the caller will open once for all of them. It is at least 1, since one may still fit.
        """
        return max(1, (self._open_files.free() - besides) // (2 + descriptors_each))

    def stop(self, signal_number: int) -> None:
        """A second signal forces the stop, unless it comes so soon that it is the first, sent twice."""
        self.is_forced |= signal_number != signal.SIGPIPE and time.monotonic() - self._stopped_at > _SAME_SIGNAL
        self._last_stop_at = time.monotonic()
        if not self.stop_signal:
            self.stop_signal, self._stopped_at = signal_number, time.monotonic()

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
        many_files: bool = False,
        streams: Streams = Streams.APART,
    ) -> Process:
        """Raises OSError if the command cannot start, and MachineError if no command could.

        Its processes inherit the descriptors in `keep_open`. With `many_files` they get hitrun's limit on open files.
        """
        owner = self._marks.take_next()
        kept = tuple(keep_open)
        readers: list[int] = []
        writers: list[int] = []
        try:
            for make_pipe in _PIPES[streams]:
                reader, writer = make_pipe()
                readers.append(reader)
                writers.append(writer)
                self._poller.register(reader, select.EPOLLIN)
            if streams is Streams.TERMINAL:
                descriptors = Descriptors(None, 1, 2, kept, FIRST_KEPT)
            else:
                descriptors = Descriptors(stdin, writers[STDOUT], writers[-1], kept, FIRST_KEPT)
            # posix_spawn can set neither the folder nor a limit, so the child inherits both.
            if cwd:
                os.chdir(cwd)
            if not many_files:
                self._open_files.lower_for_program(len(kept))
            pid = spawn(command, {**environment, family.OWNER_VARIABLE: str(owner)}, descriptors)
        except OSError as error:
            for reader in readers:
                with contextlib.suppress(FileNotFoundError):
                    self._poller.unregister(reader)
                os.close(reader)
            limits.raise_if_shortage(error)
            raise
        finally:
            self._open_files.lift()
            if cwd:
                os.fchdir(self._home)
            for writer in writers:
                os.close(writer)
        process = self._running[pid] = Process(pid, owner, self.clock(), sink, kept)
        process.pipes, process.streams = readers, streams
        self.set_timeout(process, timeout)
        for stream, reader in enumerate(readers):
            self._readers[reader] = (process, stream)
        self._guardian.watch(pid)
        return process

    def set_timeout(self, process: Process, seconds: float | None) -> None:
        """Give a running command so long from now."""
        if not process.is_ending:
            process.deadline = self.clock() + seconds if seconds else NEVER

    def run(
        self, command: Sequence[str], environment: Mapping[str, str], *, timeout: float | None = None
    ) -> tuple[Process, Output]:
        """Run one command to its end. After a stop signal it has a few seconds, since sbatch must say what it began.

        Raises StoppedError if the run's first stop signal cuts it short.
        """
        output, began, was_stopped = Output(), time.monotonic(), self.stop_signal
        process = self.start(command, environment, output, timeout=timeout)
        while not process.done:
            if began < self._last_stop_at < time.monotonic() - _STOP_GRACE:
                self.terminate(process)
            self.poll()
        if process.cut_short and not was_stopped:
            self.raise_if_stopped()
        return process, output

    def wait_for(self, process: Process) -> None:
        while not process.done:
            self.raise_if_stopped()
            self.poll()

    def sleep(self, seconds: float) -> None:
        end = self.clock() + seconds
        while (left := end - self.clock()) > 0:
            self.raise_if_stopped()
            self.poll(left)

    def readable(self, descriptor: int) -> Future:
        """It finishes once there is something to read, or at `terminate_all`."""
        self._poller.register(descriptor, select.EPOLLIN)
        future = self._awaited[descriptor] = Future()
        return future

    def _wake(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # The task that waited may have been closed, and the descriptor with it.
            self._poller.unregister(descriptor)
        self._awaited.pop(descriptor).finish()

    def run_task(self, task: Coroutine[Future, None, object]) -> None:
        """To its end, with no other. Raises StoppedError at a stop signal."""
        tasks = Tasks(self.poll)
        tasks.start(task)
        try:
            while tasks:
                self.raise_if_stopped()
                tasks.wait(1.0)
        finally:
            tasks.close()

    def finish(self, tasks: Tasks) -> None:
        """Run clean-up tasks to their end. Only a second signal cuts their commands short."""
        while tasks:
            if self.is_forced:
                self.terminate_all()
            tasks.wait(1.0)

    def end_all_but_spared(self) -> None:
        """It also waits for those spared commands that have a timeout: clean-ups, but not services."""
        self.terminate_all()
        while any(process.deadline != NEVER for process in self._running.values()):
            self.poll()
            self.terminate_all()

    def end_all(self) -> None:
        for process in self._running.values():
            process.sink, process.is_spared = discard, False
        self.terminate_all()
        while self._running:
            self.poll()

    def terminate(self, process: Process) -> None:
        """Begin to end it, as a timeout would."""
        if not process.done and process.terminated_at is None:
            process.cut_short = process.returncode is None or process.is_open
            self._escalate(process, self.clock())

    def terminate_all(self) -> None:
        for process in self._running.values():
            if self.is_forced or not process.is_spared:
                self.terminate(process)
        for descriptor in list(self._awaited):
            self._wake(descriptor)

    def poll(self, at_most: float = 1.0) -> list[Process]:
        """Wait for something to happen, and return the processes that are done because of it."""
        self.on_poll()
        nearest = NEVER
        for process in self._running.values():
            if process.deadline < nearest:
                nearest = process.deadline
        signalled = self._wait(min(self.clock() + at_most, nearest))
        now = self.clock()
        if not signalled and now < nearest:
            return []
        self._reap(now)
        done = []
        for process in list(self._running.values()):
            is_alive = process.returncode is None or bool(process.orphans)
            if process.exit and process.orphans and process.terminated_at is None and not process.is_open:
                if now >= process.deadline:
                    self._let_live(process, process.exit)
            elif now >= process.deadline and is_alive:
                process.timed_out |= process.is_open or not process.is_ending
                self._escalate(process, now)
            if process.unkillable or not (is_alive or process.in_doubt):
                self._finish(process)
                done.append(process)
            elif not is_alive and not (process.is_open and now < process.deadline):
                # It only waits. If the orphan proves to be left over, that gets its full time to end.
                process.deadline, process.terminated_at = now + _RECHECK, None
        return done

    def _wait(self, until: float) -> bool:
        """Read pipes until one has output, a signal comes or the time is up. True for a signal."""
        signalled = has_output = False
        while True:
            left = until - self.clock()
            for descriptor, events in self._poller.poll(TICK if left > TICK else max(0.0, left)):
                if descriptor == self._wakeup:
                    os.read(descriptor, 4096)
                    signalled = True
                elif descriptor in self._awaited:
                    self._wake(descriptor)
                    has_output = True
                elif descriptor not in self._readers:
                    continue  # A stderr that has just been read to its end, ahead of its stdout.
                elif events == select.EPOLLHUP:
                    self._close(descriptor)
                else:
                    has_output |= self._read(descriptor)
            if signalled or has_output or left <= 0:
                return signalled

    def _read(self, descriptor: int) -> bool:
        process, stream = self._readers[descriptor]
        if process.streams is Streams.IN_STEP and stream == STDOUT and process.pipes[-1] != descriptor:
            self._drain(process.pipes[-1])
        # Only now, since most pipes close without ever being read.
        os.set_blocking(descriptor, False)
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
        process, _ = self._readers.pop(descriptor)
        if process.returncode is not None and process.is_open and len(process.pipes) == 1:
            process.deadline = self.clock() + LINGER
        process.pipes.remove(descriptor)
        self._poller.unregister(descriptor)
        os.close(descriptor)

    def _reap(self, now: float) -> None:
        while ended := _next_ended():
            pid, status = ended
            self._orphans.forget(pid)
            process = self._running.get(pid)
            if process and process.returncode is None:
                process.returncode, process.exited_at = os.waitstatus_to_exitcode(status), now
                if process.terminated_at is None and not process.is_open:
                    process.deadline = now + LINGER
        self._orphans.assign()

    def _let_live(self, process: Process, exit_: Future) -> None:
        """What it left behind is there for its clean-up to end."""
        for descriptor in list(process.pipes):
            self._drain(descriptor)
        process.sink, process.deadline, process.is_spared = discard, NEVER, True
        exit_.finish()

    def _escalate(self, process: Process, now: float) -> None:
        """TERM, then KILL until nothing is left, then give up on what survives."""
        leader = [process.pid] if process.returncode is None else []
        members = family.with_descendants([*leader, *process.orphans])
        process.deadline = now + _RECHECK
        if process.terminated_at is None:
            process.terminated_at = now
            if not (leader or process.timed_out):
                process.outlived_by += family.describe(members)
        if now - process.terminated_at > TERM_GRACE + KILL_GRACE:
            process.unkillable = family.describe(members)
        elif now - process.terminated_at > TERM_GRACE:
            process.was_killed = True
            family.send(members, signal.SIGKILL)
        else:
            unasked = [member for member in members if member.pid not in process.asked_to_end]
            process.asked_to_end.update(member.pid for member in unasked)
            family.send(unasked, signal.SIGTERM)
            family.send(unasked, signal.SIGCONT)  # A stopped process acts on TERM only once it runs again.

    def _drain(self, descriptor: int) -> None:
        for _ in range(_DRAIN_READS):
            if descriptor not in self._readers or not self._read(descriptor):
                break

    def _finish(self, process: Process) -> None:
        for descriptor in list(process.pipes):
            self._drain(descriptor)
            if descriptor in self._readers:
                self._close(descriptor)
        if process.returncode is None:
            self._orphans.disown(process.pid)
        del self._running[process.pid]
        self._guardian.forget(process.pid)
        process.finish()
