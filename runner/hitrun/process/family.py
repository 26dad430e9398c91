"""Finding every process that a command left behind, and no other.

Each command has a number, which no other run's has. Its processes inherit that in a variable, and in the soft limit on
file locks. Linux does not enforce that limit, and a daemon that clears its environment and closes every file keeps it.
These marks tell whose a process is after it has left its session and lost its parent.

psutil takes long to import, and a run in which every test ends by itself never needs it.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
from collections.abc import Iterable, Mapping
from typing import Protocol

from hitrun.process.command import FIRST_KEPT, NEVER, Process
from hitrun.process.spawn import libc

OWNER_VARIABLE = "HITRUN_OWNER"
_RLIMIT_LOCKS = 10
_COMMAND_BITS = 28
_RUN_BITS = 34
_PR_SET_CHILD_SUBREAPER = 36
# The kernel gives at most a page of the list at a time, so a much shorter piece is the last.
_PAGE = 4096
_LAST_PIECE = 4000
_EXITING_OR_SIGNALLED = 0x4 | 0x400  # The kernel's PF_EXITING and PF_SIGNALED.

_FileId = tuple[int, int]


class Member(Protocol):
    """A `psutil.Process`."""

    @property
    def pid(self) -> int: ...

    def name(self) -> str: ...

    def send_signal(self, sig: int, /) -> None: ...


def adopt_orphans(adopt: bool) -> None:
    """While set, a process whose parent ends becomes our child instead of init's."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


class _Children:
    """This process's children. The list is read after every test, so its file stays open."""

    def __init__(self) -> None:
        self._file: int | None = None
        with contextlib.suppress(FileNotFoundError):  # It is a kernel option.
            self._file = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)

    def read(self) -> list[int]:
        if self._file is None:
            import psutil  # noqa: PLC0415

            return [child.pid for child in psutil.Process().children()]
        text = piece = os.pread(self._file, _PAGE, 0)
        while len(piece) > _LAST_PIECE:
            piece = os.pread(self._file, _PAGE, len(text))
            text += piece
        return list(map(int, text.split()))

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)


def session_of(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return -1


def is_dying(child: int) -> bool:
    """A process that dumps core or frees a GPU's memory has stopped working long before it can be waited for."""
    for thread in os.listdir(f"/proc/{child}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{child}/task/{thread}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            flags, pending = int(fields[6]), int(fields[28])
            if not (flags & _EXITING_OR_SIGNALLED or pending & (1 << (signal.SIGKILL - 1))):
                return False
    return True


def with_descendants(pids: Iterable[int]) -> list[Member]:
    import psutil  # noqa: PLC0415

    found: dict[int, Member] = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(pid)
            found.update((each.pid, each) for each in (root, *root.children(recursive=True)))
    return list(found.values())


def send(processes: Iterable[Member], signal_number: int) -> None:
    """psutil checks each start time first, so a reused process id is never signalled."""
    import psutil  # noqa: PLC0415

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)


def describe(processes: Iterable[Member]) -> list[str]:
    import psutil  # noqa: PLC0415

    names = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            names.append(f"{process.name()} (pid {process.pid})")
    return names


class Marks:
    def __init__(self) -> None:
        # The top bit keeps it far from any limit that a person would set.
        self.run = int.from_bytes(os.urandom(8), "big") >> (64 - _RUN_BITS) | 1 << _RUN_BITS
        self._last = self.run << _COMMAND_BITS
        self._users_limits = resource.getrlimit(_RLIMIT_LOCKS)

    def take_next(self) -> int:
        """The number of the next command, which inherits it from this process."""
        self._last += 1
        self._set_limit(self._last)
        return self._last

    def restore(self) -> None:
        self._set_limit(self._users_limits[0])

    def _set_limit(self, soft: int) -> None:
        try:
            resource.setrlimit(_RLIMIT_LOCKS, (soft, self._users_limits[1]))
        except (ValueError, OSError):
            return  # A sandbox or a hard limit may refuse, and then the other evidence must do.


def owner_of(pid: int, run: int) -> int | None:
    """The number of the command of this run that marked the process."""
    places = {
        "limits": rb"Max file locks +(\d{1,20}) ",
        "environ": rb"(?:^|\0)%s=(\d{1,20})\0" % OWNER_VARIABLE.encode(),
    }
    for name, pattern in places.items():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            found = re.search(pattern, file.read())
            if found and int(found[1]) >> _COMMAND_BITS == run:
                return int(found[1])
    return None


def _file_id(file: int | str) -> _FileId | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open_files(pid: int) -> dict[int, _FileId]:
    """By descriptor."""
    try:
        names = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return {}
    return {int(name): found for name in names if (found := _file_id(f"/proc/{pid}/fd/{name}"))}


class Orphans:
    """Gives each adopted process to the command that it came from.

    Make it before starting anything. `running` is the live table of commands, by process id.
    """

    def __init__(self, running: Mapping[int, Process], run: int) -> None:
        self._running = running
        self._run = run
        self._children = _Children()
        # A shell that execs hitrun hands over its children, which are nobody's.
        self._suspects: dict[int, list[Process]] = {pid: [] for pid in self._children.read()}
        # Their orphans come to us as well, and so does every orphan of a container whose first process we are.
        self._strangers_may_come = bool(self._suspects) or os.getpid() == 1
        self._assigned: list[Process] = []

    def close(self) -> None:
        self._children.close()

    def forget(self, pid: int) -> None:
        """It has ended, and its id is free for another process."""
        self._suspects.pop(pid, None)

    def disown(self, pid: int) -> None:
        self._suspects[pid] = []

    def is_ours(self, child: int) -> bool:
        return child in self._running or bool(self._suspects_of(child))

    def assign(self) -> None:
        """Set each command's `orphans`, which are to be ended, and `in_doubt`."""
        while self._assigned:
            process = self._assigned.pop()
            process.orphans.clear()
            process.in_doubt = False
        for pid in self._children.read():
            if pid not in self._running and self._suspects.get(pid) != []:
                self._assign(pid)

    def _assign(self, orphan: int) -> None:
        if orphan not in self._suspects:
            self._suspects[orphan] = self._suspects_of(orphan)
        suspects = [process for process in self._suspects[orphan] if not process.done]
        ending = [process for process in suspects if process.is_ending]
        active = [process for process in suspects if not process.is_ending]
        self._assigned += ending
        if ending and not active:
            ending[0].orphans.add(orphan)
        # While a running command may need it, it stays, and so do the devices of all who may have left it. But a
        # command with no timeout may be a service that in turn waits for them.
        if not active or any(process.deadline != NEVER for process in active):
            for process in ending:
                process.in_doubt = True

    def _suspects_of(self, orphan: int) -> list[Process]:
        if orphan in self._suspects:
            return self._suspects[orphan]
        running = list(self._running.values())
        if leader := self._running.get(session_of(orphan)):
            return [leader]
        if owner := owner_of(orphan, self._run):
            return [process for process in running if process.owner == owner]
        files = _open_files(orphan)
        if writers := [process for process in running if _writes_to(process, files)]:
            return writers
        if holders := [process for process in running if _holds_kept(process, files)]:
            return holders
        return [] if self._strangers_may_come else running


def _writes_to(process: Process, files: Mapping[int, _FileId]) -> bool:
    return any(_file_id(pipe) in files.values() for pipe in process.pipes)


def _holds_kept(process: Process, files: Mapping[int, _FileId]) -> bool:
    """All of them, each at the number that it was given: anyone may open a lease's file, and tests share some."""
    given = list(enumerate(sorted(process.kept), FIRST_KEPT))
    return bool(given) and all(number in files and files[number] == _file_id(kept) for number, kept in given)
