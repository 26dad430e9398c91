"""Which targets are worth building for a machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from hitrun.plan import requirements
from hitrun.plan.cases import Case
from hitrun.plan.inner import with_settings
from hitrun.platforms import processors_for
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Body, Requires, Target, with_needs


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


def _texts_of(body: Body) -> list[str | None]:
    texts = [
        *body.env.values(),
        *(each.path for each in (body.cwd, body.stdin, body.ctest) if each),
        body.setup,
        body.call,
    ]
    for command in filter(None, (body.run, body.wrap)):
        texts += [*command.words, os.path.normpath(os.path.join(command.folder, command.words[0]))]
    return texts


def names_build_folder(case: Case, build_dir: str) -> bool:
    """Then it may use any target without saying so, and has to wait for them all."""
    bodies = [case.body, *(step.body for fixture in case.test.fixtures for step in fixture.steps.values())]
    bodies += (with_settings(case.body, rule) for rule in case.body.cases)
    return any(build_dir in text for body in bodies for text in _texts_of(body) if text)


def buildable(targets: Iterable[Target], is_met: Callable[[Requires], bool]) -> list[Target]:
    return [
        target
        for target in targets
        if not target.skip and all(is_met(each.recipe.requires) for each in with_needs([target]))
    ]
