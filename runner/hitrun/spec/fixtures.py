"""Reading a fixture: what several tests need set up before them, and torn down after."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from hitrun.files import digest, readable
from hitrun.spec import grammar, shapes
from hitrun.spec.expressions import DEVICE_STAND_INS, TOOL_STAND_INS, Scope
from hitrun.spec.models import Body, Fixture, SkipOn, Spec, Test
from hitrun.spec.shapes import InputPath
from hitrun.spec.tree import Budget, Node, measure

_STAND_INS = {**TOOL_STAND_INS, "device_count": DEVICE_STAND_INS["device_count"]}


def _folder(root: str, spec: Spec, reference: str) -> str:
    """Two suites in one run may have the same ids."""
    other_spec, _, name = reference.rpartition("::")
    spec_name = os.path.normpath(other_spec) if other_spec else spec.name
    return os.path.join(root, f"{readable(name)}-{digest(os.path.realpath(spec.suite.root), spec_name, name)[:10]}")


def folders(root: str, spec: Spec, references: Iterable[str]) -> dict[str, str]:
    """What `fixtures` is in an expression. Another spec's has its short name too, unless that is in doubt."""
    named = {reference: _folder(root, spec, reference) for reference in references}
    short = [(reference.rpartition("::")[2], folder) for reference, folder in named.items()]
    counts = Counter(name for name, _ in set(short))
    return {name: folder for name, folder in short if counts[name] == 1} | named


def _body(said: Mapping[str, Any], step: str, folder: InputPath) -> Body:
    shared = {key: said[key] for key in ("env", "inherit_env", "needs", "timeout") if key in said}
    return Body(run=said[step], cwd=folder, skip_on=SkipOn(exit_code=()), **shared)


def _bind(node: Node, names: Mapping[str, Any], step: str, folder: InputPath, late: Mapping[str, Any]) -> Body:
    said = grammar.FIXTURE.convert(node, Scope(names, late))
    return _body(said, step, folder)


def read_fixture(name: str, node: Node, spec: Spec, names: Mapping[str, Any], root: str, budget: Budget) -> Fixture:
    shapes.entries_of(node, "a fixture, which is a mapping with `setup`, `service` or `teardown`")
    grammar.NAME.convert(node.holding(name), shapes.NO_NAMES)
    if "::" in name:
        raise node.key_fault("a fixture's name cannot hold '::'")
    folder = _folder(root, spec, name)
    names = {**names, "fixtures": {name: folder}}
    scope = Scope(names, _STAND_INS, budget)
    budget.spend(measure(node), node)
    said: dict[str, Any] = grammar.FIXTURE.convert(node, scope)
    if "ready" in said and "service" not in said and "service" not in node.left_out:
        raise node.value["ready"].key_fault("`ready` is for a `service`")
    fixture_id, cwd = f"{spec.name}::{name}", InputPath(folder, node.place)
    steps: dict[str, Test] = {}
    for step in ("setup", "service", "teardown"):
        if step in said:
            body = _body(said, step, cwd)
            steps[step] = Test(f"{fixture_id} ({step})", f"{name} ({step})", spec, said[step].place, body, step=step)
            steps[step].bind = partial(_bind, node, names, step, cwd) if scope.used else None
    if not steps and not node.left_out:
        raise node.key_fault(f"fixture '{name}' needs `setup`, `service` or `teardown`")
    return Fixture(fixture_id, folder, steps, said.get("ready", ""), said.get("gpus", 0))
