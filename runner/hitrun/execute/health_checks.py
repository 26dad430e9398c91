"""The health readings that a run's cases ask for."""

from __future__ import annotations

from typing import Literal

from msgspec import structs

from hitrun.machine.health import Inquiry
from hitrun.machine.machine import Devices, Machine
from hitrun.plan.cases import Case
from hitrun.platforms.health import Address, Examined
from hitrun.platforms.inventory import Inventory


class HealthChecks:
    def __init__(self, machine: Machine, devices: Devices) -> None:
        self._machine = machine
        self._devices = tuple(map(Address.of, devices.inventory.devices))
        self._is_masked = not devices.space.whole_machine
        self._shared: dict[object, Inquiry] = {}

    def read_first(self, case: Case) -> None:
        """Takes the reading that this device check will get, and waits for it."""
        if process := self._inquiry("read", case, self._devices, 0).process:
            self._machine.supervisor.wait_for(process)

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
