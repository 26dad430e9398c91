"""The smaller steps of a run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from hitrun.build.toolchain import ToolNames
from hitrun.commands.destination import Destination
from hitrun.commands.loading import Earlier, LoadedSuite, recall
from hitrun.errors import EXIT_PASSED, MachineError, UsageError
from hitrun.machine.backend import Backend
from hitrun.machine.machine import Devices, Machine
from hitrun.model.events import Emit
from hitrun.model.options import Options, SelectionOptions
from hitrun.model.remembered import EarlierValues
from hitrun.model.results import Report, RunInfo
from hitrun.plan import targets
from hitrun.plan.plan import Plan
from hitrun.plan.planner import Planner
from hitrun.plan.workload import NothingSelectedError
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.store.journal import JOURNAL


@contextlib.contextmanager
def supervising(destination: Destination) -> Iterator[Supervisor]:
    """A machine that is out of processes or descriptors must not leave the last run's reports."""
    with contextlib.ExitStack() as stack:
        try:
            supervisor = stack.enter_context(Supervisor())
        except (OSError, MachineError):
            destination.remove_reports()
            raise
        yield supervisor


def recall_and_clear(options: SelectionOptions, destination: Destination) -> Earlier:
    """`--timings` may name the results that go now. They stay only if `--last-failed` has nothing to run."""
    earlier = None
    if destination.options.part and os.path.exists(os.path.join(destination.folder.path, JOURNAL)):
        from hitrun.store import earlier_tries

        earlier_tries.keep(destination.folder.path)
    try:
        earlier = recall(options, destination.folder)
        return earlier
    finally:
        if earlier is None or earlier.failed != []:
            destination.clear()


def conclude_without_failures(destination: Destination, terminal: Terminal) -> int:
    try:
        from hitrun.commands import last_failed

        return last_failed.conclude_without_failures(destination.folder, terminal)
    except UsageError:
        destination.remove_reports()
        raise


@contextlib.contextmanager
def explaining_absence(options: SelectionOptions, earlier: Earlier, destination: Destination) -> Iterator[None]:
    """Where `--last-failed` selects nothing, say what became of each failure."""
    try:
        yield
    except NothingSelectedError as error:
        from hitrun.commands import last_failed

        if earlier.failed and (
            notes := last_failed.note_absent(options, destination.folder, earlier.failed, error.tests)
        ):
            raise UsageError("\n".join(["nothing selected:", *notes])) from None
        raise


def device_counter(options: Options, supervisor: Supervisor, emit: Emit) -> Callable[[Backend], int]:
    def count(backend: Backend) -> int:
        with Machine(backend, options.machine, options.build, supervisor, emit) as machine:
            return len(machine.find_devices().inventory.devices)

    return count


def make_plan(suite: LoadedSuite, machine: Machine, devices: Devices) -> Plan:
    workload, options = suite.workload, suite.options
    inventory, simulated = devices.inventory, devices.simulated
    tools = ToolNames(machine.tools)
    planner = Planner(inventory, devices.space, workload.selection, options.cases, tools, simulated=simulated)
    is_met = partial(targets.met_by_devices, inventory=inventory, simulated=simulated)
    extra_targets = targets.buildable(workload.extra_targets, is_met)
    plan = Plan(planner, workload, planner.expand(workload.tests), extra_targets, workload.ids_must_exist)
    plan.check(plan.cases)
    return plan


def earlier_values(suite: LoadedSuite, run: RunInfo) -> EarlierValues:
    if not (suite.options.output.history and suite.tolerances):
        return EarlierValues()
    from hitrun.commands import with_history

    return with_history.earlier_values(suite.options, run)


def conclude(
    report: Report,
    suite: LoadedSuite | None,
    earlier: Earlier,
    destination: Destination,
    terminal: Terminal,
    built: Iterable[str] = (),
) -> None:
    """A shard, or a part of CTest's run, may be empty while the whole is not."""
    if suite and not report.run.ending:
        options, tests = suite.options, suite.workload.tests
        if not report.entries and not (options.selection.shard or options.output.part):
            raise NothingSelectedError(tests, filtered=not suite.workload.selection.is_unfiltered)
        if earlier.failed and not options.output.part:
            folder = destination.folder
            from hitrun.commands import last_failed

            report.run.notes += last_failed.note_absent(
                options.selection, folder, earlier.failed, tests, report.cases()
            )
            last_failed.add_open_faults(report, folder.last_runs)
        is_whole = suite.workload.selection.is_unfiltered and not (options.selection.shard or options.output.part)
        if is_whole and report.exit_code == EXIT_PASSED:
            destination.folder.last_runs.retired = []  # The card may have been replaced.
    from hitrun.commands import conclusion

    conclusion.publish(report, destination, terminal, built)
