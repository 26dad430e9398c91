"""`--last-failed`: which remembered failures a run repeats, and an error for each one that the run leaves open."""

from __future__ import annotations

import contextlib
import copy
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import structs

from hitrun.errors import UsageError
from hitrun.files import shown
from hitrun.kinds import Kind
from hitrun.model.ids import PYTEST, PYTEST_SPEC, part_opening
from hitrun.model.options import PRESET_IN_VARIANT, SANITIZERS, Options, SelectionOptions
from hitrun.model.results import CaseResult, Report, problem
from hitrun.plan.selection import SortedIds, openings
from hitrun.plan.workload import NothingSelectedError
from hitrun.spec.discovery import find_specs
from hitrun.spec.models import Test
from hitrun.store import places
from hitrun.store.output import Failure, LastRuns, OutputFolder
from hitrun.store.results_file import is_of_device

CTEST_SPEC = "ctest"  # The name that `--ctest` has in ids.
_FILTER_VARIABLES = ("GTEST_FILTER", "TESTBRIDGE_TEST_ONLY")


def _sources(options: SelectionOptions) -> list[tuple[str, str]]:
    """The name and the path of each spec that was given."""
    sources = [(file.name, file.path) for file in find_specs(options.paths)]
    sources += [(PYTEST_SPEC, shlex.join(options.pytest_choice))] if options.pytest else []
    return [*sources, (CTEST_SPEC, f"{options.ctest}/CTestTestfile.cmake")] if options.ctest else sources


def of_these_specs(options: SelectionOptions, last_runs: LastRuns) -> list[Failure]:
    """The failures whose ids the given specs may have."""
    ids = SortedIds(last_runs.failed)
    paths: dict[str, list[str]] = {}
    for name, path in _sources(options):
        for case_id in ids.starting_with(f"{name}::"):
            paths.setdefault(case_id, []).append(path)
    return [each for each in last_runs.failures if not all(map(each.is_of_other_spec, paths.get(each.id, ())))]


def _settings(variant: str | None) -> dict[str, str]:
    """By the names of the options' fields."""
    settings = dict.fromkeys(("ctest_config", "ctest_preset", "sanitize"), "")
    for part in filter(None, (variant or "").split("; ")):
        if part.startswith(PRESET_IN_VARIANT):
            settings["ctest_preset"] = part.removeprefix(PRESET_IN_VARIANT)
        else:
            settings["sanitize" if part in SANITIZERS else "ctest_config"] = part
    return settings


def _as_words(variant: str | None) -> str:
    given = ((f"--{name.replace('_', '-')}", value) for name, value in _settings(variant).items() if value)
    return shlex.join(word for pair in given for word in pair)


def as_they_failed(options: Options, folder: OutputFolder) -> tuple[Options, list[Failure]]:
    """The options under which to repeat failures, and those failures.

    A run has one variant: that of the latest failure that the given options do not contradict.
    """
    last_runs, execution = folder.last_runs, options.execution
    if folder.unreadable:
        raise folder.unreadable
    failures = of_these_specs(options.selection, last_runs)
    for variant in (each.variant for each in reversed(failures) if each.variant is not None):
        settings = _settings(variant)
        if all(getattr(execution, name) in ("", value) for name, value in settings.items()):
            execution = structs.replace(execution, **settings)
            failures = [each for each in failures if each.variant in (None, variant)]
            break
    selection = options.selection
    if failures and last_runs.has_failures_of_shard and not options.output.part:
        # They have been dealt out already. A second split would leave some of them to nobody.
        selection = structs.replace(selection, shard=None)
    return structs.replace(options, selection=selection, execution=execution), failures


def announcement(options: Options, folder: OutputFolder, *, runs_everything: bool) -> Iterator[str]:
    """What the run does that its command line does not show."""
    yield from map(_still_retired, folder.last_runs.retired)
    if folder.last_runs.lacks_tests:
        yield f"the last run in {shown(folder.path)} lacked some results, so --last-failed runs every test"
    elif runs_everything:
        yield f"no case failed in {shown(folder.path)} for these specs, so --last-failed runs every test"
    if words := _as_words(options.execution.variant):
        yield f"--last-failed runs with {words}"


def _still_retired(device: str) -> str:
    return f"the device {device} was at fault, and no test has passed on it since; `hitrun diagnose` can examine it"


def _retired_by(case: CaseResult, report: Report) -> tuple[str, ...]:
    return places.identities(case, case.held, report.run) if is_of_device(case) else ()


def _cases_below(case: CaseResult, ids: SortedIds) -> Iterator[str]:
    whole = (case.program or case.test_id) if case.kind is Kind.NOT_BUILT else case.base_id
    return ids.starting_with(whole if whole.endswith("::") else f"{whole}[")


def _why_open(failure: Failure, result: CaseResult | None, report: Report) -> str:
    """`result` is what this run has under the failure's id."""
    if failure.platform not in (None, report.run.platform_label):
        return f"failed on {failure.platform}, and this run is on {report.run.platform_label}"
    if not failure.is_like(report.run):
        words = _as_words(failure.variant)
        how = f"with {words}" if words else "with no sanitizer, configuration or preset"
        return f"failed {how}, and this run did not repeat that. Run --last-failed again {how}"
    if result is None:
        return "failed earlier, and this run left it out"
    if result.status == "skipped":
        return f"failed earlier, and was skipped in this run ({result.message})"
    if not failure.devices:
        return "failed earlier, and this run repeated only a part of it"
    then = " and ".join(failure.devices)
    now = " and ".join(places.identities(result, places.named_ordinals(result) or result.held, report.run))
    if not failure.check:
        return f"failed on {then}, and passed on {now or 'no GPU'}. Run --last-failed where it can take the same GPU"
    way_out = f"Use the mask of that time, or give --only {shlex.quote(result.test_id)} in place of --last-failed"
    return f"failed on {then}, and in this run that id means {now}. {way_out}"


def _is_of_other_choice(failure: Failure, options: SelectionOptions) -> bool:
    """The words that choose pytest's cases stand in the place of a spec's file."""
    return failure.id.startswith(PYTEST) and failure.spec_file != os.path.abspath(shlex.join(options.pytest_choice))


def _open_faults(
    options: SelectionOptions, before: LastRuns, report: Report, built: Iterable[str]
) -> Iterator[CaseResult]:
    after = copy.deepcopy(before)
    after.take_in(report.run, report.cases(), built)
    has_error = {device for case in report.cases("error") for device in _retired_by(case, report)}
    for device in before.retired:
        if device in after.retired and device not in has_error:
            yield problem(f"retired device {device}", _still_retired(device))
    # Without a suite file, the ids of a spec depend on the folder that was given.
    paths, named = {os.path.realpath(path) for _, path in _sources(options)}, set(of_these_specs(options, before))
    keys = {each.key for each in before.failures if each in named or os.path.realpath(each.spec_file) in paths}
    still_open = {failure.id: failure for failure in after.failures if failure.key in keys}
    results: dict[str, CaseResult] = {}
    ids = SortedIds(still_open)
    for case in report.cases():
        if case.fails:  # A program that gave no list, or was not split, answers for its cases.
            for case_id in _cases_below(case, ids) if case.shared else ids.starting_with(part_opening(case.base_id)):
                still_open.pop(case_id, None)
        for case_id in still_open.keys() & {case.base_id, case.whole, case.program, case.test_id, case.used_by}:
            results[case_id] = structs.replace(case, stdout="", stderr="", tries=())
            if case.fails:
                del still_open[case_id]
    for case_id, failure in still_open.items():
        # Another shard repeats it, or it is among the cases that other arguments of pytest choose.
        if case_id in results or not (report.run.shard or _is_of_other_choice(failure, options)):
            why = _why_open(failure, results.get(case_id), report)
            yield problem(f"open failure {case_id}", f"{case_id} {why}. To drop the failure, remove the output folder")


def review(
    report: Report, options: Options, folder: OutputFolder, tests: Sequence[Test] | None, built: Iterable[str] = ()
) -> None:
    """Makes the report red while a failure is open. `tests` are the run's, or None if some were kept from running."""
    if tests is not None:
        report.run.notes += _note_absent(options, folder, tests, report.run.platform_label, report.cases())
    if folder.last_runs.failures or folder.last_runs.retired:
        report.extend(list(_open_faults(options.selection, folder.last_runs, report, built)))


@contextlib.contextmanager
def explaining_absence(options: Options, folder: OutputFolder, platform: Callable[[], str]) -> Iterator[None]:
    """Where `--last-failed` selects nothing, say what became of each failure."""
    try:
        yield
    except NothingSelectedError as error:
        if options.selection.last_failed and (notes := _note_absent(options, folder, error.tests, platform())):
            raise UsageError("\n".join(["nothing selected:", *notes])) from None
        raise


def _absent(failed: Sequence[str], results: Iterable[CaseResult]) -> set[str]:
    ids = SortedIds(failed)
    present: set[str] = set()
    for case in results:
        present.update((case.base_id, case.test_id, case.program, case.whole))
        present.update(ids.starting_with(part_opening(case.base_id)))
        if not case.command:  # It may stand for cases that it never became.
            present.update(_cases_below(case, ids))
    return set(failed) - present


def _has_filter(test: Test) -> bool:
    """One that may be gone by the next run."""
    variables = {**os.environ, **test.body.env}
    return bool(test.body.framework) and any(variables.get(name) for name in _FILTER_VARIABLES)


def _note_absent(
    options: Options, folder: OutputFolder, tests: Sequence[Test], platform: str, results: Iterable[CaseResult] = ()
) -> list[str]:
    """A note for each remembered failure that the run lacks. One that is gone for good is then forgotten."""
    last_runs, chosen = folder.last_runs, options.selection
    if chosen.patterns or chosen.only or chosen.tags or chosen.skip_tags or chosen.shard or not last_runs.failed:
        return []
    if chosen.ctest_filter:
        return []
    absent, own = _absent(last_runs.failed, results), set(of_these_specs(chosen, last_runs))
    by_device = tuple(opening for test in tests if test.body.each for opening in openings(test))
    by_filter = tuple(opening for test in tests if _has_filter(test) for opening in openings(test))
    notes, gone = [], []
    for failure in last_runs.failures:
        # Another platform or configuration may still have the case.
        is_alike = failure.platform in (None, platform) and failure.variant in (None, options.execution.variant)
        if failure.id not in absent or not is_alike:
            continue
        if failure.id.startswith(by_filter) or (failure.whole and any(map(os.environ.get, _FILTER_VARIABLES))):
            notes.append(f"{failure.id} failed earlier, and a filter in the environment may leave it out")
        elif _is_of_other_choice(failure, chosen):
            notes.append(f"{failure.id} failed earlier, and these arguments of pytest leave it out")
        elif failure.id.startswith(by_device):
            notes.append(f"{failure.id} failed earlier, and no longer exists on this machine")
        elif failure in own or (failure.spec_file and not os.path.exists(failure.spec_file)):
            notes.append(f"{failure.id} failed earlier, and no longer exists")
            gone.append(failure)
        else:
            notes.append(f"{failure.id} failed earlier, and is not among the specs given")
    last_runs.forget(gone)
    folder.save_last_runs()
    return list(dict.fromkeys(notes))
