"""`hitrun run`. Start reading here: this is a whole run."""

from __future__ import annotations

import os
from functools import partial

from msgspec import structs

from hitrun.commands import last_failed
from hitrun.commands.destination import Destination
from hitrun.commands.loading import LoadedSuite, Specs, load_suite, recall_failures
from hitrun.commands.recorder import Recorder
from hitrun.commands.session import Review, Session
from hitrun.commands.slurm import run_on_slurm
from hitrun.commands.with_history import earlier_values
from hitrun.errors import EXIT_ALL_SKIPPED, UsageError
from hitrun.machine.backend import Backend
from hitrun.machine.machine import Machine
from hitrun.model.options import Options, OutputOptions
from hitrun.model.remembered import EarlierValues, Remembered
from hitrun.report.terminal import Terminal
from hitrun.run.engine import Engine
from hitrun.store.journal import Journal


def run(options: Options, terminal: Terminal, review: Review | None = None) -> int:
    if options.execution.debugger:
        return _debug(options, terminal)
    with Session(options, terminal) as session:
        session.stop_when_unread()
        session.break_silences()
        session.recall_and_clear()
        if options.execution.stream and options.slurm.is_used:
            raise UsageError("--stream cannot show the output of Slurm's jobs; leave it out, or run hitrun under srun")
        specs = partial(Specs, session.options, session.earlier)
        with last_failed.explaining_absence(session.options, session.folder, lambda: specs().choose_backend().label):
            carry_out = run_on_slurm if options.slurm.is_used else _run_here
            return carry_out(session, review or Review())


def _run_here(session: Session, review: Review) -> int:
    options, supervisor = session.options, session.supervisor
    suite, built = None, []
    with Journal.create(session.folder.path) as journal:
        recorder = Recorder(options, journal, session.terminal)

        def count_devices(backend: Backend) -> int:
            with Machine(backend, options.machine, options.build, supervisor, recorder) as machine:
                return len(machine.find_devices().inventory.devices)

        with recorder.noting_the_ending(supervisor), review.watching(recorder):
            suite = load_suite(options, session.earlier, count_devices)
            suite.check_history_is_given()
            recorder.loaded(suite, supervisor)
            with Machine(suite.backend, options.machine, options.build, supervisor, recorder) as machine:
                devices = machine.find_devices(are_needed=suite.needs_a_device)
                review.runs_on(machine)
                plan = suite.plan(machine, devices)
                machine.meter = recorder.meter_for(machine, devices)
                recorder.planned(plan, devices)
                remembered = _remembered(session, suite, recorder)
                out, is_diagnosis = session.folder.path, recorder.run.is_diagnosis
                engine = Engine(
                    machine, devices, options.execution, remembered, out, recorder, is_diagnosis=is_diagnosis
                )
                engine.run(plan)
                recorder.used_compilers(machine.builder.compilers)
                built = machine.built_ids()
        report = recorder.report()
        review.of_node(report)
        return session.conclude(report, suite, built)


def _debug(options: Options, terminal: Terminal) -> int:
    """It has an output folder of its own, so the last run's reports, timings and failures stay, as does the history."""
    options, earlier = recall_failures(options)
    if options.slurm.is_used or options.selection.shard or options.cases.repeat > 1 or options.execution.sanitize:
        raise UsageError("--debugger runs one case once, here: leave out Slurm, --shard, --repeat and --sanitize")
    out = os.path.join(options.output.out, "debugger")
    options = structs.replace(
        options,
        selection=structs.replace(options.selection, last_failed=False),
        cases=structs.replace(options.cases, retries=0),
        execution=structs.replace(options.execution, slots_per_gpu=1, fail_on_skip=False),
        output=structs.replace(options.output, out=out),
    )
    terminal.forgo_bar()
    with Session(options, terminal, Destination(OutputOptions(out))) as session:
        session.earlier = earlier
        session.destination.clear()
        return _run_here(session, Review()) or EXIT_ALL_SKIPPED  # A selected build may have passed.


def _remembered(session: Session, suite: LoadedSuite, recorder: Recorder) -> Remembered:
    last = session.folder.last_runs
    values = earlier_values(suite.options, recorder.run) if suite.tolerances else EarlierValues()
    timings, room = {**session.earlier.timings, **last.timings}, {**session.earlier.room, **last.room}
    return Remembered(timings, last.disturbed, last.failed, values, room)
