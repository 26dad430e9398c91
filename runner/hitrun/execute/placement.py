"""Which of its fit devices a try may take: those that `--pin-devices` names, and after a failure, others."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Sequence

from msgspec import structs

from hitrun.errors import MachineError
from hitrun.model.events import Emit, Notice
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Demand
from hitrun.platforms.inventory import Device


def model_of(device: Device) -> Hashable:
    """Equal for devices on which a program should do the same. Their memory differs by a few retired pages."""
    memory = round(int(device.properties.get("totalGlobalMem", 0)) / (1 << 30))
    return device.name, device.arch, device.properties.get("multiProcessorCount"), memory


def _answers_to(ordinal: int, device: Device) -> tuple[str, ...]:
    return device.pci.lower(), device.uuid.lower(), str(ordinal)


def find_pinned(names: Sequence[str], devices: Sequence[Device], emit: Emit) -> set[int]:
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


def for_retry(
    demand: Demand, failed: Sequence[CaseResult], in_use: Collection[int], devices: Sequence[Device], *, stays: bool
) -> Demand:
    """On devices that it has not failed on, or else not where it failed last. One that `stays` moves only if it must.

    Never on another model, or a fault on one architecture would pass for a flaky test. So there may be too few.
    """
    last = failed[-1].held
    if not last:
        return demand
    models = {model_of(devices[ordinal]) for ordinal in last}
    if len(models) > 1:
        return structs.replace(demand, among=last)
    alike = tuple(each for each in demand.among if each in in_use and model_of(devices[each]) in models)
    demand = structs.replace(demand, among=alike)
    if stays:
        return within(demand, last)
    avoided = [{ordinal for each in failed for ordinal in each.held}, set(last), {last[-len(failed) % len(last)]}]
    return within(demand, *(set(alike) - others for others in avoided))
