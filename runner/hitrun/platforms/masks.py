"""The visibility variables, and how to set them without reaching outside the run's devices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hitrun.platforms.inventory import Device

ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
VARIABLES = {"hip": HIP, "rocr": ROCR, "cuda": CUDA}
# OpenCL's is listed too: HIP ignores it, but users set it in the belief that it works.
VISIBILITY_VARIABLES = (ROCR, HIP, CUDA, "GPU_DEVICE_ORDINAL")
OWN = {"amd": HIP, "nvidia": CUDA}
# The variable that counts physical devices. hitrun confines tests with it, so a program that
# changes HIP's mask for itself still stays inside.
OUTERMOST = {"amd": ROCR, "nvidia": CUDA}

_ORDINAL = re.compile(r"0|[1-9][0-9]{0,8}")
_NAMES_NO_DEVICE = re.compile(r"-[1-9][0-9]{0,8}|[A-Za-z ]*")
_PAST_EVERY_MACHINE = 1000


class UnsafeMaskError(Exception):
    """The mask cannot be confined to the run's devices and still mean what it says."""


def in_force(platform: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The mask variables that this platform's runtime obeys, outermost first."""
    inner = HIP if platform == "amd" and HIP in environment else CUDA
    names = (ROCR, inner) if platform == "amd" else (inner,)
    return {name: environment[name] for name in names if name in environment}


def _is_uuid(entry: str) -> bool:
    return entry.strip().upper().startswith(("GPU-", "MIG-"))


def _entries(mask: str) -> list[str]:
    return [entry.strip() for entry in mask.split(",")]


def _uuid_of(device: Device) -> str:
    if not device.has_uuid:
        raise UnsafeMaskError(f"the device at {device.pci} has no UUID to name it by")
    return device.uuid


def _nvidia_names(mask: str, devices: Sequence[Device]) -> list[str]:
    entries = _entries(mask)[: len(devices)]
    if len(entries) == len(devices) and len({_is_uuid(entry) for entry in entries}) == 1:
        return entries
    return [_uuid_of(device) for device in devices]


def _amd_names(masks: Mapping[str, str], devices: Sequence[Device]) -> list[str]:
    inner = masks.get(HIP, masks.get(CUDA))
    positions = [str(index) for index in range(len(devices))]
    if inner is not None:
        positions = list(dict.fromkeys(inner.strip('"').split(",")))[: len(devices)]
    outer = _entries(masks[ROCR]) if ROCR in masks else None
    # Each entry gave a device, so as many entries as devices line up with them, unless UUIDs hide a duplicate.
    plain = len(positions) == len(devices) and all(_ORDINAL.fullmatch(position) for position in positions)
    if not plain or (outer is not None and any(int(position) >= len(outer) for position in positions)):
        return [_uuid_of(device) for device in devices]
    return positions if outer is None else [outer[int(position)] for position in positions]


class DeviceSpace(Struct, frozen=True):
    """The run's devices, each with the name that the outermost variable knows it by."""

    platform: str
    names: tuple[str, ...]
    uuids: tuple[str, ...]
    whole_machine: bool

    @classmethod
    def inherited(cls, platform: str, environment: Mapping[str, str], devices: Sequence[Device]) -> DeviceSpace:
        """`devices` are those that the runtime shows under this environment."""
        masks = in_force(platform, environment)
        if not masks:
            names = [str(index) for index in range(len(devices))]
        elif platform == "amd":
            names = _amd_names(masks, devices)
        else:
            names = _nvidia_names(masks[CUDA], devices)
        return cls(platform, tuple(names), tuple(device.uuid for device in devices), not masks)

    def narrowed(self, ordinals: Sequence[int]) -> DeviceSpace:
        whole = self.whole_machine and list(ordinals) == list(range(len(self.names)))
        names = tuple(self.names[ordinal] for ordinal in ordinals)
        return DeviceSpace(self.platform, names, tuple(self.uuids[ordinal] for ordinal in ordinals), whole)

    def by_uuid(self) -> DeviceSpace:
        """For a test that changes CUDA_DEVICE_ORDER, under which the same ordinals are other devices."""
        names = tuple(name if _is_uuid(name) else uuid for name, uuid in zip(self.names, self.uuids, strict=True))
        return DeviceSpace(self.platform, names, self.uuids, self.whole_machine)

    def showing(self, ordinals: Sequence[int] | None = None) -> dict[str, str]:
        """The variables under which a process sees these of the run's devices, or all of them."""
        everything = range(len(self.names))
        if ordinals is None:
            ordinals = everything
        if self.whole_machine and list(ordinals) == list(everything):
            return {}
        # Not an empty mask: before October 2022 HIP read that as "all".
        return {OUTERMOST[self.platform]: ",".join(self.names[ordinal] for ordinal in ordinals) or "-1"}

    def under(self, mask: Mapping[str, str]) -> dict[str, str]:
        """The variables for a spec's mask, whose ordinals count the run's devices."""
        outermost = OUTERMOST[self.platform]
        variables = self.showing() | dict(mask)
        if outermost in mask and not self.whole_machine:
            variables[outermost] = ",".join(map(self._rewrite, mask[outermost].split(",")))
        return variables

    def _rewrite(self, entry: str) -> str:
        if _ORDINAL.fullmatch(entry):
            ordinal = int(entry)
            return self.names[ordinal] if ordinal < len(self.names) else str(max(ordinal, _PAST_EVERY_MACHINE))
        if _NAMES_NO_DEVICE.fullmatch(entry) or (_is_uuid(entry) and entry in self.names):
            return entry
        if entry in self.uuids:
            return self.names[self.uuids.index(entry)]
        raise UnsafeMaskError(f"the run has only part of the machine, and the mask entry '{entry}' may reach outside")

    def reach(self, mask: Mapping[str, str]) -> set[int]:
        """The devices that a process might see under this mask; all of them where that takes a runtime to tell."""
        seen = list(range(len(self.names)))
        for value in in_force(self.platform, mask).values():
            entries = value.split(",")
            if not all(_ORDINAL.fullmatch(entry) for entry in entries):
                break
            seen = [seen[int(entry)] for entry in dict.fromkeys(entries) if int(entry) < len(seen)]
        return set(seen)
