"""GoogleTest: listing a program's cases, and choosing some."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hitrun.discover.errors import NoCasesError
from hitrun.discover.framework import Ask, Choice, Program, without
from hitrun.discover.gtest_output import GtestFollower
from hitrun.discover.xml_files import read_listing
from hitrun.plan.cases import Address, InnerCase

# Shards would leave cases out in silence.
_UNWANTED_VARIABLES = ("GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_SHARD_STATUS_FILE", "GTEST_BRIEF")
_DISABLED = re.compile(r"(^|[./])DISABLED_")
_LONGEST_FILTER = 4096


async def list_cases(program: Program, ask: Ask, folder: str) -> list[InnerCase]:
    flags, path = _flags(program), f"{folder}/listing.xml"
    # Its JSON listing garbles all that is not ASCII.
    arguments = [*program.arguments, *_overrides(flags), "--gtest_list_tests", f"--gtest_output=xml:{path}"]
    code, _ = await ask(arguments, without(program.environment, _UNWANTED_VARIABLES))
    suites = read_listing(path, code)
    found = (f"{suite.get('name')}.{case.get('name')}" for suite in suites for case in suite.iterfind("testcase"))
    names = list(dict.fromkeys(found))
    if not names:
        variables = {"GTEST_FILTER", "TESTBRIDGE_TEST_ONLY"} & program.environment.keys()
        raise NoCasesError(filtered="filter" in flags or bool(variables))
    runs_disabled = _runs_disabled(program, flags)
    repeats = repeats_of(program)
    cases = []
    for place, name in enumerate(names):
        skip = "disabled in its source" if _DISABLED.search(name) and not runs_disabled else ""
        pattern = _pattern_among(name, names)
        alone = repeats > 1 or pattern != name
        cases.append(InnerCase(name, skip, alone=alone, address=Address(name, pattern, place)))
    return cases


def choose(program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False) -> Choice:
    flags = _flags(program)
    order = sorted(cases, key=lambda case: case.address.place)
    selection = "--gtest_filter=" + ":".join(case.address.pattern or _pattern(case.name) for case in order)
    if len(selection) > _LONGEST_FILTER:
        Path(folder, "flags").write_bytes(os.fsencode(selection))
        selection = f"--gtest_flagfile={folder}/flags"
    report, unfinished_mark = f"{folder}/report.xml", f"{folder}/unfinished"
    arguments = [*program.arguments, *_overrides(flags), selection, "--gtest_color=no", f"--gtest_output=xml:{report}"]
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


def _flags(program: Program) -> dict[str, str]:
    """The last value of each, by its name without `--gtest_`."""
    found = (re.fullmatch(r"--gtest_(\w+)(?:=(.*))?", word, re.DOTALL) for word in _with_flag_files(program))
    return {flag[1]: flag[2] or "" for flag in found if flag}


def _with_flag_files(program: Program) -> Iterator[str]:
    for word in program.arguments:
        yield word
        if word.startswith("--gtest_flagfile="):
            with contextlib.suppress(OSError):  # The program will complain of it.
                yield from Path(program.cwd, word.partition("=")[2]).read_text(errors="replace").splitlines()


def _overrides(flags: dict[str, str]) -> list[str]:
    """They undo the flags that would hide a case, or move it."""
    neutral = {"list_tests": 0, "brief": 0, "shuffle": 0, "total_shards": -1, "shard_index": -1}
    return [f"--gtest_{name}={value}" for name, value in neutral.items() if name in flags]


def _runs_disabled(program: Program, flags: dict[str, str]) -> bool:
    if "also_run_disabled_tests" in flags:
        return not flags["also_run_disabled_tests"].startswith(("0", "f", "F"))
    return program.environment.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"


def repeats_of(program: Program) -> int:
    text = _flags(program).get("repeat", program.environment.get("GTEST_REPEAT", "1"))
    try:
        return int(text or 0)  # As GoogleTest reads an empty one.
    except ValueError:
        return 1


def _pattern(name: str) -> str:
    """A filter has no escapes. `?` is any one byte, and U+FFFD stands for bytes that were not UTF-8."""
    return re.sub(r"[-:*\n]", "?", name).replace("\ufffd", "*")


def _matches(pattern: str, name: str) -> bool:
    expression = re.escape(pattern).replace(r"\?", ".").replace(r"\*", ".*")
    return re.fullmatch(expression, name, re.DOTALL) is not None


def _pattern_among(name: str, names: Sequence[str]) -> str:
    """It leaves out the other names that its wildcards would take in, where a filter can tell them apart."""
    pattern = _pattern(name)
    start = re.split(r"[?*]", pattern, maxsplit=1)[0]
    if start == pattern:
        return pattern
    rivals = [_pattern(other) for other in names if other.startswith(start) and _matches(pattern, other)]
    excluded = [rival for rival in rivals if not _matches(rival, name)]
    return f"{pattern}-{':'.join(excluded)}" if excluded else pattern
