"""The output folder: one run at a time, no stale report, and what the next run remembers of this one."""

from __future__ import annotations

import contextlib
import os
import re
from functools import cached_property

import msgspec
from msgspec import Struct

from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, read_state, remove, shown, try_lock, write_atomically
from hitrun.plan.selection import without_repeat
from hitrun.report.journal import JOURNAL
from hitrun.report.stored import RESULTS
from hitrun.results.model import Report

_OWN_LOG = re.compile(r".*-[0-9a-f]{10}(\.try\d+)?\.log")


class History(Struct):
    timings: dict[str, float] = {}
    failed: list[str] = []


class OutputFolder:
    def __init__(self, path: str, junit: str = "") -> None:
        self.path = os.path.abspath(path)
        self.state = os.path.join(self.path, STATE_DIR)
        self.logs = os.path.join(self.path, "logs")
        self._junit = os.path.abspath(junit or os.path.join(path, "junit.xml"))
        self._results, self._html = (os.path.join(self.path, name) for name in (RESULTS, "report.html"))

    def __enter__(self) -> OutputFolder:
        try:
            os.makedirs(self.state, exist_ok=True)
            self._lock = os.open(os.path.join(self.state, "run"), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            with contextlib.suppress(OSError):
                remove(self._junit)
            raise MachineError(f"the output folder {shown(self.path)} is not writable: {error.strerror}") from None
        if not try_lock(self._lock):
            os.close(self._lock)
            raise MachineError(f"the output folder {shown(self.path)} is in use by another run; choose one with --out")
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def remove_reports(self) -> None:
        for path in (self._junit, os.path.join(self.path, "junit.xml"), self._results, self._html):
            remove(path)

    def clear(self) -> None:
        self.remove_reports()
        remove(os.path.join(self.path, JOURNAL))
        for name in os.listdir(self.logs) if os.path.isdir(self.logs) else ():
            if _OWN_LOG.fullmatch(name):
                remove(os.path.join(self.logs, name))
        os.makedirs(os.path.dirname(self._junit), exist_ok=True)

    @cached_property
    def history(self) -> History:
        return read_state(f"{self.state}/history.json", History) or History()

    def publish(self, report: Report, *, whole_suite: bool, results_only: bool = False) -> list[str]:
        """Writes all the reports or none, and gives their paths."""
        try:
            write_atomically(self._results, msgspec.json.encode(report) + b"\n")
            if results_only:
                return []
            from hitrun.report import html, junit

            self._remember(report, whole_suite)
            write_atomically(self._html, html.document(report))
            write_atomically(self._junit, junit.document(report))
        except OSError:
            with contextlib.suppress(OSError):
                self.remove_reports()
            raise
        return [shown(path) for path in (self._junit, self._html, self._results)]

    def _remember(self, report: Report, whole_suite: bool) -> None:
        history = self.history
        failed = dict.fromkeys(() if whole_suite else history.failed)
        now_failed: dict[str, None] = {}
        for case in report.cases:
            case_id = without_repeat(case.id.removesuffix(f"[node={case.host}]") if report.run.by_node else case.id)
            if case.started and not case.unfinished:
                history.timings[case_id] = case.duration
            if case.fails:
                now_failed[case_id] = None
            elif failed:
                # A test that failed before it had cases is in there under its own id.
                failed.pop(case_id, None)
                failed.pop(case.test_id, None)
        history.failed = list(failed | now_failed)
        write_atomically(f"{self.state}/history.json", msgspec.json.encode(history))
