"""What a run found. These types are the format of `results.json` and of the journal."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from hitrun import platforms
from hitrun.errors import EXIT_ALL_SKIPPED, EXIT_FAILED, EXIT_PASSED
from hitrun.kinds import Kind
from hitrun.model.ids import node_suffix
from hitrun.model.past import Past
from hitrun.platforms.inventory import Inventory

FORMAT_VERSION = 1

Status = Literal["passed", "flaky", "failed", "error", "skipped", "xfailed"]
STATUSES: tuple[Status, ...] = ("passed", "flaky", "failed", "error", "skipped", "xfailed")
FAILING: tuple[Status, ...] = ("failed", "error")
Change = Literal["new_failure", "known_failure", "fixed", "newly_skipped"]
Moment = Annotated[float, Meta(ge=0, lt=1e11)]  # Seconds since the epoch, that a calendar can show.
# Results that belong to no test come after those that do.
BUILD_ORDER = 1 << 29
_PROBLEM_ORDER = 1 << 30


class Unmet(Struct, frozen=True, omit_defaults=True):
    what: str
    expected: str  # Empty if `what` and `actual` make a sentence by themselves.
    actual: str
    pci: str = ""  # The address of the device that it is about, if it is about one.
    metric: str = ""  # Likewise, the name of the metric.
    reading: str = ""  # Likewise, the name of the health reading.

    def __str__(self) -> str:
        if not self.expected:
            return f"{self.what} {self.actual}"
        return f"{self.what}: expected {self.expected}, actual {self.actual}"


class Metric(Struct, frozen=True):
    value: float
    unit: str = ""


class UsedDevice(Struct, frozen=True, omit_defaults=True):
    """A device on which a case ran."""

    ordinal: int  # In its run.
    pci: str
    uuid: str
    health: tuple[str, ...] = ()  # Readings that changed or are bad, and Xid events, in words.
    symptom: str = ""  # The first of those that points to the card, and not to the program or an unread driver.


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
    folder: str = ""  # Where a failure ran, unless that was a fresh, empty folder.
    environment: dict[str, str] = {}  # What hitrun and the spec set; never what was inherited.
    exit_code: int | None = None  # Negative for a signal.
    stdout: str = ""
    stderr: str = ""
    log: str = ""
    rerun: str = ""
    started: float = 0.0  # Seconds since the epoch.
    held: tuple[int, ...] = ()
    devices: tuple[UsedDevice, ...] = ()  # Of a failure, and where a merge has renumbered the devices.
    host: str = ""  # Set by a merge.
    has_findings: bool = False  # A sanitizer's, which are in the message.
    unfinished: bool = False
    survivors: tuple[str, ...] = ()  # Its processes that SIGKILL did not end.
    tries: "tuple[CaseResult, ...]" = ()  # Earlier tries, which failed.
    base: str = ""  # The id without its repeat and node, where it has one of them.
    program: str = ""  # The id of the program that listed it, where that is not the test's.
    whole: str = ""  # The id of the CTest test that was split into this case and others.
    source: str = ""  # Where a project adds this CTest test.
    shared: bool = False  # Several shards may have it.
    masked: bool = False  # Its own mask chose its devices.
    batched: bool = False  # It ran in one process with other cases.
    beside: tuple[str, ...] = ()  # Some of what else ran on its devices meanwhile.
    opens_batch: bool = False  # On a shared GPU, so its time includes a wait for its context.
    crowded: bool = False  # It passes alone, and failed beside others.
    gpu_memory: int = 0  # The most bytes that its process was seen to hold on one device.
    gpu_used: bool | None = None  # Whether its process had a GPU context. None where the machine cannot tell.
    disturbed: bool = False  # It passes alone, and fails behind certain others.
    used_by: str = ""  # For a fixture's failure: a case that `--last-failed` runs to try the fixture again.
    change: Change | None = None  # Against the history file.
    kind: Kind | None = None  # Of a failure or an error.
    within_unchecked: bool = False  # A metric had no earlier pass for its `within`.
    at_fault: tuple[str, ...] = ()  # Of a finding of `diagnose`: the PCI address of a device, or of each end of a link.

    @property
    def fails(self) -> bool:
        return self.status in FAILING

    @property
    def test_id(self) -> str:
        return self.test or self.id

    @property
    def base_id(self) -> str:
        return self.base or self.id

    @property
    def never_started(self) -> bool:
        return self.unfinished and not self.command

    @property
    def is_build(self) -> bool:
        return self.order[0] == BUILD_ORDER

    @property
    def is_problem(self) -> bool:
        return self.order[0] == _PROBLEM_ORDER

    @property
    def reasons(self) -> list[str]:
        return [*filter(None, [self.message]), *map(str, self.unmet)]

    def id_without_repeat(self, run: "RunInfo") -> str:
        return self.base_id + node_suffix(self.host if run.by_node else "")

    def on_node(self, node: str) -> "CaseResult":
        suffix = node_suffix(node)
        tries = tuple(structs.replace(each, host=node) for each in self.tries)
        ids = {"id": self.id + suffix, "name": self.name + suffix, "test": self.test_id, "base": self.base_id}
        return structs.replace(self, **ids, host=node, tries=tries)


class Shard(Struct, frozen=True, omit_defaults=True):
    index: int
    count: int
    split: str  # A digest of which test went to which shard. The shards of one run agree on it.
    basis: str = ""  # Likewise, of the specs' text and of the options that select cases.
    case_split: str = ""  # Likewise, of which of the programs' cases went to which shard.


class Host(Struct, omit_defaults=True):
    name: str
    inventory: Inventory | None = None
    compiler: str = ""


class RunInfo(Struct):
    platform: str
    simulated: str = ""  # What `--sim` was given; empty on hardware.
    hosts: list[Host] = []
    started: Moment = 0.0
    duration: float = 0.0
    shard: Shard | None = None
    by_node: bool = False
    ending: str = ""  # Why the run ended before its cases did.
    notes: list[str] = []
    history_notes: list[str] = []  # Those of the notes that came from the comparison with a history file.
    # None if the run takes each of its tests whole. Otherwise the tests and programs that it does take whole.
    narrowed_to: list[str] | None = None
    variant: str = ""  # Its CTest configuration and preset, and its sanitizer.
    id: str = ""
    commit: str = ""
    repeat: int = 1
    parts: list[str] = []  # The ids of the runs that were merged into it.
    paths: list[str] | None = None  # What it was given, if it takes all of that, or a shard of all.
    is_diagnosis: bool = False  # `hitrun diagnose` made it.
    compared: bool = False  # With a history file.
    vanished: list[str] | None = None  # None if there was no whole run to compare it with.

    @property
    def platform_label(self) -> str:
        return platforms.label(self.platform, simulated=bool(self.simulated))


class Stored(Struct, frozen=True, eq=False, gc=False):
    """What stays in memory of a result that is on disk."""

    spec: str
    status: Status
    duration: float
    order: tuple[int, int]
    unfinished: bool
    offset: int
    size: int


class Report:
    """A run's results, in order. Each is read from the journal when it is asked for."""

    def __init__(
        self,
        run: RunInfo,
        entries: Iterable[Stored],
        read: Callable[[Stored], CaseResult],
        store: Callable[[Iterable[CaseResult]], Iterable[Stored]],
    ) -> None:
        """`store` writes further results to the journal, and gives all the entries that it then has."""
        self.run = run
        self.read = read
        self.past: Past | None = None
        self._store = store
        self._take(entries)

    def _take(self, entries: Iterable[Stored]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.order)
        self.summary = count_statuses(self.entries)

    def amended(self, amend: Callable[[CaseResult], CaseResult]) -> "Report":
        """The same report, with each result passed through `amend` as it is read. That must keep its status."""
        return Report(self.run, self.entries, lambda entry: amend(self.read(entry)), self._store)

    def cases(self, *statuses: Status) -> Iterator[CaseResult]:
        """All of them, or those with one of these statuses."""
        return (self.read(entry) for entry in self.entries if not statuses or entry.status in statuses)

    def extend(self, errors: Iterable[CaseResult]) -> None:
        """With errors that belong to no test."""
        self._take(self._store(errors))

    @property
    def exit_code(self) -> int:
        if self.run.shard and not self.entries:  # A shard of a selection that has no case is refused.
            return EXIT_PASSED
        return exit_code_for(self.summary, self.cases("passed", "flaky", "xfailed"))

    def by_spec(self) -> dict[str, list[Stored]]:
        groups: dict[str, list[Stored]] = {}
        for entry in self.entries:
            groups.setdefault(entry.spec, []).append(entry)
        return groups


def new_run_id(started: float, unique: str = "") -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(started))}-{unique[:8] or os.urandom(4).hex()}"


def used_devices(inventory: Inventory, ordinals: Iterable[int]) -> tuple[UsedDevice, ...]:
    return tuple(UsedDevice(each, inventory.devices[each].pci, inventory.devices[each].uuid) for each in ordinals)


def count_statuses(entries: Iterable[Stored | CaseResult]) -> dict[str, int]:
    counts = Counter(entry.status for entry in entries)
    return {status: counts[status] for status in STATUSES}


def exit_code_for(summary: dict[str, int], cases: Iterable[CaseResult]) -> int:
    """`cases` may leave out the skipped ones. It is read only as far as needed."""
    if any(summary[status] for status in FAILING):
        return EXIT_FAILED
    if summary["skipped"]:
        # CTest's set-up and clean-up tests are shared. Beside nothing but skips they show nothing.
        has_run = any(case.status != "skipped" and not case.shared for case in cases)
    else:
        has_run = any(summary.values())
    return EXIT_PASSED if has_run else EXIT_ALL_SKIPPED


def problem(name: str, message: str, kind: Kind = Kind.OTHER) -> CaseResult:
    """An error that belongs to no test, such as a missing shard."""
    order = (_PROBLEM_ORDER, 0)
    return CaseResult(f"hitrun::{name}", name, "hitrun", "error", 0.0, order=order, message=message, kind=kind)
