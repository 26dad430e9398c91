"""What is remembered of earlier runs, by case."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

WHOLE_CARD = 1 << 62


class EarlierValues(Struct, frozen=True):
    """For `within`: a metric's last passing values, by the case's id, the metric's name and its unit."""

    of: Callable[[str, str, str], Sequence[float]] | None = None
    fault: str = "`within` needs --history"  # Why there are none to be had.


class Remembered(Struct, frozen=True):
    timings: Mapping[str, float] = {}
    disturbed: Sequence[str] = ()
    failed: Sequence[str] = ()
    values: EarlierValues = EarlierValues()
    room: Mapping[str, int] = {}  # The bytes of GPU memory to set aside, or WHOLE_CARD.
