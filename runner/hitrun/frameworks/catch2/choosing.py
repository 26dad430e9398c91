"""Catch2: a short filter for many cases of a large program.

Catch2 holds every case against every line of its filter, so a line for each case costs the square of their number.
One line can take all the names that start alike, and leave some of them out again.
"""

from __future__ import annotations

import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from hitrun.frameworks.catch2.listing import Entry, escaped, folded
from hitrun.plan.cases import Address

_SMALL_PROGRAM = 1000  # With no more cases than this, names cost next to nothing.
_MOST_LEFT_OUT = 3  # For each case that a line takes.
_LONGEST_LINE = 8 << 10
# A filter can spell these characters, and Catch2's XML lists them as they are.
_PLAIN = re.compile(rb"(?!exclude:)[^*\\\x00-\x1f\x7f-\xff]*")


class Catalogue:
    """All the cases of a program, even the hidden ones, in the order of their names."""

    def __init__(self, every_case: Sequence[Entry]) -> None:
        self._names = sorted(folded(entry.title) for entry in every_case)

    def lines(self, cases: Sequence[Address]) -> Iterator[tuple[str, Sequence[Address]]]:
        """Each line of the filter, with the cases that it takes."""
        if len(self._names) <= _SMALL_PROGRAM:
            return ((case.pattern, [case]) for case in cases)
        return self._lines(sorted(cases, key=lambda case: folded(case.title)))

    def _lines(self, cases: Sequence[Address]) -> Iterator[tuple[str, Sequence[Address]]]:
        first, last = folded(cases[0].title), folded(cases[-1].title)
        start = os.path.commonprefix([first, last]) or b""  # noqa: RUF071
        if first == last:
            yield from ((case.pattern, [case]) for case in cases)
        elif line := self._wildcard(start, cases):
            yield line, cases
        else:
            for _, alike in itertools.groupby(cases, lambda case: folded(case.title)[: len(start) + 1]):
                yield from self._lines(list(alike))

    def _wildcard(self, start: bytes, cases: Sequence[Address]) -> str:
        """Empty if no line takes just these cases, or if leaving out the others costs more than another line."""
        if not _PLAIN.fullmatch(start):
            return ""
        low = bisect_left(self._names, start)
        high = bisect_left(self._names, start[:-1] + bytes([start[-1] + 1])) if start else len(self._names)
        surplus = high - low - len(cases)
        if surplus > _MOST_LEFT_OUT * len(cases) or surplus * (high - low) > len(self._names):
            return ""
        others = set(self._names[low:high]).difference(folded(case.title) for case in cases)
        if len(others) != surplus or not all(map(_PLAIN.fullmatch, others)):  # Two cases may have one name.
            return ""
        line = f'"{escaped(start.decode())}*"' + "".join(f'~"{escaped(name.decode())}"' for name in sorted(others))
        return line if len(line) <= _LONGEST_LINE else ""


class ListedAddress(Address, frozen=True, kw_only=True):
    """That of a case which its program has listed."""

    catalogue: Catalogue


def filter_lines(cases: Sequence[Address]) -> Iterator[tuple[str, Sequence[Address]]]:
    catalogue = cases[0].catalogue if isinstance(cases[0], ListedAddress) else Catalogue([])
    return catalogue.lines(cases)
