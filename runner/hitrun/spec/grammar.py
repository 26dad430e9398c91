"""The keys of a spec and of `hitrun.yaml`, each with its shape, meaning, merge rule and the kinds of item that take it.

Validation, merging and the schema all read this. The keys of `expect` are in expectations.py.
"""

from __future__ import annotations

import os
import re
from typing import Any

from hitrun.files import STATE_DIR, data_path
from hitrun.platforms import catalogue, masks
from hitrun.spec import expressions, matchers, models, shapes
from hitrun.spec.expectations import EXIT_CODE, EXPECT
from hitrun.spec.expressions import Scope
from hitrun.spec.kinds import CALL, COMMAND, COMPILED, RUN
from hitrun.spec.shapes import (
    BOOLEAN,
    COUNT,
    FILLED,
    PATH,
    PATHS,
    TEXT,
    WORDS,
    Choice,
    InputPath,
    Item,
    Key,
    ListOf,
    Merge,
    Named,
    Record,
    Scalar,
    Schema,
    Shape,
    Words,
    whole_number,
)
from hitrun.spec.tree import Node


def _gpus(text: str) -> int:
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


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", shapes.parse_filled(text)):
        raise ValueError("one line of text with no control characters")
    return text


class _Reason(Scalar):
    def convert(self, node: Node, scope: Scope) -> str:
        text = shapes.text_of(node, "the reason, as text")
        if node.plain and text.lower() == "false":
            return ""
        if node.plain and text.lower() == "true":
            raise node.fault("give the reason instead of 'true'")
        return text.strip()


class _Program(Words):
    def read(self, node: Node, scope: Scope) -> Any:
        words = super().read(node, scope)
        if not words or not words[0]:
            raise node.fault("`run` names no program")
        return models.Program(words, os.path.dirname(node.path), node.place)


class _References(Words):
    def finish(self, word: str, node: Node) -> models.Reference:
        return models.Reference(word, node.place)


class _Pattern(Scalar):
    def convert(self, node: Node, scope: Scope) -> models.Reference:
        return models.Reference(super().convert(node, scope), node.place)


class _Outputs(Words):
    def finish(self, word: str, node: Node) -> str:
        return _output_path(word, node)


class _Output(Scalar):
    def convert(self, node: Node, scope: Scope) -> str:
        return _output_path(super().convert(node, scope), node)


def _output_path(path: str, node: Node) -> str:
    normal = os.path.normpath(path)
    if os.path.isabs(normal) or normal.split("/")[0] in (".", "..", STATE_DIR):
        raise node.fault(f"'{path}' must be a path below the build folder, and relative to it")
    return normal


class _Template(Scalar):
    def convert(self, node: Node, scope: Scope) -> InputPath:
        name = super().convert(node, scope)
        own, built_in = shapes.beside(node, name), data_path("drivers", name)
        return InputPath(built_in if not os.path.exists(own) and os.path.isfile(built_in) else own, node.place)


class _Command(Scalar):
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


class _Mask(_MaskText):
    each = Record({key: Key(_MaskText(), f"The value of {variable}.") for key, variable in masks.VARIABLES.items()})

    def convert(self, node: Node, scope: Scope) -> Any:
        if not isinstance(node.value, dict):
            return {"": super().convert(node, scope)}
        return {masks.VARIABLES[key]: value for key, value in self.each.convert(node, scope).items()}

    def describe(self) -> Schema:
        return {"anyOf": [super().describe(), self.each.describe()]}


class _Defines(Words):
    """NAME=VALUE words, or a mapping in which null defines the bare name."""

    by_name = Named(TEXT, keeps_null=True)

    def read(self, node: Node, scope: Scope) -> tuple[str, ...]:
        if not isinstance(node.value, dict):
            return super().read(node, scope)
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


REASON = _Reason()
NAME = Scalar(_one_line)
PLATFORM_LIST = ListOf(Choice(*catalogue.PLATFORMS))
attribute_name = matchers.attribute_name
p2p_name = matchers.p2p_name

REQUIRES = Record(
    {
        "platform": Key(PLATFORM_LIST, "Only on this platform."),
        "devices": Key(COUNT, "At least this many devices."),
        "arch": Key(WORDS, "Only on these architectures, such as gfx942, sm_90 or gfx9*."),
        "runtime": Key(matchers.VERSION, 'Only with this version of the runtime, such as ">=6.0".'),
        "attributes": Key(matchers.ATTRIBUTES, "Only on devices whose attributes match.", Merge.BY_NAME),
        "properties": Key(matchers.PROPERTIES, "Only on devices whose properties match.", Merge.BY_NAME),
        "hardware": Key(BOOLEAN, "Not on the simulator."),
        "programs": Key(WORDS, "Only where these commands are on PATH."),
    },
    models.Requires,
)

SKIP_ON = Record(
    {
        "exit_code": Key(ListOf(EXIT_CODE), "These exit codes mean a skip. Default 77."),
        "output": Key(matchers.OUTPUT, "This output means a skip, unless the program fails.", Merge.REPLACE),
    },
    models.SkipOn,
)

MATRIX = Data(typed=False)
EACH = Choice(*expressions.EACH_NAMES)

TEST = Item(
    {
        "name": Key(NAME, "The test's name; its id is SPEC::NAME.", devices=False),
        "description": Key(TEXT, "For readers of the spec.", devices=False),
        "tags": Key(WORDS, "Words to select it by; labels in CTest.", Merge.APPEND, devices=False),
        "run": Key(_Program(), "A target's name, a path or a command on PATH, and its arguments."),
        "call": Key(FILLED, "One C++ call of the HIP API.", devices=False),
        "setup": Key(
            TEXT, "C++ statements before the call; a failed CHECK(...) fails the case.", kinds=(CALL,), devices=False
        ),
        "matrix": Key(
            MATRIX, "Name to values, for every combination, or a list of rows.", Merge.REPLACE, devices=False
        ),
        "each": Key(EACH, "One case for each device, ordered pair or adjacent pair.", devices=False),
        "mask": Key(_Mask(), "The platform's own visibility mask, or {hip, rocr, cuda} to set each.", Merge.REPLACE),
        "gpus": Key(Scalar(_gpus), "How many devices the program holds and sees, or all. Default 1.", kinds=(RUN,)),
        "lock": Key(ListOf(FILLED), "Tests that share a lock never overlap."),
        "ranks": Key(Scalar(whole_number(1)), "Start the program this many times with the MPI launcher.", kinds=(RUN,)),
        "env": Key(
            Named(TEXT, _variable_name, keeps_null=True), "Variables to set; null unsets.", Merge.BY_NAME, tools=True
        ),
        "inherit_env": Key(WORDS, "More names or globs to pass through, or all."),
        "cwd": Key(PATH, "The folder to run in. Default: a fresh, empty one.", kinds=(RUN, CALL)),
        "stdin": Key(PATH, "A file to give the program as its input.", kinds=(RUN,)),
        "needs": Key(_References(), "Other targets that it uses, as NAME or SPEC::NAME.", devices=False),
        "requires": Key(REQUIRES, "What the machine must have, or the test is skipped."),
        "skip": Key(REASON, "Skip it, for this reason."),
        "xfail": Key(REASON, "It is expected to fail, for this reason."),
        "skip_on": Key(SKIP_ON, "How the program says that it skipped.", kinds=(RUN, CALL)),
        "timeout": Key(shapes.DURATION, "Such as 90, 90s or 5m. Default 5m."),
        "retries": Key(Scalar(whole_number(0, 1000)), "Further tries after a failure."),
        "framework": Key(
            Choice("catch2", "gtest"), "Run each case of the program on its own.", kinds=(RUN,), devices=False
        ),
        "report": Key(Choice("attributes"), "Put every attribute of the visible devices in the case's output."),
        "expect": Key(EXPECT, "What must hold."),
    },
    lambda matrix=None, **keys: models.Body(**keys),
)

TARGET = Record(
    {
        "description": Key(TEXT, "For readers of the spec."),
        "sources": Key(PATHS, "Files to compile and link.", kinds=(COMPILED,)),
        "template": Key(
            _Template(shapes.parse_filled), "A Jinja2 template, beside the spec or in drivers/.", kinds=(COMPILED,)
        ),
        "vars": Key(Named(Data(typed=True), keeps_null=True), "The template's variables.", kinds=(COMPILED,)),
        "command": Key(_Command(shapes.parse_filled), "A shell command, run in the build folder."),
        "inputs": Key(PATHS, "Files that the command reads."),
        "outputs": Key(_Outputs(), "Files that the command writes; `run` starts the first.", kinds=(COMMAND,)),
        "compiler": Key(
            Choice("hipcc", "nvcc", "cxx", "cc"), "Default hipcc: the platform's HIP compiler.", kinds=(COMPILED,)
        ),
        "compiler_launcher": Key(WORDS, "A command to put before the compiler, such as ccache."),
        "host_only": Key(
            BOOLEAN, "It calls the runtime and has no kernels, so the host compiler builds it.", kinds=(COMPILED,)
        ),
        "kind": Key(
            Choice("executable", "shared", "object", "code_object"),
            "What to build. Default executable.",
            kinds=(COMPILED,),
        ),
        "flags": Key(WORDS, "For compiling and linking.", Merge.FLAGS, kinds=(COMPILED,)),
        "link_flags": Key(WORDS, "For linking.", Merge.FLAGS, kinds=(COMPILED,)),
        "include_dirs": Key(PATHS, "Folders to find headers in.", Merge.APPEND, kinds=(COMPILED,)),
        "defines": Key(_Defines(), "Macros, as NAME=VALUE words or as a mapping.", Merge.BY_NAME, kinds=(COMPILED,)),
        "mpi": Key(BOOLEAN, "Add MPI's flags.", kinds=(COMPILED,)),
        "output": Key(_Output(), "The path under the build folder.", kinds=(COMPILED,)),
        "needs": Key(_References(), "Targets to build first; objects and shared libraries are linked too."),
        "requires": Key(REQUIRES, "What the machine must have; it passes on to the target's tests."),
        "skip": Key(REASON, "Do not build it, and skip its tests, for this reason."),
    },
    models.Recipe,
)

QUARANTINE = Record(
    {
        "match": Key(_Pattern(shapes.parse_regex), "A regular expression, searched for in ids."),
        "reason": Key(FILLED, "Why."),
        "platform": Key(PLATFORM_LIST, "Only on this platform."),
        "arch": Key(WORDS, "Only on these architectures."),
    },
    models.Quarantine,
    required=("match", "reason"),
)


def _format_version(text: str) -> int:
    if text != "1":
        raise ValueError("1, the only version of the format that this hitrun reads")
    return 1


FORMAT_VERSION = Key(Scalar(_format_version, {"const": 1}), "The version of the format: 1.")
_SHARED_KEYS = {
    "version": FORMAT_VERSION,
    "description": Key(TEXT, "What the file is for."),
    "defaults": Key(TEST, "Keys for every test."),
    "build_defaults": Key(TARGET, "Keys for every target."),
}
SPEC = Record(
    {**_SHARED_KEYS, "build": Key(Named(TARGET), "Targets, by name."), "tests": Key(ListOf(TEST), "The tests.")}
)
SUITE = Record(
    {
        **_SHARED_KEYS,
        "fallback_sim": Key(FILLED, "The machine to simulate where there is no GPU driver, outside CI."),
        "quarantine": Key(ListOf(QUARANTINE), "Tests to skip, each with its reason."),
    }
)
