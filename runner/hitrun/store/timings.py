"""How long cases took and how much of a GPU they need: for the output folder, and for `--timings`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping

from hitrun.files import write_atomically
from hitrun.model.remembered import WHOLE_CARD
from hitrun.model.results import CaseResult, RunInfo
from hitrun.store.results_file import RESULTS, ResultsFile, document


def note(by_case: dict[str, float], case_id: str, case: CaseResult) -> None:
    """The first case of a batch waits for a context. Yet each case of a split program needs a time, to count as run."""
    is_new_part = bool(case.whole) and case_id not in by_case
    if case.started and not case.unfinished and (is_new_part or not case.opens_batch):
        by_case[case_id] = case.duration


def note_room(by_case: dict[str, int], case: CaseResult) -> None:
    """A failure may have come before the case took all its memory, so only a pass lowers the figure."""
    known = by_case.get(case.base_id, 0)
    lacked_unseen_memory = case.status == "passed" and case.beside and not case.gpu_memory
    if case.crowded or lacked_unseen_memory:
        by_case[case.base_id] = WHOLE_CARD
    elif case.gpu_memory and (case.gpu_memory > known or (case.status == "passed" and known != WHOLE_CARD)):
        by_case[case.base_id] = case.gpu_memory


def _without_device(case: CaseResult, case_id: str) -> str:
    """A shard takes a program's case on all devices or on none."""
    return case.test_id + case_id.removeprefix(case.program) if case.program else case_id


def read(path: str) -> tuple[dict[str, float], dict[str, int]]:
    """The seconds by test and by case, and the room by case. `path` is a results file, an output folder or empty."""
    timings: dict[str, float] = defaultdict(float)
    room: dict[str, int] = {}
    if path:
        for case in ResultsFile(os.path.join(path, RESULTS) if os.path.isdir(path) else path).cases():
            note_room(room, case)
            if not case.unfinished:
                timings[case.test_id] += case.duration
                if case.base_id != case.test_id and (case.whole or not case.opens_batch):
                    for case_id in filter(None, (case.base_id, case.whole)):  # A shard takes a split test whole.
                        timings[_without_device(case, case_id)] += case.duration
    return dict(timings), room


def write(path: str, timings: Mapping[str, float], room: Mapping[str, int]) -> None:
    """A case whose time is not known is written as unfinished."""
    cases = (
        CaseResult(
            each, "", "", "passed", timings.get(each, 0.0), gpu_memory=room.get(each, 0), unfinished=each not in timings
        )
        for each in {**timings, **room}
    )
    write_atomically(path, document(RunInfo("auto"), {}, cases))
