"""GoogleTest: reading what it prints and reports in a command that hitrun runs unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence, Set
from pathlib import Path

from msgspec import structs

from hitrun.frameworks.base import Console, Launch, LaunchError, NewFolder, line_mark, mark
from hitrun.frameworks.following import Ending
from hitrun.frameworks.gtest.flags import discovered_case, filters_in, flags_of, repeats_of
from hitrun.frameworks.gtest.reports import destination, endings_in
from hitrun.judge.seen import Seen, Sign, Summary
from hitrun.spec.matchers import Matcher

_FAILED = line_mark("[  FAILED  ] ", r"~(\d+ tests?, listed below|\S+\.\S.* \(\d+ ms\)$)")
_FAILED_OUTSIDE = line_mark("[  FAILED  ] ", r"~(0 tests, listed below|.*: SetUpTestSuite or TearDownTestSuite)")
_ASSERTION = mark(r": Failure(?<=\d: Failure)$")
_BEGAN = mark(r"\[==========\] ~Running \d+ tests? from ")
_ENDED = mark(r"\[==========\] ~\d+ tests? from .* ran\.")
_NONE = mark(r"\[==========\] ~0 tests from 0 test \w+ ran\.")
_USAGE = line_mark("This program contains tests written using Google Test.")  # As after a misspelt flag.
_SOME = mark(r"\[==========\] ~[1-9]\d* tests? from .* ran\.")
_ANY_START = Matcher("contains", "[ RUN      ] ")
_ANY_PASS = Matcher("contains", "[       OK ] ")
_SHARD = Matcher("contains", "Note: This is test shard ")
_SET_UP_SKIP = mark(r"Global test environment set-up\.\n(?:[^\[\x1b\n].*\n|\n){0,200}?.*:\d+: Skipped$")
_SKIP = mark(r": Skipped(?<=\d: Skipped)$")
_SKIPS_COUNTED = Matcher("contains", "[  SKIPPED ] ")
_NONE_PASSED = mark(r"\[  PASSED  \] ~0 tests\.")
_SOME_PASSED = mark(r"\[  PASSED  \] ~[1-9]")
_MARKS = (
    *(_FAILED, _FAILED_OUTSIDE, _ASSERTION, _BEGAN, _ENDED, _NONE, _SOME, _USAGE, _ANY_START, _ANY_PASS, _SHARD),
    *(_SET_UP_SKIP, _SKIP, _SKIPS_COUNTED, _NONE_PASSED, _SOME_PASSED),
)
_STEPS = ("[ RUN      ] {}\n", "[  FAILED  ] {}", "[       OK ] {}", "[  SKIPPED ] {}")
_SKIP_REASON = re.compile(r":\d+: Skipped\n([^\[\n].*)")
_SHARD_COUNT = re.compile(r"(?:\bGTEST_TOTAL_SHARDS|--gtest_total_shards)=(\d+)")
_REPEAT_COUNT = re.compile(r"(?:\bGTEST_REPEAT|--gtest_repeat)=([^\s;&|)]*)")
_TEXTS = {
    Sign.NONE: "",
    Sign.ALL_SKIPPED: "GoogleTest skipped every case",
    Sign.NO_END: "nothing shows that GoogleTest ran to its end",
    Sign.UNFINISHED: "the program exited before GoogleTest finished",
    Sign.NO_CASE: "GoogleTest ran no case",
    Sign.FAILURE: "GoogleTest reported a failure",
    Sign.OTHER_CASE: "GoogleTest never started the case that the test is named for",
}


def _starts(name: str) -> list[Matcher]:
    """In colour or not, on a terminal or not. Plain texts, since a pattern for each case would be slow to compile."""
    return [Matcher("contains", f"[ RUN      ] {reset}{name}{end}") for reset in ("", "\x1b[m") for end in "\n\r"]


def _listings(name: str) -> list[Matcher]:
    suite, _, case = name.partition(".")
    return [Matcher("contains", f"{suite}.{rest}") for rest in (f"\n  {case}", "  # TypeParam")]


def _refuse_no_repeats(launch: Launch) -> None:
    """GoogleTest would exit with 0, and print nothing that shows it. A wrapper or a shell's line may set the count."""
    program = launch.program
    if counts := _REPEAT_COUNT.findall(" ".join(launch.command)):
        program = structs.replace(program, environment={"GTEST_REPEAT": counts[-1].strip("'\"")})
    if repeats_of(program) == 0:
        raise LaunchError("GoogleTest runs no case when --gtest_repeat or GTEST_REPEAT is 0 or empty")


class GtestConsole(Console):
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._name = name = discovered_case(arguments)
        self._steps = [Matcher("contains", step.format(name)) for step in _STEPS] if name else []
        self._unfinished_mark = ""
        self._is_shard = False
        self.marks = [*_MARKS, *self._steps, *_starts(name), *_listings(name)] if name else _MARKS

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        _refuse_no_repeats(launch)
        shards = f"GTEST_TOTAL_SHARDS={launch.environment.get('GTEST_TOTAL_SHARDS')}"
        self._is_shard = any(int(count) > 1 for count in _SHARD_COUNT.findall(" ".join([shards, *launch.command])))
        flags = flags_of(structs.replace(launch.program, arguments=self._arguments))
        asked = destination(flags.get("output", ""), launch.cwd)
        if asked and "list_tests" not in flags:
            self.report_path = launch.report_folder if asked.is_folder else asked.path
        # GoogleTest removes this file at its end, whatever it prints. Behind a launcher it may be unable to reach it.
        if not self._name or not launch.command[1].startswith("--gtest_filter=") or launch.case.body.ranks:
            return launch
        self._unfinished_mark = f"{new_folder()}/unfinished"
        Path(self._unfinished_mark).touch()
        return structs.replace(
            launch, environment=launch.environment | {"TEST_PREMATURE_EXIT_FILE": self._unfinished_mark}
        )

    def read(self, seen: Seen, report: str | None) -> Summary:
        found = seen.in_stdout | seen.in_stderr
        endings = endings_in(report) if report else None
        reason = _SKIP_REASON.search(seen.stdout) if _SKIP in found else None
        sign = self._sign(found, endings, lacks_report=report is not None and endings is None)
        text = _TEXTS[sign]
        if sign is Sign.NO_CASE and (self._is_shard or _SHARD in found) and _USAGE not in found:
            # A test that is named for its case must not pass without running it.
            sign, text = (Sign.ALL_SKIPPED, "its case is in another shard") if self._name else (Sign.NONE, "")
        return Summary(sign, text, reason[1].strip() if reason else "")

    def _sign(self, found: Set[Matcher], endings: dict[str, Ending] | None, *, lacks_report: bool) -> Sign:
        """`endings` are those of the report file."""
        if self._has_left_its_case_out(found, endings):
            return Sign.OTHER_CASE
        results = set((endings or {}).values())
        has_ended = _ENDED in found or endings is not None
        has_ended |= bool(self._unfinished_mark) and not os.path.exists(self._unfinished_mark)
        has_failed, is_unfinished = _FAILED in found, _BEGAN in found and _ENDED not in found and endings is None
        all_skipped = _NONE_PASSED in found and _SKIPS_COUNTED in found and _SOME_PASSED not in found
        if self._steps and self._steps[0] in found:
            # Its own lines count, since the totals may be those of a program that the case has started.
            _, has_failed, has_passed, has_skipped = (step in found for step in self._steps)
            prints_no_passes = has_ended and _ANY_PASS not in found  # A listener may leave those lines out.
            is_unfinished |= not (has_passed or has_skipped or prints_no_passes)
            all_skipped = has_skipped and not has_passed
        # Brief output has no first line, and its totals leave out what happens outside a case.
        is_brief = _ENDED in found and _BEGAN not in found
        has_failed |= "failed" in results or _FAILED_OUTSIDE in found
        if has_failed or ((is_unfinished or is_brief) and _ASSERTION in found):
            return Sign.FAILURE
        if is_unfinished:
            return Sign.UNFINISHED
        if _SET_UP_SKIP in found or (is_brief and _SKIP in found and _SKIPS_COUNTED not in found):
            return Sign.ALL_SKIPPED  # By a global environment.
        if endings == {} or ((_NONE in found or self._shows_usage_unasked(found)) and _SOME not in found):
            return Sign.NO_CASE
        if not has_ended and (self._name or (lacks_report and _USAGE not in found)):
            return Sign.NO_END
        return Sign.ALL_SKIPPED if all_skipped or results == {"skipped"} else Sign.NONE

    def _has_left_its_case_out(self, found: Set[Matcher], endings: dict[str, Ending] | None) -> bool:
        """It takes a sign that GoogleTest did something else, since a `main` may remove the printer."""
        if not self._name or not found.isdisjoint(_starts(self._name)):
            return False
        if endings and self._name.isascii():  # A JSON report garbles other names.
            return self._name not in endings
        if len(filters_in(self._arguments)) > 1 and _ENDED in found:  # Brief output names no case that passes.
            return True
        return not found.isdisjoint([_ANY_START, _USAGE, *_listings(self._name)])

    def _shows_usage_unasked(self, found: Set[Matcher]) -> bool:
        return _USAGE in found and not any("help" in word or word in ("-h", "-?") for word in self._arguments)
