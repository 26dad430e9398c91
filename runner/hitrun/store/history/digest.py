"""A run, boiled down to what the history keeps of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from statistics import median

from msgspec import Struct

from hitrun.model.ids import part_opening
from hitrun.model.past import RunName
from hitrun.model.results import CaseResult, Host, RunInfo
from hitrun.store import places
from hitrun.store.history import changes
from hitrun.store.results_file import is_of_device


class MachineKind(Struct, frozen=True, order=True):
    """Only results of one kind are compared."""

    platform: str
    variant: str
    arch: str  # Empty for a run that needed no device, which is compared with those of any.

    def __str__(self) -> str:
        return " ".join(filter(None, (self.platform, self.arch, self.variant)))


class SeriesKey(Struct, frozen=True, order=True):
    case: str
    name: str
    unit: str


class Outcome(Struct, gc=False):
    """Of a case, with all its repeats."""

    test: str
    program: str
    is_fault: bool  # Of a build, a device or the run: it is there only when something is wrong.
    whole: str = ""  # The CTest test that was split into this case and others.
    opening: str = ""  # How the ids would start of the cases that it may be split into in other runs.
    node: str = ""  # How its id ends.
    letters: str = ""
    seconds: float = 0.0
    ids: list[str] = []  # Of its results.

    @property
    def letter(self) -> str:
        return changes.of_repeats(self.letters) if self.letters[1:] else self.letters


class DeviceUse(Struct):
    host: str
    pci: str
    uuid: str
    tries: int = 0
    failed: list[str] = []  # The case of each failed try.
    retired: bool = False


class Results(Struct):
    """A run's, on one kind of machine."""

    outcomes: dict[str, Outcome] = {}
    values: dict[SeriesKey, list[tuple[bool, float]]] = {}  # Of each repeat, with whether it failed.
    devices: dict[tuple[str, str, str], DeviceUse] = {}

    def value(self, key: SeriesKey) -> float:
        """That of a repeat that failed, or else the median."""
        values = self.values[key]
        return next((value for fails, value in values if fails), median([value for _, value in values]))

    def drop_unless_failed(self, ids: set[str]) -> None:
        """For cases with a repeat that did not end, which might have failed."""
        dropped = {each for each in ids & self.outcomes.keys() if self.outcomes[each].letter in "pxs"}
        self.outcomes = {each: outcome for each, outcome in self.outcomes.items() if each not in dropped}
        self.values = {key: values for key, values in self.values.items() if key.case not in dropped}


def arch_of(hosts: Iterable[Host]) -> str:
    inventories = (host.inventory for host in hosts if host.inventory)
    return ",".join(sorted({device.processor for inventory in inventories for device in inventory.devices}))


class Digest:
    def __init__(self, run: RunInfo, cases: Iterable[CaseResult], cause_of: Callable[[CaseResult], str]) -> None:
        self.run = run
        self.causes: dict[str, str] = {}  # A fingerprint, by the id of each result that fails.
        self.name = RunName(run.id, run.started, run.commit)
        self.sources = run.parts or [self.name.id]
        self.by_kind: dict[MachineKind, Results] = {}
        self.kind = MachineKind(run.platform_label, run.variant, arch_of(run.hosts))
        with_devices = (host for host in run.hosts if host.inventory)
        self._kinds = {
            host.name: MachineKind(run.platform_label, run.variant, arch_of([host])) for host in with_devices
        }
        unfinished: dict[MachineKind, set[str]] = {}
        for case in cases:
            # One that did not end says nothing of its test.
            if case.unfinished:
                unfinished.setdefault(self.kind_of(case), set()).add(case.id_without_repeat(run))
            else:
                self._take(case)
                if case.fails:
                    self.causes[case.id] = cause_of(case)
        for kind, ids in unfinished.items():
            self.by_kind.get(kind, Results()).drop_unless_failed(ids)

    @property
    def size(self) -> int:
        return sum(len(results.outcomes) for results in self.by_kind.values())

    @property
    def whole_paths(self) -> list[str] | None:
        """What it was given, if it ran all of that."""
        return None if self.run.shard or self.run.ending else self.run.paths

    def causes_by_case(self) -> dict[str, list[str]]:
        """The repeats of a case may have several."""
        outcomes = (item for results in self.by_kind.values() for item in results.outcomes.items())
        return {
            case_id: sorted({self.causes[each] for each in outcome.ids if each in self.causes})
            for case_id, outcome in outcomes
            if outcome.letter in changes.FAILURES
        }

    def kind_of(self, case: CaseResult) -> MachineKind:
        return self._kinds.get(case.host, self.kind)

    def _take(self, case: CaseResult) -> None:
        case_id, kind = case.id_without_repeat(self.run), self.kind_of(case)
        if kind not in self.by_kind:
            self.by_kind[kind] = Results()
        results = self.by_kind[kind]
        is_fault = case.is_problem or case.is_build
        node = case_id.removeprefix(case.base_id)
        opening = part_opening(case.base_id) if case.base_id != case.test_id and not case.whole else ""
        new = Outcome(case.test_id, case.program, is_fault, case.whole and case.whole + node, opening, node)
        outcome = results.outcomes.setdefault(case_id, new)
        outcome.ids.append(case.id)
        outcome.letters += changes.letter_of(case)
        outcome.seconds += (case.duration - outcome.seconds) / len(outcome.letters)
        for name, metric in case.metrics.items():
            results.values.setdefault(SeriesKey(case_id, name, metric.unit), []).append((case.fails, metric.value))
        if is_of_device(case):
            for use in self._uses(case, results):
                use.retired = True
        elif (case.held or case.devices or case.tries) and not case.is_problem:
            for attempt in (*case.tries, case):
                for use in self._uses(attempt, results, case.host):
                    use.tries += 1
                    if attempt.fails:
                        use.failed.append(case_id)

    def _uses(self, attempt: CaseResult, results: Results, host: str = "") -> Iterator[DeviceUse]:
        attempt.host = attempt.host or host
        name = attempt.host or (self.run.hosts[0].name if self.run.hosts else "")
        held = places.devices_of(attempt, attempt.held, self.run) if attempt.held else ()
        for device in attempt.devices or held:
            key = (name, device.pci.lower(), device.uuid)
            if key not in results.devices:
                results.devices[key] = DeviceUse(*key)
            yield results.devices[key]
