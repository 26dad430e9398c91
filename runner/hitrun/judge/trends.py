"""Whether a number has moved over a case's last runs."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from hitrun.model.past import Drift

WINDOW = 30
_FEWEST, _MOST_AT_EACH_END = 6, 5
_DRIFT = 0.05
_SLOWER_BY, _SLOWER_BY_SECONDS = 1.5, 0.1


def _shift(values: Sequence[float]) -> Drift | None:
    """None where the two ends overlap, which is how noise looks."""
    if len(values) < _FEWEST:
        return None
    count = min(_MOST_AT_EACH_END, len(values) // 2)
    first, last = values[:count], values[-count:]
    if max(last) < min(first) or min(last) > max(first):
        return Drift(median(first), median(last), len(values))
    return None


def drift(values: Sequence[float]) -> Drift | None:
    shift = _shift(values)
    return shift if shift and abs(shift.now - shift.before) > abs(shift.before) * _DRIFT else None


def slowdown(seconds: Sequence[float]) -> Drift | None:
    shift = _shift(seconds)
    return shift if shift and shift.now > max(shift.before * _SLOWER_BY, shift.before + _SLOWER_BY_SECONDS) else None
