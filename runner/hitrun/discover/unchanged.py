"""GoogleTest and Catch2 in a command that hitrun runs as it is, such as a test of CTest."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from hitrun.spec.matchers import Matcher


def _line(pattern: str) -> Matcher:
    """Colour may stand wherever the pattern has `~`."""
    return Matcher("mark", pattern.replace("~", r"(?:\x1b\[[\d;]*m)*"))


_GTEST_FAILED = _line(r"^~\[  FAILED  \] ~(\d+ tests?, listed below|.*: SetUpTestSuite or TearDownTestSuite)")
_GTEST_BEGAN = _line(r"\[==========\] ~Running \d+ tests? from ")
_GTEST_ENDED = _line(r"\[==========\] ~\d+ tests? from .* ran\.")
_GTEST_NONE = _line(r"\[==========\] ~0 tests from 0 test \w+ ran\.")
_GTEST_SOME = _line(r"\[==========\] ~[1-9]\d* tests? from .* ran\.")
_GTEST_SET_UP_SKIP = _line(r"Global test environment set-up\.\n(?:[^\[\x1b\n].*\n|\n){0,200}?.*:\d+: Skipped$")
_CATCH2_FAILED = _line(r"^~test cases: .*\| ~ *[1-9]\d* failed(?! as expected)")
_CATCH2_BEGAN = _line(r"^~Filters: .*\n~Randomness seeded to: | is a Catch2? v[\d.]+ host application\.$")
_CATCH2_NONE = _line(r"^~(No test cases matched |No tests ran~$)")
_CATCH2_SOME = _line(r"^~(All tests passed~ \(|test cases: +~ *[1-9])")
# The compact reporter of version 2 has totals of its own.
_CATCH2_COMPACT = _line(r"^~(Passed|Failed) (all |both )?\d* ?test cases?")

_MARKS = (
    *(_GTEST_FAILED, _GTEST_BEGAN, _GTEST_ENDED, _GTEST_NONE, _GTEST_SOME, _GTEST_SET_UP_SKIP),
    *(_CATCH2_FAILED, _CATCH2_BEGAN, _CATCH2_NONE, _CATCH2_SOME, _CATCH2_COMPACT),
)


def _catch2_filter(arguments: Sequence[str]) -> list[Matcher]:
    """Version 2 begins by repeating its filter. Any program may print the word before it."""
    return [Matcher("contains", f"Filters: {word}\n") for word in arguments[:1]]


def console_marks(arguments: Sequence[str]) -> list[Matcher]:
    """What to search its stdout for. The arguments are the words after the program."""
    return [*_MARKS, *_catch2_filter(arguments)]


def console_fault(arguments: Sequence[str], found: Set[Matcher]) -> str:
    """Why the command is no pass, given the marks that were found. Empty for a program of neither framework."""
    if _GTEST_FAILED in found:
        return "GoogleTest reported a failure"
    if _CATCH2_FAILED in found:
        return "Catch2 reported a failure"
    if _GTEST_BEGAN in found and _GTEST_ENDED not in found:
        return "GoogleTest started, and never came to its end"
    if (_GTEST_NONE in found and _GTEST_SOME not in found) or _GTEST_SET_UP_SKIP in found:
        return "GoogleTest ran no case"
    if _CATCH2_SOME in found or _CATCH2_COMPACT in found:
        return ""
    if _CATCH2_NONE in found:
        return "Catch2 ran no case"
    has_begun = not found.isdisjoint([_CATCH2_BEGAN, *_catch2_filter(arguments)])
    return "Catch2 started, and never came to its end" if has_begun else ""


def discovered_gtest_case(arguments: Sequence[str]) -> str | None:
    """The case that the words after the program choose, if they are as `gtest_discover_tests` writes them."""
    filters = [word for word in arguments if word.startswith("--gtest_filter=")]
    if len(filters) != 1 or "--gtest_also_run_disabled_tests" not in arguments:
        return None
    name = filters[0].partition("=")[2]
    return name if re.fullmatch(r"[^-:*?]+\.[^-:*?]+", name) else None
