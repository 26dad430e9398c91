"""The errors that users can cause, each with its exit code. Anything else is a bug in hitrun."""

from __future__ import annotations

from collections.abc import Iterable

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_MACHINE = 3
EXIT_ALL_SKIPPED = 77
EXIT_SIGNAL_BASE = 128


class HitrunError(Exception):
    exit_code = EXIT_USAGE


class UsageError(HitrunError):
    """Bad options, or nothing selected."""


class MachineError(HitrunError):
    """The machine cannot serve."""

    exit_code = EXIT_MACHINE


class SpecError(HitrunError):
    """Faults in the user's files, each as `file:line:column: message`."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = list(dict.fromkeys(faults))
        super().__init__("\n".join(self.faults))


def did_you_mean(name: str, valid: Iterable[str], *, or_list: bool = True) -> str:
    """The end of a message about an unknown name: the nearest valid one, or all of a few."""
    import difflib

    by_lower = {choice.lower(): choice for choice in valid}
    cutoff = 0.5 if len(by_lower) <= 12 else 0.0
    nearest = difflib.get_close_matches(name.lower()[:200], by_lower, n=1, cutoff=cutoff)
    if nearest:
        return f"; did you mean '{by_lower[nearest[0]]}'?"
    return f"; use one of: {', '.join(by_lower.values())}" if or_list and by_lower else ""
