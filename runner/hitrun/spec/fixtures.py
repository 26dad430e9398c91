"""Reading a fixture: what several tests need set up before them, and torn down after."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from hitrun.files import slug
from hitrun.spec import grammar, shapes
from hitrun.spec.budget import Budget, measure
from hitrun.spec.expressions import Scope
from hitrun.spec.models import DEFAULT_TIMEOUT, Body, Fixture, SkipOn, Spec, Test, fault_text
from hitrun.spec.shapes import InputPath
from hitrun.spec.tree import Node


def _folder(root: str, spec: Spec, fixture_id: str) -> str:
    return os.path.join(root, slug(fixture_id if "::" in fixture_id else f"{spec.name}::{fixture_id}"))


def folders(root: str, spec: Spec, references: Iterable[str]) -> dict[str, str]:
    """What `fixtures` is in an expression."""
    named = {reference: _folder(root, spec, reference) for reference in references}
    return {reference.rpartition("::")[2]: folder for reference, folder in named.items()} | named


def read_fixture(
    name: str, node: Node, spec: Spec, names: Mapping[str, Any], root: str, budget: Budget
) -> tuple[Fixture, list[str]]:
    """With its local faults."""
    shapes.entries_of(node, "a fixture, which is a mapping with `setup`, `service` or `teardown`")
    grammar.NAME.convert(node.holding(name), shapes.NO_NAMES)
    if "::" in name:
        raise node.key_fault("a fixture's name cannot hold '::'")
    folder = _folder(root, spec, name)
    scope = Scope({**names, "fixtures": {name: folder}}, {}, budget)
    budget.spend(measure(node, scope.faults), node)
    said: dict[str, Any] = grammar.FIXTURE.convert(node, scope)
    if "ready" in said and "service" not in said and "service" not in node.left_out:
        raise node.value["ready"].key_fault("`ready` is for a `service`")
    fixture_id = f"{spec.name}::{name}"
    steps: dict[str, Test] = {}
    for step in ("setup", "service", "teardown"):
        if step in said:
            body = Body(
                run=said[step],
                env=said.get("env", {}),
                inherit_env=said.get("inherit_env", ()),
                needs=said.get("needs", ()),
                timeout=said.get("timeout", DEFAULT_TIMEOUT),
                cwd=InputPath(folder, node.place),
                skip_on=SkipOn(exit_code=()),
            )
            steps[step] = Test(f"{fixture_id} ({step})", f"{name} ({step})", spec, said[step].place, body, step=step)
    if not steps and not node.left_out:
        raise node.key_fault(f"fixture '{name}' needs `setup`, `service` or `teardown`")
    return Fixture(fixture_id, folder, steps, said.get("ready", ""), fault_text(scope.faults)), scope.faults
