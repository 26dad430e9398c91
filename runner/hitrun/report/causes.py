"""Grouping failures by what they say, whatever addresses, numbers and paths differ in that."""

from __future__ import annotations

import re

from msgspec import Struct

from hitrun.model.ids import CaseId
from hitrun.model.results import CaseResult, Report, Stored, Unmet
from hitrun.report.text import readable
from hitrun.store.results_file import is_of_device

_LONGEST = 300
_STREAMS = ("stdout", "stderr", "output")
_COMPLAINT = re.compile(  # For a line in lower case.
    r"error|fail|fault(?<!default)|assert|abort|exception|fatal|panic|mismatch|illegal|invalid|cannot|out of memory"
)
# The frameworks' own frames and totals, and counts of nothing, are alike in failures of every cause.
_FRAME = re.compile(
    r"(?i)^(\[ *(run|ok|failed|passed|skipped|-+|=+) *\]|note: google test|running main\(\)|filters:|test cases:"
    r"|assertions:|\d+ failed tests?$|\W*$)|\b(0|no) (errors?|failures?|failed)\b"
)
_OPENS_A_FAILURE = (": Failure", ": FAILED:")  # GoogleTest and Catch2 end a line with these.
_VARYING = re.compile(
    r"(?i)-?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{4,8}(:[0-9a-f]{2}){2}\.\d"  # A UUID or a PCI address.
    r"|[^\s/'\"(]*/[^\s'\")]+|[\w.+-]+\.[a-z]+[:(]\d+\)?"  # A path, or a place in a source.
    r"|[-+]?\w*\d[\w.]*(e[-+]\d+)?|(?<!\w)-?(nan|inf)\b"
)
_RUN_OF_NUMBERS = re.compile(r"#([\s,:;.+-]*#)+")


class Failure(Struct, frozen=True, gc=False):
    """`Report.read` gives the rest, from the entry."""

    id: str
    entry: Stored
    is_new: bool
    said: str  # As the cause's title, with its own numbers.


class Cause(Struct, frozen=True):
    failures: list[Failure]  # New ones first.

    @property
    def title(self) -> str:
        return self.failures[0].said

    @property
    def new(self) -> int:
        return sum(failure.is_new for failure in self.failures)


def _is_frame(line: str, case: CaseResult) -> bool:
    """Catch2 prints a case's name as a heading."""
    return line == case.name or CaseId("", inner=line).suffix in case.name or bool(_FRAME.search(line))


def _telling_line(case: CaseResult) -> str:
    """The first complaint in its output, or else the last thing that it said."""
    streams = [[line.strip()[:_LONGEST] for line in each.splitlines()] for each in (case.stderr, case.stdout)]
    for lines in streams:
        for place, line in enumerate(lines):
            if line.endswith(_OPENS_A_FAILURE):
                return " ".join(each for each in lines[place : place + 4] if not _FRAME.search(each))
    for lines in streams:
        for line in lines:
            if _COMPLAINT.search(line.lower()) and not _is_frame(line, case):
                return line
    last = (line for lines in streams for line in reversed(lines) if not _is_frame(line, case))
    return next(last, "")


def _without_output(unmet: Unmet) -> str:
    return f"{unmet.what}: expected {unmet.expected}" if unmet.what in _STREAMS else str(unmet)


def said_by(case: CaseResult) -> str:
    """Why it failed, in one line."""
    reasons = [case.message.partition("\n")[0], *map(_without_output, case.unmet)]
    reason = "; ".join(filter(None, reasons))[:_LONGEST] or case.status
    # Where only a number is out of bounds, the program has no complaint.
    is_about_metrics = case.unmet and all(each.metric for each in case.unmet)
    line = "" if is_about_metrics or case.is_problem else _telling_line(case)
    return readable(f"{reason} | {line[:_LONGEST]}" if line else reason)


def without_particulars(said: str) -> str:
    return " ".join(_RUN_OF_NUMBERS.sub("#", _VARYING.sub("#", said)).split())


def causes(report: Report) -> list[Cause]:
    """Those with a new failure come first, then the larger. Cases that never started are left out."""
    groups: dict[tuple[str, str], list[Failure]] = {}
    for entry in report.entries:
        if entry.status in ("failed", "error") and not (case := report.read(entry)).never_started:
            said = said_by(case)
            # Each retired device has its own evidence.
            key = case.id if is_of_device(case) else without_particulars(said)
            groups.setdefault((case.status, key), []).append(
                Failure(case.id, entry, case.change == "new_failure", said)
            )
    found = [Cause(sorted(group, key=lambda failure: not failure.is_new)) for group in groups.values()]
    return sorted(found, key=lambda cause: (not cause.new, -len(cause.failures)))
