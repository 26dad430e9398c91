"""Running cases side by side until all are done or the run is stopped."""

from __future__ import annotations

from collections import defaultdict

from hitrun.execute.leases import Lease
from hitrun.execute.performer import Performer, Task
from hitrun.execute.queue import Queue
from hitrun.plan.cases import Case
from hitrun.process.supervisor import Process
from hitrun.results.events import CaseFinished, Notice
from hitrun.results.model import CaseResult

_POLL_FOR_OTHERS = 0.02


class Scheduler:
    def __init__(self, queue: Queue, performer: Performer, jobs: int) -> None:
        self._queue = queue
        self._performer = performer
        self._supervisor = performer.supervisor
        self._jobs = jobs
        self._busy = 0
        self._waiting: dict[Process, list[tuple[Case, Lease, Task]]] = defaultdict(list)
        self._ending = False

    def end(self) -> None:
        """Start nothing more, and end what runs. Cases that were cut short are errors that keep their output."""
        self._ending = True

    def run(self) -> None:
        queue, supervisor = self._queue, self._supervisor
        while self._busy or (queue.size and not self._is_ending):
            started = [] if self._is_ending or self._busy == self._jobs else queue.start(self._jobs - self._busy)
            for case, lease in started:
                self._busy += 1
                self._advance(case, lease, self._performer.perform(case, lease))
            if self._is_ending:
                supervisor.terminate_all()
            # A case that needs no process is done already, and may have made room for the next.
            if started and self._busy < self._jobs:
                patience = 0.0
            else:
                patience = _POLL_FOR_OTHERS if queue.waits_for_others else 1.0
            for process in supervisor.poll(patience):
                for case, lease, task in self._waiting.pop(process, ()):
                    self._advance(case, lease, task)

    @property
    def _is_ending(self) -> bool:
        return bool(self._ending or self._supervisor.stop_signal)

    def _advance(self, case: Case, lease: Lease, task: Task) -> None:
        try:
            self._waiting[next(task)].append((case, lease, task))
        except StopIteration as done:
            self._finish(case, lease, done.value)

    def _finish(self, case: Case, lease: Lease, result: CaseResult) -> None:
        emit = self._performer.emit
        self._busy -= 1
        lost = []
        if result.survivors:
            lease.abandon()
            lost = self._queue.retire(lease.devices)
            emit(Notice(f"{case.id}: {result.message}", lasting=True))
        self._queue.finish(case, lease)
        emit(CaseFinished(result))
        for each in lost:
            emit(
                CaseFinished(
                    each.result("error", f"its devices are out of use: a process of {case.id} survived SIGKILL")
                )
            )
