"""What `--history` adds to a run. A file that cannot be used never keeps the reports from being written."""

from __future__ import annotations

import contextlib
import sqlite3

from hitrun.files import write_atomically
from hitrun.judge.metrics import MOST_RUNS
from hitrun.model.ids import node_suffix
from hitrun.model.options import Options
from hitrun.model.remembered import EarlierValues
from hitrun.model.results import Report, RunInfo
from hitrun.report.causes import fingerprint
from hitrun.store.history import comparison, database, editing
from hitrun.store.history.database import HistoryError
from hitrun.store.history.digest import Digest, MachineKind, SeriesKey, arch_of
from hitrun.store.history.table import Table


def earlier_values(options: Options, run: RunInfo) -> EarlierValues:
    """For `within`. The run must know its devices."""
    # A job of `--slurm-nodes` has plain ids, to which the merge adds the node.
    node = node_suffix(options.selection.nodes[0]) if options.selection.nodes else ""
    try:
        with database.reading(options.output.history) as stored:
            table = Table(stored, MachineKind(run.platform_label, run.variant, arch_of(run.hosts)))
    except HistoryError as error:
        return EarlierValues(fault=f"`within` cannot be checked: {error}")

    def of(case_id: str, name: str, unit: str) -> list[float]:
        return [point.value for point in table.last_passes(SeriesKey(case_id + node, name, unit), MOST_RUNS)]

    return EarlierValues(of)


def copy_for_jobs(path: str, copy: str) -> None:
    """The file may be on a disk that Slurm's jobs lack. If it is unusable so is the copy, and `within` is an error."""
    try:
        with database.reading(path) as stored, contextlib.closing(sqlite3.connect(copy)) as target:
            stored.backup(target)
    except HistoryError as error:
        write_atomically(copy, f"{error}\n")


class NewRun:
    """A run on its way into the file."""

    def __init__(self, path: str, report: Report) -> None:
        self._path = path
        # What the parts of a merge found in the history is found anew.
        report.run.notes = [note for note in report.run.notes if note not in report.run.history_notes]
        report.run.history_notes = []
        self._digest: Digest | None = Digest(report.run, report.cases(), fingerprint)
        try:
            with database.reading(path) as stored:
                self.report = comparison.compared(report, self._digest, stored)
        except HistoryError as error:
            self.report, self._digest = report, None
            self._note(f"this run is neither compared nor added: {error}")
            return
        if self.report.past and not self.report.past.runs:
            self._note(f"the history has no earlier run on {self._digest.kind}")
        elif self._digest.whole_paths and report.run.vanished is None:
            self._note("the history has no whole run of these paths, to tell which cases have vanished")

    def _note(self, note: str) -> None:
        self.report.run.notes.append(note)
        self.report.run.history_notes.append(note)

    def add(self) -> None:
        """Call it once the reports are written. What goes wrong is a note for the terminal alone."""
        if not self._digest:
            return
        try:
            with database.writing(self._path) as stored:
                why_not = editing.add(stored, self._digest)
        except HistoryError as error:
            why_not = str(error)
        if why_not:
            self.report.run.notes.append(f"this run is not added to the history: {why_not}")
