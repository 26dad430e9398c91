"""What tells whose a process is after it has left its session and lost its parent.

Each command has a number, which no other run's has. Its processes inherit that in a variable, and in the soft limit on
file locks. Linux does not enforce that limit, and a daemon that clears its environment and closes every file keeps it.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource

OWNER_VARIABLE = "HITRUN_OWNER"
_RLIMIT_LOCKS = 10
_COMMAND_BITS = 28
_RUN_BITS = 34

FileId = tuple[int, int]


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


def file_id(file: int | str) -> FileId | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def open_files(pid: int) -> dict[int, FileId]:
    """By descriptor."""
    try:
        names = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return {}
    return {int(name): found for name in names if (found := file_id(f"/proc/{pid}/fd/{name}"))}
