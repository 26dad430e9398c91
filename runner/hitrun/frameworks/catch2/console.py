"""Catch2: recognising a command that names one case, and reading what it prints in a command that runs unchanged."""

from __future__ import annotations

import functools
import mmap
import re
from collections.abc import Sequence, Set

from hitrun.frameworks.base import Console, line_mark, mark
from hitrun.frameworks.catch2.arguments import prints_totals
from hitrun.judge.seen import Sign, Summary
from hitrun.spec.matchers import Matcher

_FAILED = line_mark("test cases: ", r".*\| ~ *[1-9]\d* failed(?! as expected)")
_COMPACT_FAILED = line_mark("Failed ", r"(all |both )?[1-9]\d* test cases?, failed ")
_ASSERTION = mark(r"FAILED:(?:(?<=\d: FAILED:)|(?<=\dmFAILED:))~$")
_BEGAN = (
    line_mark("Filters: ", r".*\n~Randomness seeded to: "),
    mark(r" is a Catch2? v[\d.]+ host application\.$"),
)
_NONE = (line_mark("No test cases matched "), line_mark("No tests ran", r"\.?~$"))
_SOME = (
    line_mark("test cases: ", " *~ *[1-9]"),
    # After a pass the compact reporter goes on in the line that the case has left open.
    mark(r"All tests passed~ \(\d+ assertions? in "),
    mark(r"test cases: ~\d+[ |]*~[ |]*~\d+ passed~$"),
    # In version 2 it has totals of its own.
    mark(r"Passed (all |both )?\d+ test cases? (with |\(no assertions)"),
    line_mark("Failed ", r"(all |both )?\d* ?test cases?"),
)
_MARKS = (_FAILED, _COMPACT_FAILED, _ASSERTION, *_BEGAN, *_NONE, *_SOME)
_SKIP_REASON = re.compile(r": SKIPPED:\nexplicitly with message:\n +(.+)")
_NAME = re.compile(r'(?!-|exclude:)(?:[^\\,\[\]"~*]|\\[\\,\[\];])+')


@functools.cache
def _has_catch2(path: str) -> bool:
    """Looked up, not asked: another program could take the question for an order."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            return contents[:4] == b"\x7fELF" and max(contents.find(b"--libidentify"), contents.find(b"libCatch2")) >= 0
    except (OSError, ValueError):
        return False


def names_a_case(command: Sequence[str]) -> bool:
    return len(command) > 1 and bool(_NAME.fullmatch(command[1])) and _has_catch2(command[0])


class Catch2Console(Console):
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        # Version 2 begins by repeating its filter. Any program may print the word before it.
        self._filter = [Matcher("contains", f"Filters: {word}\n") for word in command[1:2]]
        self.marks = [*_MARKS, *self._filter]

    def read(self, found: Set[Matcher], stdout: str) -> Summary:
        reason = _SKIP_REASON.search(stdout)
        return Summary(*self._sign(found), reason[1].strip() if reason else "")

    def _sign(self, found: Set[Matcher]) -> tuple[Sign, str]:
        has_totals, has_begun = not found.isdisjoint(_SOME), not found.isdisjoint([*_BEGAN, *self._filter])
        if _FAILED in found or _COMPACT_FAILED in found:
            return Sign.FAILURE, "Catch2 reported a failure"
        if has_totals:
            return Sign.NONE, ""
        if not found.isdisjoint(_NONE):
            return Sign.NO_CASE, "Catch2 ran no case"
        if has_begun and _ASSERTION in found:
            return Sign.FAILURE, "Catch2 reported a failure"
        if has_begun:
            return Sign.UNFINISHED, "Catch2 started, and never came to its end"
        if names_a_case(self._command) and prints_totals(self._command[1:]):
            return Sign.NO_END, "nothing shows that Catch2 ran its case to the end"
        return Sign.NONE, ""
