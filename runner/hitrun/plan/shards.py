"""Splitting tests and cases into shards, the same way on every machine."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from hitrun.files import digest


def costs(ids: Sequence[str], timings: Mapping[str, float]) -> dict[str, int]:
    """One with no timing counts as the median one, so with no timings at all they are dealt out in turn."""
    known = sorted(timings[each] for each in ids if each in timings)
    usual = known[len(known) // 2] if known else 1.0
    # Whole microseconds add up alike everywhere, and even an instant test costs something.
    return {each: 1000 + round(timings.get(each, usual) * 1e6) for each in ids}


def deal(cost: Mapping[str, int], loads: list[int]) -> dict[str, int]:
    """Each one's shard, from 1: the longest first, to the shard with the least work so far. It adds to `loads`."""
    lightest = sorted((load, index) for index, load in enumerate(loads, start=1))
    shard_of = {}
    for each in sorted(cost, key=lambda name: (-cost[name], name)):
        index = shard_of[each] = lightest[0][1]
        loads[index - 1] += cost[each]
        heapq.heapreplace(lightest, (loads[index - 1], index))
    return shard_of


def assign(ids: Sequence[str], count: int, timings: Mapping[str, float]) -> dict[str, int]:
    return deal(costs(ids, timings), [0] * count)


def digest_of(shard_of: Mapping[str, int]) -> str:
    return digest(sorted(shard_of.items()))
