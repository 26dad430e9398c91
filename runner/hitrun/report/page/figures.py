"""The page's figures: a card for each device, the timeline of who held it, and the plots of metrics."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from hitrun.model.past import Point, Series
from hitrun.model.results import FAILING, CaseResult, RunInfo
from hitrun.report import text
from hitrun.store.places import Place
from hitrun.store.results_file import is_of_device

_MOST_SYMPTOMS = 8
_MOST_LANES = 64
_MOST_BARS = 1200  # Of one status.
_GAP, _LEAST_WIDTH, _LEAST_OF_A_FAILURE = 0.04, 0.08, 0.25  # In percent.
_MOST_ROWS = 32  # Of one lane.
_LEAST_OVERLAP = 0.002  # In seconds. A case's start and its duration come from two clocks.
_MOST_POINTS = 60
# The axis spans at least this share of the values, so that the noise of a steady metric does not look like a drift.
_LEAST_RANGE = 0.1


class Card(Struct):
    host: str
    ordinal: int | None  # None for one that the runtime did not list.
    address: str
    passes: int = 0
    failures: int = 0
    is_at_fault: bool = False
    symptoms: list[str] = []
    has_more_symptoms: bool = False

    def note(self, symptom: str) -> None:
        if symptom in self.symptoms:
            return
        if len(self.symptoms) < _MOST_SYMPTOMS:
            self.symptoms.append(symptom)
        else:
            self.has_more_symptoms = True


class Cards:
    """How each device fared: what passed on it, what failed, and its symptoms."""

    def __init__(self, run: RunInfo) -> None:
        self._only_host = run.hosts[0].name if len(run.hosts) == 1 else ""
        self._cards: dict[Place, Card] = {}
        for host in run.hosts:
            for ordinal, device in enumerate(host.inventory.devices if host.inventory else ()):
                self._card(Place(host.name, device.pci.lower(), ordinal))

    def add(self, attempt: CaseResult, places: list[Place]) -> None:
        host = attempt.host or self._only_host
        used = [self._card(place) for place in places]
        if attempt.status in ("passed", "flaky"):
            for card in used:
                card.passes += 1
        elif is_of_device(attempt):
            for card in used:
                for partition in self._at(host, card.address):
                    partition.is_at_fault = True
        elif attempt.fails and not attempt.unfinished:
            for card in used:
                card.failures += 1
        for device, card in zip(attempt.devices, used, strict=False):
            for symptom in device.health:
                card.note(symptom)
        for unmet in attempt.unmet:
            for card in self._at(host, unmet.pci) if unmet.pci else ():
                card.note(str(unmet))

    def __len__(self) -> int:
        return len(self._cards)

    def worst(self, count: int) -> list[Card]:
        """In the machines' own order."""
        worst_first = sorted(
            self._cards.values(), key=lambda card: (not card.is_at_fault, not card.symptoms, -card.failures)
        )
        return sorted(worst_first[:count], key=lambda card: (card.host, card.ordinal is None, card.ordinal or 0))

    def _card(self, place: Place) -> Card:
        if place not in self._cards:
            self._cards[place] = Card(place.host, place.ordinal, place.address)
        return self._cards[place]

    def _at(self, host: str, address: str) -> list[Card]:
        """The partitions of a card share its address."""
        found = [card for card in self._cards.values() if (card.host, card.address) == (host, address.lower())]
        return found or [self._card(Place(host, address.lower(), None))]


class _Span(Struct, frozen=True, gc=False):
    id: str
    status: str
    started: float
    duration: float
    remarks: str


class _Bar(Struct, gc=False):
    """Its times are seconds from the timeline's start."""

    id: str
    status: str
    start: float
    end: float
    remarks: str
    row: int
    others: int = 0  # The cases that are drawn as one with it.


def _remarks(attempt: CaseResult) -> str:
    memory = f", {text.gpu_memory(attempt)}" if attempt.gpu_memory else ""
    if not attempt.crowded:
        return memory
    neighbours = dict.fromkeys(name for each in (*attempt.tries, attempt) for name in each.beside)
    return f"{memory}, failed beside {', '.join(neighbours) or 'other cases'}"


def _in_rows(spans: Iterable[_Span]) -> Iterator[tuple[_Span, int]]:
    """In the order of their starts, each with the first row that is free then."""
    free = list(range(_MOST_ROWS))
    busy: list[tuple[float, int]] = []
    for span in sorted(spans, key=lambda each: each.started):
        while busy and (busy[0][0] - span.started < _LEAST_OVERLAP or not free):
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free)
        heapq.heappush(busy, (span.started + span.duration, row))
        yield span, row


class Timeline:
    """Which case held which device, and when."""

    def __init__(self) -> None:
        self._spans: dict[Place, list[_Span]] = defaultdict(list)
        self._counts = Counter[str]()
        self._start, self._end = float("inf"), float("-inf")

    def add(self, attempt: CaseResult, places: list[Place]) -> None:
        if not attempt.held:
            return
        span = _Span(attempt.id, attempt.status, attempt.started, attempt.duration, _remarks(attempt))
        for place in places:
            self._spans[place].append(span)
        self._counts[attempt.status] += len(attempt.held)
        self._start = min(self._start, attempt.started)
        self._end = max(self._end, attempt.started + attempt.duration)

    @property
    def devices(self) -> int:
        return len(self._spans)

    @property
    def seconds(self) -> float:
        return max(self._end - self._start, 0.001)

    @property
    def joins_bars(self) -> bool:
        return any(count > _MOST_BARS for count in self._counts.values())

    def lanes(self) -> list[Place]:
        """Of too many, those with the most failures."""
        worst_first = sorted(self._spans, key=lambda lane: -sum(span.status in FAILING for span in self._spans[lane]))
        return sorted(worst_first[:_MOST_LANES], key=lambda lane: (lane.host, lane.ordinal or 0))

    def rows(self, lane: Place) -> int:
        return 1 + max(row for _, row in _in_rows(self._spans[lane]))

    @cached_property
    def _rows_in_all(self) -> int:
        return sum(map(self.rows, self.lanes()))

    def bars(self, lane: Place) -> Iterator[tuple[str, int, float, float, str]]:
        """Each one's status, row, left edge and width in percent, and title. Failures come last, to be on top."""
        seconds = self.seconds
        for bar in sorted(self._joined(self._spans[lane]), key=lambda bar: bar.status in FAILING):
            duration = bar.end - bar.start
            width = max(100 * duration / seconds - _GAP, _LEAST_OF_A_FAILURE if bar.status in FAILING else _LEAST_WIDTH)
            left = min(100 * bar.start / seconds, 100 - width)
            others = f" and {bar.others} more" if bar.others else ""
            title = f"{bar.id}{others}: {bar.status}, {duration:.2f} s{'' if bar.others else bar.remarks}"
            yield bar.status, bar.row, round(left, 2), round(width, 2), title

    def _joined(self, spans: list[_Span]) -> Iterator[_Bar]:
        """Where a status has too many bars to draw quickly, those that start close together become one."""
        closest = self.seconds * self._rows_in_all / _MOST_BARS
        latest: dict[tuple[str, int], _Bar] = {}
        for span, row in _in_rows(spans):
            start = span.started - self._start
            bar = latest.get((span.status, row))
            if bar and self._counts[span.status] > _MOST_BARS and start - bar.start < closest:
                bar.end = max(bar.end, start + span.duration)
                bar.others += 1
            else:
                bar = _Bar(span.id, span.status, start, start + span.duration, span.remarks, row)
                latest[span.status, row] = bar
                yield bar


class Dot(Struct, frozen=True):
    """Both run from 0 to 1: from the oldest run to this one, and from the top down."""

    x: float
    y: float
    point: Point


class Plot(Struct, frozen=True):
    series: Series
    low: float
    high: float
    dots: list[Dot]


def plot(series: Series) -> Plot:
    points = [point for point in series.points[-_MOST_POINTS:] if math.isfinite(point.value)]
    values = [point.value for point in points] or [0.0]
    low, high = min(values), max(values)
    margin = max(0.0, _LEAST_RANGE * max(abs(low), abs(high)) - (high - low)) / 2
    low, high = low - margin, high + margin
    dots = []
    for place, point in enumerate(points):
        x = place / (len(points) - 1) if len(points) > 1 else 1.0
        y = (high - point.value) / (high - low) if high > low else 0.5
        dots.append(Dot(x, y, point))
    return Plot(series, low, high, dots)
