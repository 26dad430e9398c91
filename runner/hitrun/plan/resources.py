"""A case's resource groups as a demand for devices, and as ids of its other resources."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping

from hitrun import platforms
from hitrun.plan.cases import Demand
from hitrun.plan.declared import Pool, Requirement, Resources
from hitrun.platforms.inventory import Device

_GPU_WORDS = re.compile(r"gpu|^(cuda|hip|rocm)(_|$)")
_DEVICE_WORDS = re.compile(r"(devices?|accelerators?)(_|$)")  # In a build for the CPU these may mean its cores.


class InsufficientError(Exception):
    pass


def is_gpu(kind: str, gpus: int | None = None) -> bool:
    """`gpus` is the number that the user has given the test."""
    return bool(_GPU_WORDS.search(kind) or platforms.owner_of_arch(kind) or (gpus != 0 and _DEVICE_WORDS.match(kind)))


def of_other_kinds(asked: Resources, gpus: int | None) -> list[Requirement]:
    return [each for group in asked.groups for each in group if not is_gpu(each.kind, gpus)]


def _of_gpus(asked: Resources) -> list[Requirement]:
    return [each for group in asked.groups for each in group if is_gpu(each.kind) and each.kind not in asked.other_ids]


def wants_gpus(asked: Resources) -> bool:
    return bool(asked.groups and _of_gpus(asked))


def _serves(wanted: Requirement, ordinal: int, device: Device, pool: Pool | None) -> bool:
    if pool is not None and pool.get(wanted.kind, {}).get(str(ordinal), 0) < wanted.slots:
        return False
    return not platforms.owner_of_arch(wanted.kind) or device.processor == platforms.processor(wanted.kind)


def demand(asked: Resources, devices: Mapping[int, Device], slots_per_gpu: int, pool: Pool | None) -> Demand:
    """Each requirement gets a device of its own. Only where there are too few do they share, as slots allow."""
    wanted = _of_gpus(asked)
    if not wanted:
        return Demand()
    among = tuple(n for n, device in devices.items() if all(_serves(each, n, device, pool) for each in wanted))
    count = min(len(wanted), len(among))
    load = max((sum(each.slots for each in wanted[first::count]) for first in range(count)), default=0)
    # It is placed again once the resource file has been written, which may show that its groups fit on fewer devices.
    capacity = max(load, slots_per_gpu) if asked.awaits_pool else slots_per_gpu
    if pool is not None and among:
        capacity = min(pool[each.kind][str(ordinal)] for each in wanted for ordinal in among)
    if not count or (count < len(wanted) and load > capacity):
        kinds = " and ".join(dict.fromkeys(each.kind for each in wanted))
        raise InsufficientError(f"its resource groups ask for {len(wanted)} of '{kinds}', and the run has {count}")
    return Demand(count, among, math.ceil(load * slots_per_gpu / capacity))


def other_ids(asked: Resources, pool: Pool | None, gpus: int | None) -> dict[str, tuple[str, ...]]:
    """A kind that is no GPU is held whole, as a lock, so any of its ids will do."""
    wanted, ids = of_other_kinds(asked, gpus), {}
    for kind, count in Counter(each.kind for each in wanted).items():
        if pool is None:
            ids[kind] = tuple(map(str, range(count)))
            continue
        free, chosen = dict(pool.get(kind, {})), []
        for slots in (each.slots for each in wanted if each.kind == kind):
            roomiest = max(free, key=free.__getitem__, default="")
            if free.get(roomiest, 0) < slots:
                raise InsufficientError(f"its resource groups ask for more of '{kind}' than the resource file has")
            free[roomiest] -= slots
            chosen.append(roomiest)
        ids[kind] = tuple(chosen)
    return ids
