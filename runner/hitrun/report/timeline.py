"""Which case held which device, and when, as inline SVG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from hitrun.model.results import FAILING, CaseResult
from hitrun.report.markup import COLOURS, escaped

_LEFT, _WIDTH, _LANE = 150, 850, 22
_MOST_BARS = 2000


class _Span(Struct, frozen=True, gc=False):
    id: str
    status: str
    started: float
    duration: float

    @property
    def fails(self) -> bool:
        return self.status in FAILING


def _bars(cases: list[_Span], top: int, start: float, scale: float, *, fuse: bool) -> Iterator[str]:
    """With `fuse`, passes too short to see join their neighbours, so that a huge run stays quick to draw."""
    groups: list[list[_Span]] = []
    for case in sorted(cases, key=lambda each: each.started):
        last = groups[-1] if groups else []
        quiet = fuse and last and case.status == last[0].status == "passed"
        if quiet and (case.started + case.duration - last[0].started) * scale < 4:
            last.append(case)
        else:
            groups.append([case])
    for group in sorted(groups, key=lambda each: each[0].fails):
        first = group[0]
        seconds = max(case.started + case.duration for case in group) - first.started
        more = f" and {len(group) - 1} more" if group[1:] else ""
        yield (
            f'<rect x="{_LEFT + (first.started - start) * scale:.1f}" y="{top + 2}" '
            f'width="{max(seconds * scale - 0.5, 2 if first.fails else 0.8):.1f}" height="{_LANE - 4}" '
            f'fill="{COLOURS[first.status]}">'
            f"<title>{escaped(first.id)}{more}: {first.status}, {seconds:.2f} s</title></rect>"
        )


def timeline(cases: Iterable[CaseResult]) -> str:
    lanes: dict[tuple[str, int], list[_Span]] = defaultdict(list)
    for case in cases:
        for attempt in (*case.tries, case):
            held_span = _Span(attempt.id, attempt.status, attempt.started, attempt.duration)
            for device in attempt.held:
                lanes[case.host, device].append(held_span)
    if not lanes:
        return ""
    held = [case for lane in lanes.values() for case in lane]
    start = min(case.started for case in held)
    span = max(max(case.started + case.duration for case in held) - start, 0.001)
    bottom, parts = len(lanes) * _LANE, []
    for index, (host, device) in enumerate(sorted(lanes)):
        top = index * _LANE
        parts.append(f'<text x="0" y="{top + 15}">{escaped(host[:14])} GPU {device}</text>')
        parts.append(f'<rect x="{_LEFT}" y="{top + 2}" width="{_WIDTH}" height="{_LANE - 4}" fill="#f0f3f6"/>')
        parts += _bars(lanes[host, device], top, start, _WIDTH / span, fuse=len(held) > _MOST_BARS)
    for tick in range(5):
        place = f'x="{_LEFT + _WIDTH * tick // 4}" y="{bottom + 15}"'
        parts.append(f'<text {place} text-anchor="middle">{span * tick / 4:.{2 if span < 10 else 0}f} s</text>')
    return f'<svg width="{_LEFT + _WIDTH + 40}" height="{bottom + 22}" font-size="13">{"".join(parts)}</svg>\n'
