"""What a command that runs tests holds from its start to its reports."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator, Mapping

from hitrun.commands import conclusion, last_failed
from hitrun.commands.destination import Destination
from hitrun.commands.loading import Earlier, LoadedSuite, recall
from hitrun.commands.recorder import Recorder
from hitrun.errors import EXIT_PASSED, EXIT_SIGNAL_BASE, MachineError, UsageError
from hitrun.model.options import Options
from hitrun.model.results import Report
from hitrun.plan.workload import NothingSelectedError
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.store import earlier_tries
from hitrun.store.journal import JOURNAL


class Review:
    """Adds to a run's results what only all of them together show. An ordinary run has nothing to add."""

    command = "run"  # What Slurm's jobs are to run.

    def watching(self, recorder: Recorder) -> contextlib.AbstractContextManager[None]:
        """Around the whole run, so that it may turn an error of the machine into a result."""
        return contextlib.nullcontext()

    def of_node(self, report: Report) -> None:
        pass

    def of_cluster(self, report: Report, dead_nodes: Mapping[str, str]) -> None:
        pass


class Session:
    """As a context manager it holds the output folder, and owns this process's children and signals."""

    def __init__(self, options: Options, terminal: Terminal) -> None:
        self.options, self.terminal = options, terminal
        self.destination = Destination(options.output)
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

    def recall_and_clear(self) -> None:
        """`--timings` may name the results that go now. They stay only if `--last-failed` has nothing to run."""
        if self.options.output.part and os.path.exists(os.path.join(self.folder.path, JOURNAL)):
            earlier_tries.keep(self.folder.path)
        try:
            self.earlier = recall(self.options.selection, self.folder)
        finally:
            if self.earlier.failed != []:
                self.destination.clear()

    def conclude_without_failures(self) -> int:
        try:
            return last_failed.conclude_without_failures(self.folder, self.terminal)
        except UsageError:
            self.destination.remove_reports()
            raise

    @contextlib.contextmanager
    def explaining_absence(self) -> Iterator[None]:
        """Where `--last-failed` selects nothing, say what became of each failure."""
        try:
            yield
        except NothingSelectedError as error:
            failed = self.earlier.failed
            if failed and (notes := last_failed.note_absent(self.options.selection, self.folder, failed, error.tests)):
                raise UsageError("\n".join(["nothing selected:", *notes])) from None
            raise

    def conclude(self, report: Report, suite: LoadedSuite | None, built: Iterable[str]) -> int:
        """Writes the reports, and gives the exit code. `built` are the ids of the builds that succeeded."""
        if suite and not report.run.ending:
            self._check_selection(report, suite)
        conclusion.publish(report, self.destination, self.terminal, built)
        stop_signal = self.supervisor.stop_signal
        return EXIT_SIGNAL_BASE + stop_signal if stop_signal else report.exit_code

    def _check_selection(self, report: Report, suite: LoadedSuite) -> None:
        options, workload, failed = suite.options, suite.workload, self.earlier.failed
        is_part = bool(options.selection.shard or options.output.part)  # It may be empty while the whole is not.
        if not report.entries and not is_part:
            raise NothingSelectedError(workload.tests, filtered=not workload.selection.is_unfiltered)
        if failed and not options.output.part:
            notes = last_failed.note_absent(options.selection, self.folder, failed, workload.tests, report.cases())
            report.run.notes += notes
            last_failed.add_open_faults(report, self.folder.last_runs)
        if workload.selection.is_unfiltered and not is_part and report.exit_code == EXIT_PASSED:
            self.folder.last_runs.retired = []  # The card may have been replaced.
