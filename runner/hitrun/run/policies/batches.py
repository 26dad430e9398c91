"""Batches: cases gather in pools, and each pool has one job in the queue while any of its cases wait."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from msgspec import structs

from hitrun.files import shown
from hitrun.frameworks.base import ListingError
from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.launch.launcher import Launcher
from hitrun.launch.reading import Judged, SeveralCases, Shared
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Notice
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process.supervisor import StoppedError
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.batch_pools import Member, Pool, as_member, by_sole_title, needs_of
from hitrun.run.policies.batch_tracing import Tracing
from hitrun.run.policies.splits import Splits
from hitrun.run.scheduler import Scheduler, Try

_LONGEST_WAIT_FOR_CONTEXT = 10.0
_ENOUGH_OF_A_PILOT = 0.4  # Seconds of its cases.


class Batches(Policy):
    """`by_default` holds for the cases whose keys do not say whether to batch them.

    With `context`, the seconds that a GPU takes to make one, it chooses how many processes to start. Without, it
    starts one for each lane.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        launcher: Launcher,
        splits: Splits,
        remembered: Remembered,
        context: float | None,
        *,
        by_default: bool,
    ) -> None:
        self.context = context
        self.scheduler, self.launcher, self.splits = scheduler, launcher, splits
        self.numbers = itertools.count(1)
        self.running: dict[SeveralCases, _Batch] = {}
        self._by_default = by_default
        self._timings = remembered.timings
        self._firsts = set(remembered.disturbed)
        self._failed = set(remembered.failed)
        self._pools: dict[Hashable, Pool] = {}

    def takes(self, entry: Entry) -> bool:
        """Not a retry, or a case that failed in the last run: it would most likely need its own process in the end."""
        case = entry.case
        if not (self._by_default if case.body.batch is None else case.body.batch):
            return False
        has_failed = case.id.base in self._failed and not self.splits.keeps_together(case)
        if entry.failures or has_failed or not case.runs:
            return False
        if self.launcher.needs_own_process(case) or not (member := as_member(case)):
            self.splits.explain_own_process(case)
            return False
        if (pool := self._pools.get(key := needs_of(member))) is None:
            framework = FRAMEWORKS[member.body.framework]
            name = shown(case.command.words[0]) if case.command else case.test.id
            pool = self._pools[key] = Pool(name, framework, is_listed=member is case or framework.has_exact_names)
        return self._add(pool, Member(entry, member, self._timings.get(case.id.base)))

    def note(self, entry: Entry) -> None:
        if any(attempt.purpose == "replay" for attempt in entry.attempts):
            self._firsts.add(entry.case.id.base)

    def _add(self, pool: Pool, member: Member) -> bool:
        """False if the program's list does not show that the member's name takes just one case, which is enabled."""
        if pool.listed is not None:
            if not (inner := pool.listed.get(member.address.title)):
                return False
            member.case = structs.replace(member.case, inner=inner)
        pool.add(member)
        self.queue(pool)
        return True

    def queue(self, pool: Pool) -> None:
        """In a task, so that the cases that come with the first count for the job's place in the queue."""

        async def enqueue() -> None:
            if pool.can_share and len(pool):
                self.scheduler.enqueue(_Batch(self, pool))
            else:
                self.dissolve(pool)

        if len(pool) and not (pool.is_queued or pool.awaits_pilot):
            pool.is_queued = True
            self.scheduler.loop.tasks.start(enqueue())

    def dissolve(self, pool: Pool) -> None:
        pool.is_queued = False
        for member in pool.take(len(pool)):
            if pool.can_share or not self.splits.takes_back(member.entry, pool.why_not_shared):
                self.scheduler.enqueue(Try(member.entry, self.scheduler))

    async def list_program(self, pool: Pool, lease: Lease) -> None:
        try:
            listed = await self.launcher.lister.list_cases(pool.first.case, lease, pool.framework)
        except (ListingError, StoppedError):
            listed = []
        pool.listed, pool.is_listed = by_sole_title(listed), True
        for member in pool.take(len(pool)):
            if not self._add(pool, member):
                self.scheduler.enqueue(Try(member.entry, self.scheduler))

    def end_pilot(self, pool: Pool) -> None:
        pool.awaits_pilot = False
        self.queue(pool)

    def draw(self, pool: Pool) -> list[Member]:
        case, queue = pool.first.case, self.scheduler.queue
        lanes = self.splits.lanes(case, queue.lanes(case))
        return pool.draw(lanes, partial(self._size, pool, case, lanes), self._firsts, in_turn=queue.runs_in_turn(case))

    def _size(self, pool: Pool, case: Case, lanes: int, members: Sequence[Member]) -> float:
        """The seconds of work for the next process. `members` have left the pool for now."""
        pools = [each for each in self._pools.values() if len(each)]
        work = pool.total(members) + sum(each.waiting_seconds for each in pools)
        work += sum(batch.seconds_left(reader) for reader, batch in self.running.items())
        if self.context is None or not case.demand.count:
            return pool.size_for_lanes(members, work / lanes)
        if not pool.is_timed:
            # Among many programs, each gets one process, and those keep the lanes busy.
            stands_out = 2 * len(members) > sum(map(len, pools))
            return pool.pilot_size(members, lanes) if stands_out else math.inf
        # A GPU makes one context at a time. So P processes take work / P + P * context, which is least at this length.
        context = self.context * case.demand.count / len(case.demand.among)
        return pool.even_size(members, max(math.sqrt(work * context), work / lanes, len(pools) * context))


class _Batch(Job):
    """It takes some of its pool's cases once it has devices, and runs all the processes for them on that lease."""

    def __init__(self, batches: Batches, pool: Pool) -> None:
        super().__init__(Entry(pool.first.entry.case))
        self._batches, self._scheduler, self._pool = batches, batches.scheduler, pool
        self._seconds = pool.waiting_seconds
        self._members: dict[Case, Member] = {}
        self._has_survivors = False

    @property
    def seconds(self) -> float:
        return self._seconds

    @property
    def company(self) -> object:
        return self._pool

    @property
    def label(self) -> str:
        readers = (reader for reader, batch in self._batches.running.items() if batch is self)
        running = next((case for reader in readers for case in reader.left.values()), None)
        return str(running.id) if running else f"another case of {self._pool.name}"

    def seconds_left(self, reader: SeveralCases) -> float:
        starting = self._pool.start_up if reader.start_up is None and self._batches.context is None else 0.0
        return starting + self._pool.total(self._members[case] for case in reader.left.values())

    def give_up(self, obstacle: Attempt | None) -> None:
        self._batches.dissolve(self._pool)

    async def run(self, lease: Lease) -> None:
        batches, pool, self._lease = self._batches, self._pool, lease
        if not pool.is_listed and len(pool) > 1:
            await batches.list_program(pool, lease)
        members = batches.draw(pool) if pool.can_share and len(pool) else []
        self._members = {member.case: member for member in members}
        pool.is_queued = False
        batches.queue(pool)
        is_pilot = pool.awaits_pilot
        if members and not self.is_over:
            await self._run(members)
        if is_pilot:
            batches.end_pilot(pool)

    async def _run(self, members: Sequence[Member]) -> None:
        batches, pool = self._batches, self._pool
        if len(members) == 1:
            attempt = await self.alone(members[0].entry.case)
            pool.note_process(passes=not attempt.fails)
            self._scheduler.conclude(members[0].entry, attempt)
        else:
            await Tracing(members, pool, self, self._scheduler, next(batches.numbers)).run()

    @property
    def is_over(self) -> bool:
        return self._has_survivors or self._scheduler.loop.is_ending

    async def share(self, cases: Sequence[Case], on_pass: Callable[[Judged], None]) -> Shared:
        batches, pool, launcher = self._batches, self._pool, self._batches.launcher

        def placed(judged: Judged) -> Judged:
            case, attempt = judged
            if case is cases[0] and self._scheduler.queue.slots > 1:
                attempt = structs.replace(attempt, opens_batch=True)
            return case, self._scheduler.neighbours.named_in(attempt, self._lease)

        def note_pass(judged: Judged) -> None:
            case, attempt = placed(judged)
            if not attempt.opens_batch or attempt.duration > _LONGEST_WAIT_FOR_CONTEXT:
                pool.note_time(attempt.duration)
            pool.start_up = reader.start_up or pool.start_up
            if pool.awaits_pilot and pool.measured_seconds > _ENOUGH_OF_A_PILOT:
                batches.end_pilot(pool)
            on_pass((case, attempt))

        reader = SeveralCases(launcher.starter, pool.framework, cases, self._lease, next(batches.numbers), note_pass)
        batches.running[reader] = self
        try:
            shared = await launcher.share(reader, self._lease)
        finally:
            del batches.running[reader]
        shared.passed[-1:] = map(placed, shared.passed[-1:])
        shared.stopper = shared.stopper and placed(shared.stopper)
        shared.ending = shared.ending and self._scheduler.neighbours.named_in(shared.ending, self._lease)
        if shared.survivor:
            self._has_survivors = True
            self._scheduler.abandon(self._lease, cases[0], shared.survivor)
        return shared

    async def alone(self, case: Case) -> Attempt:
        attempt = await self._scheduler.attempt(case, self._lease)
        self._has_survivors |= bool(attempt.survivors)
        return attempt

    def give_back(self, members: Sequence[Member]) -> None:
        self._pool.give_back(members)
        self._batches.queue(self._pool)

    def give_up_sharing(self, why: str) -> None:
        if self._pool.can_share and not self.is_over and not self._batches.splits.may_rejoin(self.case):
            self._scheduler.emit(Notice(f"the cases of {self._pool.name} get a process each: {why}"))
        self._pool.why_not_shared = why

    def report(self, error: CaseResult) -> None:
        self._batches.splits.report(self.case, error)
