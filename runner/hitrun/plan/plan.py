"""What one run will do on this machine, and the checks that must hold before any of it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from hitrun.errors import UsageError
from hitrun.plan import clashes
from hitrun.plan.cases import Case
from hitrun.plan.declared import Pool
from hitrun.plan.planner import Planner
from hitrun.plan.workload import Workload
from hitrun.spec.models import Target


class RepeatingPlanner(Planner):
    """For `--last-failed`: a case that may take any devices takes those on which it failed, if they still fit it."""

    failed_on: Mapping[str, Sequence[int]] = {}  # Ordinals, by the case's id.

    def placed(self, case: Case, pool: Pool | None = None) -> Case:
        case = super().placed(case, pool)
        if not (failed_on := self.failed_on.get(case.id.base)):
            return case
        same = tuple(each for each in case.demand.among if each in failed_on)
        if len(same) >= case.demand.count:
            return structs.replace(case, demand=structs.replace(case.demand, among=same))
        return case


class Plan(Struct, frozen=True):
    planner: Planner
    workload: Workload
    cases: list[Case]
    extra_targets: list[Target]  # Those of the workload that this machine can use.
    ids_must_exist: bool  # Nothing but `--only` narrows the run, so each of its ids must name a case.
    is_debugged: bool = False

    @property
    def needs_all_cases_first(self) -> bool:
        """Whether `check`, or the split into shards, has to see every listing and build before a case may start."""
        concerns_cases = self.ids_must_exist or self.workload.case_share or self.is_debugged
        if concerns_cases and any(case.is_program for case in self.cases):
            return True
        build_ids = {target.case_id for target in self.extra_targets}
        return any(test.body.lists_cases or test.id in build_ids for test in self.workload.at_risk)

    def check(self, cases: Sequence[Case], reported_targets: Sequence[Target] = ()) -> None:
        """`reported_targets` are those that get a result of their own."""
        if at_risk := set(self.workload.at_risk):
            elsewhere = at_risk.difference(self.workload.tests)
            suspects = [case for case in cases if case.test in at_risk]
            suspects += self.planner.expand(test for test in self.workload.at_risk if test in elsewhere)
            repeats = [each for case in suspects for each in self.planner.repeats(case)]
            builds = [(target.case_id, target.location) for target in reported_targets]
            # Timings and failures are remembered by the id without the repeat, so that must be free too.
            for group in (suspects, repeats):
                clashes.refuse([*((str(case.id), case.test.location) for case in group), *builds])
            if only := self.workload.selection.only:
                named = [case for case in (*suspects, *repeats) if str(case.id) in only.given]
                clashes.refuse(dict.fromkeys((str(case.id), case.test.location) for case in named))
        if self.ids_must_exist:
            self.workload.selection.refuse_absent(cases, self.workload.extra_targets)
        if self.is_debugged:
            _refuse_undebuggable(cases)


def _refuse_undebuggable(cases: Sequence[Case]) -> None:
    """A program that has yet to be listed is checked again, as its cases."""
    if cases and all(case.links.is_fixture for case in cases):
        raise UsageError("--debugger does not take set-up or clean-up tests, and no other test is selected")
    chosen = [case for case in cases if case.runs and not (case.is_program or case.links.is_fixture)]
    if len(chosen) > 1:
        ids = ", ".join(str(case.id) for case in chosen[:3]) + (", ..." if chosen[3:] else "")
        raise UsageError(f"a debugger takes one case, and {len(chosen)} are selected: {ids}. Choose with --only ID")
    for case in chosen:
        if case.body.ranks:
            raise UsageError(f"--debugger takes one process, and {case.id} has `ranks`")
        if not (case.body.run or case.body.call):
            raise UsageError(f"--debugger needs a program, and {case.id} only checks the devices")
