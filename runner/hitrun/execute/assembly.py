"""Putting the queue, the loop, the runner and the graph together for one run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

from hitrun.execute.graph import Graph
from hitrun.execute.loop import Loop
from hitrun.execute.order import Order
from hitrun.execute.queue import Queue
from hitrun.execute.runner import Runner
from hitrun.execute.scratch import Scratch
from hitrun.files import STATE_DIR
from hitrun.machine.leases import Leases
from hitrun.machine.machine import Devices, Machine
from hitrun.model.events import Emit, Notice
from hitrun.model.options import ExecutionOptions, cpu_count
from hitrun.plan.plan import Plan


def _room(plan: Plan, machine: Machine, device_count: int, slots: int) -> int:
    """How many cases the limit on open files has room for. Each holds its locks, and all share the devices' files."""
    most_locks = max((len(case.body.lock) for case in plan.cases), default=0)
    if slots == 1:
        return machine.supervisor.room(most_locks, besides=2 * device_count + most_locks)
    widest = max((case.demand.count for case in plan.cases), default=0)
    return machine.supervisor.room(most_locks + 2 * widest, besides=device_count + most_locks)


def execute(
    plan: Plan,
    machine: Machine,
    devices: Devices,
    options: ExecutionOptions,
    timings: Mapping[str, float],
    out: str,
    emit: Emit,
) -> None:
    """`timings` are by case. Logs and the cases' own folders go below `out`."""
    identities = devices.inventory.distinct_identities()
    if devices.simulated:
        identities = [f"simulated {identity}" for identity in identities]
    if options.verbose and (names := machine.environments.held_back()):
        emit(Notice(f"held back from tests, unless `inherit_env` or --inherit-env names them: {' '.join(names)}"))
    count, slots = len(identities), options.slots_per_gpu
    scratch = Scratch(os.path.join(out, STATE_DIR, "scratch"))
    runner = Runner(machine, devices, options, scratch, os.path.join(out, "logs"), emit)
    with contextlib.closing(Leases(identities, slots)) as leases:
        queue = Queue(Order(plan.cases, timings, count).rank, count, slots, leases, emit)
        jobs = min(options.jobs or max(cpu_count(), count * slots), _room(plan, machine, count, slots))
        loop = Loop(machine.supervisor, queue, jobs)
        Graph(plan, loop, machine, runner, options, emit).run()
