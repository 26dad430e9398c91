"""Finding every process that a command left behind, and no other."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# Holds "RUN.NUMBER" in each command's environment, to tell whose a process is after it leaves its session.
OWNER_VARIABLE = "HITRUN_OWNER"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans(adopt: bool) -> None:
    """While set, a process whose parent ends becomes our child instead of init's."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def own_children() -> list[int]:
    try:
        descriptor = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)
    except FileNotFoundError:
        # The file is a kernel option. It is worth trying, since this runs after every test.
        import psutil

        return [child.pid for child in psutil.Process().children()]
    with open(descriptor, "rb", buffering=0) as file:
        return list(map(int, file.read().split()))


def owner_of(pid: int) -> str:
    import psutil

    try:
        return psutil.Process(pid).environ().get(OWNER_VARIABLE, "")
    except (psutil.Error, OSError):
        return ""


def session_of(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return -1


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
