"""What the page shows of a run, and how much of it. Results stay on disk until a template comes to them."""

from __future__ import annotations

import heapq
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote

from msgspec import Struct

from hitrun.model.past import Past
from hitrun.model.results import CaseResult, Report, Stored, count_statuses
from hitrun.report import nodes, text
from hitrun.report.causes import change_to_show
from hitrun.report.page.figures import Cards, Timeline, plot
from hitrun.report.triage import triage
from hitrun.store.places import places_of

_LONGEST_OUTPUT = 12 << 10
_OUTPUT_MARKUP = 200
_MOST_CAUSES = 200
_MOST_FAILURES = 900  # Besides the first of each cause.
_MOST_STRIPS = 300
_MOST_TRIES = 200
_MOST_PLOTS = 60
_SLOWEST = 10


def excerpt(output: str, longest: int = _LONGEST_OUTPUT) -> str:
    """A compiler's first error is at the start, and a crash is at the end."""
    output = text.with_plain_newlines(output)
    if len(output) <= longest:
        return output
    half = longest // 2
    return f"{output[:half]}\n[hitrun: {len(output) - 2 * half} characters are left out here]\n{output[-half:]}"


class Room:
    """So many characters, which outputs take in turn."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, *outputs: str) -> bool:
        size = sum(min(len(output), _LONGEST_OUTPUT) + _OUTPUT_MARKUP for output in outputs if output)
        if size > self._left:
            return False
        self._left -= size
        return True


class Section(Struct, frozen=True):
    name: str  # Of its template and its anchor.
    title: str
    count: int | None = None


class Page:
    def __init__(self, report: Report, folder: str) -> None:
        self._report = report
        self._folder = folder
        self.triage = triage(report)
        self.verdict = text.verdict(report)
        self.past = report.past or Past(runs=0)
        self.newly_skipped = sum(map(len, self.triage.newly_skipped.values()))
        self.lost = len(self.triage.vanished) + self.newly_skipped
        self.failures = sum(len(cause.failures) for cause in self.triage.causes)
        self.suspects_a_card = bool(self.triage.blame and self.triage.blame.on in ("card", "suspect"))
        self.disagreements = nodes.disagreements(report)
        self.room_for_failures, self.room_for_passes = Room(4 << 20), Room(1 << 20)

        drifting_first = sorted(self.past.series, key=lambda series: not series.drift)
        self.plots = [plot(series) for series in drifting_first[:_MOST_PLOTS]]
        slowest = heapq.nlargest(_SLOWEST, report.entries, key=lambda entry: entry.duration)
        self.slowest = [report.read(entry) for entry in slowest if entry.duration > 0]

        # Each cause has its first failure, and as many more as there is room for.
        self.causes = []
        room = _MOST_FAILURES
        for cause in self.triage.causes[:_MOST_CAUSES]:
            shown = cause.failures[: 1 + room]
            room -= len(shown) - 1
            self.causes.append((cause, shown))
        ids = [failure.id for _, shown in self.causes for failure in shown]
        self.in_full = set(ids)
        known = (each.id for _, shown in self.causes for each in shown if not each.is_new)
        self.first_known = next((each for each in known if each in self.past.failing_since), None)
        self.with_strips = set(ids[:_MOST_STRIPS])

        self.timeline, self.cards = Timeline(), Cards(report.run)
        self.skips: dict[str, list[str]] = {}
        self.expected_failures: dict[str, list[str]] = {}
        self.failed_tries = 0
        self.has_gpu_memory = False
        self._retried: list[Stored] = []
        for entry in report.entries:
            self._survey(entry)

    def _survey(self, entry: Stored) -> None:
        case = self._report.read(entry)
        self.has_gpu_memory |= bool(case.gpu_memory)
        for attempt in (*case.tries, case):
            places = places_of(attempt, self._report.run)
            self.timeline.add(attempt, places)
            self.cards.add(attempt, places)
        if case.status == "skipped":
            self.skips.setdefault(case.message, []).append(case.id)
        elif case.status == "xfailed":
            self.expected_failures.setdefault(case.message, []).append(case.id)
        elif case.tries and not case.fails:
            self.failed_tries += len(case.tries)
            self._retried.append(entry)

    def sections(self) -> list[Section]:
        """Those that have something to show."""
        report, found = self._report, self.triage
        not_run = sum(map(len, found.not_run.values()))
        skips = report.summary["skipped"] + report.summary["xfailed"]
        every: list[tuple[object, Section]] = [
            (self.lost, Section("lost", "Lost coverage", self.lost)),
            (self.failures, Section("failures", "Failures", self.failures)),
            (not_run, Section("not_run", "Did not run", not_run)),
            (self.disagreements, Section("nodes", "Where nodes disagree")),
            (self.failed_tries, Section("tries", "Failed tries", self.failed_tries)),
            (found.pass_rates, Section("pass_rates", "Pass rates")),
            (found.fixed, Section("fixed", "Fixed", len(found.fixed))),
            (self.timeline.devices, Section("timeline", "Timeline")),
            (self.cards, Section("health", "Health")),
            (self.slowest, Section("slowest", "Slowest")),
            (self.plots, Section("metrics", "Metrics", len(self.past.series))),
            (skips, Section("skips", "Skips", skips)),
            (True, Section("run", "Run and devices")),
            (report.entries, Section("cases", "All cases", len(report.entries))),
        ]
        return [section for content, section in every if content]

    def tries(self) -> Iterator[tuple[CaseResult, str]]:
        """The failed ones of cases that then passed, each with its case's status."""
        cases = map(self._report.read, self._retried)
        return islice(((attempt, case.status) for case in cases for attempt in case.tries), _MOST_TRIES)

    def specs(self) -> Iterator[tuple[str, str, Iterable[CaseResult]]]:
        """Each with its tally and its cases."""
        for spec, entries in self._report.by_spec().items():
            yield spec, text.tally(count_statuses(entries)), map(self._report.read, entries)

    def kinds(self, case: CaseResult) -> str:
        """What the search's menu finds the case by."""
        return f"{case.status} {change_to_show(self._report, case) or ''}".rstrip()

    def log_link(self, case: CaseResult) -> str:
        """Empty if there is no such file. Quoting leaves no colon, so the link can have no scheme."""
        if not case.log or not os.path.isfile(case.log):
            return ""
        return quote(os.fsencode(os.path.relpath(case.log, self._folder)))
