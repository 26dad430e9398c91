"""Reading one test or target, with the rules that hold between its keys."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec import Struct, field

from hitrun.errors import SpecError
from hitrun.files import slug
from hitrun.platforms import BY_NAME
from hitrun.spec import expressions, fixtures, grammar, matrix, shapes
from hitrun.spec.expectations import EXPECT
from hitrun.spec.expressions import Scope
from hitrun.spec.models import Body, Recipe, Requires, Spec, Target, Test
from hitrun.spec.shapes import CALL, COMMAND, COMPILED, CTEST, DEVICE_CHECK, RUN, Record
from hitrun.spec.tree import Budget, Node, OverBudgetError, measure

_ACTIONS = ("run", "call", "ctest")
_SUFFIXES = {"executable": "", "shared": ".so", "object": ".o", "code_object": ".code"}


class Reading(Struct):
    """What one load has found and spent."""

    faults: list[str]
    budget: Budget = field(default_factory=Budget)
    late_budget: Budget = field(default_factory=Budget)  # For reading items again, once the machine is known.
    fixture_root: str = ""


def _has(node: Node, key: str) -> bool:
    return key in node.value and not node.value[key].is_null


def _only_for(kind: str, node: Node, record: Record, faults: list[str]) -> Node:
    """Without the keys that this kind does not take. From defaults they pass it by; its own are faults."""
    if record.restricted.isdisjoint(node.value):
        return node
    unfit = []
    for name, child in node.value.items():
        key = record.key_of(name)
        is_taken = not key.kinds or kind in key.kinds
        if name in node.inherited:
            if not is_taken or kind in key.not_inherited_by:
                unfit.append(name)
        elif not is_taken:
            unfit.append(name)
            if not child.is_null:
                faults += child.key_fault(f"'{name}' is for {' or '.join(key.kinds)}, and this is {kind}").faults
    return _without(node, unfit) if unfit else node


def _kind_of_test(node: Node) -> str:
    if _has(node, "run"):
        return RUN
    if _has(node, "ctest"):
        return CTEST
    return CALL if _has(node, "call") else DEVICE_CHECK


def _without(node: Node, keys: list[str]) -> Node:
    result = node.holding({key: child for key, child in node.value.items() if key not in keys})
    result.left_out, result.inherited = node.left_out, node.inherited
    return result


def _left_anything_out(node: Node) -> bool:
    children = node.value.values() if isinstance(node.value, dict) else ()
    return bool(node.left_out) or any(map(_left_anything_out, children))


def _platform_skip(requires: Requires, platform: str) -> str:
    return f"needs {' or '.join(requires.platform)}" if requires.platform and platform not in requires.platform else ""


def _absent_key(node: Node) -> str:
    """A key that only another platform has, and without which there is no test here."""
    acts = any(_has(node, key) for key in _ACTIONS)
    essential = ("matrix", "name") if acts else (*_ACTIONS, "matrix", "name")
    return next((key for key in essential if key in node.left_out), "")


def _with_one_action(node: Node) -> Node:
    """A test's own `run`, `call` or `ctest` replaces another from its defaults."""
    actions = [key for key in _ACTIONS if _has(node, key)]
    if len(actions) < 2:
        return node
    own = [key for key in actions if key not in node.inherited] or actions
    if len(own) > 1:
        raise node.value[own[1]].key_fault(f"a test has `{own[0]}` or `{own[1]}`, not both")
    return _without(node, [key for key in actions if key not in own])


class TestDraft:
    """A test with its defaults merged, before its matrix is expanded."""

    def __init__(self, node: Node, spec: Spec, names: dict[str, Any], reading: Reading) -> None:
        self.spec, self.names, self.reading = spec, names, reading
        self.place = node.place
        entries = shapes.entries_of(node, "a test, which is a mapping with a name")
        fixed = Scope(names, {}, reading.budget)
        self.each = grammar.EACH.read(entries["each"], fixed) if _has(node, "each") else ""
        self.matrix = matrix.read_matrix(entries.get("matrix"), fixed, self.each)
        node = _without(node, ["matrix"]) if "matrix" in entries else node
        node = _with_one_action(node)
        self.absent = _absent_key(node) if node.left_out else ""
        self.node = node if self.absent else self._fitted(node, reading.faults)
        self.size = measure(self.node)
        reading.budget.spend(self.size, node)

    @staticmethod
    def _fitted(node: Node, faults: list[str]) -> Node:
        kind = _kind_of_test(node)
        if kind == DEVICE_CHECK and node.value.keys() - grammar.TEST.keys.keys():
            return node  # The unknown key may be a misspelt `run`, and is fault enough.
        node = _only_for(kind, node, grammar.TEST, faults)
        if kind == RUN and "cases" in node.value and not _has(node, "framework"):
            if "cases" not in node.inherited and _has(node, "cases") and "framework" not in node.left_out:
                faults += node.value["cases"].key_fault("'cases' is for a test with `framework` or `ctest`").faults
            node = _without(node, ["cases"])
        expect = node.value.get("expect")
        if expect and isinstance(expect.value, dict):
            if "expect" in node.inherited:
                expect = _without(expect, [])
                expect.inherited = tuple(expect.value)
            node = _without(node, [])
            node.value["expect"] = _only_for(kind, expect, EXPECT, faults)
        return node

    def tests(self) -> list[Test]:
        tests, faults = [], self.reading.faults
        for row in self.matrix if self.absent != "name" else ():
            try:
                tests.append(self._test(row))
            except SpecError as error:
                faults += error.faults
                if len(faults) > 1000:
                    break
        return tests

    def _test(self, row: matrix.Row) -> Test:
        platform = self.names["platform"]
        names = self.names | row.values if row.values else self.names
        node, missing = self.node, self.absent or next(iter(row.left_out), "")
        if missing:
            node = _without(node, [key for key in node.value if key not in ("name", "tags")])
        if _has(node, "fixtures"):
            used = grammar.TEST.keys["fixtures"].shape.read(
                node.value["fixtures"], Scope(names, {}, self.reading.budget)
            )
            names = names | {
                "fixtures": fixtures.folders(self.reading.fixture_root, self.spec, (each.name for each in used))
            }
        scope = Scope(names, _STAND_INS[self.each], self.reading.budget)
        body: Body = grammar.TEST.convert(node, scope)
        if not body.name:
            raise node.fault("a test needs a name")
        skip = f"no `{missing}` on {platform}" if missing else self._known_skip(body, node, scope)
        name = body.name + row.suffix
        self.reading.budget.spend(2 * len(name) + len(self.spec.name), node)  # It is kept as the name and in the id.
        bind = partial(self._bind, node, names) if scope.used else None
        return Test(
            f"{self.spec.name}::{name}",
            name,
            self.spec,
            self.place,
            body,
            skip,
            bind=bind,
            uses_device_count="device_count" in scope.used,
        )

    def _bind(self, node: Node, names: Mapping[str, Any], late: Mapping[str, Any]) -> Body:
        scope = Scope(names, late, self.reading.late_budget)
        try:
            scope.budget.spend(self.size, node)
            body: Body = grammar.TEST.convert(node, scope)
        except OverBudgetError as error:
            raise SpecError([str(error)]) from None
        return body

    def _known_skip(self, body: Body, node: Node, scope: Scope) -> str:
        platform, expect = self.names["platform"], body.expect
        if expect.signal and expect.exit_code and "exit_code" not in node.value["expect"].inherited:
            raise node.value["expect"].fault("a program that dies of a signal has no exit code; expect only one")
        if body.each and body.mask is None and "gpus" in node.value and "gpus" not in node.inherited:
            held = len(expressions.EACH_NAMES[body.each])
            if body.gpus not in (None, held):
                raise node.value["gpus"].key_fault(f"under `each: {body.each}` a program holds {held}; drop `gpus`")
        if not (body.run or body.call or body.ctest or body.report or expect.checks_devices or expect.error):
            if "expect" in node.left_out or ("expect" in node.value and _left_anything_out(node.value["expect"])):
                return f"nothing to check on {platform}"
            raise node.fault("a test with neither `run` nor `call` checks the devices, and needs an `expect` for them")
        if body.batch and "batch" not in node.inherited and not body.lists_cases and "framework" not in node.left_out:
            raise node.value["batch"].key_fault("'batch' is for a test with `framework` or `ctest`")
        if (
            body.framework
            and "cases" not in node.inherited
            and any("framework" in each.settings for each in body.cases)
        ):
            raise node.value["cases"].key_fault("a rule may set 'framework' only for the tests of a CTest folder")
        expects_value = expect.value and "value" not in node.value["expect"].inherited
        if expects_value and "value" not in body.call + body.setup:
            raise node.value["expect"].fault("the call never sets `value`, which is expected; pass it &value")
        if body.skip and not _depends_on_machine(node.value["skip"], scope):
            return body.skip
        return _platform_skip(body.requires, platform)


def _depends_on_machine(node: Node, scope: Scope) -> bool:
    if not scope.used:
        return False
    trial = scope.apart()
    expressions.expand(node, trial)
    return bool(trial.used)


_STAND_INS = {
    each: {
        **expressions.TOOL_STAND_INS,
        **{name: expressions.DEVICE_STAND_INS[name] for name in ("device_count", *names)},
    }
    for each, names in {"": (), **expressions.EACH_NAMES}.items()
}


def _bind_target(node: Node, names: Mapping[str, Any], tools: Mapping[str, Any]) -> Recipe:
    try:
        recipe: Recipe = grammar.TARGET.convert(node, Scope(names, tools))
    except OverBudgetError as error:
        raise SpecError([str(error)]) from None
    return recipe


def read_target(name: str, node: Node, spec: Spec, names: dict[str, Any], reading: Reading) -> Target:
    shapes.entries_of(node, "a target, which is a mapping with `sources`, `template` or `command`")
    grammar.NAME.convert(node.holding(name), shapes.NO_NAMES)
    platform = names["platform"]
    if _has(node, "command"):
        node = _only_for(COMMAND, node, grammar.TARGET, reading.faults)
    elif "command" in node.left_out or node.value.keys() - grammar.TARGET.keys.keys():
        node = _without(node, ["outputs"])
    else:
        node = _only_for(COMPILED, node, grammar.TARGET, reading.faults)
    scope = Scope(names, expressions.TOOL_STAND_INS, reading.budget)
    reading.budget.spend(measure(node), node)
    recipe: Recipe = grammar.TARGET.convert(node, scope)
    skip = recipe.skip or _platform_skip(recipe.requires, platform)
    if not (recipe.sources or recipe.template or recipe.command):
        if not {"sources", "template", "command"} & set(node.left_out):
            raise node.key_fault(f"target '{name}' needs `sources`, `template` or `command`")
        skip = skip or f"nothing to build on {platform}"
    elif recipe.command and not recipe.outputs and not skip:
        raise node.key_fault(f"target '{name}' needs `outputs`: the files that its command writes")
    elif recipe.kind in ("object", "code_object") and len(recipe.sources) + bool(recipe.template) > 1:
        raise node.value["kind"].fault(f"a target of kind {recipe.kind} has one source")
    if recipe.compiler == "nvcc" and BY_NAME[platform].compiler != "nvcc":
        skip = skip or "is built by nvcc, which needs nvidia"
    if recipe.kind == "code_object" and (recipe.host_only or recipe.compiler in ("cxx", "cc")):
        raise node.value["kind"].fault("a code object needs hipcc or nvcc")
    target = Target(f"{spec.name}::{name}", name, spec, f"{node.file}:{node.key_line}", recipe, (), skip)
    target.outputs = recipe.outputs if recipe.command else (recipe.output or _default_output(target),)
    if scope.used:
        target.tools, target.bind = frozenset(scope.used), partial(_bind_target, node, names)
    return target


def _default_output(target: Target) -> str:
    """`bin/SPEC/NAME`, with what a compiler would trip over replaced."""
    parts = [*target.spec.name.split("/"), target.name]
    *folders, name = (part if _is_tame(part) else slug(part) for part in parts)
    kind = target.recipe.kind
    prefix = "lib" if kind == "shared" and not name.startswith("lib") else ""
    return os.path.join("bin", *folders, prefix + name.removesuffix(_SUFFIXES[kind]) + _SUFFIXES[kind])


def _is_tame(part: str) -> bool:
    return bool(re.fullmatch(r"[\w+][\w.+-]{0,198}", part, re.ASCII))
