"""The tests and targets that a command is asked for, in this shard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from hitrun.errors import UsageError, did_you_mean
from hitrun.model.results import Shard
from hitrun.plan import clashes, shards
from hitrun.plan.selection import Selection
from hitrun.spec.loader import Loaded
from hitrun.spec.models import Target, Test, with_needs


class Workload(Struct, frozen=True):
    selection: Selection
    tests: list[Test]
    extra_targets: list[Target]  # To build even if no test needs them.
    at_risk: list[Test]  # Of clashing ids, in any shard.
    basis: str  # For shards: a digest of the specs, and of the options that select their cases.
    shard: Shard | None = None


class NothingSelectedError(UsageError):
    """`tests` were selected, but none of their cases."""

    def __init__(self, tests: Sequence[Test] = (), *, filtered: bool = True) -> None:
        super().__init__("nothing selected: " + ("no test or case matches" if filtered else "the specs hold no test"))
        self.tests = tests


def needed_by(tests: Sequence[Test]) -> set[Target]:
    return set(with_needs([need for test in tests if not test.skip for need in test.needs]))


def _refuse_unknown_ids(loaded: Loaded, selection: Selection) -> None:
    if only := selection.only:
        reached = {each for test in loaded.tests for each in only.reaching_test(test)}
        known = {*(test.id for test in loaded.tests), *(target.case_id for target in loaded.targets)}
        for wanted in only.given:
            if wanted not in reached and wanted not in known:
                raise UsageError(f"--only: no test has the id '{wanted}'{did_you_mean(wanted, known)}")


def select(loaded: Loaded, selection: Selection, basis: str) -> Workload:
    _refuse_unknown_ids(loaded, selection)
    tests, targets = loaded.tests, loaded.targets
    if not selection.is_unfiltered:
        tests, targets = list(filter(selection.takes_test, tests)), selection.named_targets(targets)
    if not tests and not targets:
        raise NothingSelectedError(filtered=not selection.is_unfiltered)
    return Workload(selection, tests, targets, clashes.tests_at_risk(tests, targets), basis)


def split(whole: Workload, count: int, timings: Mapping[str, float]) -> Mapping[int, Workload]:
    """The shards that have something to do, and the first."""
    shard_of = shards.assign([test.id for test in whole.tests], count, timings)
    tests_of: dict[int, list[Test]] = {1: []}
    for test in whole.tests:
        tests_of.setdefault(shard_of[test.id], []).append(test)
    unneeded = set(whole.extra_targets) - needed_by(whole.tests)
    digest, workloads = shards.digest_of(shard_of), {}
    for index, tests in sorted(tests_of.items()):
        own = needed_by(tests)
        if index == 1:
            own |= unneeded
        targets = [target for target in whole.extra_targets if target in own]
        shard = Shard(index, count, digest, whole.basis)
        workloads[index] = structs.replace(whole, tests=tests, extra_targets=targets, shard=shard)
    return workloads


def one_shard(whole: Workload, index: int, count: int, timings: Mapping[str, float]) -> Workload:
    workloads = split(whole, count, timings)
    if index in workloads:
        return workloads[index]
    first = workloads[1].shard
    return structs.replace(whole, tests=[], extra_targets=[], shard=first and structs.replace(first, index=index))
