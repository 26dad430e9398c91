"""The rules under `cases`: each selects some of a program's cases, and sets keys for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hitrun.spec import shapes, values
from hitrun.spec.expressions import Scope
from hitrun.spec.models import CaseRule
from hitrun.spec.name_lists import NameListFile
from hitrun.spec.shapes import Item, Key, ListOf, Shape
from hitrun.spec.tree import Joined, Node

_SELECTORS = {
    "match": Key(shapes.REGEX, "Cases in whose name this regular expression is found."),
    "tag": Key(ListOf(shapes.FILLED), "Cases with this tag, or one of these."),
    "listed_in": Key(NameListFile(shapes.parse_filled), "Cases that this file names."),
    "arch": Key(values.Architectures(), "Only where the run has a device of one of these architectures."),
}
SETTINGS = (
    "gpus",
    "exclusive",
    "lock",
    "timeout",
    "retries",
    "env",
    "wrap",
    "tags",
    "requires",
    "skip",
    "xfail",
    "batch",
)
_UNSET = {"wrap": None, "skip": "", "xfail": "", "batch": None}


class _Rule(Item):
    def convert(self, node: Node, scope: Scope) -> CaseRule:
        said: dict[str, Any] = super().convert(node, scope)
        settings = {name: value for name, value in said.items() if name in SETTINGS}
        for name in SETTINGS:
            if name in node.value and name not in said:
                if name not in _UNSET:
                    raise node.value[name].fault(f"a rule cannot unset '{name}'; give it a value, or take it out")
                settings[name] = _UNSET[name]
        if not settings and not node.left_out:
            raise node.fault(f"this rule sets nothing; give it one of: {', '.join(SETTINGS)}")
        # A selector that is null or empty would widen the rule to every case.
        lost = [name for name in _SELECTORS if name in node.value and name not in said]
        if lost := lost or [name for name in ("tag", "arch") if said.get(name) == ()]:
            raise node.value[lost[0]].fault(f"'{lost[0]}' selects nothing; give it a value, or take it out")
        if not _SELECTORS.keys().isdisjoint(node.left_out):
            settings = {}  # It selects only on another platform.
        tags, arches = said.get("tag", ()), said.get("arch", ())
        return CaseRule(node.place, settings, said.get("match"), tags, said.get("listed_in"), arches)


class _Rules(ListOf):
    def convert(self, node: Node, scope: Scope) -> tuple[Any, ...]:
        if isinstance(node.value, Joined):
            return tuple(rule for part in node.value for rule in self.read(part, scope))
        return super().convert(node, scope)


def shape(test_keys: Mapping[str, Key]) -> Shape:
    return _Rules(_Rule({**_SELECTORS, **{name: test_keys[name] for name in SETTINGS}}))
