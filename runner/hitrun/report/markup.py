"""Pieces of HTML that look right by attributes alone, since Jenkins blocks inline styles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hitrun.report.text import readable

COLOURS = {
    "passed": "#1a7f37",
    "flaky": "#bf8700",
    "failed": "#cf222e",
    "error": "#a40e26",
    "skipped": "#6e7781",
    "xfailed": "#8250df",
}
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def escaped(text: str) -> str:
    return readable(text).translate(_ESCAPES)


def coloured(text: str, status: str) -> str:
    return f'<font color="{COLOURS[status]}">{escaped(text)}</font>'


def raw_table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells of `rows` are HTML already."""
    head = "".join(f'<th align="left">{escaped(cell)}</th>' for cell in heading)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    top = f'<tr bgcolor="#f0f3f6">{head}</tr>' if heading else ""
    return f'<table border="1" bordercolor="#d0d7de" rules="all" cellpadding="5">{top}\n{body}</table>\n'


def table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return raw_table(heading, (map(escaped, row) for row in rows))


def folded(summary: str, content: str, *, is_open: bool = False) -> str:
    """Both are HTML already."""
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>\n{content}</details>\n"
