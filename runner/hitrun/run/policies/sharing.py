"""Sharing GPUs: setting room aside for a case, and running it alone if it failed or skipped in company."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Mapping

from msgspec import Struct, structs

from hitrun.judge.programs import expects_failure
from hitrun.judge.verdict import is_skip_for_all, may_be_due_to_device
from hitrun.kinds import Kind
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Notice
from hitrun.model.remembered import WHOLE_CARD
from hitrun.plan.cases import EVERYTHING, Case
from hitrun.plan.slots import Slots
from hitrun.run.jobs import Policy
from hitrun.run.ledger import Entry
from hitrun.run.scheduler import Scheduler, Try
from hitrun.words import counted

# Tests provoke these on purpose, so they only ever explain a failure in company that does not come again alone.
_OUT_OF_MEMORY = re.compile(
    r"(?i)out.?of.?memory|ErrorMemoryAllocation|STATUS_ALLOC_FAILED|OUT_OF_RESOURCES|RESOURCE_EXHAUSTED"
)
_MOST_DEFERRED = 200  # Each keeps its output in memory until it has run alone.
_USES_KEPT = 10_000


class _Use(Struct, frozen=True):
    """An attempt that held more than one slot's share of memory."""

    held: tuple[int, ...]
    started: float
    ended: float
    size: int


def _with_slots(case: Case, slots: int) -> Case:
    return (
        structs.replace(case, demand=structs.replace(case.demand, slots=slots)) if slots > case.demand.slots else case
    )


class Sharing(Policy):
    """`room` is what earlier runs have seen each case need."""

    def __init__(self, scheduler: Scheduler, slots: Slots, room: Mapping[str, int], *, fail_fast: bool) -> None:
        self.scheduler = scheduler
        self._slots, self._room, self._fail_fast = slots, room, fail_fast
        scheduler.queue.usual_memory = slots.usual_share(room.values())
        self._awaiting: set[Entry] = set()  # Their next run is solo.
        self._confirmed: set[tuple[str, str]] = set()  # By test, the reasons for which a case has skipped alone.
        self._uses: deque[_Use] = deque(maxlen=_USES_KEPT)
        self._in_a_row: Counter[int] = Counter()  # Failures, by device.
        self._solos: Counter[str] = Counter()  # By how they ended.

    def takes(self, entry: Entry) -> bool:
        if self.awaits_solo(entry):
            # Only failures alone can show that a card is dead, and until then it would fail case after case.
            may_be_dead = any(self._in_a_row[device] > self._slots.count for device in entry.last.held)
            is_urgent = may_be_dead or self._fail_fast or len(self._awaiting) > _MOST_DEFERRED
            self.scheduler.enqueue(_Solo(entry, self, is_urgent=is_urgent))
            return True
        entry.case = self.with_room(entry.case)
        return False

    def awaits_solo(self, entry: Entry) -> bool:
        return entry in self._awaiting

    def with_room(self, case: Case) -> Case:
        if not case.demand.count:
            return case
        room = self._room.get(case.id.base, 0)
        if room == WHOLE_CARD:
            return _with_slots(structs.replace(case, is_crowded=True), EVERYTHING)
        if case.body.xfail or expects_failure(case):  # A neighbour could give it the failure that it expects.
            return _with_slots(case, EVERYTHING)
        shares = self._slots.for_memory(case.demand, room) if room else 1
        if shares >= self._slots.count:
            return _with_slots(case, EVERYTHING)
        return structs.replace(case, demand=structs.replace(case.demand, memory=shares)) if shares > 1 else case

    def is_confirmed(self, entry: Entry) -> bool:
        return entry.last.outcome == "skipped" and (entry.case.test.id, entry.last.message) in self._confirmed

    def wants_again(self, entry: Entry) -> bool:
        last = entry.last
        if not last.beside or entry.attempts[-1].purpose == "solo" or last.kind in (Kind.FIXTURE, Kind.NO_CASES):
            return False
        if last.outcome == "skipped":
            is_doubtful = not self.is_confirmed(entry)
        else:
            has_run = last.exit_code is not None or last.outcome == "failed" or entry.case.is_program
            is_doubtful = has_run and may_be_due_to_device(last) and bool(self.scheduler.ledger.own_tries(entry))
        if is_doubtful:
            entry.case = _with_slots(entry.case, EVERYTHING)
            if not entry.case.is_program:  # A listing is simply asked for again.
                self._awaiting.add(entry)
        return is_doubtful

    def note(self, entry: Entry) -> None:
        last, demand = entry.last, entry.case.demand
        if is_skip_for_all(last) and not (last.beside or last.batched):
            self._confirmed.add((entry.case.test.id, last.message))
        for device in last.held:
            self._in_a_row[device] = self._in_a_row[device] + 1 if last.fails else 0
        if last.gpu_memory and self._slots.for_memory(demand, last.gpu_memory) > 1:
            self._uses.append(_Use(last.held, last.started, last.started + last.duration, last.gpu_memory))

    def lacked_memory(self, case: Case, failure: Attempt, solo: Attempt) -> bool:
        """By its own words, or else by the sizes, since GoogleTest prints only an error's number."""
        if _OUT_OF_MEMORY.search(failure.stdout) or _OUT_OF_MEMORY.search(failure.stderr):
            return True
        has_had_all = not failure.batched and failure.gpu_memory >= solo.gpu_memory
        if failure.gpu_used is False or has_had_all:
            return False
        ended = failure.started + failure.duration
        beside = (use for use in self._uses if use.started < ended and use.ended > failure.started)
        others = sum(use.size for use in beside if not set(use.held).isdisjoint(failure.held)) - failure.gpu_memory
        return bool(solo.gpu_memory) and solo.gpu_memory + others > self._slots.smallest_memory(case.demand)

    def forget(self, entry: Entry) -> None:
        self._awaiting.discard(entry)

    def as_solo(self, entry: Entry, attempt: Attempt) -> Attempt:
        if not self.scheduler.ledger.own_tries(entry):  # Its card has been retired since, so this is a new try.
            return attempt
        earlier = entry.last
        has_recovered = earlier.fails and attempt.outcome == "passed"
        needs_room = has_recovered and self.lacked_memory(entry.case, earlier, attempt)
        if earlier.fails and not attempt.cut_short:
            self._solos["lacked memory" if needs_room else "flaky" if has_recovered else "failed again"] += 1
        return structs.replace(attempt, purpose="solo", needs_room=needs_room)

    def close(self) -> None:
        most = self.scheduler.neighbours.most_at_once
        if not most or (most == 1 and not (self._slots.is_auto or self._solos)):
            return
        said = f"sharing: up to {most} processes ran at once on a GPU"
        if most == 1:
            said = "sharing: this run had one process at a time on each GPU"
        if self._solos:
            endings = ", ".join(f"{count} {how}" for how, count in self._solos.items())
            said += (
                f"; {counted(self._solos.total(), 'case')} failed beside other tests and ran again alone ({endings})"
            )
        self.scheduler.emit(Notice(said, lasting=True, at_once=False))


class _Solo(Try):
    is_solo = True

    def __init__(self, entry: Entry, sharing: Sharing, *, is_urgent: bool) -> None:
        super().__init__(entry, sharing.scheduler)
        self._sharing = sharing
        self._is_urgent = is_urgent

    @property
    def is_urgent(self) -> bool:
        return self._is_urgent

    async def run(self, lease: Lease) -> None:
        entry, scheduler = self.entry, self._scheduler
        self._sharing.forget(entry)
        if self._sharing.is_confirmed(entry):  # By another case, while this one waited.
            scheduler.close(entry)
        else:
            attempt = await scheduler.attempt(self.case, lease, entry.logs_to_keep)
            scheduler.conclude(entry, self._sharing.as_solo(entry, attempt))

    def give_up(self, obstacle: Attempt | None) -> None:
        self._sharing.forget(self.entry)
        super().give_up(obstacle)
