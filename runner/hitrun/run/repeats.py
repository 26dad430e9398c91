"""The gate for `--until-fail`: a case's repeats run in turn, and those behind a failure leave the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from hitrun.model.attempt import Attempt
from hitrun.model.results import FAILING
from hitrun.plan.cases import Case
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry


class UntilFail:
    """It must be the first gate, so that no other holds a job that it withdraws."""

    def __init__(self, submit: Callable[[Job], None], withdraw: Callable[[Entry], object]) -> None:
        self._submit, self._withdraw = submit, withdraw
        # All three are by the id without the repeat.
        self._ended: dict[str, int] = defaultdict(int)
        self._failed: set[str] = set()
        self._waiting: dict[str, dict[int, Job]] = defaultdict(dict)

    def expect(self, entries: Iterable[Entry]) -> None:
        pass

    def holds(self, job: Job) -> bool:
        base, repeat = job.case.id.base, job.case.id.repeat
        if not repeat or repeat <= self._ended[base] or job.entry.attempts:
            return False
        if base in self._failed:
            self._withdraw(job.entry)
        elif repeat > self._ended[base] + 1:
            self._waiting[base][repeat] = job
        else:
            return False
        return True

    def obstacle(self, case: Case) -> Attempt | None:
        return None

    def release(self, entry: Entry) -> None:
        base, repeat = entry.case.id.base, entry.case.id.repeat
        if not (repeat and entry.status):
            return
        self._ended[base] = max(self._ended[base], repeat)
        if entry.status in FAILING:
            self._failed.add(base)
            for job in self._waiting.pop(base, {}).values():
                self._submit(job)
        elif following := self._waiting[base].pop(repeat + 1, None):
            self._submit(following)
