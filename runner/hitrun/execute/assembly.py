"""Putting the queue, the loop, the runner and the graph together for one run."""

from __future__ import annotations

import contextlib
import os
from collections import ChainMap
from collections.abc import Callable
from typing import TYPE_CHECKING

from hitrun.build.toolchain import ToolNames
from hitrun.execute.fixtures import Provider
from hitrun.execute.graph import Graph
from hitrun.execute.lister import Lister
from hitrun.execute.loop import Loop
from hitrun.execute.order import Order
from hitrun.execute.queue import Queue
from hitrun.execute.runner import Runner
from hitrun.execute.scratch import Scratch
from hitrun.execute.start_up import ADVICE, StartUps
from hitrun.execute.starter import Starter
from hitrun.files import STATE_DIR
from hitrun.machine.leases import Lease, Leases
from hitrun.machine.machine import Devices, Machine
from hitrun.model.events import Emit, Notice
from hitrun.model.options import ExecutionOptions, cpu_count
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.plan.plan import Plan
from hitrun.process.tasks import Tasks
from hitrun.spec.models import Fixture

if TYPE_CHECKING:
    from hitrun.execute.batches import Batches
    from hitrun.execute.local_fixture import LocalFixture


class Programs:
    def __init__(
        self,
        machine: Machine,
        devices: Devices,
        options: ExecutionOptions,
        out: str,
        emit: Emit,
        remembered: Remembered | None = None,
    ) -> None:
        self._remembered, self._emit = remembered or Remembered(), emit
        self.start_ups = StartUps(on_hardware=bool(devices.inventory.devices) and not devices.simulated)
        self._may_advise = not (options.batch or options.sanitize)
        scratch = Scratch(os.path.join(out, STATE_DIR, "scratch"))
        sanitizer = None
        if options.sanitize:
            from hitrun.execute.sanitizer import Sanitizer

            sanitizer = Sanitizer(options.sanitize, machine.tools)
        self.starter = Starter(machine, devices, options, scratch, os.path.join(out, "logs"), emit)
        self.lister = Lister(self.starter, options.ctest_config)
        self.runner = Runner(self.starter, self.lister, sanitizer, self._remembered.values)
        self.list_cases = self.lister.list_cases
        self._late_names = ChainMap({"device_count": len(devices.inventory.devices)}, ToolNames(machine.tools))  # type: ignore[arg-type]
        self._holder = options.holder
        self._fixtures: list[LocalFixture] = []

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> CaseResult:
        result = await self.runner.attempt(case, lease, earlier_tries)
        if self._may_advise:
            self.start_ups.note(case, result)
        return result

    def batches(self, loop: Loop, graph: Graph) -> Batches:
        from hitrun.execute.batches import Batches

        return Batches(self.starter, self.runner, self.lister, self._remembered, loop, graph, self._emit)

    def local_fixture(self, fixture: Fixture) -> LocalFixture:
        from hitrun.execute.local_fixture import LocalFixture

        self._fixtures.append(LocalFixture(fixture, self.runner, self.starter, self._late_names))
        return self._fixtures[-1]

    def provide(self, fixture: Fixture, user: Case) -> Provider:
        if not self._holder:
            return self.local_fixture(fixture)
        from hitrun.execute.holding import HeldFixture

        return HeldFixture(fixture, user.unfinished().base_id, self._holder, self.starter.supervisor)

    def close(self) -> None:
        """An error that ends the run leaves its fixtures up."""

        async def take_down() -> None:
            for fixture in reversed(self._fixtures):
                for step in await fixture.take_down():
                    self._emit(Notice(f"fixture {step.id}: {'; '.join(step.reasons)}", lasting=True))

        supervisor = self.starter.supervisor
        supervisor.end_all_but_spared()
        tasks = Tasks(supervisor.poll)
        tasks.start(take_down())
        supervisor.finish(tasks)
        self.starter.scratch.close()


def _room(plan: Plan, machine: Machine, device_count: int, card_count: int, slots: int) -> int:
    """How many cases the limit on open files has room for. Each holds its locks, and all share the devices' files."""
    most_locks = max((len(case.body.lock) for case in plan.cases), default=0)
    if slots == 1:
        return machine.supervisor.room(most_locks, besides=2 * (device_count + card_count) + most_locks)
    widest = max((case.demand.count for case in plan.cases), default=0)
    return machine.supervisor.room(most_locks + 2 * widest, besides=device_count + 2 * card_count + most_locks)


def execute(
    plan: Plan,
    machine: Machine,
    devices: Devices,
    options: ExecutionOptions,
    remembered: Remembered,
    out: str,
    emit: Emit,
    on_whole_case: Callable[[Case], None] | None = None,
) -> None:
    """Logs and the cases' own folders go below `out`. See the graph for `on_whole_case`."""
    timings = remembered.timings
    identities = devices.inventory.distinct_identities()
    if devices.simulated:
        identities = [f"simulated {identity}" for identity in identities]
    if options.verbose and (names := machine.environments.held_back()):
        emit(Notice(f"held back from tests, unless `inherit_env` or --inherit-env names them: {' '.join(names)}"))
    count, slots, cards = len(identities), options.slots_per_gpu, devices.cards
    jobs = min(
        options.jobs or max(cpu_count(), count * slots), _room(plan, machine, count, len(set(cards.values())), slots)
    )
    programs = Programs(machine, devices, options, out, emit, remembered)
    with contextlib.closing(Leases(identities, slots, cards)) as leases, contextlib.closing(programs):
        queue = Queue(Order(plan.cases, timings, count).rank, count, slots, jobs, leases, emit)
        loop = Loop(machine.supervisor, queue)
        graph = Graph(plan, loop, machine, programs, options, emit, list(timings), devices.inventory.devices)
        graph.on_whole_case = on_whole_case
        if not on_whole_case:
            programs.starter.probes.read_health_first(plan.cases)
        graph.run()
        machine.supervisor.end_all()  # What CTest's set-up tests left running.
    if programs.start_ups.dominate:
        emit(Notice(ADVICE, lasting=True, at_once=False))
