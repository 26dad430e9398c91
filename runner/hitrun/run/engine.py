"""Putting the launcher, the queue, the scheduler and the policies together for one run."""

from __future__ import annotations

import contextlib
import os
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence

from hitrun.build.toolchain import ToolNames
from hitrun.files import STATE_DIR
from hitrun.judge.health import of_lost_cards
from hitrun.launch.fixture_steps import LocalFixture
from hitrun.launch.launcher import Launcher
from hitrun.launch.scratch import Scratch
from hitrun.launch.starter import Starter
from hitrun.machine.leases import Leases
from hitrun.machine.machine import Devices, Machine
from hitrun.model.events import Emit, Notice
from hitrun.model.options import ExecutionOptions, cpu_count
from hitrun.model.remembered import Remembered
from hitrun.plan.cases import Case
from hitrun.plan.plan import Plan
from hitrun.plan.targets import needs_a_device
from hitrun.platforms.inventory import Device
from hitrun.process.tasks import Tasks
from hitrun.run.discovery import Discovery
from hitrun.run.fixtures import Provider
from hitrun.run.holding import HeldFixture
from hitrun.run.jobs import Policy
from hitrun.run.loop import Loop
from hitrun.run.policies.advice import Advice
from hitrun.run.policies.batches import Batches
from hitrun.run.policies.placement import Pins, ResourceFiles
from hitrun.run.policies.retries import Retries
from hitrun.run.policies.sharing import Sharing
from hitrun.run.policies.sick_devices import SickDevices
from hitrun.run.policies.splits import Splits
from hitrun.run.policies.workers import Workers
from hitrun.run.queue import Order, Queue
from hitrun.run.scheduler import Scheduler
from hitrun.spec.models import Fixture

# The seconds that a GPU takes to make a context, as measured on an H100 and an H200; and what a simulated start takes.
_CONTEXT, _SIMULATED_CONTEXT = 0.3, 0.05


def device_policies(
    scheduler: Scheduler,
    plan: Plan,
    devices: Sequence[Device],
    options: ExecutionOptions,
    room: Mapping[str, int],
    *,
    is_diagnosis: bool = False,
) -> list[Policy]:
    """Those that decide whether and where a case runs again. They start no process themselves."""
    slots, pins = plan.planner.slots, Pins(scheduler, options.pin_devices, devices)
    sharing = [Sharing(scheduler, slots, room, fail_fast=options.fail_fast)] if scheduler.queue.slots > 1 else []
    policies = [ResourceFiles(plan.planner), pins, *sharing, Retries(scheduler, devices)]
    if options.cross_check and len(devices) > 1 and not pins.pinned:
        policies.append(SickDevices(scheduler, devices, fail_fast=options.fail_fast, is_diagnosis=is_diagnosis))
    return policies


def _room(plan: Plan, machine: Machine, device_count: int, card_count: int, slots: int) -> int:
    """How many cases the limit on open files has room for. Each holds its locks, and all share the devices' files."""
    most_locks = max((len(case.body.lock) for case in plan.cases), default=0)
    if slots == 1:
        return machine.supervisor.room(most_locks, besides=2 * (device_count + card_count) + most_locks)
    widest = max((case.demand.count for case in plan.cases), default=0)
    return machine.supervisor.room(most_locks + 2 * widest, besides=device_count + 2 * card_count + most_locks)


class Engine:
    """Logs and the cases' own folders go below `out`. Close it, so that no fixture stays up after an error."""

    def __init__(
        self,
        machine: Machine,
        devices: Devices,
        options: ExecutionOptions,
        remembered: Remembered,
        out: str,
        emit: Emit,
        *,
        is_diagnosis: bool = False,
    ) -> None:
        self._machine, self._devices, self._options, self._emit = machine, devices, options, emit
        self._remembered, self._is_diagnosis = remembered, is_diagnosis
        scratch = Scratch(os.path.join(out, STATE_DIR, "scratch"))
        starter = Starter(machine, devices, options, scratch, os.path.join(out, "logs"), emit)
        self._launcher = Launcher(starter, machine, options, remembered.values)
        self._late_names = ChainMap({"device_count": len(devices.inventory.devices)}, ToolNames(machine.tools))  # type: ignore[arg-type]
        self._fixtures: list[LocalFixture] = []

    def run(self, plan: Plan, on_case: Callable[[Case], None] | None = None) -> None:
        """With `on_case` the cases are only found, and given to it."""
        machine, devices, options, emit = self._machine, self._devices, self._options, self._emit
        identities, timings = devices.inventory.distinct_identities(), self._remembered.timings
        if devices.simulated:
            identities = [f"simulated {identity}" for identity in identities]
        has_specs_tests = any("all" not in case.body.inherit_env for case in plan.cases)
        if options.verbose and has_specs_tests and (names := " ".join(machine.environments.held_back())):
            emit(Notice(f"held back from specs' tests, unless `inherit_env` or --inherit-env names them: {names}"))
        count, slots, cards = len(identities), plan.planner.slots.count, devices.cards
        if options.slots != 1 and any(device.is_exclusive for device in devices.inventory.devices):
            emit(Notice("no GPU is shared, since one is in exclusive-process mode", lasting=True))
        room = _room(plan, machine, count, len(set(cards.values())), slots)
        jobs = min(options.jobs or max(cpu_count(), count * slots), room)
        with contextlib.closing(Leases(identities, slots, cards)) as leases, contextlib.closing(self):
            queue = Queue(Order(plan.cases, timings, count, slots, jobs, in_turn=options.in_turn), leases, emit)
            scheduler = Scheduler(Loop(machine.supervisor, queue), self._launcher, self._provide, options, emit)
            if not on_case:
                scheduler.policies = self._policies(scheduler, plan)
                self._launcher.starter.probes.read_health_first(plan.cases)
                scheduler.loop.tasks.start(self._report_lost_cards(scheduler, plan))
            discovery = Discovery(plan, machine, self._launcher.lister.list_cases, scheduler, list(timings), on_case)
            scheduler.loop.tasks.start(discovery.build())
            scheduler.run()
            machine.supervisor.end_all()  # What set-up tests left running.

    async def _report_lost_cards(self, scheduler: Scheduler, plan: Plan) -> None:
        """Not in a run that needs no device, or that has a test of its own for lost cards."""
        has_own_test = any(case.runs and case.body.expect.lost_devices for case in plan.cases)
        if needs_a_device(plan.workload.tests, ()) and not has_own_test:
            for error in of_lost_cards(await self._launcher.starter.probes.health.lost_from_run()):
                scheduler.ledger.report(error)

    def _policies(self, scheduler: Scheduler, plan: Plan) -> list[Policy]:
        devices, options = self._devices.inventory.devices, self._options
        remembered, on_hardware = self._remembered, bool(devices) and not self._devices.simulated
        context = (_CONTEXT if on_hardware else _SIMULATED_CONTEXT) if plan.planner.slots.is_auto else None
        splits = Splits(scheduler, self._launcher, plan, options, remembered)
        of_devices = device_policies(
            scheduler, plan, devices, options, remembered.room, is_diagnosis=self._is_diagnosis
        )
        sharing = next((each for each in of_devices if isinstance(each, Sharing)), None)
        return [
            Workers(
                scheduler, self._launcher, sharing, remembered.timings, context or 0.0, fail_fast=options.fail_fast
            ),
            *of_devices,
            splits,
            Batches(scheduler, self._launcher, splits, remembered, context, by_default=options.wants_batches),
            Advice(self._launcher, options, len(devices), self._emit, on_hardware=on_hardware),
        ]

    def local_fixture(self, fixture: Fixture) -> LocalFixture:
        self._fixtures.append(LocalFixture(fixture, self._launcher, self._late_names))
        return self._fixtures[-1]

    def _provide(self, fixture: Fixture, user: Case) -> Provider:
        if not self._options.holder:
            return self.local_fixture(fixture)
        return HeldFixture(fixture, user.unfinished().base_id, self._options.holder, self._machine.supervisor)

    def close(self) -> None:
        async def take_down() -> None:
            for fixture in reversed(self._fixtures):
                for step in await fixture.take_down():
                    self._emit(Notice(f"fixture {step.id}: {'; '.join(step.attempt.reasons)}", lasting=True))

        supervisor = self._machine.supervisor
        supervisor.end_all_but_spared()
        tasks = Tasks(supervisor.poll)
        tasks.start(take_down())
        supervisor.finish(tasks)
        self._launcher.sources.close()
        self._launcher.starter.scratch.close()
