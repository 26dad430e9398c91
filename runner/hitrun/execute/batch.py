"""One batch: its cases share a process, and whatever goes wrong there is traced to the case at fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from hitrun.execute.batch_pools import Member
from hitrun.execute.shared_process import Judged, Outcome
from hitrun.judge import batches as judge
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case

_TOO_FEW_TO_SPLIT = 3
_QUICK, _WORTH_A_PROCESS = 0.25, 2.0  # Seconds.


class Processes(Protocol):
    """They run on the batch's lease."""

    @property
    def is_over(self) -> bool:
        """No further process may start."""

    async def share(self, members: Sequence[Member], on_pass: Callable[[Judged], None]) -> Outcome: ...

    async def alone(self, case: Case) -> CaseResult: ...

    def give_back(self, members: Sequence[Member]) -> None:
        """These wait for another process."""

    def give_up_sharing(self, why: str) -> None: ...


class Results(Protocol):
    def conclude(self, case: Case, result: CaseResult) -> None:
        """The end of its first try."""

    def reopen(self, case: Case, result: CaseResult) -> None: ...

    def report(self, result: CaseResult) -> None: ...


def _ignore(_judged: Judged) -> None:
    pass


class BatchRun:
    """A pass is reported as it comes. The last one waits for the process's end, so a run that dies is not green."""

    def __init__(self, members: Sequence[Member], processes: Processes, results: Results, number: int) -> None:
        self._members = members
        self._processes = processes
        self._results = results
        self._number = number
        self._unstarted = dict.fromkeys(members)
        self._reported: dict[Member, CaseResult] = {}  # The passes that still stand.
        self._held: dict[Member, CaseResult] = {}
        self._seconds: dict[Member, float] = {}
        self._settled: set[Member] = set()
        self._faults = 0  # Bad endings that have been put down to a case, or reported as nobody's.

    def _on_pass(self, judged: Judged) -> None:
        member, result = judged
        del self._unstarted[member]
        self._seconds[member] = result.duration
        if self._unstarted:
            self._reported[member] = result
            self._results.conclude(member.case, result)
        else:
            self._held[member] = result

    def _take_back(self, member: Member) -> None:
        self._unstarted.pop(member, None)
        self._held.pop(member, None)
        if result := self._reported.pop(member, None):
            self._results.reopen(member.case, result)

    def _settle(self, member: Member, result: CaseResult) -> None:
        if member not in self._settled:
            self._settled.add(member)
            self._take_back(member)
            self._results.conclude(member.case, result)

    def _give_back(self, members: Sequence[Member]) -> None:
        for member in members:
            self._take_back(member)
        self._processes.give_back(members)

    async def run(self) -> None:
        outcome = await self._processes.share(self._members, self._on_pass)
        passed = outcome.passed_members
        for member, result in outcome.late:
            self._settle(member, result)
        if outcome.stopper:
            await self._after_stopper(outcome, outcome.stopper, passed)
        elif outcome.confusion:
            self._processes.give_up_sharing(outcome.confusion)
            if outcome.has_other_fault and outcome.ending:
                self._report_unexplained(self._members, outcome.ending)
            self._give_back([member for member in passed if member not in self._settled])
        elif outcome.ending and outcome.ending.unfinished:
            self._held.clear()
        elif outcome.ending and not passed:
            await self._after_false_start(outcome.ending)
        elif outcome.ending and self._unstarted:
            await self._after_death_outside(outcome.ending, passed)
        elif outcome.ending and not outcome.late:
            await self._split(passed, outcome.ending)
        for member, result in list(self._held.items()):
            self._settle(member, result)
        self._give_back(list(self._unstarted))

    async def _after_stopper(self, outcome: Outcome, stopper: Judged, passed: Sequence[Member]) -> None:
        """Those before it have not had their process end well. That is made up for if anything speaks against them."""
        member, failure = stopper
        del self._unstarted[member]
        self._give_back(list(self._unstarted))
        result = await self._explanation(member, failure, passed)
        stays_red = result.fails and not member.case.body.retries
        is_left_open = not stays_red and not (result.disturbed and outcome.has_ended)
        has_found_fault = bool(passed) and (outcome.hides_ending or is_left_open) and await self._check(passed)
        fails_alone = result.fails and not (result.batched and passed)
        if outcome.has_other_fault and not (has_found_fault or stays_red or fails_alone):
            self._report_unexplained([*passed, member], failure)
        self._settle(member, result)

    async def _after_death_outside(self, ending: CaseResult, passed: Sequence[Member]) -> None:
        """Between two cases. Unless those before it end badly too, it is the next one's."""
        member = next(iter(self._unstarted))
        if not await self._check(passed):
            del self._unstarted[member]
            self._give_back(list(self._unstarted))
            await self._explain(member, ending, passed)

    async def _after_false_start(self, ending: CaseResult) -> None:
        """No case was seen to start. That is the first one's doing, unless the program cannot take several."""
        member = self._members[0]
        alone = await self._alone(member)
        if not alone or alone.fails:
            self._settle(member, alone or ending)
            return
        again = await self._share(self._members) if ending.fails else None
        if again and (again.passed or again.stopper):
            alone = judge.of_own_failure(ending)
        else:
            self._processes.give_up_sharing("a process for several of them ended before the first")
        if again and again.stopper:
            await self._explain(*again.stopper, again.passed_members)
        elif again and again.confusion:
            self._report_unexplained(self._members, ending)
        self._settle(member, alone)

    def _report_unexplained(self, members: Sequence[Member], ending: CaseResult) -> None:
        self._faults += 1
        self._results.report(judge.of_unexplained(ending, [member.case for member in members], self._number))

    async def _alone(self, member: Member) -> CaseResult | None:
        """None if the run ends first."""
        result = None if self._processes.is_over else await self._processes.alone(member.case)
        return None if result is None or result.unfinished else result

    async def _share(self, members: Sequence[Member]) -> Outcome | None:
        if self._processes.is_over:
            return None
        outcome = await self._processes.share(members, _ignore)
        for member, result in outcome.late:
            self._faults += 1
            self._settle(member, result)
        last = outcome.stopper[1] if outcome.stopper else outcome.ending
        return None if last and last.unfinished else outcome

    async def _explain(self, member: Member, failure: CaseResult, before: Sequence[Member]) -> None:
        self._settle(member, await self._explanation(member, failure, before))

    async def _explanation(self, member: Member, failure: CaseResult, before: Sequence[Member]) -> CaseResult:
        """`failure` may also be a skip that its framework did not report, which earlier output may have caused."""
        # Catch2 keeps a case's std::cout back in a shared process, and loses it in a crash.
        lost_output = member.inner.address.version and (failure.exit_code or 0) <= 0
        is_doubtful_skip = member.case.imported and not failure.fails
        needs_own_process = before or lost_output or is_doubtful_skip
        alone = await self._alone(member) if needs_own_process and not failure.unfinished else None
        left_to_skip = lost_output and judge.may_have_left_early(failure) and alone and alone.status == "skipped"
        if alone and (alone.fails or left_to_skip or not failure.fails):
            return alone
        if alone and alone.status == "passed" and before:
            return await self._replay(member, failure, before, alone)
        return failure

    async def _replay(
        self, member: Member, failure: CaseResult, before: Sequence[Member], alone: CaseResult
    ) -> CaseResult:
        """If it fails behind just the quick ones, that shows as much as a failure behind them all."""
        quick = [each for each in before if self._seconds.get(each, 0.0) < _QUICK]
        saved = sum(self._seconds.get(each, 0.0) for each in set(before).difference(quick))
        for company in [quick, before] if quick and saved > _WORTH_A_PROCESS else [before]:
            outcome = await self._share([*company, member])
            if not outcome:
                return failure
            again = outcome.ending if len(outcome.passed) == len(company) else None
            if outcome.stopper and outcome.stopper[0] is member:
                again = outcome.stopper[1]
            elif outcome.stopper and outcome.stopper[1].fails and company is before:
                self._settle(outcome.stopper[0], judge.of_own_failure(outcome.stopper[1]))
                return failure
            elif outcome.stopper:
                await self._explain(*outcome.stopper, outcome.passed_members)
            if again and again.fails:
                return judge.of_disturbed(alone, [failure, again], [each.case for each in company])
        return judge.of_own_failure(failure)

    async def _check(self, members: Sequence[Member]) -> bool:
        """Runs cases that have passed once more, to see their process end. True if that has shown a fault."""
        known = self._faults
        if len(members) <= _TOO_FEW_TO_SPLIT:
            await self._run_each_alone(members)
        outcome = await self._share(members) if len(members) > 1 and self._faults == known else None
        if outcome and outcome.stopper:
            passed = outcome.passed_members
            await self._explain(*outcome.stopper, passed)
            await self._check(passed)
            ran = {*passed, outcome.stopper[0]}
            await self._check([each for each in members if each not in ran])
        elif outcome and outcome.ending and not outcome.late:
            await self._split(members, outcome.ending, were_alone=len(members) <= _TOO_FEW_TO_SPLIT)
        return self._faults > known

    async def _run_each_alone(self, members: Sequence[Member]) -> None:
        for member in members:
            alone = await self._alone(member)
            first = self._reported.get(member) or self._held.get(member)
            if alone and (alone.fails or (first and first.status == "passed" and alone.status == "skipped")):
                self._faults += 1
                self._settle(member, alone)

    async def _split(self, members: Sequence[Member], ending: CaseResult, *, were_alone: bool = False) -> None:
        """Their process has ended badly after its last case."""
        known = self._faults
        if len(members) > _TOO_FEW_TO_SPLIT:
            await self._check(members[: len(members) // 2])
            await self._check(members[len(members) // 2 :])
        elif not were_alone:
            await self._run_each_alone(members)
        if self._faults == known:
            self._report_unexplained(members, ending)
