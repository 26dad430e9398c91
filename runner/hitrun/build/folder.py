"""The locks that let many runs share a build folder."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hitrun import platforms
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, shown, try_lock
from hitrun.model.events import Emit, Notice
from hitrun.process.supervisor import Supervisor


class BuildFolder:
    def __init__(self, path: str, label: str, supervisor: Supervisor, emit: Emit, *, read_only: bool) -> None:
        self.path = path
        self.label = label
        self._supervisor = supervisor
        self._emit = emit
        self._read_only = read_only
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
        with self.locked():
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
        fcntl.flock(self._using, fcntl.LOCK_SH)

    @contextmanager
    def locked(self) -> Iterator[int]:
        mode = fcntl.LOCK_SH if self._read_only else fcntl.LOCK_EX
        waits = 0
        while not try_lock(self._building, mode):
            if (waits := waits + 1) == 20:
                self._emit(Notice(f"waiting for another build in {shown(self.path)}"))
            self._supervisor.sleep(0.025)
        try:
            yield self._building
        finally:
            fcntl.flock(self._building, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._building)
        os.close(self._using)
