"""GoogleTest: following cases through its console lines, and holding those against its XML report."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from hitrun.frameworks.base import read_xml
from hitrun.frameworks.following import HELD_BACK, Ending, LineFollower
from hitrun.plan.cases import InnerCase

# A case's output may lack its last newline, so the framework's words need not start their line.
_START = re.compile(r".*\[ RUN      \] (.+)")
_END = re.compile(r".*\[(       OK |  SKIPPED |  FAILED  )\] (.+?)(?:, where .*| \(\d+ ms\))?")
_ENDINGS: dict[str, Ending] = {"OK": "passed", "SKIPPED": "skipped", "FAILED": "failed"}
_RESULT = re.compile(r"(.*:\d+|.*unknown file): (Failure|Skipped)")
_SUMMARY = re.compile(r"\[==========\] \d+ tests? from .* ran\.")
_FAILED_SUMMARY = re.compile(r"\[  FAILED  \] (\d+ tests?, listed below|.*: SetUpTestSuite or TearDownTestSuite)")
_NO_REASON = "skipped by gtest"
_FILTER_NOTE = b"Note: Google Test filter = "
_BEGINNING = re.compile(r"\[==========\] Running \d+ tests? from ")


def has_started(entry: Mapping[str, str]) -> bool:
    """For an entry of a report. A case that never started is "completed" too, at the start of the epoch."""
    return entry.get("status", "").lower() == "run" and not entry.get("timestamp", "19").startswith("19")


class GtestFollower(LineFollower):
    MARK = re.compile(rb"\[(?: RUN      |       OK |  SKIPPED |  FAILED  |={10}|-{10})\] |: Failure|: Skipped")

    def __init__(
        self, chosen: Sequence[InnerCase], report: str, unfinished_mark: str, stop_at_failure: bool, repeats: int = 1
    ) -> None:
        super().__init__(chosen)
        self._by_name = {case.name: case for case in chosen}
        self.report = report
        self._unfinished_mark = unfinished_mark
        self._stop_at_failure = stop_at_failure
        self._repeats = repeats
        self._ends_seen: Counter[InnerCase] = Counter()  # On the console.
        self._has_stopped = False  # It then calls the remaining cases skipped, though they just did not run.
        self._copies = 0  # Of the running case: its own, and one for each child that runs the same case.
        self._has_child = False  # The running case has started another GoogleTest program.
        self._skip_text: bytes | None = None  # What has come since a skip's first line.
        self._in_filter = False
        self._skip = ""
        self._outer_skip = ""  # From the set-up of a suite, or of the whole program.

    def _without_filter(self, data: bytes) -> bytes:
        """It names all the cases, and would count as the first one's output. It may come in pieces."""
        before, note, rest = (b"", _FILTER_NOTE, data) if self._in_filter else data.partition(_FILTER_NOTE)
        _, line_end, after = rest.partition(b"\n")
        self._in_filter = bool(note) and not line_end
        return before + after

    def _read_text(self, data: bytes) -> None:
        if len(self.chosen) > 1 and not (self.running or self.endings):
            data = self._without_filter(data)
        self._print(data)
        if self._skip_text is not None:
            self._skip_text = (self._skip_text + data)[:HELD_BACK]

    def _read_line(self, line: str, data: bytes) -> None:
        if self.running:
            self._read_inside(self.running, line, data)
        else:
            self._read_outside(line, data)

    def _read_inside(self, case: InnerCase, line: str, data: bytes) -> None:
        """Only its own name ends a case. Other such lines are a child's, or its own words."""
        start, end, result = _START.fullmatch(line), _END.fullmatch(line), _RESULT.fullmatch(line)
        if end and end[2] == case.name:
            self._show(data)
            self._end_copy(case, _ENDINGS[end[1].strip()])
        elif result:
            self._show(data)
            self._skip = self._take_skip() or self._skip
            if result[2] == "Skipped":
                self._skip_text = b""
            else:
                self._failed_at = self._failed_at or result[1]
        elif not self._has_child and self._repeats > 1 and _SUMMARY.search(line):
            # A listener has left out the case's last line, and the totals end this iteration.
            self._skip = self._take_skip() or self._skip
            self._end_copy(case, "failed" if self._failed_at else "skipped" if self._skip else "passed")
            self._read_outside(line, data)
        else:
            self._read_text(data)
            self._has_child |= bool(_BEGINNING.search(line))
            if start and start[1] == case.name:
                self._copies += 1
            elif not self._has_child and len(self.chosen) > 1 and (start or line.startswith("[----------] ")):
                self._miss_end(case)

    def _miss_end(self, case: InnerCase) -> None:
        """The program has gone on, so a listener has left out the case's last line."""
        if self._failed_at and not self.confusion:
            self._end_copy(case, "failed")
        else:
            self.confusion = "it does not say when each case ends"

    def _end_copy(self, case: InnerCase, how: Ending) -> None:
        self._skip = self._take_skip() or self._skip
        self._copies -= 1
        if self._copies:
            return
        reason = {"failed": self._failed_at, "skipped": self._skip or self._outer_skip or _NO_REASON}.get(how, "")
        if how == "skipped" and self.stray_failure and not self._skip:
            how, reason = "failed", self.stray_failure  # It skips the cases whose set-up has failed.
        self._end(case, how, reason)
        self._ends_seen[case] += 1
        self._has_stopped = self._stop_at_failure and how == "failed"

    def _read_outside(self, line: str, data: bytes) -> None:
        if self._skip_text is not None:
            self._outer_skip = _once(self._take_skip()) or _NO_REASON
        start, end, result = _START.fullmatch(line), _END.fullmatch(line), _RESULT.fullmatch(line)
        if start and not self._has_stopped:
            self._start(self._by_name.setdefault(start[1], InnerCase(start[1])))
            self._copies, self._skip, self._has_child = 1, "", False
            self.is_complete = False
        elif result and result[2] == "Skipped":
            self._skip_text = None if self._has_stopped else b""
        elif result:
            self._fail_outside(result[1])
        elif _SUMMARY.search(line):
            self.is_complete = True
        elif _FAILED_SUMMARY.search(line) and not self._has_failed_case():
            self._fail_outside("its set-up or tear-down")
        elif end and end[1].strip() == "FAILED" and end[2] in self._by_name:
            self._end(self._by_name[end[2]], "failed")
        self._show(data)

    def _has_failed_case(self) -> bool:
        return any(ended.how == "failed" for ended in self.endings.values())

    def _take_skip(self) -> str:
        text, self._skip_text = self._skip_text, None
        return (text or b"").decode(errors="replace").strip()

    def _read_rest(self) -> None:
        super()._read_rest()
        report = read_xml(self.report)
        if os.path.exists(self._unfinished_mark):  # GoogleTest removes it when its run returns.
            self.is_complete, self.has_left_early = False, True
        elif report is not None:
            self.is_complete = True
            for suite in report.iterfind("testsuite"):
                for entry in suite.iterfind("testcase"):
                    self._read_entry(f"{suite.get('name')}.{entry.get('name')}", entry)
        if self._outer_skip and self.is_complete and not self.endings and not self.stray_failure:
            self._skip_the_rest(self._outer_skip)

    def _read_entry(self, name: str, entry: ElementTree.Element) -> None:
        failure, skips = entry.find("failure"), entry.findall("skipped")
        failed_at = "" if failure is None else failure.get("message", "").partition("\n")[0] or "an unknown place"
        reason = skips[0].get("message", "").partition("\n")[2].strip() if skips else ""
        if not entry.get("name"):
            self._fail_outside(failed_at)
            self._outer_skip = reason or self._outer_skip
            return
        if not (has_started(entry.attrib) or failed_at):
            return
        case = self._by_name.setdefault(name, InnerCase(name))
        if case not in self.endings and not self.running:
            self._start(case)
        if failed_at:
            self._end(case, "failed", failed_at)
        elif entry.get("result") == "skipped":
            self._end(case, "skipped", reason or ("" if case in self.endings else _NO_REASON))
        else:
            self._end(case, "passed")
        self._check_iterations(case)

    def _check_iterations(self, case: InnerCase) -> None:
        """Each iteration overwrites the report, so only the console tells of the earlier ones."""
        seen = self._ends_seen[case]
        if self._repeats > 1 and seen < self._repeats and self.endings[case].how != "failed":
            self.confusion = (
                f"its program printed the result of {seen} of its {self._repeats} iterations; "
                "keep GoogleTest's default printer, or use hitrun's --repeat"
            )


def _once(reason: str) -> str:
    """A global environment's reason is printed twice."""
    twice = re.fullmatch(r"(.+)\n+\1", reason, re.DOTALL)
    return twice[1] if twice else reason
