"""Changing the history: adding a run, pruning old ones, and resetting metrics."""

from __future__ import annotations

import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import TypeVar

import msgspec

from hitrun.store.history import changes
from hitrun.store.history.database import pack_letters, pack_numbers, select, unpack_letters, unpack_numbers
from hitrun.store.history.digest import Digest, Results
from hitrun.store.history.table import StoredSeries, Table, every_table, runs_made_of
from hitrun.store.merge import MIXED_PLATFORMS

Value = TypeVar("Value")

_PASSES_SPARED = 5  # Of each metric, so that `within` still has a median to hold it to.
_MOST_SPARED = 100  # Runs of each kind, besides those that `--keep` asks for.


def add(database: sqlite3.Connection, digest: Digest) -> str:
    """Gives the reason, if the run is left out. A merged run takes the place of its parts."""
    if not digest.size:
        return "none of its cases ended"
    if any(f"hitrun::{MIXED_PLATFORMS}" in results.outcomes for results in digest.by_kind.values()):
        return "its results are from different platforms"
    own, replaced = set(digest.sources), []
    for number in runs_made_of(database, digest.sources):
        run_id, size = database.execute("SELECT id, size FROM runs WHERE number = ?", (number,)).fetchone()
        theirs = {source for (source,) in database.execute("SELECT id FROM sources WHERE run = ?", (number,))}
        if own < theirs:
            return f"its results are there already, in run {run_id}"
        # A run that was taken in while it was going may have more by now.
        if theirs == own and size >= digest.size:
            return "it is there already"
        # Two merges that share only some parts both stay: a shard was run again between them.
        if theirs <= own:
            replaced.append((number,))
    database.executemany("DELETE FROM runs WHERE number = ?", replaced)
    _insert(database, digest)
    return ""


def _insert(database: sqlite3.Connection, digest: Digest) -> None:
    name, kind, paths = digest.name, digest.kind, digest.whole_paths
    stored_paths = msgspec.json.encode(paths).decode() if paths else None
    when = (name.started, name.started + digest.run.duration)
    scope = (stored_paths, bool(digest.run.shard), digest.size)
    number = database.execute(
        "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (name.id, *when, name.commit, kind.platform, kind.variant, *scope),
    ).lastrowid
    database.executemany("INSERT INTO sources VALUES (?, ?)", [(source, number) for source in set(digest.sources)])
    for own_kind, results in digest.by_kind.items():
        packed = _packed(database, results)
        database.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", (number, own_kind.arch, *packed))
    causes = zlib.compress(msgspec.json.encode(digest.causes_by_case()))
    database.execute("INSERT INTO causes VALUES (?, ?)", (number, causes))


def _packed(database: sqlite3.Connection, results: Results) -> tuple[bytes, ...]:
    cases = dict(database.execute("SELECT id, number FROM cases"))
    for case_id, outcome in results.outcomes.items():
        if case_id not in cases:
            row = (case_id, outcome.test, outcome.is_fault)
            cases[case_id] = database.execute("INSERT INTO cases VALUES (NULL, ?, ?, ?)", row).lastrowid
    database.executemany(
        "INSERT OR IGNORE INTO series (case_id, name, unit) VALUES (?, ?, ?)",
        map(msgspec.structs.astuple, results.values),
    )
    series = {each.key: each.number for each in select(database, StoredSeries, "SELECT * FROM series")}
    outcomes = {cases[case_id]: outcome for case_id, outcome in results.outcomes.items()}
    passes = {number: outcome for number, outcome in outcomes.items() if outcome.letter in changes.PASSES}
    return (
        pack_letters({number: outcome.letter for number, outcome in outcomes.items()}),
        pack_numbers({series[key]: results.value(key) for key in results.values}),
        pack_numbers({number: round(outcome.seconds, 3) for number, outcome in passes.items()}),
        zlib.compress(msgspec.json.encode(list(results.devices.values()))),
    )


def prune(database: sqlite3.Connection, count: int) -> int:
    """Keeps so many runs of each kind, and those that the next run needs. Gives how many went."""
    kept: set[int] = set()
    for table in every_table(database):
        kept |= _needed(table, count)
    others = [row for row in database.execute("SELECT number FROM runs") if row[0] not in kept]
    database.executemany("DELETE FROM runs WHERE number = ?", others)
    _drop_unused_cases(database)
    _drop_unused_series(database)
    return len(others)


def _needed(table: Table, count: int) -> set[int]:
    """The newest runs, and older ones that the next run compares with."""
    last_whole = {tuple(row.paths): place for place, row in enumerate(table.rows) if row.paths}
    spared = {table.rows[place].run for place in last_whole.values()}
    for key in table.series:
        if not _has_vanished(table, key.case, last_whole):
            spared.update(point.run for point in table.last_passes(key, _PASSES_SPARED))
    older = [row for row in table.rows[:-count] if row.run in spared]
    return {row.number for row in (*older[-_MOST_SPARED:], *table.rows[-count:])}


def _has_vanished(table: Table, case_id: str, last_whole: Mapping[tuple[str, ...], int]) -> bool:
    """Whether a whole run was the last to have the case, and the newest whole run of those paths lacks it."""
    last_seen = len(table.record(case_id).rstrip(changes.ABSENT)) - 1
    if last_seen < 0 or not (paths := table.rows[last_seen].paths):
        return False
    newest = last_whole[tuple(paths)]
    # A test that is skipped, or cannot list its cases, has one result under its own id. Its cases may come back.
    return newest > last_seen and table.record(table.cases[case_id].test)[newest] == changes.ABSENT


def _drop_unused_cases(database: sqlite3.Connection) -> None:
    width = 1 + database.execute("SELECT count(*) FROM cases").fetchone()[0]
    rows = database.execute("SELECT rowid, statuses, seconds FROM results").fetchall()
    used: set[int] = set()
    for _, statuses, _ in rows:
        used.update(compress(range(width), unpack_letters([statuses], width).encode()))
    if (kept := _renumber(database, "cases", used)) is None:
        return
    for rowid, statuses, seconds in rows:
        letters, numbers = unpack_letters([statuses], width), unpack_numbers([seconds], width)
        packed = pack_letters(_moved(letters, kept)), pack_numbers(_moved(numbers, kept))
        database.execute("UPDATE results SET statuses = ?, seconds = ? WHERE rowid = ?", (*packed, rowid))


def _drop_unused_series(database: sqlite3.Connection) -> None:
    width = 1 + database.execute("SELECT count(*) FROM series").fetchone()[0]
    rows = database.execute("SELECT rowid, metrics FROM results").fetchall()
    used: set[int] = set()
    for _, metrics in rows:
        used.update(number for number, value in enumerate(unpack_numbers([metrics], width)) if not math.isnan(value))
    if (kept := _renumber(database, "series", used)) is None:
        return
    for rowid, metrics in rows:
        packed = pack_numbers(_moved(unpack_numbers([metrics], width), kept))
        database.execute("UPDATE results SET metrics = ? WHERE rowid = ?", (packed, rowid))


def _renumber(database: sqlite3.Connection, table: str, used: set[int]) -> list[int] | None:
    """Keeps only these rows, numbered from 1 again. Gives their old numbers in order, or None if all were used."""
    unused = [row for row in database.execute(f"SELECT number FROM {table}") if row[0] not in used]
    if not unused:
        return None
    kept = sorted(used)
    database.executemany(f"DELETE FROM {table} WHERE number = ?", unused)
    database.executemany(f"UPDATE {table} SET number = ? WHERE number = ?", enumerate(kept, start=1))
    return kept


def _moved(values: Sequence[Value], kept: Sequence[int]) -> dict[int, Value]:
    return {new: values[old] for new, old in enumerate(kept, start=1)}


def reset_metrics(database: sqlite3.Connection, is_chosen: Callable[[str], bool]) -> int:
    """Gives how many there were, of the chosen cases."""
    every = select(database, StoredSeries, "SELECT * FROM series")
    chosen = [(time.time(), each.number) for each in every if is_chosen(each.case)]
    database.executemany("UPDATE series SET counts_since = ? WHERE number = ?", chosen)
    return len(chosen)
