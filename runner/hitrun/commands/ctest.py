"""`hitrun ctest`, which serves `hitrun_discover_tests`: CTest's script, and the two tests around the user's."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from functools import partial

import msgspec
import psutil
from msgspec import Struct, structs

from hitrun.commands import ctest_fixtures, last_failed, origin
from hitrun.commands.build import build_everything
from hitrun.commands.case_listing import whole_cases
from hitrun.commands.destination import remove_stale_reports
from hitrun.commands.listing import listed_workload
from hitrun.commands.loading import Earlier, LoadedSuite, Specs, load_suite, recall
from hitrun.commands.merge import merged
from hitrun.commands.session import Session, is_empty_shard, unmatched_errors
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError, SpecError
from hitrun.files import STATE_DIR, read_state, remove, remove_tree, shown, write_atomically
from hitrun.integrations import ctest
from hitrun.integrations.ctest_resources import binary_folders, find_resource_file, slots_of_gpus
from hitrun.judge.attempts import of_builds
from hitrun.judge.verdict import Facts, decide
from hitrun.machine.machine import Machine
from hitrun.model.options import Options
from hitrun.model.results import CaseResult, Report, RunInfo
from hitrun.plan.cases import Case
from hitrun.plan.selection import Selection
from hitrun.plan.workload import Workload, needed_by
from hitrun.report.terminal import Terminal
from hitrun.store import results_file
from hitrun.store.output import OutputFolder

_BUILDS = "builds"
_NOT_STARTED = "CTest could not start this test; CTest's own output says why, such as too few GPUs in the resource file"


def _refuse_own_folders(workload: Workload, script: str) -> None:
    own = set(map(os.path.realpath, binary_folders(script)))
    folders = [test.body.ctest for test in workload.tests if test.body.ctest and not test.skip]
    why = "this folder has the tests of hitrun_discover_tests, so the test would run itself; leave it out of PATHS"
    if faults := [f"{folder.place}: {why}" for folder in folders if os.path.realpath(folder.path) in own]:
        raise SpecError(faults)


def _script(options: Options, path: str, slots: list[int], *, bare_names: bool) -> str:
    folder, platform = OutputFolder(options.output.out), ""
    options, earlier = recall(options, folder)
    with contextlib.suppress(MachineError):
        backend = Specs(options, earlier).choose_backend()
        options, platform = structs.replace(options, machine=backend.pinned(options.machine)), backend.label
    with last_failed.explaining_absence(options, folder, lambda: platform):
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

    run: RunInfo
    unstarted: dict[str, CaseResult]  # By each test's name in CTest, its result if CTest cannot start it.
    paths: list[str] | None
    has_cases: bool  # In any shard.


def _this_run() -> str:
    return os.environ.get(ctest.RUN_VARIABLE, "")


def _mark_of_this_run(parts: str) -> str:
    return f"{parts}/{_BUILDS}/run-{_this_run()}"


def _mark_of_refusal(out: str) -> str:
    return os.path.join(out, STATE_DIR, f"ctest-refused-{_this_run()}")


def _in_use(out: str) -> MachineError:
    return MachineError(f"another ctest was using the output folder {shown(out)}; run ctest again once that has ended")


def _claim(out: str, runner: psutil.Process) -> bool:
    """Makes the folder this CTest's until it ends. No process of hitrun lives that long, so a lock would not do."""
    path = os.path.join(out, STATE_DIR, "ctest-owner")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Only for these few lines.
        pid, started = read_state(path, tuple[int, float]) or (runner.pid, 0.0)
        with contextlib.suppress(psutil.NoSuchProcess):
            owner = psutil.Process(pid)
            if pid != runner.pid and owner.create_time() == started and ctest_fixtures.is_alive(owner):
                return False
        if ctest.open_log(runner):  # Otherwise CTest is gone, and `runner` is whoever adopted us.
            write_atomically(path, msgspec.json.encode((runner.pid, runner.create_time())))
    return True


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


def _whole_selection(suite: LoadedSuite, earlier: Earlier) -> Selection:
    """No test sees more than its own program. So the programs are listed here, if only their lists can judge it."""
    selection, options = suite.workload.selection, suite.options
    if not (selection.unmatched or (options.selection.shard and not selection.has_cases)):
        return selection
    whole, _ = whole_cases(structs.replace(options, selection=structs.replace(options.selection, shard=None)), earlier)
    return whole.selection


def set_up(options: Options, terminal: Terminal, *, bare_names: bool) -> int:
    """Build once for all tests. A build that fails costs only its own tests, which report it."""
    out = options.output.out
    parts, runner = ctest.parts_folder(out), psutil.Process(os.getppid())
    if not _claim(out, runner):
        write_atomically(_mark_of_refusal(out), "")
        raise _in_use(out)
    remove(_mark_of_refusal(out))  # `ctest --repeat` may have tried before.
    ctest_fixtures.wait_for_earlier(out, terminal)
    with Session(options, terminal) as session:
        remove_tree(parts)
        session.recall_and_clear()
        suite = load_suite(options, session.earlier, by_case=False)
        suite.check_history_is_given()
        terminal.say(suite.heading)
        commit = origin.Commit(options.selection, session.supervisor).name()
        with Machine(suite.backend, options.machine, options.build, session.supervisor, terminal) as machine:
            results = _build(suite, machine)
            session.folder.last_runs.forget_builds(machine.built_ids(), suite.backend.label)
            session.folder.save_last_runs()
    selection = _whole_selection(suite, session.earlier)
    if not session.earlier.failed:
        results += unmatched_errors(selection)
    run = RunInfo(suite.backend.name, suite.backend.simulated, started=time.time(), shard=suite.workload.shard)
    run.commit, run.variant = commit, options.execution.variant
    results_file.write_part(os.path.join(parts, _BUILDS), run, results)
    # If nobody reads our output, CTest is gone, and `runner` may be whoever adopted us.
    if any(test.fixtures for test in suite.workload.tests) and not terminal.failure:
        ctest_fixtures.start_holder(suite, runner)
    unstarted = {
        ctest.name_in_ctest(test, bare_names=bare_names): Case.for_test(test).result("error", _NOT_STARTED)
        for test in suite.workload.tests
    }
    expected = _Expected(run, unstarted, origin.whole_paths(suite), selection.has_cases)
    write_atomically(_mark_of_this_run(parts), msgspec.json.encode(expected))
    return EXIT_PASSED


def _add_unstarted(root: str, expected: _Expected, runner: psutil.Process) -> bool:
    """Gives an error to each test that CTest selected and could not start. False if CTest's options left a test out."""
    present, tried = {name.partition("-")[2] for name in os.listdir(root)}, ctest.tried_tests(runner)
    is_whole = True
    for place, (name, error) in enumerate(expected.unstarted.items(), start=1):
        part = ctest.part_name(place, error.id)
        if part.partition("-")[2] in present:
            continue
        if name in tried:
            results_file.write_part(os.path.join(root, part), expected.run, [error])
        else:
            is_whole = False
    return is_whole


def _review_failures(options: Options, report: Report, folder: OutputFolder, *, is_whole: bool) -> None:
    tests = listed_workload(options, Earlier(), by_case=False).tests if is_whole and not report.run.ending else None
    last_failed.review(report, options, folder, tests)


def merge_parts(options: Options, terminal: Terminal) -> int:
    """It fails only for what none of CTest's tests has failed for, and if none of them ran."""
    out, runner = options.output.out, psutil.Process(os.getppid())
    if os.path.exists(_mark_of_refusal(out)) or not _claim(out, runner):
        raise _in_use(out)
    ctest_fixtures.take_down(out)
    root = ctest.parts_folder(out)
    if not (expected := read_state(_mark_of_this_run(root), _Expected)):
        remove_tree(root)  # CTest left out the set-up, so these may be an earlier run's.
    is_whole = bool(expected and _add_unstarted(root, expected, runner))
    names = sorted({_BUILDS, *(os.listdir(root) if os.path.isdir(root) else ())})
    folders = [os.path.join(root, name) for name in names]
    output = structs.replace(options.output, part=False)
    # CTest's own options may have left tests out, and those have not vanished.
    paths = expected.paths if expected and is_whole else None
    review = partial(_review_failures, options, is_whole=is_whole) if options.selection.last_failed else None
    with merged(folders, output, terminal, from_ctest=True, review=review, paths=paths) as report:
        if is_whole and expected and expected.has_cases and is_empty_shard(report):
            return EXIT_PASSED
        if report.exit_code not in (EXIT_PASSED, EXIT_FAILED):
            terminal.say("hitrun: no case ran, so this run is not green")
            return EXIT_FAILED
        is_unreported = any(case.is_problem or case.is_build for case in report.cases("error"))
        return EXIT_FAILED if is_unreported else EXIT_PASSED
