"""What a case's earlier runs say of its newest: how its status has changed, and whether a number has moved.

A case's record is a letter for each run, oldest first.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from statistics import median

from hitrun.kinds import Kind
from hitrun.model.past import Drift
from hitrun.model.results import CaseResult, Change, Status

ABSENT = "\0"
MIXED = "m"  # Some of its repeats failed, and some passed.
LETTERS: dict[Status, str] = {
    "passed": "p",
    "flaky": "k",
    "failed": "f",
    "error": "e",
    "skipped": "s",
    "xfailed": "x",
}
STATUS_OF = {letter: status for status, letter in LETTERS.items()} | {MIXED: "failed"}
PASSES, FAILURES, FLAKES = "pk", "fme", "fmk"
NOT_RUN = ABSENT + "s"
_WORST_FIRST = "fekxps"
WINDOW = 30
_FEWEST, _MOST_AT_EACH_END = 6, 5
_DRIFT = 0.05
_SLOWER_BY, _SLOWER_BY_SECONDS = 1.5, 0.1


def letter_of(case: CaseResult) -> str:
    """A skip or a pass that counts as a failure is like an error: the test's own first failure is still to come."""
    return "e" if case.kind in (Kind.PASSED_UNDER_XFAIL, Kind.SKIP_AS_FAILURE) else LETTERS[case.status]


def of_repeats(letters: Collection[str]) -> str:
    if "f" in letters and ("p" in letters or "k" in letters):
        return MIXED
    return min(letters, key=_WORST_FIRST.index)


def of_parts(letters: Collection[str]) -> str:
    """For a CTest test, from the cases that it was split into."""
    return min(set(letters) - {ABSENT}, key=(MIXED + _WORST_FIRST).index, default=ABSENT)


def change(record: str, now: str) -> Change | None:
    """Runs that skipped the case say nothing of whether it works."""
    if now == "s":
        return "newly_skipped" if record.rstrip(ABSENT)[-1:] not in ("", "s") else None
    if now in FAILURES:
        return "new_failure" if failing_since(record + now) == len(record) else "known_failure"
    return "fixed" if now == "p" and record.rstrip(NOT_RUN).endswith((*FAILURES, "x")) else None


def failing_since(record: str) -> int | None:
    """The place of the first bad run, if it failed when it last ran."""
    record = record.rstrip(NOT_RUN)
    if not record.endswith(tuple(FAILURES)):
        return None
    streak = record[len(record.rstrip(NOT_RUN + FAILURES)) :]
    # A night on which nothing built must not make the next day's real failures look known.
    before = NOT_RUN if record.endswith("e") else NOT_RUN + "e"
    return len(record) - len(streak.lstrip(before))


def last_failure(record: str, now: str) -> int:
    """The place of the run whose cause a known failure is compared with. A failed build hides a test's own cause."""
    return len(record.rstrip(NOT_RUN if now == "e" else NOT_RUN + "e")) - 1


def is_flaky(record: str) -> bool:
    """It both passed and failed in one run, failed in a single run between passes, or broke more than once."""
    if "k" in record or MIXED in record:
        return True
    if "f" not in record:
        return False
    ran = re.sub("[^pf]+", "", record)
    return "pfp" in ran or f"p{ran}".count("pf") > 1


def _shift(values: Sequence[float]) -> Drift | None:
    """None where the two ends overlap, which is how noise looks."""
    if len(values) < _FEWEST:
        return None
    count = min(_MOST_AT_EACH_END, len(values) // 2)
    first, last = values[:count], values[-count:]
    if max(last) < min(first) or min(last) > max(first):
        return Drift(median(first), median(last), len(values))
    return None


def drift(values: Sequence[float]) -> Drift | None:
    shift = _shift(values)
    return shift if shift and abs(shift.now - shift.before) > abs(shift.before) * _DRIFT else None


def slowdown(seconds: Sequence[float]) -> Drift | None:
    shift = _shift(seconds)
    return shift if shift and shift.now > max(shift.before * _SLOWER_BY, shift.before + _SLOWER_BY_SECONDS) else None
