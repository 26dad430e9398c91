"""The keys of a spec and of `hitrun.yaml`, each with its shape, meaning, merge rule and the kinds of item that take it.

Validation, merging and the schema all read this. The keys of `expect` are in expectations.py.
"""

from __future__ import annotations

from typing import Any

from hitrun.platforms import catalogue
from hitrun.spec import expressions, matchers, models, shapes, values
from hitrun.spec.expectations import EXIT_CODE, EXPECT
from hitrun.spec.shapes import (
    BOOLEAN,
    CALL,
    COMMAND,
    COMPILED,
    COUNT,
    CTEST,
    FILLED,
    PATH,
    PATHS,
    RUN,
    TEXT,
    WORDS,
    Choice,
    Item,
    Key,
    ListOf,
    Merge,
    Named,
    Record,
    Scalar,
    whole_number,
)

REASON = values.Reason()
NAME = Scalar(values.parse_one_line)
PLATFORM_LIST = ListOf(Choice(*catalogue.PLATFORMS))
attribute_name = matchers.attribute_name
p2p_name = matchers.p2p_name

REQUIRES = Record(
    {
        "platform": Key(PLATFORM_LIST, "Only on this platform."),
        "devices": Key(COUNT, "At least this many devices."),
        "arch": Key(values.Architectures(), "Only on these architectures, such as gfx942, sm_90 or gfx9*."),
        "runtime": Key(matchers.VERSION, 'Only with this version of the runtime, such as ">=6.0".'),
        "attributes": Key(matchers.ATTRIBUTES, "Only on devices whose attributes match.", Merge.BY_NAME),
        "properties": Key(values.RequiredProperties(), "Only on devices whose properties match.", Merge.BY_NAME),
        "hardware": Key(BOOLEAN, "Not on the simulator."),
        "programs": Key(values.ProgramNames(), "Only where these commands are on PATH."),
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

MATRIX = values.Data(typed=False)
EACH = Choice(*expressions.EACH_NAMES)

_SPLIT_AS = ("catch2", "doctest", "gtest")
_TEST_KEYS = {
    "name": Key(NAME, "The test's name; its id is SPEC::NAME.", devices=False),
    "description": Key(TEXT, "For readers of the spec.", devices=False),
    "tags": Key(WORDS, "Words to select it by; labels in CTest.", Merge.APPEND, devices=False),
    "run": Key(values.Program(), "A target's name, a path or a command on PATH, and its arguments."),
    "call": Key(FILLED, "One C++ call of the HIP API.", devices=False),
    "setup": Key(
        TEXT, "C++ statements before the call; a failed CHECK(...) fails the case.", kinds=(CALL,), devices=False
    ),
    "matrix": Key(MATRIX, "Name to values, for every combination, or a list of rows.", Merge.REPLACE, devices=False),
    "each": Key(EACH, "One case for each device, ordered pair or adjacent pair.", devices=False),
    "mask": Key(values.Mask(), "The platform's own visibility mask, or {hip, rocr, cuda} to set each.", Merge.REPLACE),
    "gpus": Key(
        Scalar(values.parse_gpus),
        "How many devices the program holds and sees, or all. Default 1, or all with a mask or ctest.",
        kinds=(RUN, CTEST),
    ),
    "exclusive": Key(BOOLEAN, "No other test shares its devices.", kinds=(RUN, CTEST)),
    "gpu_memory": Key(
        Scalar(shapes.parse_size), "How much of each GPU to set aside for it, such as 40GiB.", kinds=(RUN, CTEST)
    ),
    "wrap": Key(values.Program("wrap"), "A command to start the program through.", kinds=(RUN, CALL, CTEST)),
    "batch": Key(BOOLEAN, "Whether the cases of a program may share a process.", kinds=(RUN, CTEST)),
    "ctest": Key(PATH, "A CTest folder, each of whose tests is a case.", devices=False),
    "fixtures": Key(
        values.References(), "The fixtures that it needs, as NAME or SPEC::NAME.", Merge.APPEND, devices=False
    ),
    "lock": Key(ListOf(FILLED), "Tests that share a lock never overlap."),
    "ranks": Key(Scalar(whole_number(1)), "Start the program this many times with the MPI launcher.", kinds=(RUN,)),
    "env": Key(values.Environment(), "Variables to set; null unsets.", Merge.BY_NAME, tools=True),
    "inherit_env": Key(WORDS, "More names or globs to pass through, or all."),
    "cwd": Key(PATH, "The folder to run in. Default: a fresh, empty one.", kinds=(RUN, CALL)),
    "stdin": Key(PATH, "A file to give the program as its input.", kinds=(RUN,)),
    "needs": Key(values.References(), "Other targets that it uses, as NAME or SPEC::NAME.", devices=False),
    "requires": Key(REQUIRES, "What the machine must have, or the test is skipped."),
    "skip": Key(REASON, "Skip it, for this reason."),
    "xfail": Key(REASON, "It is expected to fail, for this reason."),
    "skip_on": Key(SKIP_ON, "How the program says that it skipped.", kinds=(RUN, CALL)),
    "timeout": Key(shapes.DURATION, "Such as 90, 90s or 5m. Default 5m."),
    "retries": Key(Scalar(whole_number(0, 1000)), "Further tries after a failure."),
    "framework": Key(
        Choice(*_SPLIT_AS, "pytest"), "Give each case of the program its own result.", kinds=(RUN,), devices=False
    ),
    "report": Key(Choice("attributes"), "Put every attribute of the visible devices in the case's output."),
    "expect": Key(EXPECT, "What must hold."),
}
_TEST_KEYS["cases"] = Key(
    values.case_rules(_TEST_KEYS | {"framework": Key(Choice(*_SPLIT_AS), "The framework behind a CTest test.")}),
    "Rules for the cases of a program or CTest folder.",
    Merge.APPEND,
    kinds=(RUN, CTEST),
    tools=True,
)


def make_body(matrix: object = None, **keys: Any) -> models.Body:
    if "ctest" in keys:  # Its defaults are CTest's.
        keys = {"timeout": models.NO_TIMEOUT, **keys, "inherit_env": ("all",)}
        if "each" not in keys:
            keys.setdefault("gpus", models.ALL_GPUS)
    if keys.get("framework") == "pytest" and (run := keys.get("run")):  # Its paths start from the spec.
        keys = {"cwd": shapes.InputPath(run.folder, run.place), "skip_on": models.SkipOn(()), **keys}
    return models.Body(**keys)


TEST = Item(_TEST_KEYS, make_body)

FIXTURE = Record(
    {
        "description": Key(TEXT, "For readers of the spec."),
        "setup": Key(values.Program("setup"), "A command that runs before the first test."),
        "service": Key(values.Program("service"), "A command that stays up until after the last test."),
        "ready": Key(shapes.REGEX, "The service is ready once this regular expression is found in its output."),
        "teardown": Key(values.Program("teardown"), "A command that runs after the last test, whatever happened."),
        "timeout": Key(shapes.DURATION, "For each command, and for the service to get ready. Default 5m."),
        "gpus": Key(
            Scalar(values.parse_gpus),
            "How many devices its commands see, or all. It holds them until its teardown has ended. Default 0.",
            devices=False,
        ),
        **{name: _TEST_KEYS[name] for name in ("env", "inherit_env", "needs")},
    }
)

TARGET = Record(
    {
        "description": Key(TEXT, "For readers of the spec."),
        "sources": Key(PATHS, "Files to compile and link.", kinds=(COMPILED,)),
        "template": Key(
            values.Template(shapes.parse_filled),
            "A Jinja2 template, beside the spec or among hitrun's own.",
            kinds=(COMPILED,),
        ),
        "vars": Key(Named(values.Data(typed=True), keeps_null=True), "The template's variables.", kinds=(COMPILED,)),
        "command": Key(values.Command(shapes.parse_filled), "A shell command, run in the build folder."),
        "inputs": Key(PATHS, "Files that the command reads."),
        "outputs": Key(values.Outputs(), "Files that the command writes; `run` starts the first.", kinds=(COMMAND,)),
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
        "defines": Key(
            values.Defines(), "Macros, as NAME=VALUE words or as a mapping.", Merge.BY_NAME, kinds=(COMPILED,)
        ),
        "mpi": Key(BOOLEAN, "Add MPI's flags.", kinds=(COMPILED,)),
        "output": Key(values.Output(), "The path under the build folder.", kinds=(COMPILED,)),
        "needs": Key(values.References(), "Targets to build first; objects and shared libraries are linked too."),
        "requires": Key(REQUIRES, "What the machine must have; it passes on to the target's tests."),
        "skip": Key(REASON, "Do not build it, and skip its tests, for this reason."),
    },
    models.Recipe,
)

QUARANTINE = Record(
    {
        "match": Key(values.IdPattern(shapes.parse_regex), "A regular expression, searched for in ids."),
        "reason": Key(FILLED, "Why."),
        "platform": Key(PLATFORM_LIST, "Only on this platform."),
        "arch": Key(values.Architectures(), "Only on these architectures."),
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
    {
        **_SHARED_KEYS,
        "fixtures": Key(Named(FIXTURE), "Fixtures, by name."),
        "build": Key(Named(TARGET), "Targets, by name."),
        "tests": Key(ListOf(TEST), "The tests."),
    }
)
SUITE = Record(
    {
        **_SHARED_KEYS,
        "fallback_sim": Key(FILLED, "The machine to simulate where there is no GPU driver, outside CI."),
        "quarantine": Key(ListOf(QUARANTINE), "Tests to skip, each with its reason."),
    }
)
