"""A test's `matrix`: counted before it is expanded, so that a huge one is refused at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from hitrun.spec import expressions, grammar, shapes
from hitrun.spec.expressions import Scope
from hitrun.spec.tree import Node, measure

MAX_CASES = 1_000_000
_RESERVED = frozenset((*expressions.FIXED_NAMES, *expressions.TOOL_STAND_INS, "device_count"))


class Row(Struct, frozen=True):
    values: dict[str, Any] = {}
    left_out: tuple[str, ...] = ()  # Names that have a value only on another platform.

    @property
    def suffix(self) -> str:
        if "id" in self.values:
            return f"[{_label(self.values['id'])}]"
        pairs = ",".join(f"{name}={_label(value)}" for name, value in self.values.items())
        return f"[{pairs}]" if pairs else ""


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}:{_label(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_label, value))
    return str(value) if value.isprintable() else value.encode("unicode_escape").decode()


class Matrix(Struct, frozen=True):
    rows: tuple[Row, ...] = (Row(),)
    axes: dict[str, list[Any]] = {}

    def __len__(self) -> int:
        return min(len(self.rows) * math.prod(map(len, self.axes.values())), MAX_CASES + 1)

    def __iter__(self) -> Iterator[Row]:
        for row in self.rows:
            for values in itertools.product(*self.axes.values()):
                yield Row(dict(zip(self.axes, values, strict=True)), row.left_out) if values else row


_NO_MATRIX = Matrix()


def _values(node: Node, scope: Scope, taken: tuple[str, ...]) -> dict[str, Any]:
    entries = shapes.entries_of(node, "a mapping of names to values")
    if not entries and not node.left_out:
        raise node.fault("an empty matrix or row gives a test no values")
    for name, child in entries.items():
        if name in _RESERVED or name in taken:
            raise child.key_fault(f"'{name}' is a name that hitrun defines; call this one something else")
    return {name: grammar.MATRIX.read(child, scope) for name, child in entries.items()}


def read_matrix(node: Node | None, scope: Scope, each: str) -> Matrix:
    if node is None or (node.is_null and node.value):
        return _NO_MATRIX
    node = expressions.expand(node, scope)
    scope.budget.spend(measure(node), node)
    taken = expressions.EACH_NAMES.get(each, ())
    if isinstance(node.value, list):
        if not node.value:
            raise node.fault("a matrix with no rows would make the test vanish")
        rows = [expressions.expand(row, scope) for row in node.value]
        return Matrix(tuple(Row(_values(row, scope, taken), row.left_out) for row in rows))
    axes = {name: each if isinstance(each, list) else [each] for name, each in _values(node, scope, taken).items()}
    for name, values in axes.items():
        if not values:
            raise node.value[name].fault(f"'{name}' has no values, which would make the test vanish")
    return Matrix((Row({}, node.left_out),), axes)
