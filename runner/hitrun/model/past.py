"""What the history file adds to a run's report."""

from __future__ import annotations

from msgspec import Struct


class RunName(Struct, frozen=True):
    id: str
    started: float
    commit: str = ""


class PastResult(Struct, frozen=True, gc=False):
    run: RunName
    status: str


class Point(Struct, frozen=True, gc=False):
    run: RunName
    value: float
    passed: bool  # Whether its case did.


class Drift(Struct, frozen=True):
    """From the median of the first few of some runs to that of the last few."""

    before: float
    now: float
    runs: int


class Series(Struct, frozen=True):
    """One metric of one case. Its points are oldest first, and the last is of this run."""

    case: str
    name: str
    unit: str
    points: list[Point]
    drift: Drift | None = None


class Past(Struct, frozen=True):
    runs: int  # The earlier ones on this platform and architecture.
    # By the id of each case that failed or was flaky: its last results before this run, oldest first.
    results: dict[str, list[PastResult]] = {}
    # By the id of each case that failed last time too. If such a failure is new, its cause has changed.
    failing_since: dict[str, RunName] = {}
    series: list[Series] = []
