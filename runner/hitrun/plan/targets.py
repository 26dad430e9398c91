"""Which targets are worth building for a machine, and whether a run needs a device at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from hitrun.plan import requirements
from hitrun.platforms import processors_for
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Requires, Target, Test, with_needs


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


def _asks_about_devices(requires: Requires) -> bool:
    return requires != Requires(programs=requires.programs)


def _target_needs_device(target: Target) -> bool:
    recipe = target.recipe
    calls_runtime = recipe.host_only or recipe.compiler in ("hipcc", "nvcc")
    is_for_gpus = not target.tools <= {"cc", "cxx"} if recipe.command else calls_runtime
    return is_for_gpus or _asks_about_devices(recipe.requires)


def _test_needs_device(test: Test) -> bool:
    body = test.body
    if body.gpus != 0 or body.each or body.mask is not None or body.probes or test.uses_device_count:
        return True
    if any(fixture.gpus for fixture in test.fixtures):
        return True
    rules = [rule.settings for rule in body.cases]
    required = [body.requires, *(rule["requires"] for rule in rules if "requires" in rule)]
    return any(rule.get("gpus") for rule in rules) or any(map(_asks_about_devices, required))


def needs_a_device(tests: Iterable[Test], extra_targets: Iterable[Target]) -> bool:
    """What asks about the devices, or is built for them, needs one too: without it there would be only a skip."""
    running = [test for test in tests if not test.skip]
    targets = [*(need for test in running for need in test.needs), *(each for each in extra_targets if not each.skip)]
    return any(map(_test_needs_device, running)) or any(map(_target_needs_device, with_needs(targets)))
