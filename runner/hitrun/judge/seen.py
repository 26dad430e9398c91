"""What was seen of a program while it ran one case."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from hitrun.model.attempt import Standing
from hitrun.plan.declared import Pattern, Pool
from hitrun.spec.matchers import Matcher

HIP_SKIP = Matcher("contains", "HIP_SKIP_THIS_TEST")  # The tests of AMD's suite print it when they skip.
_SANITIZERS = ("ERROR: Address", "ERROR: HWAddress", "ERROR: Leak", "WARNING: Memory", "WARNING: Thread")
# The first lines of the reports of a compiler's sanitizers. UndefinedBehaviorSanitizer's does not name it.
SANITIZER_REPORTS = (
    Matcher("mark", f"Sanitizer(?:{'|'.join(f'(?<={start}Sanitizer)' for start in _SANITIZERS)})"),
    Matcher("mark", r":\d+:\d+:(?:\x1b\[[\d;]*m)* runtime error: "),
)
# In the first line of a failed assertion of GoogleTest, Catch2, doctest or C, or of the stack of a Python that dies.
ASSERTION = r": (?:(?<=\d: )(?:Failure\r?$|FAILED:\r?$|(?:FATAL )?ERROR: )|Assertion )|\(most recent call first\):"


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
    """What a framework said of a case that hitrun chose and followed."""

    framework: str
    ending: Literal["passed", "skipped", "unfinished", "failed", "unstarted"] = "unstarted"
    reason: str = ""  # Why it was skipped, or where it first failed.
    stray_failure: str = ""  # The place of one outside any case.
    confusion: str = ""
    is_complete: bool = False  # The framework came to its own end.
    others: tuple[str, ...] = ()  # The cases that ran though they were not chosen.
    another_failed: bool = False
    skip_code: int | None = None  # What the framework exits with if every case skips.
    standing: Standing | None = None

    @property
    def has_failure(self) -> bool:
        return self.ending == "failed" or bool(self.stray_failure)


class Sign(enum.IntEnum):
    """What a framework's own words show of a command that hitrun ran unchanged. The gravest is the greatest."""

    NONE = 0
    ALL_SKIPPED = enum.auto()
    NO_END = enum.auto()  # The command names a case, and nothing shows that the framework ran.
    UNFINISHED = enum.auto()
    NO_CASE = enum.auto()
    FAILURE = enum.auto()
    OTHER_CASE = enum.auto()  # The command names a case, and the framework did something else.


class Summary(Struct, frozen=True):
    sign: Sign = Sign.NONE
    text: str = ""
    skip_reason: str = ""  # The first that the output gives, whether or not the whole program skipped.
    skip_code: int | None = None  # What the framework exits with because nothing but skips happened.


class Seen(Struct, frozen=True):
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
    sanitizer_report: str = ""
    doubt: str = ""  # Why what was seen is not enough for a verdict.
    in_output: frozenset[Pattern] = frozenset()
    ranks: tuple[Rank, ...] = ()
    report: CaseReport | None = None
    summary: Summary = Summary()
    pool: Pool | None = None  # The resource file that it wrote.

    def shows(self, matcher: Matcher) -> bool:
        return matcher.found_in_text(lambda leaf: leaf in self.in_stdout or leaf in self.in_stderr)
