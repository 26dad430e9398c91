"""The slots of a run's GPUs: how many there are, and how many of them a case takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from hitrun.model.options import AUTO_SLOTS, ExecutionOptions, cpu_count
from hitrun.plan.cases import EVERYTHING, Demand
from hitrun.platforms.inventory import Device, Inventory

# An AMD card is reported to oversubscribe its scheduler past about 8 processes, and hitrun has not met one.
_MOST = {"nvidia": 16, "amd": 4}
_MOST_UNDER_SANITIZER = 8  # compute-sanitizer allows 10 connections.
_LEAST_MEMORY_OF_A_SLOT = 2 << 30  # A context alone takes about a quarter of that.
_USABLE = 0.95  # Of a card's memory. The driver keeps some.


def memory_of(device: Device) -> int:
    return int(device.properties.get("totalGlobalMem", 0))


class Slots(Struct, frozen=True):
    count: int = 1  # Of each device.
    is_auto: bool = False
    devices: Sequence[Device] = ()

    def smallest_memory(self, demand: Demand) -> int:
        return min((memory_of(self.devices[each]) for each in demand.among), default=0)

    def among_those_with(self, demand: Demand, size: int) -> Demand:
        among = tuple(each for each in demand.among if not 0 < memory_of(self.devices[each]) < size)
        return structs.replace(demand, among=among)

    def for_memory(self, demand: Demand, size: int) -> int:
        """How many slots set so many bytes aside on any of these devices."""
        if not (memory := self.smallest_memory(demand)):
            return EVERYTHING
        return min(self.count, math.ceil(size * self.count / (memory * _USABLE)))

    def usual_share(self, sizes: Iterable[int]) -> float:
        """How much of a slot's share the largest of these sizes takes, among those that fit in one. In eighths."""
        share = min(map(memory_of, self.devices), default=0) * _USABLE / self.count
        largest = max((size for size in sizes if 0 < size <= share), default=0)
        return math.ceil(8 * largest / share) / 8 if largest else 1.0


def choose_slots(options: ExecutionOptions, inventory: Inventory, *, holds_all: bool = False) -> Slots:
    """Under `auto` the count is only a ceiling. Batches start as many processes as their work pays for.

    `holds_all` says that each process takes a slot of every device.
    """
    devices = inventory.devices
    if not devices or any(device.is_exclusive for device in devices):
        return Slots(1, False, devices)
    if options.slots != AUTO_SLOTS:
        return Slots(options.slots, False, devices)
    limits = [
        max(2, math.ceil((options.jobs or cpu_count()) / (1 if holds_all else len(devices)))),
        *(max(1, memory_of(device) // _LEAST_MEMORY_OF_A_SLOT) for device in devices if memory_of(device)),
        _MOST[inventory.platform],
    ]
    if options.sanitize:
        limits.append(max(1, _MOST_UNDER_SANITIZER // len(devices)))
    return Slots(min(limits), True, devices)
