"""Telling hitrun's own processes on a device from others."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from glob import glob

import psutil

from hitrun.platforms import sysfs
from hitrun.platforms.health import UnreadableError

_HOST_NAMESPACE = "pid:[4026531836]"  # The kernel's constant for the first one.
_SETTLING = 0.25  # For the driver to forget a process that has just ended.


def session_under(pid: int, hitrun: int) -> int | None:
    """The session of the child of hitrun that the process comes from. An MPI rank may have a session of its own.

    hitrun adopts its tests' orphans, so whatever they start stays below it.
    """
    with contextlib.suppress(psutil.Error, OSError):
        while pid:
            parent = psutil.Process(pid).ppid()
            if parent == hitrun:
                return os.getsid(pid)
            pid = parent
    return None


def _descends(pid: int, hitrun: int) -> bool:
    return pid == hitrun or session_under(pid, hitrun) is not None


def _exists(pid: int) -> bool:
    """psutil asks /proc, which may hide the processes of other users."""
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def _has_open(pid: int, path: str) -> bool:
    """psutil lists only regular files, and this is a device."""
    for link in glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path:
                return True
    return False


def _own_users(hitrun: int, compute_file: str) -> set[int]:
    return {pid for pid in psutil.pids() if _descends(pid, hitrun) and _has_open(pid, compute_file)}


def _named(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} with pid {pid}"
    return f"pid {pid}"


def _is_on_host() -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(sysfs.rooted("/proc/self/ns/pid")) == _HOST_NAMESPACE
    return False


def count(listed: Callable[[], set[int]], hitrun: int, compute_file: str) -> int | tuple[int, str]:
    """`listed` asks the driver, and `hitrun` is the id of the runner."""
    others = {pid for pid in listed() if not _descends(pid, hitrun)}
    if not others:
        return 0
    if not _is_on_host():
        return _count_in_container(others, listed, hitrun, sysfs.rooted(compute_file))
    living = sorted(filter(_exists, others))
    return (len(living), ", ".join(map(_named, living[:5]))) if living else 0


def _count_in_container(
    others: set[int], listed: Callable[[], set[int]], hitrun: int, compute_file: str
) -> int | tuple[int, str]:
    """The driver may give the host's ids, so any of them may be one of ours."""
    ours = _own_users(hitrun, compute_file)
    time.sleep(_SETTLING)
    still = listed()
    others &= still
    unmatched = len((ours | _own_users(hitrun, compute_file)) - still)
    if not others:
        return 0
    if not unmatched:
        return len(others), ", ".join(f"pid {pid}" for pid in sorted(others)[:5])
    if len(others) > unmatched:
        return len(others) - unmatched, "at least"
    raise UnreadableError("in a container, the driver's processes cannot be told from hitrun's own while these run")
