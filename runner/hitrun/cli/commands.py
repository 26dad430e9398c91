"""What each command does. Each imports its own part, so that the others cost it no time."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable

from hitrun.errors import EXIT_PASSED, UsageError
from hitrun.files import data_path, read_bytes, write_atomically
from hitrun.pipeline.options import Options
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.results.model import exit_code_for


def options_from(given: Namespace) -> Options:
    options = Options(
        **{
            name: value
            for name, value in vars(given).items()
            if name in Options.__struct_fields__ and value is not None
        }
    )
    if sum(map(bool, (options.slurm, options.slurm_nodes, options.shard))) > 1:
        raise UsageError("give only one of --slurm, --slurm-nodes and --shard")
    if options.sbatch and not (options.slurm or options.slurm_nodes):
        raise UsageError("--partition, --gpus, --time and --sbatch need --slurm or --slurm-nodes")
    return options


def _run(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline.run import run

    return run(options, terminal)


def _build(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import building, work

    options.seconds = work.read_timings(options.timings)
    return building.build(options, terminal)


def _list(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import survey, work

    options.seconds = work.read_timings(options.timings)
    tests = survey.listing(options)
    if given.json:
        terminal.say_json(tests)
    elif tests:
        terminal.say("\n".join(test["id"] + (f"  (skip: {test['skip']})" if test["skip"] else "") for test in tests))
    return EXIT_PASSED


def _check(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import survey

    specs, tests, warnings = survey.check(options)
    terminal.say(
        "\n".join(
            [*warnings, f"hitrun: {text.counted(specs, 'spec')} with {text.counted(tests, 'test')}, and no fault"]
        )
    )
    return EXIT_PASSED


def _devices(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import hardware

    hardware.devices(options, terminal, as_json=given.json, attributes=given.attributes, capture_to=given.capture)
    return EXIT_PASSED


def _snapshot(_given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import hardware

    terminal.say(hardware.snapshot(options).rstrip())
    return EXIT_PASSED


def _merge(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline.merge import merge

    return exit_code_for(merge(given.folders, options.out, options.junit, terminal).summary)


def _schema(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.spec.schema import json_schema

    terminal.say_json(json_schema(suite_file=given.suite))
    return EXIT_PASSED


def _init(given: Namespace, _options: Options, terminal: Terminal) -> int:
    import shlex

    starter = data_path("drivers", "starter")
    paths = {name: os.path.join(given.folder, name) for name in sorted(os.listdir(starter))}
    if taken := [path for path in paths.values() if os.path.lexists(path)]:
        raise UsageError(f"{', '.join(taken)} would be overwritten; name another folder")
    for name, path in paths.items():
        write_atomically(path, read_bytes(os.path.join(starter, name)))
    terminal.say(f"wrote {', '.join(paths.values())}\nRun it with: hitrun run {shlex.quote(given.folder)}")
    return EXIT_PASSED


def _migrate(given: Namespace, _options: Options, terminal: Terminal) -> int:
    from hitrun.migrate.suite import migrate

    terminal.say(migrate(given.source, given.to, given.label, given.include_dirs, force=given.force))
    return EXIT_PASSED


def _ctest(given: Namespace, options: Options, terminal: Terminal) -> int:
    from hitrun.pipeline import ctest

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
    "snapshot": _snapshot,
    "merge": _merge,
    "schema": _schema,
    "ctest": _ctest,
}
