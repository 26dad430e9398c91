"""Catch2: following one case through the console reporter, which leaves the case's own output alone.

The case has ended when the reporter has given its duration by name, and then totals of just one case.
"""

from __future__ import annotations

import os
import re

from hitrun.discover.catch2_patterns import restored
from hitrun.discover.following import Ending, LineFollower
from hitrun.plan.cases import InnerCase

# It follows the case's last words at once if they lack a newline, and those may end in digits.
_DURATION = re.compile(rb"(?:^(?!\d+0\.0)\d+|\d)\.\d{3} s: (.*)\n")
_TOTALS = re.compile(r"All tests passed \(.* in (\d+) test cases?\)|test cases: +(\d+) \|.*")
_SKIP = re.compile(r":\d+: skipped: '(.*?)'\n(?=\d+\.\d{3} s: |[^\n]*:\d+: \w+:)", re.DOTALL)


class ConsoleFollower(LineFollower):
    MARK = re.compile(rb"Filters: |Randomness seeded| s: |: FAILED:|All tests passed|test cases: |No tests ran")

    def __init__(self, case: InnerCase, compact_report: str, *, has_durations: bool = True) -> None:
        super().__init__([case])
        self._case = case
        self._title = restored(case.address.title).strip()
        self._compact_report = compact_report
        self._has_durations = has_durations
        self._has_left_case = False
        self._totals: list[Ending] = []

    def _read_line(self, line: str, data: bytes) -> None:
        duration = _DURATION.search(data)
        if duration and self._has_durations and restored(os.fsdecode(duration[1])).strip() == self._title:
            # There is one for each section and generated value, and they would bury a failure.
            self._print(data[: duration.start()])
            self._begin()
            self._note_progress(has_left_case=True)
            return
        if "Filters: " in line:
            self._begin()
            self._note_progress(has_left_case=False)
        elif line.endswith(": FAILED:"):
            self._begin()
            self._failed_at = self._failed_at or line.removesuffix(": FAILED:")
        elif totals := _TOTALS.fullmatch(line):
            self._read_totals(int(totals[1] or totals[2]), line)
        elif line == "No tests ran" and not self._has_left_case:
            self.running = None
        elif line.startswith("Randomness seeded"):
            self._note_progress(has_left_case=False)
        else:
            self._print(data)
            return
        self._show(data)

    def _begin(self) -> None:
        if self.running is None:
            self._start(self._case)

    def _note_progress(self, *, has_left_case: bool) -> None:
        """A case is left after each of its sections, so totals that came before this were not its last word."""
        self._has_left_case = has_left_case
        self._totals = [how for how in self._totals if how == "failed"]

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
        self.is_complete = bool(self._totals)
        if "failed" in self._totals:
            self._end(self._case, "failed", self._failed_at)
        elif "skipped" in self._totals:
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
