"""The order in which nodes start."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from hitrun.execute.nodes import Batch, Listing, Node, Try
from hitrun.plan.cases import Case

Rank = tuple[float, ...]  # The least starts first.
_FIRST: Rank = ()


class Order:
    """Cases that need every device, while all are free; then the longest; with those of one width kept together.

    Mixed widths leave devices idle while a wide case waits for its last one. So only cases long enough to decide
    when the run ends go ahead of wider ones.
    """

    def __init__(self, cases: Iterable[Case], timings: Mapping[str, float], device_count: int) -> None:
        self._timings = timings
        self._device_count = device_count
        self._ranks: dict[Rank, Rank] = {}  # Most cases share one.
        narrow_work = sum(timings.get(case.id.base, 0.0) for case in cases if case.demand.count == 1)
        self._decisive = narrow_work / max(device_count, 1) / 2

    def rank(self, node: Node) -> Rank:
        # A listing makes more work, and a retry keeps the output of its failed tries in memory.
        if isinstance(node, Listing) or (isinstance(node, Try) and node.failed):
            return _FIRST
        case_id, width = node.case.id, node.case.demand.count
        known = node.seconds if isinstance(node, Batch) else self._timings.get(case_id.base)
        seconds = math.inf if known is None else round(known, 2)  # A case never timed may be the longest.
        needs_all = width == self._device_count and width > 1
        head_start = seconds if seconds >= self._decisive else 0.0
        rank = (case_id.repeat, 0 if needs_all else 1, -head_start, -width, -seconds)
        return self._ranks.setdefault(rank, rank)
