"""Choosing tests and cases by id, pattern and tag. Some choices can be made only once a test has become cases."""

from __future__ import annotations

import bisect
import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from hitrun.errors import UsageError, did_you_mean
from hitrun.model.ids import CaseId, node_suffix
from hitrun.model.options import SelectionOptions
from hitrun.plan.cases import Case, id_of
from hitrun.process import patterns
from hitrun.spec.expressions import EACH_NAMES
from hitrun.spec.models import Body, Target, Test

# Where the devices are not known, a pattern is tried on the cases that a machine with this many would have.
MOST_DEVICES = 64


def devices_under_each(each: str, device_count: int) -> list[tuple[int, ...]]:
    if each == "adjacent_pair":
        return list(itertools.pairwise(range(device_count)))
    return list(itertools.permutations(range(device_count), len(EACH_NAMES[each])))


def ids_under_each(test: Test, device_count: int) -> Iterator[CaseId]:
    return (CaseId(test.id, devices) for devices in devices_under_each(test.body.each, device_count))


def outlines(test: Test, device_count: int) -> Iterator[Case]:
    """Its cases, as far as their ids go."""
    has_own = test.body.each and not test.skip and device_count >= len(EACH_NAMES[test.body.each])
    for case_id in ids_under_each(test, device_count) if has_own else [id_of(test)]:
        yield Case(case_id, test, test.body, skip=test.skip)


def openings(test: Test) -> tuple[str, ...]:
    """How the ids of its cases start, where they are not its own."""
    if test.body.each:
        return id_of(test).device_openings
    return (id_of(test).inner_opening,) if test.body.lists_cases else ()


def _may_tag_cases(body: Body) -> bool:
    has_own_tags = body.lists_cases and body.framework != "gtest"  # GoogleTest has no tags.
    return has_own_tags or any("tags" in rule.settings for rule in body.cases)


def _only_reads(body: Body) -> bool:
    return not (body.run or body.call or body.ctest or body.lock or body.fixtures)


def ids_on_node(ids: Sequence[str], node: str, nodes: Sequence[str], tests: Iterable[Test]) -> list[str]:
    """Those of the ids that hold on this one of the nodes, without its name. A test's own id may end like a node's."""
    of_tests, suffixes = {test.id for test in tests}, tuple(map(node_suffix, nodes))
    for_all = [each for each in ids if each in of_tests or not each.endswith(suffixes)]
    own = [each for each in ids if each not in for_all and each.endswith(node_suffix(node))]
    return [*for_all, *(each.removesuffix(node_suffix(node)) for each in own)]


class SortedIds:
    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = sorted(ids)

    def starting_with(self, *starts: str) -> Iterator[str]:
        for start in starts:
            place = bisect.bisect_left(self._ids, start)
            while place < len(self._ids) and self._ids[place].startswith(start):
                yield self._ids[place]
                place += 1


class Selector(Struct, frozen=True):
    """One use of `-k`, `--tag` or `--only`."""

    flag: str
    value: str

    def __str__(self) -> str:
        return f"{self.flag} {shlex.quote(self.value)}"


class Selection:
    """`failed` are the ids for `--last-failed`. An id of one of `tests` names only it, and a case that prints alike.

    It remembers which selectors none of the cases that it was shown has matched, since each of those is a slip.
    """

    def __init__(
        self,
        options: SelectionOptions,
        failed: Sequence[str] | None = None,
        tests: Sequence[Test] = (),
        repeat: int = 1,
    ) -> None:
        self._patterns = options.patterns
        self._has_ctest_pattern = "-R" in options.ctest_filter
        self._tags = frozenset(options.tags)
        self._skip_tags = frozenset(options.skip_tags)
        self._quick = options.quick
        self._node_suffixes = [node_suffix(node) for node in options.nodes]
        only = list(options.only)
        if only and options.nodes:
            only = [each for node in options.nodes for each in ids_on_node(options.only, node, options.nodes, tests)]
        self.only = _Ids(only, tests, repeat) if only else None
        self.failed = None if failed is None else _Ids(failed, tests)
        self._id_sets = [ids for ids in (self.only, self.failed) if ids]
        self.is_unfiltered = not (self._patterns or self._tags or self._skip_tags or self._id_sets or self._quick)
        self._tests = tests
        self.is_unfiltered &= not options.ctest_filter
        given = {"-k": options.patterns, "--tag": options.tags, "--only": only}
        self.selectors = [Selector(flag, value) for flag, values in given.items() for value in values]
        self.unmatched = dict.fromkeys(self.selectors)
        self._seen_tags = {tag for test in tests for tag in test.body.tags}
        self._idle_skip_tags = list(options.skip_tags)
        self.has_cases = False  # Whether it has taken a case or a build, of any shard.

    def _note(self, case: Case) -> None:
        """A selector has matched even if another option leaves the case out."""
        ids = str(case.id), case.test.id
        matched = [Selector("-k", each) for each in self._open("-k", self._patterns) if self._is_found(each, *ids)]
        matched += [Selector("--tag", tag) for tag in self._open("--tag", self._tags) if case.body.has_any_tag([tag])]
        if self.only:
            stands_for_others = not case.skip and (case.is_program or (case.body.each and not case.id.devices))
            named = case.id.lineage if stands_for_others else self.only.reaching(case)
            matched += [Selector("--only", each) for each in named]
        self.note_matched(matched)

    def _open(self, flag: str, values: Iterable[str]) -> list[str]:
        return [value for value in values if Selector(flag, value) in self.unmatched]

    def note_matched(self, selectors: Iterable[Selector]) -> None:
        for selector in selectors:
            self.unmatched.pop(selector, None)

    def note_suite(self, targets: Iterable[Target] = (), device_count: int = 0) -> None:
        """Shows it all that the suite has, but for the cases of programs. With no count, the ids under `each` wait."""
        self.note_matched(Selector("--only", target.case_id) for target in targets)
        for test in self._tests:
            if not self.unmatched:
                return
            for case in outlines(test, device_count):
                self._note(case)

    def refuse_unmatchable(self) -> None:
        """Refuses a selector that neither the devices nor a program's list of cases could still make match."""
        for selector in self.unmatched:
            if not any(self._may_match(selector, test) for test in self._tests if not test.skip):
                raise UsageError(self.no_match(selector))

    def _may_match(self, selector: Selector, test: Test) -> bool:
        if selector.flag == "--tag":
            return _may_tag_cases(test.body)
        if selector.flag == "--only" or test.body.lists_cases:
            return True
        ids = ids_under_each(test, MOST_DEVICES) if test.body.each else ()
        return any(self._is_found(selector.value, str(each)) for each in ids)

    def no_match(self, selector: Selector) -> str:
        tags = self._seen_tags if selector.flag == "--tag" else ()
        hint = (
            self._parts_hint() if selector.flag == "-k" else did_you_mean(selector.value, sorted(tags), or_list=False)
        )
        return f"{selector} matches no test or case{hint}"

    def _parts_hint(self) -> str:
        """A pattern never sees the cases that a CTest test is split into."""
        folder = next((test for test in self._tests if test.body.ctest), None)
        if not (folder and (self._patterns or self._has_ctest_pattern)):
            return ""
        example = structs.replace(id_of(folder), inner="TEST", part="NAME")
        return f". Patterns match the names of CTest's tests; for a case inside a test, give --only '{example}'"

    def why_empty(self) -> str:
        if self.is_unfiltered:
            return "the specs hold no test"
        tags = [selector for selector in self.unmatched if selector.flag == "--tag" and not self._id_sets]
        return self.no_match(tags[0]) if tags else f"no test or case matches{self._parts_hint()}"

    def skip_tag_warnings(self, listed: Iterable[Test]) -> Iterator[str]:
        """`listed` are the tests whose cases it was shown. Any other test may have a case with the tag."""
        if not self._idle_skip_tags or self._id_sets:
            return
        if any(_may_tag_cases(test.body) for test in set(self._tests).difference(listed)):
            return
        for tag in self._idle_skip_tags:
            if not any(test.body.has_any_tag([tag]) for test in self._tests):
                hint = did_you_mean(tag, sorted(self._seen_tags), or_list=False)
                yield f"warning: {Selector('--skip-tag', tag)} matches no test or case{hint}"

    @property
    def is_by_id_alone(self) -> bool:
        return bool(self.only) and not (self.failed or self._patterns or self._tags or self._skip_tags or self._quick)

    @property
    def narrowed_to(self) -> list[str] | None:
        """None if a test that failed as a whole is taken whole. Otherwise the ids that are."""
        if self._patterns or self._tags or self._skip_tags or self._quick:
            return []
        return list(self.only.given) if self.only else None

    def ids_within(self, test: Test) -> list[str]:
        """Ids that, given to `--only`, choose what the ids of this selection choose of the test."""
        chosen = [test.id]
        for ids in self._id_sets:
            reaching = list(ids.reaching_test(test))
            chosen = [
                max(one, other, key=len)
                for one in chosen
                for other in reaching
                if one.startswith(other) or other.startswith(one)
            ]
        return list(dict.fromkeys(chosen))

    def may_use_spec(self, spec_name: str) -> bool:
        if self._patterns or self._tags:  # Each must match somewhere in the suite.
            return True
        return all(any(ids.starting_with(f"{spec_name}::")) for ids in self._id_sets)

    def with_nodes(self, *ids: str) -> list[str]:
        """These ids, and what they become in a report of several nodes."""
        return [*ids, *(each + suffix for suffix in self._node_suffixes for each in ids)]

    def matches(self, *ids: str) -> bool:
        return not self._patterns or any(self._is_found(pattern, *ids) for pattern in self._patterns)

    def _is_found(self, pattern: str, *ids: str) -> bool:
        return any(patterns.is_found(pattern, each) for each in self.with_nodes(*ids))

    def _has_tag(self, body: Body) -> bool:
        return not self._tags or body.has_any_tag(self._tags)

    def _has_skip_tag(self, body: Body) -> bool:
        return bool(self._skip_tags) and body.has_any_tag(self._skip_tags)

    def takes_whole(self, test: Test) -> bool:
        """Whether its tags and its own id meet the selection, whatever its cases are."""
        return self._has_tag(test.body) and self.matches(test.id)

    def takes_test(self, test: Test, device_count: int | None = None) -> bool:
        """True also if only some of its cases are chosen, or may be. With a count, ids must fit so many devices."""
        body = test.body
        if self._quick and not _only_reads(body):
            return False
        if self._has_skip_tag(body) or not all(any(ids.reaching_test(test)) for ids in self._id_sets):
            return False
        if device_count is None:
            device_count = MOST_DEVICES
        elif self._id_sets and not any(map(self._is_named, outlines(test, device_count))):
            return False
        if self.takes_whole(test):
            return True
        if test.skip or not (self._has_tag(body) or _may_tag_cases(body)):
            return False
        if body.lists_cases:
            return True
        return bool(body.each) and any(self.matches(str(each)) for each in ids_under_each(test, device_count))

    def refuse_absent(self, cases: Iterable[Case], targets: Iterable[Target]) -> None:
        if self.only and (absent := self.only.unreached(cases, targets)):
            raise UsageError(f"--only: on this machine no case has the id '{absent[0]}'")

    def _is_named(self, case: Case) -> bool:
        return all(any(ids.reaching(case)) for ids in self._id_sets)

    def takes_case(self, case: Case) -> bool:
        self._seen_tags.update(case.body.tags)
        if self._idle_skip_tags:
            self._idle_skip_tags = [tag for tag in self._idle_skip_tags if not case.body.has_any_tag([tag])]
        if self.unmatched:
            self._note(case)
        is_taken = self._takes(case)
        self.has_cases |= is_taken and not case.is_program
        return is_taken

    def _takes(self, case: Case) -> bool:
        if self.is_unfiltered:
            return True
        if self._has_skip_tag(case.body) or not self._is_named(case):
            return False
        return self.is_met_by(case) or (case.is_program and not case.skip)

    def is_met_by(self, case: Case) -> bool:
        """By its own tags and id. A program that is taken without this may turn out to have no chosen case."""
        return self._has_tag(case.body) and self.matches(str(case.id), case.test.id)

    def would_take(self, program: Case, known_ids: SortedIds) -> bool:
        """Whether a case of it that is named by id, or that it had in an earlier run, would be chosen."""
        opening, test_id = program.id.inner_opening, program.test.id
        named = [each for ids in self._id_sets for each in ids.starting_with(opening)]
        remembered = known_ids.starting_with(opening) if self._has_tag(program.body) else ()
        return any(self.matches(each, test_id) for each in named or remembered)

    def lacks_a_failure(self, program: Case, cases: Sequence[Case]) -> bool:
        """Whether `--last-failed` asks for a case of the program that is not among these."""
        wanted = set(self.failed.starting_with(program.id.inner_opening)) if self.failed else set()
        if not (self.failed and wanted):
            return False
        return not wanted.issubset(each for case in cases for each in self.failed.reaching(case))

    def named_parts(self, case: Case) -> list[str]:
        """The ids by which `--only` asks for single cases of the program that this CTest test runs."""
        return self.only.inside(case) if self.only else []

    def takes_only_parts(self, case: Case) -> bool:
        return any(ids.inside(case) for ids in self._id_sets)

    def chosen_parts(self, whole: Case, parts: Iterable[Case]) -> list[Case]:
        """Only ids choose among them. Patterns and tags have chosen the test."""
        narrowing = [ids for ids in self._id_sets if ids.inside(whole)]
        return [part for part in parts if all(any(ids.reaching(part)) for ids in narrowing)]

    def named_targets(self, targets: Iterable[Target]) -> list[Target]:
        if not self._id_sets:
            return []
        named = [target for target in targets if all(target.case_id in ids.given for ids in self._id_sets)]
        self.has_cases |= bool(named)
        return named


class _Ids(SortedIds):
    """Ids as users give them: of tests, cases or failed builds."""

    def __init__(self, ids: Sequence[str], tests: Iterable[Test], repeat: int = 1) -> None:
        self.given = dict.fromkeys(ids)
        self._repeats = range(1, repeat + 1) if repeat > 1 else ()
        self._of_tests = {test.id for test in tests if test.id in self.given}
        super().__init__(self.given)

    def _below(self, *starts: str) -> Iterator[str]:
        return (each for each in self.starting_with(*starts) if each not in self._of_tests)

    def _of_repeats(self, case_id: CaseId) -> Iterator[str]:
        """With the id of another test only if this run has a repeat that prints alike."""
        for each in self.starting_with(case_id.repeat_opening):
            printed = (str(structs.replace(case_id, repeat=number)) for number in self._repeats)
            if each not in self._of_tests or each in printed:
                yield each

    def reaching_test(self, test: Test) -> Iterator[str]:
        if test.id in self.given:
            yield test.id
        yield from self.starting_with(*openings(test))
        yield from self._of_repeats(id_of(test))

    def reaching(self, case: Case) -> Iterator[str]:
        """The ids that name this case, or one that it stands for."""
        yield from (each for each in case.id.lineage if each in self.given)
        yield from self._of_repeats(case.id)
        if case.body.each and not case.id.devices:
            yield from self._below(*case.id.device_openings)
        elif case.is_program:
            yield from self._below(case.id.inner_opening)
            if case.runs:  # Only its listing can tell whether it has a case that prints as another test does.
                alike = (each for each in self.starting_with(case.id.inner_opening) if each in self._of_tests)
                yield from (each for each in alike if each.endswith("]"))
        elif case.command and case.id.part is None:
            yield from self._below(case.id.part_opening)

    def inside(self, case: Case) -> list[str]:
        """The ids of cases that this CTest test may be split into, unless another id takes the test whole."""
        reaching = list(self.reaching(case))
        return reaching if all(each.startswith(case.id.part_opening) for each in reaching) else []

    def unreached(self, cases: Iterable[Case], targets: Iterable[Target]) -> list[str]:
        reached = {each for case in cases for each in self.reaching(case)}
        reached.update(target.case_id for target in targets)
        return [each for each in self.given if each not in reached]
