"""Telling a bad device from bad code: when to suspect one, what to try next, and what that shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable, Sequence

from msgspec import Struct, structs

from hitrun.judge.verdict import with_devices, with_evidence
from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt
from hitrun.model.results import CaseResult, problem
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Device
from hitrun.words import counted

_FAILURES_IN_A_ROW = 3
_TIMEOUTS_IN_A_ROW = 2
_PASSES_MEANWHILE = 8  # The others may do all the rest while it hangs once.
_TIMES_AS_OFTEN = 4  # As its siblings fail.
WITNESSES, SUSPECTS = 3, 6  # The most that one cross-check tries.
# Where a witness that has failed on the device runs next: there again (D) or elsewhere (e). A test that fails by chance
# follows this at most once in 22,000 times, whatever its rate. It is uneven, so that one that fails by turns cannot.
_PLACES = "eeDDeeeeeDeeeeeeeee"


class Tally(Struct):
    """Of the tries that held one device alone, and could have had another."""

    passes: int = 0
    failures: int = 0
    in_a_row: int = 0
    timeouts_in_a_row: int = 0
    unchecked: int = 0  # Failures since its last cross-check.
    doubts: int = 0  # Failures since its last pass, with those of other devices' cross-checks.
    patience: int = 1  # It doubles with each cross-check, so bad code pays for only a few.

    def note(self, *, passed: bool, timed_out: bool = False) -> None:
        self.note_trial(passed=passed)
        self.passes += passed
        self.failures += not passed
        self.unchecked += not passed
        self.in_a_row = 0 if passed else self.in_a_row + 1
        self.timeouts_in_a_row = self.timeouts_in_a_row + 1 if timed_out else 0

    def note_trial(self, *, passed: bool) -> None:
        self.doubts = 0 if passed else self.doubts + 1

    def note_check(self) -> None:
        self.unchecked = 0
        self.patience *= 2


def is_suspect(own: Tally, siblings: Sequence[Tally], *, at_end: bool = False) -> bool:
    """Whether failures have gathered on it. `siblings` are the devices of its model that are in use."""
    does_better = (_TIMES_AS_OFTEN * each.in_a_row <= own.in_a_row or (at_end and each.passes) for each in siblings)
    if not own.unchecked or not any(does_better):
        return False
    passes, failures = sum(each.passes for each in siblings), sum(each.failures for each in siblings)
    if at_end:
        has_hung_throughout = own.timeouts_in_a_row and not own.passes and passes >= _PASSES_MEANWHILE
        if own.in_a_row >= _FAILURES_IN_A_ROW or has_hung_throughout:
            return True
    elif min(own.in_a_row, own.unchecked) >= _FAILURES_IN_A_ROW * own.patience:
        return True
    if min(own.timeouts_in_a_row, own.unchecked) >= _TIMEOUTS_IN_A_ROW * own.patience:
        return True
    own_rate, their_rate = own.failures / (own.failures + own.passes), (failures + 1) / (failures + passes + 1)
    return own.unchecked >= 2 * _FAILURES_IN_A_ROW * own.patience and own_rate > _TIMES_AS_OFTEN * their_rate


def most_trusted(devices: Iterable[int], tallies: Sequence[Tally]) -> tuple[int, ...]:
    """A sibling may be sick too, or not have been used yet."""
    distrust = {device: (tallies[device].doubts, not tallies[device].passes) for device in devices}
    return tuple(device for device, own in distrust.items() if own == min(distrust.values()))


class Step(Struct, frozen=True):
    case: Case
    on_suspect: bool


Trials = Sequence[tuple[str, Attempt]]  # Each with the id of its case.
Steps = Generator[Step, Attempt, bool]


def cross_check(suspects: Sequence[Case], witnesses: Sequence[Case]) -> Steps:
    """Is sent the attempt of each step, and ends with whether the device is at fault.

    `suspects` have failed on the device, and `witnesses` have passed. One of each must fail there and pass elsewhere.
    The suspects come first: tests may have side effects, so plain bugs must not make a witness run again.
    """
    suspect = yield from _first_to_pass_elsewhere(suspects[: SUSPECTS if witnesses else _FAILURES_IN_A_ROW])
    if not suspect:
        return False
    if not witnesses:  # Nothing else has passed yet, so the suspect is its own witness.
        return (yield from _follows(suspect, f"D{_PLACES}De"))
    for witness in witnesses[:WITNESSES]:
        if (yield from _follows(witness, f"D{_PLACES}")):
            return (yield from _follows(suspect, "D")) and (yield from _follows(witness, "e"))
    return False


def _follows(case: Case, places: str) -> Steps:
    """Whether it fails each time on the device, and passes each time elsewhere."""
    for place in places:
        attempt = yield Step(case, place == "D")
        if not (attempt.fails if place == "D" else attempt.outcome == "passed"):
            return False
    return True


def _first_to_pass_elsewhere(suspects: Sequence[Case]) -> Generator[Step, Attempt, Case | None]:
    for suspect in suspects:
        if (yield from _follows(suspect, "e")):
            return suspect
    return None


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _evidence(ordinal: int, trials: Trials) -> list[str]:
    outcomes: dict[str, Counter[tuple[str, bool]]] = {}
    for case_id, trial in trials:
        outcome = "failed" if trial.fails else trial.outcome
        outcomes.setdefault(case_id, Counter())[outcome, ordinal in trial.held] += 1
    lines = []
    for case_id, counts in outcomes.items():
        said = (f"{what} {_times(n)} {'on it' if here else 'elsewhere'}" for (what, here), n in counts.items())
        lines.append(f"cross-check: {case_id} {', and '.join(said)}")
    return lines


def of_device(
    ordinal: int, device: Device, own: Tally, siblings: Sequence[Tally], trials: Trials, failed: list[str]
) -> CaseResult:
    """The error for a device that is at fault. `failed` are the ids of the cases that had failed on it."""
    theirs = sum(each.failures for each in siblings), sum(each.failures + each.passes for each in siblings)
    last_id, last = next(trial for trial in reversed(trials) if ordinal in trial[1].held)
    lines = [
        f"device {ordinal} ({device.name}, {device.identity}) is at fault, and is retired",
        f"{own.failures} of {counted(own.failures + own.passes, 'run')} failed on it, "
        f"and {theirs[0]} of {theirs[1]} on the other devices of its model",
        f"failed on it: {', '.join(failed[:10])}{', ...' if failed[10:] else ''}",
        *_evidence(ordinal, trials),
        f"the last failure on it, of {last_id}: {'; '.join(last.reasons)}",
    ]
    address = device.pci.lower()
    error = structs.replace(problem(address, "\n".join(lines), Kind.BAD_DEVICE), id=f"device::{address}", spec="device")
    return with_devices(with_evidence(error, last), last)
