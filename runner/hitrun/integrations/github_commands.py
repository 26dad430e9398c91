"""The workflow commands that GitHub's runner reads from a step's output."""

from __future__ import annotations

import io
from typing import Literal, TextIO

from msgspec import Struct

from hitrun.report.terminal import defused
from hitrun.report.text import readable

MOST_OF_A_LEVEL = 10  # The runner drops a step's further errors, and likewise its warnings and notices.
_LONGEST_MESSAGE = 4096
_LONGEST_TITLE = 255


class Place(Struct, frozen=True):
    path: str  # From the workspace.
    line: int


class Annotation(Struct, frozen=True):
    level: Literal["error", "warning", "notice"]
    title: str
    message: str
    place: Place | None = None

    def command(self) -> str:
        where = f"file={_property(readable(self.place.path))},line={self.place.line}," if self.place else ""
        title, message = _cut(self.title, _LONGEST_TITLE), _cut(self.message, _LONGEST_MESSAGE)
        return f"::{self.level} {where}title={_property(title)}::{_data(message)}"


class DefusedStream(io.StringIO):
    """For messages that are written whole."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, lines: str) -> int:
        self._stream.write(defused(lines))
        return len(lines)

    def flush(self) -> None:
        self._stream.flush()


def _cut(words: str, most: int) -> str:
    """The runner counts UTF-16 units, and would cut a character in two."""
    words = defused(readable(words))
    units = words.encode("utf-16-le")
    return words if len(units) <= 2 * most else units[: 2 * (most - 3)].decode("utf-16-le", "ignore") + "..."


def _data(words: str) -> str:
    """Behind a prefix, as under `ctest -V`, the line is no command, and the runner looks for `##[` in it."""
    return defused(words).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(words: str) -> str:
    return _data(words).replace(":", "%3A").replace(",", "%2C")
