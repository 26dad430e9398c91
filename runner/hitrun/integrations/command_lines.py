"""Options as words again: for the parts of a run that CTest or Slurm starts, and for the line that repeats a case."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable

from hitrun.files import shown
from hitrun.model.options import DEFAULT_OUT, Options, SelectionOptions
from hitrun.spec.models import ALL_GPUS


def each(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _valued(values: dict[str, object], defaults: dict[str, object]) -> list[str]:
    words = []
    for flag, value in values.items():
        if value != defaults.get(flag, ""):
            words += [flag, str(value)]
    return words


def _switches(switches: dict[str, bool]) -> list[str]:
    return [flag for flag, is_set in switches.items() if is_set]


def _conditions(options: Options) -> list[str]:
    """The options that decide how a case runs."""
    timeout = options.cases.timeout
    values: dict[str, object] = {
        "--platform": options.machine.platform,
        "--sim": options.machine.sim,
        "--arch": ",".join(options.machine.arch),
        "--timeout": f"{timeout:f}".rstrip("0").rstrip(".") if timeout else "",
        "--wrap": shlex.join(options.execution.wrap),
        "--build-dir": options.build.build_dir,
        "--sanitize": options.execution.sanitize,
        "--ctest-config": options.execution.ctest_config,
    }
    return [*_valued(values, {"--platform": "auto"}), *each("--inherit-env", options.machine.inherit_env)]


def for_ctest_folder(options: SelectionOptions, folder: str) -> list[str]:
    if not options.ctest:
        return []
    gpus = "all" if options.gpus_per_test == ALL_GPUS else options.gpus_per_test
    return ["--ctest", folder, *_valued({"--gpus-per-test": gpus}, {"--gpus-per-test": None})]


def for_part(options: Options, command: str, *words: str) -> list[str]:
    execution, selection = options.execution, options.selection
    counts: dict[str, object] = {
        "-j": execution.jobs,
        "--slots-per-gpu": execution.slots_per_gpu,
        "--repeat": options.cases.repeat,
        "--min-devices": options.machine.min_devices,
        "--retries": options.cases.retries,
    }
    switches = {
        "--fail-fast": execution.fail_fast,
        "--fail-on-skip": execution.fail_on_skip,
        "--verbose": execution.verbose,
        "--batch": execution.batch,
    }
    return [
        *(sys.executable, "-m", "hitrun", command, "--part"),
        *_conditions(options),
        *_valued(counts, {"-j": 0, "--slots-per-gpu": 1, "--repeat": 1, "--min-devices": 0, "--retries": None}),
        *_switches(switches),
        *each("-k", selection.patterns),
        *each("--tag", selection.tags),
        *each("--skip-tag", selection.skip_tags),
        *words,
    ]


def for_rerun(options: Options, path: str | None, case_id: str) -> str:
    """Without a path, the case is one of `--ctest`."""
    source = [shown(path)] if path else for_ctest_folder(options.selection, options.selection.ctest)
    words = ["hitrun", *source, "--only", case_id, *_conditions(options)]
    if not options.output.part:
        words += _switches({"--no-build": options.build.no_build})
        words += _valued({"--out": options.output.out}, {"--out": DEFAULT_OUT})
    words += _switches({"--fail-on-skip": options.execution.fail_on_skip})
    return shlex.join(words)
