"""From paths and options to the tests and targets that are asked for."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from hitrun.build import runtime
from hitrun.errors import UsageError, did_you_mean
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.plan import shards
from hitrun.plan.cases import Case
from hitrun.plan.selection import Selection, possible_tests, without_repeat
from hitrun.report.stored import RESULTS, read_results
from hitrun.results.model import Shard
from hitrun.spec.discovery import SpecFile, find_specs
from hitrun.spec.loader import Loaded, Loader
from hitrun.spec.models import Target, Test, with_needs


class Work(Struct):
    selection: Selection
    tests: list[Test]
    loose_targets: list[Target]  # To build although no test may need them.
    shard: Shard | None = None


def spec_files(paths: Sequence[str]) -> list[SpecFile]:
    if not (files := find_specs(paths)):
        raise UsageError(f"nothing selected: no spec in {', '.join(paths)}; `hitrun init` writes a first one")
    return files


def selection_for(options: Options, output: OutputFolder) -> Selection:
    ids = frozenset(map(without_repeat, options.only)) or None
    if options.last_failed:
        ids = frozenset(
            each for each in output.history.failed if ids is None or not ids.isdisjoint(possible_tests(each))
        )
        if not ids:
            raise UsageError(f"nothing selected: no case failed in the last run in {options.out}")
    return Selection(tuple(options.patterns), ids, frozenset(options.tags), frozenset(options.skip_tags))


def load(files: Sequence[SpecFile], loader: Loader, selection: Selection) -> Loaded:
    return loader.load([file for file in files if selection.may_use_spec(file.name)])


def choose(loaded: Loaded, selection: Selection, options: Options) -> Work:
    tests = loaded.tests if selection.is_unfiltered else list(filter(selection.takes_test, loaded.tests))
    loose = loaded.targets if selection.is_unfiltered else selection.named_targets(loaded.targets)
    if options.only:
        known = {*(test.id for test in loaded.tests), *(target.case_id for target in loaded.targets)}
        for wanted in options.only:
            if known.isdisjoint(possible_tests(without_repeat(wanted))):
                raise UsageError(f"--only: no test has the id '{wanted}'{did_you_mean(wanted, known)}")
    if not tests and not loose:
        raise nothing_selected(len(loaded.tests))
    if not options.shard:
        return Work(selection, tests, loose)
    index, count = options.shard
    shard_of = shards.assign([test.id for test in tests], count, options.seconds)
    needed = needed_by(tests)
    tests = [test for test in tests if shard_of[test.id] == index]
    needed_here = needed_by(tests)
    loose = [target for target in loose if target in needed_here or (index == 1 and target not in needed)]
    return Work(
        selection,
        tests,
        loose,
        shards.describe(index, count, shard_of),
    )


def needed_by(tests: Sequence[Test]) -> set[Target]:
    return set(with_needs([need for test in tests if not test.skip for need in test.needs]))


def refuse_absent_cases(wanted_ids: Sequence[str], cases: Sequence[Case]) -> None:
    """An id that names no case must not pass unnoticed among others that do."""
    running = {start for case in cases for start in possible_tests(case.id)}
    decided = {case.id for case in cases if not case.runs}
    for wanted in map(without_repeat, wanted_ids):
        if wanted not in running and decided.isdisjoint(possible_tests(wanted)) and "::build:" not in wanted:
            raise UsageError(f"--only: on this machine no case has the id '{wanted}'")


def nothing_selected(out_of: int) -> UsageError:
    return UsageError("nothing selected: " + ("no test or case matches" if out_of else "the specs hold no test"))


def read_timings(path: str) -> dict[str, float]:
    """Seconds by test, from an earlier run's results."""
    timings: dict[str, float] = defaultdict(float)
    if path:
        for case in read_results(os.path.join(path, RESULTS) if os.path.isdir(path) else path).cases:
            if not case.unfinished:
                timings[case.test_id] += case.duration
    return dict(timings)


def give_calls_their_drivers(tests: Sequence[Test]) -> None:
    drivers: dict[str, Target] = {}
    for test in tests:
        if test.body.call and not test.skip:
            driver = runtime.call_target(test.body)
            test.program = drivers.setdefault(driver.id, driver)
            test.needs = (test.program, *test.needs)
