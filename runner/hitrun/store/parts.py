"""What a run left in its output folder: its results, or if it was killed, its journal."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from hitrun.files import shown
from hitrun.model.results import CaseResult, RunInfo
from hitrun.store.journal import Journal
from hitrun.store.results_file import RESULTS, ResultsFile

KILLED = "the run was killed"
REPORTS_GONE = "a later command removed the run's reports, or the run was killed before it wrote them"


class Part(Struct, frozen=True):
    run: RunInfo
    cases: Callable[[], Iterator[CaseResult]]


def _replay(journal: Journal) -> RunInfo | None:
    last_end, ending = 0.0, ""
    try:
        for case in journal.replay():
            last_end = max(last_end, case.started + case.duration)
    except msgspec.MsgspecError as error:
        ending = f"its journal is damaged: {error}"
    if run := journal.run:
        has_all_results = journal.entries and not any(entry.unfinished for entry in journal.entries.values())
        run.ending = ending or run.ending or (REPORTS_GONE if has_all_results else KILLED)
        run.duration = max(0.0, last_end - run.started)
    return run


def _from_journal(folder: str) -> Part | None:
    def cases() -> Iterator[CaseResult]:
        # Opened anew, since a merge may have more parts than descriptors.
        if again := Journal.existing(folder):
            with again:
                if same_run := _replay(again):
                    yield from again.report(same_run).cases()

    if not (journal := Journal.existing(folder)):
        return None
    with journal:
        run = _replay(journal)
    return Part(run, cases) if run else None


def read_part(folder: str) -> Part | None:
    """None if no run ever began there. Logs are named where they are now, as the folder may have been copied."""
    path = os.path.join(folder, RESULTS)
    stored = ResultsFile(path) if os.path.exists(path) else _from_journal(folder)
    if not stored:
        return None

    def cases() -> Iterator[CaseResult]:
        for case in stored.cases():
            if case.log and os.path.exists(log := os.path.join(folder, "logs", os.path.basename(case.log))):
                case.log = shown(os.path.abspath(log))
            yield case

    return Part(stored.run, cases)
