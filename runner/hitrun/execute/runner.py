"""Carrying out one try of a case, in a process of its own."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from hitrun.errors import MachineError
from hitrun.execute.launch import LaunchError
from hitrun.execute.scratch import Loans
from hitrun.execute.starter import Starter, printable
from hitrun.execute.streams import Capture
from hitrun.files import shown
from hitrun.judge import cases as judge
from hitrun.judge.attempt import Attempt, ProgramRun
from hitrun.judge.programs import sought_in_output
from hitrun.machine.leases import Lease
from hitrun.machine.probe import ProbeCutShortError
from hitrun.model.remembered import EarlierValues
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process.limits import ShortageError
from hitrun.process.supervisor import STDERR, STDOUT, Process, Sink

if TYPE_CHECKING:  # A run pays for importing only what its tests use.
    from collections.abc import Callable

    from hitrun.execute.lister import Lister
    from hitrun.execute.sanitizer import Sanitizer


def program_run(capture: Capture, returncode: int | None, process: Process | None = None) -> ProgramRun:
    capture.finish()
    found = (capture.found(STDOUT), capture.found(STDERR))
    seen = ProgramRun(returncode, capture.text(STDOUT), capture.text(STDERR), *found, capture.readings)
    if process and (process.timed_out or process.outlived_by or process.unkillable):
        leftovers = {"outlived_by": tuple(process.outlived_by), "unkillable": tuple(process.unkillable)}
        return structs.replace(seen, timed_out=process.timed_out, **leftovers)
    return seen


def attach_log(result: CaseResult, capture: Capture, *, has_run: bool) -> None:
    if result.fails and has_run:
        capture.save_log()
    result.log = capture.log and shown(capture.log)
    if capture.log_fault:
        result.warnings += (capture.log_fault,)


class Launch(Struct):
    """A process to start. Each of a framework, a sanitizer, a wrapper and a launcher may change it in turn."""

    command: list[str]
    environment: dict[str, str]
    sink: Sink
    shown_command: list[str] = []
    how: dict[str, Any] = {}  # For the supervisor.
    flushes: list[Callable[[], None]] = []  # They pass on the output that they still hold, once the process has ended.
    findings: list[Callable[[ProgramRun], ProgramRun]] = []  # Each adds what it saw, after that.


class Runner:
    def __init__(self, starter: Starter, lister: Lister, sanitizer: Sanitizer | None, earlier: EarlierValues) -> None:
        self._earlier = earlier
        self._starter = starter
        self._lister = lister
        self._sanitizer = sanitizer
        self._left_running: dict[Case, Process] = {}

    def capture_for(self, case: Case, earlier_tries: int) -> Capture:
        log = partial(self._starter.log_path, case.id, earlier_tries)
        return Capture(sought_in_output(case), case.body.expect.metrics, log)

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> CaseResult:
        body, scratch = case.body, self._starter.scratch
        folder = scratch.take() if (body.run or body.call) and not body.cwd else ""
        capture = self.capture_for(case, earlier_tries)
        attempt = await self._observe(case, lease, earlier_tries, folder, capture)
        if body.expect.metrics:
            attempt = self._with_earlier_values(case, attempt)
        result = judge.of_attempt(case, attempt, self._starter.inventory)
        if folder and scratch.give_back(folder, keep_files=result.fails):
            result.warnings += (f"the files that it left are in {shown(folder)}",)
        attach_log(result, capture, has_run=bool(attempt.program))
        if result.fails and not body.holds_devices:
            result.devices = self._starter.devices_behind(case, result)
        return result

    def _with_earlier_values(self, case: Case, attempt: Attempt) -> Attempt:
        rules, of = case.body.expect.compared_metrics, self._earlier.of
        if not (rules and attempt.program):
            return attempt
        if not of:
            return structs.replace(attempt, error=attempt.error or self._earlier.fault)
        values = {name: of(case.id.base, name, rule.unit) for name, rule in rules.items()}
        return structs.replace(attempt, program=structs.replace(attempt.program, earlier_values=values))

    async def end_leftovers(self, case: Case) -> None:
        """Of a set-up, whose processes were let live for the tests that need them."""
        if process := self._left_running.pop(case, None):
            self._starter.supervisor.terminate(process)
            await process

    async def _observe(self, case: Case, lease: Lease, earlier_tries: int, folder: str, capture: Capture) -> Attempt:
        body, starter, clock = case.body, self._starter, self._starter.supervisor.clock
        environment, own_variables = starter.environment(case, lease)
        command: tuple[str, ...] = ()
        visible, program, error, cut_short = None, None, "", False
        started, began = time.time(), clock()
        try:
            await starter.probes.confirm(case, lease.devices)
            if case.imported:
                case = await self._lister.with_command(case, lease)
            started, began = time.time(), clock()
            can_start = bool(body.run or body.call)
            if body.probes:
                from hitrun.judge.devices import count_fault

                visible = await starter.probes.visible_to(case, environment, earlier_tries)
                can_start &= not (visible and count_fault(body, visible))
            if can_start:
                with Loans(starter.scratch) as loans:
                    launch = self._prepare(case, environment, folder, capture, loans.borrow)
                    command = printable(launch.shown_command)
                    program, cut_short = await self._run(case, lease, launch, folder, capture)
            if (
                visible
                and not cut_short
                and (body.expect.health or body.expect.asks_for_lost_cards(len(visible.devices)))
            ):
                visible = await starter.probes.health.examine(case, visible, earlier_tries)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as fault:
            error, cut_short = str(fault), isinstance(fault, ProbeCutShortError)
        error, duration = error or capture.search_fault, round(clock() - began, 6)
        return Attempt(started, duration, lease.devices, command, own_variables, visible, program, error, cut_short)

    def _prepare(
        self, case: Case, environment: dict[str, str], folder: str, capture: Capture, borrow: Callable[[], str]
    ) -> Launch:
        commands = self._starter.commands
        launch = Launch(commands.program(case, environment), environment, capture)
        if case.imported:
            from hitrun.execute import imported

            imported.prepare(case, launch)
        elif case.inner:
            from hitrun.execute import inner

            inner.prepare(case, launch, folder, borrow())
        launch.shown_command = commands.wrapped(case, launch.command, environment)
        if self._sanitizer and not case.test.is_fixture_step:
            self._sanitizer.prepare(launch, borrow())
            launch.command = commands.wrapped(case, launch.command, environment)
        else:
            launch.command = launch.shown_command
        if case.imported:
            from hitrun.execute import evidence

            evidence.refuse_no_repeats(case.imported, launch)
            evidence.ask_for_end(case, launch, borrow)
        if case.body.ranks:
            from hitrun.execute.ranks import MpiJob

            job = MpiJob(case.body, launch.command, launch.environment, borrow())
            launch.shown_command = [*job.launcher, *launch.shown_command]
            launch.command, launch.environment = job.command, job.environment
            launch.findings.insert(0, job.with_ranks)  # A sanitizer must know which ranks were stopped.
        return launch

    async def _run(
        self, case: Case, lease: Lease, launch: Launch, folder: str, capture: Capture
    ) -> tuple[ProgramRun, bool]:
        process = self._starter.start(
            case,
            lease,
            launch.command,
            launch.environment,
            launch.sink,
            folder,
            case.body.timeout,
            launch.shown_command,
            **launch.how,
        )
        process.is_spared = case.is_clean_up
        # The sanitizer keeps the output open for as long as anything that the test has left behind lives.
        process.awaits_output = bool(case.imported) and not self._sanitizer
        if case.may_leave_processes:
            await process.let_leftovers_live()
            self._left_running[case] = process
        else:
            await process
        for flush in launch.flushes:
            flush()
        seen = program_run(capture, process.returncode, process)
        for add_findings in launch.findings:
            seen = add_findings(seen)
        return seen, process.cut_short
