"""Noticing that a run spends most of its time on starting processes, which batches would save."""

from __future__ import annotations

import re
from collections import defaultdict

from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case

ADVICE = "most of the time went into starting a process for each case; --batch lets cases share one"
_LONGEST_CONTEXT = 1.0  # A case makes its GPU context in its own time, so GoogleTest counts that as the case's.
_FEWEST_CASES = 10
_LEAST_SECONDS = 2.0
_OWN_TIME = re.compile(r"\[       OK \] .* \((\d+) ms\)")


class StartUps:
    def __init__(self, *, on_hardware: bool) -> None:
        self._context = _LONGEST_CONTEXT if on_hardware else 0.0
        self._total = 0.0
        self._at_most: dict[object, list[float]] = defaultdict(list)  # By program, for each of its cases.

    def note(self, case: Case, result: CaseResult) -> None:
        self._total += result.duration
        if not case.inner or result.status != "passed" or case.body.batch is not None:
            return
        from hitrun.plan.batches import may_share

        if not may_share(case):
            return
        if case.imported:
            from hitrun.discover import discovered

            if not discovered.behind(case.imported.command):
                return
        said = _OWN_TIME.search(result.stdout)
        at_most = result.duration - int(said[1]) / 1000 + self._context if said else _LONGEST_CONTEXT
        program = case.imported.command[0] if case.imported else case.test
        self._at_most[program].append(min(result.duration, at_most))

    @property
    def dominate(self) -> bool:
        """What even the quick cases of a program take is the price of its start."""
        programs = [sorted(times) for times in self._at_most.values() if len(times) >= _FEWEST_CASES]
        spent = sum(times[len(times) // 4] * len(times) for times in programs)
        return spent > max(self._total / 2, _LEAST_SECONDS)
