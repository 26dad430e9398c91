"""What an output folder remembers of earlier runs, by case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct


class Remembered(Struct, frozen=True):
    timings: Mapping[str, float] = {}
    disturbed: Sequence[str] = ()
    failed: Sequence[str] = ()
