"""Which vendor's GPU driver is on this machine, and whether it has a GPU at all."""

from __future__ import annotations

import glob
import os

from hitrun.errors import UsageError
from hitrun.platforms import BY_NAME, sysfs

SIM_HINT = "To run without a GPU, simulate one: --sim mi300x:4 or --sim h200"
_GPU_VENDORS = (0x1002, 0x10DE)  # AMD and NVIDIA. A server's own display chip is no GPU for tests.
_GPU_CLASSES = (0x03, 0x12)  # Display controllers, and processing accelerators.


def platforms_with_driver() -> list[str]:
    return [name for name, platform in BY_NAME.items() if platform.has_driver()]


def detect_platform() -> str | None:
    found = platforms_with_driver()
    if len(found) > 1:
        raise UsageError("this machine has both AMD's and NVIDIA's driver; choose with --platform amd or nvidia")
    return found[0] if found else None


def gpus_on_bus() -> list[str]:
    """Their PCI addresses. The bus lists a GPU even when its driver is missing or broken."""
    return [
        os.path.basename(card)
        for card in sorted(glob.glob(glob.escape(sysfs.rooted("/sys/bus/pci/devices")) + "/*"))
        if sysfs.number_or_none(f"{card}/vendor", 16) in _GPU_VENDORS
        and (sysfs.number_or_none(f"{card}/class", 16) or 0) >> 16 in _GPU_CLASSES
    ]


def in_ci() -> bool:
    return "CI" in os.environ or "JENKINS_URL" in os.environ
