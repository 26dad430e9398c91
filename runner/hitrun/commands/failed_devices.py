"""Giving each failure of a run its devices, and what their health says."""

from __future__ import annotations

import time
from collections.abc import Iterator

from hitrun.judge import symptoms
from hitrun.machine.backend import Backend
from hitrun.machine.health import simulated_health
from hitrun.machine.watcher import Watcher
from hitrun.model.results import CaseResult, UsedDevice, used_devices
from hitrun.platforms.health import Address
from hitrun.platforms.inventory import Inventory


def _failed_tries(result: CaseResult) -> Iterator[CaseResult]:
    return (each for each in (*result.tries, result) if each.fails and (each.held or each.devices))


class FailedDevices:
    """The watcher's answers are added only at the end, so that a driver which hangs holds up no test."""

    def __init__(self, backend: Backend, inventory: Inventory, watcher: Watcher | None) -> None:
        self._backend = backend
        self._inventory = inventory
        self._watcher = watcher
        self._asked_at: dict[str, float] = {}  # By the case's id.
        self._history: symptoms.History | None = None

    def name(self, result: CaseResult) -> None:
        for failure in _failed_tries(result):
            failure.devices = failure.devices or used_devices(self._inventory, failure.held)
            if self._backend.simulator:
                failure.devices = tuple(self._with_simulated_health(device) for device in failure.devices)
            elif self._watcher:
                self._asked_at.setdefault(result.id, time.time())
                for device in failure.devices:
                    self._watcher.read(device.uuid, device.pci)

    def _with_simulated_health(self, device: UsedDevice) -> UsedDevice:
        health = simulated_health(self._backend, Address(device.uuid, device.pci))
        return symptoms.with_health(device, health, health)

    def hear_watcher(self, seconds: float) -> None:
        if self._watcher and self._asked_at:
            self._history = symptoms.History(self._watcher.finish(seconds))

    def with_health(self, result: CaseResult) -> CaseResult:
        if self._history and result.id in self._asked_at:
            for failure in _failed_tries(result):
                # A result that no process gave, such as a retired device's, speaks of the whole run until then.
                began = failure.started
                ended = began + failure.duration if began else self._asked_at[result.id]
                failure.devices = tuple(self._history.with_health(device, began, ended) for device in failure.devices)
        return result
