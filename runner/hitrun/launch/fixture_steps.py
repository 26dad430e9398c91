"""A fixture whose commands this process runs: its set-up, its service and its teardown."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from hitrun.errors import MachineError, SpecError
from hitrun.files import remove_tree, shown
from hitrun.frameworks.base import LaunchError
from hitrun.kinds import Kind
from hitrun.launch.capture import Capture
from hitrun.launch.launcher import Launcher
from hitrun.launch.starter import Starter, printable
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.secrets import Secrets
from hitrun.plan.cases import Case
from hitrun.process import family, patterns
from hitrun.process.limits import ShortageError
from hitrun.process.supervisor import Process
from hitrun.process.tasks import Future
from hitrun.spec.models import Fixture
from hitrun.words import describe_exit

_LONGEST_MATCH = 4 << 10


def _remove_folder(folder: str) -> None:
    """Unpacked data often has read-only folders."""
    remove_tree(folder)
    for parent, names, _ in () if os.path.islink(folder) else os.walk(folder):
        for path in (os.path.join(parent, name) for name in (".", *names)):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    remove_tree(folder)


def _without_secrets(attempt: Attempt) -> Attempt:
    """The test that reports a fixture's failure has other variables, so the journal would not know these secrets."""
    secrets = Secrets()
    secrets.hide_in_log(attempt)
    return secrets.hide_in_try(attempt)


class LocalFixture:
    """`late_names` are those that expressions know only on the machine."""

    def __init__(self, fixture: Fixture, launcher: Launcher, late_names: Mapping[str, Any]) -> None:
        self._fixture = fixture
        self._launcher = launcher
        self._starter = launcher.starter
        self._late_names = late_names
        self._steps: dict[str, Case] = {}  # Empty unless there is something to take down.
        self._lease = Lease()
        self._service: Service | None = None
        self._failed_set_up: FailedStep | None = None

    def _prepare(self) -> None:
        folder, steps = self._fixture.folder, {}
        for name, test in self._fixture.steps.items():
            body = test.bind(self._late_names) if test.bind else test.body
            steps[name] = structs.replace(Case.for_test(test), body=body)
        _remove_folder(folder)
        if os.path.lexists(folder):
            raise MachineError(f"an earlier run's files cannot be removed from {shown(folder)}")
        os.makedirs(folder)
        self._steps = steps

    async def _run(self, step: Case) -> FailedStep | None:
        attempt = _without_secrets(await self._launcher.attempt(step, self._lease, 0))
        return None if attempt.outcome == "passed" else FailedStep(str(step.id), attempt)

    async def bring_up(self, lease: Lease, is_wanted: Callable[[], bool]) -> None:
        """Its commands see the devices of the lease, which must last until the fixture has been taken down."""
        self._lease = lease
        try:
            self._prepare()
        except (SpecError, MachineError) as error:
            self._failed_set_up = FailedStep(self._fixture.id, Attempt("error", str(error)))
            return
        if "setup" in self._steps:
            self._failed_set_up = await self._run(self._steps["setup"])
        if "service" in self._steps and not self._failed_set_up and is_wanted():
            self._service = Service(self._steps["service"], self._fixture.ready, self._starter)
            await self._service.start(lease)

    def failure(self) -> FailedStep | None:
        return self._failed_set_up or (self._service.failure() if self._service else None)

    def end_service(self) -> None:
        """Ahead of its turn, and without waiting."""
        if self._service:
            self._service.end()

    async def _tear_down(self, teardown: Case) -> FailedStep | None:
        if self._starter.supervisor.is_forced:
            return FailedStep(str(teardown.id), Attempt("error", "it was not run, as a second signal came"))
        os.makedirs(self._fixture.folder, exist_ok=True)  # It runs there, and a test may have removed it.
        return await self._run(teardown)

    async def take_down(self) -> list[FailedStep]:
        """Its folder stays if something went wrong, for the user to look at. A second call does nothing."""
        if not self._steps:
            return []
        failures = [await self._service.stop() if self._service else None]
        if "teardown" in self._steps:
            failures.append(await self._tear_down(self._steps.pop("teardown")))
        if "setup" in self._steps:
            await self._launcher.end_leftovers(self._steps["setup"])
        self._steps = {}
        if not any(failures) and not self.failure():
            _remove_folder(self._fixture.folder)
        return list(filter(None, failures))


class Service:
    """A process that stays up while tests use it."""

    def __init__(self, case: Case, ready: str, starter: Starter) -> None:
        self._case = case
        self._ready = ready
        self._starter = starter
        self._capture = Capture(case, (), lambda: starter.log_path(case.id, 0))
        self._recent = [b"", b""]
        self._decided = Future()  # It is ready, or never will be.
        self._is_ready = not ready
        self._error = ""
        self._command: list[str] = []
        self._variables: dict[str, str] = {}
        self._process: Process | None = None
        self._failure: FailedStep | None = None

    async def start(self, lease: Lease) -> None:
        case, starter = self._case, self._starter
        around = starter.surroundings(case, lease)
        environment, self._variables = around.environment, around.own_variables
        try:
            await starter.probes.confirm(case, lease.devices)
            self._command = starter.commands.program(case, environment)
            timeout = case.body.timeout if self._ready else None
            cwd = case.body.cwd.path if case.body.cwd else ""
            self._process = starter.start(case, lease, self._command, environment, self._read, cwd, timeout)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as error:
            self._error = str(error)
            return
        self._process.callbacks.append(self._decided.finish)
        if self._ready:
            await self._decided
        self._process.is_spared = True  # In a run that is stopped, it ends after the tests that use it.

    def _read(self, stream: int, data: bytes) -> None:
        self._capture(stream, data)
        if self._decided.done or self._is_ready or not self._process:
            return
        text = self._recent[stream] + data
        self._recent[stream] = text[-_LONGEST_MATCH:]
        try:
            self._is_ready = (
                patterns.first_match(self._ready, text.decode(errors="replace"), 0, re.MULTILINE) is not None
            )
        except patterns.SlowPatternError as error:
            self._error = str(error)
        if self._is_ready:
            self._starter.supervisor.set_timeout(self._process, None)
        if self._is_ready or self._error:
            self._decided.finish()

    def failure(self) -> FailedStep | None:
        """Why tests cannot rely on it, with its output; None while it is up."""
        if not self._failure and (message := self._error or self._ending()):
            self._failure = self._result(message)
        return self._failure

    def _result(self, message: str, kind: Kind = Kind.OTHER) -> FailedStep:
        seen = self._capture.finish(None)
        attempt = self._with_evidence(Attempt("error", message, kind, stdout=seen.stdout, stderr=seen.stderr))
        return FailedStep(str(self._case.id), attempt)

    def _with_evidence(self, attempt: Attempt) -> Attempt:
        """Also saves its log."""
        attempt = structs.replace(attempt, command=printable(self._command), environment=self._variables)
        return _without_secrets(self._capture.with_log(attempt, is_wanted=bool(self._process)))

    def _ending(self) -> str:
        process = self._process
        if not process:
            return ""
        if not process.is_ending:
            return "it died" if family.is_dying(process.pid) else ""
        if process.timed_out:
            return f"its output did not match /{self._ready}/ within {self._case.body.timeout:g} s"
        if process.cut_short and not self._has_crashed(process):
            return ""
        return f"it ended with {describe_exit(process.returncode)}" + ("" if self._is_ready else " before it was ready")

    @staticmethod
    def _has_crashed(process: Process) -> bool:
        """By a signal that hitrun did not send. It may have been dying already when it was asked to end."""
        sent = (signal.SIGTERM, signal.SIGKILL) if process.was_killed else (signal.SIGTERM,)
        return process.returncode is not None and process.returncode < 0 and -process.returncode not in sent

    def end(self) -> None:
        if self._process:
            self._starter.supervisor.terminate(self._process)

    async def stop(self) -> FailedStep | None:
        """What went wrong with it, and no test has reported."""
        if not self._process:
            return None
        was_reported = bool(self._failure)
        self.failure()  # From here on, an exit is its answer to SIGTERM.
        self.end()
        await self._process
        self._with_evidence(Attempt("passed"))  # The log is kept even if nothing went wrong.
        if self._process.unkillable:
            return self._result(f"{', '.join(self._process.unkillable)} survived SIGKILL", Kind.SURVIVOR)
        # Whoever stops the run may signal all of its processes, as Slurm does.
        return None if was_reported or self._starter.supervisor.stop_signal else self.failure()
