"""Reading a process: for its one case, or for several that each get an attempt of their own as they end."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from hitrun.frameworks.base import Framework, Launch, Program
from hitrun.frameworks.following import Ended, Event, FailedOutside, Follower, Printed, Started
from hitrun.judge import attempts
from hitrun.judge.attempts import Observed
from hitrun.judge.seen import HIP_SKIP, CaseReport, Seen
from hitrun.launch.capture import Capture, Echo
from hitrun.launch.starter import Starter, printable
from hitrun.machine.gpu_use import Meter, Use
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.process.supervisor import STDERR, Process, Streams
from hitrun.spec.matchers import Matcher

Judged = tuple[Case, Attempt]
MOST_UNPLACED = 64 << 10
# AddressSanitizer exits with 1, as a framework does after a failure, so only its words show it.
_SANITIZER = Matcher("contains", "Sanitizer")


class Reader(ABC):
    """The sink of one process."""

    launch: Launch
    process: Process
    echo: Echo | None = None

    @property
    def timeout(self) -> float:
        """The process's, at its start."""
        return self.launch.case.body.timeout

    @abstractmethod
    def begin(self, launch: Launch) -> Streams:
        """Just before the process starts. Says how its output is to come."""

    @abstractmethod
    def __call__(self, stream: int, data: bytes) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Once the process has ended, while the folders of its layers are still there."""

    def _with_layers(self, seen: Seen) -> Seen:
        for read in self.launch.readers:
            seen = read(seen)
        return seen


class OneCase(Reader):
    """All of the output is the case's, but for that of other cases which its framework could not leave out."""

    def __init__(self, framework: Framework | None, log_path: Callable[[], str], meter: Meter) -> None:
        self._framework = framework
        self._log_path = log_path
        self._meter = meter
        self.use = Use()
        self.shown: tuple[str, ...] = ()
        self.capture: Capture | None = None
        self.seen: Seen | None = None

    def begin(self, launch: Launch) -> Streams:
        self.launch, self.shown = launch, printable(launch.shown)
        self._capture = self.capture = Capture(launch.case, launch.marks, self._log_path, self.echo)
        return Streams.MERGED if launch.case.criteria.patterns else Streams.APART

    def __call__(self, stream: int, data: bytes) -> None:
        if follower := self.launch.follower:
            self._pass_on(follower.feed(stream, data))
        else:
            self._capture(stream, data)

    def _pass_on(self, events: Sequence[Event]) -> None:
        for event in events:
            # Nothing orders stderr against the starts and ends on stdout, so any of it may be this case's.
            if isinstance(event, Printed) and (event.case in (None, self.launch.case.inner) or event.stream == STDERR):
                self._capture(event.stream, event.data)

    def end(self) -> None:
        self.use = self._meter.take(self.process)
        follower = self.launch.follower
        if follower:
            self._pass_on(follower.finish())
        seen = self._capture.finish(self.process.returncode, self.process)
        self.seen = self._with_layers(structs.replace(seen, report=self._report(follower)) if follower else seen)

    def _report(self, follower: Follower) -> CaseReport:
        inner = self.launch.case.inner
        assert inner and self._framework
        own = follower.endings.get(inner)
        others = [ended for case, ended in follower.endings.items() if case != inner]
        return CaseReport(
            self._framework.name,
            own.how if own else "unstarted",
            own.reason if own else "",
            follower.stray_failure,
            follower.confusion,
            follower.is_complete,
            others=tuple(ended.case.name for ended in others),
            another_failed=any(ended.how == "failed" for ended in others),
            skip_code=self._framework.skip_code,
            standing=own.standing if own else None,
        )


class Shared(Struct):
    """What became of a process for several cases."""

    passed: list[Judged] = []  # Or skipped, in the order in which they ran.
    stopper: Judged | None = None  # The case after which the process was used no further.
    ending: Attempt | None = None  # What went wrong outside any case.
    hides_ending: bool = False  # The stopper's failure may not be all that was wrong.
    has_other_fault: bool = False  # The process went wrong in a way that no case's attempt accounts for.
    has_ended: bool = False  # Its framework came to its own end.
    confusion: str = ""  # Why the program cannot share a process.
    late: list[Judged] = []  # Cases that had passed, and that the framework's closing report fails.
    survivor: Attempt | None = None  # Says that a process outlived SIGKILL.

    @property
    def passed_cases(self) -> list[Case]:
        return [case for case, _ in self.passed]


class CaseByCase(Reader):
    """For a process of many cases. Each is judged as it ends, from the output and the time since `_next_capture`."""

    def __init__(self, starter: Starter, framework: Framework, lease: Lease) -> None:
        self._starter, self._framework, self._lease = starter, framework, lease
        self._clock = starter.supervisor.clock
        self._running: Case | None = None
        self._unplaced = b""  # What has come on stderr between two cases.

    @abstractmethod
    def _log_path(self) -> str: ...

    def _next_capture(self) -> None:
        self._capture = Capture(self.launch.case, (), self._log_path, self.echo)
        self._started, self._began = time.time(), self._clock()

    def _take_unplaced(self) -> bytes:
        unplaced, self._unplaced = self._unplaced, b""
        return unplaced

    def _begin_case(self, case: Case) -> None:
        self._running, self._started, self._began = case, time.time(), self._clock()
        self.process.label, self.process.started_at = str(case.id), self._began
        self._starter.supervisor.set_timeout(self.process, case.body.timeout)

    def _command_for(self, case: Case) -> tuple[str, ...]:
        """The command that runs just this one of the process's cases."""
        assert case.inner
        path, *arguments = self.launch.own_command
        if case.command and case.id.part is None:
            words = list(case.command.words)
        else:
            program = Program(path, arguments, self.launch.environment, self.launch.cwd)
            words = [path, *self._framework.arguments_for(program, case.inner)]
        return printable(self._starter.commands.wrapped(case, words, self.launch.environment))

    def _seconds(self) -> float:
        return self._clock() - self._began

    def _judge(self, case: Case, seen: Seen, *, cut_short: bool = False) -> Attempt:
        observed = Observed(
            self._started,
            round(self._seconds(), 6),
            self._lease.devices,
            self._command_for(case),
            self.launch.own_variables,
            batched=True,
            program=seen,
            use=self._starter.meter.take(self.process),
            error=self._capture.search_fault,
            cut_short=cut_short,
        )
        attempt = attempts.of_run(case, observed, self._starter.inventory)
        return self._capture.with_log(attempt, is_wanted=attempt.fails)


class SeveralCases(CaseByCase):
    """A case gets the output from the end of the case before it to its own end.

    `number` tells its logs from those of the same cases in other processes.
    """

    def __init__(
        self,
        starter: Starter,
        framework: Framework,
        cases: Sequence[Case],
        lease: Lease,
        number: int,
        on_pass: Callable[[Judged], None],
    ) -> None:
        super().__init__(starter, framework, lease)
        self.shared = Shared()
        self.left = {case.inner: case for case in cases}  # Those that have not ended.
        self.start_up: float | None = None  # The seconds until its first case started.
        self._first = cases[0]
        self._number = number
        self._on_pass = on_pass
        self._longest_timeout = max(case.body.timeout for case in cases)
        self._failed: Ended | None = None  # The running case's end, if the process is to end with it.
        self._failed_after = 0.0
        self._aftermath: Capture | None = None  # What the process prints after that.
        self._is_spent = False  # Nothing that the process does from here on counts.

    def begin(self, launch: Launch) -> Streams:
        assert launch.follower
        self.launch, self._follower = launch, launch.follower
        self._next_capture()
        return Streams.IN_STEP

    def _log_path(self) -> str:
        case = self._running or next(iter(self.left.values()), self._first)
        path = self._starter.log_path(case.id, 0).removesuffix(".log")
        return f"{path}.batch{self._number}{'' if self._running else '.outside'}.log"

    def __call__(self, stream: int, data: bytes) -> None:
        """What comes on stderr between cases was written just before the next words on stdout, or just after them."""
        if self._is_spent:
            return
        if stream == STDERR and not self._running and len(self._unplaced) < MOST_UNPLACED:
            self._unplaced += data
            return
        events = self._follower.feed(stream, data)
        if self._unplaced and self._follower.running:
            events += self._follower.feed(STDERR, self._take_unplaced())
        elif self._unplaced:
            events.insert(0, Printed(None, STDERR, self._take_unplaced()))
        self._follow(events)
        if self._follower.confusion and not (self._is_spent or self._failed):
            self._running = None  # Nothing from here on can be put down to that case.
            self._spend()

    def _follow(self, events: Sequence[Event]) -> None:
        for event in events:
            if self._is_spent:
                return
            if isinstance(event, Printed):
                self._pass_on(event)
            elif isinstance(event, Started):
                self._start(event)
            elif isinstance(event, FailedOutside):
                self.shared.hides_ending = self.shared.has_other_fault = True
            elif self._running and event.case == self._running.inner and not self._failed:
                self._end(self._running, event)

    def _pass_on(self, printed: Printed) -> None:
        if self._aftermath:
            self._aftermath(printed.stream, printed.data)
        elif printed.case is None and printed.stream != STDERR and HIP_SKIP.operand.encode() in printed.data:
            self.shared.confusion = "it says that it skips, outside any case"
            self._spend()
        else:
            self._capture(printed.stream, printed.data)

    def _start(self, event: Started) -> None:
        case = self.left.get(event.case)
        if self._failed or self.shared.hides_ending:
            self._spend()
        elif not case or self._running:
            self.shared.confusion = f"it ran '{event.case.name}' unasked, or twice"
            self._spend()
        else:
            if self.start_up is None:
                self.start_up = self._clock() - self._began
            self._begin_case(case)

    def _spend(self) -> None:
        self._is_spent = True
        self._starter.supervisor.terminate(self.process)

    def _end(self, case: Case, ended: Ended) -> None:
        self._starter.supervisor.set_timeout(self.process, self._longest_timeout)
        was_ended_by_us = self.process.terminated_at is not None
        if ended.how in ("failed", "unfinished") or was_ended_by_us:
            self._failed, self._failed_after = ended, self._clock() - self._began
            self._aftermath = Capture(case, [_SANITIZER], lambda: os.devnull)
            return
        report = CaseReport(self._framework.name, ended.how, ended.reason, is_complete=True)
        attempt = self._judge(case, structs.replace(self._capture.finish(0), report=report))
        del self.left[case.inner]
        self._running = None
        self._next_capture()
        if attempt.fails:
            self.shared.stopper, self.shared.hides_ending = (case, attempt), True
            self._spend()
        else:
            self.shared.passed.append((case, attempt))
            self._on_pass((case, attempt))

    def _seconds(self) -> float:
        return self._failed_after or super()._seconds()

    def end(self) -> None:
        process, follower, shared = self.process, self._follower, self.shared
        closing = [Printed(None, STDERR, self._take_unplaced()), *follower.finish()]
        if not self._is_spent and any(isinstance(event, Started) for event in closing):
            shared.confusion = "it does not say when each case starts"
            self._take_closing_report()
        shared.has_ended = follower.is_complete
        self._follow([event for event in closing if isinstance(event, Printed)])
        shared.confusion = shared.confusion or follower.confusion
        if not self._is_spent:
            self._find_late_failures()
        if self._running:
            self._judge_stopper(self._running)
        elif not shared.stopper:
            self._judge_ending()
        else:
            self._with_layers(Seen(process.returncode))  # A layer may have a report to write.
        if process.unkillable:
            shared.survivor = self._judge(self._first, Seen(process.returncode, unkillable=tuple(process.unkillable)))

    def _take_closing_report(self) -> None:
        """A failure that it holds was seen, even if the cases are now run again."""
        for inner, ended in self._follower.endings.items():
            if ended.how == "failed" and (case := self.left.get(inner)):
                report = CaseReport(self._framework.name, "failed", ended.reason, is_complete=True)
                self.shared.late.append((case, self._judge(case, Seen(1, report=report))))
        has_ended_badly = self.process.returncode != 0 or bool(self._follower.stray_failure)
        self.shared.has_other_fault = has_ended_badly and not self.shared.late

    def _find_late_failures(self) -> None:
        for case, attempt in self.shared.passed:
            if case.inner and (ended := self._follower.endings[case.inner]).how == "failed":
                said = f"a failure at {ended.reason}" if ended.reason else "a failure"
                unmet = Unmet(self._framework.name, "", f"reported {said}")
                self.shared.late.append((case, structs.replace(attempt, outcome="failed", message="", unmet=(unmet,))))

    def _seen_at_end(self, report: CaseReport) -> Seen:
        """How a spent process ended is hitrun's doing, and says nothing of a case."""
        seen = (
            self._capture.finish(1) if self._is_spent else self._capture.finish(self.process.returncode, self.process)
        )
        return self._with_layers(structs.replace(seen, report=report))

    def _judge_stopper(self, case: Case) -> None:
        follower, shared, framework = self._follower, self.shared, self._framework
        assert case.inner
        ended = self._failed or follower.endings.get(case.inner) or Ended(case.inner, "unfinished")
        is_complete = follower.is_complete or self._is_spent
        report = CaseReport(
            framework.name, ended.how, ended.reason, is_complete=is_complete, skip_code=framework.skip_code
        )
        seen = self._seen_at_end(report)
        shared.stopper = case, self._judge(case, seen, cut_short=self.process.cut_short and not self._is_spent)
        if self._aftermath and not follower.has_crashed:
            after = self._aftermath.finish(seen.returncode)
            is_usual = is_complete and not seen.timed_out and seen.returncode in framework.failure_codes
            shared.has_other_fault |= not (self._is_spent or is_usual) or bool(follower.stray_failure)
            has_complained = after.in_stdout or after.in_stderr or after.in_output.intersection(case.criteria.failing)
            shared.hides_ending |= self._is_spent or bool(has_complained) or shared.has_other_fault
        shared.has_ended &= not follower.has_crashed
        del self.left[case.inner]

    def _judge_ending(self) -> None:
        """As the next case's doing if there is one, and otherwise as the last one's."""
        follower, shared = self._follower, self.shared
        case = next(iter(self.left.values())) if self.left else shared.passed[-1][0]
        report = CaseReport(
            self._framework.name,
            "unstarted" if self.left else "passed",
            stray_failure=follower.stray_failure,
            is_complete=follower.is_complete,
        )
        seen = self._seen_at_end(report)
        outcomes = {attempt.outcome for _, attempt in shared.passed}
        if outcomes == {"skipped"} and not self.left and seen.returncode == self._framework.skip_code:
            seen = structs.replace(seen, returncode=0)
        attempt = self._judge(case, seen, cut_short=self.process.cut_short and not self._is_spent)
        if self.left or attempt.fails or (attempt.outcome == "skipped" and "skipped" not in outcomes):
            shared.ending = attempt
        else:
            last = shared.passed[-1][1]
            news = (warning for warning in attempt.warnings if warning not in last.warnings)
            shared.passed[-1] = case, attempts.with_warning(last, *news)
