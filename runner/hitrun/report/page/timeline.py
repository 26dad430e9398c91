"""Which case held which device, and when."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from hitrun.model.results import FAILING, CaseResult

_MOST_LANES = 64
_MOST_BARS = 1200  # Of one status.
_GAP, _LEAST_WIDTH, _LEAST_OF_A_FAILURE = 0.04, 0.08, 0.25  # In percent.


class _Span(Struct, frozen=True, gc=False):
    id: str
    status: str
    started: float
    duration: float


class _Bar(Struct, gc=False):
    """Its times are seconds from the timeline's start."""

    id: str
    status: str
    start: float
    end: float
    others: int = 0  # The cases that are drawn as one with it.


class Timeline:
    def __init__(self) -> None:
        self._spans: dict[tuple[str, int], list[_Span]] = defaultdict(list)
        self._counts = Counter[str]()
        self._start, self._end = float("inf"), float("-inf")

    def add(self, host: str, attempt: CaseResult) -> None:
        if not attempt.held:
            return
        span = _Span(attempt.id, attempt.status, attempt.started, attempt.duration)
        for device in attempt.held:
            self._spans[host, device].append(span)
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

    def lanes(self) -> list[tuple[str, int]]:
        """Of too many, those with the most failures."""
        worst_first = sorted(self._spans, key=lambda lane: -sum(span.status in FAILING for span in self._spans[lane]))
        return sorted(worst_first[:_MOST_LANES])

    def bars(self, lane: tuple[str, int]) -> Iterator[tuple[str, float, float, str]]:
        """Each one's status, its left edge and width in percent, and its title. Failures come last, to be on top."""
        seconds = self.seconds
        for bar in sorted(self._joined(self._spans[lane]), key=lambda bar: bar.status in FAILING):
            duration = bar.end - bar.start
            width = max(100 * duration / seconds - _GAP, _LEAST_OF_A_FAILURE if bar.status in FAILING else _LEAST_WIDTH)
            left = min(100 * bar.start / seconds, 100 - width)
            others = f" and {bar.others} more" if bar.others else ""
            yield bar.status, round(left, 2), round(width, 2), f"{bar.id}{others}: {bar.status}, {duration:.2f} s"

    def _joined(self, spans: list[_Span]) -> Iterator[_Bar]:
        """Where a status has too many bars to draw quickly, those that start close together become one."""
        closest = self.seconds * min(self.devices, _MOST_LANES) / _MOST_BARS
        latest: dict[str, _Bar] = {}
        for span in sorted(spans, key=lambda each: each.started):
            start = span.started - self._start
            bar = latest.get(span.status)
            if bar and self._counts[span.status] > _MOST_BARS and start - bar.start < closest:
                bar.end = max(bar.end, start + span.duration)
                bar.others += 1
            else:
                latest[span.status] = _Bar(span.id, span.status, start, start + span.duration)
                yield latest[span.status]
