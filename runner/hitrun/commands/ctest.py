"""`hitrun ctest`, which serves `hitrun_discover_tests`: CTest's script, and the two tests around the user's."""

from __future__ import annotations

import contextlib
import os
import time

from msgspec import structs

from hitrun.commands.build import build_everything
from hitrun.commands.destination import Destination, remove_stale_reports
from hitrun.commands.listing import listed_workload
from hitrun.commands.loading import Earlier, Specs, load_suite, recall_failures
from hitrun.commands.merge import merged
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError
from hitrun.files import remove_tree, write_atomically
from hitrun.integrations import ctest
from hitrun.judge.cases import of_target
from hitrun.machine.machine import Machine
from hitrun.model.options import Options
from hitrun.model.results import RunInfo, count_statuses, exit_code_for
from hitrun.plan.workload import needed_by
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.store import results_file

_BUILDS = "builds"


def discover(options: Options, script: str, *, bare_names: bool, resource_file: str) -> int:
    try:
        earlier = recall_failures(options)
        with contextlib.suppress(MachineError):
            backend = Specs(options, earlier).choose_backend()
            options = structs.replace(options, machine=backend.pinned(options.machine))
        workload = listed_workload(options, earlier)
        write_atomically(script, "".join(ctest.script(options, workload, resource_file, bare_names=bare_names)))
    except Exception:
        remove_stale_reports(options.output)
        raise
    return EXIT_PASSED


def set_up(options: Options, terminal: Terminal) -> int:
    """Build once for all tests. A build that fails costs only its own tests, which report it."""
    parts = ctest.parts_folder(options.output.out)
    with Destination(options.output) as destination, Supervisor() as supervisor:
        destination.clear()
        remove_tree(parts)
        suite = load_suite(options, Earlier())
        terminal.say(suite.heading)
        with Machine(suite.backend, options.machine, options.build, supervisor, terminal) as machine:
            machine.find_devices()
            built = set(build_everything(suite.workload, machine)) - needed_by(suite.workload.tests)
            extra = [target for target in suite.workload.extra_targets if target in built]
            results = [of_target(target, machine.outcome_of(target), place) for place, target in enumerate(extra)]
    failures = [result for result in results if result.fails]
    run = RunInfo(suite.backend.platform, suite.backend.simulated, started=time.time())
    document = results_file.document(run, count_statuses(failures), failures)
    write_atomically(os.path.join(parts, _BUILDS, results_file.RESULTS), document)
    return EXIT_PASSED


def merge_parts(options: Options, terminal: Terminal) -> int:
    """It fails only for what none of CTest's tests has failed for, and if none of them ran."""
    root = ctest.parts_folder(options.output.out)
    names = sorted({_BUILDS, *(os.listdir(root) if os.path.isdir(root) else ())})
    folders = [os.path.join(root, name) for name in names]
    with merged(folders, structs.replace(options.output, part=False), terminal, in_given_order=True) as report:
        if exit_code_for(report.summary) not in (EXIT_PASSED, EXIT_FAILED):
            terminal.say("hitrun: no case ran, so this run is not green")
            return EXIT_FAILED
        is_unreported = any(case.is_problem or case.is_build for case in report.cases("error"))
        return EXIT_FAILED if is_unreported else EXIT_PASSED
