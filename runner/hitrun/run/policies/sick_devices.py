"""Cross-checking a device on which failures gather, and retiring it.

A cross-check's own runs are evidence, and never a case's attempts. So only a device's error can take a failure back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random

from msgspec import Struct, structs

from hitrun.judge import sick_devices as judge
from hitrun.judge.attempts import with_warning
from hitrun.judge.programs import expects_failure
from hitrun.judge.verdict import (
    has_choice_of_devices,
    may_be_due_to_device,
    may_run_elsewhere,
    with_devices,
    with_evidence,
)
from hitrun.kinds import Kind
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Notice
from hitrun.model.results import CaseResult, problem
from hitrun.plan.cases import EVERYTHING, Case
from hitrun.platforms.inventory import Device
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.each_device import EachDevice, Twins
from hitrun.run.policies.retries import retry_stays
from hitrun.run.scheduler import Scheduler

_FAILURES_KEPT = 1000  # Each has its output in memory.
# A device that hangs must not cost a whole timeout for each run of a case that is known to be quick.
_LEAST_TIMEOUT, _TIMES_AS_LONG = 30.0, 20


class _Check(Struct):
    device: int
    steps: judge.Steps
    twins: dict[Case, Twins]  # Empty unless its cases are those of `each: device`, which cannot move.
    seconds: dict[str, float] = {}  # By id, of the cases that have passed.
    trials: list[tuple[str, Attempt]] = []


class _Trial(Job):
    """One run of a case for a cross-check. `on_end` is given its attempt, or None if it could not run."""

    is_trial = True

    def __init__(self, case: Case, scheduler: Scheduler, on_end: Callable[[Attempt | None], None]) -> None:
        super().__init__(Entry(case))
        self._scheduler = scheduler
        self._on_end = on_end

    async def run(self, lease: Lease) -> None:
        attempt = await self._scheduler.attempt(self.case, lease)
        if attempt.survivors:
            self._scheduler.ledger.report(problem(str(self.case.id), attempt.message, attempt.kind))
        self._on_end(attempt)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._on_end(None)


def _is_awaited(case: Case) -> bool:
    """By a clean-up, or by its next repeat."""
    return bool(case.links.cleanups or (case.links.shares_folder and case.id.repeat))


def _tells_of_its_device(case: Case, attempt: Attempt) -> bool:
    """An attempt on several devices says nothing of any: the link between them may be the cause."""
    is_excused = attempt.kind is Kind.FIXTURE or attempt.beside
    is_telling = attempt.outcome == "passed" or (may_be_due_to_device(attempt) and not is_excused)
    # A case that expects a failure does best on a dead device.
    return len(attempt.held) == 1 and is_telling and not expects_failure(case)


def _failed_on(entry: Entry) -> set[int]:
    return {device for each in entry.failures if may_be_due_to_device(each) for device in each.held}


class SickDevices(Policy):
    """One cross-check runs at a time. A device that is being checked, or waits to be, gets no other work."""

    def __init__(self, scheduler: Scheduler, devices: Sequence[Device], *, fail_fast: bool, is_diagnosis: bool) -> None:
        self._scheduler, self._queue, self._ledger = scheduler, scheduler.queue, scheduler.ledger
        self._devices = devices
        self._fail_fast, self._is_diagnosis = fail_fast, is_diagnosis
        self._models = [device.model for device in devices]
        self._cards = [judge.card_address(device.pci) for device in devices]
        self._tallies = [judge.Tally() for _ in devices]
        self._each_device = EachDevice(len(devices))
        self._chance = Random(0)
        self._passed_by_failing: dict[Entry, None] = {}  # With a bad exit, which a dead device would give too.
        self._ended: dict[Entry, set[int]] = {}  # Those that may run again, with the devices that they failed on.
        # Their fixtures and clean-ups wait until these devices have passed something, or nothing else is left to do.
        self._kept: dict[Entry, set[int]] = {}
        self._moving: dict[Entry, None] = {}  # First retries that have yet to end.
        self._unlisted: list[Entry] = []  # Programs that failed to list their cases, and then did so elsewhere.
        self._tried: set[str] = set()
        self._check: _Check | None = None
        self._trial_count = 0
        self._errors: dict[str, CaseResult] = {}
        self._has_failures = self._is_closed = False

    def _siblings(self, device: int) -> list[int]:
        """The devices of its model on other cards, that take work."""
        others = (each for each in self._queue.devices if self._cards[each] != self._cards[device])
        return [
            each for each in others if self._models[each] == self._models[device] and each not in self._queue.paused
        ]

    def wants_again(self, entry: Entry) -> bool:
        """A program is asked for its cases once more, or a sick device would cost it them all and go unseen."""
        case, failure = entry.case, entry.last
        if not (case.is_program and case.body.framework) or len(entry.attempts) > 1 or self._fail_fast:
            return False
        if failure.kind in (Kind.NO_CASES, Kind.SURVIVOR):
            return False
        others = set(case.demand.among).difference(failure.held)
        return any(others.intersection(self._siblings(device)) for device in failure.held)

    def note_listed(self, entry: Entry) -> None:
        if entry.attempts and not entry.last.beside:
            failure = with_warning(entry.last, "its cases were listed on another device, and have their own results")
            self._unlisted.append(Entry(entry.case, (failure,)))
            self._count(entry.case, failure)

    def note(self, entry: Entry) -> None:
        case, last, failures = entry.case, entry.last, entry.failures
        self._count(case, last)
        if case.id.devices and _tells_of_its_device(case, last) and not self._is_closed:
            self._each_device.note(entry)
        if last.outcome == "passed" and last.exit_code and not (failures or case.body.xfail):
            self._passed_by_failing[entry] = None
        self._moving.pop(entry, None)
        if failures and may_run_elsewhere(case) and not self._is_closed:
            if entry.status:
                self._remember(entry)
            elif len(failures) == 1 and not (last.beside or retry_stays(case, last)):
                self._moving[entry] = None
        if self._has_failures:
            self._look()

    def _count(self, case: Case, attempt: Attempt) -> None:
        if not (_tells_of_its_device(case, attempt) and has_choice_of_devices(case)):
            return
        (device,) = attempt.held
        has_passed = attempt.outcome == "passed"
        self._tallies[device].note(passed=has_passed, timed_out=attempt.kind is Kind.TIMEOUT)
        self._has_failures |= not has_passed
        if has_passed:
            for devices in self._kept.values():
                devices.discard(device)

    def _remember(self, entry: Entry) -> None:
        if devices := _failed_on(entry) - self._ledger.facts.retired:
            self._has_failures = True
            self._ended[entry] = _failed_on(entry)
            if len(self._ended) > _FAILURES_KEPT:
                del self._ended[next(iter(self._ended))]
            if not entry.is_released and (entry.case.test.fixtures or _is_awaited(entry.case)):
                self._kept[entry] = devices

    def keeps(self, entry: Entry) -> bool:
        return entry in self._kept or self._each_device.keeps(entry)

    def _release(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            del self._kept[entry]
            self._scheduler.release(entry)

    def _look(self, *, at_end: bool = False) -> None:
        """Pauses the devices on which failures have gathered, and checks the first that has a suspect to try."""
        if self._is_closed or self._scheduler.loop.is_ending:
            return
        paused = self._queue.paused
        for device in self._queue.devices:
            if device not in paused and self._tallies[device].unchecked:
                siblings = [self._tallies[each] for each in self._siblings(device)]
                if judge.is_suspect(self._tallies[device], siblings, at_end=at_end):
                    paused.append(device)
        if self._check:
            return
        for device in list(paused):
            if suspects := self._suspects(device):
                self._begin(device, suspects, {})
                return
            if not self._awaits_a_retry(device):
                paused.remove(device)
        self._release([entry for entry, devices in self._kept.items() if not devices])

    def _look_under_each(self) -> None:
        """Only at the end, since these cases cannot move, and so gain nothing from an early check."""
        if self._is_diagnosis:  # There one failure makes a card bad, and the checks are too long to repeat.
            return
        for device in list(self._queue.devices):
            if self._check or self._scheduler.loop.is_ending:
                return
            if twins := self._each_device.take_suspects(device, self._siblings(device)):
                self._queue.paused.append(device)
                suspects = self._chance.sample(list(twins), len(twins))  # Neighbours in a spec often fail alike.
                self._begin(device, suspects, twins)

    def _awaits_a_retry(self, device: int) -> bool:
        """Not a retry that has nowhere else to go, or each would wait for the other."""
        siblings = set(self._siblings(device))
        retries = (entry for entry in self._moving if entry.failures[0].held == (device,))
        return any(siblings.intersection(entry.case.demand.among) for entry in retries)

    def _has_its_fixtures(self, case: Case) -> bool:
        """A fixture is never brought up a second time."""
        if not (case.test.fixtures or _is_awaited(case)) or any(kept.case is case for kept in self._kept):
            return True
        is_up = (any(fixture in kept.case.test.fixtures for kept in self._kept) for fixture in case.test.fixtures)
        return not _is_awaited(case) and all(is_up)

    def _suits_a_check(self, case: Case, device: int) -> bool:
        """A case may use up what the cases that it depends on have left."""
        among = case.demand.among
        fits = case.demand.count == 1 and device in among and any(each in among for each in self._siblings(device))
        is_free = may_run_elsewhere(case) and not case.links.depends
        return fits and is_free and not expects_failure(case) and self._has_its_fixtures(case)

    def _suspects(self, device: int) -> list[Case]:
        """The latest first, and those last that an earlier check has tried."""
        entries = (entry for entry, devices in reversed(self._ended.items()) if devices == {device})
        # A case that passed a retry on the same device is no failure any more, and must not run again.
        cases = [entry.case for entry in entries if entry.last.fails or device not in entry.last.held]
        by_id = {case.id.base: case for case in cases if self._suits_a_check(case, device)}
        return sorted(by_id.values(), key=lambda case: case.id.base in self._tried)

    def _begin(self, device: int, suspects: Sequence[Case], twins: dict[Case, Twins]) -> None:
        notice = f"failures gather on device {device} ({self._devices[device].pci}); cross-checking it"
        self._scheduler.emit(Notice(notice))
        steps = judge.cross_check(suspects, self._tallies[device].rounds, len(self._devices), self._chance)
        self._check = _Check(device, steps, twins)
        self._advance(self._check)

    def _advance(self, check: _Check) -> None:
        try:
            step = check.steps.send(check.trials[-1][1]) if check.trials else next(check.steps)
        except StopIteration as verdict:
            self._end(check, is_at_fault=verdict.value)
            return
        case = self._for_trial(check, step)
        if self._queue.can_serve(case.demand):
            trial = _Trial(case, self._scheduler, partial(self._trial_ended, check, str(step.case.id)))
            self._queue.add(trial, case.demand)
        else:
            self._end(check, is_at_fault=False)

    def _for_trial(self, check: _Check, step: judge.Step) -> Case:
        case = self._placed(check, step)
        body = case.body
        self._tried.add(case.id.base)
        self._trial_count += 1
        if str(step.case.id) in check.seconds:
            limit = max(_LEAST_TIMEOUT, _TIMES_AS_LONG * check.seconds[str(step.case.id)])
            body = structs.replace(body, timeout=min(body.timeout, round(limit)))
        own_id = structs.replace(case.id, test=f"cross-check {self._trial_count} with {case.id.test}")  # For its log.
        return structs.replace(case, id=own_id, body=body)

    def _placed(self, check: _Check, step: judge.Step) -> Case:
        case = step.case
        if step.on_suspect:  # It has the device to itself, since a neighbour may be what makes it fail.
            return structs.replace(case, demand=structs.replace(case.demand, among=(check.device,), slots=EVERYTHING))
        if twins := check.twins.get(case):
            return twins[judge.most_trusted(twins, self._tallies)[0]]
        fit = (each for each in self._siblings(check.device) if each in case.demand.among)
        return structs.replace(case, demand=structs.replace(case.demand, among=judge.most_trusted(fit, self._tallies)))

    def _trial_ended(self, check: _Check, case_id: str, attempt: Attempt | None) -> None:
        if check is not self._check:
            return
        if attempt is None or attempt.cut_short or attempt.survivors or self._scheduler.loop.is_ending:
            self._end(check, is_at_fault=False)
            return
        check.trials.append((case_id, attempt))
        self._tallies[attempt.held[0]].note_trial(passed=attempt.outcome == "passed")
        if attempt.outcome == "passed":
            check.seconds[case_id] = attempt.duration
        self._advance(check)

    def _end(self, check: _Check, *, is_at_fault: bool) -> None:
        self._tallies[check.device].note_check()
        self._queue.paused.remove(check.device)
        if is_at_fault:
            self._retire(check)
        else:
            self._scheduler.emit(Notice(f"the cross-check did not show device {check.device} at fault"))
        self._check = None
        self._look()

    def _retire(self, check: _Check) -> None:
        ordinal, device = check.device, self._devices[check.device]
        ended = [entry for entry, devices in self._ended.items() if ordinal in devices]
        unlisted = [entry for entry in self._unlisted if ordinal in entry.last.held]
        cases = [*(entry.case for entry in (*unlisted, *ended)), *self._each_device.failed_on(ordinal)]
        failed = [str(case.id) for case in cases]
        last_id, last = next(
            trial for trial in reversed(check.trials) if trial[1].held == (ordinal,) and trial[1].fails
        )
        said = f"the last failure on it, of {last_id}: {'; '.join(last.reasons)}"
        rounds = self._tallies[ordinal].rounds
        error = judge.of_device(device, rounds, failed, said, "it is retired for the rest of the run")
        # Before any failure is taken back, so that the journal is red at every moment.
        self._report(with_devices(with_evidence(error, last), last))
        self._ledger.retire(ordinal)
        self._scheduler.take_out([ordinal], f"it cannot run without the device at {device.pci}, which is retired")
        with_fixtures = {entry for entry in ended if self._has_its_fixtures(entry.case)}
        for entry in [entry for entry in self._passed_by_failing if ordinal in entry.last.held]:
            self._take_pass_back(entry, device)
        for entry in ended:
            self._reconsider(entry, has_fixtures=entry in with_fixtures)
        for devices in self._kept.values():
            devices.discard(ordinal)

    def _report(self, error: CaseResult) -> None:
        """The partitions of a card share its address, and so its error."""
        if earlier := self._errors.get(error.id):
            error = structs.replace(error, message=f"{earlier.message}\n{error.message}")
        self._errors[error.id] = error
        self._ledger.report(error, replaces=bool(earlier))

    def _run_again(self, entry: Entry) -> None:
        self._ended.pop(entry, None)
        self._kept.pop(entry, None)
        self._scheduler.reopen(entry)
        self._scheduler.start(entry)

    def _take_pass_back(self, entry: Entry, device: Device) -> None:
        """The failure that the case expects may have been the device's."""
        del self._passed_by_failing[entry]
        case = entry.case
        if may_run_elsewhere(case) and self._has_its_fixtures(case) and not self._scheduler.loop.is_ending:
            self._run_again(entry)
        else:
            why = f"it expects a failure, and met one on the retired device at {device.pci}"
            self._scheduler.close(entry, Attempt("error", why))

    def _reconsider(self, entry: Entry, *, has_fixtures: bool) -> None:
        if has_fixtures and self._queue.can_serve(entry.case.demand) and self._scheduler.wants_again(entry):
            self._run_again(entry)
        elif entry.status and self._ledger.decide(entry).status != entry.status:
            self._ledger.close(entry)

    def go_on(self) -> None:
        self._moving.clear()
        self._look(at_end=True)
        self._look_under_each()
        if not self._check:
            self._release_all()

    def _release_all(self) -> None:
        self._release(list(self._kept))
        for entry in self._each_device.let_go():
            self._scheduler.release(entry)

    def close(self) -> None:
        self._is_closed, self._check = True, None
        self._queue.paused.clear()
        self._release_all()
        for entry in self._unlisted:
            if self._ledger.facts.retired.isdisjoint(entry.last.held):
                self._ledger.close(entry)
