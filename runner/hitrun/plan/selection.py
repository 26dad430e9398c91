"""Choosing tests by id and tag. Some choices can be made only once a test has become cases."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec import Struct

from hitrun.spec.models import Target, Test

_REPEAT = re.compile(r"\[repeat=\d+\]$")
_CASE_SUFFIX = re.compile(r"\[(?:device|src|case)=")


def without_repeat(case_id: str) -> str:
    return _REPEAT.sub("", case_id) if case_id.endswith("]") else case_id


def possible_tests(case_id: str) -> list[str]:
    """The ids that the case's test may have."""
    return [case_id, *(case_id[: suffix.start()] for suffix in _CASE_SUFFIX.finditer(case_id))]


class Selection(Struct, dict=True):
    patterns: tuple[re.Pattern[str], ...] = ()
    ids: frozenset[str] | None = None  # Of tests, cases or failed builds.
    tags: frozenset[str] = frozenset()
    skip_tags: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._id_starts = {start for chosen in self.ids or () for start in possible_tests(chosen)}

    @property
    def is_unfiltered(self) -> bool:
        return not (self.patterns or self.tags or self.skip_tags) and self.ids is None

    def may_use_spec(self, spec_name: str) -> bool:
        return self.ids is None or any(chosen.startswith(f"{spec_name}::") for chosen in self.ids)

    def takes_case(self, case_id: str, test_id: str) -> bool:
        if not self.matches_patterns(case_id, test_id):
            return False
        return self.ids is None or any(start in self.ids for start in possible_tests(case_id))

    def leads_to(self, case_id: str) -> bool:
        """Whether a chosen id names this test or case, or one that it has yet to expand into."""
        return case_id in self._id_starts

    def matches_patterns(self, *ids: str) -> bool:
        return not self.patterns or any(pattern.search(each) for pattern in self.patterns for each in ids)

    def takes_test(self, test: Test) -> bool:
        """True also if only some of its cases may be chosen."""
        tags = test.body.tags
        if (self.tags and self.tags.isdisjoint(tags)) or not self.skip_tags.isdisjoint(tags):
            return False
        if self.takes_case(test.id, test.id):
            return True
        expands = bool(test.body.each or test.body.framework)
        return expands and (self.ids is None or self.leads_to(test.id))

    def named_targets(self, targets: Iterable[Target]) -> list[Target]:
        return [target for target in targets if self.ids and target.case_id in self.ids]
