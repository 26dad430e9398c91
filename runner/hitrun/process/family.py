"""Finding every process that a command left behind, and no other."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hitrun.process.spawn import libc

if TYPE_CHECKING:
    import psutil

_PR_SET_CHILD_SUBREAPER = 36
# The kernel gives at most a page of the list at a time, so a much shorter piece is the last.
_PAGE = 4096
_LAST_PIECE = 4000
_EXITING_OR_SIGNALLED = 0x4 | 0x400  # The kernel's PF_EXITING and PF_SIGNALED.


def adopt_orphans(adopt: bool) -> None:
    """While set, a process whose parent ends becomes our child instead of init's."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


class Children:
    """This process's children. The list is read after every test, so its file stays open."""

    def __init__(self) -> None:
        self._file: int | None = None
        with contextlib.suppress(FileNotFoundError):  # It is a kernel option.
            self._file = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)

    def read(self) -> list[int]:
        if self._file is None:
            import psutil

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


def with_descendants(pids: Iterable[int]) -> list[psutil.Process]:
    import psutil

    found: dict[int, psutil.Process] = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(pid)
            found.update((each.pid, each) for each in (root, *root.children(recursive=True)))
    return list(found.values())


def send(processes: Iterable[psutil.Process], signal_number: int) -> None:
    """psutil checks each start time first, so a reused process id is never signalled."""
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)


def describe(processes: Iterable[psutil.Process]) -> list[str]:
    import psutil

    names = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            names.append(f"{process.name()} (pid {process.pid})")
    return names
