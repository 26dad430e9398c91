"""What was seen in one try of a case."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from hitrun.platforms.inventory import Inventory
from hitrun.spec.matchers import Matcher

if TYPE_CHECKING:
    from hitrun.plan.imported import OutputPattern


class Readings(Struct):
    """Every match of one metric."""

    last: float | None = None
    least: float = math.inf
    greatest: float = -math.inf
    unreadable: str | None = None

    def add(self, text: str) -> None:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isfinite(number):
            self.last, self.least, self.greatest = number, min(self.least, number), max(self.greatest, number)
        else:
            self.unreadable = text[:80]


class Rank(Struct, frozen=True):
    number: int
    returncode: int | None  # Negative for a signal; None if its end was not seen.
    was_stopped: bool = False  # By the launcher, which ends them all when one fails.


class CaseReport(Struct, frozen=True):
    """What GoogleTest or Catch2 said of the chosen case."""

    ending: Literal["passed", "skipped", "unfinished", "failed", "unstarted"] = "unstarted"
    reason: str = ""  # Why it was skipped, or where it first failed.
    stray_failure: str = ""  # The place of one outside any case.
    confusion: str = ""
    is_complete: bool = False  # The framework came to its own end.
    others: tuple[str, ...] = ()  # The cases that ran though they were not chosen.
    another_failed: bool = False


class ProgramRun(Struct, frozen=True):
    returncode: int | None  # Negative for a signal.
    stdout: str = ""  # The first and last of it. The matchers were searched for in all of it.
    stderr: str = ""
    in_stdout: frozenset[Matcher] = frozenset()
    in_stderr: frozenset[Matcher] = frozenset()
    readings: dict[str, Readings] = {}
    earlier_values: dict[str, Sequence[float]] = {}  # Of the metrics with `within`.
    timed_out: bool = False
    outlived_by: tuple[str, ...] = ()
    unkillable: tuple[str, ...] = ()
    findings: str = ""  # A sanitizer's.
    doubt: str = ""  # Why what was seen is not enough for a verdict.
    unended: str = ""  # The framework of a CTest folder's test, if nothing shows that it came to its end.
    in_output: frozenset[OutputPattern] = frozenset()  # Of CTest's patterns.
    ranks: tuple[Rank, ...] = ()
    report: CaseReport = CaseReport()

    def shows(self, matcher: Matcher) -> bool:
        return matcher.found_in_text(lambda leaf: leaf in self.in_stdout or leaf in self.in_stderr)


class Attempt(Struct, frozen=True):
    started: float = 0.0
    duration: float = 0.0
    held: tuple[int, ...] = ()
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}  # What hitrun and the spec set.
    visible: Inventory | None = None  # What the probe saw, if the case asks about the devices.
    program: ProgramRun | None = None
    error: str = ""  # What kept it from starting.
    cut_short: bool = False  # The run ended before it did.
