"""The launcher starts this script in place of each rank. It starts the rank, and notes how it ends.

A launcher has one exit code for all ranks, and may end them all when one exits with a code that the spec allows. So
the waiters tell it nothing, and agree among themselves, through one file of notes, when the job is over.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import socket
import sys
import time
import tty

JOB, NOTES = "job.json", "notes"
# A note is a line: the rank's number, one of these words, and its exit code or negated signal.
STARTED, ENDED, UNSTARTED = "started", "ended", "unstarted"
STOPPED = "stopped"  # By the launcher or hitrun, or because another rank failed.
STRANDED = "stranded"  # Stopped as it seemed to wait, in MPI, for a rank that had left.
OUTLIVED = "outlived"  # After one of those: by processes that it started.

_PR_SET_CHILD_SUBREAPER = 36
_RANK_VARIABLES = (b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"PMIX_RANK", b"PMI_ID")
_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_AWAITED_SIGNALS = {*_ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD}
_TICK = 0.05
_AFTER_A_FAILURE = 1.0  # For the other ranks to fail too, and say why.
_LINGER = 0.5  # For what the rank left behind to finish its output.
_TERM_GRACE = 1.0


def read_notes(folder: str) -> list[tuple[int, str, int]]:
    with open(os.path.join(folder, NOTES)) as file:
        rows = [line.split() for line in file if line.endswith("\n")]
    return [(int(number), word, int(code)) for number, word, code in rows]


def _given_environment() -> dict[bytes, bytes]:
    """Python adds a locale to its own."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def _has_mpi_loaded(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
        return b"/libmpi" in file.read()
    return False


def _signal_descendants(number: int) -> None:
    for pid in _descendants():
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _stream_like(descriptor: int) -> tuple[int, int]:
    """Its reading and writing ends. Open MPI gives a terminal, to which a rank writes each line before it can crash."""
    if not os.isatty(descriptor):
        return os.pipe()
    reader, writer = os.openpty()
    tty.setraw(writer)
    return reader, writer


class _Waiter:
    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, JOB)) as file:
            self._job = json.load(file)
        self._folder = folder
        self._environment = _given_environment()
        numbers = [self._environment[name] for name in _RANK_VARIABLES if name in self._environment]
        if not numbers:
            sys.exit("hitrun: the MPI launcher did not tell this rank its number")
        self._number = int(numbers[0])
        self._pid = 0
        self._returncode: int | None = None
        self._has_children = True  # The rank, or what it left behind.
        self._was_told_to_end = False

    def _note(self, word: str) -> None:
        with open(os.path.join(self._folder, NOTES), "a") as file:
            file.write(f"{self._number} {word} {self._returncode or 0}\n")

    def _endings(self) -> list[tuple[str, int]]:
        return [(word, code) for _, word, code in read_notes(self._folder) if word not in (STARTED, OUTLIVED)]

    def _start(self) -> None:
        if os.uname().nodename != self._job["host"]:
            raise OSError("the launcher put it on another host")
        environment = dict(self._environment)
        launcher = "open_mpi" if b"OMPI_COMM_WORLD_RANK" in environment else "other"
        for name, value in self._job["variables"][launcher].items():
            environment.pop(os.fsencode(name), None)
            if value is not None:
                environment[os.fsencode(name)] = os.fsencode(value)
        command = [os.fsencode(word) for word in self._job["command"]]
        if folders := self._job["folders"]:  # Or the ranks would overwrite each other's reports.
            first, own = os.fsencode(folders[0]), os.fsencode(folders[self._number])
            command = [word.replace(first, own) for word in command]
            environment = {name: value.replace(first, own) for name, value in environment.items()}
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        streams = {descriptor: _stream_like(descriptor) for descriptor in (1, 2)}
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as relay:
            relay.connect(self._job["relay"])
            greeting = f"{self._job['password']} {self._number}".encode()
            socket.send_fds(relay, [greeting], [reader for reader, _ in streams.values()])
        actions = [(os.POSIX_SPAWN_DUP2, writer, descriptor) for descriptor, (_, writer) in streams.items()]
        self._pid = os.posix_spawn(
            command[0], command, environment, file_actions=actions, setsigmask=(), setsigdef=ignored_by_python
        )
        for reader, writer in streams.values():
            os.close(reader)
            os.close(writer)

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            self._has_children = False

    def _pause(self) -> None:
        """Waits for a moment, in which it passes signals on and sees the rank end."""
        received = signal.sigtimedwait(_AWAITED_SIGNALS, _TICK)
        number = received.si_signo if received else signal.SIGCHLD
        self._reap()
        if self._returncode is None and number != signal.SIGCHLD:
            os.kill(self._pid, number)
        if _ENDING_SIGNALS & {number, *signal.sigpending()}:
            self._was_told_to_end = True

    def _watch(self) -> str:
        """Until the rank ends, or has to. Gives the word for its note."""
        stop_at = strand_at = float("inf")
        while True:
            self._pause()
            if self._was_told_to_end:
                return STOPPED
            if self._returncode is not None:
                return ENDED
            now = time.monotonic()
            for word, code in self._endings():
                if word in (UNSTARTED, STOPPED) or (word == ENDED and code not in self._job["allowed"]):
                    stop_at = min(stop_at, now + _AFTER_A_FAILURE)
                elif word == ENDED and code != 0:
                    strand_at = min(strand_at, now + self._job["patience"])
            if now >= stop_at:
                return STOPPED
            if now >= strand_at:
                if any(map(_has_mpi_loaded, _descendants())):
                    return STRANDED
                strand_at = now + 1

    def _stop(self) -> None:
        if not self._was_told_to_end:
            _signal_descendants(signal.SIGTERM)
        deadline = time.monotonic() + _TERM_GRACE
        while self._has_children:
            if time.monotonic() > deadline:
                _signal_descendants(signal.SIGKILL)
            self._pause()

    def _end_leftovers(self) -> None:
        deadline = time.monotonic() + _LINGER
        while self._has_children and time.monotonic() < deadline:
            self._pause()
        if self._has_children:
            self._note(OUTLIVED)
            self._stop()

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
        # We adopt whatever the rank leaves behind, to end it with the job.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            self._start()
        except OSError as error:
            print(f"hitrun: rank {self._number} could not start: {error}", file=sys.stderr, flush=True)
            self._note(UNSTARTED)
            return
        self._note(STARTED)
        word = self._watch()
        if word != ENDED:
            self._stop()
        self._note(word)
        if word == ENDED and self._returncode == 0 and not (self._has_children or self._job["is_listing"]):
            return  # The launcher knows whether it left without MPI_Finalize.
        while not self._was_told_to_end and len(self._endings()) < self._job["ranks"]:
            self._pause()
        self._end_leftovers()


if __name__ == "__main__":
    _Waiter(sys.argv[1]).run()
    os._exit(0)  # A preloaded leak checker must not report on Python.
