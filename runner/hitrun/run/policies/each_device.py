"""What the tests under `each: device` show of each device, for a cross-check at the end of the run.

Their results alone cannot tell, since the devices take each test in much the same order. The cross-check shuffles it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct, structs

from hitrun.judge import sick_devices as judge
from hitrun.model.attempt import Attempt
from hitrun.model.ids import CaseId
from hitrun.plan.cases import Case
from hitrun.run.ledger import Entry
from hitrun.run.policies.retries import retry_stays
from hitrun.spec.models import Fixture

Twins = dict[int, Case]  # By device, the same test's cases that passed on other cards.


class _FirstTry(Struct, frozen=True, gc=False):
    case: Case
    failed: bool


def _suits_a_check(case: Case, attempt: Attempt) -> bool:
    """A fixture that has GPUs cannot stay up until the end, since other tests wait for them."""
    if case.is_program or case.body.xfail or any(fixture.gpus for fixture in case.test.fixtures):
        return False
    return attempt.held == case.id.devices and case.mask is None and not retry_stays(case, attempt)


class EachDevice:
    def __init__(self, device_count: int) -> None:
        self._device_count = device_count
        self._tests: dict[CaseId, dict[int, _FirstTry]] = defaultdict(dict)
        self._checked: set[int] = set()
        self._kept: dict[tuple[Fixture, ...], Entry] = {}  # One failed case is enough to keep its fixtures up.

    def note(self, entry: Entry) -> None:
        """A try has ended that says something of its one device."""
        case, attempt, fixtures = entry.case, entry.last, entry.case.test.fixtures
        if not _suits_a_check(case, attempt):
            return
        test = structs.replace(case.id, devices=())
        tries = self._tests[test]
        tries.setdefault(attempt.held[0], _FirstTry(case, attempt.fails))
        if attempt.fails and fixtures:
            self._kept.setdefault(fixtures, entry)
        if len(tries) == self._device_count and not any(each.failed for each in tries.values()):
            del self._tests[test]

    def keeps(self, entry: Entry) -> bool:
        return self._kept.get(entry.case.test.fixtures) is entry

    def let_go(self) -> list[Entry]:
        """Gives the cases that have kept their fixtures up."""
        entries, self._kept = list(self._kept.values()), {}
        return entries

    def _has_its_fixtures(self, case: Case) -> bool:
        keeper = self._kept.get(case.test.fixtures)
        return not case.test.fixtures or (keeper is not None and not keeper.is_released)

    def failed_on(self, device: int) -> list[Case]:
        return [tries[device].case for tries in self._tests.values() if device in tries and tries[device].failed]

    def take_suspects(self, device: int, siblings: Sequence[int]) -> dict[Case, Twins]:
        """The cases that failed on it and passed on a sibling, if it is worth a cross-check and has had none."""
        if device in self._checked:
            return {}
        suspects: dict[Case, Twins] = {}
        worse_than: Counter[int] = Counter()  # By sibling, the tests that passed there and failed on the device.
        better_than: Counter[int] = Counter()
        for tries in self._tests.values():
            own, others = tries.get(device), {each: tries[each] for each in siblings if each in tries}
            if own and own.failed:
                twins = {each: other.case for each, other in others.items() if not other.failed}
                worse_than.update(twins.keys())
                if twins and self._has_its_fixtures(own.case):
                    suspects[own.case] = twins
            elif own:
                better_than.update(each for each, other in others.items() if other.failed)
        if not any(judge.is_worth_a_check(worse_than[each], better_than[each]) for each in siblings):
            return {}
        self._checked.add(device)
        return suspects
