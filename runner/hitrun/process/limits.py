"""The limit on open files: high for hitrun, and as the user had it for what hitrun starts."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
from collections.abc import Iterator

from hitrun.errors import MachineError

# Under a lower limit, ordinary programs do not even load.
_LEAST_FOR_A_PROGRAM = 32
# For what hitrun opens briefly: a starting command's ends of its pipes, a module, a report, a file of /proc.
_SPARE = 12


class ShortageError(MachineError):
    """It ends the run, and is no case's error."""


class OpenFiles:
    def __init__(self) -> None:
        self._users, self._most = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._now = self._users

    def _set(self, limit: int) -> None:
        if limit != self._now:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, self._most))
            self._now = limit

    def lift(self) -> None:
        self._set(self._most)

    def lower_for_program(self, passed_descriptors: int) -> None:
        self._set(min(self._most, max(self._users, _LEAST_FOR_A_PROGRAM + passed_descriptors)))

    def restore(self) -> None:
        self._set(self._users)

    def free(self) -> int:
        return self._most - len(os.listdir("/proc/self/fd")) - _SPARE


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    """For a signal handler, which may run while the limit is that of a starting program."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def raise_if_shortage(error: OSError) -> None:
    """What the runner or its machine lacks is no test's fault."""
    way_out = {
        errno.EMFILE: "raise the hard limit on open files (ulimit -Hn), or lower -j",
        errno.ENFILE: "raise the machine's limit on open files (fs.file-max), or lower -j",
        errno.EAGAIN: "raise the limit on processes (ulimit -u, or the cgroup's pids.max), or lower -j",
        errno.ENOMEM: "free some memory, raise its limit (ulimit -v), or lower -j",
    }.get(error.errno or 0)
    if way_out:
        raise ShortageError(f"cannot start another process: {error.strerror}; {way_out}") from None
