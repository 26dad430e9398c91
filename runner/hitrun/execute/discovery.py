"""The first half of the graph: builds and listings, which turn the planned cases into whole ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from hitrun.build.manifest import Outcome
from hitrun.discover.errors import ListingError, NoCasesError
from hitrun.execute.nodes import Listing, Node
from hitrun.judge import cases as judge
from hitrun.model.events import CasesSplit, Emit, Notice
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.plan.plan import Plan
from hitrun.plan.planner import refuse_too_many
from hitrun.plan.selection import SortedIds
from hitrun.plan.undeclared import may_use_any_target
from hitrun.process.supervisor import StoppedError
from hitrun.spec.models import Target, with_needs

if TYPE_CHECKING:
    from hitrun.plan.listed import Listed


class Builds(Protocol):
    build_dir: str

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None: ...

    def outcome_of(self, target: Target) -> Outcome: ...


class Execution(Protocol):
    """The second half."""

    def submit(self, node: Node) -> None: ...

    def admit(self, cases: Sequence[Case]) -> None: ...

    def replace(self, case: Case, others: Sequence[Case]) -> None: ...

    def finish(self, case: Case | None, result: CaseResult) -> None: ...


class Discovery:
    """`known_ids` are those of the cases that earlier runs had."""

    def __init__(self, plan: Plan, builds: Builds, execution: Execution, known_ids: Sequence[str], emit: Emit) -> None:
        self._plan = plan
        self._builds = builds
        self._execution = execution
        self._known_ids = known_ids
        self._emit = emit
        self._case_count = plan.planner.count(plan.cases)
        self._undecided: set[Target] = set()
        self._waiting: dict[Target | None, list[Case]] = defaultdict(list)  # Under None, for the whole build.
        self._reported: set[Target] = set()  # Those whose failure a case reports.
        self._places = {target: place for place, target in enumerate(plan.extra_targets)}  # Until each is settled.
        self._needed: set[Target] = set()  # By a case, which may report the failure.
        self._unchecked: dict[Target, CaseResult] = {}  # Their ids may turn out to be those of cases.
        self._open = 1  # The build, and the listings that have yet to end.
        # Where the plan needs all cases first, these gather until then.
        self._gathers = plan.needs_all_cases_first
        self._plain: list[tuple[Case, CaseResult | None]] = []
        self._programs: list[Listed] = []
        self._unlisted: list[Case] = [case for case in plan.cases if case.is_program and not case.runs]
        # Programs that are errors only if the run has no other case; each with what else to say of it.
        self._excusable: list[tuple[Case, CaseResult, CaseResult | None]] = []
        self._has_cases = False

    async def build(self) -> None:
        """The loop starts no node before this first waits, and by then the stale programs are gone."""
        plan = self._plan
        needed = [need for case in plan.cases if case.runs for need in case.test.needs]
        targets = list(dict.fromkeys([*needed, *plan.extra_targets]))
        self._undecided.update(targets)
        self._needed.update(with_needs(list(dict.fromkeys(needed))))
        for case in plan.cases:
            if targets and case.runs and may_use_any_target(case, self._builds.build_dir):
                self._waiting[None].append(case)
            else:
                self._when_built(case)
        try:
            if targets:
                await self._builds.build(targets, self._on_outcome)
        except StoppedError:
            return
        self._on_outcome(None)
        for target in list(self._places):
            self._settle_target(target)
        self._end_one()

    def _on_outcome(self, target: Target | None) -> None:
        self._undecided.discard(target)
        for case in self._waiting.pop(target, ()):
            self._when_built(case)
        # At once, or a run that is stopped while other targets build would lose the failure.
        if target and target in self._places and target not in self._needed:
            self._settle_target(target)

    def _when_built(self, case: Case) -> None:
        needs = case.test.needs if case.runs else ()
        if awaited := next((need for need in needs if need in self._undecided), None):
            self._waiting[awaited].append(case)
        elif needs and (unbuilt := judge.of_unbuilt(case, [self._builds.outcome_of(need) for need in needs])):
            if unbuilt.fails:
                self._reported.update(with_needs(needs))
            self._without_cases(case, unbuilt)
        elif not case.runs:
            self._without_cases(case, judge.without_running(case))
        elif case.is_program:
            self._open += 1
            self._execution.submit(Listing(case))
        else:
            self._found(case)

    def _settle_target(self, target: Target) -> None:
        """A failed build that no case reports has a result of its own. So has a build that was asked for by its id."""
        place, outcome, workload = self._places.pop(target), self._builds.outcome_of(target), self._plan.workload
        is_named = not workload.selection.is_unfiltered
        if target in self._reported or not (is_named or outcome.status == "failed"):
            return
        result = judge.of_target(target, outcome, place)
        if any(test.id == target.case_id for test in workload.at_risk):
            self._unchecked[target] = result
        else:
            self._execution.finish(None, result)

    def _found(self, case: Case, result: CaseResult | None = None) -> None:
        self._has_cases = True
        if self._gathers:
            self._plain.append((case, result))
        elif result:
            self._execution.finish(case, result)
        else:
            self._execution.admit([case])

    def _without_cases(self, case: Case, result: CaseResult) -> None:
        """A program that was taken only in case a case of it matched cannot fail a run that has others."""
        selection = self._plan.workload.selection
        if not case.is_program:
            self._found(case, result)
            return
        self._unlisted.append(case)
        if selection.is_met_by(case) or selection.would_take(case, SortedIds(self._known_ids)):
            self._found(case, result)
        else:
            self._excusable.append((case, result, None))

    def listed(self, program: Listed) -> None:
        self._has_cases |= bool(program.chosen)
        self._case_count += self._plan.planner.count(program.chosen) - 1
        refuse_too_many(self._case_count)
        if self._gathers:
            self._programs.append(program)
        else:
            self._admit(program, program.with_fixtures(program.chosen))
        self._end_one()

    def not_listed(self, program: Case, result: CaseResult, error: ListingError | None = None) -> None:
        if isinstance(error, NoCasesError) and error.filtered:
            is_chosen = self._plan.workload.selection.is_met_by(program)
            skip = program.result("skipped", "its own filter selects no case") if is_chosen else None
            self._excusable.append((program, result, skip))
        else:
            self._without_cases(program, result)
        self._end_one()

    def _admit(self, program: Listed, cases: Sequence[Case]) -> None:
        self._execution.replace(program.program, cases)
        self._execution.admit(cases)

    def _end_one(self) -> None:
        self._open -= 1
        if self._open:
            return
        if self._gathers:
            self._admit_gathered()
        self._settle_excusable()
        for result in self._unchecked.values():
            self._execution.finish(None, result)
        unknown = [*(case.body for case in self._unlisted), *(test.body for test in self._plan.workload.left_out)]
        for place in self._plan.planner.rules.idle(unknown):
            self._warn(f"{place}: warning: this rule matches no case")

    def _admit_gathered(self) -> None:
        self._gathers = False
        programs = sorted(self._programs, key=lambda each: (each.program.test.order, each.program.index))
        chosen = [program.with_fixtures(program.chosen) for program in programs]
        plain = [*(case for case, _ in self._plain), *(case for case, _, _ in self._excusable)]
        self._plan.check([*plain, *(case for cases in chosen for case in cases)], list(self._unchecked))
        if share := self._plan.workload.case_share:
            from hitrun.plan import listed as splitting

            chosen, digest = splitting.split(programs, share.index, share.loads, share.timings)
            self._emit(CasesSplit(digest))
        for case, result in self._plain:
            self._found(case, result)
        for program, cases in zip(programs, chosen, strict=True):
            self._admit(program, cases)

    def _settle_excusable(self) -> None:
        for program, result, instead in self._excusable:
            if not (self._has_cases or self._plan.workload.has_tests_elsewhere):
                self._execution.finish(program, result)
            elif instead:
                self._execution.finish(program, instead)
            else:
                self._execution.replace(program, [])
                if result.fails:
                    self._warn(f"warning: none of the cases of {program.id} could be selected: {result.message}")

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, lasting=True, at_once=False))
