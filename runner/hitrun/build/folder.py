"""The locks that let many runs share a build folder."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from hitrun import platforms
from hitrun.errors import MachineError
from hitrun.files import BORROWED_MARK, STATE_DIR, NoLocksError, read_bytes, shown, stamp, try_lock, write_atomically
from hitrun.model.events import Emit, Notice
from hitrun.process.supervisor import Supervisor

_WAY_OUT = "give --build-dir a folder on a file system that has locks, such as a local disk"
_POLL = 0.025
_SILENT_POLLS = 20


class _Holds:
    """Which outputs each run is using, so that no build replaces or removes them.

    A run lists its outputs in a file of its own, and keeps that file locked. The list counts only while it is locked,
    so it dies with the run. Lists are written and searched under the build folder's lock.
    """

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

    def of_others(self) -> dict[str, str]:
        """For each output that another run uses, the path of that run's list."""
        users: dict[str, str] = {}
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            path = os.path.join(self._folder, name)
            if path == self._path:
                continue
            if not _is_live(path):
                _discard(path)
                continue
            with suppress(FileNotFoundError):
                users |= dict.fromkeys(os.fsdecode(read_bytes(path)).split("\0"), path)
        return users


def _is_live(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _describe(path: str) -> str:
    process, host, _ = os.path.basename(path).split("@")
    return f"process {process} on {host}"


def _is_of_ancestor(path: str) -> bool:
    """Whether this process is part of a test of the run that has the list."""
    import psutil  # noqa: PLC0415

    process, host, _ = os.path.basename(path).split("@")
    return host == os.uname().nodename and any(str(each.pid) == process for each in psutil.Process().parents())


def _discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _prepare(path: str) -> None:
    os.makedirs(os.path.join(path, STATE_DIR), exist_ok=True)
    # In this order, so that the first outputs of another run are not taken for the user's files.
    has_files = any(not name.startswith(".") for name in os.listdir(path))
    if has_files and not os.path.exists(os.path.join(path, STATE_DIR, "building")):
        write_atomically(os.path.join(path, BORROWED_MARK), "")


class BuildFolder:
    """Builds take turns through the lock `building`. Every run shares the lock `using`, whose file has the label."""

    def __init__(self, path: str, label: str, supervisor: Supervisor, emit: Emit, *, read_only: bool) -> None:
        self.path = path
        self.label = label
        self._supervisor = supervisor
        self._emit = emit
        self._read_only = read_only
        self._holds = _Holds(path)
        self._has_locks = True
        self._keeps_builds_out = False
        self._unguarded: dict[str, object] = {}  # Where there are no locks, the stamp of each output in use.
        try:
            if not read_only:
                _prepare(path)
            mode = os.O_RDONLY if read_only else os.O_RDWR | os.O_CREAT
            self._building, self._using = (
                os.open(f"{path}/{STATE_DIR}/{name}", mode, 0o666) for name in ("building", "using")
            )
        except OSError as error:
            if read_only:
                raise MachineError(f"--no-build: {self._describe_absence(label)}") from None
            raise MachineError(f"the build folder {shown(path)} is not writable: {error.strerror}") from None
        try:
            with self.locked():
                self._claim(label)
        except NoLocksError:
            if not read_only:
                raise
            # Reading is safe if a build from another host is noticed, which `close` does.
            self._has_locks = False
            self._claim(label)

    def _describe_absence(self, label: str) -> str:
        parent = os.path.dirname(self.path)
        labels = [platforms.label(name, simulated=sim) for sim in (False, True) for name in platforms.BY_NAME]
        others = [name for name in labels if os.path.isdir(os.path.join(parent, name, STATE_DIR))]
        hint = f"; the build beside it is for {', '.join(others)}" if others else "; run `hitrun build` first"
        return f"there is no build for {label} in {shown(self.path)}{hint}"

    def _claim(self, label: str) -> None:
        """Runs for one platform share the folder. One for another would replace their programs under them."""
        holder = os.pread(self._using, 64, 0).decode(errors="replace")
        if holder != label and self._read_only:
            raise MachineError(f"--no-build: {shown(self.path)} was built for {holder}, and this run is on {label}")
        if holder != label:
            if not try_lock(self._using):
                raise MachineError(f"the build folder {shown(self.path)} is in use by a run on {holder}")
            os.ftruncate(self._using, 0)
            os.pwrite(self._using, label.encode(), 0)
        if self._has_locks:
            fcntl.flock(self._using, fcntl.LOCK_SH)  # It never waits, as `building` keeps other claims out.

    @contextmanager
    def locked(self) -> Iterator[int]:
        mode = fcntl.LOCK_SH if self._read_only else fcntl.LOCK_EX
        polls = 0
        while self._has_locks and not try_lock(self._building, mode, _WAY_OUT):
            polls += 1
            if polls == _SILENT_POLLS:
                self._emit(Notice(f"waiting for another build in {shown(self.path)}"))
            self._supervisor.sleep(_POLL)
        try:
            yield self._building
        finally:
            if self._has_locks and not self._keeps_builds_out:
                fcntl.flock(self._building, fcntl.LOCK_UN)

    def hold(self, outputs: Sequence[str]) -> None:
        """Under the lock: keep other runs from replacing these until this one ends."""
        if not self._has_locks:
            for path in outputs:
                self._unguarded.setdefault(path, stamp(os.path.join(self.path, path)))
            return
        try:
            self._holds.add(outputs)
        except OSError:
            # A user who cannot write the folder cannot list what they use.
            self._keeps_builds_out = True

    def in_use(self, outputs: Sequence[str]) -> dict[str, str]:
        """Under the lock: those of the outputs that another run holds, each with that run's list."""
        users = self._holds.of_others() if outputs else {}
        return {output: users[output] for output in outputs if output in users}

    def release_and_wait(self, in_use: Mapping[str, str]) -> None:
        """Give up what this run holds, and wait for one of the runs that `in_use` found."""
        self._holds.release()
        self._keeps_builds_out = False
        fcntl.flock(self._building, fcntl.LOCK_UN)
        output, user = min(in_use.items())
        who = f"another run ({_describe(user)})"
        what = shown(os.path.join(self.path, output))
        if _is_of_ancestor(user):
            raise MachineError(
                f"{what} must be rebuilt, but the run that started this one is using it; give each its own --build-dir"
            )
        self._emit(Notice(f"waiting to rebuild {what}, which {who} is using; --build-dir avoids this", lasting=True))
        while _is_live(user):
            self._supervisor.sleep(_POLL)

    def close(self) -> None:
        self._holds.release()
        os.close(self._building)
        os.close(self._using)
        for path, before in self._unguarded.items():
            if stamp(os.path.join(self.path, path)) != before:
                raise MachineError(
                    f"{shown(os.path.join(self.path, path))} was replaced during the run, as its file system has no "
                    "locks to keep a build out; run again"
                )
