"""The workflow commands that GitHub's runner reads from a step's output, and the line at which each is shown."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from typing import Literal, TextIO

from msgspec import Struct

from hitrun.files import STATE_DIR
from hitrun.model.results import CaseResult
from hitrun.report.terminal import defused
from hitrun.report.text import readable, with_plain_newlines

MOST_OF_A_LEVEL = 10  # The runner drops a step's further errors, and likewise its warnings and notices.
_LONGEST_MESSAGE = 4096
_LONGEST_TITLE = 255
_LOCATION = re.compile(r"(.+?):(\d{1,9})(?::|$)")
_COMPLAINT = re.compile(
    r"\s*(?P<path>[^:]+)[:(](?P<line>\d{1,9})(:\d+|\))?: "
    r"(Failure$|FAILED:|failed:"  # GoogleTest and Catch2.
    r"|(fatal |catastrophic )?error\b"  # Compilers.
    r"|.* is false$|.* returned \w+ \(\d+\)$)"  # The checks in hitrun.h.
)
_LONGEST_LINE = 2000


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


def _in_workspace(path: str, line: str) -> Place | None:
    """What is in a build or output folder is in no commit, so GitHub could not show it."""
    workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or ".")
    names = os.path.relpath(os.path.realpath(path), workspace).split(os.sep)
    folders = (os.path.join(workspace, *names[:depth]) for depth in range(1, len(names)))
    if names[0] == os.pardir or any(os.path.isdir(os.path.join(folder, STATE_DIR)) for folder in folders):
        return None
    return Place("/".join(names), max(int(line), 1))


def place_at(location: str) -> Place | None:
    """From text that starts with `file:line`. The job that merges results may have no checkout to find it in."""
    found = _LOCATION.match(readable(location))
    return _in_workspace(found[1], found[2]) if found else None


def _complaints(case: CaseResult) -> Iterator[Place | None]:
    # A relative path counts from where the compiler ran, which can only be guessed.
    folders = ("", os.path.dirname(case.source or case.location), os.environ.get("GITHUB_WORKSPACE", ""))
    for line in readable(with_plain_newlines(f"{case.stderr}\n{case.stdout}")).splitlines():
        if found := _COMPLAINT.match(line[:_LONGEST_LINE]):
            paths = (os.path.join(folder, found["path"]) for folder in folders)
            yield from (_in_workspace(path, found["line"]) for path in paths if os.path.isfile(path))


def place_of(case: CaseResult) -> Place | None:
    named = next(filter(None, _complaints(case)), None) if case.fails else None
    return named or place_at(case.source) or place_at(case.location)
