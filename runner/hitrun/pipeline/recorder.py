"""Passes a run's events to the journal and the terminal, and turns them into its report."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterable, Sequence

from hitrun.files import shown
from hitrun.pipeline.options import DEFAULT_OUT, Options
from hitrun.plan.cases import Case
from hitrun.plan.selection import without_repeat
from hitrun.report.journal import Journal, Line
from hitrun.report.terminal import Terminal
from hitrun.results.events import CaseFinished, Event, Notice
from hitrun.results.model import CaseResult, Host, Report, RunInfo
from hitrun.spec.discovery import SpecFile


class Recorder:
    def __init__(self, options: Options, journal: Journal, terminal: Terminal) -> None:
        host = Host(os.environ.get("SLURMD_NODENAME") or os.uname().nodename)
        self.run = RunInfo(options.platform, hosts=[host], started=time.time())
        self.on_failure: Callable[[CaseResult], None] = lambda _result: None
        self.files: dict[str, SpecFile] = {}
        self._options = options
        self._journal = journal
        self._terminal = terminal

    def __call__(self, event: Event) -> None:
        if isinstance(event, CaseFinished):
            result = event.result
            if result.status == "skipped" and self._options.fail_on_skip:
                result.status, result.message = "failed", f"skipped, under --fail-on-skip: {result.message}"
            if result.fails:
                result.rerun = self._rerun(result)
            self._journal.write(Line(result=result))
            if result.fails:
                self.on_failure(result)
            if self._journal.failure:
                raise self._journal.failure
        elif isinstance(event, Notice) and event.lasting:
            self.run.notes.append(event.text)
            self._journal.write(Line(run=self.run))
        self._terminal(event)

    def _rerun(self, result: CaseResult) -> str:
        options, file = self._options, self.files[result.spec]
        words = ["hitrun", shown(file.path_to_give), "--only", without_repeat(result.id), *options.conditions()]
        if not options.part:
            words += ["--no-build"] * options.no_build + ["--out", options.out] * (options.out != DEFAULT_OUT)
        return shlex.join(words + ["--fail-on-skip"] * options.fail_on_skip)

    def plan(self, cases: Iterable[Case], others: Sequence[CaseResult] = ()) -> None:
        """From here on, these are errors until their results come."""
        planned = [*(case.unfinished() for case in cases), *others]
        self._journal.write(Line(self.run, planned))
        if self._journal.failure:
            raise self._journal.failure

    def end(self, reason: str) -> None:
        self.run.ending = self.run.ending or reason
        self._journal.write(Line(run=self.run))

    def report(self) -> Report:
        self.run.duration = round(time.time() - self.run.started, 3)
        return self._journal.report(self.run)
