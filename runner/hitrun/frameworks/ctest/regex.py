"""CMake's regular expressions as Python's.

They work on bytes. `.` crosses lines, `^` and `$` are the ends of the whole text, braces are text, a backslash only
quotes the next byte, and in brackets it is a byte like any other.
"""

from __future__ import annotations

import re

from msgspec import Struct

from hitrun.process import patterns

_ENDS = {"^": r"\A", "$": r"\Z"}
_NOT_OUTPUT = re.compile(rb"(?m)^.*<CTest(Label|Details)>.*</CTest\1>.*\n")


class _InvalidError(Exception):
    pass


class _Parser:
    """Each step gives Python's text, and whether that has to match at least one byte."""

    def __init__(self, pattern: str, most_groups: int) -> None:
        self.rest = list(reversed(pattern))
        self._groups_left = most_groups

    def _peek(self) -> str:
        return self.rest[-1] if self.rest else ""

    def _next(self) -> str:
        if not self.rest:
            raise _InvalidError
        return self.rest.pop()

    def alternatives(self) -> tuple[str, bool]:
        branches = [self._branch()]
        while self._peek() == "|":
            self._next()
            branches.append(self._branch())
        return "|".join(text for text, _ in branches), all(has_width for _, has_width in branches)

    def _branch(self) -> tuple[str, bool]:
        pieces = []
        while self._peek() not in ("", "|", ")"):
            pieces.append(self._piece())
        return "".join(text for text, _ in pieces), any(has_width for _, has_width in pieces)

    def _piece(self) -> tuple[str, bool]:
        text, has_width = self._atom()
        if self._peek() not in ("*", "+", "?"):
            return text, has_width
        repeat = self._next()
        if not has_width and repeat != "?":
            raise _InvalidError
        return (text if has_width else f"(?:{text})") + repeat, repeat == "+"

    def _atom(self) -> tuple[str, bool]:
        first = self._next()
        if first in _ENDS:
            return _ENDS[first], False
        if first in "*+?":
            raise _InvalidError
        if first == "(":
            self._groups_left -= 1
            if self._groups_left < 0:
                raise _InvalidError
            text, has_width = self.alternatives()
            self._next()
            return f"(?:{text})", has_width
        if first == "[":
            return self._brackets(), True
        if first == ".":
            return ".", True
        return re.escape(self._next() if first == "\\" else first), True

    def _brackets(self) -> str:
        negation = self._next() if self._peek() == "^" else ""
        members = [self._next()]
        while (member := self._next()) != "]":
            if member == "-" and self._peek() != "]":
                last = self._next()
                if last < members[-1]:
                    raise _InvalidError
                members += map(chr, range(ord(members[-1]), ord(last) + 1))
            else:
                members.append(member)
        return f"[{negation}{''.join(map(re.escape, dict.fromkeys(members)))}]"


def translate(pattern: str, most_groups: int) -> str | None:
    """For bytes under `re.DOTALL`, as Latin-1. None for a pattern that CMake cannot compile."""
    parser = _Parser(pattern.encode(errors="surrogateescape").decode("latin-1"), most_groups)
    try:
        text, _ = parser.alternatives()
    except _InvalidError:
        return None
    return None if parser.rest else text


def _as_ctest_reads(output: bytes) -> bytes:
    """It reads lines, which a NUL ends too, and joins them again without their carriage returns."""
    text = output.replace(b"\0", b"\n")
    if b"\r\n" in text:
        *lines, last = text.split(b"\n")
        text = b"\n".join([*(line.rstrip(b"\r") for line in lines), last])
    if text and not text.endswith(b"\n"):
        text += b"\n"
    return _NOT_OUTPUT.sub(b"", text) if b"<CTest" in text else text


class OutputPattern(Struct, frozen=True):
    name: str  # Of its property.
    text: str
    python: str | None  # What `translate` gives.

    @property
    def warning(self) -> str:
        return f"CMake cannot compile /{self.text}/, so it is never found" if self.python is None else ""

    def is_found(self, output: bytes) -> bool:
        if self.python is None:
            return False
        expression = patterns.without_leading_anything(self.python).encode("latin-1")
        return re.search(expression, _as_ctest_reads(output), re.DOTALL) is not None
