"""Coroutines that take turns on one thread.

asyncio would contend with the supervisor for signals and exit codes. It also cancels tasks, whereas a test that is
stopped must still give its result.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any


class Future:
    """Something that happens once, and that tasks can await."""

    def __init__(self) -> None:
        self.done = False
        self.callbacks: list[Callable[[], None]] = []

    def finish(self) -> None:
        self.done = True
        callbacks, self.callbacks = self.callbacks, []
        for callback in callbacks:
            callback()

    def __await__(self) -> Generator[Future, None, None]:
        if not self.done:
            yield self


class Tasks:
    """`poll` waits at most so many seconds for the outside world, and finishes the futures that are due."""

    def __init__(self, poll: Callable[[float], object]) -> None:
        self._poll = poll
        self._ready: deque[Coroutine[Future, None, Any]] = deque()
        self._unfinished: dict[Coroutine[Future, None, Any], None] = {}

    def __len__(self) -> int:
        return len(self._unfinished)

    def start(self, task: Coroutine[Future, None, Any]) -> None:
        self._unfinished[task] = None
        self._ready.append(task)

    def advance(self) -> None:
        """Run each task that can go on, until all wait. What a task raises comes out here."""
        while self._ready:
            task = self._ready.popleft()
            try:
                awaited = task.send(None)
            except StopIteration:
                del self._unfinished[task]
            else:
                awaited.callbacks.append(partial(self._ready.append, task))

    def wait(self, seconds: float) -> None:
        self._poll(0.0 if self._ready else seconds)
        self.advance()

    def close(self) -> None:
        """Let the tasks that are left clean up."""
        self._ready.clear()
        while self._unfinished:
            self._unfinished.popitem()[0].close()
