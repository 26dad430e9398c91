"""Noticing that `--batch` or `--fast` would shorten a run much."""

from __future__ import annotations

from collections import defaultdict

from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.launch.launcher import Launcher
from hitrun.model.events import Emit, Notice
from hitrun.model.options import ExecutionOptions, cpu_count
from hitrun.run.jobs import Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.batch_pools import as_member

_USE_BATCH = "most of the time went into starting a process for each case; --fast or --batch lets cases share one"
_USE_FAST = "tests took turns on each GPU while cores were idle; --fast lets them share it"
_LONGEST_CONTEXT = 1.0  # A case makes its GPU context in its own time, so its framework counts that as the case's.
_FEWEST_CASES = 10
_LEAST_STARTING, _LEAST_IN_TURN = 2.0, 10.0  # Seconds.


class Advice(Policy):
    def __init__(
        self, launcher: Launcher, options: ExecutionOptions, device_count: int, emit: Emit, *, on_hardware: bool
    ) -> None:
        self._launcher, self._emit = launcher, emit
        self._device_count = device_count
        self._could_batch = not options.wants_batches
        self._could_share = options.slots == 1 and 0 < 2 * device_count <= (options.jobs or cpu_count())
        self._context = _LONGEST_CONTEXT if on_hardware else 0.0
        self._total = 0.0
        self._starts: dict[object, list[float]] = defaultdict(list)  # By program: the most that each start took.
        self._shareable = self._longest = 0.0

    def note(self, entry: Entry) -> None:
        case, attempt = entry.case, entry.last
        self._total += attempt.duration
        if attempt.outcome != "passed":
            return
        if case.demand.count and case.demand.slots == 1 and not case.body.lock:
            self._shareable += attempt.duration
            self._longest = max(self._longest, attempt.duration)
        member = as_member(case) if self._could_batch and case.body.batch is None else None
        if member and not (self._launcher.needs_own_process(case) or FRAMEWORKS[member.body.framework].has_workers):
            own = FRAMEWORKS[member.body.framework].own_seconds(attempt.stdout)
            at_most = _LONGEST_CONTEXT if own is None else attempt.duration - own + self._context
            self._starts[case.command.words[0] if case.command else case.test].append(min(attempt.duration, at_most))

    def _is_mostly_starting(self) -> bool:
        """What even the quick cases of a program take is the price of its start."""
        programs = [sorted(times) for times in self._starts.values() if len(times) >= _FEWEST_CASES]
        return sum(times[len(times) // 4] * len(times) for times in programs) > max(self._total / 2, _LEAST_STARTING)

    def _is_mostly_in_turn(self) -> bool:
        each_device = self._shareable / self._device_count
        return self._shareable > self._total / 2 and each_device > max(_LEAST_IN_TURN, 2 * self._longest)

    def close(self) -> None:
        if self._is_mostly_starting():
            self._emit(Notice(_USE_BATCH, lasting=True, at_once=False))
        elif self._could_share and self._is_mostly_in_turn():
            self._emit(Notice(_USE_FAST, lasting=True, at_once=False))
