"""Looking at specs without building or running them: `list` and `check`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hitrun.devices import detection
from hitrun.errors import SpecError
from hitrun.pipeline import work
from hitrun.pipeline.bench import choose_machine
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.plan.requirements import quarantine_reason
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.spec.discovery import SpecFile, find_specs
from hitrun.spec.loader import Loaded, Loader, Trees
from hitrun.spec.models import Suite, Target, Test


def _platforms(options: Options) -> Sequence[str]:
    if options.sim or options.arch or options.platform != "auto":
        return [choose_machine(options).platform]
    return detection.platforms_with_driver() or PLATFORMS


def selected_tests(options: Options) -> tuple[list[Test], work.Work]:
    """Where the platform is open, the tests of both; one is skipped only if it is skipped on both."""
    files, trees = work.spec_files(options.paths), Trees()
    selection = work.selection_for(options, OutputFolder(options.out))
    tests: dict[str, Test] = {}
    targets: dict[str, Target] = {}
    for platform in _platforms(options):
        loaded = work.load(files, Loader(platform, options.build_folder(platform), trees), selection)
        targets.update((target.id, target) for target in loaded.targets if not target.skip)
        for test in loaded.tests:
            test.skip = test.skip or quarantine_reason(test.spec.suite, [test.id], platform, options.arch)
            if test.id not in tests or (tests[test.id].skip and not test.skip):
                tests[test.id] = test
    chosen = work.choose(Loaded(list(tests.values()), list(targets.values())), selection, options)
    # With no devices there are no cases, so a pattern must match the test itself.
    listed = [test for test in chosen.tests if selection.matches_patterns(test.id)]
    return listed, chosen


def listing(options: Options) -> list[dict[str, Any]]:
    tests, chosen = selected_tests(options)
    if not tests and not chosen.shard:
        raise work.nothing_selected(len(chosen.tests))
    return [
        {
            "id": test.id,
            "name": test.name,
            "spec": test.spec.name,
            "tags": list(dict.fromkeys(test.body.tags)),
            "skip": test.skip or None,
        }
        for test in tests
    ]


def check(options: Options) -> tuple[int, int, list[str]]:
    """The numbers of specs and tests, and the warnings. Raises every fault at once."""
    from hitrun.build.steps import missing_inputs
    from hitrun.build.templates import syntax_fault

    files, trees = work.spec_files(options.paths), Trees()
    faults: list[str] = []
    ids: set[str] = set()
    for platform in PLATFORMS:
        loader = Loader(platform, options.build_folder(platform), trees)
        loaded = loader.load_leniently(files)
        faults += loader.faults + loader.local_faults
        ids.update(test.id for test in loaded.tests)
        for target in loaded.targets:
            if not target.skip:
                missing = missing_inputs(target, target.recipe, loader.build_dir)
                template = target.recipe.template
                faults += missing or filter(None, [syntax_fault(template.path) if template else None])
    if faults:
        raise SpecError(sorted(faults, key=_place))
    suites = [loader.suite(root)[0] for root in dict.fromkeys(file.root for file in files)]
    return len(files), len(ids), [warning for suite in suites for warning in _idle_quarantines(suite, trees, options)]


def _place(fault: str) -> list[Any]:
    found = re.match(r"(.*?):(\d+):(\d+): ", fault)
    return [found[1], int(found[2]), int(found[3])] if found else [fault, 0, 0]


def _idle_quarantines(suite: Suite, trees: Trees, options: Options) -> Iterator[str]:
    if not suite.quarantine:
        return
    files: list[SpecFile] = [file for file in find_specs([suite.root]) if file.root == suite.root]
    tests = [
        test
        for name in PLATFORMS
        for test in Loader(name, options.build_folder(name), trees).load_leniently(files).tests
    ]
    for entry in suite.quarantine:
        pattern = re.compile(entry.match.name)
        if not any(pattern.search(each) for test in tests for each in _ids_to_try(test)):
            unknown = "; it may match a framework's case, which only a run can tell" * any(
                test.body.framework for test in tests
            )
            yield f"{entry.match.place}: warning: the quarantine '{entry.match.name}' matches no test{unknown}"


def _ids_to_try(test: Test) -> Iterator[str]:
    yield test.id
    ordinals = range(16) if test.body.each else ()
    if test.body.each == "device":
        yield from (f"{test.id}[device={device}]" for device in ordinals)
    else:
        yield from (f"{test.id}[src={src},dst={dst}]" for src in ordinals for dst in ordinals)
