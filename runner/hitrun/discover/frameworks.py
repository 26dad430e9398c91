"""Catch2 and GoogleTest: how to list a program's cases, choose one, and read what the framework made of it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Set
from xml.etree import ElementTree

from hitrun.discover.errors import ListingError
from hitrun.plan.cases import InnerCase
from hitrun.spec.matchers import Matcher

HIP_SKIP = Matcher("contains", "HIP_SKIP_THIS_TEST")

# The exit code cannot tell these apart: Catch2's is a count of failures, and both give 0 when no case matches.
_MARKS = {
    framework: {outcome: Matcher("matches", pattern) for outcome, pattern in patterns.items()}
    for framework, patterns in {
        "gtest": {
            "failed": r"^\[  FAILED  \] [1-9]\d* tests?, listed below",
            "skipped": r"^\[  SKIPPED \] [1-9]\d* tests?",
            "passed": r"^\[  PASSED  \] [1-9]\d* tests?\.",
            "stumbled": r":\d+: Failure$|^unknown file: Failure$",
        },
        "catch2": {
            "failed": r"^test cases: .*\| +[1-9]\d* failed(?! as expected)",
            "skipped": r"^test cases: .*\| +[1-9]\d* skipped",
            "passed": r"^All tests passed \(|^test cases: .*\| +[1-9]\d* (passed|failed as expected)",
            "stumbled": r":\d+: FAILED:$",
        },
    }.items()
}

# Runs the program with more arguments, and gives its exit code and standard output.
Ask = Callable[[list[str]], Awaitable[tuple[int, str]]]


def marks(framework: str) -> list[Matcher]:
    return [HIP_SKIP, *_MARKS[framework].values()] if framework else []


def outcome(framework: str, found: Set[Matcher], exit_code: int) -> str:
    """One of failed, skipped and passed; or silent, if the program ended without the framework's summary."""
    said = next((name for name, mark in _MARKS[framework].items() if mark in found), "silent")
    if said == "skipped" and exit_code not in ((0, 4) if framework == "catch2" else (0,)):
        return "passed"  # Something failed after the summary, and the exit code will say so.
    return "failed" if said == "stumbled" else said


def skip_reason(framework: str, stdout: str) -> str:
    said = re.search(r":\d+: (?:Skipped\n|SKIPPED:\nexplicitly with message:\n +)([^\[\n].*)", stdout)
    return said[1] if said else f"skipped by {framework}"


def is_disabled(framework: str, name: str) -> bool:
    return framework == "gtest" and re.search(r"(^|[./])DISABLED_", name) is not None


def choosing(framework: str, name: str) -> tuple[str, ...]:
    if framework == "gtest":
        # A filter has no escapes, and `?` is any one byte.
        return (f"--gtest_filter={re.sub(r'[-:*]', '?', name)}", "--gtest_color=no")
    escaped = re.sub(r'([\\,\[\]"~])', r"\\\1", name)
    # Even escaped, this prefix would turn the choice around.
    return ('"' + re.sub("^e(?=xclude:)", "*", escaped) + '"',)


async def list_cases(framework: str, ask: Ask, scratch_file: str) -> list[InnerCase]:
    names = await (_list_gtest if framework == "gtest" else _list_catch2)(ask, scratch_file)
    if not names:
        raise ListingError("it lists no case")
    return [
        InnerCase(name, "disabled in its source" if is_disabled(framework, name) else "")
        for name in dict.fromkeys(names)
    ]


def _read_listing(path: str, exit_code: int) -> ElementTree.Element:
    try:
        if exit_code == 0:
            return ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError):
        pass
    raise ListingError(f"asked for its cases, it gave no list (exit code {exit_code})")


async def _list_gtest(ask: Ask, scratch_file: str) -> list[str]:
    # Its JSON listing garbles all that is not ASCII.
    code, _ = await ask(["--gtest_list_tests", f"--gtest_output=xml:{scratch_file}"])
    suites = _read_listing(scratch_file, code)
    return [f"{suite.get('name')}.{case.get('name')}" for suite in suites for case in suite.iterfind("testcase")]


async def _list_catch2(ask: Ask, scratch_file: str) -> list[str]:
    _, identity = await ask(["--libidentify"])
    if not (version := re.search(r"^framework: +Catch.*\nversion: +(\d+)", identity, re.MULTILINE)):
        raise ListingError("it does not answer as a Catch2 program does")
    if version[1] == "2":
        # Each name's place in the source tells it from what the program prints itself.
        count, listing = await ask(["--list-test-names-only", "--verbosity", "high"])
        names = re.findall(r"^(.*)\t@.*:\d+$", listing, re.MULTILINE)
        if count not in (min(len(names), 255), len(names) % 256):
            raise ListingError(f"it listed {len(names)} Catch2 cases, and its exit code counts {count}")
        return [re.sub(r'^"(#.*)"$', r"\1", name) for name in names]
    code, _ = await ask(["--list-tests", "--reporter", "xml", "--out", scratch_file])
    return [name.text or "" for name in _read_listing(scratch_file, code).iterfind("TestCase/Name")]
