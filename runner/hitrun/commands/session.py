"""What a command that runs tests holds from its start to its reports."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

import msgspec

from hitrun.commands import conclusion, last_failed
from hitrun.commands.destination import Destination
from hitrun.commands.loading import Earlier, LoadedSuite, recall
from hitrun.commands.recorder import Recorder
from hitrun.errors import EXIT_PASSED, EXIT_SIGNAL_BASE, MachineError
from hitrun.files import STATE_DIR, read_state, write_atomically
from hitrun.machine.machine import Machine
from hitrun.model.options import Options
from hitrun.model.results import CaseResult, Report, problem
from hitrun.plan.selection import Selection, Selector
from hitrun.plan.workload import NothingSelectedError
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.store import earlier_tries
from hitrun.store.journal import JOURNAL

_MATCHED = f"{STATE_DIR}/matched.json"  # In the folder of a Slurm job: the selectors that its cases have matched.


def unmatched_errors(selection: Selection) -> list[CaseResult]:
    """For the selectors that only the devices or the programs' lists could show to match nothing."""
    return [problem(str(selector), selection.no_match(selector)) for selector in selection.unmatched]


def matched_in(folder: str) -> list[Selector]:
    return read_state(os.path.join(folder, _MATCHED), list[Selector]) or []


def is_empty_shard(report: Report) -> bool:
    """Every shard reports a skipped program, so such a skip is no case of the shard's own."""
    return bool(report.run.shard) and all(case.shared and case.status == "skipped" for case in report.cases())


class Review:
    """Adds to a run's results what only all of them together show. An ordinary run has nothing to add."""

    command = "run"  # What Slurm's jobs are to run.

    def watching(self, recorder: Recorder) -> contextlib.AbstractContextManager[None]:
        """Around the whole run, so that it may turn an error of the machine into a result."""
        return contextlib.nullcontext()

    def runs_on(self, machine: Machine) -> None:
        pass

    def of_node(self, report: Report) -> None:
        pass

    def of_cluster(self, report: Report, dead_nodes: Mapping[str, str]) -> None:
        pass


class Session:
    """As a context manager it holds the output folder, and owns this process's children and signals."""

    def __init__(self, options: Options, terminal: Terminal, destination: Destination | None = None) -> None:
        self.options, self.terminal = options, terminal
        self.destination = destination or Destination(options.output)
        self.folder = self.destination.folder
        self.earlier = Earlier()

    def __enter__(self) -> Session:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.destination)
            try:
                self.supervisor = stack.enter_context(Supervisor())
            except (OSError, MachineError):  # A machine that is out of processes must not keep the last run's reports.
                self.destination.remove_reports()
                raise
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def stop_when_unread(self) -> None:
        self.terminal.on_failure = lambda: self.supervisor.stop(signal.SIGPIPE)

    def break_silences(self) -> None:
        self.supervisor.on_poll = lambda: self.terminal.break_silence(self.supervisor.at_work)

    def recall_and_clear(self) -> None:
        """`--timings` may name the results that go now."""
        if self.options.output.part and os.path.exists(os.path.join(self.folder.path, JOURNAL)):
            earlier_tries.keep(self.folder.path)
        try:
            self.options, self.earlier = recall(self.options, self.folder)
        finally:
            self.destination.clear()
        if self.options.selection.last_failed and not self.options.output.part:
            for line in last_failed.announcement(self.options, self.folder, runs_everything=not self.earlier.failed):
                self.terminal.say(f"hitrun: {line}")

    def conclude(self, report: Report, suite: LoadedSuite | None, built: Sequence[str]) -> int:
        """Writes the reports, and gives the exit code. `built` are the ids of the builds that succeeded."""
        if suite and suite.options.output.part:
            self._leave_matches(suite.workload.selection)
        elif suite and not report.run.ending:
            self._check_selection(report, suite, built)
        conclusion.publish(report, self.destination, self.terminal, built)
        if stop_signal := self.supervisor.stop_signal:
            return EXIT_SIGNAL_BASE + stop_signal
        if suite and suite.workload.selection.has_cases and is_empty_shard(report):
            return EXIT_PASSED
        return report.exit_code

    def _leave_matches(self, selection: Selection) -> None:
        """A part sees only its share of the suite, so the run that started it judges the selectors."""
        if matched := [each for each in selection.selectors if each not in selection.unmatched]:
            write_atomically(os.path.join(self.folder.path, _MATCHED), msgspec.json.encode(matched))

    def _check_selection(self, report: Report, suite: LoadedSuite, built: Sequence[str]) -> None:
        options, tests, selection = suite.options, suite.workload.tests, suite.workload.selection
        shard = options.selection.shard
        if not report.entries and not (shard and selection.has_cases):
            raise NothingSelectedError(selection, tests)
        # A program that gave no list may have the matching cases, and has made the run red already.
        if not (self.earlier.failed or any(case.shared for case in report.cases("error"))):
            report.extend(unmatched_errors(selection))
            report.run.notes += selection.skip_tag_warnings(() if options.slurm.is_used else tests)
        if options.selection.last_failed:
            last_failed.review(report, options, self.folder, tests, built)
        if selection.is_unfiltered and not shard:
            self.folder.last_runs.lacks_tests = False
            if report.exit_code == EXIT_PASSED:
                self.folder.last_runs.retired = []  # The card may have been replaced.
