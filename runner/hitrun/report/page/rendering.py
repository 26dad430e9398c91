"""`report.html`: one file, which is whole without the network, its script and its styles. A user's text stays text."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from itertools import islice
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from hitrun.files import digest, read_bytes, read_text
from hitrun.machine import display
from hitrun.model.results import Report
from hitrun.platforms.inventory import attribute_report
from hitrun.report import text
from hitrun.report.page.content import Page, excerpt
from hitrun.report.triage import drift_of, run_name
from hitrun.words import counted

_FOLDER = os.path.join(os.path.dirname(__file__), "templates")
_PIECES_AT_ONCE = 500
# Ten characters fit in a table's cell on a phone even in a very wide font. Ordinary words may stay a little longer.
_LONG_WORD = re.compile(r"[^ \t\n]{11,}")
_PART_OF_A_WORD = re.compile(r"[A-Za-z]{11,14}[.,:]?$|.{1,10}$|.{1,9}[-/:,_=]|.{2,10}(?=\[|(?<=[a-z])[A-Z])|.{10}")


class _Cache(jinja2.FileSystemBytecodeCache):
    """A damaged file or a full disk costs a compilation, and never the report."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(Exception):  # Unpickling may raise anything.
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _cache() -> _Cache | None:
    """In Jinja2's own temporary folder, which it uses only if that is this user's alone."""
    # Jinja2 notices a changed template, but neither its own upgrade nor a change to the settings in this file.
    settings = digest(jinja2.__version__, read_bytes(__file__))
    try:
        return _Cache(pattern=f"hitrun-{settings}-%s.cache")
    except (OSError, RuntimeError):
        return None


def _readable(value: object) -> object:
    return text.readable(value) if type(value) is str else value


def _breakable(words: str) -> Markup:
    """Without styles, a browser would widen the page for a long id or path."""
    # A readable text has no NUL, so that can mark the places.
    marked = _LONG_WORD.sub(lambda word: "\0".join(_PART_OF_A_WORD.findall(word[0])), text.readable(words))
    return escape(marked).replace("\0", Markup("<wbr>"))


def _link(case_id: str) -> str:
    """A case's anchor is its id, so that a link to it holds from run to run."""
    return "#" + quote(text.readable(case_id), safe=":/=,")


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _largest_first(groups: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        bytecode_cache=_cache(),
        auto_reload=False,
        autoescape=True,
        finalize=_readable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        breakable=_breakable,
        counted=counted,
        date=_date,
        drift_of=drift_of,
        excerpt=excerpt,
        largest_first=_largest_first,
        link=_link,
        run_name=run_name,
    )
    environment.globals.update(
        attribute_report=attribute_report,
        display=display,
        text=text,
        style=Markup(read_text(f"{_FOLDER}/page.css")),
        script=Markup(read_text(f"{_FOLDER}/search.js")),
    )
    return environment.get_template("page.html")


def document(report: Report, folder: str) -> Iterator[bytes]:
    page = Page(report, folder)
    pieces = _template().generate(page=page, report=report, run=report.run, found=page.triage)
    while some := list(islice(pieces, _PIECES_AT_ONCE)):
        yield "".join(some).encode()
    # The timeline has every case, and a cycle in Jinja2 would keep it while the next report is written.
    del page.timeline
