"""A run against the earlier ones."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from hitrun.model.past import Past, PastResult, Point, Series
from hitrun.model.results import CaseResult, Change, Report
from hitrun.store.history import changes
from hitrun.store.history.digest import Digest, MachineKind, Outcome, Results
from hitrun.store.history.table import Row, Table, causes_in, lone_shards, runs_made_of

_RESULTS_SHOWN = 20

CausesOfRun = Callable[[int], dict[str, list[str]]]  # By the run's number, and then by case.


def compared(report: Report, digest: Digest, database: sqlite3.Connection) -> Report:
    """The same report, with what has changed. No status is touched."""
    run, own = report.run, runs_made_of(database, digest.sources)
    if run.parts:
        own |= lone_shards(database)
    kinds = list(digest.by_kind) or [digest.kind]
    tables = {kind: Table(database, kind, before=run.started, without=own) for kind in kinds}
    found = dict(each for kind, results in digest.by_kind.items() for each in _changes(tables[kind], results))
    causes_of_run = cache(partial(causes_in, database))
    found |= dict.fromkeys(_with_new_causes(found, digest, tables, causes_of_run), "new_failure")

    def with_change(case: CaseResult) -> CaseResult:
        change = found.get(case.id)
        case.change = change if change and _fits(change, case) else None
        return case

    changed = report.amended(with_change)
    changed.past = _past(changed, digest, tables, causes_of_run)
    run.compared, run.vanished = True, _vanished(digest, tables)
    return changed


def _fits(change: Change, case: CaseResult) -> bool:
    """The repeats of a case may differ."""
    if change in ("new_failure", "known_failure"):
        return case.fails
    return change == "newly_skipped" or case.status == "passed"


def _with_new_causes(
    found: dict[str, Change], digest: Digest, tables: dict[MachineKind, Table], causes_of_run: CausesOfRun
) -> Iterator[str]:
    """The ids of the known failures that failed in another way last time."""
    for kind, results in digest.by_kind.items():
        for case_id, outcome in results.outcomes.items():
            if found.get(outcome.ids[0]) != "known_failure":
                continue
            table = tables[kind]
            place = changes.last_failure(_record(table, case_id, outcome), outcome.letter)
            if before := causes_of_run(table.rows[place].number).get(case_id):
                yield from (each for each in outcome.ids if each in digest.causes and digest.causes[each] not in before)


def _record(table: Table, case_id: str, outcome: Outcome) -> str:
    whole = "" if outcome.letter == "s" else outcome.whole  # A program that passed whole may have skipped the case.
    record = table.joined_record(case_id, whole, table.parts(outcome.opening, outcome.node))
    # Such a fault has no passes. It was mended in each run that lacks it.
    return record.replace(changes.ABSENT, "p") if outcome.is_fault and outcome.letter != "s" else record


def _changes(table: Table, results: Results) -> Iterator[tuple[str, Change]]:
    """By the id of each result that has one."""

    @cache
    def cases_by_test() -> dict[str, list[str]]:
        by_test: dict[str, list[str]] = {}
        for case in table.cases.values():
            by_test.setdefault(case.test, []).append(case.id)
        return by_test

    for case_id, outcome in results.outcomes.items():
        record = _record(table, case_id, outcome)
        if outcome.letter == "s" and case_id == outcome.test:
            # A test that is skipped as a whole has none of the cases that it had when it ran.
            record = _of_whole_test([record, *map(table.record, cases_by_test().get(case_id, ()))])
        if change := changes.change(record, outcome.letter):
            yield from ((each, change) for each in outcome.ids)


def _of_whole_test(records: list[str]) -> str:
    """What became of its cases in the last run that had any."""
    last = max(len(record.rstrip(changes.ABSENT)) for record in records)
    letters = {record[last - 1] for record in records} - {changes.ABSENT} if last else set()
    return min(letters, key=lambda letter: letter == "s", default="")


def _vanished(digest: Digest, tables: dict[MachineKind, Table]) -> list[str] | None:
    if not (paths := digest.whole_paths):
        return None
    outcomes = [item for results in digest.by_kind.values() for item in results.outcomes.items()]
    present = {case_id for case_id, _ in outcomes}
    # A test that was skipped or could not be listed had one result under its own id.
    expanded = {owner for _, outcome in outcomes for owner in (outcome.test, outcome.program)} - present
    present.update(outcome.whole for _, outcome in outcomes)
    earlier: list[str] | None = None
    for table in tables.values():
        present.update(each for _, outcome in outcomes for each in table.parts(outcome.opening, outcome.node))
        if places := [place for place, row in enumerate(table.rows) if row.paths == paths]:
            earlier = [*(earlier or ()), *_last_cases(table, places, expanded)]
    if earlier is None:
        return None
    return [case_id for case_id in dict.fromkeys(earlier) if case_id not in present]


def _last_cases(table: Table, whole_runs: list[int], expanded: set[str]) -> Iterator[str]:
    """Those of the last whole run. For a test that had no cases then and has now, those of the last that had any."""
    for case in table.cases_in(whole_runs[-1]):
        if case.id in expanded:
            record = table.record(case.id)
            with_cases = [place for place in whole_runs if record[place] == changes.ABSENT]
            earlier = table.cases_in(with_cases[-1]) if with_cases else ()
            yield from (each.id for each in earlier if each.test == case.test and each.id not in expanded)
        elif not case.is_fault:
            yield case.id


def _past(report: Report, digest: Digest, tables: dict[MachineKind, Table], causes_of_run: CausesOfRun) -> Past:
    past = Past(len({row.number for table in tables.values() for row in table.rows}))
    for case in report.cases("failed", "error", "flaky"):
        if case.unfinished:
            continue
        kind, case_id = digest.kind_of(case), case.id_without_repeat(report.run)
        table, outcome = tables[kind], digest.by_kind[kind].outcomes[case_id]
        past.results[case.id] = _last_results(table, case_id)
        since = changes.failing_since(_record(table, case_id, outcome) + outcome.letter)
        if case.fails and since is not None and since < len(table.rows):
            cause = digest.causes.get(case.id) if case.change == "known_failure" else None
            past.failing_since[case.id] = _first_with_cause(table.rows[since:], case_id, cause, causes_of_run).run
    for kind, results in digest.by_kind.items():
        for key in results.values:
            has_passed = results.outcomes[key.case].letter in changes.PASSES
            points = tables[kind].last_points(key, changes.WINDOW - 1)
            points.append(Point(digest.name, results.value(key), has_passed))
            drift = changes.drift([point.value for point in points])
            past.series.append(Series(key.case, key.name, key.unit, points, drift))
    return past


def _first_with_cause(failing: Sequence[Row], case_id: str, cause: str | None, causes_of_run: CausesOfRun) -> Row:
    """A bisection must start where today's cause did. Runs of the first release have no causes."""
    if not cause:
        return failing[0]
    first = None
    for row in reversed(failing):
        if causes := causes_of_run(row.number).get(case_id):
            if cause not in causes:
                return first or failing[0]
            first = row
    return failing[0]


def _last_results(table: Table, case_id: str) -> list[PastResult]:
    newest_first = zip(reversed(table.rows), reversed(table.record(case_id)), strict=True)
    results = (PastResult(row.run, changes.STATUS_OF[each]) for row, each in newest_first if each != changes.ABSENT)
    return list(itertools.islice(results, _RESULTS_SHOWN))[::-1]
