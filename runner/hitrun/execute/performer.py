"""Carrying out one case. It is a generator, which yields each process that it must wait for."""

from __future__ import annotations

import os
import shlex
import signal
import time
from collections.abc import Generator, Sequence
from functools import partial

from msgspec import Struct

from hitrun.devices.probe import Probe, ProbeCutShortError, probe_timeout
from hitrun.errors import MachineError
from hitrun.execute import judge, launch
from hitrun.execute.device_judge import judge_devices
from hitrun.execute.environment import Environments
from hitrun.execute.judge import Observation, Verdict
from hitrun.execute.launch import Commands, LaunchError, Scratch
from hitrun.execute.leases import Lease
from hitrun.execute.streams import Capture
from hitrun.files import shown, slug
from hitrun.plan.cases import Case, space_for
from hitrun.platforms.inventory import Inventory, attribute_report
from hitrun.platforms.masks import DeviceSpace
from hitrun.process.supervisor import STDERR, STDOUT, Process, Supervisor
from hitrun.results.events import CommandStarted, Emit
from hitrun.results.model import CaseResult
from hitrun.spec.models import Body

Task = Generator[Process, None, CaseResult]


def log_path(folder: str, case_id: str, earlier_tries: int) -> str:
    return f"{folder}/{slug(case_id)}{f'.try{earlier_tries + 1}' if earlier_tries else ''}.log"


class Performer(Struct, dict=True):
    supervisor: Supervisor
    inventory: Inventory
    space: DeviceSpace
    probe_command: Sequence[str]
    environments: Environments
    commands: Commands
    scratch: Scratch
    log_folder: str
    emit: Emit
    verbose: bool

    def __post_init__(self) -> None:
        self._probes: dict[object, Probe] = {}
        self._confirmed: set[int] = set()  # Devices that the runtime is known to show under hitrun's name for them.

    def perform(self, case: Case, lease: Lease) -> Task:
        failed: list[CaseResult] = []
        while True:
            result = yield from self._attempt(case, lease, len(failed))
            # A pass under xfail is no accident to try again, and a device with a survivor on it is not fit for one.
            if result.status != "failed" or case.body.xfail or len(failed) == case.body.retries or result.survivors:
                break
            failed.append(result)
        if failed and result.status == "skipped":
            result = failed.pop()  # A skip does not make up for a failure.
        elif failed and result.status == "passed":
            result.status, result.message = "flaky", f"passed on try {len(failed) + 1}"
        result.tries = tuple(failed)
        return result

    def visibility(self, case: Case, held: Sequence[int] | None) -> dict[str, str]:
        if case.mask is not None:
            return case.mask
        return space_for(self.space, case.body).showing((case.focus or held) if case.body.run else None)

    def _attempt(self, case: Case, lease: Lease, earlier_tries: int) -> Task:
        body, verdict, result = case.body, Verdict(), case.result("passed")
        result.started, result.held, began = time.time(), lease.devices, time.monotonic()
        environment, result.environment = self.environments.make(
            body, case.test.needs, self.visibility(case, lease.devices)
        )
        capture, folder, report = None, "", ""
        try:
            if case.mask is None and not self._confirmed.issuperset(lease.devices):
                yield from self._confirm(case, case.focus or lease.devices)
                result.started, began = time.time(), time.monotonic()
            if body.probes:
                seen = yield from self._look(case, environment, earlier_tries)
                judge_devices(case, seen, self.inventory, verdict)
                report = attribute_report(seen) if body.report else ""
            if (body.run or body.call) and not verdict.error:
                folder = "" if body.cwd else self.scratch.take()
                log = partial(log_path, self.log_folder, case.id, earlier_tries)
                capture = Capture(judge.sought_in_output(body), body.expect.metrics, log)
                yield from self._run(case, lease, environment, folder, capture, result, verdict)
        except (LaunchError, MachineError) as error:
            verdict.error, result.unfinished = str(error), isinstance(error, ProbeCutShortError)
        result.duration = round(time.monotonic() - began, 6)
        result.status, result.message = verdict.conclusion(body.xfail)
        result.stdout += report
        if folder and self.scratch.give_back(folder, keep_files=result.fails):
            verdict.warnings.append(f"the files that it left are in {shown(folder)}")
        if capture:
            if result.fails:
                capture.save_log()
            result.log = capture.log and shown(capture.log)
            verdict.warnings += filter(None, [capture.log_fault])
        result.unmet, result.warnings, result.metrics = tuple(verdict.unmet), tuple(verdict.warnings), verdict.metrics
        return result

    def _look(self, case: Case, environment: dict[str, str], earlier_tries: int) -> Generator[Process, None, Inventory]:
        """Cases with one environment share one probe, but a retry or a repeat asks the runtime again."""
        body = case.body
        if case.mask is None and not (body.run or body.env or body.inherit_env or earlier_tries or case.round > 1):
            return self.inventory
        return (yield from self._probe(case, environment, body.timeout, (earlier_tries, case.round)))

    def _confirm(self, case: Case, held: Sequence[int]) -> Generator[Process, None, None]:
        """A program cannot tell which devices it was meant to get, so the first use of each is checked for it."""
        if visibility := self.space.showing(held):
            environment, _ = self.environments.make(Body(), (), visibility)
            seen = yield from self._probe(case, environment, probe_timeout(case.body.timeout), ())
            if [device.identity for device in seen.devices] != [self.inventory.devices[each].identity for each in held]:
                ((name, value),) = visibility.items()
                actual = ", ".join(device.pci for device in seen.devices) or "no device"
                raise MachineError(f"the runtime does not keep to {name}={value}: it shows {actual}")
            if len(held) < len(self.inventory.devices) or len(held) == 1:
                self._confirmed.update(held)

    def _probe(
        self, case: Case, environment: dict[str, str], timeout: float, occasion: object
    ) -> Generator[Process, None, Inventory]:
        key = (frozenset(environment.items()), timeout, occasion)
        if key not in self._probes:
            self._announce(case, self.probe_command, environment, "")
            self._probes[key] = Probe.start(self.supervisor, self.probe_command, environment, timeout)
        probe = self._probes[key]
        if not probe.process.done:
            yield probe.process
        return probe.inventory()

    def _announce(self, case: Case, command: Sequence[str], environment: dict[str, str], folder: str) -> None:
        if self.verbose:
            variables = [f"{name}={value}" for name, value in self.environments.shown(environment, case.body).items()]
            moving = f"cd {shlex.quote(folder)} && " if folder else ""
            self.emit(CommandStarted(case.id, moving + shlex.join(["env", "-i", *variables, *command])))

    def _run(
        self,
        case: Case,
        lease: Lease,
        environment: dict[str, str],
        folder: str,
        capture: Capture,
        result: CaseResult,
        verdict: Verdict,
    ) -> Generator[Process, None, None]:
        body = case.body
        command = self.commands.whole(case, environment)
        result.command = tuple(
            word if word.isascii() else os.fsencode(word).decode(errors="replace") for word in command
        )
        cwd, stdin = body.cwd.path if body.cwd else folder, body.stdin.path if body.stdin else os.devnull
        if body.stdin and not (os.path.isfile(stdin) or stdin.startswith("/dev/")):
            raise LaunchError(f"{body.stdin.place}: no such file for stdin: {shown(stdin)}")
        launcher_folder = self.scratch.take() if body.ranks else ""
        if launcher_folder:
            environment = launch.for_launcher(environment, launcher_folder)
        self._announce(case, command, environment, cwd)
        try:
            process = self.supervisor.start(
                command, environment, capture, cwd=cwd, stdin=stdin, timeout=body.timeout, keep_open=lease.descriptors
            )
        except OSError as error:
            raise LaunchError(f"it could not start: {error.strerror}: {shown(error.filename or command[0])}") from None
        yield process
        capture.finish()
        code = process.returncode
        if launcher_folder:
            self.scratch.give_back(launcher_folder)
            if code and 128 < code < 128 + signal.NSIG:
                code = 128 - code  # How the launcher passes on a rank's signal.
        stdout, result.stderr, result.exit_code = capture.text(STDOUT), capture.text(STDERR), code
        result.stdout = judge.CALL_ANSWER.sub("", stdout) if body.call else stdout
        found = (capture.found(STDOUT), capture.found(STDERR))
        judge.judge_program(
            body, Observation(code, process.timed_out, stdout, result.stderr, *found, capture.readings), verdict
        )
        if process.cut_short:
            verdict.error, verdict.unmet, result.unfinished = "the run ended before it did", [], True
        if process.outlived_by:
            verdict.warnings.append(
                f"it left processes running, which were ended: {', '.join(process.outlived_by[:10])}"
            )
        if process.unkillable:
            result.survivors = tuple(process.unkillable)
            verdict.error = f"{', '.join(process.unkillable)} survived SIGKILL"
            if lease.devices:
                verdict.error += f"; device {', '.join(map(str, lease.devices))} is not handed out again"
