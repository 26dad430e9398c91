"""Splitting tests into shards, the same way on every machine."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from hitrun.files import digest


def assign(test_ids: Sequence[str], count: int, timings: Mapping[str, float]) -> dict[str, int]:
    """Each test's shard, from 1: the longest test first, to the shard with the least work so far.

    A test with no timing counts as the median one, so with no timings at all the tests are dealt out in turn.
    """
    known = sorted(timings[test_id] for test_id in test_ids if test_id in timings)
    usual = known[len(known) // 2] if known else 1.0
    # Whole microseconds add up alike everywhere, and even an instant test costs something.
    cost = {test_id: 1000 + round(timings.get(test_id, usual) * 1e6) for test_id in test_ids}
    loads = [(0, index) for index in range(1, min(count, len(test_ids)) + 1)]
    shard_of = {}
    for test_id in sorted(test_ids, key=lambda each: (-cost[each], each)):
        load, index = loads[0]
        shard_of[test_id] = index
        heapq.heapreplace(loads, (load + cost[test_id], index))
    return shard_of


def digest_of(shard_of: Mapping[str, int]) -> str:
    return digest(sorted(shard_of.items()))
