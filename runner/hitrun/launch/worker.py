"""Reading a worker: a process that is told its cases as it goes, and that goes on after a failure."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import structs

from hitrun.frameworks.base import Framework, Launch
from hitrun.frameworks.following import Ended, Event, Printed, Started, WorkerFollower
from hitrun.judge.seen import CaseReport, Seen
from hitrun.launch.reading import MOST_UNPLACED, CaseByCase
from hitrun.launch.starter import Starter, printable
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.secrets import Secrets
from hitrun.plan.cases import Case, InnerCase
from hitrun.process.supervisor import STDERR, Streams
from hitrun.words import describe_exit

_TIME_TO_LEAVE = 30.0  # With a broken context, a process may hang as it ends.


class Worker(CaseByCase):
    """Its process starts as that of the case `like` would. If that is a program, it first lists its cases.

    `number` tells its logs from those of other workers. `on_end` is given each case with its attempt.
    `on_news` is called whenever the worker may want more cases.
    """

    def __init__(
        self,
        starter: Starter,
        framework: Framework,
        like: Case,
        lease: Lease,
        number: int,
        on_end: Callable[[Case, Attempt], None],
        on_news: Callable[[], None],
    ) -> None:
        super().__init__(starter, framework, lease)
        self.like = structs.replace(like, inner=None)
        self._lists = like.is_program
        self.left: dict[InnerCase, Case] = {}  # It has been given these, and they have not ended.
        self.follower: WorkerFollower | None = None
        self.start_up: float | None = None  # The seconds until it was ready.
        self.takes_more = True
        self.ending: Attempt | None = None  # What went wrong outside any case.
        self.closing_words = ""
        self._number = number
        self._on_end, self._on_news = on_end, on_news
        self._has_failure = False

    @property
    def timeout(self) -> float:
        return self._framework.listing_timeout(self.like.body)

    def begin(self, launch: Launch) -> Streams:
        assert isinstance(launch.follower, WorkerFollower)
        self.launch, self.follower = launch, launch.follower
        self._next_capture()
        if self._lists:
            self.follower.ask_for_list()
        return Streams.IN_STEP

    def give(self, cases: Sequence[Case], *, is_last: bool) -> None:
        assert self.follower
        given = {case.inner: case for case in cases if case.inner}
        self.left |= given
        self.takes_more = not is_last
        self.follower.order(list(given), is_last=is_last)

    def dismiss(self) -> None:
        """For a worker that has no case. If it has yet to start, it will find that out by itself."""
        if self.follower:
            self.takes_more = False
            self._starter.supervisor.terminate(self.process)

    def _log_path(self) -> str:
        path = self._starter.log_path((self._running or self.like).id, 0).removesuffix(".log")
        return f"{path}.worker{self._number}.log"

    def __call__(self, stream: int, data: bytes) -> None:
        """stderr may come one write to stdout early, so between two cases it waits for the next to start."""
        assert self.follower
        if stream == STDERR and self.left and not self._running and len(self._unplaced) < MOST_UNPLACED:
            self._unplaced += data
            return
        self._follow(self.follower.feed(stream, data))
        if self.follower.is_ready and self.start_up is None:
            self.start_up = self._clock() - self.process.started_at
        if not self._running:
            self._on_news()

    def _follow(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Printed):
                self._capture(event.stream, event.data)
            elif self.process.terminated_at is not None:
                continue  # The case that was running then is the one that hitrun has ended.
            elif isinstance(event, Started):
                self._start(self.left[event.case])
            elif isinstance(event, Ended) and self._running:
                self._end(self._running, event)

    def _start(self, case: Case) -> None:
        self._capture.finish(0)
        self._next_capture()
        self._begin_case(case)
        self._place_stderr()

    def _place_stderr(self) -> None:
        if self._unplaced:
            self._capture(STDERR, self._take_unplaced())

    def _end(self, case: Case, ended: Ended) -> None:
        assert self.follower
        self.process.label = f"{self._framework.name}, outside any case"
        to_leave = max(case.body.timeout, _TIME_TO_LEAVE)
        self.takes_more &= not self.follower.is_spent
        self._starter.supervisor.set_timeout(self.process, _TIME_TO_LEAVE if self.follower.is_spent else to_leave)
        report = CaseReport(self._framework.name, ended.how, ended.reason, is_complete=True, standing=ended.standing)
        self._conclude(case, structs.replace(self._capture.finish(0), report=report))

    def _conclude(self, case: Case, seen: Seen, *, cut_short: bool = False) -> None:
        assert case.inner
        attempt = self._judge(case, seen, cut_short=cut_short)
        self._has_failure |= attempt.fails
        del self.left[case.inner]
        self._running = None
        self._next_capture()
        self._on_end(case, attempt)
        self._on_news()

    def end(self) -> None:
        process, follower = self.process, self.follower
        assert follower
        was_dismissed = process.cut_short and not (self.takes_more or self.left)
        self.takes_more = False
        self._place_stderr()
        self._follow([event for event in follower.finish() if isinstance(event, Printed)])
        seen = self._with_layers(self._capture.finish(process.returncode, process))
        was_given_up = was_dismissed or follower.is_spent  # How it ended then says nothing.
        if case := self._running:
            report = CaseReport(self._framework.name, "unfinished")
            self._conclude(case, structs.replace(seen, report=report), cut_short=process.cut_short)
        elif was_given_up and not seen.unkillable:
            return
        elif why := self._fault(seen):
            self.ending = Attempt(
                "error",
                why,
                started=self._started,
                held=self._lease.devices,
                command=printable(self.launch.shown),
                environment=self.launch.own_variables,
                exit_code=seen.returncode,
                stdout=seen.stdout,
                stderr=seen.stderr,
                cut_short=process.cut_short,
                survivors=seen.unkillable,
            )
        else:
            self.closing_words = self._words(seen)

    def opening_words(self) -> str:
        """Its heading, which may have a seed and the versions of libraries."""
        seen = self._capture.finish(0)
        self._next_capture()
        return self._words(seen)

    def _words(self, seen: Seen) -> str:
        hide = Secrets().hider(self.launch.shown, self.launch.environment)
        return "" if self.echo else hide(seen.stdout + seen.stderr).strip()

    def _fault(self, seen: Seen) -> str:
        follower, name = self.follower, self._framework.name
        assert follower
        if seen.unkillable:
            return f"{', '.join(seen.unkillable)} survived SIGKILL"
        is_usual = seen.returncode == 0 or (self._has_failure and seen.returncode in self._framework.failure_codes)
        if follower.confusion or (follower.is_ready and follower.is_complete and is_usual and not seen.timed_out):
            return follower.confusion
        how = "timed out" if seen.timed_out else f"ended with {describe_exit(seen.returncode)}"
        return f"{name} {how} {'outside any case' if follower.is_ready else 'before it had collected its cases'}"
