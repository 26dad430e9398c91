"""Text as XML takes it."""

from __future__ import annotations

from hitrun.report.text import readable


def escaped(text: str) -> str:
    return readable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")
