"""A fixture's service: a process that stays up while tests use it."""

from __future__ import annotations

import re
import signal

from hitrun.execute.launch import LaunchError
from hitrun.execute.runner import attach_log, program_run
from hitrun.execute.starter import Starter, printable
from hitrun.execute.streams import Capture
from hitrun.machine.leases import Lease
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process import family, patterns
from hitrun.process.supervisor import Process
from hitrun.process.tasks import Future
from hitrun.words import describe_exit

_LONGEST_MATCH = 4 << 10


class Service:
    def __init__(self, case: Case, ready: str, starter: Starter) -> None:
        self._case = case
        self._ready = ready
        self._starter = starter
        self._capture = Capture([], {}, lambda: starter.log_path(case.id, 0))
        self._recent = [b"", b""]
        self._decided = Future()  # It is ready, or never will be.
        self._is_ready = not ready
        self._error = ""
        self._command: list[str] = []
        self._process: Process | None = None
        self._failure: CaseResult | None = None

    async def start(self) -> None:
        case, starter = self._case, self._starter
        environment, _ = starter.environment(case, Lease())
        try:
            self._command = starter.commands.program(case, environment)
            timeout = case.body.timeout if self._ready else None
            self._process = starter.start(case, Lease(), self._command, environment, self._read, "", timeout)
        except LaunchError as error:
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

    def failure(self) -> CaseResult | None:
        """Why tests cannot rely on it, with its output; None while it is up."""
        if not self._failure and (message := self._error or self._ending()):
            self._failure = self._result(message)
        return self._failure

    def _result(self, message: str) -> CaseResult:
        seen, result = program_run(self._capture, None), self._case.result("error", message)
        result.command, result.stdout, result.stderr = printable(self._command), seen.stdout, seen.stderr
        attach_log(result, self._capture, has_run=bool(self._process))
        return result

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

    async def stop(self) -> CaseResult | None:
        """What went wrong with it, and no test has reported."""
        if not self._process:
            return None
        was_reported = bool(self._failure)
        self.failure()  # From here on, an exit is its answer to SIGTERM.
        self.end()
        await self._process
        self._capture.save_log()
        if self._process.unkillable:
            return self._result(f"{', '.join(self._process.unkillable)} survived SIGKILL")
        # Whoever stops the run may signal all of its processes, as Slurm does.
        return None if was_reported or self._starter.supervisor.stop_signal else self.failure()
