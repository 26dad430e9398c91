"""The shapes of single keys of tests, targets and rules for cases, each with what is special about reading it."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from hitrun.files import STATE_DIR, data_path
from hitrun.platforms import BY_NAME, masks
from hitrun.spec import expressions, matchers, models, sandbox, shapes
from hitrun.spec.expressions import Scope
from hitrun.spec.name_lists import NameListFile
from hitrun.spec.shapes import (
    TEXT,
    InputPath,
    Item,
    Key,
    ListOf,
    Named,
    Record,
    Scalar,
    Schema,
    Shape,
    Words,
    whole_number,
)
from hitrun.spec.tree import Joined, Node


def parse_gpus(text: str) -> int:
    try:
        return models.ALL_GPUS if text.lower() == "all" else whole_number(0)(text)
    except ValueError:
        raise ValueError("a number of devices, or all") from None


def _variable_name(name: str) -> str:
    if name in masks.VISIBILITY_VARIABLES:
        raise ValueError(f"{name} does not belong in `env`; use `mask`, which keeps to the run's devices")
    if not name or "=" in name:
        raise ValueError(f"'{name}' cannot be the name of a variable")
    return name


def parse_one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", shapes.parse_filled(text)):
        raise ValueError("one line of text with no control characters")
    return text


class Reason(Scalar):
    """For `skip` and `xfail`. Whatever says no, however it is written, gives no reason."""

    def read(self, node: Node, scope: Scope) -> str:
        own = scope.apart()
        own.text_kind = sandbox.SwitchText
        value = expressions.expand(node, own)
        scope.used |= own.used
        text = shapes.text_of(value, "the reason, as text").strip()
        if own.used & expressions.TOOL_STAND_INS.keys():
            raise node.fault("a skip is decided before the compilers are found; use `requires: {programs: ...}`")
        if sandbox.is_off(text):
            return ""
        if not value.plain or text.lower() != "true":
            return text
        if own.used:
            return f"{node.value} is true on this machine"
        raise node.fault("give the reason instead of 'true'; for a condition write \"{{ 'the reason' if condition }}\"")


class Program(Words):
    def __init__(self, key: str = "run") -> None:
        self._key = key

    def read(self, node: Node, scope: Scope) -> Any:
        words = super().read(node, scope)
        if not words or not words[0]:
            raise node.fault(f"`{self._key}` names no program")
        if isinstance(node.value, str) and (syntax := expressions.shell_syntax(node)):
            way_out = f"write {self._key}: [sh, -ec, 'THE SCRIPT'], or quote what is meant as an argument"
            raise node.fault(f"`{self._key}` starts one program with no shell, and has {syntax}; {way_out}")
        return models.Program(words, node.folder, node.place)


class Environment(Named):
    def __init__(self) -> None:
        super().__init__(TEXT, _variable_name, keeps_null=True)

    def convert(self, node: Node, scope: Scope) -> dict[str, Any]:
        variables = super().convert(node, scope)
        for name, child in node.value.items():
            if isinstance(child.value, str) and "$" in child.value and name in re.findall(r"\$\{?(\w+)", child.value):
                way_out = "give the whole value, or extend it in run: [sh, -ec, 'THE SCRIPT']"
                raise child.fault(f"no shell reads `env`, so ${name} would stay as typed; {way_out}")
        return variables


@cache
def _possible_architectures() -> frozenset[str]:
    return frozenset(name for platform in BY_NAME.values() for name in platform.possible_arches())


@lru_cache(maxsize=1024)
def _can_be_architecture(pattern: str) -> bool:
    """Whether any device could have this architecture, or one that this glob matches."""
    if len(pattern) > 100:
        return False
    return pattern.lower() in _possible_architectures() or bool(
        fnmatch.filter(_possible_architectures(), pattern.lower())
    )


def _check_architecture(word: str, node: Node) -> None:
    """A slip would match no device, and so skip a test for ever."""
    if not _can_be_architecture(word):
        way_out = "write a list such as [gfx90a, gfx942, sm_90], or a glob such as gfx9*"
        raise node.fault(f"'{word[:80]}' cannot be an architecture; {way_out}")


class Architectures(Words):
    def check(self, word: str, node: Node) -> None:
        _check_architecture(word, node)


class ProgramNames(Words):
    def check(self, word: str, node: Node) -> None:
        if "," in word or not word:
            raise node.fault(f"'{word[:80]}' is not one program's name; write a list such as [mpirun, python3]")


class RequiredProperties(Shape):
    """As under `expect`, but here an architecture that cannot be one would skip in silence."""

    def convert(self, node: Node, scope: Scope) -> dict[str, Any]:
        wanted = matchers.PROPERTIES.convert(node, scope)
        arch = wanted.get(matchers.property_name("arch"))
        for leaf in arch.leaves() if arch else ():
            if leaf.kind == "equals":
                _check_architecture(glob.escape(leaf.operand), node)
        return wanted

    def key_of(self, name: str) -> Key:
        return matchers.PROPERTIES.key_of(name)

    def spelt_as(self, defaults: Node, item: Node) -> dict[str, Node]:
        return matchers.PROPERTIES.spelt_as(defaults, item)

    def repeated_names(self, mapping: Node) -> list[str]:
        return matchers.PROPERTIES.repeated_names(mapping)

    def describe(self) -> Schema:
        return matchers.PROPERTIES.describe()


class References(Words):
    def finish(self, word: str, node: Node) -> models.Reference:
        return models.Reference(word, node.place)


class IdPattern(shapes.Regex):
    def convert(self, node: Node, scope: Scope) -> models.Reference:
        return models.Reference(super().convert(node, scope), node.place)


class Outputs(Words):
    def finish(self, word: str, node: Node) -> str:
        return _output_path(word, node)


class Output(Scalar):
    def convert(self, node: Node, scope: Scope) -> str:
        return _output_path(super().convert(node, scope), node)


def _output_path(path: str, node: Node) -> str:
    normal = os.path.normpath(path)
    if os.path.isabs(normal) or normal.split("/")[0] in (".", "..", STATE_DIR):
        raise node.fault(f"'{path}' must be a path below the build folder, and relative to it")
    return normal


class Template(Scalar):
    def convert(self, node: Node, scope: Scope) -> InputPath:
        name = super().convert(node, scope)
        own, built_in = shapes.beside(node, name), data_path("drivers", name)
        return InputPath(built_in if not os.path.exists(own) and os.path.isfile(built_in) else own, node.place)


class Command(Scalar):
    def read(self, node: Node, scope: Scope) -> str:
        self.convert(node, scope)
        return expressions.shell_command(node, scope)


class _MaskText(Shape):
    def convert(self, node: Node, scope: Scope) -> str:
        if node.is_null:
            raise node.fault('a mask entry has no value; "" is the empty mask')
        return ",".join(ListOf(TEXT).convert(node, scope))

    def describe(self) -> Schema:
        return ListOf(TEXT).describe()


class Mask(_MaskText):
    each = Record({key: Key(_MaskText(), f"The value of {variable}.") for key, variable in masks.VARIABLES.items()})

    def convert(self, node: Node, scope: Scope) -> Any:
        if not isinstance(node.value, dict):
            return {"": super().convert(node, scope)}
        return {masks.VARIABLES[key]: value for key, value in self.each.convert(node, scope).items()}

    def describe(self) -> Schema:
        return {"anyOf": [super().describe(), self.each.describe()]}


class Defines(Words):
    """NAME=VALUE words, or a mapping in which null defines the bare name."""

    by_name = Named(TEXT, keeps_null=True)

    def read(self, node: Node, scope: Scope) -> tuple[str, ...]:
        if not isinstance(node.value, dict):
            words = super().read(node, scope)
            for name, count in Counter(word.partition("=")[0] for word in set(words)).items():
                if count > 1:
                    raise node.fault(f"'{name}' is defined twice; keep one of its values")
            return words
        values = self.by_name.read(node, scope)
        return tuple(name if value is None else f"{name}={value}" for name, value in values.items())

    def describe(self) -> Schema:
        return {"anyOf": [super().describe(), self.by_name.describe()]}


class Data(Shape):
    """Any nesting of text. If `typed`, unquoted numbers and booleans that print as they were typed become such."""

    def __init__(self, *, typed: bool) -> None:
        self.typed = typed

    def convert(self, node: Node, scope: Scope) -> Any:
        if isinstance(node.value, dict):
            return {key: self.read(child, scope) for key, child in node.value.items()}
        if isinstance(node.value, list):
            return [self.read(child, scope) for child in node.value]
        text = node.value
        if self.typed and node.plain:
            if re.fullmatch(r"0|-?[1-9]\d{0,30}", text, re.ASCII):
                return int(text)
            if re.fullmatch(r"-?\d+\.\d+", text, re.ASCII) and str(float(text)) == text:
                return float(text)
            if text in ("true", "false"):
                return text == "true"
            if node.is_null:
                return None
        return text

    def describe(self) -> Schema:
        return {}


_SELECTORS = {
    "match": Key(shapes.REGEX, "Cases in whose name this regular expression is found."),
    "tag": Key(ListOf(shapes.FILLED), "Cases with this tag, or one of these."),
    "listed_in": Key(NameListFile(shapes.parse_filled), "Cases that this file names."),
    "arch": Key(Architectures(), "Only where the run has a device of one of these architectures."),
}
_SETTINGS = (
    "gpus",
    "exclusive",
    "gpu_memory",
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
    "framework",
)
_UNSET = {"wrap": None, "skip": "", "xfail": "", "batch": None}


class _Rule(Item):
    def convert(self, node: Node, scope: Scope) -> models.CaseRule:
        said: dict[str, Any] = super().convert(node, scope)
        settings = {name: value for name, value in said.items() if name in _SETTINGS}
        for name in _SETTINGS:
            if name in node.value and name not in said:
                if name not in _UNSET:
                    raise node.value[name].fault(f"a rule cannot unset '{name}'; give it a value, or take it out")
                settings[name] = _UNSET[name]
        if not settings and not node.left_out:
            raise node.fault(f"this rule sets nothing; give it one of: {', '.join(_SETTINGS)}")
        # A selector that is null or empty would widen the rule to every case.
        lost = [name for name in _SELECTORS if name in node.value and name not in said]
        if lost := lost or [name for name in ("tag", "arch") if said.get(name) == ()]:
            raise node.value[lost[0]].fault(f"'{lost[0]}' selects nothing; give it a value, or take it out")
        if not _SELECTORS.keys().isdisjoint(node.left_out):
            settings = {}  # It selects only on another platform.
        tags, arches = said.get("tag", ()), said.get("arch", ())
        return models.CaseRule(node.place, settings, said.get("match"), tags, said.get("listed_in"), arches)


class _Rules(ListOf):
    def convert(self, node: Node, scope: Scope) -> tuple[Any, ...]:
        if isinstance(node.value, Joined):
            return tuple(rule for part in node.value for rule in self.read(part, scope))
        return super().convert(node, scope)


def case_rules(test_keys: Mapping[str, Key]) -> Shape:
    """For `cases`: each rule selects some of a program's cases, and sets keys for them."""
    return _Rules(_Rule({**_SELECTORS, **{name: test_keys[name] for name in _SETTINGS}}))
