"""Cross-checking a device on which failures gather, and retiring it. A run has this only from its first failure on.

A cross-check's own runs are evidence, and never a case's result. So only a device's error can take a failure back.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec import Struct, structs

from hitrun.execute.loop import Loop
from hitrun.execute.nodes import Node, Trial, Try
from hitrun.execute.placement import model_of
from hitrun.judge import sick_devices as judge
from hitrun.judge.cases import deserves_retry, expects_failure, of_error, of_tries, retry_stays
from hitrun.model.events import CaseReopened, Emit, Notice
from hitrun.model.ids import CaseId
from hitrun.model.results import CaseResult
from hitrun.plan.cases import EVERYTHING, Case
from hitrun.platforms.inventory import Device

_PASSES_KEPT, _FAILURES_KEPT = 200, 1000  # Each has its output in memory.
_QUICK = 10.0  # Seconds.
# A device that hangs must not cost a whole timeout for each run of a case that is known to be quick.
_LEAST_TIMEOUT, _TIMES_AS_LONG = 30.0, 20

Tries = tuple[CaseResult, ...]


class Graph(Protocol):
    def submit(self, node: Node) -> None: ...

    def report(self, result: CaseResult) -> None: ...

    def release(self, case: Case, result: CaseResult) -> None: ...

    def hold(self, case: Case) -> None: ...

    def take_out(self, devices: Sequence[int], why: str) -> None: ...

    def take_passes_by_failing(self, device: int) -> list[Case]: ...


class _Check(Struct):
    device: int
    steps: judge.Steps
    seconds: dict[str, float]  # By id, of the cases that have passed.
    trials: list[CaseResult] = []


def _has_choice(case: Case) -> bool:
    return 0 < case.demand.count < len(case.demand.among) and not case.body.xfail


def _may_run_again(case: Case) -> bool:
    """Not a CTest test that others have gone on from."""
    test = case.imported
    return _has_choice(case) and not (test and (test.is_fixture or test.has_followers or test.generated_file))


def _is_awaited(case: Case) -> bool:
    """By a CTest clean-up, or by its next repeat."""
    return bool(case.imported and (case.imported.cleanups or case.id.repeat))


def _is_plain_failure(result: CaseResult) -> bool:
    """A sanitizer's findings are the code's, on any device."""
    return result.fails and not (result.unfinished or result.has_findings or result.survivors)


def _failed_on(tries: Tries) -> set[int]:
    return {device for each in tries if _is_plain_failure(each) for device in each.held}


def _program(case: Case) -> str:
    return case.body.run.words[0] if case.body.run and case.body.run.words else case.test.id


class CrossChecks:
    """One runs at a time. A device that is being checked, or waits to be, gets no other work."""

    def __init__(self, devices: Sequence[Device], loop: Loop, graph: Graph, emit: Emit) -> None:
        self._devices, self._loop, self._queue, self._graph, self._emit = devices, loop, loop.queue, graph, emit
        self._models = [model_of(device) for device in devices]
        self._tallies = [judge.Tally() for _ in devices]
        self._passes: deque[tuple[Case, CaseResult]] = deque(maxlen=_PASSES_KEPT)
        self._ended: dict[Case, Tries] = {}  # Those that had a failure, and may run again.
        # Their fixtures and clean-ups wait until these devices have passed something, or nothing else is left to do.
        self._kept: dict[Case, tuple[CaseResult, set[int]]] = {}
        self._moving: dict[CaseId, Try] = {}  # First retries that have yet to end.
        self._unlisted: list[CaseResult] = []  # Failed listings of programs that were then listed elsewhere.
        self._tried: set[str] = set()
        self._check: _Check | None = None
        self._trial_count = 0
        self._retired: set[int] = set()
        self._errors: dict[str, CaseResult] = {}
        self._is_closed = False

    def siblings(self, device: int) -> list[int]:
        """The other devices of its model that take work."""
        others = (each for each in self._queue.devices if each != device and each not in self._queue.paused)
        return [each for each in others if self._models[each] == self._models[device]]

    def note(self, case: Case, result: CaseResult) -> None:
        """The end of any try. One of several devices says nothing of any: the link between them may be the cause."""
        has_passed = result.status == "passed"
        if len(result.held) != 1 or not _has_choice(case) or not (has_passed or _is_plain_failure(result)):
            return
        if expects_failure(case):  # It does best on a dead device.
            return
        timed_out = not has_passed and result.duration >= case.body.timeout
        self._tallies[result.held[0]].note(passed=has_passed, timed_out=timed_out)
        if has_passed:
            self._passes.append((case, result))
            for _, devices in self._kept.values():
                devices.discard(result.held[0])

    def note_unlisted(self, program: Case, failure: CaseResult) -> None:
        self._unlisted.append(failure)
        self.note(program, failure)

    def _own_tries(self, case: Case, tries: Tries) -> list[CaseResult]:
        """Those that no retired device accounts for."""
        if not (self._retired and _may_run_again(case)):
            return list(tries)
        return [each for each in tries if not (_is_plain_failure(each) and self._retired.intersection(each.held))]

    def _deserves_retry(self, case: Case, tries: Tries) -> bool:
        own = self._own_tries(case, tries)
        return not own or deserves_retry(case, own[-1], len(own) - 1)

    def _result(self, case: Case, tries: Tries) -> CaseResult:
        is_cleared = len(tries) > 1 and len(self._own_tries(case, tries)) == 1
        return judge.cleared(of_tries(tries)) if is_cleared else of_tries(tries)

    def conclude(self, case: Case, tries: Tries) -> None:
        """The case gets another try, or its result."""
        self._moving.pop(case.id, None)
        if self._deserves_retry(case, tries) and not self._loop.is_ending:
            if len(tries) == 1 and _may_run_again(case) and not retry_stays(case, tries[0]):
                self._moving[case.id] = Try(case, tries)
            self._graph.submit(Try(case, tries))
        else:
            self._finish(case, tries)
        self._look()

    def _finish(self, case: Case, tries: Tries) -> None:
        result, devices = self._result(case, tries), _failed_on(tries) - self._retired
        self._graph.report(result)
        may_return = bool(devices) and _may_run_again(case) and not self._is_closed
        if may_return:
            self._ended[case] = tries
            if len(self._ended) > _FAILURES_KEPT:
                del self._ended[next(iter(self._ended))]
        if may_return and (case.test.fixtures or _is_awaited(case)):
            self._kept[case] = result, devices
        else:
            self._graph.release(case, result)

    def _look(self, *, at_end: bool = False) -> None:
        """Pauses the devices on which failures have gathered, and checks the first that has a suspect to try."""
        if self._is_closed or self._loop.is_ending:
            return
        paused = self._queue.paused
        for device in self._queue.devices:
            if device not in paused and self._tallies[device].unchecked:
                siblings = [self._tallies[each] for each in self.siblings(device)]
                if judge.is_suspect(self._tallies[device], siblings, at_end=at_end):
                    paused.append(device)
        if self._check:
            return
        for device in list(paused):
            if suspects := self._suspects(device):
                self._begin(device, suspects)
                return
            if not self._awaits_a_retry(device):
                paused.remove(device)
        self._release([case for case, (_, devices) in self._kept.items() if not devices])

    def _awaits_a_retry(self, device: int) -> bool:
        """Not one that has nowhere else to go, or each would wait for the other."""
        siblings = set(self.siblings(device))
        retries = (retry for retry in self._moving.values() if retry.failed[0].held == (device,))
        return any(siblings.intersection(retry.case.demand.among) for retry in retries)

    def _release(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._graph.release(case, self._kept.pop(case)[0])

    def _has_its_fixtures(self, case: Case) -> bool:
        """A fixture is never brought up a second time."""
        if case in self._kept:
            return True
        is_up = (any(fixture in kept.test.fixtures for kept in self._kept) for fixture in case.test.fixtures)
        return not _is_awaited(case) and all(is_up)

    def _can_testify(self, case: Case, device: int) -> bool:
        """A CTest test may use up what those that it depends on have left."""
        among = case.demand.among
        fits = case.demand.count == 1 and device in among and any(each in among for each in self.siblings(device))
        is_free = _may_run_again(case) and not (case.imported and case.imported.depends)
        return fits and is_free and not expects_failure(case) and self._has_its_fixtures(case)

    def _suspects(self, device: int) -> list[Case]:
        """The latest first, and those last that an earlier check has tried."""
        cases = [case for case, tries in reversed(self._ended.items()) if _failed_on(tries) == {device}]
        by_id = {case.id.base: case for case in cases if self._can_testify(case, device)}
        return sorted(by_id.values(), key=lambda case: case.id.base in self._tried)

    def _witnesses(self, device: int, suspects: Sequence[Case]) -> list[tuple[Case, CaseResult]]:
        """At best quick ones that passed on another device, and run the same program as a suspect."""
        programs, taken = set(map(_program, suspects)), {case.id.base for case in suspects}

        def rank(passed: tuple[Case, CaseResult]) -> tuple[float, ...]:
            case, result = passed
            is_stranger = _program(case) not in programs
            return device in result.held, case.id.base in self._tried, is_stranger, result.duration // _QUICK

        by_id = {each[0].id.base: each for each in reversed(self._passes) if self._can_testify(each[0], device)}
        return sorted((each for case_id, each in by_id.items() if case_id not in taken), key=rank)[: judge.WITNESSES]

    def _begin(self, device: int, suspects: Sequence[Case]) -> None:
        witnesses = self._witnesses(device, suspects)
        self._emit(Notice(f"failures gather on device {device} ({self._devices[device].pci}); cross-checking it"))
        steps = judge.cross_check(suspects, [case for case, _ in witnesses])
        self._check = _Check(device, steps, {result.id: result.duration for _, result in witnesses})
        self._advance(self._check)

    def trial_ended(self, result: CaseResult | None) -> None:
        """None if it could not run."""
        if not (check := self._check):
            return
        if result is None or result.unfinished or result.survivors or self._loop.is_ending:
            self._end(check, is_at_fault=False)
            return
        check.trials.append(result)
        self._tallies[result.held[0]].note_trial(passed=result.status == "passed")
        if result.status == "passed":
            check.seconds[result.id] = result.duration
        self._advance(check)

    def _advance(self, check: _Check) -> None:
        try:
            step = check.steps.send(check.trials[-1]) if check.trials else next(check.steps)
        except StopIteration as verdict:
            self._end(check, is_at_fault=verdict.value)
            return
        trial = self._trial(check, step)
        if self._queue.can_serve(trial.case.demand):
            self._queue.add(trial)
        else:
            self._end(check, is_at_fault=False)

    def _trial(self, check: _Check, step: judge.Step) -> Trial:
        case, body = step.case, step.case.body
        self._tried.add(case.id.base)
        self._trial_count += 1
        if step.on_suspect:  # It has the device to itself, since a neighbour may be what makes it fail.
            demand = structs.replace(case.demand, among=(check.device,), slots=EVERYTHING)
            limit = max(_LEAST_TIMEOUT, _TIMES_AS_LONG * check.seconds[str(case.id)])
            body = structs.replace(body, timeout=min(body.timeout, round(limit)))
        else:
            fit = (each for each in self.siblings(check.device) if each in case.demand.among)
            demand = structs.replace(case.demand, among=judge.most_trusted(fit, self._tallies))
        own_id = structs.replace(case.id, test=f"cross-check {self._trial_count} with {case.id.test}")  # For its log.
        return Trial(structs.replace(case, id=own_id, body=body, demand=demand))

    def _end(self, check: _Check, *, is_at_fault: bool) -> None:
        self._tallies[check.device].note_check()
        self._queue.paused.remove(check.device)
        if is_at_fault:
            self._retire(check)
        else:
            self._emit(Notice(f"the cross-check did not show device {check.device} at fault"))
        self._check = None
        self._look()

    def _retire(self, check: _Check) -> None:
        ordinal, device = check.device, self._devices[check.device]
        ended = {case: tries for case, tries in self._ended.items() if ordinal in _failed_on(tries)}
        before = {case: self._result(case, tries) for case, tries in ended.items()}
        failed = [*(each.id for each in self._unlisted if ordinal in each.held), *(str(case.id) for case in ended)]
        siblings = [self._tallies[each] for each in self.siblings(ordinal)]
        # Before any failure is taken back, so that the journal is red at every moment.
        self._report(judge.of_device(ordinal, device, self._tallies[ordinal], siblings, check.trials, failed))
        self._retired.add(ordinal)
        self._graph.take_out([ordinal], f"it cannot run without the device at {device.pci}, which is retired")
        with_fixtures = set(filter(self._has_its_fixtures, ended))
        for case in self._graph.take_passes_by_failing(ordinal):
            self._take_pass_back(case, device)
        for case, tries in ended.items():
            self._reconsider(case, tries, before[case], has_fixtures=case in with_fixtures)
        for _, devices in self._kept.values():
            devices.discard(ordinal)

    def _take_pass_back(self, case: Case, device: Device) -> None:
        """The failure that it expects may have been the device's."""
        self._emit(CaseReopened(case.unfinished(), "passed"))
        if _may_run_again(case) and self._has_its_fixtures(case) and not self._loop.is_ending:
            self._graph.hold(case)
            self._graph.submit(Try(case))
        else:
            self._graph.report(
                of_error(case, f"it expects a failure, and met one on the retired device at {device.pci}")
            )

    def _report(self, error: CaseResult) -> None:
        """The partitions of a card share its address, and so its error."""
        if earlier := self._errors.get(error.id):
            self._emit(CaseReopened(structs.replace(earlier, unfinished=True), earlier.status))
            error = structs.replace(error, message=f"{earlier.message}\n{error.message}")
        self._errors[error.id] = error
        self._graph.report(error)

    def _reconsider(self, case: Case, tries: Tries, reported: CaseResult, *, has_fixtures: bool) -> None:
        can_run = has_fixtures and self._queue.can_serve(case.demand) and not self._loop.is_ending
        if can_run and self._deserves_retry(case, tries):
            self._emit(CaseReopened(case.unfinished(), reported.status))
            del self._ended[case]
            if not self._kept.pop(case, None):
                self._graph.hold(case)
            self._graph.submit(Try(case, tries))
        elif (result := self._result(case, tries)).status != reported.status:
            self._emit(CaseReopened(case.unfinished(), reported.status))
            self._graph.report(result)

    def go_on(self) -> bool:
        """For when nothing runs or waits. True if that has made more work."""
        self._moving.clear()
        self._look(at_end=True)
        if not self._check:
            self._release(list(self._kept))
        return not self._loop.is_ending and bool(self._queue or self._loop.tasks)

    def close(self) -> None:
        self._is_closed, self._check = True, None
        self._queue.paused.clear()
        self._release(list(self._kept))
        while self._unlisted:
            if not self._retired.intersection((failure := self._unlisted.pop(0)).held):
                self._graph.report(failure)
