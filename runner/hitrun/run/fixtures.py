"""The fixtures of specs: each starts before the first job that needs it, and is torn down after the last case.

A fixture with `gpus` first waits in the queue for its devices, and keeps them until it has been torn down.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import structs

from hitrun.judge import attempts, verdict
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.results import CaseResult
from hitrun.plan.cases import EVERYTHING, Case, Demand
from hitrun.process.tasks import Future
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry
from hitrun.run.loop import Loop
from hitrun.spec.models import ALL_GPUS, Fixture


class Provider(Protocol):
    """One fixture, brought up and taken down."""

    async def bring_up(self, lease: Lease, is_wanted: Callable[[], bool]) -> None: ...

    def failure(self) -> FailedStep | None: ...

    async def take_down(self) -> list[FailedStep]: ...


class Fixtures:
    """`submit` is given a job again once a fixture that it waited for is up, or has failed."""

    def __init__(
        self,
        provide: Callable[[Fixture, Case], Provider],
        loop: Loop,
        submit: Callable[[Job], None],
        report: Callable[[CaseResult], None],
    ) -> None:
        self._provide = provide
        self._loop = loop
        self._submit = submit
        self._report = report
        self._users: Counter[Fixture] = Counter()  # The cases that have yet to end.
        self._begun: dict[Fixture, Provider] = {}
        self._waiting: dict[Fixture, list[Job]] = defaultdict(list)  # For those that are on their way up.
        self._unplaced: dict[Fixture, FailedStep] = {}  # Too few devices were left for these.
        self._last_user: dict[Fixture, Case] = {}
        self._last_teardown: Future | None = None

    def expect(self, entries: Iterable[Entry]) -> None:
        self._users.update(fixture for entry in entries for fixture in entry.case.test.fixtures)

    def holds(self, job: Job) -> bool:
        """A test's fixtures come up in the order in which it names them, and only as far as they do."""
        for fixture in job.case.test.fixtures:
            self._last_user[fixture] = job.case
            if fixture not in self._begun:
                self._waiting[fixture].append(job)
                if not self._loop.is_ending:
                    self._begun[fixture] = self._provide(fixture, job.case)
                    self._begin(fixture, job.case)
                return True
            if fixture in self._waiting:
                self._waiting[fixture].append(job)
                return True
            if self._failure(fixture):
                break
        return False

    def _begin(self, fixture: Fixture, user: Case) -> None:
        if not (fixture.gpus and fixture.steps):
            self._loop.tasks.start(self.bring_up(fixture, Lease()))
            return
        devices = tuple(range(self._loop.queue.device_count))
        count = len(devices) if fixture.gpus == ALL_GPUS else fixture.gpus
        demand = Demand(count, devices, EVERYTHING, beside=user.demand.beside, for_fixture=fixture.folder)
        first_step = Case.for_test(next(iter(fixture.steps.values())))
        self._submit(_BringUp(structs.replace(first_step, demand=demand), fixture, self))

    async def bring_up(self, fixture: Fixture, lease: Lease) -> None:
        await self._begun[fixture].bring_up(lease, lambda: not self._loop.is_ending)
        self._submit_waiting(fixture)

    def give_up(self, fixture: Fixture, why: Attempt) -> None:
        self._unplaced[fixture] = FailedStep(fixture.id, why)
        self._submit_waiting(fixture)

    def _failure(self, fixture: Fixture) -> FailedStep | None:
        return self._unplaced.get(fixture) or self._begun[fixture].failure()

    def _submit_waiting(self, fixture: Fixture) -> None:
        if not self._loop.is_ending:
            for job in self._waiting.pop(fixture):
                self._submit(job)

    def obstacle(self, case: Case, own: Attempt | None = None) -> Attempt | None:
        """`own` is what the case came to, if it has run meanwhile."""
        for fixture in case.test.fixtures:
            is_decided = fixture in self._begun and fixture not in self._waiting
            if is_decided and (failure := self._failure(fixture)):
                return attempts.of_failed_fixture(failure, own)
        return None

    def release(self, entry: Entry) -> None:
        for fixture in reversed(entry.case.test.fixtures):
            self._users[fixture] -= 1
            if not self._users[fixture] and fixture in self._begun and not self._loop.is_ending:
                self._take_down(fixture)

    def close(self) -> None:
        for fixture in reversed(list(self._begun)):
            self._take_down(fixture)

    def _take_down(self, fixture: Fixture) -> None:
        """One at a time, since a teardown may use a fixture that came up before its own."""
        provider, user = self._begun.pop(fixture), self._last_user[fixture].unfinished().base_id
        earlier, own = self._last_teardown, Future()
        self._last_teardown = own

        async def in_turn() -> None:
            if earlier:
                await earlier
            for failure in await provider.take_down():
                self._report(verdict.of_failed_teardown(failure, user))
            self._loop.queue.release_fixture(fixture.folder)
            own.finish()

        self._loop.tasks.start(in_turn())


class _BringUp(Job):
    """Brings a fixture up once it has its devices."""

    def __init__(self, case: Case, fixture: Fixture, fixtures: Fixtures) -> None:
        super().__init__(Entry(case))
        self._fixture = fixture
        self._fixtures = fixtures

    @property
    def is_urgent(self) -> bool:
        return True  # Its tests wait for it.

    async def run(self, lease: Lease) -> None:
        await self._fixtures.bring_up(self._fixture, lease)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._fixtures.give_up(self._fixture, obstacle or Attempt("error", "too few devices are left for it"))
