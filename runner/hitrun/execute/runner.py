"""Carrying out one try of a case, or one listing, on the devices that it holds."""

from __future__ import annotations

import os
import shlex
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from hitrun.discover.errors import ListingError
from hitrun.errors import MachineError
from hitrun.execute.launch import Commands, LaunchError
from hitrun.execute.probes import Probes
from hitrun.execute.ranks import MpiJob
from hitrun.execute.scratch import Scratch
from hitrun.execute.streams import Capture
from hitrun.files import shown, slug
from hitrun.judge import cases as judge
from hitrun.judge.attempt import Attempt, CaseReport, ProgramRun
from hitrun.judge.devices import count_fault
from hitrun.judge.programs import load_failure, sought_in_output
from hitrun.machine.leases import Lease
from hitrun.machine.machine import Devices, Machine
from hitrun.machine.probe import ProbeCutShortError
from hitrun.model.events import CommandStarted, Emit
from hitrun.model.ids import CaseId
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case, InnerCase
from hitrun.process.limits import ShortageError
from hitrun.process.supervisor import STDERR, STDOUT, Output, Process, Sink, StoppedError
from hitrun.words import describe_exit

if TYPE_CHECKING:  # A run without frameworks does not pay for importing them.
    from hitrun.discover.framework import Program
    from hitrun.execute.inner import InnerRun

_LEAST_LISTING_TIMEOUT = 10.0


def _log_path(folder: str, case_id: CaseId, earlier_tries: int) -> str:
    number = f".try{earlier_tries + 1}" if earlier_tries else ""
    return f"{folder}/{slug(str(case_id))}{number}.log"


def _printable(command: Sequence[str]) -> tuple[str, ...]:
    return tuple(word if word.isascii() else os.fsencode(word).decode(errors="replace") for word in command)


class Runner:
    def __init__(
        self, machine: Machine, devices: Devices, options: ExecutionOptions, scratch: Scratch, logs: str, emit: Emit
    ) -> None:
        self._machine = machine
        self._devices = devices
        self._verbose = options.verbose
        self._commands = Commands(machine.build_dir, options.wrap)
        self._probes = Probes(machine, devices, self._announce)
        self._scratch = scratch
        self._logs = logs
        self._emit = emit

    def _environment(self, case: Case, lease: Lease) -> tuple[dict[str, str], dict[str, str]]:
        body, visibility = case.body, case.mask
        if visibility is None:
            ordinals = (case.id.devices or lease.devices) if body.run else None
            visibility = self._devices.space.for_environment(body.env).showing(ordinals)
        return self._machine.environments.make(body, case.test.needs, visibility)

    def _announce(self, case: Case, command: Sequence[str], environment: dict[str, str], folder: str = "") -> None:
        if self._verbose:
            variables = self._machine.environments.shown(environment, case.body)
            words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]
            moving = f"cd {shlex.quote(folder)} && " if folder else ""
            self._emit(CommandStarted(str(case.id), moving + shlex.join(words)))

    def _start(
        self,
        case: Case,
        lease: Lease,
        command: Sequence[str],
        environment: dict[str, str],
        sink: Sink,
        folder: str,
        timeout: float,
    ) -> Process:
        body = case.body
        cwd, stdin = body.cwd.path if body.cwd else folder, body.stdin.path if body.stdin else os.devnull
        if body.stdin and not (os.path.isfile(stdin) or stdin.startswith("/dev/")):
            raise LaunchError(f"{body.stdin.place}: no such file for stdin: {shown(stdin)}")
        self._announce(case, command, environment, cwd)
        try:
            return self._machine.supervisor.start(
                command, environment, sink, cwd=cwd, stdin=stdin, timeout=timeout, keep_open=lease.descriptors
            )
        except OSError as error:
            raise LaunchError(f"it could not start: {error.strerror}: {shown(error.filename or command[0])}") from None

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> CaseResult:
        body = case.body
        folder = self._scratch.take() if (body.run or body.call) and not body.cwd else ""
        log = partial(_log_path, self._logs, case.id, earlier_tries)
        capture = Capture(sought_in_output(body), body.expect.metrics, log)
        attempt = await self._observe(case, lease, earlier_tries, folder, capture)
        result = judge.of_attempt(case, attempt, self._devices.inventory)
        if folder and self._scratch.give_back(folder, keep_files=result.fails):
            result.warnings += (f"the files that it left are in {shown(folder)}",)
        if result.fails and attempt.program:
            capture.save_log()
        result.log = capture.log and shown(capture.log)
        if capture.log_fault:
            result.warnings += (capture.log_fault,)
        return result

    async def _observe(self, case: Case, lease: Lease, earlier_tries: int, folder: str, capture: Capture) -> Attempt:
        body = case.body
        environment, own_variables = self._environment(case, lease)
        command: list[str] = []
        clock = self._machine.supervisor.clock
        visible, program, error, cut_short = None, None, "", False
        started, began = time.time(), clock()
        stack = ExitStack()
        try:
            await self._probes.confirm(case, lease.devices)
            started, began = time.time(), clock()
            if body.probes:
                visible = await self._probes.visible_to(case, environment, earlier_tries)
            if (body.run or body.call) and not (visible and count_fault(body, visible)):
                if inner := self._choose(case, environment, folder, capture, stack):
                    command, environment = self._commands.wrapped(inner.command), inner.environment
                else:
                    command = self._commands.whole(case, environment)
                if body.ranks:
                    with self._scratch.borrowed() as launcher_folder:
                        job = MpiJob(body, command, environment, launcher_folder)
                        command = job.shown_command
                        program, cut_short = await self._run(case, lease, job.command, job.environment, folder, capture)
                        program = job.with_ranks(program)
                else:
                    program, cut_short = await self._run(case, lease, command, environment, folder, capture, inner)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as fault:
            error, cut_short = str(fault), isinstance(fault, ProbeCutShortError)
        finally:
            stack.close()
        error = error or capture.search_fault
        duration = round(clock() - began, 6)
        command_shown = _printable(command)
        return Attempt(
            started, duration, lease.devices, command_shown, own_variables, visible, program, error, cut_short
        )

    async def _run(
        self,
        case: Case,
        lease: Lease,
        command: list[str],
        environment: dict[str, str],
        folder: str,
        capture: Capture,
        inner: InnerRun | None = None,
    ) -> tuple[ProgramRun, bool]:
        process = self._start(case, lease, command, environment, inner or capture, folder, case.body.timeout)
        await process
        report = inner.finish() if inner else CaseReport()
        capture.finish()
        program = ProgramRun(
            process.returncode,
            capture.text(STDOUT),
            capture.text(STDERR),
            capture.found(STDOUT),
            capture.found(STDERR),
            capture.readings,
            process.timed_out,
            tuple(process.outlived_by),
            tuple(process.unkillable),
            report=report,
        )
        return program, process.cut_short

    def _program(self, case: Case, environment: dict[str, str], folder: str) -> Program:
        from hitrun.discover.framework import Program

        body = case.body
        path, *arguments = self._commands.program(case, environment)
        return Program(path, arguments, environment, body.cwd.path if body.cwd else folder)

    def _choose(
        self, case: Case, environment: dict[str, str], folder: str, capture: Capture, stack: ExitStack
    ) -> InnerRun | None:
        if not case.inner:
            return None
        from hitrun.execute.inner import InnerRun

        own_folder = stack.enter_context(self._scratch.borrowed())
        return InnerRun(case.body.framework, self._program(case, environment, folder), case.inner, own_folder, capture)

    async def list_cases(self, program: Case, lease: Lease) -> list[InnerCase]:
        """On every run, and with the devices that the cases will see, since the list may depend on anything."""
        from hitrun.discover import framework

        environment, _ = self._environment(program, lease)
        folder, output = self._scratch.take(), _Answer()
        timeout = max(program.body.timeout, _LEAST_LISTING_TIMEOUT)

        async def ask(arguments: list[str], variables: dict[str, str]) -> tuple[int, bytes]:
            nonlocal output
            output = _Answer()
            process = self._start(program, lease, [listed.path, *arguments], variables, output, folder, timeout)
            await process
            return _exit_code_of_listing(process, output), output.stdout_bytes

        try:
            listed = self._program(program, environment, folder)
            return await framework.named(program.body.framework).list_cases(listed, ask, folder)
        except LaunchError as error:
            raise ListingError(str(error)) from None
        except ListingError as error:
            error.output = (output.stdout + output.stderr)[-4000:]
            raise
        finally:
            self._scratch.give_back(folder)


class _Answer(Output):
    @property
    def stdout_bytes(self) -> bytes:
        """A name must go back to its program as it came."""
        return bytes(self._streams[STDOUT])


def _exit_code_of_listing(process: Process, output: Output) -> int:
    if process.cut_short:
        raise StoppedError(signal.SIGTERM)
    if process.unkillable:
        raise ListingError(f"asked for its cases, {', '.join(process.unkillable)} survived SIGKILL", survivors=True)
    if process.timed_out:
        raise ListingError("asked for its cases, it timed out")
    if process.returncode is None or process.returncode < 0:
        raise ListingError(f"asked for its cases, it ended with {describe_exit(process.returncode)}")
    if unloaded := load_failure(process.returncode, output.stderr):
        raise ListingError(unloaded)
    return process.returncode
