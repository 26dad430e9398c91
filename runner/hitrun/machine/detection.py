"""Which vendor's GPU driver is on this machine."""

from __future__ import annotations

import os

from hitrun.errors import UsageError
from hitrun.platforms import BY_NAME

SIM_HINT = "To run without a GPU, simulate one: --sim mi300x:4 or --sim h200"


def platforms_with_driver() -> list[str]:
    return [name for name, platform in BY_NAME.items() if platform.has_driver()]


def detect_platform() -> str | None:
    found = platforms_with_driver()
    if len(found) > 1:
        raise UsageError("this machine has both AMD's and NVIDIA's driver; choose with --platform amd or nvidia")
    return found[0] if found else None


def in_ci() -> bool:
    return "CI" in os.environ or "JENKINS_URL" in os.environ
