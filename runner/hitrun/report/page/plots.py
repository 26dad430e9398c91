"""Where the points of a metric's plot go."""

from __future__ import annotations

import math

from msgspec import Struct

from hitrun.model.past import Point, Series

_MOST_POINTS = 60
# The axis spans at least this share of the values, so that the noise of a steady metric does not look like a drift.
_LEAST_RANGE = 0.1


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
