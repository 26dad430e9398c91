"""doctest: listing a program's cases, choosing some, and following them."""

from __future__ import annotations

import html
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from hitrun.frameworks.base import Ask, Choice, Console, Framework, ListingError, Named, NoCasesError, Program, numbered
from hitrun.frameworks.doctest.console import (
    FILE_MARKS,
    FILTERS,
    NAMES,
    OUT,
    QUERIES,
    RANGE,
    REPORTERS,
    DoctestConsole,
    given,
    has_flag,
    names_a_case,
)
from hitrun.frameworks.following import LineFollower
from hitrun.plan.cases import Address, InnerCase

_OLDEST = (2, 4, 7)  # Before it, the XML does not say whether a case passed.
_LONGEST_FILTER = 64 << 10  # Linux takes twice as much in one argument.
_PLAIN_OUTPUT = ("--dt-quiet=0", "--dt-no-version=0", "--dt-no-line-numbers=0", "--dt-no-colors=1")
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')
_WITH_TEXT = ("Expression", "Message", "Exception")
_ELEMENTS = "|".join([*_WITH_TEXT, r"\?xml|doctest|Options|TestSuite|TestCase|SubCase|OverallResults\w+"])
_TAG = re.compile(rf'<(/?)({_ELEMENTS})((?: \w+="[^"]*")*)[/?]?>$')


class _Entry(NamedTuple):
    title: str
    suite: str
    file: str
    line: int


class _NumberedAddress(Address, frozen=True, kw_only=True):
    """That of a case whose name takes other cases too."""

    number: int  # Among those, from 1.


def _attributes(tag: str) -> dict[str, str]:
    return {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(tag)}


def _without(arguments: Sequence[str], options: str) -> list[str]:
    """They cannot be overridden, since doctest adds up filters and prefers an option that has no prefix."""
    unwanted = given(arguments, options)
    return [word for word in arguments if word not in unwanted]


def _pattern(title: str) -> str:
    """A filter cannot spell an empty name or a plain `*`. `?` is any one byte."""
    return re.sub(r"[*\\]", "?", title) or "*"


async def _entries(ask: Ask, program: Program, arguments: Sequence[str]) -> tuple[list[_Entry], bool]:
    """With whether the program's filters tell letter case apart."""
    query = [*_without(arguments, REPORTERS), *_PLAIN_OUTPUT, "--dt-reporters=xml", "--dt-list-test-cases"]
    answer = await ask(query, program.environment)
    listing = os.fsdecode(answer.stdout)
    version = re.search(r'<doctest binary="[^"]*" version="(\d+)\.(\d+)\.(\d+)', listing)
    if version and tuple(map(int, version.groups())) < _OLDEST:
        raise ListingError(f"its doctest is older than {'.'.join(map(str, _OLDEST))}, and cannot report each case")
    if "<OverallResultsTestCases unskipped=" not in listing:
        raise ListingError(f"asked for its cases, it gave no list (exit code {answer.code})")
    found = map(_attributes, re.findall(r'<TestCase((?: \w+="[^"]*")+)/>', listing))
    entries = [
        _Entry(each.get("name", ""), each.get("testsuite", ""), each.get("filename", ""), int(each.get("line", 0)))
        for each in found
    ]
    return entries, ' case_sensitive="true"' in listing


class _Filter:
    """Says which cases a name takes, as doctest would."""

    def __init__(self, entries: Sequence[_Entry], *, is_case_sensitive: bool) -> None:
        self._is_case_sensitive = is_case_sensitive
        self._by_name: dict[bytes, list[tuple[int, _Entry]]] = defaultdict(list)
        for place, entry in enumerate(entries):
            self._by_name[self._folded(entry.title)].append((place, entry))

    def _folded(self, text: str) -> bytes:
        return os.fsencode(text) if self._is_case_sensitive else os.fsencode(text).lower()

    def taken_by(self, title: str) -> list[_Entry]:
        pattern = self._folded(_pattern(title))
        names = [pattern]
        if b"?" in pattern or not title:
            expression = re.escape(pattern).replace(rb"\?", b".").replace(rb"\*", b".*")
            names = list(filter(re.compile(expression, re.DOTALL).fullmatch, self._by_name))
        return [entry for _, entry in sorted(pair for name in names for pair in self._by_name[name])]


def _free_name(entry: _Entry, taken: Set[str]) -> str:
    """Cases may have one name, or none."""
    name = entry.title or f"{os.path.basename(entry.file)}:{entry.line}"
    if name in taken and entry.suite:
        name += f" [{entry.suite}]"
    return numbered(os.fsencode(name).decode(errors="replace"), taken)


def _choosing(program: Program, cases: Sequence[InnerCase]) -> list[str]:
    arguments = _without(program.arguments, f"{NAMES}|{RANGE}|{REPORTERS}")
    arguments.append("--dt-test-case=" + ",".join(case.address.pattern for case in cases))
    if isinstance(first := cases[0].address, _NumberedAddress):
        arguments += [f"--dt-first={first.number}", f"--dt-last={first.number}"]
    return arguments


class Doctest(Framework):
    name = "doctest"
    totals = re.compile(r"assertions|test.cases|Status|SUCCESS|FAILURE|doctest")
    has_exact_names = False
    file_marks = FILE_MARKS

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        own = program.arguments
        if files := given(own, OUT):
            raise ListingError(
                f"its command has {files[0]}, and doctest cannot write that report when the cases run one by one. "
                "Remove that option and use hitrun's junit.xml, or remove `framework: doctest`"
            )
        enabled, is_case_sensitive = await _entries(ask, program, own)
        listed = reachable = enabled
        if not given(own, RANGE):  # Skipped cases would shift the range.
            listed, _ = await _entries(ask, program, [*own, "--dt-no-skip=1"])
        if not listed:
            raise NoCasesError(filtered=bool(given(own, FILTERS)))
        if given(own, f"{NAMES}|{RANGE}"):  # A name may also take cases that these options leave out.
            reachable, _ = await _entries(ask, program, _without(own, f"{NAMES}|{RANGE}"))
        names, runs = _Filter(reachable, is_case_sensitive=is_case_sensitive), set(enabled)
        copies: Counter[_Entry] = Counter()  # A macro or a template may make several cases that look the same.
        cases: dict[str, InnerCase] = {}
        for place, entry in enumerate(listed):
            name, pattern = _free_name(entry, cases.keys()), _pattern(entry.title).replace(",", r"\,")
            address = Address(entry.title, pattern, place, entry.line)
            taken = names.taken_by(entry.title) if entry in runs else []
            numbers = [number for number, each in enumerate(taken, 1) if each == entry][copies[entry] :]
            if len(taken) > 1 and numbers:
                address = _NumberedAddress(entry.title, pattern, place, entry.line, number=numbers[0])
                copies[entry] += 1
            skip = "" if entry in runs else "skipped in its source"
            cases[name] = InnerCase(name, skip, (entry.suite,) if entry.suite else (), len(taken) > 1, address)
        return list(cases.values())

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
        """The reader stops a batch. `--abort-after` would also count the assertions that may fail."""
        order = sorted(cases, key=lambda case: case.address.place)
        reports = ["--dt-reporters=console,xml", "--dt-no-skipped-summary=1", *_PLAIN_OUTPUT]
        return Choice([*_choosing(program, order), *reports], program.environment, order, DoctestFollower(order))

    def arguments_for(self, program: Program, case: InnerCase) -> list[str]:
        return _choosing(program, [case])

    def at_once(self, cases: Sequence[Address]) -> Set[Address]:
        sizes = itertools.accumulate(len(os.fsencode(case.pattern)) + 1 for case in cases)
        return {cases[0], *(case for case, size in zip(cases, sizes, strict=True) if size <= _LONGEST_FILTER)}

    def console(self, command: Sequence[str]) -> Console:
        return DoctestConsole(command)

    def is_for_one_case(self, command: Sequence[str], test_name: str) -> bool:
        """`doctest_discover_tests` names a test for its case, and cannot escape a wildcard in the filter."""
        if not names_a_case(command) or re.search(r"[^\\],", command[1]):
            return False
        title = command[1].partition("=")[2].replace(r"\,", ",")
        return not re.search(r"[*?]", title) or title in test_name

    def named_by(self, command: Sequence[str], variables: Set[str]) -> Named | None:
        rest = command[2:]
        if not names_a_case(command) or given(rest, f"{NAMES}|{RANGE}|{OUT}") or has_flag(rest, QUERIES):
            return None
        name = re.fullmatch(r"--test-case=((?:[^*?\\,]|\\,)+)", command[1])
        return Named((command[0], *rest), name[1].replace(r"\,", ",")) if name else None


class DoctestFollower(LineFollower):
    """Two reporters write to stdout. The XML is read and left out, and the console's words are shown."""

    MARK = re.compile(rf"</?(?:{_ELEMENTS})[ >]".encode())

    def __init__(self, chosen: Sequence[InnerCase]) -> None:
        super().__init__(chosen)
        self._cases = {(case.address.title, case.address.line): case for case in chosen}
        self._place = ""  # Of the running case.
        self._element = ""  # The one whose text is coming.
        self._children = 0  # Reports inside the running case, from programs that it has started.

    def _read_text(self, data: bytes) -> None:
        if not self._element:
            self._print(data)

    def _read_line(self, line: str, data: bytes) -> None:
        if not (tag := _TAG.search(os.fsdecode(data).rstrip("\r\n"))):
            self._read_text(data)
            return
        closes, name = tag[1], tag[2]
        if self._children or (self.running and name == "doctest" and not closes):
            self._children += (name == "doctest") * (-1 if closes else 1)
            self._print(data)
            return
        if words := tag.string[: tag.start()].rstrip(" "):  # The case's last words may lack their newline.
            self._read_text(os.fsencode(words) + b"\n")
        if not closes:
            self._open(name, _attributes(tag[3]), is_empty=tag[0].endswith("/>"))
        elif name == self._element:
            self._element = ""
        elif name == "doctest":
            self.is_complete = not self.running

    def _open(self, name: str, attributes: dict[str, str], *, is_empty: bool) -> None:
        place = f"{attributes['filename']}:{attributes.get('line')}" if "filename" in attributes else self._place
        if name == "TestCase" and not is_empty:
            title, line = attributes.get("name", ""), attributes.get("line", "")
            self._start(self._cases.setdefault((title, int(line) if line.isdecimal() else 0), InnerCase(title)))
            self._place, self._element, self.is_complete = place, "", False
        elif name in _WITH_TEXT and not self._element:
            self._element = "" if is_empty else name
            self.has_crashed |= attributes.get("crash") == "true"
            if attributes.get("success") != "true" and not attributes.get("type", "").startswith("WARN"):
                self._failed_at = self._failed_at or place
        elif self.running and "test_case_success" in attributes:
            self._element = ""
            # doctest calls a crash a success in a case that may fail.
            if attributes["test_case_success"] == "true" and not self.has_crashed:
                self._end(self.running, "passed")
            else:
                self._end(self.running, "failed", self._failed_at or self._place)
