"""`report.html`: one file, which is whole without the network, its script and its styles."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from hitrun.model.results import Report
from hitrun.report.page.content import Page
from hitrun.report.page.rendering import load_page_template

_PIECES_AT_ONCE = 500
# At import, which is done ahead of time.
_TEMPLATE = load_page_template()


def document(report: Report, folder: str) -> Iterator[bytes]:
    page = Page(report, folder)
    pieces = _TEMPLATE.generate(page=page, report=report, run=report.run, found=page.triage)
    while some := list(islice(pieces, _PIECES_AT_ONCE)):
        yield "".join(some).encode()
    # It has every case, and a cycle in Jinja2 would keep it while the next report is written.
    del page.timeline
