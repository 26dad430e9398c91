"""The one loop. It starts queued jobs as devices and jobs come free, until all work is done or the run is stopped."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Protocol

from hitrun.machine.leases import Lease
from hitrun.process.tasks import Future, Tasks
from hitrun.run.jobs import Job
from hitrun.run.queue import Queue

_POLL_FOR_OTHERS = 0.02

Perform = Callable[[Job, Lease], Coroutine[Future, None, None]]


class Processes(Protocol):
    stop_signal: int
    is_forced: bool  # By a second signal.

    def poll(self, at_most: float, /) -> object: ...

    def terminate_all(self) -> None: ...


class Loop:
    def __init__(self, processes: Processes, queue: Queue) -> None:
        self.queue = queue
        self.tasks = Tasks(processes.poll)
        self._processes = processes
        self._was_ended = False
        self._cleans_up = False

    @property
    def has_ended_early(self) -> bool:
        return self._was_ended or bool(self._processes.stop_signal)

    @property
    def is_ending(self) -> bool:
        return self._processes.is_forced if self._cleans_up else self.has_ended_early

    def end(self) -> None:
        """Start no more jobs, and end the processes that run."""
        self._was_ended = True

    def allow_clean_ups(self) -> None:
        """What is queued from here on runs although the run has been ended, unless a second signal comes."""
        self._cleans_up = True

    def run(self, perform: Perform) -> None:
        try:
            self.tasks.advance()
            while self.tasks or (self.queue and not self.is_ending):
                if self.is_ending:
                    self._processes.terminate_all()
                elif self._start_jobs(perform):
                    self.tasks.wait(0.0)  # A long row of jobs that need no process must not keep the others waiting.
                    continue
                self.tasks.wait(_POLL_FOR_OTHERS if self.queue.waits_for_others else 1.0)
        finally:
            self.tasks.close()

    def _start_jobs(self, perform: Perform) -> bool:
        """True if that has changed the queue again, so that more may start."""
        for job, lease in self.queue.start(is_idle=not self.tasks):
            self.tasks.start(self._hold(perform, job, lease))
        changes = self.queue.changes
        self.tasks.advance()
        return self.queue.changes != changes

    async def _hold(self, perform: Perform, job: Job, lease: Lease) -> None:
        await perform(job, lease)
        self.queue.finish(job, lease)
