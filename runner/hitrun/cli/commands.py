"""The commands: the help and the own options of each, and the code that carries it out."""

# A command imports only its own part, so that `hitrun list` does not load the executor.
# ruff: noqa: PLC0415

from typing import Annotated

from msgspec import Struct

from hitrun.errors import EXIT_PASSED
from hitrun.model.options import Form, Option, Options
from hitrun.report.terminal import Terminal

# The summary and the examples of each command that the help lists.
COMMANDS = {
    "run": (
        "build and run specs (the default command)",
        "hitrun specs/\nhitrun specs/ --sim mi300x:8 -k peer\nhitrun specs/ --last-failed --verbose\n"
        "hitrun --fast ctest --preset ci -j8",
    ),
    "list": ("list tests; needs no GPU and no compiler", "hitrun list specs/ --platform nvidia --json"),
    "check": ("validate specs for both platforms, and run nothing", "hitrun check specs/"),
    "build": ("build only", "hitrun build specs/ --platform amd --arch gfx90a"),
    "init": ("write a first suite", "hitrun init specs && hitrun specs"),
    "migrate": (
        "write specs for HIT's directives",
        "hitrun migrate tests/src --to specs/src\n"
        "hitrun migrate tests/unit --to specs/unit --label unit_tests -I tests/src",
    ),
    "devices": (
        "show devices, masks and the peer-to-peer matrix",
        "hitrun devices --attributes\nhitrun devices --capture node.yaml",
    ),
    "diagnose": (
        "check the devices, and say which are bad; PATHs add specs to the shipped ones",
        "hitrun diagnose\nhitrun diagnose --quick node.yaml\n"
        "hitrun diagnose --burn 10m --arch gfx942 --slurm-nodes 'gpu[01-16]' --gpus 8",
    ),
    "snapshot": ("print a spec that pins this machine's devices", "hitrun snapshot > node.yaml && hitrun node.yaml"),
    "merge": (
        "make one report from shards, or from a killed run",
        "hitrun merge shard-1 shard-2 --out all\nhitrun merge hitrun-out",
    ),
    "history": (
        "show flaky, failing and slower tests, drifting metrics, and failures by device",
        "hitrun history nightly.db -k peer\nhitrun history nightly.db --add old/*/results.json\n"
        "hitrun history nightly.db --keep 365",
    ),
    "schema": ("print the JSON Schema of a spec", "hitrun schema > spec.schema.json"),
}
NAMES = (*COMMANDS, "ctest")  # The last serves hitrun_discover_tests.

_DEVICES, _HISTORY, _MIGRATE, _CTEST = ("devices",), ("history",), ("migrate",), ("ctest",)


class OwnOptions(Struct, frozen=True):
    """Those that belong to a command, and not to a run."""

    json: Annotated[bool, Option("--json", "print JSON", commands=("list", "devices", "history"))] = False
    cases: Annotated[
        bool,
        Option(
            "--cases",
            "list the cases on this machine, and build the programs that have to be asked",
            commands=("list",),
        ),
    ] = False
    attributes: Annotated[bool, Option("-a --attributes", "show every attribute too", commands=_DEVICES)] = False
    health: Annotated[bool, Option("--health", "show each device's health readings too", commands=_DEVICES)] = False
    capture: Annotated[
        str, Option("--capture FILE", "write a machine file that --sim replays", Form.ANY_TEXT, _DEVICES)
    ] = ""
    folders: Annotated[
        tuple[str, ...], Option("DIR", "output folders", Form.ANY_TEXT, ("merge",), takes_several=True, required=True)
    ] = ()
    suite: Annotated[bool, Option("--suite", "the schema of hitrun.yaml instead", commands=("schema",))] = False
    folder: Annotated[str, Option("DIR", "where to write the suite", Form.ANY_TEXT, ("init",))] = "specs"

    file: Annotated[str, Option("FILE", "what --history wrote", commands=_HISTORY, required=True)] = ""
    add: Annotated[
        tuple[str, ...],
        Option(
            "--add PATH",
            "take in these output folders or results.json files",
            Form.ANY_TEXT,
            _HISTORY,
            repeats=True,
            takes_several=True,
        ),
    ] = ()
    keep: Annotated[
        int,
        Option("--keep N", "keep the last N runs, and the older ones that comparisons need", Form.COUNT, _HISTORY),
    ] = 0
    reset_metrics: Annotated[
        bool, Option("--reset-metrics", "let `within` start afresh for the cases that -k chooses", commands=_HISTORY)
    ] = False

    source: Annotated[
        str, Option("SRC", "the folder to search for directives", Form.ANY_TEXT, _MIGRATE, required=True)
    ] = ""
    to: Annotated[str, Option("--to DIR", "where to write the specs", commands=_MIGRATE, required=True)] = ""
    label: Annotated[
        str, Option("--label LABEL", "the start of test names and build paths", Form.ANY_TEXT, _MIGRATE)
    ] = "directed_tests"
    include_dirs: Annotated[
        tuple[str, ...], Option("-I DIR", "an include folder besides SRC", Form.ANY_TEXT, _MIGRATE, repeats=True)
    ] = ()
    force: Annotated[bool, Option("--force", "overwrite specs that exist", commands=_MIGRATE)] = False

    step: Annotated[
        str, Option("--step STEP", "", commands=_CTEST, choices=("discover", "set-up", "merge"), required=True)
    ] = ""
    script: Annotated[str, Option("--script FILE", "", commands=_CTEST)] = "hitrun-tests.cmake"
    bare_names: Annotated[bool, Option("--bare-names", "", commands=_CTEST)] = False
    resource_file: Annotated[str, Option("--resource-file FILE", "", Form.ANY_TEXT, _CTEST)] = ""


def carry_out(command: str, options: Options, own: OwnOptions, terminal: Terminal) -> int:
    """Returns the exit code. The imports are plain ones, so that the type and layer checks see each call."""
    match command:
        case "run":
            from hitrun.commands.run import run

            return run(options, terminal)
        case "diagnose":
            from hitrun.commands.diagnose import diagnose

            return diagnose(options, terminal)
        case "build":
            from hitrun.commands.build import build

            return build(options, terminal)
        case "list":
            from hitrun.commands.listing import list_tests

            return list_tests(options, terminal, as_json=own.json, cases=own.cases)
        case "check":
            from hitrun.commands.check import check

            return check(options, terminal)
        case "merge":
            from hitrun.commands.merge import merge

            return merge(own.folders, options.output, terminal)
        case "history":
            from hitrun.commands.history import HistoryOptions, history

            patterns = options.selection.patterns
            return history(HistoryOptions(own.file, patterns, own.add, own.keep, own.reset_metrics, own.json), terminal)
        case "init":
            from hitrun.commands.init import init

            return init(own.folder, terminal)
        case "ctest":
            from hitrun.commands import ctest

            if own.step == "discover":
                return ctest.discover(options, own.script, bare_names=own.bare_names, resource_file=own.resource_file)
            if own.step == "set-up":
                return ctest.set_up(options, terminal, bare_names=own.bare_names)
            return ctest.merge_parts(options, terminal)
        case "devices":
            from hitrun.commands.hardware import devices

            devices(
                options,
                terminal,
                as_json=own.json,
                attributes=own.attributes,
                capture_to=own.capture,
                health=own.health,
            )
        case "snapshot":
            from hitrun.commands.hardware import snapshot

            terminal.say(snapshot(options).rstrip())
        case "schema":
            from hitrun.spec.schema import json_schema

            terminal.say_json(json_schema(suite_file=own.suite))
        case "migrate":
            from hitrun.migrate.suite import migrate

            terminal.say(migrate(own.source, own.to, own.label, own.include_dirs, force=own.force))
        case _:
            raise NotImplementedError(command)
    return EXIT_PASSED
