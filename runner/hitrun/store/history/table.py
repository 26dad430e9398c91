"""The history of one kind of machine, in memory: a row for each run, in the order in which they ended."""

from __future__ import annotations

import itertools
import math
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import msgspec
from msgspec import Struct

from hitrun.model.past import Point, RunName
from hitrun.model.results import Moment
from hitrun.plan.selection import SortedIds
from hitrun.store.history import changes
from hitrun.store.history.database import select, unpack_letters, unpack_numbers
from hitrun.store.history.digest import DeviceUse, MachineKind, SeriesKey


class Row(Struct, frozen=True):
    number: int  # Its run's, in the file.
    run: RunName
    paths: list[str] | None  # Only of a whole run.


class _StoredRun(Struct, frozen=True, array_like=True):
    number: int
    id: str
    started: Moment
    commit: str
    paths: str | None
    statuses: bytes
    metrics: bytes
    seconds: bytes = b""
    devices: bytes = b""

    def row(self) -> Row:
        paths = msgspec.json.decode(self.paths, type=list[str]) if self.paths else None
        return Row(self.number, RunName(self.id, self.started, self.commit), paths)


class StoredCase(Struct, frozen=True, array_like=True, gc=False):
    number: int
    id: str
    test: str
    is_fault: int


class StoredSeries(Struct, frozen=True, array_like=True, gc=False):
    number: int
    case: str
    name: str
    unit: str
    counts_since: float

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.case, self.name, self.unit)


def _width(numbered: Collection[StoredCase] | Collection[StoredSeries]) -> int:
    if {each.number for each in numbered} != set(range(1, len(numbered) + 1)):
        raise sqlite3.DatabaseError("it has lost cases or metrics")
    return len(numbered) + 1


def _filled(record: str, others: Iterable[str]) -> str:
    return "".join(other if own == changes.ABSENT else own for own, other in zip(record, others, strict=True))


def _kinds(database: sqlite3.Connection) -> list[MachineKind]:
    """Runs that needed no device are a kind of their own only where there are no others."""
    query = "SELECT DISTINCT platform, variant, arch FROM results JOIN runs ON run = number"
    every = [MachineKind(*row) for row in select(database, tuple[str, str, str], query)]
    with_devices = {(kind.platform, kind.variant) for kind in every if kind.arch}
    return sorted(kind for kind in every if kind.arch or (kind.platform, kind.variant) not in with_devices)


def lone_shards(database: sqlite3.Connection) -> set[int]:
    """Those that no merge has taken in, such as the first try of one that was run again."""
    return {run for (run,) in database.execute("SELECT number FROM runs WHERE is_shard")}


def runs_made_of(database: sqlite3.Connection, sources: Collection[str]) -> set[int]:
    query = "SELECT run FROM sources WHERE id = ?"
    return {run for source in sources for (run,) in database.execute(query, (source,))}


def causes_in(database: sqlite3.Connection, run: int) -> dict[str, list[str]]:
    """The fingerprints of each case that failed. The first release kept none."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'causes'").fetchone():
        return {}
    rows = select(database, tuple[bytes], "SELECT fingerprints FROM causes WHERE run = ?", run)
    return msgspec.json.decode(zlib.decompress(rows[0][0]), type=dict[str, list[str]]) if rows else {}


class Table:
    def __init__(
        self,
        database: sqlite3.Connection,
        kind: MachineKind,
        *,
        before: float = math.inf,
        without: Collection[int] = (),
        whole: bool = False,
    ) -> None:
        """`without` are numbers of runs. Only a `whole` table has the durations and the devices."""
        query = f"""
            SELECT number, id, started, commit_id, paths, statuses, metrics {", seconds, devices" if whole else ""}
            FROM runs JOIN results ON run = number
            WHERE platform = ? AND variant = ? AND (arch = '' OR ? IN (arch, '')) AND started < ?
            ORDER BY ended, number"""
        every = select(database, _StoredRun, query, kind.platform, kind.variant, kind.arch, before)
        runs = [run for run in every if run.number not in without]
        self.kind = kind
        self.rows = [run.row() for run in runs]
        self.cases = {case.id: case for case in select(database, StoredCase, "SELECT * FROM cases")}
        self.series = {each.key: each for each in select(database, StoredSeries, "SELECT * FROM series")}
        self._width, self._series_width = _width(self.cases.values()), _width(self.series.values())
        self._letters = unpack_letters((run.statuses for run in runs), self._width)
        self._values = unpack_numbers((run.metrics for run in runs), self._series_width)
        self._seconds = unpack_numbers((run.seconds for run in runs if whole), self._width)
        self.devices = [
            msgspec.json.decode(zlib.decompress(run.devices), type=list[DeviceUse]) for run in runs if whole
        ]

    def record(self, case_id: str) -> str:
        """A letter for each row."""
        case = self.cases.get(case_id)
        return self._letters[case.number :: self._width] if case else changes.ABSENT * len(self.rows)

    @cached_property
    def _sorted_ids(self) -> SortedIds:
        return SortedIds(self.cases)

    def parts(self, opening: str, node: str) -> list[str]:
        """The cases that runs have split a CTest test into. Their ids start with `opening`, and end with `node`."""
        return [each for each in self._sorted_ids.starting_with(opening) if each.endswith(node)] if opening else []

    def joined_record(self, case_id: str, whole: str, parts: Collection[str]) -> str:
        """A CTest test may run whole in one run, and split in the next. Its failure as a whole names no case."""
        record = self.record(case_id)
        if whole:
            return _filled(record, ("p" if each == "p" else changes.ABSENT for each in self.record(whole)))
        if parts:
            return _filled(record, map(changes.of_parts, zip(*map(self.record, parts), strict=True)))
        return record

    def cases_in(self, place: int) -> Iterator[StoredCase]:
        letters = self._letters[place * self._width : (place + 1) * self._width]
        return (case for case in self.cases.values() if letters[case.number] != changes.ABSENT)

    def points(self, key: SeriesKey) -> Iterator[Point]:
        """Newest first, back to where the metric was reset."""
        if not (series := self.series.get(key)):
            return
        values, record = self._values[series.number :: self._series_width], self.record(key.case)
        for row, value, letter in zip(reversed(self.rows), reversed(values), reversed(record), strict=True):
            if row.run.started <= series.counts_since:
                return
            if not math.isnan(value):
                yield Point(row.run, value, letter in changes.PASSES)

    def last_points(self, key: SeriesKey, count: int) -> list[Point]:
        return list(itertools.islice(self.points(key), count))[::-1]

    def last_passes(self, key: SeriesKey, count: int) -> list[Point]:
        """A failed value never counts, or enough red runs would turn the next one green."""
        return list(itertools.islice((point for point in self.points(key) if point.passed), count))

    def last_seconds(self, case: StoredCase, count: int) -> list[float]:
        """Of its passes, oldest first."""
        newest_first = itertools.filterfalse(math.isnan, reversed(self._seconds[case.number :: self._width]))
        return list(itertools.islice(newest_first, count))[::-1]


def every_table(database: sqlite3.Connection) -> list[Table]:
    return [Table(database, kind, whole=True) for kind in _kinds(database)]
