"""What an output folder remembers of its runs: how long each case took, and which have not passed since they failed."""

from __future__ import annotations

import os
from collections.abc import Iterable

from msgspec import Struct

from hitrun.model.results import CaseResult, RunInfo
from hitrun.store import timings
from hitrun.store.results_file import base_id


class LastRuns(Struct):
    timings: dict[str, float] = {}
    failed: list[str] = []
    disturbed: list[str] = []  # These go first in a shared process.
    spec_files: dict[str, str] = {}  # Of the failed cases.
    platforms: dict[str, str] = {}  # On which they failed, with the run's variant.
    has_failures_of_shard: bool = False
    started: float = 0.0  # When the newest of the runs did.
    results_stamp: tuple[int, int, int] | None = None  # Of the `results.json` that was last taken in.

    def take_in(self, run: RunInfo, cases: Iterable[CaseResult], built: Iterable[str] = ()) -> None:
        """`built` are the ids of builds that succeeded. A pass in an older run makes up for nothing."""
        remembered = set(self.failed)
        failed: dict[str, None] = {}
        settled = set(built)
        for case in cases:
            case_id = base_id(case, run)
            timings.note(self.timings, case_id, case)
            if case.used_by:
                failed[case.used_by] = None
            if case.is_problem:
                continue
            if case.disturbed and case_id not in self.disturbed:
                self.disturbed.append(case_id)
            if case.fails:
                failed[case_id] = None
                self.spec_files[case_id], self.platforms[case_id] = _spec_file(case), _platform(run)
            if remembered and case.status != "skipped":
                namesakes = remembered.intersection([case_id, *_wholes_of(case, run)])
                settled.update(each for each in namesakes if self._is_same(each, case, run))
        if run.started >= self.started:
            self.started = run.started
            self.forget(settled.difference(failed))
        self.failed = list(dict.fromkeys([*self.failed, *failed]))
        self.has_failures_of_shard = bool((failed and run.shard) or (self.failed and self.has_failures_of_shard))

    def _is_same(self, failed_id: str, case: CaseResult, run: RunInfo) -> bool:
        """A pass on another platform, or in another suite that has this id, makes up for nothing."""
        path = self.spec_files.get(failed_id, "")
        is_other_spec = os.path.isfile(path) and os.path.realpath(path) != os.path.realpath(_spec_file(case))
        return not is_other_spec and self.platforms.get(failed_id, _platform(run)) == _platform(run)

    def forget(self, ids: Iterable[str]) -> None:
        gone = set(ids)
        self.failed = [case_id for case_id in self.failed if case_id not in gone]
        self.spec_files = {case_id: path for case_id, path in self.spec_files.items() if case_id not in gone}
        self.platforms = {case_id: label for case_id, label in self.platforms.items() if case_id not in gone}


def _platform(run: RunInfo) -> str:
    return f"{run.platform_label} {run.variant}"


def _spec_file(case: CaseResult) -> str:
    return os.path.abspath(case.location.rpartition(":")[0])


def _wholes_of(case: CaseResult, run: RunInfo) -> list[str]:
    """A test or program that failed before it had cases is remembered by its own id, until they all have results."""
    wholes = [case.test_id, case.program]
    if run.narrowed_to is None or case.test_id in run.narrowed_to:
        return wholes
    return [case.program] if case.program in run.narrowed_to else []
