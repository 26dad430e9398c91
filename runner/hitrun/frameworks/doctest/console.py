"""doctest: recognising its programs and options, and reading its words in a command that runs unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence, Set

from hitrun.frameworks.base import Console, Launch, NewFolder, is_in, mark, program_has
from hitrun.judge.seen import Seen, Sign, Summary
from hitrun.spec.matchers import Matcher

# The second is for a program that has doctest's runner in a shared library.
FILE_MARKS = (b"unskipped test cases passing the current filters", b"_ZN7doctest6detail7regTest")

# Each option has a long name and a short one.
NAMES, RANGE, REPORTERS, OUT = "test-case|tc", "first|f|last|l", "reporters|r", "out|o"
FILTERS = f"(?:test-case|test-suite|source-file)(?:-exclude)?|tce?|tse?|sfe?|{RANGE}"
QUERIES = r"help|h|\?|version|v|count|c|list-test-cases|ltc|list-test-suites|lts|list-reporters|lr|no-run|nr"
_SILENCERS = "minimal|m|quiet|q"

_BEGAN = (mark(r'\[doctest\] ~run with "--[\w-]*help" for options'), Matcher("contains", '<doctest binary="'))
_ASSERTION = (mark(r"ERROR: ~\w+\( .* \) "), mark(r'<Expression success="false" type="[CR]'))
_FAILED = (mark(r"\[doctest\] ~Status: ~FAILURE!"), mark(r'<OverallResultsTestCases successes="\d+" failures="[1-9]'))
# Its JUnit counts the assertions that may fail among the failures, so it tells only whether a case ran.
_SOME = (
    mark(r"\[doctest\] ~test cases: +[1-9]"),
    mark(r'<OverallResultsTestCases successes="[1-9]'),
    mark(r' doctest_version="[^"]*">'),
)
_NONE = (
    mark(r"\[doctest\] ~test cases: +0 \|"),
    Matcher("contains", '<OverallResultsTestCases successes="0" failures="0"'),
    mark(r' doctest_version="[^"]*"/>'),
)
_SKIPPED = (
    mark(r"\[doctest\] ~test cases: .*[1-9]\d* skipped"),
    mark(r'<OverallResultsTestCases .* skipped="[1-9]'),
)
_XML_END = Matcher("contains", "</doctest>")
_TEXTS = {
    Sign.NONE: "",
    Sign.ALL_SKIPPED: "doctest skipped every case",
    Sign.NO_END: "nothing shows that doctest ran to its end",
    Sign.UNFINISHED: "the program exited before doctest finished",
    Sign.NO_CASE: "doctest ran no case",
    Sign.FAILURE: "doctest reported a failure",
}


def is_doctest(path: str) -> bool:
    return program_has(path, FILE_MARKS)


def given(arguments: Sequence[str], options: str) -> list[str]:
    """The words that give one of these options a value. doctest takes any number of dashes, and a prefix."""
    return [word for word in arguments if re.match(f"-+(?:dt-)?(?:{options})=.", word)]


def has_flag(arguments: Sequence[str], flags: str) -> bool:
    return any(re.fullmatch(f"-+(?:dt-)?(?:{flags})(?:=(?i:1|true|on|yes))?", word) for word in arguments)


def names_a_case(command: Sequence[str]) -> bool:
    """As `doctest_discover_tests` does."""
    return len(command) > 1 and command[1].startswith("--test-case=") and is_doctest(command[0])


class DoctestConsole(Console):
    marks = (*_BEGAN, *_ASSERTION, *_FAILED, *_SOME, *_NONE, *_SKIPPED, _XML_END)

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._arguments = command[1:]

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        files = given(self._arguments, OUT)
        # Many other programs have `--out`, but few have it beside `--reporters`.
        if files and (given(self._arguments, REPORTERS) or is_doctest(self._command[0])):
            self.report_path = os.path.join(launch.cwd, files[-1].partition("=")[2])
        return launch

    def read(self, seen: Seen, report: str | None) -> Summary:
        found = seen.in_stdout | seen.in_stderr
        if report:
            found |= {each for each in self.marks if is_in(report, each)}
        sign = self._sign(found, report)
        return Summary(sign, _TEXTS[sign])

    def _sign(self, found: Set[Matcher], report: str | None) -> Sign:
        if not found.isdisjoint(_FAILED):
            return Sign.FAILURE
        if not found.isdisjoint(_SOME):
            return Sign.NONE
        if not found.isdisjoint(_NONE):
            # It also counts as skipped the cases that a filter leaves out, and a script may hold a filter.
            is_whole = is_doctest(self._command[0]) and not given(self._arguments, FILTERS)
            return Sign.ALL_SKIPPED if is_whole and not found.isdisjoint(_SKIPPED) else Sign.NO_CASE
        if not found.isdisjoint(_BEGAN) and _XML_END not in found:
            return Sign.UNFINISHED if found.isdisjoint(_ASSERTION) else Sign.FAILURE
        return Sign.NO_END if self._owes_totals(report) else Sign.NONE

    def _owes_totals(self, report: str | None) -> bool:
        if has_flag(self._arguments, f"{QUERIES}|{_SILENCERS}"):
            return False
        if report == "":
            return is_doctest(self._command[0])
        return not given(self._arguments, f"{REPORTERS}|{OUT}") and names_a_case(self._command)
