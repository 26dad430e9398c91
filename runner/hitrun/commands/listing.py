"""`hitrun list`: the tests that a run would take, with no GPU and no compiler."""

from __future__ import annotations

from typing import Any

from msgspec import structs

from hitrun.commands.loading import Earlier, Specs, recall_failures
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, UsageError
from hitrun.machine import detection
from hitrun.machine.backend import Backend, choose_backend
from hitrun.model.options import MachineOptions, Options
from hitrun.model.results import CaseResult
from hitrun.plan.requirements import quarantine
from hitrun.plan.selection import MOST_DEVICES, outlines
from hitrun.plan.workload import NothingSelectedError, Workload, splits_by_case
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.report.terminal import Terminal
from hitrun.spec.loader import Loaded
from hitrun.spec.models import Target, Test
from hitrun.words import spelt_out


def _backends(options: MachineOptions) -> list[Backend]:
    if options.sim or options.arch or options.platform != "auto":
        return [choose_backend(options)]
    return [Backend(name) for name in detection.platforms_with_driver() or PLATFORMS]


def listed_workload(options: Options, earlier: Earlier, *, by_case: bool = True) -> Workload:
    """Where the platform is open, it has the tests of both; one is skipped only if it is skipped on both."""
    specs, backends = Specs(options, earlier), _backends(options.machine)
    tests: dict[str, Test] = {}
    targets: dict[str, Target] = {}
    quarantined: dict[Test, str] = {}
    for backend in backends:
        loaded = specs.load(backend)
        targets.update((target.id, target) for target in loaded.targets if not target.skip)
        for test in loaded.tests:
            quarantined[test] = quarantine(test.spec.suite, [test.id], backend.platform, options.machine.arch)
            known = tests.setdefault(test.id, test)
            if (known.skip or quarantined[known]) and not (test.skip or quarantined[test]):
                tests[test.id] = test
    workload = specs.select(Loaded(list(tests.values()), list(targets.values())), by_case=by_case)
    simulator = backends[0].simulator
    count = simulator.count if simulator else MOST_DEVICES
    listed = [test for test in workload.tests if workload.selection.takes_test(test, count)]
    if simulator and workload.ids_must_exist:
        cases = (case for test in listed for case in outlines(test, count))
        workload.selection.refuse_absent(cases, workload.extra_targets)
    for test in listed:
        test.skip = test.skip or quarantined[test]
    return structs.replace(workload, tests=listed)


def _description(test: Test, workload: Workload) -> dict[str, Any]:
    tags = list(dict.fromkeys(test.body.tags))
    said: dict[str, Any] = {"id": test.id, "name": test.name, "spec": test.spec.name, "tags": tags}
    said["skip"] = test.skip or None
    if splits_by_case(test) and (workload.case_share or not workload.selection.takes_whole(test)):
        said["undecided"] = True
    return said


def _description_of_case(case: CaseResult) -> dict[str, Any]:
    said: dict[str, Any] = {"id": case.id, "name": case.name, "spec": case.spec, "tags": list(dict.fromkeys(case.tags))}
    said["skip"] = case.message if case.status == "skipped" else None
    if case.fails and not case.unfinished:
        said["error"] = case.message
    return said


def _line(test: dict[str, Any]) -> str:
    name = spelt_out(test["id"])
    if "error" in test:
        return f"{name}  (error: {test['error']})"
    if test["skip"]:
        return f"{name}  (skip: {test['skip']})"
    return f"{name}  (those of its cases that are selected, if any)" if test.get("undecided") else name


def _show(tests: list[dict[str, Any]], workload: Workload, terminal: Terminal, *, as_json: bool) -> None:
    if not tests and not workload.shard:
        raise NothingSelectedError(workload.selection)
    if as_json:
        terminal.say_json(tests)
    elif tests:
        terminal.say("\n".join(map(_line, tests)))


def _needs_planning(options: Options) -> bool:
    """For `--cases`. CTest can list a folder on a machine with no GPU."""
    return bool(options.selection.paths or options.machine.sim or detection.platforms_with_driver())


def list_tests(options: Options, terminal: Terminal, *, as_json: bool, cases: bool) -> int:
    options, earlier = recall_failures(options)
    if options.selection.pytest or (cases and _needs_planning(options)):
        from hitrun.commands.case_listing import whole_cases  # noqa: PLC0415  A plain list needs no engine.

        workload, results = whole_cases(options, earlier)
        descriptions = [_description_of_case(result) for result in results]
    else:
        workload = listed_workload(options, earlier)
        descriptions = [_description(test, workload) for test in workload.tests if test.name]
        if options.selection.ctest:
            from hitrun.commands.case_listing import ctest_cases  # noqa: PLC0415  A plain list needs no engine.

            descriptions += map(_description_of_case, ctest_cases(workload, options.execution))
    has_error = any("error" in each for each in descriptions)
    knows_all_cases = (cases or not options.selection.paths) and not (has_error or options.selection.last_failed)
    if descriptions and knows_all_cases and workload.selection.unmatched:
        raise UsageError("\n".join(map(workload.selection.no_match, workload.selection.unmatched)))
    _show(descriptions, workload, terminal, as_json=as_json)
    return EXIT_FAILED if has_error else EXIT_PASSED
