"""What a reader of a run wants to know first. The terminal, the page and CI services all show this."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from msgspec import Struct

from hitrun.model.past import RunName, Series
from hitrun.model.results import FAILING, Report
from hitrun.report.blame import Blame, blame
from hitrun.report.causes import Cause, causes
from hitrun.words import counted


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
