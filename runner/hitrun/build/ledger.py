"""What each step last read and wrote, to tell whether it is still current.

Ninja's own test is "is an input newer?", which misses a source that an older file replaced, and its depfile parser
cannot read every path. So inputs are compared here, for any change, and Ninja is given the steps that are out of date.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from hitrun.files import STATE_DIR, digest, read_state, remove, write_atomically

STEPS_DIR = os.path.join(STATE_DIR, "steps")
_SHARED_BY_MOST_STEPS = ("/usr/", "/opt/", "/lib")


def state_of(path: str) -> tuple[int, ...] | None:
    """With the inode, because a link may be pointed at another file of the same size and times."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class Entry(Struct, frozen=True):
    signature: str = field(name="recipe")  # Empty if it is not known for sure what the step read.
    # The system's headers, then the rest; NUL-separated. Most steps share the first, so it is checked once.
    files: tuple[str, str]
    stamps: tuple[str, ...]

    @property
    def paths(self) -> list[str]:
        return [path for group in self.files for path in group.split("\0") if path]


class Ledger:
    def __init__(self, build_dir: str) -> None:
        self._build_dir = build_dir
        self._entries: dict[str, Entry | None] = {}
        self._stamps: dict[str, str] = {}
        self._system_states: dict[str, tuple[int, ...] | None] = {}

    def _path(self, key: str) -> str:
        return f"{self._build_dir}/{STEPS_DIR}/{key}.json"

    def _stamp_of(self, group: str) -> str:
        if group not in self._stamps:
            self._stamps[group] = digest(*map(self._state_of, filter(None, group.split("\0"))))
        return self._stamps[group]

    def _state_of(self, path: str) -> tuple[int, ...] | None:
        if not path.startswith(_SHARED_BY_MOST_STEPS):
            return state_of(path if path.startswith("/") else f"{self._build_dir}/{path}")
        if path not in self._system_states:
            self._system_states[path] = state_of(path)
        return self._system_states[path]

    def entry(self, key: str) -> Entry | None:
        if key not in self._entries:
            self._entries[key] = read_state(self._path(key), Entry)
        return self._entries[key]

    def is_current(self, key: str, signature: str) -> bool:
        entry = self.entry(key)
        return (
            entry is not None
            and entry.signature == signature
            and entry.stamps == tuple(map(self._stamp_of, entry.files))
        )

    def is_unchanged(self, key: str) -> bool:
        """Whether the files of a step are as it left them. Its command may have changed."""
        entry = self.entry(key)
        return bool(entry and entry.signature and self.is_current(key, entry.signature))

    def forget(self, key: str) -> None:
        self._entries[key] = None
        remove(self._path(key))

    def files_changed(self) -> None:
        self._stamps.clear()
        self._system_states.clear()

    def record(self, key: str, signature: str, paths: Iterable[str]) -> None:
        """`paths` are the inputs and outputs, absolute or from the build folder."""
        unique = sorted(set(paths))
        system = "\0".join(path for path in unique if path.startswith(_SHARED_BY_MOST_STEPS))
        own = "\0".join(path for path in unique if not path.startswith(_SHARED_BY_MOST_STEPS))
        self._stamps.pop(own, None)
        entry = self._entries[key] = Entry(signature, (system, own), (self._stamp_of(system), self._stamp_of(own)))
        write_atomically(self._path(key), msgspec.json.encode(entry))
