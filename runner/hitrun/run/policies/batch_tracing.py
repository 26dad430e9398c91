"""One batch: its cases share a process, and whatever goes wrong there is traced to the case at fault.

Tracing only chooses what to run next. What a case's attempts then add up to is for `judge.verdict` to say.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import structs

from hitrun.judge import verdict
from hitrun.launch.reading import Judged, Shared
from hitrun.model.attempt import Attempt
from hitrun.model.results import CaseResult, problem
from hitrun.plan.cases import Case
from hitrun.run.policies.batch_pools import Member, Pool
from hitrun.run.scheduler import Scheduler
from hitrun.words import counted, describe_exit

_TOO_FEW_TO_SPLIT = 3
_QUICK, _WORTH_A_PROCESS = 0.25, 2.0  # Seconds.
_NAMES_SHOWN = 20

Attempts = tuple[Attempt, ...]  # Those that make up one try.


class Processes(Protocol):
    """They run on the batch's lease."""

    @property
    def is_over(self) -> bool:
        """No further process may start."""

    async def share(self, cases: Sequence[Case], on_pass: Callable[[Judged], None]) -> Shared: ...

    async def alone(self, case: Case) -> Attempt: ...

    def give_back(self, members: Sequence[Member]) -> None:
        """These wait for another process."""

    def give_up_sharing(self, why: str) -> None: ...

    def report(self, error: CaseResult) -> None: ...


def _ignore(_judged: Judged) -> None:
    pass


def _name(case: Case) -> str:
    return str(case.id.part or case.id.inner)


def _as_try(attempt: Attempt) -> Attempt:
    return structs.replace(attempt, purpose="try")


def _as_replay(attempt: Attempt, company: Sequence[Case]) -> Attempt:
    return structs.replace(attempt, purpose="replay", behind=tuple(map(_name, company)))


class Tracing:
    """A pass is reported as it comes. The last one waits for the process's end, so a run that dies is not green."""

    def __init__(
        self, members: Sequence[Member], pool: Pool, processes: Processes, scheduler: Scheduler, number: int
    ) -> None:
        self._members = {member.case: member for member in members}
        self._pool = pool
        self._processes = processes
        self._scheduler = scheduler
        self._number = number
        self._unstarted = dict.fromkeys(self._members)
        self._passes: dict[Case, Attempt] = {}  # With the skips, for as long as they stand.
        self._held: dict[Case, None] = {}  # Those of them that are not reported yet.
        self._seconds: dict[Case, float] = {}
        self._settled: set[Case] = set()
        self._faults = 0  # Bad endings that have been put down to a case, or reported as nobody's.

    def _is_doubtful(self, attempt: Attempt) -> bool:
        """A case may skip because of an earlier one, which has used up the memory, say."""
        is_left_to_sharing = bool(attempt.beside)
        return attempt.outcome == "skipped" and not (
            is_left_to_sharing or attempt.message in self._pool.confirmed_skips
        )

    def _on_pass(self, judged: Judged) -> None:
        case, attempt = judged
        del self._unstarted[case]
        self._passes[case], self._seconds[case] = attempt, attempt.duration
        if self._unstarted and not self._is_doubtful(attempt):
            self._scheduler.conclude(self._members[case].entry, attempt)
        else:
            self._held[case] = None

    def _forget(self, case: Case) -> None:
        self._unstarted.pop(case, None)
        self._held.pop(case, None)
        self._passes.pop(case, None)

    def _settle(self, case: Case, *attempts: Attempt) -> None:
        if case not in self._settled:
            self._settled.add(case)
            self._forget(case)
            self._scheduler.conclude(self._members[case].entry, *attempts)

    def _give_back(self, cases: Sequence[Case]) -> None:
        for case in cases:
            self._forget(case)
            self._scheduler.reopen(self._members[case].entry)
        self._processes.give_back([self._members[case] for case in cases])

    async def run(self) -> None:
        shared = await self._processes.share(list(self._members), self._on_pass)
        self._pool.note_process(len(shared.passed))
        self._passes.update(shared.passed[-1:])  # It has the warnings about the process's end.
        passed = shared.passed_cases
        for case, attempt in shared.late:
            self._settle(case, attempt)
        if shared.stopper:
            await self._after_stopper(shared, shared.stopper, passed)
        elif shared.confusion:
            self._processes.give_up_sharing(shared.confusion)
            if shared.has_other_fault and shared.ending:
                self._report_unexplained(list(self._members), shared.ending)
            self._give_back([case for case in passed if case not in self._settled])
        elif shared.ending and shared.ending.cut_short:
            self._held.clear()
        elif shared.ending and not passed:
            await self._after_false_start(shared.ending)
        elif shared.ending and self._unstarted:
            await self._after_death_outside(shared.ending, passed)
        elif shared.ending and not shared.late:
            await self._split(passed, shared.ending)
        self._give_back(list(self._unstarted))
        for case in list(self._held):
            await self._settle_held(case, self._passes[case])

    async def _settle_held(self, case: Case, attempt: Attempt) -> None:
        if not self._is_doubtful(attempt):
            self._settle(case, attempt)
        elif alone := await self._alone(case):
            if verdict.is_skip_for_all(alone):
                self._pool.confirmed_skips.add(attempt.message)
            self._settle(case, attempt, alone)
        else:
            self._give_back([case])

    async def _after_stopper(self, shared: Shared, stopper: Judged, passed: Sequence[Case]) -> None:
        """The cases before it never saw their process end well, so they run again if anything speaks against them."""
        case, failure = stopper
        del self._unstarted[case]
        self._give_back(list(self._unstarted))
        attempts = await self._examine(case, failure, passed)
        (weighed,) = verdict.tries_of(attempts)
        stays_red = weighed.attempt.fails and not (case.body.retries or weighed.attempt.beside)
        is_left_open = not stays_red and not ((weighed.disturbances or failure.beside) and shared.has_ended)
        has_found_fault = bool(passed) and (shared.hides_ending or is_left_open) and await self._check(passed)
        fails_alone = weighed.attempt.fails and not (weighed.attempt.batched and passed)
        if shared.has_other_fault and not (has_found_fault or stays_red or fails_alone):
            self._report_unexplained([*passed, case], failure)
        self._settle(case, *attempts)

    async def _after_death_outside(self, ending: Attempt, passed: Sequence[Case]) -> None:
        """Between two cases. Unless those before it end badly too, it is the next one's."""
        case = next(iter(self._unstarted))
        if not await self._check(passed):
            del self._unstarted[case]
            self._give_back(list(self._unstarted))
            await self._explain(case, ending, passed)

    async def _after_false_start(self, ending: Attempt) -> None:
        """No case was seen to start. That is the first one's doing, unless the program cannot take several."""
        cases = list(self._members)
        alone = await self._alone(cases[0])
        if not alone or alone.fails:
            self._settle(cases[0], ending, *filter(None, [alone]))
            return
        again = await self._share(cases) if ending.fails else None
        can_share = again and (again.passed or again.stopper)
        if not can_share:
            self._processes.give_up_sharing("a process for several of them ended before the first")
        if again and again.stopper:
            await self._explain(*again.stopper, again.passed_cases)
        elif again and again.confusion:
            self._report_unexplained(cases, ending)
        self._settle(cases[0], *((ending, alone) if can_share else (_as_try(alone),)))

    def _report_unexplained(self, cases: Sequence[Case], ending: Attempt) -> None:
        self._faults += 1
        what = "; ".join(ending.reasons) or describe_exit(ending.exit_code)
        names = ", ".join(map(_name, cases[:_NAMES_SHOWN])) + (", ..." if cases[_NAMES_SHOWN:] else "")
        said = f"a process of {counted(len(cases), 'case')} ended badly, and no single case was found at fault: {what}"
        error = problem(f"batch {self._number} from {cases[0].id}", f"{said}\nits cases: {names}")
        self._processes.report(verdict.with_evidence(error, ending))

    async def _alone(self, case: Case) -> Attempt | None:
        """With its own command. None if the run ends first."""
        if self._processes.is_over:
            return None
        attempt = await self._processes.alone(self._members[case].entry.case)
        return None if attempt.cut_short else structs.replace(attempt, purpose="alone")

    async def _share(self, cases: Sequence[Case]) -> Shared | None:
        if self._processes.is_over:
            return None
        shared = await self._processes.share(cases, _ignore)
        for case, attempt in shared.late:
            self._faults += 1
            self._settle(case, attempt)
        last = shared.stopper[1] if shared.stopper else shared.ending
        return None if last and last.cut_short else shared

    async def _explain(self, case: Case, failure: Attempt, before: Sequence[Case]) -> None:
        self._settle(case, *await self._examine(case, failure, before))

    async def _examine(self, case: Case, failure: Attempt, before: Sequence[Case]) -> Attempts:
        """`failure` may also be a skip with which the case left its process."""
        if failure.beside:  # The sharing policy runs it alone on its devices, which shows more.
            return (failure,)
        lost_output = self._pool.framework.loses_output_in_crash and (failure.exit_code or 0) <= 0
        needs_own_process = before or lost_output or not failure.fails
        alone = await self._alone(case) if needs_own_process and not failure.cut_short else None
        if not alone:
            return (failure,)
        # The case has called `exit`, in which the reporter may crash, and its words of a skip were lost.
        if lost_output and failure.exit_code in (0, -signal.SIGSEGV) and alone.outcome == "skipped":
            return (_as_try(alone),)
        if failure.fails and alone.outcome == "passed" and before:
            return failure, alone, *await self._replay(case, before)
        return failure, alone

    async def _replay(self, case: Case, before: Sequence[Case]) -> Attempts:
        """Its failure behind the same cases, if it has one. A failure behind just the quick ones shows as much."""
        quick = [each for each in before if self._seconds.get(each, 0.0) < _QUICK]
        saved = sum(self._seconds.get(each, 0.0) for each in set(before).difference(quick))
        for company in [quick, before] if quick and saved > _WORTH_A_PROCESS else [before]:
            shared = await self._share([*company, case])
            if not shared:
                break
            again = shared.ending if len(shared.passed) == len(company) else None
            if shared.stopper and shared.stopper[0] is case:
                again = shared.stopper[1]
            elif shared.stopper and shared.stopper[1].fails and company is before:
                other, failure = shared.stopper
                self._settle(other, self._passes.get(other, failure), _as_replay(failure, shared.passed_cases))
                break
            elif shared.stopper:
                await self._explain(*shared.stopper, shared.passed_cases)
            if again and again.fails:
                return (_as_replay(again, company),)
        return ()

    async def _check(self, cases: Sequence[Case]) -> bool:
        """Runs cases that have passed once more, to see their process end. True if that has shown a fault."""
        known = self._faults
        if len(cases) <= _TOO_FEW_TO_SPLIT:
            await self._run_each_alone(cases)
        shared = await self._share(cases) if len(cases) > 1 and self._faults == known else None
        if shared and shared.stopper:
            passed = shared.passed_cases
            await self._explain(*shared.stopper, passed)
            await self._check(passed)
            ran = {*passed, shared.stopper[0]}
            await self._check([each for each in cases if each not in ran])
        elif shared and shared.ending and not shared.late:
            await self._split(cases, shared.ending, were_alone=len(cases) <= _TOO_FEW_TO_SPLIT)
        return self._faults > known

    async def _run_each_alone(self, cases: Sequence[Case]) -> None:
        for case in cases:
            alone, first = await self._alone(case), self._passes.get(case)
            if alone and (alone.fails or (first and first.outcome == "passed" and alone.outcome == "skipped")):
                self._faults += 1
                self._settle(case, *((first, alone) if first else (_as_try(alone),)))

    async def _split(self, cases: Sequence[Case], ending: Attempt, *, were_alone: bool = False) -> None:
        """Their process has ended badly after its last case."""
        known = self._faults
        if len(cases) > _TOO_FEW_TO_SPLIT:
            await self._check(cases[: len(cases) // 2])
            await self._check(cases[len(cases) // 2 :])
        elif not were_alone:
            await self._run_each_alone(cases)
        if self._faults == known:
            self._report_unexplained(cases, ending)
