"""Which waiting case may start next, and on which devices."""

from __future__ import annotations

import heapq
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hitrun.execute.leases import Lease, Leases
from hitrun.plan.cases import Case, Demand
from hitrun.plan.selection import without_repeat
from hitrun.results.events import Emit, Notice

_CLAIM_AFTER = 0.2
_NOTICE_AFTER = 0.5
_NOTICE_EVERY = 30.0

Entry = tuple[int, Case]  # By rank, which no two share.


def in_starting_order(cases: list[Case], timings: Mapping[str, float], device_count: int) -> list[Case]:
    """Those that need every device, while all are free; then the longest; with those of one width kept together.

    Mixed widths leave devices idle while a wide case waits for its last one. So only cases long enough to decide
    when the run ends go ahead of wider ones.
    """
    known = {case: timings.get(without_repeat(case.id)) for case in cases} if timings else {}
    narrow_work = sum(seconds or 0.0 for case, seconds in known.items() if case.demand.count == 1)
    decisive = narrow_work / device_count / 2

    def rank(case: Case) -> tuple[int, bool, float, int, float]:
        seconds, width = known.get(case), case.demand.count
        longest = 1e9 if seconds is None else round(seconds, 2)  # A case never timed may be the longest.
        return case.round, not width == device_count > 1, -longest * (longest >= decisive), -width, -longest

    return sorted(cases, key=rank)


class Queue:
    """Cases start in order of rank. One that must wait keeps later ones off the devices that it is waiting for."""

    def __init__(
        self, cases: list[Case], timings: Mapping[str, float], device_count: int, slots: int, leases: Leases, emit: Emit
    ) -> None:
        self._leases = leases
        self._emit = emit
        self._free = dict.fromkeys(range(device_count), slots)
        self._held_locks: set[str] = set()
        self._ready: dict[Demand, list[Entry]] = defaultdict(list)
        self._parked: dict[str, list[Entry]] = defaultdict(list)  # By the lock that they wait for.
        self._foreign_locks: set[str] = set()
        self._waiter: Case | None = None  # The first case that another run holds up.
        self._waiting_since = 0.0
        self._next_notice = 0.0
        self.size = len(cases)

        for entry in enumerate(in_starting_order(cases, timings, device_count)):
            self._ready[entry[1].demand].append(entry)

    @property
    def waits_for_others(self) -> bool:
        return self._waiter is not None

    def start(self, at_most: int) -> list[tuple[Case, Lease]]:
        started: list[tuple[Case, Lease]] = []
        reserved: set[int] = set()
        held_up: tuple[Case, tuple[int, ...], str] | None = None
        while self._foreign_locks:
            self._wake([self._foreign_locks.pop()])
        blocked: set[Demand] = set()
        while len(started) < at_most:
            heads = [
                (entries[0][0], demand) for demand, entries in self._ready.items() if entries and demand not in blocked
            ]
            if not heads:
                break
            demand = min(heads)[1]
            case = self._ready[demand][0][1]
            locks = case.body.lock
            if taken := next((lock for lock in locks if lock in self._held_locks), None):
                self._park(demand, taken)
                continue
            usable = [device for device in demand.among if self._free.get(device) and device not in reserved]
            usable.sort(key=self._free.__getitem__, reverse=True)
            lease = (
                self._leases.take(demand.count, usable, dict.fromkeys(locks)) if len(usable) >= demand.count else None
            )
            if isinstance(lease, Lease):
                self._hold(heapq.heappop(self._ready[demand])[1], lease)
                started.append((case, lease))
            elif lease:
                held_up = held_up or (case, (), lease)
                self._foreign_locks.add(lease)
                self._park(demand, lease)
            else:
                if len(usable) >= demand.count:
                    held_up = held_up or (case, tuple(sorted(usable)[: demand.count]), "")
                reserved.update(usable)
                blocked.add(demand)
        self._note_wait(held_up)
        return started

    def _hold(self, case: Case, lease: Lease) -> None:
        self.size -= 1
        self._held_locks.update(case.body.lock)
        for device in lease.devices:
            self._free[device] -= 1

    def _park(self, demand: Demand, lock: str) -> None:
        entry = heapq.heappop(self._ready[demand])
        heapq.heappush(self._parked[lock], entry)
        # It may have been woken for one of its other locks, and must pass that turn on.
        self._wake(each for each in entry[1].body.lock if each not in self._held_locks | self._foreign_locks)

    def _wake(self, locks: Iterable[str]) -> None:
        for lock in locks:
            if self._parked.get(lock):
                entry = heapq.heappop(self._parked[lock])
                heapq.heappush(self._ready[entry[1].demand], entry)

    def _note_wait(self, held_up: tuple[Case, tuple[int, ...], str] | None) -> None:
        if held_up is None and self._waiter is None:
            return
        case, devices, lock = held_up or (None, (), "")
        now = time.monotonic()
        if case is not self._waiter:
            self._waiter, self._waiting_since = case, now
            self._leases.claim()
        elif case and now - self._waiting_since > _CLAIM_AFTER:
            self._leases.claim(devices, case.body.lock)
            if now - self._waiting_since > _NOTICE_AFTER and now > self._next_notice:
                self._next_notice = now + _NOTICE_EVERY
                what = f"the lock '{lock}'" if lock else "a device"
                self._emit(Notice(f"waiting for {what} that another hitrun holds, to run {case.id}"))

    def finish(self, case: Case, lease: Lease) -> None:
        lease.release()
        for device in lease.devices:
            if device in self._free:
                self._free[device] += 1
        if case.body.lock:
            self._held_locks.difference_update(case.body.lock)
            self._wake(case.body.lock)

    def retire(self, devices: Iterable[int]) -> list[Case]:
        """Never hand these out again. Returns the cases that can no longer run."""
        for device in devices:
            self._free.pop(device, None)
        lost = []
        while self._parked:
            for entry in self._parked.popitem()[1]:
                heapq.heappush(self._ready[entry[1].demand], entry)
        for demand in list(self._ready):
            if sum(device in self._free for device in demand.among) < demand.count:
                lost += [case for _, case in self._ready.pop(demand)]
        self.size -= len(lost)
        return lost
