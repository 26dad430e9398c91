"""GoogleTest and Catch2 in a command that hitrun runs as it is, such as a test of CTest."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from hitrun.spec.matchers import Matcher


def _mark(pattern: str) -> Matcher:
    """Colour may stand wherever the pattern has `~`. One that starts with plain text is many times quicker."""
    return Matcher("mark", pattern.replace("~", r"(?:\x1b\[[\d;]*m)*"))


def _line(start: str, rest: str = "") -> Matcher:
    """`start` is plain text, which begins a line or follows a colour."""
    text = re.escape(start)
    return _mark(rf"{text}(?:(?<![^\n]{text})|(?<=[\d\[]m{text})){rest}")


NOT_STARTED = "GoogleTest never started the case that the test is named for"

_GTEST_FAILED = _line("[  FAILED  ] ", r"~(\d+ tests?, listed below|\S+\.\S.* \(\d+ ms\)$)")
_GTEST_FAILED_OUTSIDE = _line("[  FAILED  ] ", r"~(0 tests, listed below|.*: SetUpTestSuite or TearDownTestSuite)")
_GTEST_ASSERTION = _mark(r": Failure(?<=\d: Failure)$")
_GTEST_BEGAN = _mark(r"\[==========\] ~Running \d+ tests? from ")
_GTEST_ENDED = _mark(r"\[==========\] ~\d+ tests? from .* ran\.")
_GTEST_NONE = _mark(r"\[==========\] ~0 tests from 0 test \w+ ran\.")
_GTEST_USAGE = _line("This program contains tests written using Google Test.")  # As after a misspelt flag.
_GTEST_SOME = _mark(r"\[==========\] ~[1-9]\d* tests? from .* ran\.")
_GTEST_ANY_START = Matcher("contains", "[ RUN      ] ")
_GTEST_SET_UP_SKIP = _mark(r"Global test environment set-up\.\n(?:[^\[\x1b\n].*\n|\n){0,200}?.*:\d+: Skipped$")
_GTEST_SKIP = _mark(r": Skipped(?<=\d: Skipped)$")
_GTEST_SKIPS_COUNTED = Matcher("contains", "[  SKIPPED ] ")
_CATCH2_FAILED = _line("test cases: ", r".*\| ~ *[1-9]\d* failed(?! as expected)")
_CATCH2_COMPACT_FAILED = _line("Failed ", r"(all |both )?[1-9]\d* test cases?, failed ")
_CATCH2_ASSERTION = _mark(r"FAILED:(?:(?<=\d: FAILED:)|(?<=\dmFAILED:))~$")
_CATCH2_BEGAN = (
    _line("Filters: ", r".*\n~Randomness seeded to: "),
    _mark(r" is a Catch2? v[\d.]+ host application\.$"),
)
_CATCH2_NONE = (_line("No test cases matched "), _line("No tests ran", r"\.?~$"))
_CATCH2_SOME = (
    _line("test cases: ", " *~ *[1-9]"),
    # After a pass the compact reporter goes on in the line that the case has left open.
    _mark(r"All tests passed~ \(\d+ assertions? in "),
    _mark(r"test cases: ~\d+[ |]*~[ |]*~\d+ passed~$"),
    # In version 2 it has totals of its own.
    _mark(r"Passed (all |both )?\d+ test cases? (with |\(no assertions)"),
    _line("Failed ", r"(all |both )?\d* ?test cases?"),
)

_MARKS = (
    *(_GTEST_FAILED, _GTEST_FAILED_OUTSIDE, _GTEST_ASSERTION, _GTEST_BEGAN, _GTEST_ENDED, _GTEST_NONE, _GTEST_SOME),
    *(_GTEST_USAGE, _GTEST_ANY_START, _GTEST_SET_UP_SKIP, _GTEST_SKIP, _GTEST_SKIPS_COUNTED),
    *(_CATCH2_FAILED, _CATCH2_COMPACT_FAILED, _CATCH2_ASSERTION, *_CATCH2_BEGAN, *_CATCH2_NONE, *_CATCH2_SOME),
)
_GTEST_STEPS = ("[ RUN      ] {}\n", "[  FAILED  ] {}", "[       OK ] {}", "[  SKIPPED ] {}")


def _catch2_filter(arguments: Sequence[str]) -> list[Matcher]:
    """Version 2 begins by repeating its filter. Any program may print the word before it."""
    return [Matcher("contains", f"Filters: {word}\n") for word in arguments[:1]]


def _gtest_steps(arguments: Sequence[str]) -> list[Matcher]:
    name = discovered_gtest_case(arguments)
    return [Matcher("contains", step.format(name)) for step in _GTEST_STEPS] if name else []


def _gtest_starts(name: str) -> list[Matcher]:
    """In colour or not, on a terminal or not. Plain texts, since a pattern for each case would be slow to compile."""
    return [Matcher("contains", f"[ RUN      ] {reset}{name}{end}") for reset in ("", "\x1b[m") for end in "\n\r"]


def _gtest_listings(name: str) -> list[Matcher]:
    suite, _, case = name.partition(".")
    return [Matcher("contains", f"{suite}.{rest}") for rest in (f"\n  {case}", "  # TypeParam")]


def console_marks(arguments: Sequence[str]) -> list[Matcher]:
    """What to search its output for. The arguments are the words after the program."""
    marks = [*_MARKS, *_catch2_filter(arguments), *_gtest_steps(arguments)]
    if name := discovered_gtest_case(arguments):
        marks += [*_gtest_starts(name), *_gtest_listings(name)]
    return marks


def _has_left_its_case_out(arguments: Sequence[str], found: Set[Matcher]) -> bool:
    """It takes a sign that GoogleTest did something else, since a `main` may remove the printer."""
    name = discovered_gtest_case(arguments)
    if not name or not found.isdisjoint(_gtest_starts(name)):
        return False
    if len(_gtest_filters(arguments)) > 1 and _GTEST_ENDED in found:  # Brief output names no case that passes.
        return True
    return not found.isdisjoint([_GTEST_ANY_START, _GTEST_USAGE, *_gtest_listings(name)])


def _gtest_fault(arguments: Sequence[str], found: Set[Matcher]) -> str:
    has_failed, is_unfinished = _GTEST_FAILED in found, _GTEST_BEGAN in found and _GTEST_ENDED not in found
    steps = [step in found for step in _gtest_steps(arguments)]
    if steps and steps[0]:
        # Its own lines count, since the totals may be those of a program that the case has started.
        _, has_failed, *endings = steps
        is_unfinished |= not any(endings)
    # Brief output has no first line, and its totals leave out what happens outside a case.
    is_brief = _GTEST_ENDED in found and _GTEST_BEGAN not in found
    if has_failed or _GTEST_FAILED_OUTSIDE in found or ((is_unfinished or is_brief) and _GTEST_ASSERTION in found):
        return "GoogleTest reported a failure"
    if is_brief and _GTEST_SKIP in found and _GTEST_SKIPS_COUNTED not in found:
        return "GoogleTest ran no case"
    if is_unfinished:
        return "GoogleTest started, and never came to its end"
    shows_usage_unasked = _GTEST_USAGE in found and not any(
        "help" in word or word in ("-h", "-?") for word in arguments
    )
    if ((_GTEST_NONE in found or shows_usage_unasked) and _GTEST_SOME not in found) or _GTEST_SET_UP_SKIP in found:
        return "GoogleTest ran no case"
    return ""


def _catch2_fault(arguments: Sequence[str], found: Set[Matcher]) -> str:
    if _CATCH2_FAILED in found or _CATCH2_COMPACT_FAILED in found:
        return "Catch2 reported a failure"
    if not found.isdisjoint(_CATCH2_SOME):
        return ""
    if not found.isdisjoint(_CATCH2_NONE):
        return "Catch2 ran no case"
    if found.isdisjoint([*_CATCH2_BEGAN, *_catch2_filter(arguments)]):
        return ""
    return "Catch2 reported a failure" if _CATCH2_ASSERTION in found else "Catch2 started, and never came to its end"


def console_fault(arguments: Sequence[str], found: Set[Matcher]) -> str:
    """Why the command is no pass, given the marks that were found. Empty for a program of neither framework."""
    if not found:
        return ""
    if _has_left_its_case_out(arguments, found):
        return NOT_STARTED
    faults = [_gtest_fault(arguments, found), _catch2_fault(arguments, found)]
    return next((fault for fault in faults if fault.endswith("a failure")), faults[0] or faults[1])


def has_totals(found: Set[Matcher]) -> bool:
    """Either framework prints them at its end."""
    return not found.isdisjoint([_GTEST_ENDED, *_CATCH2_SOME])


def _gtest_filters(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if word.startswith("--gtest_filter=")]


def discovered_gtest_case(arguments: Sequence[str]) -> str | None:
    """The case that a test is named for, if the words after the program are as `gtest_discover_tests` writes them."""
    filters = _gtest_filters(arguments)
    if not filters or "--gtest_also_run_disabled_tests" not in arguments:
        return None
    name = filters[0].partition("=")[2]
    return name if re.fullmatch(r"[^-:*?]+\.[^-:*?]+", name) else None
