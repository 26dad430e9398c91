"""What a run found. These types are the format of `results.json` and of the journal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from hitrun.errors import EXIT_ALL_SKIPPED, EXIT_FAILED, EXIT_PASSED
from hitrun.platforms.inventory import Inventory

FORMAT_VERSION = 1

Status = Literal["passed", "flaky", "failed", "error", "skipped", "xfailed"]
STATUSES: tuple[Status, ...] = ("passed", "flaky", "failed", "error", "skipped", "xfailed")
FAILING = ("failed", "error")


class Unmet(Struct, frozen=True):
    what: str
    expected: str
    actual: str

    def __str__(self) -> str:
        return f"{self.what}: expected {self.expected}, actual {self.actual}"


class Metric(Struct, frozen=True):
    value: float
    unit: str = ""


class CaseResult(Struct, omit_defaults=True, gc=False):
    id: str
    name: str
    spec: str
    status: Status
    duration: float
    test: str = ""  # The id of the test, where that is not the case's own.
    order: tuple[int, int] = (0, 0)  # The test's place in the whole selection, and the case's in the test.
    location: str = ""
    tags: tuple[str, ...] = ()
    message: str = ""
    unmet: tuple[Unmet, ...] = ()
    warnings: tuple[str, ...] = ()
    metrics: dict[str, Metric] = {}
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}  # What hitrun and the spec set; never what was inherited.
    exit_code: int | None = None  # Negative for a signal.
    stdout: str = ""
    stderr: str = ""
    log: str = ""
    rerun: str = ""
    started: float = 0.0  # Seconds since the epoch.
    held: tuple[int, ...] = ()
    host: str = ""  # Set by a merge.
    unfinished: bool = False
    survivors: tuple[str, ...] = ()  # Its processes that SIGKILL did not end.
    tries: tuple[CaseResult, ...] = ()  # Earlier tries, which failed.

    @property
    def fails(self) -> bool:
        return self.status in FAILING

    @property
    def test_id(self) -> str:
        return self.test or self.id

    @property
    def reasons(self) -> list[str]:
        return [*filter(None, [self.message]), *map(str, self.unmet)]


class Shard(Struct, frozen=True):
    index: int
    count: int
    split: str  # A digest of which test went to which shard. The shards of one run agree on it.


class Host(Struct, omit_defaults=True):
    name: str
    inventory: Inventory | None = None
    compiler: str = ""


class RunInfo(Struct):
    platform: str
    simulated: str = ""  # What `--sim` was given; empty on hardware.
    hosts: list[Host] = []
    started: float = 0.0
    duration: float = 0.0
    shard: Shard | None = None
    by_node: bool = False
    ending: str = ""  # Why the run ended before its cases did.
    notes: list[str] = []

    @property
    def flavour(self) -> str:
        return f"sim-{self.platform}" if self.simulated else self.platform


class Report(Struct):
    version: int
    hitrun: str
    run: RunInfo
    summary: dict[str, int]
    cases: list[CaseResult]


def grouped(cases: Iterable[CaseResult], key: Callable[[CaseResult], str]) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return groups


def count_statuses(cases: Iterable[CaseResult]) -> dict[str, int]:
    counts = Counter(case.status for case in cases)
    return {status: counts[status] for status in STATUSES}


def exit_code_for(summary: dict[str, int]) -> int:
    if any(summary[status] for status in FAILING):
        return EXIT_FAILED
    return EXIT_PASSED if sum(summary.values()) > summary["skipped"] else EXIT_ALL_SKIPPED


def problem(spec: str, name: str, message: str) -> CaseResult:
    """An error that belongs to no test, such as a missing shard."""
    return CaseResult(f"{spec}::{name}", name, spec, "error", 0.0, order=(1 << 30, 0), message=message)
