"""From parsed words to a command. Each imports its own part, so that the others cost it no time."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from hitrun.errors import EXIT_PASSED, UsageError
from hitrun.model import options as groups
from hitrun.model.options import Options
from hitrun.report.terminal import Terminal

Group = TypeVar("Group", bound=Struct)


def _group(kind: type[Group], given: Namespace) -> Group:
    values = {name: getattr(given, name, None) for name in kind.__struct_fields__}
    frozen = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    return kind(**{name: value for name, value in frozen.items() if value is not None})


def _take_ctest_folder(given: Namespace) -> None:
    folders = given.ctest_folders or []
    if len(folders) > 1:
        raise UsageError("give --ctest once; for several folders write a spec with a `ctest` test for each")
    if not folders and not given.paths and "quick" not in given:  # `diagnose` has specs of its own.
        raise UsageError("the following arguments are required: PATH, or --ctest DIR")
    if not folders and given.gpus_per_test is not None:
        raise UsageError("--gpus-per-test needs --ctest; in a spec, write `gpus`")
    given.ctest = folders[0] if folders else ""


def _refuse_junit_over_own_files(output: groups.OutputOptions) -> None:
    from hitrun.report.files import PAGE
    from hitrun.store.journal import JOURNAL
    from hitrun.store.results_file import RESULTS

    folder, name = os.path.split(output.junit)
    if name in (RESULTS, PAGE, JOURNAL) and os.path.realpath(folder) == os.path.realpath(output.out):
        raise UsageError(f"--junit {output.junit} is another of hitrun's files; choose another name")


def options_from(given: Namespace) -> Options:
    if "ctest_folders" in given:
        _take_ctest_folder(given)
    options = Options(
        _group(groups.MachineOptions, given),
        _group(groups.BuildOptions, given),
        _group(groups.SelectionOptions, given),
        _group(groups.CaseOptions, given),
        _group(groups.ExecutionOptions, given),
        _group(groups.OutputOptions, given),
        _group(groups.SlurmOptions, given),
    )
    if options.output.quiet and options.execution.verbose:
        raise UsageError("give only one of -q and -v")
    if options.output.junit:
        _refuse_junit_over_own_files(options.output)
    slurm = options.slurm
    if sum(map(bool, (slurm.slurm, slurm.slurm_nodes, options.selection.shard))) > 1:
        raise UsageError("give only one of --slurm, --slurm-nodes and --shard")
    if slurm.sbatch and not slurm.is_used:
        raise UsageError("--partition, --gpus, --time and --sbatch need --slurm or --slurm-nodes")
    if slurm.slurm and "quick" in given:
        raise UsageError("diagnose judges whole nodes, so give --slurm-nodes and not --slurm")
    if slurm.node_wait and not slurm.slurm_nodes:
        raise UsageError("--node-wait needs --slurm-nodes")
    return options


def _run(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.run import run

    return run(options, terminal)


def _diagnose(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.diagnose import diagnose

    return diagnose(options, terminal)


def _build(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.build import build

    return build(options, terminal)


def _list(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.listing import list_tests

    return list_tests(options, terminal, as_json=given.json, cases=given.cases)


def _check(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.check import check

    return check(options, terminal)


def _devices(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands import hardware

    hardware.devices(
        options,
        terminal,
        as_json=given.json,
        attributes=given.attributes,
        capture_to=given.capture,
        health=given.health,
    )
    return EXIT_PASSED


def _snapshot(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands import hardware

    terminal.say(hardware.snapshot(options).rstrip())
    return EXIT_PASSED


def _merge(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands.merge import merge

    return merge(given.folders, options.output, terminal)


def _history(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.commands.history import HistoryOptions, history

    return history(_group(HistoryOptions, given), terminal)


def _schema(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.spec.schema import json_schema

    terminal.say_json(json_schema(suite_file=given.suite))
    return EXIT_PASSED


def _init(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.commands.init import init

    return init(given.folder, terminal)


def _migrate(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.migrate.suite import migrate

    terminal.say(migrate(given.source, given.to, given.label, given.include_dirs, force=given.force))
    return EXIT_PASSED


def _ctest(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.commands import ctest

    if given.step == "discover":
        return ctest.discover(options, given.script, bare_names=given.bare_names, resource_file=given.resource_file)
    return ctest.set_up(options, terminal) if given.step == "set-up" else ctest.merge_parts(options, terminal)


BY_NAME: dict[str, Callable[[Namespace, Options, Terminal], int]] = {
    "run": _run,
    "list": _list,
    "check": _check,
    "build": _build,
    "init": _init,
    "migrate": _migrate,
    "devices": _devices,
    "diagnose": _diagnose,
    "snapshot": _snapshot,
    "merge": _merge,
    "history": _history,
    "schema": _schema,
    "ctest": _ctest,
}
