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


def elsewhere(
    demand: Demand, failed: Sequence[CaseResult], in_use: Collection[int], devices: Sequence[Device]
) -> Demand:
    """On devices that it has not failed on, or else not where it failed last.

    Those of the same model come first, or a fault on one architecture would pass for a flaky test.
    """
    last = failed[-1].held
    if not last:
        return demand
    models = {model_of(device) for ordinal, device in enumerate(devices) if ordinal in last}
    alike = {ordinal for ordinal, device in enumerate(devices) if ordinal in in_use and model_of(device) in models}
    avoided = [{ordinal for each in failed for ordinal in each.held}, set(last), {last[-len(failed) % len(last)]}]
    return within(demand, *(some - others for some in (alike, set(in_use)) for others in avoided))
