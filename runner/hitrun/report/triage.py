"""What a reader of a run wants to know first. The terminal, the page and CI services all show this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from hitrun.kinds import Kind
from hitrun.model.past import RunName, Series
from hitrun.model.results import FAILING, CaseResult, Report, UsedDevice
from hitrun.report.causes import Cause, causes
from hitrun.store.results_file import is_of_device
from hitrun.words import counted

_NAMED = 4
_ADVICE = " To check the cards, run `hitrun diagnose`."
_BEFORE_ANY_GPU_WORK = (Kind.NOT_STARTED, Kind.NO_CASES)


class Blame(Struct, frozen=True):
    """Whether a run's failures point to the code or to a card.

    `card` is only for a retired device, `suspect` for bad readings, and `unknown` for too little evidence.
    """

    on: Literal["card", "suspect", "code", "unknown"]
    why: str


def _name(case: CaseResult, device: UsedDevice) -> str:
    return f"{device.pci.lower()} of {case.host}" if case.host else device.pci.lower()


def _some(names: Iterable[str]) -> str:
    every = list(dict.fromkeys(names))
    more = f" and {len(every) - _NAMED} more" if every[_NAMED:] else ""
    return ", ".join(every[:_NAMED]) + more


def blame(report: Report) -> Blame | None:
    """None if no case that ran has failed, or if the run has no two GPUs to compare."""
    hosts = report.run.hosts
    if len({(host.name, each.identity) for host in hosts if host.inventory for each in host.inventory.devices}) < 2:
        return None
    retired: list[str] = []
    symptoms: dict[str, str] = {}
    failed_on: dict[tuple[str, int], str] = {}
    count = on_a_device = 0
    for case in report.cases(*FAILING):
        if is_of_device(case):
            retired.append(case.name)
        elif not (case.unfinished or case.is_problem):
            count += 1
            started = [attempt for attempt in (*case.tries, case) if attempt.kind not in _BEFORE_ANY_GPU_WORK]
            on_a_device += any(attempt.devices for attempt in started)
            for attempt in started:
                for device in attempt.devices:
                    failed_on[case.host, device.ordinal] = _name(case, device)
                    if device.symptom:
                        symptoms.setdefault(_name(case, device), device.symptom)
            for unmet in case.unmet:
                if unmet.pci:
                    symptoms.setdefault(unmet.pci.lower(), str(unmet))
    if retired:
        others = f" The run also has {counted(count, 'other failure')}." if count else ""
        return Blame("card", f"A card is at fault: tests fail on GPU {_some(retired)} and pass on other GPUs.{others}")
    if not count:
        return None
    advice = "" if report.run.is_diagnosis else _ADVICE
    if symptoms:
        said = _some(f"{name} ({symptom})" for name, symptom in symptoms.items())
        return Blame("suspect", f"A card may be at fault: GPU {said}.{advice}")
    if not failed_on:
        return Blame("code", "No card is involved: none of the failed cases ran on a GPU.")
    if len(failed_on) == 1:
        which = "The only failure" if on_a_device == 1 else f"All {on_a_device} failures"
        which += " that involved a GPU" if on_a_device < count else ""
        verb = "was" if on_a_device == 1 else "were"
        return Blame("unknown", f"{which} {verb} on GPU {_some(failed_on.values())}.{advice}")
    return _by_passes(report, failed_on, advice)


def _by_passes(report: Report, failed_on: dict[tuple[str, int], str], advice: str) -> Blame:
    passed_on = {(case.host, device) for case in report.cases("passed", "flaky") for device in case.held}
    if passed_on and (idle := [name for place, name in failed_on.items() if place not in passed_on]):
        return Blame("unknown", f"Cases failed on GPU {_some(idle)}, and no case passed there.{advice}")
    return Blame("code", f"The code is most likely at fault: cases failed on {len(failed_on)} different GPUs.")


class PassRate(Struct, frozen=True):
    """Of a case under `--repeat`. Its skips, and repeats that never started, are not among the runs."""

    id: str
    passed: int  # At the first try.
    runs: int

    def __str__(self) -> str:
        # Rounded down, so that only a case that always passed has 100%.
        return f"{self.passed}/{self.runs} ({100 * self.passed // self.runs}%)"


class Triage(Struct, frozen=True):
    causes: list[Cause]
    blame: Blame | None
    not_run: dict[str, list[str]]  # The ids of the cases that never started, by the reason.
    newly_skipped: dict[str, list[str]]  # By the reason.
    vanished: list[str]
    fixed: list[str]
    known_failures: int
    drifting: list[Series]
    pass_rates: list[PassRate]  # The worst first.
    unchecked: list[str]  # Cases whose `within` has no earlier pass.

    @property
    def new_failures(self) -> int:
        return sum(cause.new for cause in self.causes)

    @property
    def news(self) -> list[str]:
        """What has changed, the bad first, such as `3 new failures`."""
        skips = sum(map(len, self.newly_skipped.values()))
        parts = [
            (self.new_failures, counted(self.new_failures, "new failure")),
            (len(self.vanished), f"{len(self.vanished)} vanished"),
            (skips, f"{skips} newly skipped"),
            (len(self.drifting), counted(len(self.drifting), "drifting metric")),
            (len(self.unchecked), f"{len(self.unchecked)} with `within` unchecked"),
            (self.known_failures, counted(self.known_failures, "known failure")),
            (len(self.fixed), f"{len(self.fixed)} fixed"),
        ]
        return [words for count, words in parts if count]


def run_name(run: RunName) -> str:
    return f"{run.id} of commit {run.commit[:12]}" if run.commit else run.id


def drift_of(series: Series) -> str:
    assert series.drift
    before, now = series.drift.before, series.drift.now
    figures = f"from {before:.6g} to {now:.6g} {series.unit}".rstrip()
    return f"{series.name} {'sank' if now < before else 'rose'} {figures} over {series.drift.runs} runs"


@lru_cache(maxsize=1)
def triage(report: Report) -> Triage:
    not_run: dict[str, list[str]] = {}
    newly_skipped: dict[str, list[str]] = {}
    fixed, unchecked, known = [], [], 0
    runs, passes = Counter[str](), Counter[str]()
    # Without history or repeats only the failures have anything to add, which spares reading the rest.
    reads_all = report.run.compared or report.run.repeat > 1
    for case in report.cases() if reads_all else report.cases(*FAILING):
        if case.never_started:
            not_run.setdefault(case.message, []).append(case.id)
        elif case.change == "newly_skipped":
            newly_skipped.setdefault(case.message, []).append(case.id)
        elif case.change == "fixed":
            fixed.append(case.id)
        if case.within_unchecked:
            unchecked.append(case.id)
        known += case.change == "known_failure"
        if report.run.repeat > 1 and case.base and case.status != "skipped" and not case.never_started:
            case_id = case.id_without_repeat(report.run)
            runs[case_id] += 1
            passes[case_id] += case.status in ("passed", "xfailed")
    rates = sorted(
        (PassRate(each, passes[each], runs[each]) for each in runs), key=lambda rate: rate.passed / rate.runs
    )
    drifting = [series for series in report.past.series if series.drift] if report.past else []
    vanished = report.run.vanished or []
    return Triage(
        causes(report), blame(report), not_run, newly_skipped, vanished, fixed, known, drifting, rates, unchecked
    )
