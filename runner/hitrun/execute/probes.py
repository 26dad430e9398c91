"""The probes of a run: those that cases ask for, and those that confirm a mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hitrun.errors import MachineError
from hitrun.machine.machine import Devices, Machine
from hitrun.machine.probe import Probe, probe_timeout
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Body

Announce = Callable[[Case, Sequence[str], dict[str, str]], None]


class Probes:
    def __init__(self, machine: Machine, devices: Devices, announce: Announce) -> None:
        self._machine = machine
        self._devices = devices
        self._announce = announce
        self._started: dict[object, Probe] = {}
        self._confirmed: set[int] = set()  # Devices that the runtime is known to show under hitrun's name for them.

    async def visible_to(self, case: Case, environment: dict[str, str], earlier_tries: int) -> Inventory:
        """Cases with one environment share one probe, but a retry or a repeat asks the runtime again."""
        body, repeat = case.body, case.id.repeat
        if case.mask is None and not (body.run or body.env or body.inherit_env or earlier_tries or repeat > 1):
            return self._devices.inventory
        return await self._probe(case, environment, body.timeout, (earlier_tries, repeat))

    async def confirm(self, case: Case, held: Sequence[int]) -> None:
        """A program cannot tell which devices it was meant to get, so the first use of each is checked for it."""
        if case.mask is not None or self._confirmed.issuperset(held):
            return
        held = case.id.devices or held
        devices = self._devices.inventory.devices
        if visibility := self._devices.space.showing(held):
            environment, _ = self._machine.environments.make(Body(), (), visibility)
            seen = await self._probe(case, environment, probe_timeout(case.body.timeout), ())
            if [device.identity for device in seen.devices] != [devices[each].identity for each in held]:
                ((name, value),) = visibility.items()
                actual = ", ".join(device.pci for device in seen.devices) or "no device"
                raise MachineError(f"the runtime does not keep to {name}={value}: it shows {actual}")
            if len(held) < len(devices) or len(held) == 1:
                self._confirmed.update(held)

    async def _probe(self, case: Case, environment: dict[str, str], timeout: float, occasion: object) -> Inventory:
        key = (frozenset(environment.items()), timeout, occasion)
        if key not in self._started:
            command = self._machine.probe_command
            self._announce(case, command, environment)
            self._started[key] = Probe.start(self._machine.supervisor, command, environment, timeout)
        probe = self._started[key]
        await probe.process
        return probe.inventory()
