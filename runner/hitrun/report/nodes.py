"""Nodes that each ran the whole suite: how they differ, and their names in Slurm's short form."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from hitrun.model.ids import node_suffix
from hitrun.model.results import CaseResult, Report, RunInfo


class Shortfall(Struct, frozen=True):
    """Of a node with fewer devices than most nodes of its kind."""

    count: int
    usual_count: int
    lost: list[str]  # Their addresses; none if the node's other devices are not at the usual ones either.


def shortfalls(run: RunInfo) -> dict[str, Shortfall]:
    """The devices behind a lost one move up, so only its address says which it was."""
    by_kind: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for host in run.hosts:
        if devices := host.inventory.devices if host.inventory else ():
            by_kind[devices[0].name][host.name] = tuple(sorted(device.pci.lower() for device in devices))
    found = {}
    for layouts in by_kind.values():
        counts, alike = Counter(map(len, layouts.values())), Counter(layouts.values())
        usual_count = max(counts, key=lambda count: (counts[count], count))
        whole = [layout for layout, _ in alike.most_common() if len(layout) == usual_count]
        for node, own in layouts.items():
            if len(own) < usual_count:
                fitting = next((layout for layout in whole if set(own) <= set(layout)), ())
                found[node] = Shortfall(len(own), usual_count, sorted(set(fitting) - set(own)))
    return found


def _answer(case: CaseResult) -> str:
    actual = ", ".join(dict.fromkeys(each.actual for each in case.unmet))
    return f"{case.status}: {actual}"[:48] if actual else case.status


def disagreements(report: Report) -> list[list[str]]:
    """A table with a heading row, of the cases whose outcome differs by node; empty if there are none."""
    if not report.run.by_node:
        return []
    by_case: dict[str, dict[str, str]] = defaultdict(dict)
    for case in report.cases():
        if not case.unfinished:
            by_case[case.id.removesuffix(node_suffix(case.host))][case.host] = _answer(case)
    # A node that answered nothing has its errors, and would only fill the table.
    nodes = sorted({node for cases in by_case.values() for node in cases})
    rows = [[name, *(cases.get(node, "absent") for node in nodes)] for name, cases in by_case.items()]
    lost = {node: each.lost for node, each in shortfalls(report.run).items() if each.lost}
    differing = [
        [f"device at {address}", *("lost" if address in lost.get(node, ()) else "" for node in nodes)]
        for address in sorted({address for addresses in lost.values() for address in addresses})
    ]
    for row in rows:
        # Such a node lacks the cases of the last ordinal, whichever device it lost.
        answers = {each for node, each in zip(nodes, row[1:], strict=True) if each != "absent" or node not in lost}
        if len(answers) > 1:
            differing.append(row)
    return [["case", *nodes], *differing] if differing else []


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
