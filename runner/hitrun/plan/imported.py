"""A test of a CTest folder, as its properties describe it."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct


class OutputPattern(Struct, frozen=True):
    text: str  # In CMake's dialect.
    python: str | None  # For bytes, as Latin-1. None if CMake cannot compile it, and so never finds it.


class Requirement(Struct, frozen=True):
    kind: str
    slots: int


class Imported(Struct, frozen=True):
    command: tuple[str, ...]  # Empty if CTest did not find its program.
    folder: str
    location: str = ""
    variables: Mapping[str, str | None] = {}
    changes: tuple[tuple[str, str, str], ...] = ()  # To variables: the name, the operation and its text.
    timeout: float | None = None
    default_timeout: float | None = None  # The folder's.
    config: str = ""
    will_fail: bool = False
    skip_code: int | None = None
    pass_patterns: tuple[OutputPattern, ...] = ()
    fail_patterns: tuple[OutputPattern, ...] = ()
    skip_patterns: tuple[OutputPattern, ...] = ()
    required_files: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()
    is_serial: bool = False
    processors: int = 1
    groups: tuple[tuple[Requirement, ...], ...] = ()
    other_ids: Mapping[str, tuple[str, ...]] = {}  # By kind, of resources that are not GPUs.
    generated_file: str = ""  # The resource file that it writes.
    awaits_pool: bool = False  # A test of its folder writes one.
    fault: str = ""  # Why hitrun cannot give it CTest's verdict.
    # The rest name other cases of its folder.
    after: tuple[str, ...] = ()  # They end before it starts, if they are selected.
    depends: tuple[str, ...] = ()  # They must be in its shard, though no fixture brings them there.
    setups: tuple[str, ...] = ()  # Those of them that must not fail.
    cleanups: tuple[str, ...] = ()
    cleans_up_after: tuple[str, ...] = ()  # If one of these has started, it runs even when the run is stopped.
    is_fixture: bool = False
    is_hook: bool = False  # It is no test, but a command that CTest runs before or after them all.
    has_followers: bool = False

    @property
    def patterns(self) -> tuple[OutputPattern, ...]:
        return (*self.pass_patterns, *self.fail_patterns, *self.skip_patterns)
