"""Which targets are worth building for a machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from hitrun.plan import requirements
from hitrun.platforms import processors_for
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Requires, Target, with_needs


def met_by_devices(requires: Requires, inventory: Inventory, *, simulated: bool) -> bool:
    if inventory.devices and all(requirements.lacks_on_device(requires, device) for device in inventory.devices):
        return False
    return not requirements.lacks_on_machine(requires, inventory, simulated=simulated)


def may_be_met(requires: Requires, arches: Sequence[str], *, simulated: bool) -> bool:
    """With no devices to ask, only the architectures that are built for say anything of the machine."""
    if simulated:
        return not requires.hardware
    if not (requires.arch and arches):
        return True
    # Features after a colon are settings of a device, which only the run can read.
    wanted = [each.partition(":")[0] for each in requires.arch]
    served = [processor for arch in arches for processor in processors_for(arch)]
    return any(requirements.arch_is_among(arch, wanted) for arch in (*arches, *served))


def buildable(targets: Iterable[Target], is_met: Callable[[Requires], bool]) -> list[Target]:
    return [
        target
        for target in targets
        if not target.skip and all(is_met(each.recipe.requires) for each in with_needs([target]))
    ]
