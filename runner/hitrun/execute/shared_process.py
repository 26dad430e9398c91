"""One process that runs several GoogleTest or Catch2 cases, and gives each a result of its own as it ends."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from hitrun.discover import framework
from hitrun.discover.following import Ended, Event, FailedOutside, Printed, Started
from hitrun.execute import imported
from hitrun.execute.batch_pools import Member, Pool
from hitrun.execute.lister import program_of
from hitrun.execute.runner import attach_log, program_run
from hitrun.execute.scratch import Loans
from hitrun.execute.starter import Starter, printable
from hitrun.execute.streams import Capture
from hitrun.files import shown
from hitrun.judge import batches as judge
from hitrun.judge.attempt import Attempt, CaseReport, ProgramRun
from hitrun.judge.reports import HIP_SKIP
from hitrun.machine.leases import Lease
from hitrun.model.results import CaseResult
from hitrun.process.supervisor import STDERR, Process, Sink, Streams
from hitrun.spec.matchers import Matcher

Judged = tuple[Member, CaseResult]
_MOST_UNPLACED = 64 << 10


class Outcome(Struct):
    passed: list[Judged] = []  # Or skipped, in the order in which they ran.
    stopper: Judged | None = None  # The case after which the process was used no further.
    ending: CaseResult | None = None  # What went wrong outside any case.
    hides_ending: bool = False  # The stopper's failure may not be all that was wrong.
    has_other_fault: bool = False  # The process went wrong in a way that no case's result accounts for.
    has_ended: bool = False  # Its framework came to its own end.
    confusion: str = ""  # Why the program cannot share a process.
    late: list[Judged] = []  # Cases that had passed, and that the framework's closing report fails.
    survivor: CaseResult | None = None  # Says that a process outlived SIGKILL.

    @property
    def passed_members(self) -> list[Member]:
        return [member for member, _ in self.passed]


class _Stretch:
    """The output and time from the end of one case to the end of the next, or of the process."""

    def __init__(self, member: Member, sought: list[Matcher], log_path: Callable[[], str], began: float) -> None:
        self.capture = Capture(sought, {}, log_path)
        self.sink: Sink = self.capture
        self.started, self.began = time.time(), began
        self._whole: imported.WholeOutput | None = None
        if member.case.imported and member.case.imported.patterns:
            self.sink = self._whole = imported.WholeOutput(member.case.imported.patterns, self.capture)

    def seen(self, returncode: int | None, process: Process | None) -> ProgramRun:
        seen = program_run(self.capture, returncode, process)
        return self._whole.add_to(seen) if self._whole else seen


class SharedProcess:
    """`number` tells its logs from those of the same cases in other processes."""

    def __init__(
        self, starter: Starter, pool: Pool, members: Sequence[Member], number: int, on_pass: Callable[[Judged], None]
    ) -> None:
        self.pool = pool
        self.left = {member.inner: member for member in members}  # Those that have not ended.
        self.has_begun = False
        self._starter = starter
        self._first = members[0]
        self._number = number
        self._on_pass = on_pass
        self._clock = starter.supervisor.clock
        self._longest_timeout = max(member.case.body.timeout for member in members)
        self._outcome = Outcome()
        self._running: Member | None = None
        self._failed: Ended | None = None  # The running case's end, if the process is to end with it.
        self._failed_after = 0.0
        self._aftermath: _Stretch | None = None  # What it prints after that.
        self._is_spent = False  # Nothing that it does from here on counts.
        self._unplaced = b""
        self._stretch = self._new_stretch()

    def _new_stretch(self) -> _Stretch:
        return _Stretch(self._first, judge.sought_in_output(self._first.case), self._log_path, self._clock())

    def _log_path(self) -> str:
        member = self._running or next(iter(self.left.values()), self._first)
        path = self._starter.log_path(member.case.id, 0).removesuffix(".log")
        return f"{path}.batch{self._number}{'' if self._running else '.outside'}.log"

    async def run(self, lease: Lease) -> Outcome:
        """Raises LaunchError or MachineError if it cannot start."""
        starter, case = self._starter, self._first.case
        await starter.probes.confirm(case, lease.devices)
        environment, own_variables = starter.environment(case, lease)
        if case.imported:
            imported.add_ctest_variables(case, case.imported.config, environment)
        words = starter.commands.program(case, environment)
        own_command = printable(starter.commands.wrapped(case, words, environment))
        self._attempt = Attempt(held=lease.devices, command=own_command, environment=own_variables)
        folder = "" if case.body.cwd else starter.scratch.take()
        with Loans(starter.scratch) as loans:
            own_folder = loans.borrow()
            program = program_of(case, [words[0], *(self.pool.program or words)[1:]], environment, folder)
            chosen = framework.named(self.pool.framework).choose(
                program, [*self.left], own_folder, stop_at_failure=True
            )
            self._follower = chosen.follower
            command = starter.commands.wrapped(case, [program.path, *chosen.arguments], chosen.environment)
            self._stretch.began = self._clock()
            self._process = starter.start(
                case, lease, command, chosen.environment, self._read, folder, case.body.timeout, streams=Streams.IN_STEP
            )
            self._process.awaits_output = bool(case.imported)
            await self._process
            self._conclude()
        culprit = self._outcome.stopper[1] if self._outcome.stopper else self._outcome.ending
        if folder and starter.scratch.give_back(folder, keep_files=bool(culprit and culprit.fails)) and culprit:
            culprit.warnings += (f"the files that its process left are in {shown(folder)}",)
        return self._outcome

    def _read(self, stream: int, data: bytes) -> None:
        """What comes on stderr between cases was written just before the next words on stdout, or just after them."""
        if self._is_spent:
            return
        if stream == STDERR and not self._running and len(self._unplaced) < _MOST_UNPLACED:
            self._unplaced += data
            return
        events = self._follower.feed(stream, data)
        if self._unplaced and self._follower.running:
            events += self._follower.feed(STDERR, self._take_unplaced())
        elif self._unplaced:
            events.insert(0, Printed(None, STDERR, self._take_unplaced()))
        self._follow(events)

    def _take_unplaced(self) -> bytes:
        unplaced, self._unplaced = self._unplaced, b""
        return unplaced

    def _follow(self, events: Sequence[Event]) -> None:
        for event in events:
            if self._is_spent:
                return
            if isinstance(event, Printed):
                self._pass_on(event)
            elif isinstance(event, Started):
                self._start(event)
            elif isinstance(event, FailedOutside):
                self._outcome.hides_ending = self._outcome.has_other_fault = True
            elif self._running and event.case == self._running.inner and not self._failed:
                self._end(self._running, event)

    def _pass_on(self, printed: Printed) -> None:
        if self._aftermath:
            self._aftermath.sink(printed.stream, printed.data)
        elif printed.case is None and printed.stream != STDERR and HIP_SKIP.operand.encode() in printed.data:
            self._outcome.confusion = "it says that it skips, outside any case"
            self._spend()
        else:
            self._stretch.sink(printed.stream, printed.data)

    def _start(self, event: Started) -> None:
        member = self.left.get(event.case)
        if self._failed or self._outcome.hides_ending:
            self._spend()
        elif not member or self._running:
            self._outcome.confusion = f"it ran '{event.case.name}' unasked, or twice"
            self._spend()
        else:
            if not self.has_begun:
                self.pool.start_up, self.has_begun = self._clock() - self._stretch.began, True
            self._running = member
            self._stretch.started, self._stretch.began = time.time(), self._clock()
            self._starter.supervisor.set_timeout(self._process, member.case.body.timeout)

    def _spend(self) -> None:
        self._is_spent = True
        self._starter.supervisor.terminate(self._process)

    def _end(self, member: Member, ended: Ended) -> None:
        self._starter.supervisor.set_timeout(self._process, self._longest_timeout)
        was_ended_by_us = self._process.terminated_at is not None
        if ended.how in ("failed", "unfinished") or was_ended_by_us:
            self._failed, self._failed_after = ended, self._clock() - self._stretch.began
            self._aftermath = _Stretch(member, judge.sought_after_failure(member.case), lambda: os.devnull, 0.0)
            return
        report = CaseReport(ended.how, ended.reason, is_complete=True)
        seen = structs.replace(self._stretch.seen(0, None), report=report)
        code = judge.exit_code_alone(self.pool.framework, member.case, seen)
        result = self._judge(member, structs.replace(seen, returncode=code) if code else seen)
        if result.status != ended.how:
            self._outcome.stopper, self._outcome.hides_ending = (member, result), result.fails
            self._spend()
        del self.left[member.inner]
        self._running, self._stretch = None, self._new_stretch()
        if not self._is_spent:
            self._outcome.passed.append((member, result))
            self._on_pass((member, result))

    def _judge(self, member: Member, seen: ProgramRun, *, cut_short: bool = False) -> CaseResult:
        stretch, case = self._stretch, member.case
        duration = round(self._failed_after or self._clock() - stretch.began, 6)
        attempt = structs.replace(self._attempt, started=stretch.started, duration=duration, program=seen)
        if cut_short or stretch.capture.search_fault:
            attempt = structs.replace(attempt, cut_short=cut_short, error=stretch.capture.search_fault)
        result = judge.of_member(case, attempt, self._starter.inventory)
        attach_log(result, stretch.capture, has_run=True)
        return result

    def _conclude(self) -> None:
        process, follower, outcome = self._process, self._follower, self._outcome
        closing = [Printed(None, STDERR, self._take_unplaced()), *follower.finish()]
        if not self._is_spent and any(isinstance(event, Started) for event in closing):
            outcome.confusion = "it does not say when each case starts"
            self._take_closing_report()
        outcome.has_ended = follower.is_complete
        self._follow([event for event in closing if isinstance(event, Printed)])
        outcome.confusion = outcome.confusion or follower.confusion
        if not self._is_spent:
            self._find_late_failures()
        if self._running:
            self._judge_stopper(self._running)
        elif not outcome.stopper:
            self._judge_ending()
        if process.unkillable:
            seen = ProgramRun(process.returncode, unkillable=tuple(process.unkillable))
            outcome.survivor = self._judge(self._first, seen)

    def _take_closing_report(self) -> None:
        """A failure that it holds was seen, even if the cases are now run again."""
        for inner, ended in self._follower.endings.items():
            if ended.how == "failed" and (member := self.left.get(inner)):
                seen = ProgramRun(1, report=CaseReport("failed", ended.reason, is_complete=True))
                self._outcome.late.append((member, self._judge(member, seen)))
        has_ended_badly = self._process.returncode != 0 or bool(self._follower.stray_failure)
        self._outcome.has_other_fault = has_ended_badly and not self._outcome.late

    def _find_late_failures(self) -> None:
        for member, result in self._outcome.passed:
            if (ended := self._follower.endings[member.inner]).how == "failed":
                self._outcome.late.append((member, judge.failed_late(result, self.pool.framework, ended.reason)))

    def _seen_at_end(self, report: CaseReport) -> ProgramRun:
        """How a spent process ended is hitrun's doing, and says nothing of a case."""
        code, process = (1, None) if self._is_spent else (self._process.returncode, self._process)
        return structs.replace(self._stretch.seen(code, process), report=report)

    def _judge_stopper(self, member: Member) -> None:
        process, follower, outcome = self._process, self._follower, self._outcome
        ended = self._failed or follower.endings.get(member.inner) or Ended(member.inner, "unfinished")
        report = CaseReport(ended.how, ended.reason, is_complete=follower.is_complete or self._is_spent)
        seen = self._seen_at_end(report)
        outcome.stopper = member, self._judge(member, seen, cut_short=process.cut_short and not self._is_spent)
        if self._aftermath and not follower.has_crashed:
            after = self._aftermath.seen(seen.returncode, None)
            is_unusual = not (self._is_spent or judge.is_usual_after_failure(self.pool.framework, seen))
            outcome.has_other_fault |= is_unusual or bool(follower.stray_failure)
            forbidden = member.case.imported.fail_patterns if member.case.imported else ()
            has_complained = bool(after.in_stdout or after.in_stderr or after.in_output.intersection(forbidden))
            outcome.hides_ending |= self._is_spent or has_complained or outcome.has_other_fault
        outcome.has_ended &= not follower.has_crashed
        del self.left[member.inner]

    def _judge_ending(self) -> None:
        """As the next case's doing if there is one, and otherwise as the last one's."""
        process, follower, outcome = self._process, self._follower, self._outcome
        member = next(iter(self.left.values())) if self.left else outcome.passed[-1][0]
        report = CaseReport(
            "unstarted" if self.left else "passed", "", follower.stray_failure, is_complete=follower.is_complete
        )
        seen = self._seen_at_end(report)
        statuses = {result.status for _, result in outcome.passed}
        if statuses == {"skipped"} and not self.left:
            seen = judge.without_skip_code(self.pool.framework, seen)
        result = self._judge(member, seen, cut_short=process.cut_short and not self._is_spent)
        if self.left or result.fails or (result.status == "skipped" and "skipped" not in statuses):
            outcome.ending = result
        else:
            outcome.passed[-1][1].warnings += result.warnings
