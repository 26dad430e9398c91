"""The locks that let many runs share a build folder."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, shown, try_lock
from hitrun.process.supervisor import Supervisor
from hitrun.results.events import Emit, Notice


class BuildFolder:
    def __init__(self, path: str, flavour: str, supervisor: Supervisor, emit: Emit, *, read_only: bool) -> None:
        self.path = path
        self.flavour = flavour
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
                raise MachineError(f"--no-build: {self._describe_absence(flavour)}") from None
            raise MachineError(f"the build folder {shown(path)} is not writable: {error.strerror}") from None
        with self.locked():
            self._claim(flavour)

    def _describe_absence(self, flavour: str) -> str:
        parent = os.path.dirname(self.path)
        flavours = ("amd", "nvidia", "sim-amd", "sim-nvidia")
        others = [name for name in flavours if os.path.isdir(os.path.join(parent, name, STATE_DIR))]
        hint = f"; the build beside it is for {', '.join(others)}" if others else "; run `hitrun build` first"
        return f"there is no build for {flavour} in {shown(self.path)}{hint}"

    def _claim(self, flavour: str) -> None:
        """Runs for one platform share the folder. One for another would replace their programs under them."""
        holder = os.pread(self._using, 64, 0).decode(errors="replace")
        if holder != flavour and self._read_only:
            raise MachineError(f"--no-build: {shown(self.path)} was built for {holder}, and this run is on {flavour}")
        if holder != flavour:
            if not try_lock(self._using):
                raise MachineError(f"the build folder {shown(self.path)} is in use by a run on {holder}")
            os.ftruncate(self._using, 0)
            os.pwrite(self._using, flavour.encode(), 0)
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
