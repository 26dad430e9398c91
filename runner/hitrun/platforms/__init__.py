"""All that differs by vendor: attributes, errors, masks, compilers and the inventory. Starts no process."""

from hitrun.platforms.amd import Amd
from hitrun.platforms.base import Platform
from hitrun.platforms.nvidia import Nvidia

BY_NAME: dict[str, Platform] = {platform.name: platform for platform in (Amd(), Nvidia())}


def label(name: str, *, simulated: bool) -> str:
    """Such as `amd` or `sim-amd`. It names the build folder and starts each JUnit class."""
    return f"sim-{name}" if simulated else name


def owner_of_arch(arch: str) -> Platform | None:
    return next((platform for platform in BY_NAME.values() if platform.is_arch(arch)), None)


def processor(arch: str) -> str:
    """`sm_90a` and `gfx942:xnack-` name features of the processors `sm_90` and `gfx942`."""
    owner = owner_of_arch(arch)
    return owner.processor(arch) if owner else arch


def processors_for(arch: str) -> list[str]:
    """The processors that run code which was built for this architecture."""
    owner = owner_of_arch(arch)
    return owner.processors_for(arch) if owner else [arch]
