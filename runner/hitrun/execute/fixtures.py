"""The fixtures of specs: each starts before the first node that needs it, and is torn down after the last case."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import structs

from hitrun.execute.nodes import Node
from hitrun.execute.runner import Runner
from hitrun.execute.services import Service
from hitrun.execute.starter import Starter
from hitrun.files import remove_tree
from hitrun.judge import cases as judge
from hitrun.machine.leases import Lease
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process.tasks import Tasks
from hitrun.spec.models import Fixture


class Provider(Protocol):
    """One fixture, brought up and taken down. A failure is the result of the step that failed."""

    async def bring_up(self, is_wanted: Callable[[], bool]) -> None: ...

    def failure(self) -> CaseResult | None: ...

    async def take_down(self) -> CaseResult | None: ...


class LocalFixture:
    def __init__(self, fixture: Fixture, runner: Runner, starter: Starter) -> None:
        self._fixture = fixture
        self._runner = runner
        # Like a call, its commands see the run's devices and hold none.
        self._steps = {
            name: structs.replace(Case.for_test(test), mask=starter.mask_for_all())
            for name, test in fixture.steps.items()
        }
        self._service = Service(self._steps["service"], fixture.ready, starter) if "service" in self._steps else None
        self._failed_set_up: CaseResult | None = None

    async def _run(self, step: str) -> CaseResult | None:
        result = await self._runner.attempt(self._steps[step], Lease(), 0) if step in self._steps else None
        return result if result and result.status != "passed" else None

    async def bring_up(self, is_wanted: Callable[[], bool]) -> None:
        remove_tree(self._fixture.folder)
        os.makedirs(self._fixture.folder)
        self._failed_set_up = await self._run("setup")
        if self._service and not self._failed_set_up and is_wanted():
            await self._service.start()

    def failure(self) -> CaseResult | None:
        return self._failed_set_up or (self._service.failure() if self._service else None)

    async def take_down(self) -> CaseResult | None:
        """Its folder stays if something went wrong, for the user to look at."""
        was_sound = not self.failure()
        survivors = await self._service.stop() if self._service else ""
        failure = await self._run("teardown")
        if "setup" in self._steps:
            await self._runner.end_leftovers(self._steps["setup"])
        if survivors:
            return failure or self._steps["service"].result("error", f"{survivors} survived SIGKILL")
        if was_sound and not failure:
            remove_tree(self._fixture.folder)
        return failure


class Fixtures:
    """`submit` is given a node again once a fixture that it waited for is up, or has failed."""

    def __init__(
        self,
        provide: Callable[[Fixture], Provider],
        tasks: Tasks,
        is_ending: Callable[[], bool],
        submit: Callable[[Node], None],
        report: Callable[[CaseResult], None],
    ) -> None:
        self._provide = provide
        self._tasks = tasks
        self._is_ending = is_ending
        self._submit = submit
        self._report = report
        self._users: Counter[Fixture] = Counter()  # The cases that have yet to end.
        self._begun: dict[Fixture, Provider] = {}
        self._waiting: dict[Fixture, list[Node]] = defaultdict(list)  # For those that are on their way up.

    def expect(self, cases: Iterable[Case]) -> None:
        self._users.update(fixture for case in cases for fixture in case.test.fixtures)

    def holds(self, node: Node) -> bool:
        """A test's fixtures come up in the order in which it names them, and only as far as they do."""
        for fixture in node.case.test.fixtures:
            if fixture not in self._begun:
                self._waiting[fixture].append(node)
                if not self._is_ending():
                    self._begun[fixture] = self._provide(fixture)
                    self._tasks.start(self._bring_up(fixture))
                return True
            if fixture in self._waiting:
                self._waiting[fixture].append(node)
                return True
            if self._begun[fixture].failure():
                break
        return False

    async def _bring_up(self, fixture: Fixture) -> None:
        await self._begun[fixture].bring_up(lambda: not self._is_ending())
        if not self._is_ending():
            for node in self._waiting.pop(fixture):
                self._submit(node)

    def error_for(self, case: Case, own: CaseResult | None = None) -> CaseResult | None:
        """The case's result if a fixture of its test has failed. `own` is what it came to meanwhile."""
        for fixture in case.test.fixtures:
            if fixture in self._begun and (failure := self._begun[fixture].failure()):
                return judge.of_failed_fixture(case, failure, own)
        return None

    def finished(self, case: Case) -> None:
        unused = []
        for fixture in reversed(case.test.fixtures):
            self._users[fixture] -= 1
            if not self._users[fixture] and fixture in self._begun and not self._is_ending():
                unused.append(self._begun.pop(fixture))
        self._take_down(unused)

    def close(self) -> None:
        self._take_down([self._begun.popitem()[1] for _ in range(len(self._begun))])

    def _take_down(self, providers: list[Provider]) -> None:
        async def one_by_one() -> None:
            for provider in providers:
                if failure := await provider.take_down():
                    self._report(judge.of_failed_teardown(failure))

        if providers:
            self._tasks.start(one_by_one())
