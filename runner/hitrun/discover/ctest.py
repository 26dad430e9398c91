"""The tests of a CTest folder, from what `ctest --show-only=json-v1` prints. No CMake is parsed."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from hitrun.discover import cmake_regex, ctest_hooks
from hitrun.discover.ctest_order import Links, link
from hitrun.discover.errors import ListingError
from hitrun.files import find_program, read_text, shown
from hitrun.plan import variable_changes
from hitrun.plan.cases import InnerCase
from hitrun.plan.imported import Imported, OutputPattern, Requirement
from hitrun.plan.resources import Pool

LISTING_TIMEOUT = 1500.0
NO_CTEST = "ctest is not on PATH; it comes with CMake, and is needed to read a CTest folder"
_LOGGED_TEST = re.compile(rb"^(\d+): Test command: ", re.MULTILINE)
_NOT_UTF8 = "its command or variables hold bytes that are not UTF-8, which CTest's list does not keep"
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


class Query(Struct, frozen=True):
    """Asking CTest for a folder's tests. The command is to be run in the folder."""

    folder: str
    config: str
    program: str
    log: str  # It shows the tests that the list leaves out or garbles.

    @property
    def command(self) -> list[str]:
        config = ["-C", self.config] if self.config else []
        debug = ["--debug"] if ctest_hooks.may_have_hooks(self.folder) else []
        in_turn = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "in_turn.py")]
        return [*in_turn, self.program, "--show-only=json-v1", "--verbose", "--output-log", self.log, *config, *debug]

    def cases(self, exit_code: int, stdout: bytes, stderr: str) -> list[InnerCase]:
        if exit_code != 0 or "CMake Error" in stderr:
            cause = ctest_hooks.cause_in(self.log) or f"exit code {exit_code}"
            raise ListingError(f"ctest could not list the tests of {shown(self.folder)} ({cause})")
        before, listing = _decode(self.folder, stdout)
        with open(self.log, "rb") as file:
            log = file.read()
        if b": Test command: NOT_AVAILABLE\n" in log:
            lack = f"none called '{self.config}'" if self.config else "none was chosen"
            raise ListingError(
                f"{shown(self.folder)} has tests for several configurations, and {lack}; name one with --ctest-config"
            )
        if not listing.tests:
            raise ListingError(f"CTest finds no test in {shown(self.folder)}")
        # Older versions take fewer groups, and say so of a pattern that has more.
        most_groups = 9 if b"Too many parentheses" in before else 31
        if ctest_hooks.may_have_hooks(self.folder):
            _add_hooks(listing.tests, ctest_hooks.read_hooks(log))
        return _cases(self, listing, most_groups, _garbled(log))


@contextlib.contextmanager
def query(folder: str, config: str) -> Iterator[Query]:
    if fault := folder_fault(folder):
        raise ListingError(fault)
    if not (program := find_program("ctest")):
        raise ListingError(NO_CTEST)
    with tempfile.TemporaryDirectory(prefix="hitrun-") as own:
        yield Query(folder, config, program, f"{own}/log")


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


def _add_hooks(tests: list[_Test], hooks: list[ctest_hooks.Hook]) -> None:
    fixtures = ctest_hooks.fixtures_of(hooks)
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
    pattern = cache(lambda text: OutputPattern(text, cmake_regex.translate(text, most_groups)))
    properties = [{each.name: each.value for each in test.properties} for test in listing.tests]
    names, links = link([test.name for test in listing.tests], properties)
    graph, default_timeout = listing.backtrace_graph or _Backtraces(), _default_timeout(asked.folder)
    has_generator = any("GENERATED_RESOURCE_SPEC_FILE" in said for said in properties)
    files = list(map(shown, graph.files))
    cases: list[InnerCase] = []
    for test, name, said, own_links in zip(listing.tests, names, properties, links, strict=True):
        frame = None if test.backtrace is None else graph.nodes[test.backtrace]
        location = f"{files[frame.file]}:{frame.line}" if frame else ""
        imported = _imported(asked, test, said, own_links, pattern, location, default_timeout)
        if imported.groups and has_generator:
            imported = msgspec.structs.replace(imported, awaits_pool=True)
        if len(cases) + 1 in garbled:
            imported = msgspec.structs.replace(imported, fault=_NOT_UTF8)
        skip = "disabled in CTest" if said.get("DISABLED") else ""
        cases.append(InnerCase(name, skip, tuple(said.get("LABELS", ())), imported=imported))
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


def _imported(
    asked: Query,
    test: _Test,
    said: dict[str, Any],
    links: Links,
    pattern: Callable[[str], OutputPattern],
    location: str,
    default_timeout: float | None,
) -> Imported:
    settings = (entry.partition("=") for entry in said.get("ENVIRONMENT", ()))
    changes, fault = _changes(said.get("ENVIRONMENT_MODIFICATION", []))
    groups = (group["requirements"] for group in said.get("RESOURCE_GROUPS", ()))
    timeout = said.get("TIMEOUT")
    return Imported(
        test.command,
        os.path.join(asked.folder, said.get("WORKING_DIRECTORY", "")),
        location,
        {name: value if has_value else None for name, has_value, value in settings if name},
        changes,
        timeout if timeout is not None and timeout >= 0 else None,
        default_timeout,
        config=asked.config,
        will_fail=bool(said.get("WILL_FAIL")),
        skip_code=said.get("SKIP_RETURN_CODE"),
        pass_patterns=tuple(map(pattern, said.get("PASS_REGULAR_EXPRESSION", ()))),
        fail_patterns=tuple(map(pattern, said.get("FAIL_REGULAR_EXPRESSION", ()))),
        skip_patterns=tuple(map(pattern, said.get("SKIP_REGULAR_EXPRESSION", ()))),
        required_files=tuple(said.get("REQUIRED_FILES", ())),
        locks=tuple(said.get("RESOURCE_LOCK", ())),
        is_serial=bool(said.get("RUN_SERIAL")),
        processors=said.get("PROCESSORS", 1),
        groups=tuple(tuple(Requirement(each[".type"], each["slots"]) for each in group) for group in groups),
        generated_file=said.get("GENERATED_RESOURCE_SPEC_FILE", ""),
        is_hook=test.is_hook,
        fault=fault or _unknown_property(test),
        **msgspec.structs.asdict(links),
    )


class _Resource(Struct):
    id: str
    slots: int = 1


class _Version(Struct):
    major: int
    minor: int


class _ResourceFile(Struct):
    version: _Version
    local: list[dict[str, Any]]


def read_resource_file(path: str) -> Pool:
    """Raises ValueError for one that CTest would refuse."""
    try:
        file = msgspec.json.decode(read_text(path), type=_ResourceFile)
        if file.version != _Version(1, 0) or len(file.local) > 1:
            raise ValueError("it is not version 1.0 with one entry in `local`")
        kinds = {kind: entries for socket in file.local for kind, entries in socket.items() if kind.isidentifier()}
        pool = msgspec.convert(kinds, dict[str, list[_Resource]])
    except OSError as error:
        raise ValueError(error.strerror) from None
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    return {kind: {each.id: each.slots for each in entries} for kind, entries in pool.items()}
