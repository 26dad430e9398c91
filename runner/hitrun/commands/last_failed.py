"""`--last-failed`: the failures that an output folder remembers, and those of them that are no longer there."""

from __future__ import annotations

import copy
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence

from hitrun.errors import EXIT_FAILED, UsageError
from hitrun.files import shown
from hitrun.model.options import SelectionOptions
from hitrun.model.results import CaseResult, Report, exit_code_for, problem
from hitrun.plan.selection import SortedIds, openings
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.spec.discovery import find_specs
from hitrun.spec.models import Test
from hitrun.store import places
from hitrun.store.output import LastRuns, OutputFolder
from hitrun.store.results_file import ResultsFile, is_of_device

_FILTER_VARIABLES = ("GTEST_FILTER", "TESTBRIDGE_TEST_ONLY")


def remembered(folder: OutputFolder) -> list[str]:
    failed = folder.last_runs.failed
    if folder.unreadable:
        raise folder.unreadable
    return list(failed)


def conclude_without_failures(folder: OutputFolder, terminal: Terminal) -> int:
    """With nothing to run again, the last run's reports and verdict stand."""
    where = shown(folder.path)
    if retired := folder.last_runs.retired:
        terminal.say("\n".join(f"hitrun: {_still_retired(device)}" for device in retired))
    if not os.path.exists(folder.results):
        raise UsageError(f"nothing selected: --last-failed found no failure and no finished run in {where}")
    last = ResultsFile(folder.results)
    code = exit_code_for(last.summary, last.cases())
    why = ", but it was not whole" if code == EXIT_FAILED or last.run.ending else ""
    if retired:
        why = ", but a device is still retired"
    terminal.say(
        f"hitrun: no case failed in the last run in {where} ({text.tally(last.summary)}){why}; nothing was run"
    )
    return EXIT_FAILED if why else code


def _still_retired(device: str) -> str:
    return f"the device {device} was retired, and no test has passed on it since; `hitrun diagnose` can examine it"


def _open_faults(before: LastRuns, report: Report) -> Iterator[CaseResult]:
    after = copy.deepcopy(before)
    after.take_in(report.run, report.cases())
    has_error = {device for case in report.cases("error") for device in _retired_by(case, report)}
    for device in before.retired:
        if device in after.retired and device not in has_error:
            yield problem(f"retired device {device}", _still_retired(device))
    ran_on: dict[str, dict[tuple[str, ...], str]] = {}
    for case in report.cases():
        if devices := places.identities(case, places.named_ordinals(case), report.run):
            for case_id in (case.base_id, case.program):
                ran_on.setdefault(case_id, {})[devices] = case.test_id
    still_open = set(after.on_devices)
    for failure in before.on_devices:
        if failure in still_open and failure.id in ran_on and failure.devices not in ran_on[failure.id]:
            (now, test_id), *_ = ran_on[failure.id].items()
            then = " to ".join(failure.devices)
            yield problem(
                f"{failure.check} on {then}",
                f"{failure.id} failed on {then}, and in this run that id means {' to '.join(now)}. "
                f"Run with the mask of that time, or with --only {shlex.quote(test_id)} in place of --last-failed. "
                "If the device is gone for good, remove the output folder",
            )


def _retired_by(case: CaseResult, report: Report) -> tuple[str, ...]:
    return places.identities(case, case.held, report.run) if is_of_device(case) else ()


def add_open_faults(report: Report, last_runs: LastRuns) -> None:
    """An error for each device that was at fault earlier, and that this run of the failures did not try."""
    if last_runs.retired or last_runs.on_devices:
        report.extend(_open_faults(last_runs, report))


def _absent(failed: Sequence[str], results: Iterable[CaseResult]) -> list[str]:
    ids = SortedIds(failed)
    present: set[str] = set()
    for case in results:
        present.update((case.base_id, case.test_id, case.program))
        if not case.command:  # It may stand for cases that it never became.
            present.update(ids.starting_with(case.base_id if case.base_id.endswith("::") else f"{case.base_id}["))
    return [case_id for case_id in failed if case_id not in present]


def _has_filter(test: Test) -> bool:
    """One that may be gone by the next run."""
    variables = {**os.environ, **test.body.env}
    return bool(test.body.framework) and any(variables.get(name) for name in _FILTER_VARIABLES)


def note_absent(
    options: SelectionOptions,
    folder: OutputFolder,
    failed: Sequence[str],
    tests: Sequence[Test] = (),
    results: Iterable[CaseResult] = (),
) -> list[str]:
    """A note for each remembered failure that the run lacks. One that is gone for good is then forgotten."""
    if options.patterns or options.only or options.tags or options.skip_tags or options.shard:
        return []
    files = find_specs(options.paths)
    by_device = tuple(opening for test in tests if test.body.each for opening in openings(test))
    by_filter = tuple(opening for test in tests if _has_filter(test) for opening in openings(test))
    notes = []
    for case_id in _absent(failed, results):
        path = folder.last_runs.spec_files.get(case_id)
        is_among_specs = any(case_id.startswith(f"{file.name}::") and path in (None, file.path) for file in files)
        is_among_specs |= bool(options.ctest) and path == os.path.abspath(f"{options.ctest}/CTestTestfile.cmake")
        if case_id.startswith(by_filter):
            notes.append(f"{case_id} failed earlier, and a filter in the environment may leave it out")
        elif case_id.startswith(by_device):
            notes.append(f"{case_id} failed earlier, and no longer exists on this machine")
        elif is_among_specs or (path and not os.path.exists(path)):
            notes.append(f"{case_id} failed earlier, and no longer exists")
            folder.last_runs.forget([case_id])
        else:
            notes.append(f"{case_id} failed earlier, and is not among the specs given")
    folder.save_last_runs()
    return notes
