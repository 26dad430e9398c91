"""Comparing the nodes that each ran the whole suite."""

from __future__ import annotations

from collections import defaultdict

from hitrun.model.ids import node_suffix
from hitrun.model.results import CaseResult, Report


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
    differing = [row for row in rows if len(set(row[1:])) > 1]
    return [["case", *nodes], *differing] if differing else []
