"""Pieces of HTML that look right by attributes alone, since Jenkins blocks inline styles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from hitrun.report.text import readable

COLOURS = {
    "passed": "#1a7f37",
    "flaky": "#bf8700",
    "failed": "#cf222e",
    "error": "#a40e26",
    "skipped": "#6e7781",
    "xfailed": "#8250df",
}


def escaped(text: str) -> str:
    return readable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def coloured(text: str, status: str) -> str:
    return f'<font color="{COLOURS[status]}">{escaped(text)}</font>'


def table_pieces(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    """The cells of `rows` are HTML already."""
    head = "".join(f'<th align="left">{escaped(cell)}</th>' for cell in heading)
    top = f'<tr bgcolor="#f0f3f6">{head}</tr>' if heading else ""
    yield f'<table border="1" bordercolor="#d0d7de" rules="all" cellpadding="5">{top}\n'
    for row in rows:
        yield f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n"
    yield "</table>\n"


def raw_table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "".join(table_pieces(heading, rows))


def table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return raw_table(heading, (map(escaped, row) for row in rows))


def folded_pieces(summary: str, content: Iterable[str], *, is_open: bool = False) -> Iterator[str]:
    """Both are HTML already."""
    yield f"<details{' open' if is_open else ''}><summary>{summary}</summary>\n"
    yield from content
    yield "</details>\n"


def folded(summary: str, content: str, *, is_open: bool = False) -> str:
    return "".join(folded_pieces(summary, [content], is_open=is_open))
