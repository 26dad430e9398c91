"""The order of a CTest folder's tests: who waits for whom, and who cannot run because a set-up failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from hitrun.execute.nodes import Node
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case

Key = tuple[str, tuple[int, ...], str | None]  # The test, its devices under `each`, and CTest's name.


def _key(case: Case, name: str | None) -> Key:
    return case.id.test, case.id.devices, name


class Depends:
    """`submit` is given a node again once what it waited for has ended."""

    def __init__(self, submit: Callable[[Node], None]) -> None:
        self._submit = submit
        self._open: Counter[Key] = Counter()  # Each repeat counts.
        self._ended: Counter[Key] = Counter()
        self._later_repeats: dict[tuple[Key, int], Node] = {}  # With the number of those that must have ended.
        self._instead: dict[Key, tuple[str, ...]] = {}  # Of a test that does not run: those that it would follow.
        self._started: set[Key] = set()
        self._failed: set[Key] = set()
        self._withheld: set[Key] = set()  # Skipped by hitrun, where CTest would have run them.
        self._waiting: dict[Key, list[Node]] = defaultdict(list)
        self._passed_by: dict[Node, int] = {}  # How many of those before it are known to have ended.
        self._clean_ups: dict[Case, None] = {}  # That have yet to start.

    def expect(self, cases: Iterable[Case]) -> None:
        for case in cases:
            if case.imported:
                self._open[_key(case, case.id.inner)] += 1
                if case.skip and case.inner and not case.inner.skip:
                    self._withheld.add(_key(case, case.id.inner))
                if not case.runs and case.imported.after:
                    self._instead[_key(case, case.id.inner)] = case.imported.after
                elif case.is_clean_up and case.runs:
                    self._clean_ups[case] = None

    def holds(self, node: Node) -> bool:
        case = node.case
        if not case.imported:
            return False
        # Repeats share a working folder, so they run in turn, as under CTest.
        if case.id.repeat > 1 and self._ended[own := _key(case, case.id.inner)] < case.id.repeat - 1:
            self._later_repeats[own, case.id.repeat - 1] = node
            return True
        after = self._predecessors(case, case.imported.after) if self._instead else case.imported.after
        for place in range(self._passed_by.pop(node, 0), len(after)):
            if self._open[key := _key(case, after[place])]:
                self._passed_by[node] = place
                self._waiting[key].append(node)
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

    def failed_set_up(self, case: Case) -> str:
        setups = case.imported.setups if case.imported else ()
        return next((name for name in setups if _key(case, name) in self._failed), "")

    def skipped_set_up(self, case: Case) -> str:
        setups = case.imported.setups if case.imported else ()
        return next((name for name in setups if _key(case, name) in self._withheld), "")

    def started(self, case: Case) -> None:
        if case.imported:
            self._started.add(_key(case, case.id.inner))
            self._clean_ups.pop(case, None)

    def finished(self, case: Case, result: CaseResult) -> None:
        if not case.imported:
            return
        key = _key(case, case.id.inner)
        self._clean_ups.pop(case, None)
        if result.fails or result.status == "xfailed":
            self._failed.add(key)
        if self.skipped_set_up(case):
            self._withheld.add(key)
        if case.id.repeat:
            self._ended[key] += 1
            if following := self._later_repeats.pop((key, self._ended[key]), None):
                self._submit(following)
        self._open[key] -= 1
        if not self._open[key]:
            for node in self._waiting.pop(key, ()):
                self._submit(node)

    def owed_clean_ups(self) -> list[Case]:
        """For a run that ends early. From here on they wait only for each other."""
        owed = [case for case in self._clean_ups if self._has_work_for(case)]
        self._waiting.clear()
        self._later_repeats.clear()
        self._passed_by.clear()
        self._open = Counter(_key(case, case.id.inner) for case in owed)
        return owed

    def _has_work_for(self, clean_up: Case) -> bool:
        names = clean_up.imported.cleans_up_after if clean_up.imported else ()
        return any(_key(clean_up, name) in self._started for name in names)
