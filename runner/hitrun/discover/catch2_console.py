"""Catch2: following one case through the console reporter, which leaves the case's own output alone.

The case has ended when the reporter has given its duration by name, and then totals of just one case.
"""

from __future__ import annotations

import os
import re

from hitrun.discover.catch2_patterns import restored
from hitrun.discover.following import Ending, LineFollower
from hitrun.plan.cases import InnerCase

# Digits before the last may be the case's own, if its output lacks a newline.
_DURATION = re.compile(rb"\d\.\d{3} s: (.*)\n")
_TOTALS = re.compile(r"All tests passed \(.* in (\d+) test cases?\)|test cases: +(\d+) \|.*")
_SKIP = re.compile(r":\d+: skipped: '(.*?)'\n(?=\d+\.\d{3} s: |[^\n]*:\d+: \w+:)", re.DOTALL)


class ConsoleFollower(LineFollower):
    MARK = re.compile(rb"Filters: |Randomness seeded| s: |: FAILED:|All tests passed|test cases: |No tests ran")

    def __init__(self, case: InnerCase, compact_report: str, ranks: int, *, has_durations: bool = True) -> None:
        super().__init__([case])
        self._case = case
        self._title = restored(case.address.title).strip()
        self._compact_report = compact_report
        self._has_ranks = ranks > 1
        self._has_durations = has_durations
        self._has_left_case = False
        self._copies = 0
        self._totals: list[Ending] = []

    def _read_line(self, line: str, data: bytes) -> None:
        duration = _DURATION.search(data)
        if duration and self._has_durations and restored(os.fsdecode(duration[1])).strip() == self._title:
            # There is one for each section and generated value, and they would bury a failure.
            self._print(data[: duration.start()])
            self._begin()
            self._has_left_case = True
            return
        if "Filters: " in line:
            self._begin()
            self._copies += 1
        elif line.endswith(": FAILED:"):
            self._begin()
            self._failed_at = self._failed_at or line.removesuffix(": FAILED:")
        elif totals := _TOTALS.fullmatch(line):
            self._read_totals(int(totals[1] or totals[2]), line)
        elif line == "No tests ran" and self._copies <= 1 and not self._has_left_case:
            self.running = None
        elif not line.startswith("Randomness seeded"):
            self._print(data)
            return
        self._show(data)

    def _begin(self) -> None:
        if self.running is None:
            self._start(self._case)

    def _read_totals(self, count: int, line: str) -> None:
        if not self._has_durations:
            self._totals.clear()  # Earlier ones were a child's.
        elif not self._has_left_case:
            return
        if count != 1:
            self.confusion = f"{count} cases ran in its process, and their results cannot be told apart"
        elif re.search(r" 1 failed(?! as expected)", line):
            self._totals.append("failed")
        else:
            self._totals.append("skipped" if " 1 skipped" in line else "passed")

    def _read_rest(self) -> None:
        super()._read_rest()
        self.is_complete = len(self._totals) >= (max(self._copies, 1) if self._has_ranks else 1)
        if "failed" in self._totals:
            self._end(self._case, "failed", self._failed_at)
        elif self.is_complete and "skipped" in self._totals:
            self._end(self._case, "skipped", self._skip_reason())
        elif self.is_complete:
            self._end(self._case, "passed")

    def _skip_reason(self) -> str:
        """From the compact reporter, since the console wraps it."""
        try:
            with open(self._compact_report, errors="replace") as file:
                skip = _SKIP.search(file.read())
        except OSError:
            skip = None
        reason = skip[1] if skip else ""
        if messages := re.search(r"' with (\d+) messages?: '(.*)", reason, re.DOTALL):  # Those of INFO come first.
            reason = messages[2].split("' and '", int(messages[1]) - 1)[-1]
        return reason.strip() or "skipped by catch2"
