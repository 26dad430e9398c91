"""The graph of a run's work: builds lead to listings and tries, listings to tries, and a failed try to the next.

Every planned case ends with one result from here, or with none if the run is stopped first.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from hitrun.discover.errors import ListingError, NoCasesError
from hitrun.execute.depends import Depends
from hitrun.execute.discovery import Builds, Discovery
from hitrun.execute.fixtures import Fixtures, Provider
from hitrun.execute.loop import Loop
from hitrun.execute.nodes import Batch, Listing, Node, Trial, Try
from hitrun.judge import cases as judge
from hitrun.machine.leases import Lease
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, Emit, Notice, RunEnding
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult, problem
from hitrun.plan.cases import Case, Demand, InnerCase
from hitrun.plan.plan import Plan
from hitrun.plan.resources import Pool
from hitrun.platforms.inventory import Device
from hitrun.process.supervisor import StoppedError
from hitrun.spec.models import Fixture, Test

if TYPE_CHECKING:
    from hitrun.execute.batches import Batches
    from hitrun.execute.cross_checks import CrossChecks

_PASSES_KEPT = 50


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
        devices: Sequence[Device] = (),
    ) -> None:
        self._planner = plan.planner
        self._loop = loop
        self._programs = programs
        self._options = options
        self._emit = emit
        self._discovery = Discovery(plan, builds, self, known_ids, emit)
        self._depends = Depends(self._submit_later)
        self._fixtures = Fixtures(programs.provide, loop.tasks, lambda: loop.is_ending, self.submit, self.report)
        self._fixtures.expect(plan.cases)
        self._pools: dict[Test, Pool] = {}  # The resource files that tests of CTest folders have written.
        self._devices = devices
        self._why_retired: dict[int, str] = {}
        self._pinned: set[int] = set()
        self._unpinned: set[Test] = set()
        if options.pin_devices:
            from hitrun.execute.placement import find_pinned

            self._pinned = find_pinned(options.pin_devices, devices, emit)
        self._checks: CrossChecks | None = None
        self._passes: deque[tuple[Case, CaseResult]] = deque(maxlen=_PASSES_KEPT)  # For the checks, once there are any.
        self._passed_by_failing: dict[Case, tuple[int, ...]] = {}  # With their devices, which may turn out dead.
        self.on_whole_case: Callable[[Case], None] | None = None  # If set, it gets the cases, and none is tried.

    @cached_property
    def _batches(self) -> Batches:
        return self._programs.batches(self._loop, self)

    def _cross_checks(self) -> CrossChecks | None:
        """For a run that has had a failure."""
        is_wanted = self._options.cross_check and len(self._devices) > 1 and not (self._pinned or self.on_whole_case)
        if is_wanted and not self._checks:
            from hitrun.execute.cross_checks import CrossChecks

            self._checks = CrossChecks(self._devices, self._loop, self, self._emit)
            while self._passes:
                self._checks.note(*self._passes.popleft())
        return self._checks

    def run(self) -> None:
        self._loop.tasks.start(self._discovery.build())
        self._loop.run(self._perform)
        while self._checks and self._checks.go_on():
            self._loop.run(self._perform)
        if self._checks:
            self._checks.close()
        self._drop_queued()
        self._loop.allow_clean_ups()
        for case in self._depends.owed_clean_ups():
            self.submit(Try(case))
        self._loop.run(self._perform)
        self._drop_queued()
        self._fixtures.close()
        self._loop.run(self._perform)

    def _drop_queued(self) -> None:
        """With what that frees, or it would run among the clean-ups."""
        while self._loop.queue or self._loop.tasks:
            for node in self._loop.queue.clear():
                if isinstance(node, Try) and node.failed:
                    self.finish(node.case, judge.of_tries(node.failed))
            self._loop.run(self._perform)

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
        elif (demand := self._narrowed(node)) is None or self._loop.queue.can_serve(demand):
            self._loop.queue.add(node, demand)
        elif isinstance(node, Try):  # Too few devices are left of the model that it failed on.
            self.finish(node.case, judge.of_tries(node.failed))
        elif isinstance(node, Listing):
            self._give_up(node, judge.of_tries(node.failed))

    def _narrowed(self, node: Node) -> Demand | None:
        failed = node.failed if isinstance(node, Try | Listing) else ()
        if not (failed or self._pinned):
            return None
        from hitrun.execute import placement

        in_use = self._loop.queue.devices
        demand = placement.within(node.case.demand, self._pinned.intersection(in_use))
        if self._pinned and demand.count < len(demand.among) and not self._pinned.issuperset(demand.among):
            self._note_unpinned(node.case.test)
        if not failed:
            return demand
        stays = isinstance(node, Try) and judge.retry_stays(node.case, failed[-1])
        return placement.for_retry(demand, failed, in_use, self._devices, stays=stays)

    def _note_unpinned(self, test: Test) -> None:
        if test not in self._unpinned:
            self._unpinned.add(test)
            self._emit(Notice(f"--pin-devices names too few devices that fit {test.id}, so it takes any", lasting=True))

    def _obstacle(self, case: Case) -> CaseResult | None:
        if not case.runs:
            return judge.without_running(case)
        if case.imported:
            if set_up := self._depends.failed_set_up(case):
                return judge.of_error(case, f"its fixture's set-up test '{set_up}' failed")
            if set_up := self._depends.skipped_set_up(case):
                return case.result("skipped", f"its fixture's set-up test '{set_up}' is skipped")
        if self._why_retired and not self._loop.queue.can_serve(case.demand):
            reasons = (self._why_retired[each] for each in case.demand.among if each in self._why_retired)
            return judge.of_error(case, "; ".join(dict.fromkeys(reasons)))
        return self._fixtures.error_for(case)

    def _give_up(self, node: Node, result: CaseResult) -> None:
        if isinstance(node, Try):
            stays_failed = node.failed and not self._loop.queue.can_serve(node.case.demand)
            self.finish(node.case, judge.of_tries(node.failed if stays_failed else (*node.failed, result)))
        elif isinstance(node, Trial):
            self._trial_ended(None)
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
        elif isinstance(node, Trial):
            await self._trial(node.case, lease)
        elif isinstance(node, Listing):
            with contextlib.suppress(StoppedError):
                await self._list(node, lease)

    async def _list(self, node: Listing, lease: Lease) -> None:
        program, started = node.case, time.time()
        try:
            inners = await self._programs.list_cases(program, lease)
        except ListingError as error:
            result = judge.of_error(program, str(error), error.output)
            result.held, result.started, result.duration = lease.devices, started, round(time.time() - started, 6)
            if error.survivors:
                self.retire(lease, result)
            if not node.failed and self._may_list_elsewhere(program, lease, error):
                self.enqueue(Listing(program, (result,)))
            else:
                self._discovery.not_listed(program, judge.of_tries((*node.failed, result)), error)
        else:
            if node.failed and self._checks:
                node.failed[0].warnings += ("its cases were listed on another device, and have their own results",)
                self._checks.note_unlisted(program, node.failed[0])
            self._discovery.listed(self._planner.listed(program, inners))

    def _may_list_elsewhere(self, program: Case, lease: Lease, error: ListingError) -> bool:
        """Or a sick device would cost a program all its cases, and none of them could show it."""
        is_hopeless = isinstance(error, NoCasesError) or error.survivors or program.body.ctest
        if is_hopeless or self._options.fail_fast or not (checks := self._cross_checks()):
            return False
        others = set(program.demand.among).difference(lease.devices)
        return any(others.intersection(checks.siblings(device)) for device in lease.devices)

    async def _trial(self, case: Case, lease: Lease) -> None:
        result = await self._programs.attempt(case, lease, 0)
        if result.survivors:
            self.report(problem(str(case.id), result.message))
            self.retire(lease, result)
        self._trial_ended(result)

    def _trial_ended(self, result: CaseResult | None) -> None:
        if self._checks:
            self._checks.trial_ended(result)

    async def _try(self, node: Try, lease: Lease) -> None:
        case = node.case
        self._depends.started(case)
        result = await self._programs.attempt(case, lease, len(node.failed))
        if result.survivors:
            self.retire(lease, result)
        if case.is_hook and not result.unfinished:
            self._conclude_hook(case, result)
        else:
            self.conclude(case, result, node.failed)

    def _conclude_hook(self, case: Case, result: CaseResult) -> None:
        """It leaves a result only if it fails, or a run in which no test ran would pass by it."""
        if result.status != "passed":
            self.report(judge.of_failed_teardown(result, used_by=case.test.id))
        self._emit(CasesPlanned([], str(case.id)))
        self.release(case, result)

    def conclude(self, case: Case, result: CaseResult, failed: tuple[CaseResult, ...] = ()) -> None:
        """The end of one try. `failed` are those before it."""
        self._depends.started(case)
        if not result.unfinished and (error := self._fixtures.error_for(case, result)):
            result = error
        elif checks := self._cross_checks() if result.fails else self._checks:
            checks.note(case, result)
        else:
            self._passes.append((case, result))
        if result.status == "passed" and result.exit_code and not failed:
            self._passed_by_failing[case] = result.held
        if result.disturbed:
            self._batches.put_first(case)
        if case.imported and case.imported.generated_file and result.status == "passed":
            from hitrun.discover.ctest import read_resource_file

            with contextlib.suppress(ValueError):
                self._pools[case.test] = read_resource_file(case.imported.generated_file)
        tries = (*failed, result)
        if self._checks:
            self._checks.conclude(case, tries)
        elif judge.deserves_retry(case, result, len(failed)) and not self._loop.is_ending:
            self.submit(Try(case, tries))
        else:
            self.finish(case, judge.of_tries(tries))

    def reopen(self, case: Case, result: CaseResult) -> None:
        """Takes back the result of a case whose shared process has since gone wrong."""
        if self._options.fail_on_skip:
            result = judge.under_fail_on_skip(result)
        self._emit(CaseReopened(case.unfinished(), result.status))
        self.hold(case)

    def hold(self, case: Case) -> None:
        """Undoes `release`."""
        self._depends.expect([case])
        self._fixtures.expect([case])

    def take_passes_by_failing(self, device: int) -> list[Case]:
        """The cases that have passed on the device with an exit code other than 0, or a signal."""
        cases = [case for case, held in self._passed_by_failing.items() if device in held]
        for case in cases:
            del self._passed_by_failing[case]
        return cases

    def retire(self, lease: Lease, result: CaseResult) -> None:
        lease.abandon()
        self._emit(Notice(f"{result.id}: {result.message}", lasting=True))
        self.take_out(lease.devices, f"its devices are out of use: a process of {result.id} survived SIGKILL")

    def take_out(self, devices: Sequence[int], why: str) -> None:
        self._why_retired.update(dict.fromkeys(devices, why))
        for node in self._loop.queue.retire(devices):
            self.enqueue(node)

    def finish(self, case: Case | None, result: CaseResult) -> None:
        self.report(result)
        if case:
            self.release(case, result)

    def release(self, case: Case, result: CaseResult) -> None:
        """What has waited for the case goes on."""
        self._depends.finished(case, result)
        self._fixtures.finished(case)

    def report(self, result: CaseResult) -> None:
        if self._options.fail_on_skip:
            result = judge.under_fail_on_skip(result)
        self._emit(CaseFinished(result))
        if self._options.fail_fast and result.fails and not self._loop.has_ended_early:
            self._emit(RunEnding(f"--fail-fast ended the run after {result.id} failed"))
            self._loop.end()
