"""GoogleTest: listing a program's cases, and choosing some."""

from __future__ import annotations

import os
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from hitrun.frameworks.base import Ask, Choice, Console, Framework, Named, NoCasesError, Program, read_listing, without
from hitrun.frameworks.gtest.console import GtestConsole
from hitrun.frameworks.gtest.flags import discovered_case, flags_of, overrides, repeats_of, runs_disabled
from hitrun.frameworks.gtest.following import GtestFollower
from hitrun.plan.cases import Address, InnerCase

# Shards would leave cases out in silence.
_UNWANTED_VARIABLES = ("GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_SHARD_STATUS_FILE", "GTEST_BRIEF")
_DISABLED = re.compile(r"(^|[./])DISABLED_")
_GARBLED_ON_CONSOLE = re.compile("[\n\ufffd]")
_LONGEST_FILTER = 4096
_OWN_TIME = re.compile(r"\[       OK \] .* \((\d+) ms\)")


class GoogleTest(Framework):
    name = "gtest"
    # Its help, and a function that a program takes from the shared library.
    file_marks = (b"This program contains tests written using", b"_ZN7testing4Test8TearDownEv")
    totals = re.compile(r"tests?.(ran|from)|PASSED")

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        flags, path = flags_of(program), f"{folder}/listing.xml"
        # Its JSON listing garbles all that is not ASCII.
        arguments = [*program.arguments, *overrides(flags), "--gtest_list_tests", f"--gtest_output=xml:{path}"]
        answer = await ask(arguments, without(program.environment, _UNWANTED_VARIABLES))
        suites = read_listing(path, answer.code)
        found = (f"{suite.get('name')}.{case.get('name')}" for suite in suites for case in suite.iterfind("testcase"))
        names = list(dict.fromkeys(found))
        if not names:
            variables = {"GTEST_FILTER", "TESTBRIDGE_TEST_ONLY"} & program.environment.keys()
            raise NoCasesError(filtered="filter" in flags or bool(variables))
        takes_disabled = runs_disabled(program, flags)
        repeats = repeats_of(program)
        cases, ordered = [], sorted(names)
        for place, name in enumerate(names):
            skip = "disabled in its source" if _DISABLED.search(name) and not takes_disabled else ""
            rivals = [other for other in _taken_by(_pattern(name), ordered) if other != name]
            pattern = _pattern_without(name, rivals)
            alone = repeats > 1 or bool(rivals) or bool(_GARBLED_ON_CONSOLE.search(name))
            cases.append(InnerCase(name, skip, alone=alone, address=Address(name, pattern, place)))
        return cases

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
        flags = flags_of(program)
        order = sorted(cases, key=lambda case: case.address.place)
        selection = _filter_for(order)
        if len(selection) > _LONGEST_FILTER:
            Path(folder, "flags").write_bytes(os.fsencode(selection))
            selection = f"--gtest_flagfile={folder}/flags"
        report, unfinished_mark = f"{folder}/report.xml", f"{folder}/unfinished"
        arguments = [
            *program.arguments,
            *overrides(flags),
            selection,
            "--gtest_color=no",
            f"--gtest_output=xml:{report}",
        ]
        environment = without(program.environment, (*_UNWANTED_VARIABLES, "GTEST_SHUFFLE", "GTEST_LIST_TESTS"))
        # As a variable, since a version that does not know a flag runs nothing.
        environment["GTEST_FAIL_FAST"] = str(int(stop_at_failure))
        if "fail_fast" in flags:
            arguments.append(f"--gtest_fail_fast={int(stop_at_failure)}")
        repeats = repeats_of(program)
        if repeats < 1:
            arguments.append("--gtest_repeat=1")
        environment["TEST_PREMATURE_EXIT_FILE"] = unfinished_mark
        follower = GtestFollower(order, report, unfinished_mark, stop_at_failure, repeats)
        return Choice(arguments, environment, order, follower)

    def arguments_for(self, program: Program, case: InnerCase) -> list[str]:
        return [*program.arguments, *overrides(flags_of(program)), _filter_for([case])]

    def console(self, command: Sequence[str]) -> Console:
        return GtestConsole(command[1:])

    def named_by(self, command: Sequence[str], variables: Set[str]) -> Named | None:
        name, rest = discovered_case(command[1:]), command[2:]
        if not name or command[1] != f"--gtest_filter={name}" or "\n" in name or "GTEST_REPEAT" in variables:
            return None
        changes_what_runs = any(re.match("--gtest_(filter|repeat|flagfile|list_tests)", word) for word in rest)
        return None if changes_what_runs else Named((command[0], *rest), name)

    def is_for_one_case(self, command: Sequence[str], test_name: str) -> bool:
        return any(re.fullmatch(r"--gtest_filter=[^-:*?]+", word) for word in command)

    def own_seconds(self, stdout: str) -> float | None:
        said = _OWN_TIME.search(stdout)
        return int(said[1]) / 1000 if said else None


def _pattern(name: str) -> str:
    """A filter has no escapes. `?` is any one byte, and U+FFFD stands for bytes that were not UTF-8."""
    return re.sub(r"[-:*\n]", "?", name).replace("\ufffd", "*")


def _filter_for(cases: Sequence[InnerCase]) -> str:
    return "--gtest_filter=" + ":".join(case.address.pattern or _pattern(case.name) for case in cases)


def _matches(pattern: str, name: str) -> bool:
    expression = re.escape(pattern).replace(r"\?", ".").replace(r"\*", ".*")
    return re.fullmatch(expression, name, re.DOTALL) is not None


def _next_letters(start: str, ordered: Sequence[str]) -> Iterator[str]:
    """Those that follow `start` in any name."""
    index = bisect_right(ordered, start)
    while index < len(ordered) and ordered[index].startswith(start):
        letter = ordered[index][len(start)]
        yield letter
        index = bisect_left(ordered, start + chr(ord(letter) + 1))


def _taken_by(pattern: str, ordered: Sequence[str]) -> Iterator[str]:
    """The names that the pattern matches. They are looked up, since a whole suite may have `::` in its name."""
    fixed, star, _ = pattern.partition("*")
    first, *pieces = fixed.split("?")
    starts = [first]
    for piece in pieces:
        starts = [start + letter + piece for start in starts for letter in _next_letters(start, ordered)]
    for start in starts:
        low = bisect_left(ordered, start)
        if star:
            alike = ordered[low : bisect_left(ordered, start + chr(sys.maxunicode))]
            yield from (name for name in alike if _matches(pattern, name))
        elif start in ordered[low : low + 1]:
            yield start


def _pattern_without(name: str, rivals: Sequence[str]) -> str:
    """It leaves out the other names that its wildcards would take in, where a filter can tell them apart."""
    excluded = [pattern for pattern in map(_pattern, rivals) if not _matches(pattern, name)]
    return f"{_pattern(name)}-{':'.join(excluded)}" if excluded else _pattern(name)
