"""Nodes' names in Slurm's short form."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable


def _ranges(numbers: list[str]) -> str:
    """Slurm pads every number of a range to the width of its first."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda each: (len(each), each)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def hostlist(names: Iterable[str]) -> str:
    """Such as `gpu[01-03,07],login`."""
    numbers: dict[str, list[str]] = defaultdict(list)
    parts = []
    for name in set(names):
        if found := re.fullmatch(r"(.*[^0-9])([0-9]{1,9})", name):
            numbers[found[1]].append(found[2])
        else:
            parts.append(name)
    parts += [stem + own[0] if len(own) == 1 else f"{stem}[{_ranges(own)}]" for stem, own in numbers.items()]
    return ",".join(sorted(parts))
