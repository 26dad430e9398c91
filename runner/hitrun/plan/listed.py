"""The cases of one program, once it has listed them: those that are chosen, and those that a choice brings along."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from hitrun.plan import shards
from hitrun.plan.cases import Case


def _name(case: Case) -> str:
    return case.id.inner or ""


class Listed(Struct, frozen=True):
    program: Case
    every: Sequence[Case]
    chosen: Sequence[Case]

    def _fixtures_of(self, cases: Iterable[Case]) -> set[str]:
        """The names of the set-up and clean-up tests that these need, and of those that they need in turn."""
        by_name = {_name(case): case for case in self.every}
        names: set[str] = set()
        pending = list(cases)
        while pending:
            case = pending.pop()
            if not case.skip:
                new = {*case.links.setups, *case.links.cleanups} - names
                names |= new
                pending += (by_name[name] for name in new)
        return names

    def with_fixtures(self, cases: Sequence[Case]) -> list[Case]:
        names = self._fixtures_of(cases).union(map(_name, cases))
        return [case for case in self.every if _name(case) in names]

    def units(self) -> dict[str, list[Case]]:
        """What a shard takes whole, by the id of its first case: cases that depend on each other stay together."""
        brought = self._fixtures_of(self.chosen)
        # Fixture tests may bring only each other, and then no other test brings them.
        brought = self._fixtures_of(case for case in self.chosen if _name(case) not in brought)
        unit_of = {_name(case): [case] for case in self.chosen if _name(case) not in brought}
        first_of_group: dict[str, str] = {}
        for case in self.chosen:
            if _name(case) not in unit_of:
                continue
            group = case.inner.address.group if case.inner else ""
            partners = [first_of_group.setdefault(group, _name(case))] if group else []
            # A clean-up that no test brings must still follow its set-up.
            for other in (*case.links.depends, *case.links.cleans_up_after, *partners):
                own, others = unit_of[_name(case)], unit_of.get(other)
                if others and others is not own:
                    others += own
                    unit_of.update(dict.fromkeys(map(_name, own), others))
        return {shard_key(unit[0]): unit for unit in unit_of.values()}


def with_turns(cases: Sequence[Case]) -> Sequence[Case]:
    """Numbers the cases that share a folder in CTest's order: by cost, then as listed, and each after its `after`."""
    if not (cases and cases[0].links.shares_folder):
        return cases
    by_name = {_name(case): case for case in cases}
    turns: dict[Case, int] = {}
    runs = 0  # A case that does not run leaves no gap, so that a batch may take those on both sides of it.
    by_cost = sorted(cases, key=lambda case: -case.resources.cost)
    pending = [(case, False) for case in reversed(by_cost)]
    while pending:
        case, is_ready = pending.pop()
        if is_ready:
            turns[case] = runs
            runs += case.runs
        elif case not in turns:
            earlier = [by_name[name] for name in case.links.after if name in by_name]
            earlier.sort(key=lambda each: each.index, reverse=True)
            pending += [(case, True), *((each, False) for each in earlier)]
    return [structs.replace(case, turn=turns[case]) for case in cases]


def shard_key(case: Case) -> str:
    """Without the device, since machines with different numbers of them must split alike."""
    return str(structs.replace(case.id, devices=()))


def split(
    programs: Sequence[Listed], index: int, loads: Sequence[int], timings: Mapping[str, float]
) -> tuple[list[list[Case]], str]:
    """This shard's cases of each program, and a digest of the whole split. `loads` are those of the other tests."""
    units = [listed.units() for listed in programs]
    every = {key: [shard_key(case) for case in unit] for each in units for key, unit in each.items()}
    costs = shards.costs([key for keys in every.values() for key in keys], timings)
    shard_of = shards.deal({first: sum(map(costs.__getitem__, keys)) for first, keys in every.items()}, list(loads))
    own = ([case for key, unit in each.items() if shard_of[key] == index for case in unit] for each in units)
    chosen = [listed.with_fixtures(cases) for listed, cases in zip(programs, own, strict=True)]
    return chosen, shards.digest_of({key: shard_of[first] for first, keys in every.items() for key in keys})
