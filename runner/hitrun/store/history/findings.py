"""What `hitrun history` finds. These types are the format of its JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from hitrun.model.ids import part_opening
from hitrun.model.past import RunName
from hitrun.store.history import changes
from hitrun.store.history.table import StoredCase, Table

_NODE = re.compile(r"\[node=[^]]*]$")


class Unwell(Struct, frozen=True):
    """A failing or flaky case."""

    id: str
    runs: int  # In which it was not skipped.
    bad_runs: int
    rate: float
    first_bad_run: RunName
    last_good_run: RunName | None  # The last pass before that.


class Slower(Struct, frozen=True):
    id: str
    before: float
    now: float
    runs: int


class Drifting(Struct, frozen=True):
    id: str
    metric: str
    unit: str
    before: float
    now: float
    runs: int


class DeviceRecord(Struct):
    host: str
    pci: str
    uuid: str
    tries: int = 0
    failures: int = 0
    retirements: int = 0


class Findings(Struct, frozen=True):
    platform: str
    arch: str
    variant: str
    runs: list[RunName]
    failing: list[Unwell]
    flaky: list[Unwell]
    slower: list[Slower]
    drifting: list[Drifting]
    devices: list[DeviceRecord]


def find(table: Table, is_chosen: Callable[[str], bool]) -> Findings:
    whole_runs: dict[tuple[str, ...], list[int]] = {}
    for place, row in enumerate(table.rows):
        if row.paths:
            whole_runs.setdefault(tuple(row.paths), []).append(place)
    chosen = (case for case in table.cases.values() if is_chosen(case.id))
    cases = {case.id: case for case in chosen if _still_exists(case, table.record(case.id), whole_runs)}
    records, kind = _records(table, cases), table.kind
    return Findings(
        kind.platform,
        kind.arch,
        kind.variant,
        list(dict.fromkeys(row.run for row in table.rows)),
        sorted(_failing(table, records), key=lambda each: -each.first_bad_run.started),
        sorted(_flaky(table, records), key=lambda each: -each.rate),
        sorted(_slower(table, cases), key=lambda each: each.before - each.now),
        list(_drifting(table, cases)),
        _devices(table, is_chosen),
    )


def _records(table: Table, ids: Iterable[str]) -> dict[str, str]:
    """As a run's comparison sees them. The file keeps only ids, so those must show which tests were split."""
    parts: dict[str, list[str]] = {}
    for case in table.cases.values():
        base = _NODE.sub("", case.id)
        if base != case.test:
            parts[case.id] = table.parts(part_opening(base), case.id.removeprefix(base))
    wholes = {part: whole for whole, own in parts.items() for part in own}
    return {each: table.joined_record(each, wholes.get(each, ""), parts.get(each, ())) for each in ids}


def _still_exists(case: StoredCase, record: str, whole_runs: dict[tuple[str, ...], list[int]]) -> bool:
    seen_until = len(record.rstrip(changes.ABSENT))
    if case.is_fault or not seen_until:
        return seen_until == len(record)
    later = (places for places in whole_runs.values() if places[-1] >= seen_until)
    return not any(record[place] != changes.ABSENT for places in later for place in places)


def _unwell(table: Table, case_id: str, record: str, first: int, bad: str) -> Unwell:
    runs = len(record) - sum(map(record.count, changes.NOT_RUN))
    bad_runs, good = sum(map(record.count, bad)), record.rfind("p", 0, first)
    last_good = table.rows[good].run if good >= 0 else None
    return Unwell(case_id, runs, bad_runs, bad_runs / runs, table.rows[first].run, last_good)


def _failing(table: Table, records: dict[str, str]) -> Iterator[Unwell]:
    for case_id, own in records.items():
        record = own.replace(changes.ABSENT, "p") if table.cases[case_id].is_fault else own
        if (first := changes.failing_since(record)) is not None:
            yield _unwell(table, case_id, record, first, changes.FAILURES)


def _flaky(table: Table, records: dict[str, str]) -> Iterator[Unwell]:
    for case_id, record in records.items():
        if changes.is_flaky(record):
            first = min(record.index(letter) for letter in changes.FLAKES if letter in record)
            yield _unwell(table, case_id, record, first, changes.FLAKES)


def _slower(table: Table, cases: dict[str, StoredCase]) -> Iterator[Slower]:
    for case in cases.values():
        if shift := changes.slowdown(table.last_seconds(case, changes.WINDOW)):
            yield Slower(case.id, shift.before, shift.now, shift.runs)


def _drifting(table: Table, cases: dict[str, StoredCase]) -> Iterator[Drifting]:
    for key in table.series:
        points = table.last_points(key, changes.WINDOW) if key.case in cases else []
        if shift := changes.drift([point.value for point in points]):
            yield Drifting(key.case, key.name, key.unit, shift.before, shift.now, shift.runs)


def _devices(table: Table, is_chosen: Callable[[str], bool]) -> list[DeviceRecord]:
    records: dict[tuple[str, str, str], DeviceRecord] = {}
    for uses in table.devices:
        for use in uses:
            key = (use.host, use.pci, use.uuid)
            record = records.setdefault(key, DeviceRecord(*key))
            record.tries += use.tries
            record.failures += sum(map(is_chosen, use.failed))
            record.retirements += use.retired
    return sorted(records.values(), key=lambda each: (-each.retirements, -each.failures / max(each.tries, 1)))
