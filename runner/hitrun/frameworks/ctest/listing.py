"""The tests of a CTest folder, from what `ctest --show-only=json-v1` prints. No CMake is parsed."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, structs

from hitrun.files import find_program, read_text, shown
from hitrun.frameworks.base import Answer, ListingError
from hitrun.frameworks.ctest import links, resource_file
from hitrun.frameworks.ctest.regex import OutputPattern, translate
from hitrun.model.options import ExecutionOptions
from hitrun.plan import variable_changes
from hitrun.plan.cases import InnerCase
from hitrun.plan.declared import Command, Criteria, Declared, Pool, Requirement, Resources

LISTING_TIMEOUT = 1500.0
NO_CTEST = "ctest is not on PATH; it comes with CMake, and is needed to read a CTest folder"
_LOGGED_TEST = re.compile(rb"^(\d+): Test command: ", re.MULTILINE)
_NOT_UTF8 = "its command or variables hold bytes that are not UTF-8, which CTest's list does not keep"
_MISSING = "CTest does not find its program; hitrun does not build the folder"
# As `gtest_discover_tests` and `catch_discover_tests` name the test that they add while a program is missing.
_STAND_IN = re.compile(r".+_NOT_BUILT(-[0-9a-f]+)?")
_NOT_BUILT = "its program is not built, so CTest cannot list its cases; hitrun does not build the folder"
_KNOWN = frozenset(
    (
        *("DEPENDS", "DISABLED", "ENVIRONMENT", "ENVIRONMENT_MODIFICATION", "FAIL_REGULAR_EXPRESSION", "LABELS"),
        *("FIXTURES_CLEANUP", "FIXTURES_REQUIRED", "FIXTURES_SETUP", "GENERATED_RESOURCE_SPEC_FILE", "PROCESSORS"),
        *("PASS_REGULAR_EXPRESSION", "REQUIRED_FILES", "RESOURCE_GROUPS", "RESOURCE_LOCK", "RUN_SERIAL", "TIMEOUT"),
        *("SKIP_REGULAR_EXPRESSION", "SKIP_RETURN_CODE", "WILL_FAIL", "WORKING_DIRECTORY"),
        # These change no verdict.
        *("ATTACHED_FILES", "ATTACHED_FILES_ON_FAIL", "COST", "MEASUREMENT", "PROCESSOR_AFFINITY"),
        *("TIMEOUT_SIGNAL_GRACE_PERIOD", "TIMEOUT_SIGNAL_NAME"),
    )
)


class _Property(Struct):
    name: str
    value: Any


class _Test(Struct):
    name: str
    command: tuple[str, ...] = ()
    properties: list[_Property] = []
    backtrace: int | None = None
    is_hook: bool = False
    title: str = ""  # Its name in ids, if another test has the same name.


class _Frame(Struct):
    file: int
    line: int = 1


class _Backtraces(Struct):
    files: list[str] = []
    nodes: list[_Frame] = []


class _Listing(Struct, rename="camel"):
    tests: list[_Test]
    backtrace_graph: _Backtraces | None = None


def folder_fault(folder: str) -> str:
    if not os.path.isdir(folder):
        return f"no such folder: {shown(folder)}"
    if any(os.path.isfile(os.path.join(folder, name)) for name in ("CTestTestfile.cmake", "DartTestfile.txt")):
        return ""
    hint = "; give its build folder" if os.path.exists(os.path.join(folder, "CMakeLists.txt")) else ""
    return f"{shown(folder)} is not a CTest folder, as it has no CTestTestfile.cmake{hint}"


def lister(folder: str) -> list[str]:
    """The command that takes the arguments of a `Query`."""
    if fault := folder_fault(folder):
        raise ListingError(fault)
    if not (program := find_program("ctest")):
        raise ListingError(NO_CTEST)
    return [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "in_turn.py"), program, folder]


class Query(Struct, frozen=True):
    """Asking CTest for a folder's tests."""

    folder: str
    options: ExecutionOptions
    log: str  # A file for CTest to write. It shows the tests that the list leaves out or garbles.
    variables: Mapping[str, str] = {}  # Of a preset.

    @property
    def config(self) -> str:
        return self.options.ctest_config

    @property
    def arguments(self) -> list[str]:
        config = ["-C", self.config] if self.config else []
        debug = ["--debug"] if links.may_have_hooks(self.folder) else []
        return ["--show-only=json-v1", "--verbose", "--output-log", self.log, *config, *debug]

    def refuse_failure(self, answer: Answer) -> None:
        exit_code, _, stderr = answer
        if exit_code != 0 or "CMake Error" in stderr:
            cause = links.cause_in(self.log) or f"exit code {exit_code}"
            raise ListingError(f"ctest could not list the tests of {shown(self.folder)} ({cause})")

    def cases(self, answer: Answer, whole: Answer) -> list[InnerCase]:
        """`whole` is the answer without CTest's filters."""
        self.refuse_failure(answer)
        before, listing = _decode(self.folder, answer.stdout)
        every = listing.tests if whole is answer else _decode(self.folder, whole.stdout)[1].tests
        with open(self.log, "rb") as file:
            log = file.read()
        if b": Test command: NOT_AVAILABLE\n" in log:
            lack = f"none called '{self.config}'" if self.config else "none was chosen"
            raise ListingError(
                f"{shown(self.folder)} has tests for several configurations, and {lack}; name one with --ctest-config"
            )
        if not (every or self.options.ctest_may_be_empty):
            raise ListingError(f"CTest finds no test in {shown(self.folder)}")
        _name_apart(listing.tests, every)
        # Older versions take fewer groups, and say so of a pattern that has more.
        most_groups = 9 if b"Too many parentheses" in before else 31
        if links.may_have_hooks(self.folder):
            _add_hooks(listing.tests, links.read_hooks(log))
        return _cases(self, listing, most_groups, _garbled(log))


def _decode(folder: str, stdout: bytes) -> tuple[bytes, _Listing]:
    """The folder's scripts may print before the list, which is given too, and after it."""
    start = max(stdout.rfind(b'{\n  "backtraceGraph"'), 0)
    text = stdout[start : stdout.find(b"\n}", start) + 2].decode(errors="replace")
    try:
        return stdout[:start], msgspec.json.decode(text, type=_Listing)
    except msgspec.MsgspecError as error:
        raise ListingError(
            f"ctest gave no list for {shown(folder)}, which takes CMake 3.14 or later: {error}"
        ) from None


def _identity(test: _Test) -> str:
    said = {each.name: each.value for each in test.properties}
    return repr((test.name, test.command, said.get("WORKING_DIRECTORY"), said.get("LABELS")))


def _name_apart(chosen: list[_Test], every: list[_Test]) -> None:
    """A test that shares its name must have the same id whether or not a filter leaves the other test out."""
    names = defaultdict(list)
    if len({test.name for test in every}) < len(every):
        for test, name in zip(every, links.distinct([test.name for test in every]), strict=True):
            names[_identity(test)].append(name)
        for test in chosen:
            test.title = (names[_identity(test)] or [""]).pop(0)


def _pool(asked: Query, properties: list[dict[str, Any]]) -> Pool | None:
    """The resource file that the command names, or else the one that the folder does."""
    path = asked.options.ctest_resources
    if not path and any("RESOURCE_GROUPS" in said for said in properties):
        path = resource_file.named_by(asked.folder)
    try:
        return resource_file.read_resource_file(path) if path else None
    except ValueError as error:
        raise ListingError(f"cannot use the resource file {shown(os.path.abspath(path))}: {error}") from None


def _add_hooks(tests: list[_Test], hooks: list[links.Hook]) -> None:
    fixtures = links.fixtures_of(hooks)
    for test in tests:
        own = [name for each in test.properties if each.name == "FIXTURES_REQUIRED" for name in each.value]
        test.properties.append(_Property("FIXTURES_REQUIRED", own + fixtures))
    for hook in hooks:
        properties = [_Property(*item) for item in hook.properties.items()]
        tests.append(_Test(hook.name, hook.command, properties, is_hook=True))


def _garbled(log: bytes) -> set[int]:
    """The tests, numbered from 1, that have bytes which JSON cannot hold."""
    _, *parts = _LOGGED_TEST.split(log)
    entries = zip(parts[::2], parts[1::2], strict=True)
    return {int(number) for number, entry in entries if entry.decode(errors="ignore").encode() != entry}


def _cases(asked: Query, listing: _Listing, most_groups: int, garbled: set[int]) -> list[InnerCase]:
    pattern = cache(lambda name, text: OutputPattern(name, text, translate(text, most_groups)))
    properties = [{each.name: each.value for each in test.properties} for test in listing.tests]
    names, all_links = links.link([test.title or test.name for test in listing.tests], properties)
    graph, default_timeout = listing.backtrace_graph or _Backtraces(), _default_timeout(asked.folder)
    has_generator = any("GENERATED_RESOURCE_SPEC_FILE" in said for said in properties)
    if has_generator and asked.options.ctest_resources:
        raise ListingError("a test writes a GENERATED_RESOURCE_SPEC_FILE, so CTest takes no --resource-spec-file")
    pool = None if has_generator else _pool(asked, properties)
    files = list(map(shown, graph.files))
    cases: list[InnerCase] = []
    for test, name, said, own_links in zip(listing.tests, names, properties, all_links, strict=True):
        frame = None if test.backtrace is None else graph.nodes[test.backtrace]
        changes, fault = _changes(said.get("ENVIRONMENT_MODIFICATION", []))
        is_stand_in = not test.command and bool(_STAND_IN.fullmatch(test.name))
        fault = _NOT_BUILT if is_stand_in else fault
        declared = Declared(
            _command(asked, test, said, changes, default_timeout),
            _criteria(said, pattern),
            structs.replace(own_links, is_hook=test.is_hook),
            _resources(said, pool, has_generator=has_generator),
            location=f"{files[frame.file]}:{frame.line}" if frame else "",
            error=_NOT_UTF8 if len(cases) + 1 in garbled else fault or _unknown_property(test),
            is_stand_in=is_stand_in,
        )
        skip = "disabled in CTest" if said.get("DISABLED") else ""
        cases.append(InnerCase(name, skip, tuple(said.get("LABELS", ())), declared=declared))
    return cases


def _default_timeout(folder: str) -> float | None:
    """`include(CTest)` sets one for the folder. Without it CTest waits for ever."""
    for name in ("CTestConfiguration.ini", "DartConfiguration.tcl"):
        with contextlib.suppress(OSError):
            found = re.search(r"^TimeOut: *(\d+)", read_text(os.path.join(folder, name)), re.MULTILINE)
            return float(found[1]) if found else None
    return None


def _unknown_property(test: _Test) -> str:
    """CTest prints its own properties up to the working folder, and after it the project's, which it ignores."""
    for each in test.properties:
        if each.name == "WORKING_DIRECTORY":
            break
        if each.name not in _KNOWN:
            return f"hitrun cannot honour its property {each.name}, which may change its verdict"
    return ""


def _changes(entries: list[str]) -> tuple[tuple[tuple[str, str, str], ...], str]:
    changes: list[tuple[str, str, str]] = []
    for entry in entries:
        found = re.fullmatch(r"([^=]*)=([^:]*):(.*)", entry, re.DOTALL)
        if found and found[2] == "reset":
            changes = [change for change in changes if change[0] != found[1]]
        elif found and found[2] in variable_changes.OPERATIONS:
            changes.append((found[1], found[2], found[3]))
        else:
            return (), f"CTest does not know '{entry}' in its ENVIRONMENT_MODIFICATION"
    return tuple(changes), ""


def _command(
    asked: Query,
    test: _Test,
    said: dict[str, Any],
    changes: tuple[tuple[str, str, str], ...],
    default_timeout: float | None,
) -> Command:
    settings = (entry.partition("=") for entry in said.get("ENVIRONMENT", ()))
    timeout = said.get("TIMEOUT")
    return Command(
        test.command,
        os.path.join(asked.folder, said.get("WORKING_DIRECTORY", "")),
        if_missing=_MISSING,
        variables={**asked.variables, **{name: value if is_set else None for name, is_set, value in settings if name}},
        changes=changes,
        timeout=timeout if timeout is not None and timeout >= 0 else None,
        default_timeout=default_timeout,
        skip_codes=(said["SKIP_RETURN_CODE"],) if "SKIP_RETURN_CODE" in said else (),
        required_files=tuple(said.get("REQUIRED_FILES", ())),
    )


def _criteria(said: dict[str, Any], pattern: Callable[[str, str], OutputPattern]) -> Criteria:
    def patterns(name: str) -> tuple[OutputPattern, ...]:
        return tuple(pattern(name, text) for text in said.get(name, ()))

    return Criteria(
        passing=patterns("PASS_REGULAR_EXPRESSION"),
        failing=patterns("FAIL_REGULAR_EXPRESSION"),
        skipping=patterns("SKIP_REGULAR_EXPRESSION"),
        must_fail="WILL_FAIL" if said.get("WILL_FAIL") else "",
        author="CTest",
    )


def _resources(said: dict[str, Any], pool: Pool | None, *, has_generator: bool) -> Resources:
    groups = [group["requirements"] for group in said.get("RESOURCE_GROUPS", ())]
    return Resources(
        locks=tuple(said.get("RESOURCE_LOCK", ())),
        is_serial=bool(said.get("RUN_SERIAL")),
        cost=said.get("COST", 0.0),
        processors=said.get("PROCESSORS", 1),
        groups=tuple(tuple(Requirement(each[".type"], each["slots"]) for each in group) for group in groups),
        pool=pool,
        pool_file=said.get("GENERATED_RESOURCE_SPEC_FILE", ""),
        awaits_pool=bool(groups) and has_generator,
    )
