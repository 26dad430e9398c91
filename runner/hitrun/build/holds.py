"""Which outputs of a build folder each run is using, so that no build replaces them.

A run lists its outputs in a file of its own, and keeps that file locked. The list counts only while it is locked, so it
dies with the run. Lists are written and searched under the build folder's lock.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterable

from hitrun.files import STATE_DIR, read_bytes, try_lock


class Holds:
    def __init__(self, build_dir: str) -> None:
        self._folder = os.path.join(build_dir, STATE_DIR, "runs")
        self._path = ""
        self._descriptor = -1

    def add(self, outputs: Iterable[str]) -> None:
        if not self._path:
            os.makedirs(self._folder, exist_ok=True)
            path = os.path.join(self._folder, f"{os.getpid()}@{os.uname().nodename}@{os.urandom(4).hex()}")
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            self._path = path
            os.fchmod(self._descriptor, 0o644)  # Other users' builds must read it, whatever the umask.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        # Opened anew, because NFS shows other hosts what was written only once a descriptor is closed.
        with open(self._path, "ab") as file:
            file.write(b"".join(os.fsencode(path) + b"\0" for path in outputs))

    def release(self) -> None:
        if self._path:
            os.close(self._descriptor)
            _discard(self._path)
            self._path = ""

    def find_user(self, outputs: Iterable[str]) -> tuple[str, str] | None:
        """The list of another run that uses one of these outputs, and that output."""
        wanted = set(outputs)
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            path = os.path.join(self._folder, name)
            if path == self._path:
                continue
            if not is_live(path):
                _discard(path)
                continue
            with contextlib.suppress(FileNotFoundError):
                if used := wanted.intersection(os.fsdecode(read_bytes(path)).split("\0")):
                    return path, min(used)
        return None


def is_live(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def describe(path: str) -> str:
    process, host, _ = os.path.basename(path).split("@")
    return f"process {process} on {host}"


def is_of_ancestor(path: str) -> bool:
    """Whether this process is part of a test of the run that has the list."""
    import psutil

    process, host, _ = os.path.basename(path).split("@")
    return host == os.uname().nodename and any(str(each.pid) == process for each in psutil.Process().parents())


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
