"""Two cases that print alike would share one result, so they are a fault before anything runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from hitrun.errors import SpecError
from hitrun.plan.cases import id_of
from hitrun.plan.selection import SortedIds, openings
from hitrun.spec.models import Target, Test


def tests_at_risk(tests: Sequence[Test], targets: Iterable[Target]) -> list[Test]:
    """Those with an id that a case of another test, or a failed build, may come to have; and those other tests."""
    by_id = {test.id: test for test in tests}
    bracketed = [test_id for test_id in by_id if test_id.endswith("]")]
    sorted_ids = SortedIds(bracketed)
    at_risk = [by_id[target.case_id] for target in targets if target.case_id in by_id]
    for test in tests if bracketed else ():
        if others := list(sorted_ids.starting_with(*openings(test), id_of(test).repeat_opening)):
            at_risk += [test, *map(by_id.__getitem__, others)]
    return list(dict.fromkeys(at_risk))


def faults(places: Iterable[tuple[str, str]]) -> Iterator[str]:
    """`places` has each case's printed id, with the `file:line` that it comes from."""
    first: dict[str, str] = {}
    for case_id, location in places:
        if case_id in first:
            advice = "rename the test, or the name in its matrix"
            yield f"{location}:1: duplicate id '{case_id}'; the first is at {first[case_id]}; {advice}"
        first.setdefault(case_id, location)


def refuse(places: Iterable[tuple[str, str]]) -> None:
    if found := list(faults(places)):
        raise SpecError(found)
