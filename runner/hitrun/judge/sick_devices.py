"""Telling a bad card from bad code. One test decides, `is_at_fault`, and its evidence comes in rounds.

A round is a few like runs: one on the device in question, and the others on its siblings. If the device is sound, a
failure in a round is as likely to be any of those runs, however buggy or flaky the tests are. Rounds come from a run's
results, and from the cross-check, which makes more.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from random import Random

from msgspec import Struct, field, structs

from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt
from hitrun.model.results import CaseResult, problem
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Device
from hitrun.words import counted

_BAD_ODDS = 20  # A bad device's odds of failing, as a multiple of its siblings'.
_THRESHOLD = 400  # For each device of the run, since any of them could stand out by chance.


class Round(Struct, frozen=True):
    failed: bool  # The run on the device.
    sibling_failures: int
    sibling_runs: int


def _log_likelihood_ratio(rounds: Iterable[Round]) -> float:
    """Of a bad device to a sound one, given each round's number of failures. A round with one outcome adds nothing."""
    total = 0.0
    for each in rounds:
        share = (each.failed + each.sibling_failures) / (1 + each.sibling_runs)
        total += math.log((_BAD_ODDS if each.failed else 1) / (share * _BAD_ODDS + 1 - share))
    return total


def is_at_fault(rounds: Iterable[Round], device_count: int) -> bool:
    """Wald's sequential test. However often it is asked, a sound device reaches a ratio of N at most once in N runs."""
    return _log_likelihood_ratio(rounds) >= math.log(_THRESHOLD * device_count)


def card_address(pci: str) -> str:
    """MIG instances have their card's address, and AMD's partitions differ from it at most in the PCI function."""
    return pci.lower().partition(".")[0] + ".0"


def of_device(device: Device, rounds: Sequence[Round], failed: Sequence[str], *more: str) -> CaseResult:
    """The error for a device that is at fault. `failed` are the ids of the cases that failed on it."""
    theirs = sum(each.sibling_failures for each in rounds), sum(each.sibling_runs for each in rounds)
    some = ", ".join(failed[:10]) + (", ..." if failed[10:] else "")
    lines = [
        f"the {device.name} {device.identity} is at fault",
        f"of the runs that were compared, {sum(each.failed for each in rounds)} of {len(rounds)} failed on it, "
        f"and {theirs[0]} of {counted(theirs[1], 'run')} on other cards of its model",
        f"these cases failed on it, and some may have plain bugs: {some}",
        *more,
    ]
    address = card_address(device.pci)
    return structs.replace(problem(address, "\n".join(lines), Kind.BAD_DEVICE), id=f"device::{address}", spec="device")


# The rest chooses when to make rounds, and of what. It costs or saves runs, and cannot get a sound device blamed.

_FAILURES = 3  # That start a device's first cross-check.
_RECENT = 20
_PASSES_MEANWHILE = 8  # The others may do all the rest while it hangs once.
_MOST_CASES = 6
_QUICK = 10.0  # Seconds.
_ROUND = (True, False, False, False)  # Which runs are on the suspect.
_PASSES_TO_CLEAR = 8  # In a row. A device that fails half its runs has them once in 256 times.
_ROUNDS_TO_CLEAR = 12  # Likewise, once it has failed again.
_RATIO_TO_CLEAR = 1 / 100
_MOST_ROUNDS = 50


class Tally(Struct):
    """Of the tries that held one device alone, and could have had another."""

    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=_RECENT))  # True for a failure.
    passes: int = 0
    unchecked: int = 0  # Failures since its last cross-check. A timeout counts twice, as it costs so much.
    doubts: int = 0  # Failures since its last pass, with those in cross-checks.
    patience: int = 1  # It doubles with each cross-check, so bad code pays for only a few.
    rounds: list[Round] = []  # Of all its cross-checks.

    def does_worse_than(self, other: Tally) -> bool:
        """Lately its odds of failing are over twice the other's. A device that has run nothing has had no failure."""
        own, others = (sum(each.recent) / max(len(each.recent), 1) for each in (self, other))
        return own * (1 - others) > 2 * others * (1 - own)

    def note(self, *, passed: bool, timed_out: bool = False) -> None:
        self.note_trial(passed=passed)
        self.recent.append(not passed)
        self.passes += passed
        self.unchecked += (not passed) + timed_out

    def note_trial(self, *, passed: bool) -> None:
        self.doubts = 0 if passed else self.doubts + 1

    def note_check(self) -> None:
        self.unchecked = 0
        self.patience *= 2


def is_suspect(own: Tally, siblings: Sequence[Tally], *, at_end: bool = False) -> bool:
    """Whether failures have gathered on the device: enough of them, while a sibling does better."""
    if not own.unchecked or not any(map(own.does_worse_than, siblings)):
        return False
    if not at_end:
        return own.unchecked >= _FAILURES * own.patience
    return own.unchecked >= _FAILURES or (not own.passes and sum(each.passes for each in siblings) >= _PASSES_MEANWHILE)


def is_worth_a_check(failed_only_here: int, failed_only_there: int) -> bool:
    """From the tests that ran both on the device and on one sibling."""
    return failed_only_here >= _FAILURES and failed_only_here > 2 * failed_only_there


def most_trusted(devices: Iterable[int], tallies: Sequence[Tally]) -> tuple[int, ...]:
    """A sibling may be sick too, or not have been used yet."""
    distrust = {device: (tallies[device].doubts, not tallies[device].passes) for device in devices}
    return tuple(device for device, own in distrust.items() if own == min(distrust.values()))


class Step(Struct, frozen=True):
    case: Case
    on_suspect: bool


Steps = Generator[Step, Attempt, bool]


def cross_check(failed: Sequence[Case], rounds: list[Round], device_count: int, chance: Random) -> Steps:
    """Is sent the attempt of each step, adds to `rounds`, and ends with whether the device is at fault.

    Only cases that have failed on the device run again. Those that fail elsewhere too are plain bugs, and drop out.
    """
    slowness: dict[Case, float] = {}
    for case in failed[:_MOST_CASES]:
        attempt = yield Step(case, on_suspect=False)
        if attempt.outcome == "passed":
            slowness[case] = attempt.duration // _QUICK
    quickest = [case for case, own in slowness.items() if own == min(slowness.values())]
    cases = itertools.cycle(quickest)
    for case in itertools.islice(cases, _PASSES_TO_CLEAR):
        if (yield Step(case, on_suspect=True)).fails:
            break
    else:
        return False
    first, passes = len(rounds), 0
    for case in itertools.islice(cases, _MOST_ROUNDS):
        failures = []
        for on_suspect in chance.sample(_ROUND, len(_ROUND)):  # Shuffled, since a test may fail by turns.
            if (yield Step(case, on_suspect)).fails:
                failures.append(on_suspect)
        rounds.append(Round(True in failures, failures.count(False), len(_ROUND) - 1))
        if is_at_fault(rounds, device_count):
            return True
        passes = 0 if rounds[-1].failed else passes + 1
        if passes >= _ROUNDS_TO_CLEAR or _log_likelihood_ratio(rounds[first:]) < math.log(_RATIO_TO_CLEAR):
            break
    return False
