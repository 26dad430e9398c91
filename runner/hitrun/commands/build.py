"""`hitrun build`."""

from __future__ import annotations

import contextlib
import signal
from functools import partial

from hitrun.build import runtime
from hitrun.commands.loading import load_suite, recall_failures
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError
from hitrun.files import shown
from hitrun.machine.machine import Machine
from hitrun.model.options import Options
from hitrun.plan.targets import buildable, may_be_met, needs_a_device
from hitrun.plan.workload import Workload
from hitrun.process.supervisor import Supervisor
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.spec.models import Target, with_needs
from hitrun.words import joined


def build_everything(workload: Workload, machine: Machine) -> list[Target]:
    """All that these tests may need on a machine like the one that the options describe."""
    are_needed = needs_a_device(workload.tests, workload.extra_targets)
    if not machine.tools.arches and not machine.backend.simulator and machine.tools.platform.has_driver():
        machine.find_devices(are_needed=are_needed)
    is_met = partial(may_be_met, arches=machine.tools.arches, simulated=bool(machine.backend.simulated))
    tests = [test for test in workload.tests if not test.skip and is_met(test.body.requires)]
    named = dict.fromkeys([*(need for test in tests for need in test.needs), *workload.extra_targets])
    probe = runtime.probe_target()
    targets = with_needs([*([probe] if are_needed else []), *buildable(named, is_met)])
    if not (are_needed or machine.backend.is_bare_host):
        # A run with `--no-build` shows the devices if it has the probe, and goes on without.
        with contextlib.suppress(MachineError):
            machine.build_and_wait([probe])
    machine.build_and_wait(targets)
    return [target for target in targets if not target.is_any_output]


def build(options: Options, terminal: Terminal) -> int:
    """It leaves the reports alone, so it needs no lock on the output folder."""
    with Supervisor() as supervisor:
        terminal.on_failure = lambda: supervisor.stop(signal.SIGPIPE)
        suite = load_suite(*recall_failures(options))
        terminal.say(suite.heading)
        with Machine(suite.backend, options.machine, options.build, supervisor, terminal) as machine:
            outcomes = [machine.outcome_of(target) for target in build_everything(suite.workload, machine)]
    terminal.end_progress()
    for outcome in dict.fromkeys(outcomes):
        if outcome.status == "failed":
            log = f"\n  log: {outcome.log}" if outcome.log else ""
            terminal.say(f"\nERROR {outcome.message}\n" + "\n".join(text.from_first_error(outcome.detail, 30)) + log)
        elif outcome.status == "skipped":
            terminal.say(f"SKIP  {outcome.message}")
    counts = {status: sum(each.status == status for each in outcomes) for status in ("built", "failed", "skipped")}
    done = f"{text.tally(counts)} in {shown(machine.build_dir)}" if outcomes else "the tests need nothing built"
    ending = [done, text.simulation_note(suite.backend.simulated)]
    terminal.say(f"hitrun: {joined(ending)}")
    return EXIT_FAILED if counts["failed"] else EXIT_PASSED
