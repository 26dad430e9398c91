"""The batches of a run: cases gather in pools, and each pool has one node in the queue while any of them wait."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from hitrun.discover import discovered
from hitrun.discover.errors import ListingError
from hitrun.errors import MachineError
from hitrun.execute.batch import BatchRun, Results
from hitrun.execute.batch_pools import Member, Pool
from hitrun.execute.launch import LaunchError
from hitrun.execute.lister import Lister
from hitrun.execute.loop import Loop
from hitrun.execute.nodes import Batch, Node, Try
from hitrun.execute.runner import Runner
from hitrun.execute.shared_process import Judged, Outcome, SharedProcess
from hitrun.execute.starter import Starter
from hitrun.files import shown
from hitrun.machine.leases import Lease
from hitrun.model.events import Emit, Notice
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult
from hitrun.plan.batches import may_share, needs_of
from hitrun.plan.cases import Address, Case, InnerCase
from hitrun.process.limits import ShortageError
from hitrun.process.supervisor import StoppedError


class Graph(Results, Protocol):
    def enqueue(self, node: Node) -> None: ...

    def retire(self, lease: Lease, result: CaseResult) -> None: ...


class Batches:
    def __init__(
        self,
        starter: Starter,
        runner: Runner,
        lister: Lister,
        remembered: Remembered,
        loop: Loop,
        graph: Graph,
        emit: Emit,
    ) -> None:
        self.starter, self.runner, self.loop, self.graph, self.emit = starter, runner, loop, graph, emit
        self.numbers = itertools.count(1)
        self.running: set[SharedProcess] = set()
        self._lister = lister
        self._timings = remembered.timings
        self._firsts = set(remembered.disturbed)
        self._failed = set(remembered.failed)
        self._pools: dict[Hashable, Pool] = {}
        self._queued: dict[Node, Pool] = {}

    def take(self, case: Case) -> bool:
        """False if it needs a process of its own, as one that is likely to fail again would in the end."""
        if not may_share(case) or case.id.base in self._failed:
            return False
        assert case.inner
        framework, inner = case.body.framework, case.inner
        program: tuple[str, ...] = ()
        if case.imported:
            if not (found := discovered.behind(case.imported.command)) or "GTEST_REPEAT" in case.body.env:
                return False
            framework, program = found.framework, found.program
            inner = InnerCase(found.name, address=Address(found.name, found.name, case.index))
        key = (case.id.repeat, program, needs_of(case))
        if not (pool := self._pools.get(key)):
            pool = self._pools[key] = Pool(shown(program[0]) if program else case.test.id, framework, program)
        member = Member(case, inner, self._timings.get(case.id.base))
        if program and framework == "catch2" and pool.is_listed:
            return self._add_listed(pool, member)
        self.add(pool, [member])
        return True

    def _add_listed(self, pool: Pool, member: Member) -> bool:
        if inner := pool.listed.get(member.inner.name):
            self.add(pool, [Member(member.case, inner, member.seconds)])
        return bool(inner)

    def add(self, pool: Pool, members: Sequence[Member]) -> None:
        pool.waiting += members
        if pool.waiting and not pool.is_queued:
            pool.is_queued = True
            self.loop.tasks.start(self._queue(pool))

    async def _queue(self, pool: Pool) -> None:
        """As a task, so that the cases that come with this one count for its place in the queue."""
        if not pool.can_share:
            for member in self._take_all(pool):
                self.graph.enqueue(Try(member.case))
            return
        node = Batch(pool.waiting[0].case, pool.total(pool.waiting))
        self._queued[node] = pool
        self.graph.enqueue(node)

    def _take_all(self, pool: Pool) -> list[Member]:
        members, pool.waiting, pool.is_queued = pool.waiting, [], False
        return members

    def dissolve(self, node: Batch) -> list[Case]:
        """For a node that cannot run."""
        return [member.case for member in self._take_all(self._queued.pop(node))]

    async def perform(self, node: Batch, lease: Lease) -> None:
        pool = self._queued.pop(node)
        if not pool.is_listed and len(pool.waiting) > 1:
            await self._list(pool, node.case, lease)
        members = self._draw(pool, node.case) if pool.can_share and pool.waiting else []
        pool.is_queued = False
        self.add(pool, [])
        processes = _Processes(self, pool, lease)
        if self.loop.is_ending or not members:
            return
        if len(members) == 1:
            self.graph.conclude(members[0].case, await processes.alone(members[0].case))
        else:
            await BatchRun(members, processes, self.graph, next(self.numbers)).run()

    async def _list(self, pool: Pool, case: Case, lease: Lease) -> None:
        """CTest knows a Catch2 case only by a name, which may take other cases too, or one that is disabled."""
        try:
            listed = await self._lister.list_program(case, lease, pool.framework, pool.program)
        except (ListingError, LaunchError, StoppedError):
            listed = []
        pool.listed, pool.is_listed = discovered.by_sole_title(listed), True
        members, pool.waiting = pool.waiting, []
        for member in members:
            if not self._add_listed(pool, member):
                self.graph.enqueue(Try(member.case))

    def _draw(self, pool: Pool, case: Case) -> list[Member]:
        lanes = self.loop.queue.lanes(case)
        work = 0.0
        if lanes > 1:
            work += sum(each.total(each.waiting) for each in self._pools.values() if each.waiting)
            for process in self.running:
                work += process.pool.total(process.left.values()) + (0 if process.has_begun else process.pool.start_up)
        members = pool.draw(lanes, work / lanes, self._firsts)
        # Two of CTest's tests may run the same case.
        by_case = {member.inner: member for member in reversed(members)}
        pool.waiting += [member for member in members if by_case[member.inner] is not member]
        return [member for member in members if by_case[member.inner] is member]

    def put_first(self, case: Case) -> None:
        self._firsts.add(case.id.base)


class _Processes:
    """Those of one batch."""

    def __init__(self, batches: Batches, pool: Pool, lease: Lease) -> None:
        self._batches = batches
        self._pool = pool
        self._lease = lease
        self._has_survivors = False

    @property
    def is_over(self) -> bool:
        return self._has_survivors or self._batches.loop.is_ending

    async def share(self, members: Sequence[Member], on_pass: Callable[[Judged], None]) -> Outcome:
        batches = self._batches

        def note_pass(judged: Judged) -> None:
            self._pool.note_time(judged[1].duration)
            on_pass(judged)

        process = SharedProcess(batches.starter, self._pool, members, next(batches.numbers), note_pass)
        batches.running.add(process)
        try:
            outcome = await process.run(self._lease)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as error:
            return Outcome(confusion=str(error))
        finally:
            batches.running.remove(process)
        if outcome.survivor:
            self._retire(outcome.survivor)
        return outcome

    async def alone(self, case: Case) -> CaseResult:
        result = await self._batches.runner.attempt(case, self._lease, 0)
        if result.survivors:
            self._retire(result)
        return result

    def _retire(self, result: CaseResult) -> None:
        self._has_survivors = True
        self._batches.graph.retire(self._lease, result)

    def give_back(self, members: Sequence[Member]) -> None:
        self._batches.add(self._pool, members)

    def give_up_sharing(self, why: str) -> None:
        if self._pool.can_share and not self.is_over:
            self._batches.emit(Notice(f"the cases of {self._pool.name} get a process each: {why}"))
        self._pool.can_share = False
