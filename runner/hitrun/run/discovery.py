"""Builds and listings, which turn the planned cases into those that can run."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

from hitrun.build.manifest import Outcome
from hitrun.errors import UsageError
from hitrun.frameworks.base import ListingError, NoCasesError
from hitrun.judge import attempts
from hitrun.kinds import Kind
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import CasesSplit, Notice
from hitrun.model.ids import PYTEST
from hitrun.plan import listed as splitting
from hitrun.plan.cases import Case, InnerCase
from hitrun.plan.listed import Listed
from hitrun.plan.plan import Plan
from hitrun.plan.planner import refuse_too_many
from hitrun.plan.selection import SortedIds
from hitrun.plan.undeclared import may_use_any_target
from hitrun.process.supervisor import StoppedError
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry
from hitrun.run.scheduler import Scheduler
from hitrun.spec.models import Target, with_needs

ListCases = Callable[[Case, Lease], Awaitable[list[InnerCase]]]


class Builds(Protocol):
    build_dir: str

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None: ...

    def outcome_of(self, target: Target) -> Outcome: ...


class Discovery:
    """`known_ids` are those of the cases that earlier runs had.

    With `on_case` nothing is run: it is given each case instead, and only the programs that list cases are built.
    """

    def __init__(
        self,
        plan: Plan,
        builds: Builds,
        list_cases: ListCases,
        scheduler: Scheduler,
        known_ids: Sequence[str] = (),
        on_case: Callable[[Case], None] | None = None,
    ) -> None:
        self.list_cases, self.scheduler = list_cases, scheduler
        self._plan = plan
        self._builds = builds
        self._known_ids = known_ids
        self._on_case = on_case
        self._case_count = plan.planner.count(plan.cases)
        self._undecided: set[Target] = set()
        self._waiting: dict[Target | None, list[Entry]] = defaultdict(list)  # Under None, for the whole build.
        self._reported: set[Target] = set()  # Those whose failure a case reports.
        self._places = {target: place for place, target in enumerate(plan.extra_targets)}  # Until each is settled.
        self._needed: set[Target] = set()  # By a case, which may report the failure.
        self._unchecked: dict[Target, Entry] = {}  # Their ids may turn out to be those of cases.
        self._open = 1  # The build, and the listings that have yet to end.
        # Where the plan needs all cases first, these gather until then.
        self._gathers = plan.needs_all_cases_first
        self._plain: list[Entry] = []
        self._programs: dict[Entry, Listed] = {}
        self._unlisted: list[Case] = [case for case in plan.cases if case.is_program and not case.runs]
        # Programs that are errors only if the run has no other case; each with the skip that it is otherwise, if any.
        self._excusable: dict[Entry, Attempt | None] = {}
        self._has_cases = False

    def _needs(self, case: Case) -> Sequence[Target]:
        return case.test.needs if case.runs and (case.is_program or not self._on_case) else ()

    async def build(self) -> None:
        """The loop starts no job before this first waits, and by then the stale programs are gone."""
        plan = self._plan
        needed = list(dict.fromkeys(need for case in plan.cases for need in self._needs(case)))
        targets = list(dict.fromkeys([*needed, *plan.extra_targets]))
        self._undecided.update(targets)
        self._needed.update(with_needs(needed))
        for entry in self.scheduler.expect(plan.cases):
            if targets and entry.case.runs and may_use_any_target(entry.case, self._builds.build_dir):
                self._waiting[None].append(entry)
            else:
                self._when_built(entry)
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
        for entry in self._waiting.pop(target, ()):
            self._when_built(entry)
        # At once, or a run that is stopped while other targets build would lose the failure.
        if target and target in self._places and target not in self._needed:
            self._settle_target(target)

    def _when_built(self, entry: Entry) -> None:
        case, needs = entry.case, self._needs(entry.case)
        if awaited := next((need for need in needs if need in self._undecided), None):
            self._waiting[awaited].append(entry)
        elif needs and (built := attempts.of_builds(list(map(self._builds.outcome_of, needs)))).outcome != "passed":
            if built.fails:
                self._reported.update(with_needs(needs))
            self._cannot_run(entry, built)
        elif not case.runs:
            self._cannot_run(entry, attempts.without_running(case))
        elif case.is_program:
            self._open += 1
            self.scheduler.submit(_Listing(entry, self))
        else:
            self._found(entry)

    def _settle_target(self, target: Target) -> None:
        """A failed build that no case reports has a result of its own. So has a build that was asked for by its id."""
        place, workload = self._places.pop(target), self._plan.workload
        built = attempts.of_builds([self._builds.outcome_of(target)])
        if target in self._reported or (workload.selection.is_unfiltered and not built.fails):
            return
        entry = Entry(Case.for_target(target, place), (built,))
        if any(test.id == target.case_id for test in workload.at_risk):
            self._unchecked[target] = entry
        else:
            self.scheduler.close(entry)

    def _found(self, entry: Entry) -> None:
        """If it has an attempt already, that says why it cannot run."""
        self._has_cases = True
        if self._gathers:
            self._plain.append(entry)
        elif entry.attempts:
            self.scheduler.close(entry)
        elif self._on_case:
            self._on_case(entry.case)
        else:
            repeats = self._plan.planner.repeats(entry.case)
            for each in [entry] if repeats[0] is entry.case else self.scheduler.replace(entry, repeats):
                self.scheduler.start(each)

    def _cannot_run(self, entry: Entry, *why: Attempt) -> None:
        """A program that was taken only in case a case of it matched cannot fail a run that has others."""
        case, selection = entry.case, self._plan.workload.selection
        self.scheduler.ledger.add(entry, *why)
        if not case.is_program:
            self._found(entry)
            return
        self._unlisted.append(case)
        if selection.is_met_by(case) or selection.would_take(case, SortedIds(self._known_ids)):
            self._found(entry)
        else:
            self._excusable[entry] = None

    def listed(self, entry: Entry, inners: Sequence[InnerCase]) -> None:
        program = self._plan.planner.listed(entry.case, inners)
        self._has_cases |= bool(program.chosen)
        self._case_count += self._plan.planner.count(program.chosen) - 1
        refuse_too_many(self._case_count)
        for policy in self.scheduler.policies:
            policy.note_listed(entry)
        if self._gathers:
            self._programs[entry] = program
        else:
            self._admit(entry, program.with_fixtures(program.chosen))
        self._end_one()

    def not_listed(self, entry: Entry, *why: Attempt, may_be_empty: bool = False) -> None:
        if may_be_empty:
            is_chosen = self._plan.workload.selection.is_met_by(entry.case)
            self._excusable[entry] = Attempt("skipped", "its own filter selects no case") if is_chosen else None
        else:
            self._cannot_run(entry, *why)
        self._end_one()

    def _admit(self, program: Entry, cases: Sequence[Case]) -> None:
        """All the cases of a program at once, since they may wait for each other."""
        if self._on_case:
            self.scheduler.replace(program, cases)
            for case in cases:
                self._on_case(case)
            return
        repeats = [each for case in splitting.with_turns(cases) for each in self._plan.planner.repeats(case)]
        for entry in self.scheduler.replace(program, repeats):
            self.scheduler.start(entry)

    def _end_one(self) -> None:
        self._open -= 1
        if self._open:
            return
        if self._gathers:
            self._admit_gathered()
        self._settle_excusable()
        for entry in self._unchecked.values():
            self.scheduler.close(entry)
        unknown = [*(case.body for case in self._unlisted), *(test.body for test in self._plan.workload.left_out)]
        for place in self._plan.planner.rules.idle(unknown):
            self._warn(f"{place}: warning: this rule matches no case")

    def _admit_gathered(self) -> None:
        self._gathers = False
        entries = sorted(self._programs, key=lambda entry: (entry.case.test.order, entry.case.index))
        programs = [self._programs[entry] for entry in entries]
        chosen = [program.with_fixtures(program.chosen) for program in programs]
        plain = [entry.case for entry in (*self._plain, *self._excusable)]
        self._plan.check([*plain, *(case for cases in chosen for case in cases)], list(self._unchecked))
        if share := self._plan.workload.case_share:
            chosen, digest = splitting.split(programs, share.index, share.loads, share.timings)
            self.scheduler.emit(CasesSplit(digest))
        for entry in self._plain:
            self._found(entry)
        for entry, cases in zip(entries, chosen, strict=True):
            self._admit(entry, cases)
        self._plain.clear()
        self._programs.clear()

    def _settle_excusable(self) -> None:
        for entry, skip in self._excusable.items():
            if not (self._has_cases or self._plan.workload.has_tests_elsewhere):
                self.scheduler.close(entry)
            elif skip:
                self.scheduler.close(Entry(entry.case, (skip,)))
            else:
                self.scheduler.replace(entry, [])
                if entry.last.fails:
                    self._warn(f"warning: none of the cases of {entry.case.id} could be selected: {entry.last.message}")

    def _warn(self, text: str) -> None:
        self.scheduler.emit(Notice(text, lasting=True, at_once=False))


class _Listing(Job):
    """Asks a program for its cases."""

    def __init__(self, entry: Entry, discovery: Discovery) -> None:
        super().__init__(entry)
        self._discovery = discovery

    @property
    def is_urgent(self) -> bool:
        return True  # It makes more work.

    async def run(self, lease: Lease) -> None:
        started = time.time()
        discovery = self._discovery
        try:
            for policy in discovery.scheduler.policies:
                if await policy.lists(self.case, lease, partial(discovery.listed, self.entry)):
                    return
            inners = await discovery.list_cases(self.case, lease)
        except StoppedError:
            pass
        except ListingError as error:
            self._fail(error, lease, started)
        else:
            self._discovery.listed(self.entry, inners)

    def _fail(self, error: ListingError, lease: Lease, started: float) -> None:
        scheduler, seconds = self._discovery.scheduler, round(time.time() - started, 6)
        attempt = Attempt(
            "error",
            str(error),
            error.kind,
            stderr=error.output or "",
            held=lease.devices,
            started=started,
            duration=seconds,
        )
        scheduler.ledger.add(self.entry, scheduler.neighbours.named_in(attempt, lease))
        if error.kind is Kind.SURVIVOR:
            scheduler.abandon(lease, self.case, attempt)
        if scheduler.wants_again(self.entry):
            scheduler.enqueue(_Listing(self.entry, self._discovery))
        elif error.is_slip and self.case.test.id == PYTEST:  # Those arguments are part of hitrun's command line.
            hint = "\nhitrun's own options go before the word `pytest`" if "unrecognized" in attempt.stderr else ""
            scheduler.refuse(UsageError(f"{error}\n{attempt.stderr.strip()}".strip() + hint))
        else:
            self._discovery.not_listed(self.entry, may_be_empty=isinstance(error, NoCasesError) and error.is_allowed)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._discovery.not_listed(self.entry, *filter(None, [obstacle]))
