"""Changing the history: adding a run, pruning old ones, and resetting metrics."""

from __future__ import annotations

import sqlite3
import time
import zlib
from collections.abc import Callable

import msgspec

from hitrun.judge.metrics import FEWEST_RUNS
from hitrun.store.history import changes
from hitrun.store.history.database import pack_letters, pack_numbers, select
from hitrun.store.history.digest import Digest, Results
from hitrun.store.history.table import StoredSeries, Table, every_table, runs_made_of
from hitrun.store.merge import MIXED_PLATFORMS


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
    return len(others)


def _needed(table: Table, count: int) -> set[int]:
    newest = table.rows[-count:]
    last_whole = {tuple(row.paths): row for row in table.rows if row.paths}
    runs = {row.run for row in (*newest, *last_whole.values())}
    for key in table.series:
        # With too few passes left, `within` would pass with a note.
        runs.update(point.run for point in table.last_passes(key, FEWEST_RUNS))
    return {row.number for row in table.rows if row.run in runs}


def reset_metrics(database: sqlite3.Connection, is_chosen: Callable[[str], bool]) -> int:
    """Gives how many there were, of the chosen cases."""
    every = select(database, StoredSeries, "SELECT * FROM series")
    chosen = [(time.time(), each.number) for each in every if is_chosen(each.case)]
    database.executemany("UPDATE series SET counts_since = ? WHERE number = ?", chosen)
    return len(chosen)
