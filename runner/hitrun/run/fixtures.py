"""The fixtures of specs: each starts before the first job that needs it, and is torn down after the last case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from hitrun.judge import attempts, verdict
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process.tasks import Future, Tasks
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry
from hitrun.spec.models import Fixture


class Provider(Protocol):
    """One fixture, brought up and taken down."""

    async def bring_up(self, is_wanted: Callable[[], bool]) -> None: ...

    def failure(self) -> FailedStep | None: ...

    async def take_down(self) -> list[FailedStep]: ...


class Fixtures:
    """`submit` is given a job again once a fixture that it waited for is up, or has failed."""

    def __init__(
        self,
        provide: Callable[[Fixture, Case], Provider],
        tasks: Tasks,
        is_ending: Callable[[], bool],
        submit: Callable[[Job], None],
        report: Callable[[CaseResult], None],
    ) -> None:
        self._provide = provide
        self._tasks = tasks
        self._is_ending = is_ending
        self._submit = submit
        self._report = report
        self._users: Counter[Fixture] = Counter()  # The cases that have yet to end.
        self._begun: dict[Fixture, Provider] = {}
        self._waiting: dict[Fixture, list[Job]] = defaultdict(list)  # For those that are on their way up.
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
                if not self._is_ending():
                    self._begun[fixture] = self._provide(fixture, job.case)
                    self._tasks.start(self._bring_up(fixture))
                return True
            if fixture in self._waiting:
                self._waiting[fixture].append(job)
                return True
            if self._begun[fixture].failure():
                break
        return False

    async def _bring_up(self, fixture: Fixture) -> None:
        await self._begun[fixture].bring_up(lambda: not self._is_ending())
        if not self._is_ending():
            for job in self._waiting.pop(fixture):
                self._submit(job)

    def obstacle(self, case: Case, own: Attempt | None = None) -> Attempt | None:
        """`own` is what the case came to, if it has run meanwhile."""
        for fixture in case.test.fixtures:
            is_decided = fixture in self._begun and fixture not in self._waiting
            if is_decided and (failure := self._begun[fixture].failure()):
                return attempts.of_failed_fixture(failure, own)
        return None

    def release(self, entry: Entry) -> None:
        for fixture in reversed(entry.case.test.fixtures):
            self._users[fixture] -= 1
            if not self._users[fixture] and fixture in self._begun and not self._is_ending():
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
            own.finish()

        self._tasks.start(in_turn())
