"""The visibility variables, and the entries of their masks."""

from __future__ import annotations

import re

from hitrun.kinds import Kind
from hitrun.platforms.inventory import Device

ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
ORDINAL = re.compile(r"0|[1-9][0-9]{0,8}")


class UnsafeMaskError(Exception):
    """The mask cannot be confined to the run's devices and still mean what it says."""

    def __init__(self, message: str, kind: Kind = Kind.OTHER) -> None:
        super().__init__(message)
        self.kind = kind


def is_uuid(entry: str) -> bool:
    return entry.strip().upper().startswith(("GPU-", "MIG-"))


def entries(mask: str) -> list[str]:
    return [entry.strip() for entry in mask.split(",")]


def uuid_of(device: Device) -> str:
    if not device.has_uuid:
        raise UnsafeMaskError(f"the device at {device.pci} has no UUID to name it by")
    return device.uuid
