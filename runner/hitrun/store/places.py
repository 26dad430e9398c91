"""The physical devices behind a result. Ordinals, and so the ids under `each`, change with the mask."""

from __future__ import annotations

import re
from typing import NamedTuple

from hitrun.model.results import CaseResult, Host, RunInfo, UsedDevice, used_devices

_DEVICES = re.compile(r"\[device=(\d+)\]|\[src=(\d+),dst=(\d+)\]")


class Place(NamedTuple):
    """A device, named alike in every part of a merged run. Partitions of a card may differ only in `ordinal`."""

    host: str
    address: str  # In lower case.
    ordinal: int | None  # In the host's inventory, which a merge renumbers. None if the inventory lacks the device.


def places_of(attempt: CaseResult, run: RunInfo, ordinals: tuple[int, ...] = ()) -> list[Place]:
    """Where a result or one of its tries ran, or else the devices that it is about. Or those of these `ordinals`."""
    host = next((each for each in run.hosts if attempt.host in ("", each.name)), Host(attempt.host))
    listed = [device.identity for device in host.inventory.devices] if host.inventory else []
    found = []
    own = () if ordinals else attempt.devices
    for device in own or devices_of(attempt, ordinals or attempt.held, run):
        alike = [ordinal for ordinal, each in enumerate(listed) if each == identity(device.uuid, device.pci)]
        ordinal = device.ordinal if device.ordinal in alike else next(iter(alike), None)
        found.append(Place(host.name, device.pci.lower(), ordinal))
    return found


def named_ordinals(case: CaseResult) -> tuple[int, ...]:
    """The device or pair in the id of a case under `each`."""
    found = _DEVICES.match(case.id, len(case.test_id))
    return tuple(int(each) for each in found.groups() if each) if found else ()


def without_devices(case_id: str, case: CaseResult) -> str:
    """`case_id` is that of a case under `each`, or of its program."""
    return case.test_id + _DEVICES.sub("", case_id.removeprefix(case.test_id), count=1)


def devices_of(case: CaseResult, ordinals: tuple[int, ...], run: RunInfo) -> tuple[UsedDevice, ...]:
    """Empty if the run does not tell. What the case itself says comes first, as a merge has one inventory a host."""
    own = {device.ordinal: device for device in case.devices}
    if own.keys() >= set(ordinals):
        return tuple(own[each] for each in ordinals)
    inventory = next((host.inventory for host in run.hosts if case.host in ("", host.name)), None)
    return used_devices(inventory, ordinals) if inventory and max(ordinals) < len(inventory.devices) else ()


def identities(case: CaseResult, ordinals: tuple[int, ...], run: RunInfo) -> tuple[str, ...]:
    return tuple(identity(device.uuid, device.pci) for device in devices_of(case, ordinals, run))


def identity(uuid: str, pci: str) -> str:
    return f"{uuid} at {pci.lower()}"
