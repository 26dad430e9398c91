"""The graph of a run's work: builds lead to listings and tries, listings to tries, and a failed try to the next.

Every planned case ends with one result from here, or with none if the run is stopped first.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from hitrun.discover.errors import ListingError
from hitrun.execute.depends import Depends
from hitrun.execute.discovery import Builds, Discovery
from hitrun.execute.fixtures import Fixtures, Provider
from hitrun.execute.loop import Loop
from hitrun.execute.nodes import Batch, Node, Try
from hitrun.judge import cases as judge
from hitrun.machine.leases import Lease
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, Emit, Notice, RunEnding
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case, InnerCase
from hitrun.plan.plan import Plan
from hitrun.plan.resources import Pool
from hitrun.process.supervisor import StoppedError
from hitrun.spec.models import Fixture, Test

if TYPE_CHECKING:
    from hitrun.execute.batches import Batches


class Programs(Protocol):
    """What starts processes for the graph."""

    async def list_cases(self, program: Case, lease: Lease) -> list[InnerCase]: ...

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> CaseResult: ...

    def provide(self, fixture: Fixture, user: Case) -> Provider: ...

    def batches(self, loop: Loop, graph: Graph) -> Batches: ...


class Graph:
    def __init__(
        self,
        plan: Plan,
        loop: Loop,
        builds: Builds,
        programs: Programs,
        options: ExecutionOptions,
        emit: Emit,
        known_ids: Sequence[str] = (),
    ) -> None:
        self._planner = plan.planner
        self._loop = loop
        self._programs = programs
        self._options = options
        self._emit = emit
        self._discovery = Discovery(plan, builds, self, known_ids, emit)
        self._depends = Depends(self._submit_later)
        self._fixtures = Fixtures(programs.provide, loop.tasks, lambda: loop.is_ending, self.submit, self._report)
        self._fixtures.expect(plan.cases)
        self._pools: dict[Test, Pool] = {}  # The resource files that tests of CTest folders have written.
        self._why_retired = ""
        self.on_whole_case: Callable[[Case], None] | None = None  # If set, it gets the cases, and none is tried.

    @cached_property
    def _batches(self) -> Batches:
        return self._programs.batches(self._loop, self)

    def run(self) -> None:
        self._loop.tasks.start(self._discovery.build())
        self._loop.run(self._perform)
        self._drop_queued()
        self._loop.allow_clean_ups()
        for case in self._depends.owed_clean_ups():
            self.submit(Try(case))
        self._loop.run(self._perform)
        self._drop_queued()
        self._fixtures.close()
        self._loop.run(self._perform)

    def _drop_queued(self) -> None:
        for node in self._loop.queue.clear():
            if isinstance(node, Try) and node.failed:
                self.finish(node.case, judge.of_tries(node.failed))

    def replace(self, case: Case, others: Sequence[Case]) -> None:
        self._emit(CasesPlanned([each.unfinished() for each in others], str(case.id)))
        self._fixtures.expect(others)
        self._fixtures.finished(case)

    def admit(self, cases: Sequence[Case]) -> None:
        """Whole cases: all those of a program at once, since they may depend on each other."""
        if self.on_whole_case:
            for case in cases:
                self.on_whole_case(case)
            return
        repeats: list[Case] = []
        for case in cases:
            repeats += (own := self._planner.repeats(case))
            if own[0] is not case:
                self.replace(case, own)
        self._depends.expect(repeats)
        for case in repeats:
            if case.runs:
                self.submit(Try(case))
            else:
                self.finish(case, judge.without_running(case))

    def _submit_later(self, node: Node) -> None:
        """Not within the call that freed it, or a long chain of failures would be as deep a recursion."""

        async def submit() -> None:
            self.submit(node)

        self._loop.tasks.start(submit())

    def submit(self, node: Node) -> None:
        """It is queued once its fixtures are up and those that it depends on have ended."""
        if self._fixtures.holds(node) or self._depends.holds(node):
            return
        case = node.case
        if case.test in self._pools and case.imported and case.imported.groups and isinstance(node, Try):
            case = self._planner.placed(case, self._pools[case.test])
            node = Try(case, node.failed)
        is_first_try = isinstance(node, Try) and not node.failed
        if not (is_first_try and self._wants_batch(case) and not self._obstacle(case) and self._batches.take(case)):
            self.enqueue(node)

    def _wants_batch(self, case: Case) -> bool:
        """A sanitizer's findings are the whole process's."""
        is_asked = self._options.batch if case.body.batch is None else case.body.batch
        return is_asked and not self._options.sanitize

    def enqueue(self, node: Node) -> None:
        if error := self._obstacle(node.case):
            self._give_up(node, error)
        else:
            self._loop.queue.add(node)

    def _obstacle(self, case: Case) -> CaseResult | None:
        if not case.runs:
            return judge.without_running(case)
        if set_up := self._depends.failed_set_up(case):
            return judge.of_error(case, f"its fixture's set-up test '{set_up}' failed")
        if set_up := self._depends.skipped_set_up(case):
            return case.result("skipped", f"its fixture's set-up test '{set_up}' is skipped")
        if self._why_retired and not self._loop.queue.can_serve(case.demand):
            return judge.of_error(case, self._why_retired)
        return self._fixtures.error_for(case)

    def _give_up(self, node: Node, result: CaseResult) -> None:
        if isinstance(node, Try):
            self.finish(node.case, judge.of_tries((*node.failed, result)))
        elif isinstance(node, Batch):
            for case in self._batches.dissolve(node):
                self.enqueue(Try(case))
        else:
            self._discovery.not_listed(node.case, result)

    async def _perform(self, node: Node, lease: Lease) -> None:
        if error := self._fixtures.error_for(node.case):
            self._give_up(node, error)
        elif isinstance(node, Try):
            await self._try(node, lease)
        elif isinstance(node, Batch):
            await self._batches.perform(node, lease)
        else:
            with contextlib.suppress(StoppedError):
                await self._list(node.case, lease)

    async def _list(self, program: Case, lease: Lease) -> None:
        try:
            inners = await self._programs.list_cases(program, lease)
        except ListingError as error:
            result = judge.of_error(program, str(error), error.output)
            if error.survivors:
                self.retire(lease, result)
            self._discovery.not_listed(program, result, error)
        else:
            self._discovery.listed(self._planner.listed(program, inners))

    async def _try(self, node: Try, lease: Lease) -> None:
        case = node.case
        self._depends.started(case)
        result = await self._programs.attempt(case, lease, len(node.failed))
        if result.survivors:
            self.retire(lease, result)
        self.conclude(case, result, node.failed)

    def conclude(self, case: Case, result: CaseResult, failed: tuple[CaseResult, ...] = ()) -> None:
        """The end of one try. `failed` are those before it."""
        self._depends.started(case)
        if not result.unfinished:
            result = self._fixtures.error_for(case, result) or result
        if result.disturbed:
            self._batches.put_first(case)
        if case.imported and case.imported.generated_file and result.status == "passed":
            from hitrun.discover.ctest import read_resource_file

            with contextlib.suppress(ValueError):
                self._pools[case.test] = read_resource_file(case.imported.generated_file)
        tries = (*failed, result)
        if judge.deserves_retry(case, result, len(failed)) and not self._loop.is_ending:
            self.submit(Try(case, tries))
        else:
            self.finish(case, judge.of_tries(tries))

    def reopen(self, case: Case, result: CaseResult) -> None:
        """Takes back the result of a case whose shared process has since gone wrong."""
        if self._options.fail_on_skip:
            result = judge.under_fail_on_skip(result)
        self._emit(CaseReopened(case.unfinished(), result.status))
        self._depends.expect([case])
        self._fixtures.expect([case])

    def report_problem(self, result: CaseResult) -> None:
        self._report(result)

    def retire(self, lease: Lease, result: CaseResult) -> None:
        lease.abandon()
        self._emit(Notice(f"{result.id}: {result.message}", lasting=True))
        self._why_retired = f"its devices are out of use: a process of {result.id} survived SIGKILL"
        for node in self._loop.queue.retire(lease.devices):
            self._give_up(node, judge.of_error(node.case, self._why_retired))

    def finish(self, case: Case | None, result: CaseResult) -> None:
        self._report(result)
        if case:
            self._depends.finished(case, result)
            self._fixtures.finished(case)

    def _report(self, result: CaseResult) -> None:
        if self._options.fail_on_skip:
            result = judge.under_fail_on_skip(result)
        self._emit(CaseFinished(result))
        if self._options.fail_fast and result.fails and not self._loop.has_ended_early:
            self._emit(RunEnding(f"--fail-fast ended the run after {result.id} failed"))
            self._loop.end()
