"""The report files of an output folder. They are written all or none, and no stale one stays.

A file of the same name that hitrun did not write is neither removed nor replaced.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable

from hitrun.errors import UsageError
from hitrun.files import is_own, may_replace, remove, shown, write_atomically
from hitrun.model.options import OutputOptions
from hitrun.model.results import Report
from hitrun.report import junit
from hitrun.report.page import rendering
from hitrun.store import results_file
from hitrun.store.journal import JOURNAL, JOURNAL_START
from hitrun.store.results_file import RESULTS
from hitrun.words import not_own_file

PAGE = "report.html"
JUNIT = "junit.xml"


def _results(report: Report, _folder: str) -> Iterable[bytes]:
    return results_file.document(report.run, report.summary, report.cases())


# Each format is given the report and the folder of its file, from which any links count. They are written in this
# order: `junit.xml` comes last, since CI takes it for the end of the run.
FORMATS: dict[str, Callable[[Report, str], Iterable[bytes]]] = {
    RESULTS: _results,
    PAGE: rendering.document,
    JUNIT: junit.document,
}
# How the files of every release start.
_STARTS = {
    RESULTS: rb'\A\W*"version":\s*\d+,\s*"hitrun":',
    PAGE: rb"<title>hitrun: ",
    JUNIT: rb'<testsuites name="hitrun" ',
    JOURNAL: JOURNAL_START,
}


class ReportFiles:
    def __init__(self, options: OutputOptions) -> None:
        self._usual = {name: os.path.abspath(os.path.join(options.out, name)) for name in FORMATS}
        self._paths = self._usual.copy()
        if options.junit:
            self._paths[JUNIT] = os.path.abspath(options.junit)
        self._options = options
        self._wanted = [RESULTS] if options.part else list(FORMATS)

    def remove(self, but: str = "") -> None:
        """One that cannot be removed does not keep the others."""
        failures = []
        for name, path in sorted({*self._paths.items(), *self._usual.items()}):
            try:
                if path != but and is_own(path, _STARTS[name]):
                    remove(path)
            except OSError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def refuse_others_files(self) -> None:
        journal = os.path.abspath(os.path.join(self._options.out, JOURNAL))
        for name, path in (self._paths | {JOURNAL: journal}).items():
            if not may_replace(path, _STARTS[name]):
                way_out = "move it, or give --out another folder"
                if name == JUNIT and self._options.junit:
                    way_out = "--junit takes the name of the report to write"
                raise UsageError(not_own_file(shown(path), way_out))

    def make_folders(self) -> None:
        """So that a path that cannot be written shows before the run, and not after it."""
        for path in self._paths.values():
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def write(self, report: Report, after_results: Callable[[], None]) -> list[str]:
        """Gives their paths."""
        self.refuse_others_files()  # A test may have written one during the run.
        try:
            for name in self._wanted:
                path = self._paths[name]
                write_atomically(path, FORMATS[name](report, os.path.dirname(path)))
            after_results()  # Last, to use the memory that the page has given back.
        except OSError:
            with contextlib.suppress(OSError):
                self.remove()
            raise
        return [shown(self._paths[name]) for name in sorted(self._wanted)]
