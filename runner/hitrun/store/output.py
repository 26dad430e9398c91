"""The output folder: one run at a time, with its logs and what it remembers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property

import msgspec

from hitrun.errors import MachineError, UsageError
from hitrun.files import STATE_DIR, NoLocksError, read_state, remove, shown, stamp, try_lock, write_atomically
from hitrun.model.results import CaseResult, Report
from hitrun.store.journal import JOURNAL
from hitrun.store.last_runs import LastRuns
from hitrun.store.results_file import RESULTS

_OWN_LOG = re.compile(r".*-[0-9a-f]{10}(\.try\d+)?\.log")
LAST_RUNS = f"{STATE_DIR}/history.json"


class OutputFolder:
    """Entering it takes it for one run. It can be read without."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.state = os.path.join(self.path, STATE_DIR)
        self.logs = os.path.join(self.path, "logs")
        self.results = os.path.join(self.path, RESULTS)
        self.unreadable: UsageError | None = None  # Why the results in it could not be taken in.
        self._news: Callable[[], Iterable[CaseResult]] | None = None  # Results that are taken in, but not yet saved.

    def __enter__(self) -> OutputFolder:
        try:
            os.makedirs(self.state, exist_ok=True)
            self._lock = os.open(os.path.join(self.state, "run"), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise UnwritableError(f"the output folder {shown(self.path)} is not writable: {error.strerror}") from None
        try:
            is_ours = try_lock(self._lock, way_out="give --out a folder on a local disk")
        except NoLocksError as error:
            os.close(self._lock)
            raise UnwritableError(str(error)) from None
        if not is_ours:
            os.close(self._lock)
            raise MachineError(f"the output folder {shown(self.path)} is in use by another run; choose one with --out")
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    @cached_property
    def last_runs(self) -> LastRuns:
        """With what a killed run, or results that were copied here, have to add."""
        last_runs = read_state(os.path.join(self.path, LAST_RUNS), LastRuns) or LastRuns()
        results_stamp = stamp(self.results)
        if results_stamp is not None and results_stamp == last_runs.results_stamp:
            return last_runs
        from hitrun.store.parts import KILLED, read_part

        try:
            if part := read_part(self.path):
                # A run that was refused says nothing of the cases that it never started.
                was_refused = results_stamp is None and part.run.ending != KILLED
                self._news = lambda: (case for case in part.cases() if not (was_refused and case.unfinished))
                last_runs.take_in(part.run, self._news())
                last_runs.results_stamp = results_stamp
        except UsageError as error:
            self.unreadable = error
        return last_runs

    def save_last_runs(self, folder: str = "") -> None:
        write_atomically(os.path.join(folder or self.path, LAST_RUNS), msgspec.json.encode(self.last_runs))

    def keep_failures(self) -> None:
        """To be called before the reports or the journal go. If it raises, they are the only record of a failure."""
        if not (self.last_runs.started and self._news):
            return
        try:
            self.save_last_runs()
        except OSError as error:
            if any(case.fails for case in self._news()):
                raise UnwritableError(f"cannot record the failures in {shown(self.path)}: {error.strerror}") from None
        self._news = None

    def clear(self) -> None:
        remove(os.path.join(self.path, JOURNAL))
        for name in os.listdir(self.logs) if os.path.isdir(self.logs) else ():
            if _OWN_LOG.fullmatch(name):
                remove(os.path.join(self.logs, name))

    def remember(self, report: Report, built: Iterable[str] = ()) -> None:
        """To be called once its `results.json` is written."""
        self.last_runs.take_in(report.run, report.cases(), built)
        self.last_runs.results_stamp = stamp(self.results)
        self.save_last_runs()


class UnwritableError(MachineError):
    pass
