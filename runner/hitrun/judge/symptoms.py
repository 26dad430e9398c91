"""What a device's health says about a failure on it. It never changes a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from hitrun.judge.health import shown_value
from hitrun.model.results import UsedDevice
from hitrun.platforms.health import Address, Health, Message, Sample, Xid
from hitrun.platforms.sysfs import pci_name
from hitrun.spec.matchers import HEALTH_NAMES

_HOT = 90
_BAD_UNLESS_0 = ("ecc_uncorrected", "bad_pages_pending", "throttled", "other_processes")
_ALWAYS_CHANGING = ("temperature", "memory_used")
_XID_DELAY = 0.2  # Seconds by which an event may follow the end of the process that it has killed.
_XIDS_SHOWN = 10
_XIDS_OF_PROGRAMS = (13, 31, 43)
_XID_MEANINGS = {
    13: "graphics engine exception",
    31: "memory page fault",
    43: "the GPU stopped processing",
    48: "double-bit ECC error",
    63: "a bad page or row is to be taken out of use",
    64: "a bad page or row could not be taken out of use",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    92: "high rate of single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    119: "the GPU's firmware did not answer",
}


def _is_bad(name: str, values: dict[str, int]) -> bool:
    if name == "pcie_width":
        return values[name] < values.get("pcie_max_width", 0)
    if name == "temperature":
        return values[name] >= _HOT
    return name in _BAD_UNLESS_0 and values[name] > 0


def _of_readings(before: Health, after: Health, names: Iterable[str] = HEALTH_NAMES) -> Iterator[str]:
    """Those that have changed or are bad."""
    if after.fault:
        yield after.fault
        return
    for name in names:
        old, new = before.values.get(name), after.values.get(name)
        if new is None:
            if old is not None and name != "other_processes":
                yield f"{name} can no longer be read: {after.why_not(name)}"
            continue
        value, most = shown_value(name, new), after.values.get("pcie_max_width")
        if name == "pcie_width" and most:
            value += f" of {most}"
        if old not in (None, new) and name not in _ALWAYS_CHANGING:
            yield f"{name} went from {shown_value(name, old or 0)} to {value}{after.detail(name)}"
        elif _is_bad(name, after.values):
            yield f"{name} is {value}{after.detail(name)}"


def _of_xid(number: int) -> str:
    if number in _XIDS_OF_PROGRAMS:
        return f"Xid {number} ({_XID_MEANINGS[number]}, mostly the program's fault)"
    return f"Xid {number} ({_XID_MEANINGS[number]})" if number in _XID_MEANINGS else f"Xid {number}"


def with_health(device: UsedDevice, before: Health, after: Health, xids: Sequence[int] = ()) -> UsedDevice:
    readings = list(_of_readings(before, after))
    # The test has ended, and an idle card may narrow its link.
    telling = _of_readings(before, after, [name for name in HEALTH_NAMES if name != "pcie_width"])
    of_card = [*(_of_xid(number) for number in xids if number not in _XIDS_OF_PROGRAMS), *telling]
    health = (*map(_of_xid, xids), *readings)
    return structs.replace(device, health=health, symptom=of_card[0] if of_card else "")


def _with_only_xids(device: UsedDevice, xids: Sequence[int], why_unread: str) -> UsedDevice:
    device = with_health(device, Health(), Health(), xids)
    return structs.replace(device, health=(*device.health, f"not read: {why_unread}"))


class History:
    """All that the watcher has said."""

    def __init__(self, said: Iterable[Message]) -> None:
        self._samples: dict[Address, list[Sample]] = {}
        self._xids: dict[str, list[Xid]] = {}
        for message in said:
            if isinstance(message, Sample):
                self._samples.setdefault(message.device, []).append(message)
            elif isinstance(message, Xid):
                self._xids.setdefault(message.card, []).append(message)

    def _xids_during(self, pci: str, began: float, ended: float) -> list[int]:
        during = (xid.number for xid in self._xids.get(pci_name(pci), ()) if began <= xid.time <= ended + _XID_DELAY)
        return list(dict.fromkeys(during))[:_XIDS_SHOWN]

    def with_health(self, device: UsedDevice, began: float, ended: float) -> UsedDevice:
        """It compares the last reading before the try, or else the run's first, with the first one after it."""
        samples = self._samples.get(Address(device.uuid, device.pci), [])
        xids = self._xids_during(device.pci, began, ended)
        after = next((each.health for each in samples if each.time >= ended), None)
        if not after:
            return _with_only_xids(device, xids, "the driver did not answer")
        if after.unread:
            return _with_only_xids(device, xids, after.unread)
        before = next((each.health for each in reversed(samples) if each.time <= began), samples[0].health)
        return with_health(device, before, after, xids)
