"""GoogleTest: reading its report files, and writing those that `--gtest_output` or `GTEST_OUTPUT` ask for.

GoogleTest writes one report, and hitrun takes that one wherever it chooses the cases. The user's is then put together
from hitrun's. A folder needs care too: processes that start together choose the same file name in it.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, indent, tostring

from msgspec import Struct, structs

from hitrun.files import shown
from hitrun.frameworks.base import Launch, Layer, NewFolder, Program, read_xml
from hitrun.frameworks.following import Ended, Ending
from hitrun.frameworks.gtest.flags import flags_of
from hitrun.frameworks.gtest.following import GtestFollower, has_started
from hitrun.judge.seen import Seen
from hitrun.model.secrets import Secrets

_HEAD_SIZE = 256  # The totals at the start of a report are padded to this, so that they can change in place.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Destination(Struct, frozen=True):
    format: str
    path: str  # That of a folder ends in a slash.

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")


def destination(setting: str, cwd: str) -> Destination | None:
    """`setting` is the value of the flag or of the variable, such as `xml:reports/`."""
    kind, _, path = setting.partition(":")
    return Destination(kind, os.path.join(cwd, path or f"test_detail.{kind}")) if kind in ("xml", "json") else None


def endings_in(report: str) -> dict[str, Ending] | None:
    """By the name of each case that started. None unless this is a whole report, in XML or JSON."""
    try:
        if report.startswith("{"):
            suites = json.loads(report, strict=False)["testsuites"]
            entries = [(suite["name"], entry, "failures" in entry) for suite in suites for entry in suite["testsuite"]]
        else:
            suites = fromstring(report).iterfind("testsuite")
            elements = [(suite.get("name"), entry) for suite in suites for entry in suite.iterfind("testcase")]
            entries = [(suite, entry.attrib, entry.find("failure") is not None) for suite, entry in elements]
    except (ParseError, ValueError, KeyError):
        return None
    endings: dict[str, Ending] = {}
    for suite, entry, has_failed in entries:
        name = f"{suite}.{entry.get('name')}"
        if has_failed:
            endings[name] = "failed"
        elif entry.get("name") and has_started(entry):
            endings[name] = "skipped" if entry.get("result", "").lower() == "skipped" else "passed"
    return endings


def _entries(follower: GtestFollower) -> Iterator[tuple[str, Element]]:
    """The suite and the entry of each chosen case that ran. A process that is cut off writes no report."""
    report = read_xml(follower.report)
    suites = [] if report is None else report.findall("testsuite")
    written = {f"{suite.get('name')}.{entry.get('name')}": entry for suite in suites for entry in suite}
    for case in follower.chosen:
        ended, entry = follower.endings.get(case), written.get(case.name)
        if ended:
            suite = case.name.partition(".")[0] if entry is None else entry.get("classname", "")
            yield suite, _entry_for(ended) if entry is None else entry
    if follower.stray_failure:
        entry = Element("testcase", name="", status="run", result="completed", time="0", classname="")
        SubElement(entry, "failure", message=_as_xml(follower.stray_failure), type="")
        yield "NonTestSuiteFailure", entry


def _hide_in(entry: Element, hide: Callable[[str], str]) -> None:
    """The entry's own attributes name the case, and ids are never hidden."""
    for part in entry.iterfind(".//*"):
        part.text = part.text and hide(part.text)
        part.attrib = {name: hide(value) for name, value in part.attrib.items()}


def _as_xml(text: str) -> str:
    return _NOT_IN_XML.sub("", text)


def _entry_for(ended: Ended) -> Element:
    suite, _, name = _as_xml(ended.case.name).partition(".")
    result = "skipped" if ended.how == "skipped" else "completed"
    entry = Element("testcase", name=name, status="run", result=result, time="0", classname=suite)
    if ended.how == "skipped":
        SubElement(entry, "skipped", message=_as_xml(ended.reason))
    elif ended.how != "passed":
        SubElement(entry, "failure", message=_as_xml(ended.reason) or "the program ended in this case", type="")
    return entry


def _counts(entries: Sequence[Element]) -> dict[str, int]:
    failures = sum(entry.find("failure") is not None for entry in entries)
    return {"tests": len(entries), "failures": failures, "disabled": 0, "errors": 0}


def _seconds(entries: Sequence[Element]) -> float:
    return round(sum(float(entry.get("time", 0)) for entry in entries), 3)


def _xml_suite(name: str, entries: Sequence[Element]) -> str:
    skipped = sum(entry.get("result") == "skipped" for entry in entries)
    said = {"name": name, **_counts(entries), "skipped": skipped, "time": _seconds(entries)}
    suite = Element("testsuite", {key: str(value) for key, value in said.items()})
    suite.extend(entries)
    indent(suite)
    return tostring(suite, encoding="unicode")


def _json_case(entry: Element) -> dict[str, Any]:
    case: dict[str, Any] = {each.get("name", ""): each.get("value") for each in entry.iter("property")}
    case |= entry.attrib
    case |= {"status": case["status"].upper(), "result": case["result"].upper(), "time": f"{_seconds([entry])}s"}
    if "line" in entry.attrib:
        case["line"] = int(case["line"])
    if failures := entry.findall("failure"):
        case["failures"] = [{"failure": each.text or each.get("message"), "type": ""} for each in failures]
    if skips := entry.findall("skipped"):
        case["skipped"] = [{"message": each.text or each.get("message")} for each in skips]
    return case


def _json_suite(name: str, entries: Sequence[Element]) -> str:
    cases = list(map(_json_case, entries))
    return json.dumps({"name": name, **_counts(entries), "time": f"{_seconds(entries)}s", "testsuite": cases}, indent=2)


class _JoinedReport:
    """It is whole after each process, and grows at its end. A case is in it once for each result that it has had."""

    def __init__(self, kind: str, path: str) -> None:
        self._is_xml, self._path = kind == "xml", path
        self._tail = b"\n</testsuites>\n" if self._is_xml else b"\n]}\n"
        self._timestamp = time.strftime("%Y-%m-%dT%H:%M:%S")
        self._end = _HEAD_SIZE  # Where the tail begins.
        self._totals, self._seconds = _counts([]), 0.0
        self._results: set[tuple[object, ...]] = set()

    @property
    def is_as_left(self) -> bool:
        """Another test may have replaced the file, or the file may have gone with its test's folder."""
        return os.path.isfile(self._path) and os.path.getsize(self._path) == self._end + len(self._tail)

    def _head(self) -> bytes:
        seconds = f"{self._seconds:.3f}" + ("" if self._is_xml else "s")
        said = {**self._totals, "time": seconds, "timestamp": self._timestamp, "name": "AllTests"}
        if self._is_xml:
            attributes = " ".join(f'{key}="{value}"' for key, value in said.items())
            head = f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {attributes}>'
        else:
            head = json.dumps(said).removesuffix("}") + ', "testsuites": ['
        return head.encode().ljust(_HEAD_SIZE)

    def add(self, program: tuple[str, ...], entries: Sequence[tuple[str, Element]]) -> None:
        suites: dict[str, list[Element]] = defaultdict(list)
        for suite, entry in entries:
            result = (program, suite, entry.get("name"), entry.get("result"), entry.find("failure") is None)
            if result not in self._results:
                self._results.add(result)
                suites[suite].append(entry)
        is_empty = not self._totals["tests"]
        with open(self._path, "wb" if is_empty else "r+b") as file:
            file.seek(self._end)
            for name, own in suites.items():
                separator = ",\n" if self._totals["tests"] and not self._is_xml else "\n"
                file.write((separator + (_xml_suite if self._is_xml else _json_suite)(name, own)).encode())
                self._totals = {key: self._totals[key] + count for key, count in _counts(own).items()}
                self._seconds += _seconds(own)
            self._end = file.tell()
            file.write(self._tail)
            file.seek(0)
            file.write(self._head())


class Reports(Layer):
    def __init__(self) -> None:
        self._joined: dict[tuple[Destination, str], _JoinedReport] = {}  # In a folder, each program has its own.
        self._secrets = Secrets()
        self._numbers: Counter[str] = Counter()  # Of the names that were tried, by the first of them.
        self._own_folders = (f".hitrun-{os.urandom(4).hex()}-{number}" for number in itertools.count())

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        flag = flags_of(Program("", launch.own_command[1:], {}, launch.cwd)).get("output")
        asked = destination(launch.environment.get("GTEST_OUTPUT", "") if flag is None else flag, launch.cwd)
        if asked and isinstance(launch.follower, GtestFollower):
            return _then(launch, asked, partial(self._join, asked, launch, launch.follower))
        if not asked or not asked.is_folder or launch.follower:
            return launch
        # Inside the user's folder, which a container must be able to reach. GoogleTest makes it.
        folder = f"{asked.path}{next(self._own_folders)}/"
        setting = f"{asked.format}:{folder}"
        if flag is None:
            launch = structs.replace(launch, environment=launch.environment | {"GTEST_OUTPUT": setting})
        elif (word := f"--gtest_output={flag}") in launch.command:
            command = [f"--gtest_output={setting}" if each == word else each for each in launch.command]
            launch = structs.replace(launch, command=command, report_folder=folder)
        return _then(launch, asked, partial(self._move_up, Path(folder)))

    def _free_path(self, wanted: Path) -> Path:
        """As GoogleTest numbers them. The file is made, so that no other run takes its name."""
        while True:
            number = self._numbers[str(wanted)]
            self._numbers[str(wanted)] += 1
            path = wanted.with_stem(f"{wanted.stem}_{number}") if number else wanted
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path

    def _move_up(self, folder: Path) -> None:
        if folder.is_dir():
            for report in sorted(folder.iterdir()):
                report.replace(self._free_path(folder.parent / report.name))
            folder.rmdir()

    def _join(self, asked: Destination, launch: Launch, follower: GtestFollower) -> None:
        ranks = (rank for rank in launch.ranks.values() if isinstance(rank, GtestFollower))
        follower = max(ranks, key=lambda rank: rank.gravity, default=follower)
        program, entries = tuple(launch.own_command), list(_entries(follower))
        hide = self._secrets.hider(launch.command, launch.own_variables)
        for _, entry in entries:
            _hide_in(entry, hide)
        name = f"{os.path.basename(program[0])}.{asked.format}" if asked.is_folder else ""
        report = self._joined.get((asked, name))
        if not (report and report.is_as_left):
            os.makedirs(os.path.dirname(asked.path), exist_ok=True)
            path = str(self._free_path(Path(asked.path, name))) if name else asked.path
            report = self._joined[asked, name] = _JoinedReport(asked.format, path)
        report.add(program, entries)


def _then(launch: Launch, asked: Destination, write: Callable[[], None]) -> Launch:
    def read(seen: Seen) -> Seen:
        try:
            write()
        except OSError as error:
            fault = f"its GoogleTest report could not be written to {shown(asked.path)}: {error.strerror}"
            return structs.replace(seen, doubt=seen.doubt or fault)
        return seen

    return structs.replace(launch, readers=(*launch.readers, read))
