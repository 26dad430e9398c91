"""The one loop. It starts queued nodes as devices and jobs come free, until all work is done or the run is stopped."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Protocol

from hitrun.execute.nodes import Node
from hitrun.execute.queue import Queue
from hitrun.machine.leases import Lease
from hitrun.process.tasks import Future, Tasks

_POLL_FOR_OTHERS = 0.02

Perform = Callable[[Node, Lease], Coroutine[Future, None, None]]


class Processes(Protocol):
    stop_signal: int

    def poll(self, at_most: float, /) -> object: ...

    def terminate_all(self) -> None: ...


class Loop:
    def __init__(self, processes: Processes, queue: Queue, jobs: int) -> None:
        self.queue = queue
        self.tasks = Tasks(processes.poll)
        self._processes = processes
        self._free_jobs = jobs
        self._ending = False

    @property
    def is_ending(self) -> bool:
        return self._ending or bool(self._processes.stop_signal)

    def end(self) -> None:
        """Start no more nodes, and end the processes that run."""
        self._ending = True

    def run(self, perform: Perform) -> None:
        try:
            self.tasks.advance()
            while self.tasks or (self.queue and not self.is_ending):
                if self.is_ending:
                    self._processes.terminate_all()
                elif self._start_nodes(perform):
                    continue
                self.tasks.wait(_POLL_FOR_OTHERS if self.queue.waits_for_others else 1.0)
        finally:
            self.tasks.close()

    def _start_nodes(self, perform: Perform) -> bool:
        """True if one needed no process and is done already, which may have made room for the next."""
        started = self.queue.start(self._free_jobs) if self._free_jobs else []
        for node, lease in started:
            self._free_jobs -= 1
            self.tasks.start(self._hold(perform, node, lease))
        free_jobs = self._free_jobs
        self.tasks.advance()
        if self._free_jobs == free_jobs:
            return False
        self.tasks.wait(0.0)  # A long row of such nodes must not keep the processes waiting.
        return True

    async def _hold(self, perform: Perform, node: Node, lease: Lease) -> None:
        await perform(node, lease)
        self._free_jobs += 1
        self.queue.finish(node, lease)
