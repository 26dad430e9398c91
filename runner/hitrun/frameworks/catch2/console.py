"""Catch2: recognising a command that names one case, and reading its words in a command that runs unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence, Set

from msgspec import structs

from hitrun.frameworks.base import Console, Launch, NewFolder, Program, is_in, line_mark, mark, program_has
from hitrun.frameworks.catch2.arguments import asks_for_no_run, options_in, reporters, sort_arguments
from hitrun.judge.seen import Seen, Sign, Summary
from hitrun.spec.matchers import Matcher

NO_CASE_CODE, SKIP_CODE = 2, 4
_READ_REPORTERS = ("xml", "console", "compact", "junit")  # The first tells the most.

# Other programs write JUnit too. Catch2's has this host name, and it counts assertions as tests.
_JUNIT = r'<testsuite name="[^"]*" {} hostname="tbd"'
_JUNIT_ANY = mark(_JUNIT.format("[^>]*"))
_JUNIT_EMPTY = mark(_JUNIT.format('[^>]* tests="0"'))
_JUNIT_SKIPS = mark(_JUNIT.format(r'[^>]* skipped="[1-9][^>]*'))
_JUNIT_CASE = Matcher("contains", "<testcase classname=")
_JUNIT_OF_VERSION_3 = Matcher("contains", '<property name="random-seed"')
_XML_END = mark(r"</Catch(2TestRun)?>")

_NOT_DOCTESTS = r"(?<!\[doctest\] \x1b\[0mtest cases: )"  # In colour, its totals look like Catch2's.
_FAILED = (
    line_mark("test cases: ", _NOT_DOCTESTS + r".*\| ~ *[1-9]\d* failed(?! as expected)"),
    line_mark("Failed ", r"(all |both )?[1-9]\d* test cases?, failed "),
    Matcher("contains", '<OverallResult success="false"'),
    mark(_JUNIT.format('(?!errors="0" failures="0")[^>]*')),
)
_ASSERTION = mark(r"FAILED:(?:(?<=\d: FAILED:)|(?<=\dmFAILED:))~$")
_BEGAN = (
    line_mark("Filters: ", r".*\n~Randomness seeded to: "),
    mark(r" is a Catch2? v[\d.]+ host application\.$"),
    mark(r'<Catch(2TestRun)? name="'),
)
_UNMATCHED = line_mark("No test cases matched ")
_NONE = (_UNMATCHED, line_mark("No tests ran", r"\.?~$"))
_SKIPPED = (
    line_mark("test cases: ", _NOT_DOCTESTS + r".*[1-9]\d* skipped"),
    mark(r'<OverallResult success="true" skips="[1-9]'),
)
_PASSED = (
    # After a pass the compact reporter goes on in the line that the case has left open.
    mark(r"All tests passed~ \(\d+ assertions? in "),
    mark(r"test cases: ~ *\d+~[ |]*~[ |]*~\d+ passed"),
    line_mark("test cases: ", r".* failed as expected"),
    # In version 2 it has totals of its own.
    mark(r"Passed (all |both )?\d+ test cases? (with |\(no assertions)"),
)
_XML_PASSED = mark(r'<OverallResult success="true"(?! skips="[1-9])')
_TOTALS = (*_PASSED, line_mark("test cases: ", " *~ *[1-9]"), line_mark("Failed ", r"(all |both )?\d* ?test cases?"))
_MARKS = (
    *(*_FAILED, _ASSERTION, *_BEGAN, *_NONE, *_SKIPPED, *_TOTALS, _XML_PASSED, _XML_END),
    *(_JUNIT_ANY, _JUNIT_EMPTY, _JUNIT_SKIPS, _JUNIT_CASE, _JUNIT_OF_VERSION_3),
)
_SKIP_REASON = re.compile(r'(?:: SKIPPED:\nexplicitly with message:|<Skip [^>]*>|type="SKIP">\nSKIPPED)\n *(.+)')
_NAME = re.compile(r'(?!-|exclude:)(?:[^\\,\[\]"~*]|\\[\\,\[\];])+')
_TEXTS = {
    Sign.NONE: "",
    Sign.ALL_SKIPPED: "Catch2 skipped every case",
    Sign.NO_END: "nothing shows that Catch2 ran to its end",
    Sign.UNFINISHED: "the program exited before Catch2 finished",
    Sign.NO_CASE: "Catch2 ran no case",
    Sign.FAILURE: "Catch2 reported a failure",
}


def _version_in(path: str) -> int:
    """0 for any other program."""
    if program_has(path, (b"--libidentify",)):
        return 3 if program_has(path, (b"--allow-running-no-tests",)) else 2
    return 3 if program_has(path, (b"libCatch2",)) else 0


def names_a_case(command: Sequence[str]) -> bool:
    return len(command) > 1 and bool(_NAME.fullmatch(command[1])) and bool(_version_in(command[0]))


class Catch2Console(Console):
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._options = options_in(command[1:])
        read = (each for each in reporters(command[1:]) if each.name in _READ_REPORTERS)
        self._reporters = sorted(read, key=lambda each: _READ_REPORTERS.index(each.name))
        self._warns_of_no_case = False
        # Version 2 begins by repeating its filter. Any program may print the word before it.
        self._filter = [Matcher("contains", f"Filters: {word}\n") for word in command[1:2]]
        self.marks = [*_MARKS, *self._filter]

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        if not self._reporters or asks_for_no_run(self._command[1:]):
            return launch
        reporter, program = self._reporters[0], self._command[0]
        # Many other programs have `-o`, but few have it beside a reporter.
        if reporter.path and (self._options & {"-r", "--reporter"} or _version_in(program)):
            self.report_path = os.path.join(launch.cwd, reporter.path)
        if reporter.name != "junit" or _version_in(program) != 2 or self._options & {"-w", "--warn"}:
            return launch
        own = sort_arguments(Program(program, self._command[1:], {}, launch.cwd))
        if not own.has_filter or own.has_alternatives:  # The warning would be given if any alternative took no case.
            return launch
        # Version 2 writes the same JUnit for no case as for one that asserts nothing. Its exit code then tells.
        self._warns_of_no_case, warning = True, ["--warn", "NoTests"]
        return structs.replace(launch, command=[*launch.command, *warning], shown=[*launch.shown, *warning])

    def read(self, seen: Seen, report: str | None) -> Summary:
        found = seen.in_stdout | seen.in_stderr
        if report:
            found |= {each for each in self.marks if is_in(report, each)}
        sign = self._sign(found, seen.returncode, has_file=report is not None)
        is_shard = "--shard-count" in self._options and _UNMATCHED not in found
        if sign is Sign.NO_CASE and is_shard and seen.returncode == NO_CASE_CODE:
            return Summary(Sign.ALL_SKIPPED, "its Catch2 shard has no case", skip_code=NO_CASE_CODE)
        if sign is Sign.NO_CASE and (is_shard or "--allow-running-no-tests" in self._options):
            return Summary()
        reason = _SKIP_REASON.search(seen.stdout) or _SKIP_REASON.search(report or "")
        skip_code = SKIP_CODE if sign is Sign.ALL_SKIPPED else None
        return Summary(sign, _TEXTS[sign], reason[1].strip() if reason else "", skip_code)

    def _sign(self, found: Set[Matcher], code: int | None, *, has_file: bool) -> Sign:
        if not found.isdisjoint(_FAILED):
            return Sign.FAILURE
        has_cases = not found.isdisjoint([*_TOTALS, *_SKIPPED, _XML_PASSED])
        if not found.isdisjoint(_TOTALS) or (_XML_END in found and has_cases):
            all_skipped = not found.isdisjoint(_SKIPPED) and found.isdisjoint([*_PASSED, _XML_PASSED])
            return Sign.ALL_SKIPPED if all_skipped else Sign.NONE
        if not found.isdisjoint([*_NONE, _XML_END]):
            return Sign.NO_CASE
        if _JUNIT_ANY in found:
            return self._sign_of_junit(found, code)
        if not found.isdisjoint([*_BEGAN, *self._filter]):
            return Sign.FAILURE if _ASSERTION in found else Sign.UNFINISHED
        if has_file:
            return Sign.NO_END if _version_in(self._command[0]) else Sign.NONE
        prints_totals = any(not each.path for each in self._reporters)
        return Sign.NO_END if prints_totals and names_a_case(self._command) else Sign.NONE

    def _sign_of_junit(self, found: Set[Matcher], code: int | None) -> Sign:
        """It leaves out the cases that assert nothing, so the exit code has a say."""
        if _JUNIT_SKIPS in found and code == SKIP_CODE:
            return Sign.ALL_SKIPPED
        is_empty = _JUNIT_EMPTY in found and _JUNIT_CASE not in found
        code_tells = self._warns_of_no_case or _JUNIT_OF_VERSION_3 in found
        return Sign.NO_CASE if is_empty and (code == NO_CASE_CODE or not code_tells) else Sign.NONE
