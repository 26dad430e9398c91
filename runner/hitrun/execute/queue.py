"""Which waiting node may start next, and on which devices."""

from __future__ import annotations

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from msgspec import Struct

from hitrun.execute.nodes import Node, Trial
from hitrun.execute.order import Rank
from hitrun.machine.leases import Lease, Leases
from hitrun.model.events import Emit, Notice
from hitrun.plan.cases import Case, Demand

_CLAIM_AFTER = 0.2
_NOTICE_AFTER = 0.5
_NOTICE_EVERY = 30.0

# Then by the test's place in the specs, and by arrival, which no two share.
Entry = tuple[Rank, int, int, Demand, Node]


class _Wait(Struct, frozen=True):
    """A node that another hitrun holds up."""

    node: Node
    devices: tuple[int, ...] = ()
    lock: str = ""


class Queue:
    """Nodes start in order of rank. One that must wait keeps later ones off the devices that it is waiting for."""

    def __init__(
        self, rank: Callable[[Node], Rank], device_count: int, slots: int, jobs: int, leases: Leases, emit: Emit
    ) -> None:
        self._rank = rank
        self._leases = leases
        self._emit = emit
        self._slots = slots
        self._jobs = self._free_jobs = jobs
        self._share = cache(self._jobs_and_slots)
        self.changes = 0  # Counts arrivals and endings.
        self._free = dict.fromkeys(range(device_count), slots)
        self.paused: list[int] = []  # These devices take only trials.
        self._held_locks: set[str] = set()
        self._foreign_locks: set[str] = set()
        self._ready: dict[Demand, list[Entry]] = defaultdict(list)
        self._parked: dict[str, list[Entry]] = defaultdict(list)  # By the lock that they wait for.
        self._size = 0
        self._waiter: Node | None = None
        self._waiting_since = 0.0
        self._next_notice = 0.0

    def __len__(self) -> int:
        return self._size

    @property
    def waits_for_others(self) -> bool:
        return self._waiter is not None

    @property
    def devices(self) -> list[int]:
        """Those that are not retired."""
        return list(self._free)

    def can_serve(self, demand: Demand) -> bool:
        return sum(device in self._free for device in demand.among) >= demand.count

    def _jobs_and_slots(self, demand: Demand) -> tuple[int, int]:
        """Whoever asks for more than there are gets all."""
        return min(demand.jobs, self._jobs), min(demand.slots, self._slots)

    def lanes(self, case: Case) -> int:
        """How many like it can run at once."""
        demand = case.demand
        jobs, slots = self._share(demand)
        by_jobs = 1 if case.body.lock else self._jobs // jobs
        if not demand.count:
            return by_jobs
        devices = sum(device in self._free for device in demand.among)
        return max(1, min(by_jobs, devices * (self._slots // slots) // demand.count))

    def add(self, node: Node, demand: Demand | None = None) -> None:
        """`demand` is its case's, among fewer devices."""
        demand = demand or node.case.demand
        self.changes += 1
        self._size += 1
        # A trial comes before all else, which may be waiting for its device.
        rank, place = ((), -1) if isinstance(node, Trial) else (self._rank(node), node.case.test.order)
        heapq.heappush(self._ready[demand], (rank, place, self.changes, demand, node))

    def start(self) -> list[tuple[Node, Lease]]:
        if not self._free_jobs:
            return []
        started: list[tuple[Node, Lease]] = []
        reserved: set[int] = set()
        blocked: set[Demand] = set()
        first_wait: _Wait | None = None
        while self._foreign_locks:
            self._wake([self._foreign_locks.pop()])
        while self._free_jobs and (entry := self._first(blocked)):
            demand, node = entry[-2:]
            among, locks = demand.among, node.case.body.lock
            if self.paused and not isinstance(node, Trial):
                among = tuple(each for each in among if each in self._free and each not in self.paused)
                if len(among) < demand.count:
                    blocked.add(demand)  # It keeps nobody off the others meanwhile.
                    continue
            if not self._held_locks.isdisjoint(locks):
                self._park(demand, next(lock for lock in locks if lock in self._held_locks))
                continue
            jobs, slots = self._share(demand)
            if jobs > self._free_jobs:
                break  # The jobs that come free are kept for it.
            usable = self._usable(among, slots, reserved)
            fits = len(usable) >= demand.count
            answer = self._leases.take(demand.count, usable, dict.fromkeys(locks), slots) if fits else None
            if isinstance(answer, Lease):
                self._hold(demand, node, answer)
                started.append((node, answer))
            elif answer:
                first_wait = first_wait or _Wait(node, lock=answer)
                self._foreign_locks.add(answer)
                self._park(demand, answer)
            else:
                if fits:
                    first_wait = first_wait or _Wait(node, tuple(sorted(usable)[: demand.count]))
                reserved.update(among)
                blocked.add(demand)
        if first_wait or self._waiter:
            self._note_wait(first_wait)
        return started

    def _usable(self, among: tuple[int, ...], slots: int, reserved: set[int]) -> list[int]:
        """The emptiest first."""
        if slots == self._slots == 1 and not reserved:
            return list(filter(self._free.get, among))
        fit = [each for each in among if self._free.get(each, 0) >= slots and each not in reserved]
        return sorted(fit, key=self._free.__getitem__, reverse=True)

    def _first(self, blocked: set[Demand]) -> Entry | None:
        heads = [entries[0] for demand, entries in self._ready.items() if entries and demand not in blocked]
        return min(heads) if heads else None

    def _hold(self, demand: Demand, node: Node, lease: Lease) -> None:
        heapq.heappop(self._ready[demand])
        self._size -= 1
        self._held_locks.update(node.case.body.lock)
        self._count(node, lease, -1)

    def _count(self, node: Node, lease: Lease, sign: int) -> None:
        jobs, slots = self._share(node.case.demand)
        self._free_jobs += sign * jobs
        for device in lease.devices:
            if device in self._free:
                self._free[device] += sign * slots

    def _park(self, demand: Demand, lock: str) -> None:
        entry = heapq.heappop(self._ready[demand])
        heapq.heappush(self._parked[lock], entry)
        # It may have been woken for one of its other locks, and must pass that turn on.
        busy = self._held_locks | self._foreign_locks
        self._wake(each for each in entry[-1].case.body.lock if each not in busy)

    def _wake(self, locks: Iterable[str]) -> None:
        for lock in locks:
            if self._parked.get(lock):
                entry = heapq.heappop(self._parked[lock])
                heapq.heappush(self._ready[entry[-2]], entry)

    def _note_wait(self, wait: _Wait | None) -> None:
        """After a moment the first node that waits claims what it needs, and after another it says so."""
        node, now = wait.node if wait else None, time.monotonic()
        if node is not self._waiter:
            self._waiter, self._waiting_since = node, now
            self._leases.claim()
        elif wait and now - self._waiting_since > _CLAIM_AFTER:
            self._leases.claim(wait.devices, wait.node.case.body.lock)
            if now - self._waiting_since > _NOTICE_AFTER and now > self._next_notice:
                self._next_notice = now + _NOTICE_EVERY
                what = f"the lock '{wait.lock}'" if wait.lock else "a device"
                self._emit(Notice(f"waiting for {what} that another hitrun holds, to run {wait.node.case.id}"))

    def finish(self, node: Node, lease: Lease) -> None:
        lease.release()
        self.changes += 1
        self._count(node, lease, 1)
        if locks := node.case.body.lock:
            self._held_locks.difference_update(locks)
            self._wake(locks)

    def retire(self, devices: Iterable[int]) -> list[Node]:
        """Never hand these out again. Gives the nodes that can no longer run where they were to."""
        for device in devices:
            self._free.pop(device, None)
        return self._remove(lambda demand: not self.can_serve(demand))

    def clear(self) -> list[Node]:
        return self._remove(lambda _demand: True)

    def _remove(self, is_unwanted: Callable[[Demand], bool]) -> list[Node]:
        while self._parked:
            for entry in self._parked.popitem()[1]:
                heapq.heappush(self._ready[entry[-2]], entry)
        removed = [
            entry[-1] for demand in list(self._ready) if is_unwanted(demand) for entry in self._ready.pop(demand)
        ]
        self._size -= len(removed)
        return removed
