"""The fixtures of specs: each starts before the first node that needs it, and is torn down after the last case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from hitrun.execute.nodes import Node
from hitrun.judge import cases as judge
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.process.tasks import Future, Tasks
from hitrun.spec.models import Fixture


class Provider(Protocol):
    """One fixture, brought up and taken down. A failure is the result of the step that failed."""

    async def bring_up(self, is_wanted: Callable[[], bool]) -> None: ...

    def failure(self) -> CaseResult | None: ...

    async def take_down(self) -> list[CaseResult]: ...


class Fixtures:
    """`submit` is given a node again once a fixture that it waited for is up, or has failed."""

    def __init__(
        self,
        provide: Callable[[Fixture, Case], Provider],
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
        self._last_user: dict[Fixture, Case] = {}
        self._last_teardown: Future | None = None

    def expect(self, cases: Iterable[Case]) -> None:
        self._users.update(fixture for case in cases for fixture in case.test.fixtures)

    def holds(self, node: Node) -> bool:
        """A test's fixtures come up in the order in which it names them, and only as far as they do."""
        for fixture in node.case.test.fixtures:
            self._last_user[fixture] = node.case
            if fixture not in self._begun:
                self._waiting[fixture].append(node)
                if not self._is_ending():
                    self._begun[fixture] = self._provide(fixture, node.case)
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
            is_decided = fixture in self._begun and fixture not in self._waiting
            if is_decided and (failure := self._begun[fixture].failure()):
                result = judge.of_failed_fixture(case, failure, own)
                if own and failure.log:
                    result.warnings += (f"the fixture's output is in {failure.log}",)
                return result
        return None

    def finished(self, case: Case) -> None:
        for fixture in reversed(case.test.fixtures):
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
                self._report(judge.of_failed_teardown(failure, user))
            own.finish()

        self._tasks.start(in_turn())
