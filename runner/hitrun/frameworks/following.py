"""Following the cases of one process through its output, as it comes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec import Struct

from hitrun.judge.seen import HIP_SKIP
from hitrun.model.attempt import Standing
from hitrun.plan.cases import InnerCase
from hitrun.process.supervisor import STDOUT

# Unfinished: it started, and its end was not seen.
Ending = Literal["passed", "skipped", "unfinished", "failed"]
GRAVITY = ("passed", "skipped", "unfinished", "failed")

HELD_BACK = 64 << 10  # The most that waits for the end of its line, and the longest reason.
_HIP_SKIP = HIP_SKIP.operand.encode()
_HIP_REASON = "Skipping test. Reason: "
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Started(Struct, frozen=True):
    case: InnerCase


class Printed(Struct, frozen=True):
    case: InnerCase | None  # None outside any case.
    stream: int
    data: bytes


class Ended(Struct, frozen=True):
    case: InnerCase
    how: Ending
    reason: str = ""  # Why it was skipped, or where it first failed.
    standing: Standing | None = None


class FailedOutside(Struct, frozen=True):
    """A failure that belongs to no case, as in a suite's set-up."""

    place: str


Event = Started | Printed | Ended | FailedOutside


class Follower(ABC):
    """What the framework says of each case. A case that was not chosen has events too, if the program runs it.

    A case ends again if later evidence is graver, or has a more exact reason. It ends without a start if the whole
    program is skipped. `endings` has the last word once `finish` has returned, and lacks the cases that never ran.
    """

    def __init__(self, chosen: Sequence[InnerCase]) -> None:
        self.chosen = chosen
        self.endings: dict[InnerCase, Ended] = {}
        self.running: InnerCase | None = None
        self.stray_failure = ""  # One that belongs to no case, as in a global tear-down.
        self.confusion = ""  # Why the output cannot be read as that of the chosen cases.
        self.is_complete = False  # The framework came to its own end.
        self.has_crashed = False  # Catch2 and doctest catch a fatal signal, and close their report before they die.
        self.has_left_early = False  # There is a sign that the framework began and did not end, apart from its words.
        self._failed_at = ""  # The running case's first failed assertion.
        self._hip_skips: dict[InnerCase | None, str] = {}
        self._recent = [b"", b""]
        self._events: list[Event] = []

    @property
    def is_silent(self) -> bool:
        """Nothing shows that the framework ran."""
        return not (self.endings or self.stray_failure or self.confusion or self.is_complete or self.has_left_early)

    @property
    def gravity(self) -> int:
        return max((GRAVITY.index(ended.how) for ended in self.endings.values()), default=-1)

    def feed(self, stream: int, data: bytes) -> list[Event]:
        if stream == STDOUT:
            self._read(data)
        else:
            self._print(data, stream)
        return self._take_events()

    def finish(self) -> list[Event]:
        """After the process has ended."""
        self._read_rest()
        if self.running:
            self._end(self.running, "failed" if self._failed_at else "unfinished", self._failed_at)
        if reason := self._hip_skips.get(None):
            self._skip_the_rest(reason)
        return self._take_events()

    @abstractmethod
    def _read(self, data: bytes) -> None: ...

    @abstractmethod
    def _read_rest(self) -> None: ...

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _start(self, case: InnerCase) -> None:
        self.running, self._failed_at, self._recent = case, "", [b"", b""]
        self._events.append(Started(case))

    def _end(self, case: InnerCase, how: Ending, reason: str = "", standing: Standing | None = None) -> None:
        hip_skip = self._hip_skips.get(case) or self._hip_skips.get(None)
        if hip_skip and how in ("passed", "unfinished"):
            how, reason = "skipped", hip_skip
        earlier, ended = self.endings.get(case), Ended(case, how, reason, standing)
        if earlier and (GRAVITY.index(earlier.how) > GRAVITY.index(how) or (earlier.how == how and not reason)):
            ended = earlier
        if ended != earlier or case == self.running:
            self.endings[case] = ended
            self._events.append(ended)
        if case == self.running:
            self.running, self._failed_at = None, ""

    def _fail_outside(self, place: str) -> None:
        if place and not self.stray_failure:
            self.stray_failure = place
            self._events.append(FailedOutside(place))

    def _skip_the_rest(self, reason: str) -> None:
        for case in self.chosen:
            if case not in self.endings:
                self._end(case, "skipped", reason)

    def _show(self, data: bytes, stream: int = STDOUT) -> None:
        """For the framework's own words."""
        if data:
            self._events.append(Printed(self.running, stream, data))

    def _print(self, data: bytes, stream: int = STDOUT) -> None:
        """For the program's words."""
        self._show(data, stream)
        before, marker, _ = (self._recent[stream] + data).partition(_HIP_SKIP)
        if marker:
            self._hip_skips.setdefault(self.running, _hip_reason(before[-4096:].decode(errors="replace")))
        self._recent[stream] = b"" if marker else before[-8192:]


def _hip_reason(before: str) -> str:
    opening = _HIP_REASON if _HIP_REASON in before else "\n"
    reason = before.rstrip().rpartition(opening)[2]
    return reason.strip() or f"it printed {_HIP_SKIP.decode()}"


class WorkerFollower(Follower):
    """For a process that is told its cases as it goes, and that goes on after a failure."""

    is_ready = False  # It has found its cases, and reads its orders.
    has_listed = False
    is_spent = False  # A case has broken its GPU context, so it runs no more.

    @abstractmethod
    def ask_for_list(self) -> None: ...

    @abstractmethod
    def listed(self) -> list[InnerCase]:
        """Raises ListingError."""

    @abstractmethod
    def order(self, cases: Sequence[InnerCase], *, is_last: bool) -> None:
        """It starts a case only once it knows the next, or that there is none."""


class LineFollower(Follower):
    """For a framework that reports in lines among the program's own."""

    MARK: ClassVar[re.Pattern[bytes]]  # It is found in each line that may be the framework's.
    _partial_line = b""

    @abstractmethod
    def _read_line(self, line: str, data: bytes) -> None:
        """`line` is `data` without its colour and its line end."""

    def _read_text(self, data: bytes) -> None:
        self._print(data)

    def _read(self, data: bytes) -> None:
        data = self._partial_line + data
        end, done = data.rfind(b"\n") + 1, 0
        while mark := self.MARK.search(data, done, end):
            line_start = data.rfind(b"\n", 0, mark.start()) + 1
            self._read_text(data[done:line_start])
            done = data.index(b"\n", mark.start()) + 1
            line = data[line_start:done]
            self._read_line(_COLOUR.sub("", line.decode(errors="replace")).rstrip("\r\n"), line)
        end = max(end, len(data) - HELD_BACK)
        self._read_text(data[done:end])
        self._partial_line = data[end:]

    def _read_rest(self) -> None:
        self._read_text(self._partial_line)
        self._partial_line = b""
