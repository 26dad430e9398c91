"""Which of its fit devices a job may take: those that `--pin-devices` or a resource file names."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

from msgspec import structs

from hitrun.errors import MachineError
from hitrun.model.events import Emit, Notice
from hitrun.plan.cases import Demand
from hitrun.plan.declared import Pool
from hitrun.plan.planner import Planner
from hitrun.platforms.inventory import Device
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.scheduler import Scheduler
from hitrun.spec.models import Test


def _answers_to(ordinal: int, device: Device) -> tuple[str, ...]:
    return device.pci.lower(), device.uuid.lower(), str(ordinal)


def _find_pinned(names: Sequence[str], devices: Sequence[Device], emit: Emit) -> set[int]:
    pinned: set[int] = set()
    for name in names:
        found = {ordinal for ordinal, device in enumerate(devices) if name.lower() in _answers_to(ordinal, device)}
        if not found:
            has = ", ".join(dict.fromkeys(device.pci for device in devices)) or "none"
            lack = f"--pin-devices: the run has no device '{name}'; it has {has}"
            if "SLURM_JOB_ID" not in os.environ:
                raise MachineError(lack)
            emit(Notice(f"{lack}. Slurm gave this job other devices, so tests take those", lasting=True))
        pinned |= found
    return pinned


def within(demand: Demand, *choices: Collection[int]) -> Demand:
    """Narrowed to the first of the choices that is enough for it."""
    for choice in choices:
        among = tuple(device for device in demand.among if device in choice)
        if len(among) >= demand.count:
            return structs.replace(demand, among=among)
    return demand


class Pins(Policy):
    """`--pin-devices`."""

    def __init__(self, scheduler: Scheduler, names: Sequence[str], devices: Sequence[Device]) -> None:
        self._scheduler = scheduler
        self.pinned = _find_pinned(names, devices, scheduler.emit)
        self._unpinned: set[Test] = set()

    def narrow(self, job: Job, demand: Demand) -> Demand:
        if not self.pinned:
            return demand
        demand, test = within(demand, self.pinned.intersection(self._scheduler.queue.devices)), job.case.test
        if demand.count < len(demand.among) and not self.pinned.issuperset(demand.among) and test not in self._unpinned:
            self._unpinned.add(test)
            notice = f"--pin-devices names too few devices that fit {test.id}, so it takes any"
            self._scheduler.emit(Notice(notice, lasting=True))
        return demand


class ResourceFiles(Policy):
    """Once a case has written a resource file, the cases with resource groups are placed by that file."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._pools: dict[Test, Pool] = {}

    def note(self, entry: Entry) -> None:
        if entry.case.resources.pool_file and entry.last.outcome == "passed" and entry.last.pool is not None:
            self._pools[entry.case.test] = entry.last.pool

    def takes(self, entry: Entry) -> bool:
        if entry.case.resources.groups and entry.case.test in self._pools:
            entry.case = self._planner.placed(entry.case, self._pools[entry.case.test])
        return False
