"""Workers: processes that stay for many cases, and take the next ones as they need them. pytest runs in these.

Cases wait in groups, such as files. A group goes to one worker, which runs its cases in their order.
"""

from __future__ import annotations

import itertools
import signal
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from msgspec import structs

from hitrun.errors import StoppedError
from hitrun.frameworks.base import Framework, ListingError
from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.judge import verdict
from hitrun.launch.launcher import Launcher
from hitrun.launch.worker import Worker
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Notice
from hitrun.model.results import problem
from hitrun.plan.cases import Case, Demand, InnerCase
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.batch_pools import needs_of, why_own_process
from hitrun.run.policies.sharing import Sharing
from hitrun.run.scheduler import Scheduler, Try

_GUESS = 1e6  # Seconds, for cases that have never run. So a first run takes every lane, however slow a start is.
_QUICK = 0.05  # After a case as quick as this, a worker is given several ahead, so that it never waits for orders.
_FEWEST_AHEAD, _MOST_AHEAD = 2, 32
_OUTPUT_SHOWN = 4000

Group = deque[Entry]


def _group_name(case: Case) -> str:
    return case.inner.address.group if case.inner else ""


def _without_room(case: Case) -> Case:
    """Room on a GPU is set aside for a whole group."""
    return structs.replace(case, demand=structs.replace(case.demand, slots=1, memory=0))


class _Pool:
    """The waiting groups whose workers would start alike."""

    def __init__(self, like: Entry, *, is_solo: bool) -> None:
        self.like, self.is_solo = like, is_solo
        self.groups: deque[Group] = deque()
        self.jobs: set[_Work] = set()  # Queued or running.
        self.is_full = False  # A worker could not start beside the others.


class Workers(Policy):
    """`context` is the time that a GPU takes to make one."""

    def __init__(
        self,
        scheduler: Scheduler,
        launcher: Launcher,
        sharing: Sharing | None,
        timings: Mapping[str, float],
        context: float,
        *,
        fail_fast: bool,
    ) -> None:
        self.scheduler, self.launcher = scheduler, launcher
        self.numbers = itertools.count(1)
        self.start_ups: dict[str, float] = {}  # By test.
        self._sharing, self._timings, self._context, self._fail_fast = sharing, timings, context, fail_fast
        self._pools: dict[Hashable, _Pool] = {}
        self._arrivals: list[Entry] = []
        # Of a case that failed in company: the cases that its process ran, and its own place among them.
        self.histories: dict[Entry, tuple[list[Case], int]] = {}
        self._replayed: dict[Entry, Attempt] = {}  # With the attempt in which each passed alone.
        self._extras: set[Entry] = set()  # They only run before a replayed case, and get no result from that.

    def _serves(self, case: Case) -> bool:
        framework = FRAMEWORKS.get(case.body.framework)
        if not (framework and framework.has_workers) or case.body.batch is False or (case.inner and case.inner.alone):
            return False
        return not (self.launcher.needs_own_process(case) or why_own_process(case, framework))

    async def lists(self, program: Case, lease: Lease, on_listed: Callable[[Sequence[InnerCase]], None]) -> bool:
        """Collecting may take as long as running, so the process that lists the cases is their first worker."""
        if not self._serves(program):
            return False
        entry = Entry(program)
        await _Work(self, self._pool_for(entry, program.demand), entry, on_listed).run(lease)
        return True

    def takes(self, entry: Entry) -> bool:
        if not self._serves(entry.case):
            return False
        if not self._arrivals:
            self.scheduler.loop.tasks.start(self._sort_in_later())
        self._arrivals.append(entry)
        return True

    def note(self, entry: Entry) -> None:
        """A total, such as that of coverage, is there to be read."""
        framework = FRAMEWORKS.get(entry.case.body.framework)
        if framework and framework.has_workers and entry.case.links.is_fixture and not entry.last.fails:
            self.show(entry.case, entry.last.stdout.strip())

    def show(self, case: Case, text: str) -> None:
        if text:
            self.scheduler.emit(Notice(f"{case.body.framework} says:\n{text}"))

    async def _sort_in_later(self) -> None:
        self.sort_in()

    def sort_in(self) -> None:
        """The cases that came together, since a group needs the room of its largest case."""
        arrivals, self._arrivals = self._arrivals, []
        groups: dict[Hashable, Group] = defaultdict(deque)
        for entry in arrivals:
            if self._sharing:
                entry.case = self._sharing.with_room(entry.case)
            # One worker keeps the program's own order, in which files may alternate.
            is_alone = self.scheduler.queue.lanes(_without_room(entry.case)) == 1
            groups[self._needs(entry), "" if is_alone else _group_name(entry.case) or entry].append(entry)
        # Whole files go longest first. Single cases keep their order, so that their fixtures last.
        by_length = sorted(groups.values(), key=lambda group: -self._seconds(group) if len(group) > 1 else 0)
        for pool in dict.fromkeys(map(self._add, by_length)):
            self.staff(pool)

    def _is_solo(self, entry: Entry) -> bool:
        return bool(self._sharing and self._sharing.awaits_solo(entry))

    def _needs(self, entry: Entry) -> Hashable:
        failed_on = tuple(each.held for each in entry.failures)  # That decides which devices its next try may have.
        return needs_of(_without_room(entry.case)), failed_on, self._is_solo(entry)

    def _add(self, group: Group) -> _Pool:
        last, demands = group[-1], [entry.case.demand for entry in group]
        slots, memory = max(each.slots for each in demands), max(each.memory for each in demands)
        demand = structs.replace(last.case.demand, slots=slots, memory=memory)
        pool = self._pool_for(last, demand)
        pool.like.case = structs.replace(last.case, demand=demand)  # In place of the program.
        pool.groups.append(group)
        return pool

    def _pool_for(self, entry: Entry, demand: Demand) -> _Pool:
        like = Entry(structs.replace(entry.case, demand=demand), entry.attempts)
        return self._pools.setdefault((self._needs(entry), demand), _Pool(like, is_solo=self._is_solo(entry)))

    def _seconds(self, entries: Iterable[Entry]) -> float:
        times = [self._timings.get(entry.case.id.base) for entry in entries]
        known = [each for each in times if each is not None]
        return len(times) * (sum(known) / len(known) if known else _GUESS)

    def staff(self, pool: _Pool) -> None:
        """Another worker pays only if those before it would still be busy long after it has started."""
        case, queue = pool.like.case, self.scheduler.queue
        groups = len(pool.groups) + sum(bool(job.group) for job in pool.jobs)
        most = 1 if pool.is_full else min(queue.lanes(case), groups)
        if not pool.groups or len(pool.jobs) >= most:
            return
        work = self._seconds(itertools.chain(*pool.groups, *(job.group for job in pool.jobs)))
        start_up, context = self.start_ups.get(case.test.id, 0.0), self._context if case.demand.count else 0.0
        for count in range(len(pool.jobs), most):
            if pool.groups and (not count or work / count > 2 * start_up + count * context):
                self.scheduler.enqueue(_Work(self, pool, pool.like))

    def is_urgent(self, pool: _Pool) -> bool:
        """Under `--fail-fast` a failure in company is run alone at once."""
        return self._fail_fast and pool.is_solo and bool(pool.groups)

    def must_make_way(self, pool: _Pool) -> bool:
        return not pool.is_solo and self._fail_fast and any(map(self.is_urgent, self._pools.values()))

    def conclude(self, entry: Entry, attempt: Attempt) -> None:
        if entry in self._extras:
            self._extras.remove(entry)
            return
        if self._sharing and self._is_solo(entry):
            if alone := self._replayed.pop(entry, None):
                attempt = attempt if attempt.fails else alone
            elif self._needs_replay(entry, attempt, self._sharing):
                self._replayed[entry] = attempt
                return
            self.histories.pop(entry, None)
            self._sharing.forget(entry)
            attempt = self._sharing.as_solo(entry, attempt)
        self.scheduler.conclude(entry, attempt)

    def _needs_replay(self, entry: Entry, alone: Attempt, sharing: Sharing) -> bool:
        """The cause of its failure may have been an earlier case of its process, and not a neighbour on the GPU."""
        _, place = self.histories.get(entry, ((), 0))
        return bool(place) and not (alone.fails or sharing.lacked_memory(entry.case, entry.last, alone))

    def go_on(self) -> None:
        """Repeats each process alone on its GPUs, as far as the last of its cases that needs a replay."""
        by_process: dict[int, tuple[list[Case], dict[int, Entry]]] = {}
        for entry in self._replayed.keys() & self.histories.keys():
            history, place = self.histories.pop(entry)
            by_process.setdefault(id(history), (history, {}))[1][place] = entry
        for history, entries in by_process.values():
            group = deque(entries.get(place) or Entry(history[place]) for place in range(max(entries) + 1))
            self._extras.update(set(group).difference(entries.values()))
            pool = self._pools[group[-1]] = _Pool(Entry(group[-1].case, group[-1].attempts), is_solo=True)
            pool.groups.append(group)
            self.staff(pool)

    def give_up(self, entries: Iterable[Entry], obstacle: Attempt | None) -> None:
        for entry in entries:
            if entry not in self._extras:
                Try(entry, self.scheduler).give_up(obstacle)

    def close(self) -> None:
        """A case that waited for another try keeps its failure."""
        waiting = (entry for pool in self._pools.values() for group in pool.groups for entry in group)
        for entry in {*waiting, *self._arrivals, *self._replayed}:
            Try(entry, self.scheduler).drop()


class _Work(Job):
    """One worker. With `on_listed` it first lists the cases."""

    def __init__(
        self, workers: Workers, pool: _Pool, like: Entry, on_listed: Callable[[Sequence[InnerCase]], None] | None = None
    ) -> None:
        super().__init__(like)
        self.is_solo = pool.is_solo
        self.group: Group = deque()  # The rest of the group that it has taken.
        self.worker: Worker | None = None
        self._workers, self._scheduler, self._pool = workers, workers.scheduler, pool
        self._number = next(workers.numbers)
        self._suite = like.case.test.id.removesuffix("::")
        self._on_listed = on_listed
        self._listing_error: ListingError | None = None
        self._given: dict[Case, Entry] = {}
        self._history: list[Case] = []
        self._last: Attempt | None = None
        pool.jobs.add(self)

    @property
    def label(self) -> str:
        return str(next(iter(self._given)).id) if self._given else f"another case of {self._suite}"

    @property
    def is_urgent(self) -> bool:
        return self._workers.is_urgent(self._pool)

    @property
    def _is_ready(self) -> bool:
        return bool(self.worker and self.worker.start_up is not None)

    @property
    def _is_quick(self) -> bool:
        return bool(self._last and self._last.duration < _QUICK)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._pool.jobs.remove(self)
        self._workers.give_up(self._take_all(), obstacle)

    def _take_all(self) -> list[Entry]:
        entries = list(itertools.chain(*self._pool.groups))
        self._pool.groups.clear()
        return entries

    async def run(self, lease: Lease) -> None:
        workers, pool, self._lease = self._workers, self._pool, lease
        framework, starter = FRAMEWORKS[self.case.body.framework], workers.launcher.starter
        worker = Worker(starter, framework, self.case, lease, self._number, self._on_end, self._on_news)
        if pool.groups or self._on_listed:
            self.worker = worker
            await workers.launcher.work(worker, lease)
        pool.jobs.remove(self)
        if rest := deque([*self._given.values(), *self.group]):
            pool.groups.appendleft(rest)
        if worker.ending and worker.ending.survivors:
            self._scheduler.abandon(lease, self.case, worker.ending)
        if self._listing_error or self._on_listed:
            raise self._listing_error or _as_listing_error(worker.ending, framework)
        workers.show(self.case, worker.closing_words if self._last else "")
        if worker.ending and not worker.ending.cut_short:
            self._account_for(self._scheduler.neighbours.named_in(worker.ending, lease), has_cases=bool(rest))
        elif rest and not (self._last or self._scheduler.loop.is_ending):
            self._account_for(Attempt("error", f"{framework.name} ended before it ran this case"), has_cases=True)
        workers.staff(pool)

    def _account_for(self, ending: Attempt, *, has_cases: bool) -> None:
        """For a fault outside any case. A worker that ran no case must not be replaced for ever."""
        pool, is_last = self._pool, not any(job.worker for job in self._pool.jobs)
        may_lack_room = ending.beside and not (self._last or has_cases)
        if may_lack_room and not (pool.is_full and is_last and pool.groups):
            said = f"warning: {ending.message}, beside other tests on its GPU. Fewer processes will share that GPU"
            self._scheduler.emit(Notice(said, lasting=True))
        elif not self._last and pool.groups and (is_last or has_cases):
            for entry in pool.groups.popleft() if has_cases else self._take_all():
                self._workers.conclude(entry, ending)
        else:
            error = problem(f"{self._suite}, process {self._number}", ending.message)
            error.used_by = self.case.test.id
            self._scheduler.ledger.report(verdict.with_evidence(error, ending))
        pool.is_full |= not self._last

    def _on_end(self, case: Case, attempt: Attempt) -> None:
        if not self._last and self._scheduler.queue.slots > 1:
            attempt = structs.replace(attempt, opens_batch=True)
        self._last = attempt = self._scheduler.neighbours.named_in(attempt, self._lease)
        if attempt.survivors:
            self._scheduler.abandon(self._lease, case, attempt)
        entry = self._given.pop(case)
        if attempt.fails and attempt.beside and not self.is_solo:
            self._workers.histories[entry] = self._history, len(self._history)
        self._history.append(case)
        self._workers.conclude(entry, attempt)

    def _on_news(self) -> None:
        worker = self.worker
        assert worker and worker.follower
        follower = worker.follower
        if self._on_listed and follower.has_listed:
            self._pass_on_list(worker, self._on_listed)
        if follower.is_ready and worker.takes_more and not self._on_listed:
            self._top_up(worker)

    def _pass_on_list(self, worker: Worker, on_listed: Callable[[Sequence[InnerCase]], None]) -> None:
        assert worker.follower
        self._on_listed = None
        self._workers.start_ups[self.case.test.id] = worker.start_up or 0.0
        try:
            inners = worker.follower.listed()
        except ListingError as error:
            self._listing_error = error
            worker.dismiss()
        else:
            self._workers.show(self.case, worker.opening_words())
            on_listed(inners)
            self._workers.sort_in()

    def _may_take_group(self, *, is_busy: bool) -> bool:
        """A worker is told its next case early. That must not take a long case from a worker that is starting."""
        pool = self._pool
        if not pool.groups or self._workers.must_make_way(pool):
            return False
        if not is_busy or self._is_quick:
            return True
        return len(pool.groups) > sum(job is not self and not job._is_ready for job in pool.jobs)

    def _top_up(self, worker: Worker) -> None:
        pool, queue = self._pool, self._scheduler.queue
        ahead = _FEWEST_AHEAD
        if self._is_quick:
            ahead = max(ahead, min(_MOST_AHEAD, len(self.group) + len(pool.groups) // (4 * len(pool.jobs))))
        if len(self._given) >= max(_FEWEST_AHEAD, ahead // 2):
            return
        is_usable = all(each in queue.devices and each not in queue.paused for each in self._lease.devices)
        entries: list[Entry] = []
        while len(self._given) + len(entries) < ahead and is_usable and not self._scheduler.loop.is_ending:
            if not self.group and self._may_take_group(is_busy=bool(self._given or entries)):
                self.group = pool.groups.popleft()
            if not self.group:
                break
            entries.append(self.group.popleft())
        self._given.update((entry.case, entry) for entry in entries)
        worker.give([entry.case for entry in entries], is_last=len(self._given) < _FEWEST_AHEAD)
        if not pool.groups:
            for job in pool.jobs:
                if job.worker and not (job._is_ready or job._on_listed):
                    job.worker.dismiss()


def _as_listing_error(ending: Attempt | None, framework: Framework) -> Exception:
    if not ending or ending.cut_short:
        return StoppedError(signal.SIGTERM)
    error = framework.no_list(ending.message, ending.exit_code, ending.kind)
    error.output = (ending.stdout + ending.stderr)[-_OUTPUT_SHOWN:]
    return error
