"""Which waiting job may start next, and on which devices."""

from __future__ import annotations

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from msgspec import Struct

from hitrun.machine.leases import Lease, Leases
from hitrun.model.events import Emit, Notice
from hitrun.plan.cases import Case, Demand
from hitrun.run.jobs import Job
from hitrun.spec.models import ALL_GPUS

_CLAIM_AFTER = 0.2
_NOTICE_AFTER = 0.5
_NOTICE_EVERY = 30.0

Rank = tuple[float, ...]  # The least starts first.
# Then by the test's place in the specs, and by arrival, which no two share.
_Item = tuple[Rank, int, int, Demand, Job]


class Order:
    """Cases that need every device, while all are free; then the longest; with those of one width kept together.

    Mixed widths leave devices idle while a wide case waits for its last one. So only cases long enough to decide
    when the run ends go ahead of wider ones.

    Cases that cannot overlap keep their source's order instead, since each may use what an earlier one has left.
    """

    def __init__(
        self,
        cases: Iterable[Case],
        timings: Mapping[str, float],
        device_count: int,
        slots: int,
        jobs: int,
        *,
        in_turn: bool = False,
    ) -> None:
        self.in_turn = in_turn  # Whatever room there is.
        self._timings = timings
        self.device_count, self.slots, self.jobs = device_count, slots, jobs
        self._ranks: dict[Rank, Rank] = {}  # Most cases share one.
        narrow_work = sum(timings.get(case.id.base, 0.0) for case in cases if case.demand.count == 1)
        self._decisive = narrow_work / max(device_count, 1) / 2

    def runs_in_turn(self, case: Case) -> bool:
        """A narrow case keeps its turn too if its test's default is all devices, as its neighbours then hold all."""
        if case.turn is None:
            return False
        default, demand = case.test.body, case.demand
        wants_all = demand.count == self.device_count or default.gpus == ALL_GPUS
        holds_all = self.device_count > 0 and wants_all and demand.slots >= self.slots
        return self.in_turn or self.jobs == 1 or holds_all or bool(default.lock)

    def rank(self, job: Job) -> Rank:
        if job.is_urgent:
            return ()
        if job.is_solo:
            return (math.inf,)  # Last, since its devices must come free for it.
        case_id, width = job.case.id, job.case.demand.count
        if self.runs_in_turn(job.case):
            return (-1, job.case.test.order, *case_id.devices, job.case.turn or 0, case_id.repeat)
        known = self._timings.get(case_id.base) if job.seconds is None else job.seconds
        seconds = math.inf if known is None else round(known, 2)  # A case never timed may be the longest.
        needs_all = width == self.device_count and width > 1
        head_start = seconds if seconds >= self._decisive else 0.0
        rank = (case_id.repeat, 0 if needs_all else 1, -head_start, -width, -seconds)
        return self._ranks.setdefault(rank, rank)


class _Wait(Struct, frozen=True):
    """A job that another hitrun holds up."""

    job: Job
    devices: tuple[int, ...] = ()
    lock: str = ""


class Queue:
    """Jobs start in order of rank. One that must wait keeps later ones off the devices that it is waiting for."""

    def __init__(self, order: Order, leases: Leases, emit: Emit) -> None:
        self._order = order
        self._leases = leases
        self._emit = emit
        self._slots = order.slots
        self._jobs = self._free_jobs = order.jobs
        self._share = cache(self._jobs_and_slots)
        self.changes = 0  # Counts arrivals and endings.
        self._free = dict.fromkeys(range(order.device_count), order.slots)
        self._free_memory: dict[int, float] = dict.fromkeys(self._free, order.slots)  # Counted as `Demand.memory` is.
        self.usual_memory = 1.0  # For each slot of a job that demands no more.
        self._of_fixtures: dict[str, Lease] = {}  # Their devices take only the fixtures' own tests.
        self.paused: list[int] = []  # These devices take only trials.
        self._running: dict[Job, Demand] = {}  # A policy may change what a case demands while its job runs.
        self._held_locks: set[str] = set()
        self._foreign_locks: set[str] = set()
        self._ready: dict[Demand, list[_Item]] = defaultdict(list)
        self._parked: dict[str, list[_Item]] = defaultdict(list)  # By the lock that they wait for.
        self._size = 0
        self._waiter: Job | None = None
        self._waiting_since = 0.0
        self._next_notice = 0.0

    def __len__(self) -> int:
        return self._size

    @property
    def waits_for_others(self) -> bool:
        return self._waiter is not None

    @property
    def slots(self) -> int:
        return self._slots

    @property
    def device_count(self) -> int:
        return self._order.device_count

    @property
    def devices(self) -> list[int]:
        """Those that are not retired."""
        return list(self._free)

    def has_other_runs(self, device: int) -> bool:
        """Whether another hitrun has slots of a device that this run has slots of."""
        return self._leases.taken_slots(device) > self._slots - self._free.get(device, 0)

    def runs_in_turn(self, case: Case) -> bool:
        return self._order.runs_in_turn(case)

    def can_serve(self, demand: Demand) -> bool:
        return sum(device in self._free for device in demand.among) >= demand.count

    def _jobs_and_slots(self, demand: Demand) -> tuple[int, int]:
        """Whoever asks for more than there are gets all."""
        return min(demand.jobs, self._jobs), min(demand.slots, self._slots)

    def _memory(self, demand: Demand) -> float:
        slots = self._share(demand)[1]
        return max(demand.memory, slots if slots > 1 else self.usual_memory)

    def lanes(self, case: Case) -> int:
        """How many like it can run at once."""
        demand = case.demand
        jobs, slots = self._share(demand)
        by_jobs = 1 if case.body.lock else self._jobs // jobs
        if not demand.count:
            return by_jobs
        devices = sum(device in self._free for device in demand.among)
        return max(1, min(by_jobs, devices * int(self._slots // max(slots, demand.memory)) // demand.count))

    def add(self, job: Job, demand: Demand) -> None:
        """`demand` is its case's, perhaps among fewer devices."""
        self.changes += 1
        self._size += 1
        # A trial comes before all else, which may be waiting for its device.
        rank, place = ((), -1) if job.is_trial else (self._order.rank(job), job.case.test.order)
        heapq.heappush(self._ready[demand], (rank, place, self.changes, demand, job))

    def start(self, *, is_idle: bool = False) -> list[tuple[Job, Lease]]:
        """`is_idle` says that no job, build or teardown is going on."""
        started = self._start(self._of_fixtures)
        if is_idle and self._of_fixtures and not (started or self._waiter):
            # The fixtures that hold the devices wait for these very jobs, so one job must share with them.
            started = self._start({}, at_most=1)
        return started

    def _start(self, of_fixtures: Mapping[str, Lease], at_most: float = math.inf) -> list[tuple[Job, Lease]]:
        if not self._free_jobs:
            return []
        started: list[tuple[Job, Lease]] = []
        reserved: set[int] = set()
        blocked: set[Demand] = set()
        first_wait: _Wait | None = None
        while self._foreign_locks:
            self._wake([self._foreign_locks.pop()])
        while self._free_jobs and len(started) < at_most and (item := self._first(blocked)):
            demand, job = item[-2:]
            if self._order.in_turn and any(other.company is not job.company for other in self._running):
                break
            among, locks = demand.among, job.case.body.lock
            if closed := self._closed_to(job, demand, of_fixtures):
                among = tuple(each for each in among if each in self._free and each not in closed)
                if len(among) < demand.count:
                    blocked.add(demand)  # It keeps nobody off the others meanwhile.
                    continue
            if not self._held_locks.isdisjoint(locks):
                self._park(demand, next(lock for lock in locks if lock in self._held_locks))
                continue
            jobs, slots = self._share(demand)
            if jobs > self._free_jobs:
                break  # The room under `--jobs` that comes free is kept for it.
            usable = self._usable(among, slots, self._memory(demand), reserved)
            fits = len(usable) >= demand.count
            keeps = bool(demand.for_fixture)
            answer = self._leases.take(demand.count, usable, dict.fromkeys(locks), slots, keeps=keeps) if fits else None
            if isinstance(answer, Lease):
                self._hold(demand, job, answer)
                started.append((job, answer))
                continue
            if answer:
                first_wait = first_wait or _Wait(job, lock=answer)
                self._foreign_locks.add(answer)
                self._park(demand, answer)
            else:
                if fits:
                    first_wait = first_wait or _Wait(job, tuple(sorted(usable)[: demand.count]))
                reserved.update(among)
                blocked.add(demand)
            if fits and self._order.runs_in_turn(job.case):
                break  # It waits for another run, and the cases after it must not pass it.
        if first_wait or self._waiter:
            self._note_wait(first_wait)
        return started

    def _closed_to(self, job: Job, demand: Demand, of_fixtures: Mapping[str, Lease]) -> list[int]:
        leases = [lease for fixture, lease in of_fixtures.items() if fixture not in demand.beside]
        return [*(() if job.is_trial else self.paused), *(device for lease in leases for device in lease.devices)]

    def _usable(self, among: tuple[int, ...], slots: int, memory: float, reserved: set[int]) -> list[int]:
        """The emptiest first, and of those the ones that no fixture holds."""
        fit = [each for each in among if self._free.get(each, 0) >= slots and each not in reserved]
        fit = [each for each in fit if self._free_memory[each] >= memory]
        if self._of_fixtures:
            fit.sort(key=lambda device: any(device in lease.devices for lease in self._of_fixtures.values()))
        return sorted(fit, key=self._free.__getitem__, reverse=True)

    def _first(self, blocked: set[Demand]) -> _Item | None:
        heads = [items[0] for demand, items in self._ready.items() if items and demand not in blocked]
        return min(heads) if heads else None

    def _hold(self, demand: Demand, job: Job, lease: Lease) -> None:
        heapq.heappop(self._ready[demand])
        self._size -= 1
        self._held_locks.update(job.case.body.lock)
        self._running[job] = demand
        self._count(demand, lease, -1)
        if demand.for_fixture:
            self._of_fixtures[demand.for_fixture] = lease

    def _count(self, demand: Demand, lease: Lease, sign: int) -> None:
        jobs, slots = self._share(demand)
        self._free_jobs += sign * jobs
        for device in lease.devices:
            if device in self._free:
                self._free[device] += sign * slots
                self._free_memory[device] += sign * self._memory(demand)

    def _park(self, demand: Demand, lock: str) -> None:
        item = heapq.heappop(self._ready[demand])
        heapq.heappush(self._parked[lock], item)
        # It may have been woken for one of its other locks, and must pass that turn on.
        busy = self._held_locks | self._foreign_locks
        self._wake(each for each in item[-1].case.body.lock if each not in busy)

    def _wake(self, locks: Iterable[str]) -> None:
        for lock in locks:
            if self._parked.get(lock):
                item = heapq.heappop(self._parked[lock])
                heapq.heappush(self._ready[item[-2]], item)

    def _note_wait(self, wait: _Wait | None) -> None:
        """After a moment the first job that waits claims what it needs, and after another it says so."""
        job, now = wait.job if wait else None, time.monotonic()
        if job is not self._waiter:
            self._waiter, self._waiting_since = job, now
            self._leases.claim()
        elif wait and now - self._waiting_since > _CLAIM_AFTER:
            self._leases.claim(wait.devices, wait.job.case.body.lock)
            if now - self._waiting_since > _NOTICE_AFTER and now > self._next_notice:
                self._next_notice = now + _NOTICE_EVERY
                what = f"the lock '{wait.lock}'" if wait.lock else "a device"
                self._emit(Notice(f"waiting for {what} that another hitrun holds, to run {wait.job.case.id}"))

    def finish(self, job: Job, lease: Lease) -> None:
        demand = self._running.pop(job)
        if not demand.for_fixture:
            lease.release()
        self.changes += 1
        self._count(demand, lease, 1)
        if locks := job.case.body.lock:
            self._held_locks.difference_update(locks)
            self._wake(locks)

    def release_fixture(self, folder: str) -> None:
        if lease := self._of_fixtures.pop(folder, None):
            lease.release()
            self.changes += 1

    def retire(self, devices: Iterable[int]) -> list[Job]:
        """Never hand these out again. Gives the jobs that can no longer run where they were to."""
        for device in devices:
            self._free.pop(device, None)
        return self._remove(lambda demand: not self.can_serve(demand))

    def clear(self) -> list[Job]:
        return self._remove(lambda _demand: True)

    def _remove(self, is_unwanted: Callable[[Demand], bool]) -> list[Job]:
        while self._parked:
            for item in self._parked.popitem()[1]:
                heapq.heappush(self._ready[item[-2]], item)
        removed = [item[-1] for demand in list(self._ready) if is_unwanted(demand) for item in self._ready.pop(demand)]
        self._size -= len(removed)
        return removed
