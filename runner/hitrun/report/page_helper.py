"""Makes `report.html` in a second process, since loading Jinja2 would add a third to a short run."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import cast

import msgspec

from hitrun.lazy_regex import lazy_regexes
from hitrun.model.past import Past
from hitrun.model.results import CaseResult, Host, Report, RunInfo, Stored
from hitrun.platforms.inventory import Inventory
from hitrun.process.forked import Answerer, Forked, is_worth_forking

PAGE = "report.html"
_PATIENCE = 5.0  # Seconds.
_Request = tuple[RunInfo, Past | None, list[CaseResult], str]


def _load() -> Answerer:
    with lazy_regexes():
        importlib.import_module("jinja2")
    from hitrun.report.formats.report_html import document

    decoder = msgspec.msgpack.Decoder(_Request)

    def page_for(request: bytes) -> bytes:
        run, past, cases, folder = decoder.decode(request)
        report = Report(run, [], lambda entry: cast(CaseResult, entry))
        report.extend(cases)
        report.past = past
        return b"".join(document(report, folder))

    # A first page takes twice as long as the next, so one is made now and thrown away.
    run = RunInfo("amd", hosts=[Host("h", Inventory("amd"))])
    case = CaseResult("a::t", "t", "a", "passed", 0.0, stdout="\0")
    page_for(msgspec.msgpack.encode((run, None, [case], "")))
    return page_for


class PageHelper:
    """It only saves time. Where it gives no page, the caller makes the same one."""

    def __init__(self) -> None:
        self._process = Forked(_load)
        self.pid = self._process.pid

    def ask(self, report: Report, folder: str) -> bool:
        """False if it will not make this page."""
        from hitrun.store.journal import FITS_IN_MEMORY

        if sum(entry.size for entry in report.entries if isinstance(entry, Stored)) > FITS_IN_MEMORY:
            self.close()  # The run needs the most memory now.
            return False
        request: _Request = (report.run, report.past, list(report.cases()), folder)
        try:
            self._process.ask(msgspec.msgpack.encode(request))
        except OSError:
            return False
        return True

    def page(self) -> bytes | None:
        return self._process.answer(_PATIENCE)

    def close(self) -> None:
        self._process.close()


@contextlib.contextmanager
def page_helper() -> Iterator[PageHelper | None]:
    helper = None
    with contextlib.suppress(OSError):
        helper = PageHelper() if is_worth_forking() else None
    try:
        yield helper
    finally:
        if helper:
            helper.close()
