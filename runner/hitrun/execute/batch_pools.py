"""Cases that wait to share a process, and how many of them the next process takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from msgspec import Struct

from hitrun.plan.cases import Case, InnerCase

_GUESS = 0.1  # Seconds, for a case or a start of which nothing is known.
# A process takes this much of the time until all lanes should end, which leaves room to even out.
_SHARE_IF_TIMED, _SHARE_IF_GUESSED = 0.9, 0.7
# Catch2 holds every case against every name, and repeats all the names in one tag.
_MOST_CATCH2_NAMES = 32 << 10


class Member(Struct, eq=False):
    case: Case
    inner: InnerCase  # As its framework knows it.
    seconds: float | None  # In an earlier run.


class Pool:
    """Those of one program with the same needs. `program` is its command, if it is not the case's own."""

    def __init__(self, name: str, framework: str, program: tuple[str, ...] = ()) -> None:
        self.name = name
        self.framework = framework
        self.program = program
        self.waiting: list[Member] = []
        self.is_queued = False
        self.is_listed = not (program and framework == "catch2")
        self.listed: dict[str, InnerCase] = {}  # For Catch2 in a CTest folder.
        self.can_share = True
        self.start_up = _GUESS
        self._ended, self._seconds = 0, 0.0

    def note_time(self, seconds: float) -> None:
        self._ended += 1
        self._seconds += seconds

    def estimate(self, member: Member) -> float:
        if member.seconds is not None:
            return member.seconds
        return self._seconds / self._ended if self._ended else _GUESS

    def total(self, members: Iterable[Member]) -> float:
        return sum(map(self.estimate, members))

    def draw(self, lanes: int, horizon: float, firsts: Set[str]) -> list[Member]:
        """In the order in which they will run. `horizon` is the time in which `lanes` processes could do all work."""
        self.waiting.sort(key=lambda member: member.inner.address.place)
        members = max(_cut_before(self.waiting, firsts), key=self.total)
        if lanes > 1:
            members = self._within(members, self._budget(members, horizon), lanes)
        if self.framework == "catch2":
            members = _few_enough_for_catch2(members)
        drawn = set(members)
        self.waiting = [member for member in self.waiting if member not in drawn]
        return members

    def _budget(self, members: Sequence[Member], horizon: float) -> float:
        timed = self.total(member for member in members if member.seconds is not None)
        share = _SHARE_IF_TIMED if timed >= _SHARE_IF_TIMED * self.total(members) else _SHARE_IF_GUESSED
        is_rest_worth_a_start = (1 - share) * horizon > 2 * self.start_up
        return share * horizon if is_rest_worth_a_start else horizon + self.start_up / 2

    def _within(self, members: Sequence[Member], budget: float, lanes: int) -> list[Member]:
        """The longest first. Of equal ones, some from all over the program, since slow cases stand together."""
        taken: set[Member] = set()
        for member in sorted(members, key=lambda each: (-self.estimate(each), each.inner.address.place % (2 * lanes))):
            if self.estimate(member) <= budget or not taken:
                budget -= self.estimate(member)
                taken.add(member)
        return [member for member in members if member in taken]


def _cut_before(members: Sequence[Member], firsts: Set[str]) -> list[list[Member]]:
    """A framework keeps to its own order, so a case comes first only in a process without those before it."""
    runs: list[list[Member]] = []
    for member in members:
        if not runs or (firsts and member.case.id.base in firsts):
            runs.append([])
        runs[-1].append(member)
    return runs


def _few_enough_for_catch2(members: list[Member]) -> list[Member]:
    size = 0
    for count, member in enumerate(members):
        size += len(member.inner.address.pattern) + len("&quot;") * 2
        if count and size > _MOST_CATCH2_NAMES:
            return members[:count]
    return members
