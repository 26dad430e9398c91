"""`hitrun ctest`, which serves `hitrun_discover_tests`: CTest's script, and the two tests around the user's."""

from __future__ import annotations

import contextlib
import os
import time

import msgspec
import psutil
from msgspec import Struct, structs

from hitrun.commands import ctest_fixtures, origin
from hitrun.commands.build import build_everything
from hitrun.commands.destination import remove_stale_reports
from hitrun.commands.listing import listed_workload
from hitrun.commands.loading import LoadedSuite, Specs, load_suite, recall
from hitrun.commands.merge import merged
from hitrun.commands.session import Session
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError, SpecError
from hitrun.files import read_state, remove_tree, write_atomically
from hitrun.integrations import ctest
from hitrun.integrations.ctest_resources import binary_folders, find_resource_file, slots_of_gpus
from hitrun.judge.attempts import of_builds
from hitrun.judge.verdict import Facts, decide
from hitrun.machine.machine import Machine
from hitrun.model.options import Options
from hitrun.model.results import CaseResult, RunInfo, count_statuses
from hitrun.plan.cases import Case
from hitrun.plan.workload import Workload, needed_by
from hitrun.report.terminal import Terminal
from hitrun.store import results_file
from hitrun.store.output import OutputFolder

_BUILDS = "builds"


def _refuse_own_folders(workload: Workload, script: str) -> None:
    own = set(map(os.path.realpath, binary_folders(script)))
    folders = [test.body.ctest for test in workload.tests if test.body.ctest and not test.skip]
    why = "this folder has the tests of hitrun_discover_tests, so the test would run itself; leave it out of PATHS"
    if faults := [f"{folder.place}: {why}" for folder in folders if os.path.realpath(folder.path) in own]:
        raise SpecError(faults)


def _script(options: Options, path: str, slots: list[int], *, bare_names: bool) -> str:
    earlier = recall(options.selection, OutputFolder(options.output.out))
    if earlier.failed == []:
        return ctest.script_without_failures(options)
    with contextlib.suppress(MachineError):
        backend = Specs(options, earlier).choose_backend()
        options = structs.replace(options, machine=backend.pinned(options.machine))
    workload = listed_workload(options, earlier, by_case=False)
    _refuse_own_folders(workload, path)
    return "".join(ctest.script(options, workload, slots, bare_names=bare_names))


def discover(options: Options, script: str, *, bare_names: bool, resource_file: str) -> int:
    try:
        slots = slots_of_gpus(find_resource_file(resource_file, script))
        write_atomically(script, _script(options, script, slots, bare_names=bare_names))
    except Exception:
        remove_stale_reports(options.output)
        raise
    return EXIT_PASSED


class _Expected(Struct, frozen=True):
    """What the set-up leaves for the report."""

    parts: int
    paths: list[str] | None


def _mark_of_this_run(parts: str) -> str:
    return f"{parts}/{_BUILDS}/run-{os.environ.get(ctest.RUN_VARIABLE, '')}"


def _build(suite: LoadedSuite, machine: Machine) -> list[CaseResult]:
    """Gives a result for each failed build that no test reports, and for each build that was asked for by its id."""
    plan = suite.plan(machine, machine.find_devices(are_needed=suite.needs_a_device))
    built = set(build_everything(suite.workload, machine))
    reported_by_tests = needed_by([case.test for case in plan.cases if not case.skip])
    is_named = not suite.workload.selection.is_unfiltered
    results = []
    for place, target in enumerate(plan.extra_targets):
        if target in built:
            result = decide(Case.for_target(target, place), [of_builds([machine.outcome_of(target)])], Facts())
            is_listed = target not in reported_by_tests if result.fails else is_named
            if is_listed:
                results.append(result)
    return results


def set_up(options: Options, terminal: Terminal) -> int:
    """Build once for all tests. A build that fails costs only its own tests, which report it."""
    parts, runner = ctest.parts_folder(options.output.out), psutil.Process(os.getppid())
    ctest_fixtures.wait_for_earlier(options.output.out, terminal)
    with Session(options, terminal) as session:
        remove_tree(parts)
        session.recall_and_clear()
        suite = load_suite(options, session.earlier, by_case=False)
        suite.check_history_is_given()
        terminal.say(suite.heading)
        commit = origin.Commit(options.selection, session.supervisor).name()
        with Machine(suite.backend, options.machine, options.build, session.supervisor, terminal) as machine:
            results = _build(suite, machine)
            session.folder.last_runs.forget(machine.built_ids())
            session.folder.save_last_runs()
    run = RunInfo(suite.backend.name, suite.backend.simulated, started=time.time(), shard=suite.workload.shard)
    run.commit, paths = commit, origin.whole_paths(suite)
    document = results_file.document(run, count_statuses(results), results)
    write_atomically(os.path.join(parts, _BUILDS, results_file.RESULTS), document)
    # If nobody reads our output, CTest is gone, and `runner` may be whoever adopted us.
    if any(test.fixtures for test in suite.workload.tests) and not terminal.failure:
        ctest_fixtures.start_holder(suite, runner)
    write_atomically(_mark_of_this_run(parts), msgspec.json.encode(_Expected(len(suite.workload.tests), paths)))
    return EXIT_PASSED


def merge_parts(options: Options, terminal: Terminal) -> int:
    """It fails only for what none of CTest's tests has failed for, and if none of them ran."""
    ctest_fixtures.take_down(options.output.out)
    root = ctest.parts_folder(options.output.out)
    if not (expected := read_state(_mark_of_this_run(root), _Expected)):
        remove_tree(root)  # CTest left out the set-up, so these may be an earlier run's.
    names = sorted({_BUILDS, *(os.listdir(root) if os.path.isdir(root) else ())})
    folders = [os.path.join(root, name) for name in names]
    output = structs.replace(options.output, part=False)
    # CTest's own options may have left tests out, and those have not vanished.
    paths = expected.paths if expected and expected.parts == sum(name.isdigit() for name in names) else None
    of_failures = options.selection.last_failed
    with merged(folders, output, terminal, from_ctest=True, of_failures=of_failures, paths=paths) as report:
        if report.exit_code not in (EXIT_PASSED, EXIT_FAILED):
            terminal.say("hitrun: no case ran, so this run is not green")
            return EXIT_FAILED
        is_unreported = any(case.is_problem or case.is_build for case in report.cases("error"))
        return EXIT_FAILED if is_unreported else EXIT_PASSED
