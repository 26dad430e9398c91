"""Which jobs have been on a device at the same time."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import structs

from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.run.jobs import Job
from hitrun.run.queue import Queue

_MOST_NAMED = 8


class Neighbours:
    """`now` is the clock of the attempts."""

    def __init__(self, queue: Queue, now: Callable[[], float]) -> None:
        self.most_at_once = 0  # On one device.
        self._queue = queue
        self._now = now
        self._running: dict[int, dict[Job, Lease]] = defaultdict(dict)
        self._ended: dict[int, deque[tuple[float, str]]] = defaultdict(lambda: deque(maxlen=_MOST_NAMED))

    @contextmanager
    def noting(self, job: Job, lease: Lease) -> Iterator[None]:
        devices = lease.devices if self._queue.slots > 1 else ()
        for device in devices:
            self._running[device][job] = lease
            self.most_at_once = max(self.most_at_once, len(self._running[device]))
        try:
            yield
        finally:
            for device in devices:
                del self._running[device][job]
                self._ended[device].append((self._now(), job.label))

    def named_in(self, attempt: Attempt, lease: Lease) -> Attempt:
        """The attempt, which has just ended, with its neighbours. A pass needs none."""
        if self._queue.slots == 1 or attempt.outcome == "passed":
            return attempt
        names: list[str] = []
        for device in lease.devices:
            names += (job.label for job, held in self._running[device].items() if held is not lease)
            names += (label for ended, label in self._ended[device] if ended > attempt.started)
        if not names and any(map(self._queue.has_other_runs, lease.devices)):
            names.append("a test of another hitrun")
        return structs.replace(attempt, beside=tuple(dict.fromkeys(names))[:_MOST_NAMED]) if names else attempt
