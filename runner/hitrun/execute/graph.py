"""The graph of a run's work: builds lead to listings and tries, listings to tries, and a failed try to the next.

Every planned case ends with one result from here, or with none if the run is stopped first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from hitrun.build.manifest import Outcome
from hitrun.discover.errors import ListingError
from hitrun.execute.loop import Loop
from hitrun.execute.nodes import Listing, Node, Try
from hitrun.judge import cases as judge
from hitrun.machine.leases import Lease
from hitrun.model.events import CaseFinished, CasesPlanned, Emit, Notice, RunEnding
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case, InnerCase
from hitrun.plan.plan import Plan
from hitrun.plan.planner import refuse_too_many
from hitrun.plan.targets import names_build_folder
from hitrun.process.supervisor import StoppedError
from hitrun.spec.models import Target, with_needs


class Builds(Protocol):
    build_dir: str

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None: ...

    def outcome_of(self, target: Target) -> Outcome: ...


class Programs(Protocol):
    async def list_cases(self, program: Case, lease: Lease) -> list[InnerCase]: ...

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> CaseResult: ...


class Graph:
    def __init__(
        self, plan: Plan, loop: Loop, builds: Builds, programs: Programs, options: ExecutionOptions, emit: Emit
    ) -> None:
        self._plan = plan
        self._loop = loop
        self._builds = builds
        self._programs = programs
        self._options = options
        self._emit = emit
        self._case_count = plan.planner.count(plan.cases)
        self._undecided: set[Target] = set()
        self._waiting: dict[Target | None, list[Case]] = defaultdict(list)  # Under None, for the whole build.
        self._reported: set[Target] = set()  # Those whose failure a case has reported.
        self._own_results: dict[Target, CaseResult] = {}
        self._discoveries = 1  # The build, and the listings that have yet to end.
        # While it is a list, cases and results gather in it for the plan's check, and nothing is tried.
        self._gathered: list[tuple[Case, CaseResult | None]] | None = [] if plan.needs_all_cases_first else None
        self._why_retired = ""

    def run(self) -> None:
        self._loop.tasks.start(self._build())
        self._loop.run(self._perform)
        for node in self._loop.queue.clear():
            if isinstance(node, Try) and node.failed:
                self._finish(judge.of_tries(node.failed))

    async def _build(self) -> None:
        """The loop starts no node before this first waits, and by then the stale programs are gone."""
        plan = self._plan
        needed = [need for case in plan.cases if case.runs for need in case.test.needs]
        targets = list(dict.fromkeys([*needed, *plan.extra_targets]))
        self._undecided.update(targets)
        for case in plan.cases:
            if targets and case.runs and names_build_folder(case.body, self._builds.build_dir):
                self._waiting[None].append(case)
            else:
                self._when_built(case)
        try:
            if targets:
                await self._builds.build(targets, self._on_outcome)
        except StoppedError:
            return
        self._on_outcome(None)
        self._report_targets()
        self._end_discovery()

    def _on_outcome(self, target: Target | None) -> None:
        self._undecided.discard(target)
        for case in self._waiting.pop(target, ()):
            self._when_built(case)

    def _when_built(self, case: Case) -> None:
        needs = case.test.needs if case.runs else ()
        if awaited := next((need for need in needs if need in self._undecided), None):
            self._waiting[awaited].append(case)
        elif unbuilt := judge.of_unbuilt(case, [self._builds.outcome_of(need) for need in needs]):
            if unbuilt.fails:
                self._reported.update(with_needs(needs))
            self._admit(case, unbuilt)
        elif case.runs and case.is_program:
            self._discoveries += 1
            self._enqueue(Listing(case))
        else:
            self._admit(case)

    def _report_targets(self) -> None:
        """A failed build that no case reports has a result of its own. So has a build that was asked for by its id."""
        is_named = not self._plan.workload.selection.is_unfiltered
        for place, target in enumerate(self._plan.extra_targets):
            outcome = self._builds.outcome_of(target)
            if target not in self._reported and (is_named or outcome.status == "failed"):
                self._own_results[target] = judge.of_target(target, outcome, place)

    def _end_discovery(self) -> None:
        self._discoveries -= 1
        if self._discoveries:
            return
        if self._gathered is not None:
            gathered, self._gathered = self._gathered, None
            self._plan.check([case for case, _ in gathered], list(self._own_results))
            for case, result in gathered:
                self._admit(case, result)
        for result in self._own_results.values():
            self._finish(result)

    def _admit(self, case: Case, result: CaseResult | None = None) -> None:
        """The case is whole now. It comes with a result if something has kept it from running."""
        if self._gathered is not None:
            self._gathered.append((case, result))
        elif result or not case.runs:
            self._finish(result or judge.without_running(case))
        else:
            repeats = self._plan.planner.repeats(case)
            if repeats[0] is not case:
                self._replace(case, repeats)
            for each in repeats:
                self._enqueue(Try(each))

    def _replace(self, case: Case, others: Sequence[Case]) -> None:
        self._emit(CasesPlanned([each.unfinished() for each in others], str(case.id)))

    def _enqueue(self, node: Node) -> None:
        if self._why_retired and not self._loop.queue.can_serve(node.case.demand):
            self._give_up(node)
        else:
            self._loop.queue.add(node)

    async def _perform(self, node: Node, lease: Lease) -> None:
        if isinstance(node, Try):
            await self._try(node, lease)
        else:
            await self._list(node.case, lease)

    async def _list(self, program: Case, lease: Lease) -> None:
        try:
            listed = await self._programs.list_cases(program, lease)
        except StoppedError:
            return
        except ListingError as error:
            result = judge.of_error(program, str(error), error.output)
            self._admit(program, result)
            if error.survivors:
                self._retire(lease, result)
        else:
            cases = self._plan.planner.inner_cases(program, listed)
            self._case_count += self._plan.planner.count(cases) - 1
            refuse_too_many(self._case_count)
            self._replace(program, cases)
            for case in cases:
                self._admit(case)
        self._end_discovery()

    async def _try(self, node: Try, lease: Lease) -> None:
        result = await self._programs.attempt(node.case, lease, len(node.failed))
        tries = (*node.failed, result)
        if judge.deserves_retry(node.case, result, len(node.failed)):
            self._enqueue(Try(node.case, tries))
        else:
            self._finish(judge.of_tries(tries))
        if result.survivors:
            self._retire(lease, result)

    def _retire(self, lease: Lease, result: CaseResult) -> None:
        lease.abandon()
        self._emit(Notice(f"{result.id}: {result.message}", lasting=True))
        self._why_retired = f"its devices are out of use: a process of {result.id} survived SIGKILL"
        for node in self._loop.queue.retire(lease.devices):
            self._give_up(node)

    def _give_up(self, node: Node) -> None:
        error = judge.of_error(node.case, self._why_retired)
        if isinstance(node, Try):
            self._finish(judge.of_tries((*node.failed, error)))
        else:
            self._admit(node.case, error)
            self._end_discovery()

    def _finish(self, result: CaseResult) -> None:
        if self._options.fail_on_skip:
            result = judge.under_fail_on_skip(result)
        self._emit(CaseFinished(result))
        if self._options.fail_fast and result.fails and not self._loop.is_ending:
            self._emit(RunEnding(f"--fail-fast ended the run after {result.id} failed"))
            self._loop.end()
