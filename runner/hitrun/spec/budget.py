"""A bound on the text that specs grow to, since defaults, a matrix and expressions each multiply what was typed."""

from __future__ import annotations

from hitrun.errors import HitrunError
from hitrun.spec.tree import Node

MAX_TOTAL = 256 << 20
VALUE_COST = 8  # What a value counts for beyond its text, so that many empty ones are bounded too.


class OverBudgetError(HitrunError):
    """Not a SpecError, since reading goes on after one of those."""


class Budget:
    __slots__ = ("left",)

    def __init__(self) -> None:
        self.left = MAX_TOTAL

    def spend(self, size: int, node: Node) -> None:
        self.left -= size
        if self.left < 0:
            raise OverBudgetError(
                f"{node.place}: here the specs are past the limit of 256 MiB of text after defaults, matrices and "
                "expressions; keep long text in a file, or run fewer tests at a time"
            )


def measure(node: Node, faults: list[str]) -> int:
    """What it costs to read the node once. The faults that it or anything in it carries go to `faults`."""
    faults += node.faults
    value = node.value
    if isinstance(value, str):
        return VALUE_COST + len(value)
    size = VALUE_COST
    if isinstance(value, list):
        for item in value:
            size += measure(item, faults)
        return size
    for name, child in value.items():
        size += len(name) + measure(child, faults)
    return size
