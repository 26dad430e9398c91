"""Whether a machine meets a `requires`, and whether a quarantine reaches a case."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from hitrun.files import find_program
from hitrun.platforms import catalogue, owner_of_arch, processor
from hitrun.platforms.inventory import Device, Inventory, dotted
from hitrun.process import patterns
from hitrun.spec.matchers import Observed
from hitrun.spec.models import Requires, Suite


def observe_attribute(device: Device, name: str) -> Observed:
    in_headers = name in device.attributes or name in device.refused
    return Observed(device.attributes.get(name), device, in_headers, "saturates" in catalogue.attributes()[name].traits)


def observe_property(device: Device, name: str) -> Observed:
    value = device.read_property(name)
    return Observed(value, device, value is not None)


def arch_is_among(arch: str, patterns: Sequence[str]) -> bool:
    owner = owner_of_arch(arch)
    for pattern in map(str.lower, patterns):
        if fnmatchcase(arch, pattern) or fnmatchcase(processor(arch), pattern):
            return True
        if owner and owner.meets(arch, pattern):
            return True
    return False


def lacks_on_host(requires: Requires, *, simulated: bool) -> str:
    if requires.hardware and simulated:
        return "needs real hardware"
    return next((f"needs {name} on PATH" for name in requires.programs if not find_program(name)), "")


def lacks_on_machine(requires: Requires, inventory: Inventory, *, simulated: bool) -> str:
    if requires.platform and inventory.platform not in requires.platform:
        return f"needs {' or '.join(requires.platform)}"
    if len(inventory.devices) < requires.devices:
        return too_few(requires.devices, len(inventory.devices))
    if requires.runtime and not requires.runtime.holds(inventory.runtime):
        return f"needs runtime {requires.runtime.text}, and this is {dotted(inventory.runtime)}"
    return lacks_on_host(requires, simulated=simulated)


def too_few(needed: int, count: int) -> str:
    return f"needs {needed} devices, and the run has {count}"


def lacks_on_device(requires: Requires, device: Device) -> str:
    if requires.arch and not arch_is_among(device.arch, requires.arch):
        return f"needs architecture {' or '.join(requires.arch)}, and this is {device.processor}"
    for wanted, observe in ((requires.attributes, observe_attribute), (requires.properties, observe_property)):
        for name, matcher in wanted.items():
            observed = observe(device, name)
            if not matcher.holds(observed):
                actual = "unsupported" if observed.value is None else repr(observed.value)
                return f"needs {name} {matcher.describe(device)}, and it is {actual}"
    return ""


def quarantine(suite: Suite, ids: Sequence[str], platform: str, arches: Sequence[str]) -> str:
    """The reason to skip a case with one of these ids, if there is one."""
    for entry in suite.quarantine:
        is_on_platform = not entry.platform or platform in entry.platform
        is_on_arch = not entry.arch or any(arch_is_among(arch, entry.arch) for arch in arches)
        if is_on_platform and is_on_arch and any(patterns.is_found(entry.match.name, each) for each in ids):
            return f"quarantined: {entry.reason}"
    return ""
