"""How long tests took: for the order of a run, and for `--timings`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping

from hitrun.files import write_atomically
from hitrun.model.results import CaseResult, RunInfo
from hitrun.store.results_file import RESULTS, ResultsFile, document


def note(by_case: dict[str, float], case_id: str, case: CaseResult) -> None:
    if case.started and not case.unfinished:
        by_case[case_id] = case.duration


def _without_device(case: CaseResult) -> str:
    """A shard takes a program's case on all devices or on none."""
    return case.test_id + case.base_id.removeprefix(case.program) if case.program else case.base_id


def read(path: str) -> dict[str, float]:
    """By test and by case, from an earlier run's results or output folder; none without a path."""
    timings: dict[str, float] = defaultdict(float)
    if path:
        for case in ResultsFile(os.path.join(path, RESULTS) if os.path.isdir(path) else path).cases():
            if not case.unfinished:
                timings[case.test_id] += case.duration
                if case.base_id != case.test_id:
                    timings[_without_device(case)] += case.duration
    return dict(timings)


def write(path: str, timings: Mapping[str, float]) -> None:
    cases = (CaseResult(test, "", "", "passed", seconds) for test, seconds in timings.items())
    write_atomically(path, document(RunInfo("auto"), {}, cases))
