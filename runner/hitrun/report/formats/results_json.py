"""`results.json`. The store holds its format, since it reads it too."""

from __future__ import annotations

from collections.abc import Iterator

from hitrun.model.results import Report
from hitrun.store import results_file


def document(report: Report, _folder: str) -> Iterator[bytes]:
    return results_file.document(report.run, report.summary, report.cases())
