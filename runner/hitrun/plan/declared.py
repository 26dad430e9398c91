"""What a source of cases may declare of a case, beyond the keys of its test. Each default declares nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

Pool = dict[str, dict[str, int]]  # A resource file: the slots, by kind and id.


class Command(Struct, frozen=True):
    """The command of a case that does not run its test's program."""

    words: tuple[str, ...]  # Empty if the source did not find the program.
    folder: str
    if_missing: str = ""  # The error for a program that is still not found when the case is to start.
    variables: Mapping[str, str | None] = {}
    changes: tuple[tuple[str, str, str], ...] = ()  # To variables: the name, the operation and its text.
    timeout: float | None = None
    default_timeout: float | None = None  # It holds if the test has none either.
    skip_codes: tuple[int, ...] = ()
    required_files: tuple[str, ...] = ()


class Pattern(Protocol):
    """A pattern that is searched for in the whole output, with stderr merged into stdout."""

    @property
    def name(self) -> str:
        """What its user calls this use of a pattern."""

    @property
    def text(self) -> str: ...

    @property
    def warning(self) -> str: ...

    def is_found(self, output: bytes) -> bool: ...


class Criteria(Struct, frozen=True):
    """What decides a verdict, besides the test's `expect`."""

    passing: tuple[Pattern, ...] = ()  # One of them must be found, and then the exit code does not count.
    failing: tuple[Pattern, ...] = ()
    skipping: tuple[Pattern, ...] = ()
    must_fail: str = ""  # The name of the setting that turns the verdict around.
    author: str = "its exit code"  # Messages name it where hitrun is stricter.

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return (*self.passing, *self.failing, *self.skipping)


class Links(Struct, frozen=True):
    """How a case stands to the other cases of its source, which are given by name."""

    after: tuple[str, ...] = ()  # They end before it starts, if they are selected.
    depends: tuple[str, ...] = ()  # They must be in its shard, though no fixture brings them there.
    setups: tuple[str, ...] = ()  # Selecting it selects these, and it runs only if they pass.
    cleanups: tuple[str, ...] = ()  # Selecting it selects these too.
    cleans_up_after: tuple[str, ...] = ()  # If one of these has started, it runs even when the run is stopped.
    is_fixture: bool = False  # It is a set-up or a clean-up.
    is_hook: bool = False  # It is no test, and has a result only if it fails.
    has_followers: bool = False
    is_awaited: bool = False  # Another case comes after it, and uses nothing that it leaves running.
    shares_folder: bool = False  # The cases may use each other's files, so its repeats run in turn.


class Requirement(Struct, frozen=True):
    kind: str
    slots: int


class Resources(Struct, frozen=True):
    locks: tuple[str, ...] = ()
    is_serial: bool = False
    processors: int = 1
    cost: float = 0.0  # One at a time, the costliest cases run first.
    groups: tuple[tuple[Requirement, ...], ...] = ()
    other_ids: Mapping[str, tuple[str, ...]] = {}  # Those that it was given of resources that are not GPUs, by kind.
    pool: Pool | None = None  # The resource file that is there from the start.
    pool_file: str = ""  # The resource file that it writes.
    awaits_pool: bool = False  # Another case writes the resource file that its groups are taken from.


class Declared(Struct, frozen=True):
    command: Command | None = None
    criteria: Criteria = Criteria()
    links: Links = Links()
    resources: Resources = Resources()
    location: str = ""  # Where the project declares the case.
    error: str = ""  # Why it cannot run as declared.
    is_stand_in: bool = False  # For the cases of a program that is not built, which the list therefore lacks.
