"""The probes of a run: those that cases ask for, those that confirm a mask, and readings of health."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import structs

from hitrun.errors import MachineError
from hitrun.kinds import Kind
from hitrun.machine.health import Inquiry
from hitrun.machine.machine import Devices, Machine
from hitrun.machine.probe import Probe, probe_timeout
from hitrun.plan.cases import Case
from hitrun.platforms import sysfs
from hitrun.platforms.health import Address, Examined, LostCards
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Body

Announce = Callable[[Case, Sequence[str], dict[str, str]], None]


def _identities(inventory: Inventory) -> list[str]:
    return [device.identity for device in inventory.devices]


def _disobeyed(variables: dict[str, str], seen: Inventory) -> MachineError:
    masks = " ".join(f"{name}={value}" for name, value in variables.items())
    actual = ", ".join(device.pci for device in seen.devices) or "no device"
    return MachineError(f"the runtime does not keep to {masks}: it shows {actual}", Kind.MASK_IGNORED)


class Probes:
    def __init__(self, machine: Machine, devices: Devices, announce: Announce) -> None:
        self._machine = machine
        self._devices = devices
        self._announce = announce
        self._started: dict[object, Probe] = {}
        self._confirmed: set[int] = set()  # Devices that the runtime is known to show under hitrun's name for them.
        self.health = HealthChecks(machine, devices)

    def read_health_first(self, cases: Iterable[Case]) -> None:
        """Before any program starts, so that a device check sees the devices as the run found them."""
        for case in cases:
            body = case.body
            if body.expect.health and case.runs and not (body.holds_devices or body.call or case.test.fixtures):
                self.health.read_first(case)

    async def visible_to(self, case: Case, environment: dict[str, str], earlier_tries: int) -> Inventory:
        """Cases with one environment share one probe, but a retry or a repeat asks the runtime again."""
        body, repeat = case.body, case.id.repeat
        if case.mask is None and not (body.run or body.env or body.inherit_env or earlier_tries or repeat > 1):
            return self._devices.inventory
        return await self._probe(case, environment, body.timeout, (earlier_tries, repeat))

    async def confirm(self, case: Case, held: Sequence[int]) -> None:
        """A program cannot tell which devices it was meant to get, so the first use of each is checked for it."""
        if not self._devices.inventory.devices:
            return
        if case.mask is not None:
            await self._confirm_mask(case, case.mask, held)
        elif not self._confirmed.issuperset(held):
            await self._confirm_lease(case, case.id.devices or held)

    async def _confirm_lease(self, case: Case, held: Sequence[int]) -> None:
        if variables := self._devices.space.showing(held):
            seen = await self._visible_under(case, variables)
            if _identities(seen) != _identities(self._devices.inventory.narrowed(list(held))):
                raise _disobeyed(variables, seen)
            if len(held) < len(self._devices.inventory.devices) or len(held) == 1:
                self._confirmed.update(held)

    async def _confirm_mask(self, case: Case, variables: dict[str, str], held: Sequence[int]) -> None:
        """Where a mask's meaning is the runtime's to decide, it must at least keep to the devices that are held."""
        body, inventory, space = case.body, self._devices.inventory, self._devices.space
        if not (body.run or body.call) or body.expect.devices is not None or not variables:
            return  # What it sees is what the case itself checks.
        seen = await self._visible_under(case, variables)
        meant = space.meant_by(space.by_variable(body.mask or {}))
        if meant is None or space.for_environment(body.env) is not space:
            allowed = inventory.narrowed(list(held)) if body.run else inventory
            is_obeyed = set(_identities(seen)) <= set(_identities(allowed))
        else:
            is_obeyed = _identities(seen) == _identities(inventory.narrowed(meant))
        if not is_obeyed:
            raise _disobeyed(variables, seen)

    async def _visible_under(self, case: Case, variables: dict[str, str]) -> Inventory:
        environment, _ = self._machine.environments.make(Body(), (), variables)
        return await self._probe(case, environment, probe_timeout(case.body.timeout), ())

    async def _probe(self, case: Case, environment: dict[str, str], timeout: float, occasion: object) -> Inventory:
        key = (frozenset(environment.items()), timeout, occasion)
        if key not in self._started:
            command = self._machine.probe_command
            self._announce(case, command, environment)
            self._started[key] = Probe.start(self._machine.supervisor, command, environment, timeout)
        probe = self._started[key]
        await probe.process
        return probe.inventory()


class HealthChecks:
    def __init__(self, machine: Machine, devices: Devices) -> None:
        self._machine = machine
        self._devices = tuple(map(Address.of, devices.inventory.devices))
        self._has_all_named = devices.has_all_named
        self._is_masked = not devices.space.whole_machine
        self._shared: dict[object, Inquiry] = {}

    def read_first(self, case: Case) -> None:
        """Takes the reading that this device check will get, and waits for it."""
        if process := self._inquiry("read", case, self._devices, 0).process:
            self._machine.supervisor.wait_for(process)

    async def lost_from_run(self) -> LostCards:
        """The cards that the run should have had. The driver is asked only if the PCI bus lists more cards."""
        backend, supervisor = self._machine.backend, self._machine.supervisor
        if self._has_all_named or not (self._devices and (backend.simulated or sysfs.lists_more_cards(self._devices))):
            return LostCards()
        inquiry = Inquiry(backend, supervisor, "own lost", self._devices, None, is_masked=self._is_masked)
        if inquiry.process:
            await inquiry.process
            if inquiry.process.cut_short:
                return LostCards()
        return inquiry.lost()

    async def examine(self, case: Case, seen: Inventory, earlier_tries: int) -> Examined:
        expect, visible = case.body.expect, tuple(map(Address.of, seen.devices))
        readings = self._inquiry("read", case, visible, earlier_tries) if expect.health else None
        asks_for_lost = expect.asks_for_lost_cards(len(visible))
        cards = self._inquiry("lost", case, self._devices, earlier_tries) if asks_for_lost else None
        for inquiry in (readings, cards):
            if inquiry and inquiry.process:
                await inquiry.process
        health = {device: readings.health(device) for device in visible} if readings else {}
        return Examined(**structs.asdict(seen), health=health, lost=cards.lost() if cards else None)

    def _inquiry(
        self, task: Literal["read", "lost"], case: Case, devices: tuple[Address, ...], earlier_tries: int
    ) -> Inquiry:
        """Device checks share one. A program, a retry, a repeat and the user of a fixture each need a newer one."""
        body, machine = case.body, self._machine

        def start(devices: tuple[Address, ...]) -> Inquiry:
            return Inquiry(machine.backend, machine.supervisor, task, devices, body.timeout, is_masked=self._is_masked)

        if body.run or body.call or case.test.fixtures or earlier_tries or not set(devices) <= set(self._devices):
            return start(devices)
        key = (task, body.timeout, max(case.id.repeat, 1))
        if key not in self._shared:
            self._shared[key] = start(self._devices)
        return self._shared[key]
