"""The scheduler takes each case from its plan to its result: through the gates, the queue, its tries and the policies.

Every planned case ends with one result, or with none if the run is stopped first.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from hitrun.errors import UsageError
from hitrun.judge import attempts, verdict
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.events import Emit, Notice, RunEnding
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.run.edges import Edges
from hitrun.run.fixtures import Fixtures, Provider
from hitrun.run.jobs import Gate, Job, Policy
from hitrun.run.ledger import Entry, Ledger
from hitrun.run.loop import Loop
from hitrun.run.neighbours import Neighbours
from hitrun.run.repeats import UntilFail
from hitrun.spec.models import Fixture


class Runner(Protocol):
    """The part of the launcher that a try needs. Tests put a made-up one in its place."""

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> Attempt: ...


class Scheduler:
    def __init__(
        self,
        loop: Loop,
        runner: Runner,
        provide: Callable[[Fixture, Case], Provider],
        options: ExecutionOptions,
        emit: Emit,
        now: Callable[[], float] = time.time,
    ) -> None:
        self.loop, self.queue, self.emit = loop, loop.queue, emit
        self.ledger = Ledger(verdict.Facts(options.fail_on_skip), emit, self._on_failure)
        self.policies: Sequence[Policy] = ()
        self.neighbours = Neighbours(self.queue, now)
        self._runner = runner
        self._fail_fast, self._failures_left = options.fail_fast, options.most_failures
        self._edges = Edges(self.ledger, self._submit_later)
        self._fixtures = Fixtures(provide, loop, self.submit, self.ledger.report)
        repeats = [UntilFail(self._submit_later, lambda entry: self.replace(entry, []))] if options.until_fail else []
        self._gates: Sequence[Gate] = (*repeats, self._fixtures, self._edges)
        self._why_out: dict[int, str] = {}  # By device, for those that are not handed out again.
        self._refusal: UsageError | None = None

    def run(self) -> None:
        self._drain()
        for policy in self.policies:
            policy.close()
        self._drop_queued()
        self.loop.allow_clean_ups()
        for entry in self._edges.owed_clean_ups():
            self.start(entry)
        self.loop.run(self._perform)
        self._drop_queued()
        self._fixtures.close()
        self.loop.run(self._perform)
        if self._refusal:
            raise self._refusal

    def refuse(self, error: UsageError) -> None:
        """For a slip that shows only once tests have started. Their clean-ups still run."""
        self._refusal = self._refusal or error
        self.loop.end()

    def _drain(self) -> None:
        while True:
            self.loop.run(self._perform)
            for policy in self.policies:
                policy.go_on()
            if self.loop.is_ending or not (self.queue or self.loop.tasks):
                return

    def _drop_queued(self) -> None:
        """With the jobs that this frees, or those would run among the clean-ups."""
        while self.queue or self.loop.tasks:
            for job in self.queue.clear():
                job.drop()
            self.loop.run(self._perform)

    def _on_failure(self, result: CaseResult) -> None:
        self._failures_left -= 1
        if self._fail_fast and self._failures_left <= 0 and not self.loop.has_ended_early:
            self.emit(RunEnding(f"--fail-fast ended the run after {result.id} failed"))
            self.loop.end()

    def expect(self, cases: Sequence[Case]) -> list[Entry]:
        """From here on, fixtures and later cases wait for these."""
        entries = [Entry(case) for case in cases]
        for gate in self._gates:
            gate.expect(entries)
        return entries

    def replace(self, entry: Entry, cases: Sequence[Case]) -> list[Entry]:
        """A program becomes its cases, and a case its repeats."""
        self.ledger.replace(entry.case, cases)
        entries = self.expect(cases)
        self.release(entry)
        return entries

    def start(self, entry: Entry) -> None:
        """Asks for a try."""
        if entry.case.runs:
            self.submit(Try(entry, self))
        else:
            self.close(entry, attempts.without_running(entry.case))

    def submit(self, job: Job) -> None:
        """It is queued once no gate holds it."""
        for gate in self._gates:
            if gate.holds(job):
                return
        if isinstance(job, Try) and not self._edges.obstacle(job.case):
            for policy in self.policies:
                if policy.takes(job.entry):
                    return
        self.enqueue(job)

    def _submit_later(self, job: Job) -> None:
        """Not within the call that freed it, or a long chain of failures would be as deep a recursion."""

        async def submit() -> None:
            self.submit(job)

        self.loop.tasks.start(submit())

    def enqueue(self, job: Job) -> None:
        if obstacle := self._obstacle(job.case):
            job.give_up(obstacle)
            return
        demand = job.case.demand
        for policy in self.policies:
            demand = policy.narrow(job, demand)
        if demand is job.case.demand or self.queue.can_serve(demand):
            self.queue.add(job, demand)
        else:
            job.give_up(None)

    def _obstacle(self, case: Case) -> Attempt | None:
        if not case.runs:
            return attempts.without_running(case)
        if obstacle := self._edges.obstacle(case):
            return obstacle
        if self._why_out and not self.queue.can_serve(case.demand):
            reasons = (self._why_out[each] for each in case.demand.among if each in self._why_out)
            return Attempt("error", "; ".join(dict.fromkeys(reasons)))
        return self._fixtures.obstacle(case)

    async def _perform(self, job: Job, lease: Lease) -> None:
        if obstacle := self._fixtures.obstacle(job.case):  # A service may have ended while the job was queued.
            job.give_up(obstacle)
        else:
            with self.neighbours.noting(job, lease):
                await job.run(lease)

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int = 0) -> Attempt:
        """Runs the case in a process of its own."""
        attempt = await self._runner.attempt(case, lease, earlier_tries)
        if attempt.survivors:
            self.abandon(lease, case, attempt)
        return self.neighbours.named_in(attempt, lease)

    def conclude(self, entry: Entry, *made: Attempt) -> None:
        """The end of a try, which these attempts make up. The case gets another try, or its result."""
        self._edges.started(entry)
        if not made[-1].cut_short and (error := self._fixtures.obstacle(entry.case, made[0])):
            made = (error,)
        self.reopen(entry)
        self.ledger.add(entry, *made)
        goes_on = self.wants_again(entry)
        if goes_on or not any(policy.defers(entry) for policy in self.policies):
            self.finish(entry, goes_on=goes_on)

    def finish(self, entry: Entry, *, goes_on: bool = False) -> None:
        if goes_on:
            self.submit(Try(entry, self))
        else:
            self.ledger.close(entry)
        for policy in self.policies:
            policy.note(entry)
        if not (goes_on or any(policy.keeps(entry) for policy in self.policies)):
            self.release(entry)

    def conclude_hook(self, entry: Entry, attempt: Attempt) -> None:
        """A hook has a result only if it fails, or a run in which no test ran would pass by it."""
        self._edges.started(entry)
        self.ledger.add(entry, attempt)
        if attempt.outcome != "passed":
            self.ledger.report(verdict.of_failed_teardown(FailedStep(str(entry.case.id), attempt), entry.case.test.id))
        self.replace(entry, [])

    def wants_again(self, entry: Entry) -> bool:
        return not self.loop.is_ending and any(policy.wants_again(entry) for policy in self.policies)

    def close(self, entry: Entry, *made: Attempt) -> None:
        """The case gets its result, whatever the policies would want."""
        self.ledger.add(entry, *made)
        self.ledger.close(entry)
        self.release(entry)

    def release(self, entry: Entry) -> None:
        """What has waited for the case goes on."""
        if not entry.is_released:
            entry.is_released = True
            for gate in reversed(self._gates):
                gate.release(entry)
            for policy in self.policies:
                policy.note_released(entry)

    def reopen(self, entry: Entry) -> None:
        """Takes the case's result back, if it has one, and undoes `release`."""
        self.ledger.reopen(entry)
        if entry.is_released:
            entry.is_released = False
            for gate in self._gates:
                gate.expect([entry])

    def abandon(self, lease: Lease, case: Case, attempt: Attempt) -> None:
        """A process that survived SIGKILL keeps its devices."""
        lease.abandon()
        self.emit(Notice(f"{case.id}: {attempt.message}", lasting=True))
        self.take_out(lease.devices, f"its devices are out of use: a process of {case.id} survived SIGKILL")

    def take_out(self, devices: Sequence[int], why: str) -> None:
        self._why_out.update(dict.fromkeys(devices, why))
        for job in self.queue.retire(devices):
            self.enqueue(job)


class Try(Job):
    """A first run of a case or a retry, in a process of its own."""

    __slots__ = ("_scheduler",)

    def __init__(self, entry: Entry, scheduler: Scheduler) -> None:
        super().__init__(entry)
        self._scheduler = scheduler

    @property
    def is_urgent(self) -> bool:
        return bool(self.entry.failures)  # Their output stays in memory until the case has its result.

    async def run(self, lease: Lease) -> None:
        attempt = await self._scheduler.attempt(self.case, lease, self.entry.logs_to_keep)
        if self.case.links.is_hook and not attempt.cut_short:
            self._scheduler.conclude_hook(self.entry, attempt)
        else:
            self._scheduler.conclude(self.entry, attempt)

    def give_up(self, obstacle: Attempt | None) -> None:
        stays_failed = self.entry.failures and not self._scheduler.queue.can_serve(self.case.demand)
        self._scheduler.close(self.entry, *([obstacle] if obstacle and not stays_failed else []))

    def drop(self) -> None:
        if self.entry.failures:
            self._scheduler.close(self.entry)
