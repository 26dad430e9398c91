"""The tests and targets that a command is asked for, in this shard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from hitrun.errors import UsageError, did_you_mean
from hitrun.model.results import Shard
from hitrun.plan import clashes, shards
from hitrun.plan.cases import id_of
from hitrun.plan.selection import MOST_DEVICES, Selection, SortedIds, outlines
from hitrun.spec.loader import Loaded
from hitrun.spec.models import Target, Test, with_needs


class CaseShare(Struct, frozen=True):
    """What a shard needs to find its share of the programs' cases, once they are listed."""

    index: int
    loads: Sequence[int]  # Of each shard, from the other tests.
    timings: Mapping[str, float]


class Workload(Struct, frozen=True):
    selection: Selection
    tests: list[Test]
    extra_targets: list[Target]  # To build even if no test needs them.
    at_risk: list[Test]  # Of clashing ids, in any shard.
    basis: str  # For shards: a digest of the specs, and of the options that select their cases.
    shard: Shard | None = None
    case_share: CaseShare | None = None
    left_out: Sequence[Test] = ()  # The programs with rules that are not selected, or not in this shard.
    has_tests_elsewhere: bool = False  # In another shard, or in another part of CTest's run.
    of_other_shards: Sequence[Test] = ()

    def note_devices(self, count: int) -> None:
        """Shows the selection the cases that this run does not plan. A run that needs no device may have found none."""
        count = count or MOST_DEVICES
        self.selection.note_suite(device_count=count)
        for case in (case for test in self.of_other_shards for case in outlines(test, count)):
            if self.selection.has_cases:
                return
            self.selection.takes_case(case)

    @property
    def ids_must_exist(self) -> bool:
        """Whether an id of `--only` that names no case is a fault. Another shard may have it."""
        return self.selection.is_by_id_alone and not self.shard


class NothingSelectedError(UsageError):
    """`tests` were selected, but none of their cases."""

    def __init__(self, selection: Selection, tests: Sequence[Test] = ()) -> None:
        super().__init__(f"nothing selected: {selection.why_empty()}")
        self.tests = tests


def needed_by(tests: Sequence[Test]) -> set[Target]:
    return set(with_needs([need for test in tests if not test.skip for need in test.needs]))


def _id_hint(wanted: str, known: set[str]) -> str:
    """Users give a name without its spec. The names in a CTest folder, whose id is `ctest::`, are not known yet."""
    with_spec = [each for each in sorted(known) if each.endswith(f"::{wanted}")]
    if "::" not in wanted:
        with_spec += [each + wanted for each in known if each.endswith("::")]
    return f"; did you mean '{with_spec[0]}'?" if with_spec else did_you_mean(wanted, known)


def _refuse_unknown_ids(loaded: Loaded, selection: Selection) -> None:
    if only := selection.only:
        reached = {each for test in loaded.tests for each in only.reaching_test(test)}
        known = {*(test.id for test in loaded.tests), *(target.case_id for target in loaded.targets)}
        for wanted in only.given:
            if wanted not in reached and wanted not in known:
                raise UsageError(f"--only: no test has the id '{wanted}'{_id_hint(wanted, known)}")


def select(loaded: Loaded, selection: Selection, basis: str, *, is_whole_suite: bool = True) -> Workload:
    _refuse_unknown_ids(loaded, selection)
    selection.note_suite(loaded.targets)
    tests, targets = loaded.tests, loaded.targets
    if not selection.is_unfiltered:
        tests, targets = list(filter(selection.takes_test, tests)), selection.named_targets(targets)
    if not tests and not targets:
        raise NothingSelectedError(selection)
    if is_whole_suite:
        selection.refuse_unmatchable()
    chosen = set(tests) if len(tests) < len(loaded.tests) else None
    left_out = [test for test in loaded.tests if chosen is not None and test.body.cases and test not in chosen]
    at_risk = clashes.tests_at_risk(tests, targets)
    return Workload(selection, tests, targets, at_risk, basis, left_out=left_out)


def splits_by_case(test: Test) -> bool:
    return test.body.lists_cases and not test.skip


def _timed_cases(whole: Workload, timings: Mapping[str, float]) -> list[str]:
    """None under a selection, which may leave out any of them."""
    if not whole.selection.is_unfiltered:
        return []
    openings = [id_of(test).inner_opening for test in whole.tests if splits_by_case(test)]
    return [each for each in SortedIds(timings).starting_with(*openings) if each not in openings]


class Split:
    """A workload in shards. Each gets every program, and takes its share of the cases; without `by_case`, one does."""

    def __init__(self, whole: Workload, count: int, timings: Mapping[str, float], *, by_case: bool = True) -> None:
        self._whole = whole
        self._timings = timings
        dealt = [test.id for test in whole.tests if not (by_case and splits_by_case(test))]
        self._has_programs = len(dealt) < len(whole.tests)
        # The cases that the programs had last time are dealt too, so that room is left for a long one.
        expected = _timed_cases(whole, timings) if self._has_programs else []
        costs = shards.costs([*dealt, *expected], timings)
        shard_of = shards.deal(costs, [0] * count)
        self._shard_of = {test_id: shard_of[test_id] for test_id in dealt}
        self._loads = [0] * count
        for test_id, index in self._shard_of.items():
            self._loads[index - 1] += costs[test_id]
        self._digest = shards.digest_of(self._shard_of)
        self._unneeded = set(whole.extra_targets) - needed_by(whole.tests)

    def shard(self, index: int) -> Workload:
        whole = self._whole
        tests = [test for test in whole.tests if self._shard_of.get(test.id, index) == index]
        elsewhere = [test for test in whole.tests if self._shard_of.get(test.id, index) != index]
        own = needed_by(tests)
        if index == 1:
            own |= self._unneeded
        return structs.replace(
            whole,
            tests=tests,
            extra_targets=[target for target in whole.extra_targets if target in own],
            shard=Shard(index, len(self._loads), self._digest, whole.basis),
            left_out=[*whole.left_out, *(test for test in elsewhere if test.body.cases)],
            of_other_shards=elsewhere,
            has_tests_elsewhere=len(tests) < len(whole.tests),
            case_share=CaseShare(index, self._loads, self._timings) if self._has_programs else None,
        )
