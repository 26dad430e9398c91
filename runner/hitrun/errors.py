"""The errors that users can cause, each with its exit code. Anything else is a bug in hitrun."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from hitrun.kinds import Kind

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_MACHINE = 3
EXIT_ALL_SKIPPED = 77
EXIT_SIGNAL_BASE = 128

_FEW_ENOUGH_TO_LIST = 12


class HitrunError(Exception):
    exit_code = EXIT_USAGE


class UsageError(HitrunError):
    """Bad options, or nothing selected."""


class MachineError(HitrunError):
    """The machine cannot serve."""

    exit_code = EXIT_MACHINE

    def __init__(self, message: str, kind: Kind = Kind.OTHER) -> None:
        super().__init__(message)
        self.kind = kind


class SpecError(HitrunError):
    """Faults in the user's files, each as `file:line:column: message`."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = list(dict.fromkeys(faults))
        super().__init__("\n".join(self.faults))


def did_you_mean(name: str, valid: Iterable[str], *, or_list: bool = True) -> str:
    """The end of a message about an unknown name: a valid one that is close, or else all of a few."""
    by_lower = {choice.lower(): choice for choice in valid}
    typed = name.lower()[:200]
    for choice in difflib.get_close_matches(typed, by_lower, n=5, cutoff=0.5):
        if _is_slip_for(typed, choice):
            return f"; did you mean '{by_lower[choice]}'?"
    if or_list and 0 < len(by_lower) <= _FEW_ENOUGH_TO_LIST:
        return f"; use one of: {', '.join(by_lower.values())}"
    return ""


def _is_slip_for(typed: str, choice: str) -> bool:
    """A few letters are added, lost, changed or out of order. The longer the name, the more may be."""
    if sorted(typed) == sorted(choice):
        return True
    changes = difflib.SequenceMatcher(None, typed, choice).get_opcodes()
    wrong = sum(max(end - start, to - since) for tag, start, end, since, to in changes if tag != "equal")
    return wrong <= max(len(typed), len(choice)) // 4


class StoppedError(Exception):
    """A signal has asked the run to end."""
