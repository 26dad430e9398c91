"""Which cases may share a process, and how many of those that wait the next process takes."""

from __future__ import annotations

import heapq
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set

from msgspec import Struct, structs

from hitrun.frameworks.base import Framework
from hitrun.frameworks.registry import FRAMEWORKS, named_by
from hitrun.judge.programs import output_matchers, required_texts
from hitrun.plan.cases import Address, Case, InnerCase
from hitrun.run.ledger import Entry

_GUESS = 0.1  # Seconds, for a case or a start of which nothing is known.
# A process takes this much of the time until all lanes should end, which leaves room to even out.
_SHARE_IF_TIMED, _SHARE_IF_GUESSED = 0.9, 0.7
# Each failure gives back the cases behind it. Once a pool's cases have come back this often, its batches get short.
_RETURNS_ALLOWED = 4
_SLACK = 1.02  # So that rounding leaves no case for a process of its own.
_FEWEST_FOR_A_PILOT, _IN_A_PILOT = 5, 3
_LARGE_POOL = 2000
_GROUPS_PER_LANE = 16


def why_own_process(case: Case, framework: Framework) -> str:
    """Text that must be there may be the program's first or last words, which only one case of a batch has."""
    body, expect, criteria = case.body, case.body.expect, case.criteria
    if case.links.is_fixture or case.links.has_followers or case.resources.pool_file:
        return "it is a fixture, or another test depends on it"
    if body.xfail or criteria.must_fail:
        return f"it has {criteria.must_fail or '`xfail`'}"
    if expect.metrics or expect.exit_code or expect.signal or body.probes or body.stdin:
        return "it has `stdin`, or expects an exit code, a signal, a metric or a device's state"
    whole = [pattern.text for pattern in criteria.patterns]
    is_anchored = any(text.startswith("^") or text.endswith("$") for text in whole)
    texts = [*whole, *(leaf.operand for matcher in output_matchers(body) for leaf in matcher.leaves())]
    if required_texts(case) or is_anchored or (framework.totals and any(map(framework.totals.search, texts))):
        return "it has a pattern that needs the output of a whole process"
    return ""


def as_member(case: Case) -> Case | None:
    """The case as its framework would run it among others. None if it cannot share a process."""
    if not case.inner or case.inner.alone or not case.body.run or (case.command and case.command.required_files):
        return None
    if not case.body.framework:
        if not (found := named_by(case)):
            return None
        framework, named = found
        body = structs.replace(
            case.body, framework=framework.name, run=structs.replace(case.body.run, words=named.program)
        )
        inner = InnerCase(named.name, address=Address(named.name, named.name, case.index))
        case = structs.replace(case, body=body, inner=inner)
    return None if why_own_process(case, FRAMEWORKS[case.body.framework]) else case


def needs_of(case: Case) -> Hashable:
    """Equal for cases whose processes would start alike and be judged alike."""
    body, command = case.body, case.command
    wrap = (body.wrap.words, body.wrap.folder) if body.wrap else None
    mask = None if case.mask is None else tuple(case.mask.items())
    own = (body.run and body.run.words, command.folder, command.changes, command.skip_codes) if command else None
    places = case.id.devices, case.demand, mask, body.lock, case.resources.groups
    whole = None if case.id.part is None else case.id.inner
    return case.test, whole, case.id.repeat, places, tuple(body.env.items()), wrap, own, case.criteria


class Member(Struct, eq=False):
    entry: Entry
    case: Case  # As `as_member` gives it.
    seconds: float | None  # In an earlier run.

    @property
    def inner(self) -> InnerCase:
        assert self.case.inner
        return self.case.inner

    @property
    def address(self) -> Address:
        return self.inner.address


class Pool:
    """The waiting cases of one program that have the same needs."""

    def __init__(self, name: str, framework: Framework, *, is_listed: bool) -> None:
        self.name = name
        self.framework = framework
        self.is_listed = is_listed  # If not, its cases are known only by the names in their commands.
        self.listed: dict[str, InnerCase] | None = None  # By name, once the program has been asked.
        self.is_queued = False
        self.why_not_shared = ""
        self.has_pilot = self.awaits_pilot = False  # A pilot is a first batch that shows how long the cases take.
        self.start_up = _GUESS
        self.confirmed_skips: set[str] = set()  # The reasons for which a case has also skipped alone.
        self._waiting: list[tuple[int, int, Member]] = []  # A heap, in their source's order.
        self._arrivals = itertools.count()
        self._added = 0
        self._timed_seconds, self._untimed = 0.0, 0  # Of those that wait.
        self._ended, self._seconds = 0, 0.0
        self._remembered, self._remembered_seconds = 0, 0.0
        self._returns_left = 0
        self._longest = 0  # The most cases for a batch, once no returns are left.

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def can_share(self) -> bool:
        return not self.why_not_shared

    @property
    def first(self) -> Member:
        return self._waiting[0][-1]

    def _count(self, member: Member, sign: int) -> None:
        if member.seconds is None:
            self._untimed += sign
        else:
            self._timed_seconds += sign * member.seconds

    def _push(self, members: Iterable[Member]) -> None:
        for member in members:
            turn = member.case.turn if member.case.id.part is None else None  # A split test's cases share one turn.
            place = member.address.place if turn is None else turn
            heapq.heappush(self._waiting, (place, next(self._arrivals), member))
            self._count(member, 1)

    def add(self, member: Member) -> None:
        self._added += 1
        if member.seconds is not None:
            self._remembered += 1
            self._remembered_seconds += member.seconds
        self._returns_left += _RETURNS_ALLOWED
        self._push([member])

    def give_back(self, members: Sequence[Member]) -> None:
        self._returns_left -= len(members)
        self._push(members)

    def take(self, count: int) -> list[Member]:
        members = [heapq.heappop(self._waiting)[-1] for _ in range(min(count, len(self)))]
        for member in members:
            self._count(member, -1)
        return members

    def _take_in_turn(self, most: int) -> list[Member]:
        """Only a row of cases with no other test between them in their source's order."""
        members = self.take(1 if self.first.case.id.part is None else most)
        while self._waiting and len(members) < most and self.first.case.turn == (members[-1].case.turn or 0) + 1:
            members += self.take(1)
        return members

    def note_time(self, seconds: float) -> None:
        self._ended += 1
        self._seconds += seconds

    def note_process(self, passes: int) -> None:
        """Where failures are common, a batch is a few times as long as the last row of passes."""
        self._longest = max(4 * passes, self._longest * 3 // 4)

    @property
    def _usual(self) -> float:
        if self._ended:
            return self._seconds / self._ended
        return self._remembered_seconds / self._remembered if self._remembered else _GUESS

    @property
    def measured_seconds(self) -> float:
        return self._seconds

    @property
    def is_timed(self) -> bool:
        return self.has_pilot or bool(self._ended) or 2 * self._remembered > self._added

    def _estimate(self, member: Member) -> float:
        return self._usual if member.seconds is None else member.seconds

    def total(self, members: Iterable[Member]) -> float:
        return sum(map(self._estimate, members))

    @property
    def waiting_seconds(self) -> float:
        return max(0.0, self._timed_seconds) + self._untimed * self._usual

    def draw(
        self, lanes: int, size: Callable[[Sequence[Member]], float], firsts: Set[str], *, in_turn: bool
    ) -> list[Member]:
        """In the order in which they will run. `size` gives the seconds to take of some cases."""
        most = len(self) if self._returns_left > 0 else max(1, self._longest)
        window = self._take_in_turn(most) if in_turn else self.take(most)
        window.sort(key=lambda member: member.address.place)
        rows = _cut_before(window, firsts)
        members = rows[0] if in_turn else max(rows, key=self.total)
        if lanes > 1:
            members = self._within(members, size(members), lanes)
        # Two tests may run the same case of a program, and a process runs it once.
        members = list({member.inner.name: member for member in reversed(members)}.values())
        members.sort(key=lambda member: member.address.place)
        at_once = self.framework.at_once([member.address for member in members])
        members = [member for member in members if member.address in at_once]
        drawn = set(members)
        self._push(member for member in window if member not in drawn)
        return members

    def pilot_size(self, members: Sequence[Member], lanes: int) -> float:
        """One lane's share, which is right if the cases are slow, and costs one more start if they are quick."""
        self.has_pilot = self.awaits_pilot = len(members) >= _FEWEST_FOR_A_PILOT
        return self.total(members) * max(1 / lanes, _IN_A_PILOT / len(members)) * _SLACK if self.has_pilot else math.inf

    def even_size(self, members: Sequence[Member], longest: float) -> float:
        """For equal batches of about `longest` seconds."""
        total = self.total(members)
        count = round(total / longest)
        return total / count * _SLACK if count > 1 else math.inf

    def size_for_lanes(self, members: Sequence[Member], horizon: float) -> float:
        """`horizon` is the time in which all lanes could do all work."""
        timed = self.total(member for member in members if member.seconds is not None)
        share = _SHARE_IF_TIMED if timed >= _SHARE_IF_TIMED * self.total(members) else _SHARE_IF_GUESSED
        is_rest_worth_a_start = (1 - share) * horizon > 2 * self.start_up
        return share * horizon if is_rest_worth_a_start else horizon + self.start_up / 2

    def _within(self, members: Sequence[Member], budget: float, lanes: int) -> list[Member]:
        """The longest first. Of equal ones, some from all over the program, since slow cases stand together."""
        groups: Iterable[Sequence[Member]] = ([member] for member in members)
        if self.framework.chooses_by_prefix and self._added > _LARGE_POOL:
            by_name = sorted(members, key=lambda member: member.address.title)
            groups = self._by_prefix(by_name, self.total(members) / (_GROUPS_PER_LANE * lanes))
        taken: set[Member] = set()
        stride = min(2 * lanes, (len(members) - 1) // 2) if self.awaits_pilot else 2 * lanes
        for group in sorted(groups, key=lambda each: (-self.total(each), each[0].address.place % max(1, stride))):
            if (seconds := self.total(group)) <= budget or not taken:
                budget -= seconds
                taken.update(group)
        return [member for member in members if member in taken]

    def _by_prefix(self, by_name: Sequence[Member], longest: float) -> Iterator[Sequence[Member]]:
        """Groups of cases whose names start alike. One that has several cases takes at most `longest` seconds."""
        first, last = by_name[0].address.title, by_name[-1].address.title
        if first == last or self.total(by_name) <= longest:
            yield by_name
            return
        length = len(os.path.commonprefix([first, last])) + 1  # noqa: RUF071
        for _, alike in itertools.groupby(by_name, lambda member: member.address.title[:length]):
            yield from self._by_prefix(list(alike), longest)


def _cut_before(members: Sequence[Member], firsts: Set[str]) -> list[list[Member]]:
    """A framework keeps to its own order, so a case comes first only in a process without those before it."""
    runs: list[list[Member]] = []
    for member in members:
        if not runs or (firsts and member.case.id.base in firsts):
            runs.append([])
        runs[-1].append(member)
    return runs


def by_sole_title(listed: Sequence[InnerCase]) -> dict[str, InnerCase]:
    """The cases that their bare name would run, with no other beside them."""
    counts = Counter(case.address.title.lower() for case in listed)
    plain = (case for case in listed if not (case.alone or case.skip))
    return {case.address.title: case for case in plain if counts[case.address.title.lower()] == 1}
