"""Batches: cases gather in pools, and each pool has one job in the queue while any of its cases wait."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from msgspec import structs

from hitrun.files import shown
from hitrun.frameworks.base import ListingError
from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.launch.launcher import Launcher
from hitrun.launch.reading import Judged, SeveralCases, Shared
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Emit, Notice
from hitrun.model.remembered import Remembered
from hitrun.plan.cases import Case
from hitrun.process.supervisor import StoppedError
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.batch_pools import Member, Pool, as_member, by_sole_title, needs_of
from hitrun.run.policies.batch_tracing import Tracing
from hitrun.run.scheduler import Scheduler, Try

_ADVICE = "most of the time went into starting a process for each case; --batch lets cases share one"
_LONGEST_CONTEXT = 1.0  # A case makes its GPU context in its own time, so its framework counts that as the case's.
_FEWEST_CASES = 10
_LEAST_SECONDS = 2.0


class Batches(Policy):
    """`by_default` holds for the cases whose keys do not say whether to batch them."""

    def __init__(self, scheduler: Scheduler, launcher: Launcher, remembered: Remembered, *, by_default: bool) -> None:
        self.scheduler, self.launcher = scheduler, launcher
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
        if entry.failures or case.id.base in self._failed or self.launcher.needs_own_process(case):
            return False
        if not (case.runs and (member := as_member(case))):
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

        if len(pool) and not pool.is_queued:
            pool.is_queued = True
            self.scheduler.loop.tasks.start(enqueue())

    def dissolve(self, pool: Pool) -> None:
        pool.is_queued = False
        for member in pool.take(len(pool)):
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

    def draw(self, pool: Pool) -> list[Member]:
        lanes = self.scheduler.queue.lanes(pool.first.case)
        work = 0.0
        if lanes > 1:
            work += sum(each.waiting_seconds for each in self._pools.values())
            work += sum(batch.seconds_left(reader) for reader, batch in self.running.items())
        return pool.draw(lanes, work / lanes, self._firsts, in_turn=self.scheduler.queue.runs_in_turn(pool.first.case))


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

    def seconds_left(self, reader: SeveralCases) -> float:
        starting = self._pool.start_up if reader.start_up is None else 0.0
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
        if self.is_over or not members:
            return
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

        def note_pass(judged: Judged) -> None:
            pool.note_time(judged[1].duration)
            pool.start_up = reader.start_up or pool.start_up
            on_pass(judged)

        reader = SeveralCases(launcher.starter, pool.framework, cases, self._lease, next(batches.numbers), note_pass)
        batches.running[reader] = self
        try:
            shared = await launcher.share(reader, self._lease)
        finally:
            del batches.running[reader]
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
        if self._pool.can_share and not self.is_over:
            self._scheduler.emit(Notice(f"the cases of {self._pool.name} get a process each: {why}"))
        self._pool.can_share = False


class BatchAdvice(Policy):
    """Notices that a run without batches spends most of its time on starting processes."""

    def __init__(self, launcher: Launcher, emit: Emit, *, on_hardware: bool) -> None:
        self._launcher = launcher
        self._emit = emit
        self._context = _LONGEST_CONTEXT if on_hardware else 0.0
        self._total = 0.0
        self._at_most: dict[object, list[float]] = defaultdict(list)  # By program: how long each case took to start.

    def note(self, entry: Entry) -> None:
        case, attempt = entry.case, entry.last
        self._total += attempt.duration
        if attempt.outcome != "passed" or case.body.batch is not None or not (member := as_member(case)):
            return
        if not self._launcher.needs_own_process(case):
            own = FRAMEWORKS[member.body.framework].own_seconds(attempt.stdout)
            at_most = _LONGEST_CONTEXT if own is None else attempt.duration - own + self._context
            self._at_most[case.command.words[0] if case.command else case.test].append(min(attempt.duration, at_most))

    def close(self) -> None:
        """What even the quick cases of a program take is the price of its start."""
        programs = [sorted(times) for times in self._at_most.values() if len(times) >= _FEWEST_CASES]
        spent = sum(times[len(times) // 4] * len(times) for times in programs)
        if spent > max(self._total / 2, _LEAST_SECONDS):
            self._emit(Notice(_ADVICE, lasting=True, at_once=False))
