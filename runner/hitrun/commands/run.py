"""`hitrun run`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from msgspec import structs

from hitrun.commands import endings, steps
from hitrun.commands.destination import Destination
from hitrun.commands.loading import Earlier, LoadedSuite, load_suite
from hitrun.commands.recorder import Recorder
from hitrun.machine.machine import Devices, Machine
from hitrun.model.options import Options
from hitrun.model.remembered import Remembered
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.run.engine import Engine
from hitrun.store.journal import Journal
from hitrun.store.output import OutputFolder

if TYPE_CHECKING:
    from hitrun.commands.diagnose import Examiner


def run(options: Options, terminal: Terminal, examiner: Examiner | None = None) -> int:
    destination = Destination(options.output)
    with destination, steps.supervising(destination) as supervisor:
        endings.stop_when_unread(terminal, supervisor)
        earlier = steps.recall_and_clear(options.selection, destination)
        if earlier.failed == []:
            return steps.conclude_without_failures(destination, terminal)
        if earlier.failed and destination.folder.last_runs.has_failures_of_shard and not options.output.part:
            # They have been dealt out already. A second split would leave some of them to nobody.
            options = structs.replace(options, selection=structs.replace(options.selection, shard=None))
        with steps.explaining_absence(options.selection, earlier, destination):
            if options.slurm.is_used:
                from hitrun.commands.slurm import run_on_slurm

                return run_on_slurm(options, earlier, destination, supervisor, terminal, examiner)
            return _run_here(options, earlier, destination, supervisor, terminal, examiner)


def _run_here(
    options: Options,
    earlier: Earlier,
    destination: Destination,
    supervisor: Supervisor,
    terminal: Terminal,
    examiner: Examiner | None,
) -> int:
    suite, built = None, []
    with Journal.create(destination.folder.path) as journal:
        recorder = Recorder(options, journal, terminal)
        watching = examiner.noting_a_sick_runtime(recorder) if examiner else contextlib.nullcontext()
        with recorder.noting_the_ending(supervisor), watching:
            count_devices = steps.device_counter(options, supervisor, recorder)
            suite = load_suite(options, earlier, count_devices)
            suite.check_history_is_given()
            recorder.loaded(suite, supervisor)
            with Machine(suite.backend, options.machine, options.build, supervisor, recorder) as machine:
                devices = machine.find_devices(are_needed=suite.needs_a_device)
                _plan_and_execute(suite, machine, devices, destination.folder, recorder)
                built = machine.built_ids()
        report = recorder.report()
        if examiner:
            report = examiner.review(report, journal)
        steps.conclude(report, suite, earlier, destination, terminal, built)
        return endings.exit_code(report, supervisor)


def _plan_and_execute(
    suite: LoadedSuite, machine: Machine, devices: Devices, folder: OutputFolder, recorder: Recorder
) -> None:
    plan = steps.make_plan(suite, machine, devices)
    recorder.planned(plan, devices)
    last = folder.last_runs
    remembered = Remembered(last.timings, last.disturbed, last.failed, steps.earlier_values(suite, recorder.run))
    Engine(machine, devices, suite.options.execution, remembered, folder.path, recorder).run(plan)
    recorder.used_compilers(machine.builder.compilers)
