"""Where a command's results go: the output folder, and the reports in it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from hitrun.errors import HitrunError, UsageError
from hitrun.model.options import OutputOptions
from hitrun.model.results import Report
from hitrun.report.files import ReportFiles
from hitrun.spec.discovery import EXTENSIONS
from hitrun.store.output import OutputFolder, UnwritableError


class Destination:
    def __init__(self, options: OutputOptions) -> None:
        self.folder = OutputFolder(options.out)
        self._reports = ReportFiles(options)
        self.options = options

    def __enter__(self) -> Destination:
        try:
            self.folder.__enter__()
        except UnwritableError:
            with contextlib.suppress(OSError):
                self._reports.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.__exit__()

    def _keep_failures(self) -> None:
        try:
            self.folder.keep_failures()
        except UnwritableError:
            with contextlib.suppress(OSError):
                self._reports.remove(but=self.folder.results)
            raise

    def remove_reports(self) -> None:
        self._keep_failures()
        self._reports.remove()

    def clear(self) -> None:
        self.remove_reports()
        self._reports.refuse_others_files()
        if self.options.history.lower().endswith(EXTENSIONS):
            # As in `--history specs/*.yaml`, which would pass without the first spec.
            raise UsageError(f"--history takes the name of a history file, and {self.options.history} names a spec")
        self.folder.clear()
        self._reports.make_folders()

    def publish(self, report: Report, built: Iterable[str] = ()) -> list[str]:
        """Gives the paths to show."""
        self._keep_failures()
        if self.options.part:
            self._reports.write(report, after_results=lambda: None)
            return []
        return self._reports.write(report, after_results=lambda: self.folder.remember(report, built))


def remove_stale_reports(options: OutputOptions) -> None:
    """A command that is refused must not leave yesterday's green for CI to publish."""
    with contextlib.suppress(HitrunError, OSError):
        destination = Destination(options)
        with destination if os.path.isdir(destination.folder.state) else contextlib.nullcontext():
            destination.remove_reports()
