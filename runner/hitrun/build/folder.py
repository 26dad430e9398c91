"""The locks that let many runs share a build folder."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hitrun import platforms
from hitrun.build import holds
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, NoLocksError, shown, stamp, try_lock
from hitrun.model.events import Emit, Notice
from hitrun.process.supervisor import Supervisor

_WAY_OUT = "give --build-dir a folder on a file system that has locks, such as a local disk"
_POLL = 0.025
_SILENT_POLLS = 20


class BuildFolder:
    """Builds take turns through the lock `building`. Every run shares the lock `using`, whose file has the label."""

    def __init__(self, path: str, label: str, supervisor: Supervisor, emit: Emit, *, read_only: bool) -> None:
        self.path = path
        self.label = label
        self._supervisor = supervisor
        self._emit = emit
        self._read_only = read_only
        self._holds = holds.Holds(path)
        self._user = ("", "")  # The list of the run that was last in the way, and the output that it uses.
        self._has_locks = True
        self._keeps_builds_out = False
        self._unguarded: dict[str, object] = {}  # Where there are no locks, the stamp of each output in use.
        try:
            if not read_only:
                os.makedirs(os.path.join(path, STATE_DIR), exist_ok=True)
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
            fcntl.flock(self._using, fcntl.LOCK_SH)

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

    def may_write(self, outputs: Sequence[str]) -> bool:
        """Under the lock: whether no other run holds any of these."""
        user = self._holds.find_user(outputs) if outputs else None
        if user:
            self._user = user
        return not user

    def release_and_wait(self) -> None:
        """Give up what this run holds, and wait for the run that `may_write` found in the way."""
        self._holds.release()
        self._keeps_builds_out = False
        fcntl.flock(self._building, fcntl.LOCK_UN)
        user, output = self._user
        who = f"another run ({holds.describe(user)})"
        what = shown(os.path.join(self.path, output))
        if holds.is_of_ancestor(user):
            raise MachineError(
                f"{what} must be rebuilt, but the run that started this one is using it; give each its own --build-dir"
            )
        self._emit(Notice(f"waiting to rebuild {what}, which {who} is using; --build-dir avoids this", lasting=True))
        while holds.is_live(user):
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
