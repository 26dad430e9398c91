"""A fixture's service: a process that stays up while tests use it."""

from __future__ import annotations

import re

from hitrun.execute.launch import LaunchError
from hitrun.execute.runner import attach_log, program_run
from hitrun.execute.starter import Starter, printable
from hitrun.execute.streams import Capture
from hitrun.machine.leases import Lease
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process import patterns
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
            seen = program_run(self._capture, None)
            result = self._failure = self._case.result("error", message)
            result.command, result.stdout, result.stderr = printable(self._command), seen.stdout, seen.stderr
            attach_log(result, self._capture, has_run=bool(self._process))
        return self._failure

    def _ending(self) -> str:
        process = self._process
        if not process or not process.is_ending:
            return ""
        if process.timed_out:
            return f"its output did not match /{self._ready}/ within {self._case.body.timeout:g} s"
        return f"it ended with {describe_exit(process.returncode)}" + ("" if self._is_ready else " before it was ready")

    async def stop(self) -> str:
        """What could not be ended, if anything."""
        if not self._process:
            return ""
        self._starter.supervisor.terminate(self._process)
        await self._process
        return ", ".join(self._process.unkillable)
