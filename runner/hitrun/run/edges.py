"""Cases that wait for other cases of their source, and those that cannot run because a set-up among these failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt
from hitrun.plan.cases import Case
from hitrun.plan.declared import Links
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry, Ledger

Key = tuple[str, tuple[int, ...], str | None]  # The test, its devices under `each`, and the case's name.
_UNLINKED = Links()


def _key(case: Case, name: str | None) -> Key:
    return case.id.test, case.id.devices, name


class Edges:
    """`submit` is given a job again once what it waited for has ended."""

    def __init__(self, ledger: Ledger, submit: Callable[[Job], None]) -> None:
        self._ledger = ledger
        self._submit = submit
        self._open: Counter[Key] = Counter()  # Each repeat counts.
        self._ended: Counter[Key] = Counter()
        self._later_repeats: dict[tuple[Key, int], Job] = {}  # With the number of those that must have ended.
        self._instead: dict[Key, tuple[str, ...]] = {}  # Of a case that does not run: those that it would follow.
        self._started: set[Key] = set()
        self._failed: set[Key] = set()
        self._withheld: set[Key] = set()  # Skipped by hitrun, where their source would have run them.
        self._waiting: dict[Key, list[Job]] = defaultdict(list)
        self._passed_by: dict[Job, int] = {}  # How many of those before it are known to have ended.
        self._clean_ups: dict[Entry, None] = {}  # That have yet to start.

    def expect(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            case = entry.case
            if case.links == _UNLINKED:
                continue
            key = _key(case, case.id.inner)
            self._open[key] += 1
            if case.skip and case.inner and not case.inner.skip:
                self._withheld.add(key)
            if not case.runs and case.links.after:
                self._instead[key] = case.links.after
            elif case.is_clean_up and case.runs:
                self._clean_ups[entry] = None

    def holds(self, job: Job) -> bool:
        case, after = job.case, job.case.links.after
        earlier_repeats = case.id.repeat - 1 if case.links.shares_folder else 0
        if earlier_repeats > 0 and self._ended[own := _key(case, case.id.inner)] < earlier_repeats:
            self._later_repeats[own, earlier_repeats] = job
            return True
        if not after:
            return False
        if self._instead:
            after = self._predecessors(case, after)
        for place in range(self._passed_by.pop(job, 0), len(after)):
            if self._open[key := _key(case, after[place])]:
                self._passed_by[job] = place
                self._waiting[key].append(job)
                return True
        return False

    def _predecessors(self, case: Case, after: Iterable[str]) -> tuple[str, ...]:
        names = dict.fromkeys(after)
        pending = list(names)
        while pending:
            further = [name for name in self._instead.get(_key(case, pending.pop()), ()) if name not in names]
            names.update(dict.fromkeys(further))
            pending += further
        return tuple(names)

    def _set_up_among(self, keys: set[Key], case: Case) -> str:
        return next((name for name in case.links.setups if _key(case, name) in keys), "")

    def obstacle(self, case: Case) -> Attempt | None:
        if not case.links.setups:
            return None
        if name := self._set_up_among(self._failed, case):
            return Attempt("error", f"its fixture's set-up test '{name}' failed", Kind.FIXTURE)
        if name := self._set_up_among(self._withheld, case):
            return Attempt("skipped", f"its fixture's set-up test '{name}' is skipped")
        return None

    def started(self, entry: Entry) -> None:
        case = entry.case
        if case.links.cleanups or case.links.is_fixture:
            self._started.add(_key(case, case.id.inner))
            self._clean_ups.pop(entry, None)

    def _has_failed(self, entry: Entry) -> bool:
        result = self._ledger.decide(entry)
        return result.status == "xfailed" or (result.fails and result.kind is not Kind.SKIP_AS_FAILURE)

    def release(self, entry: Entry) -> None:
        case = entry.case
        if case.links == _UNLINKED:
            return
        key = _key(case, case.id.inner)
        self._clean_ups.pop(entry, None)
        if case.links.is_fixture and self._has_failed(entry):
            self._failed.add(key)
        if self._set_up_among(self._withheld, case):
            self._withheld.add(key)
        if case.id.repeat and case.id.part is None:
            self._ended[key] += 1
            if following := self._later_repeats.pop((key, self._ended[key]), None):
                self._submit(following)
        self._open[key] -= 1
        if not self._open[key]:
            del self._open[key]
            for job in self._waiting.pop(key, ()):
                self._submit(job)

    def owed_clean_ups(self) -> list[Entry]:
        """For a run that ends early. From here on they wait only for each other."""
        owed = [entry for entry in self._clean_ups if self._has_work_for(entry.case)]
        self._waiting.clear()
        self._later_repeats.clear()
        self._passed_by.clear()
        self._open = Counter(_key(entry.case, entry.case.id.inner) for entry in owed)
        return owed

    def _has_work_for(self, clean_up: Case) -> bool:
        return any(_key(clean_up, name) in self._started for name in clean_up.links.cleans_up_after)
