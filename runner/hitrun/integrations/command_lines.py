"""Options as words again: for the parts of a run that CTest or Slurm starts, and for the line that repeats a case."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterable, Sequence

from msgspec import structs

from hitrun.files import shown
from hitrun.machine.machine import Devices
from hitrun.model.options import Options, SelectionOptions
from hitrun.model.results import CaseResult
from hitrun.platforms.inventory import Device
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import CUDA, HIP, ROCR
from hitrun.process.spawn import python_calling
from hitrun.spec.models import ALL_GPUS

_SBATCH_OPTIONS = ("--partition=", "--gpus=", "--time=")  # Those that hitrun has too.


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


def _seconds(value: float | None) -> str:
    return f"{value:f}".rstrip("0").rstrip(".") if value else ""


def _conditions(options: Options) -> list[str]:
    """The options that decide how a case runs."""
    values: dict[str, object] = {
        "--platform": options.machine.platform,
        "--sim": options.machine.sim,
        "--arch": ",".join(options.machine.arch),
        "--timeout": _seconds(options.cases.timeout),
        "--burn": _seconds(options.cases.burn),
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
        "--history": options.output.history,
    }
    switches = {
        "--fail-fast": execution.fail_fast,
        "--fail-on-skip": execution.fail_on_skip,
        "--fail-on-flaky": options.output.fail_on_flaky,
        "--verbose": execution.verbose,
        "--batch": execution.batch,
        "--no-cross-check": not execution.cross_check,
    }
    return [
        *python_calling("hitrun.__main__", "console"),
        *(command, "--part"),
        *_conditions(options),
        *_valued(counts, {"-j": 0, "--slots-per-gpu": 1, "--repeat": 1, "--min-devices": 0, "--retries": None}),
        *_switches(switches),
        *each("--pin-devices", execution.pin_devices),
        *each("-k", selection.patterns),
        *each("--tag", selection.tags),
        *each("--skip-tag", selection.skip_tags),
        *words,
    ]


def _device_name(devices: Sequence[Device], ordinal: int) -> str:
    """The partitions of a card share an address, and some cards a UUID."""
    for names in ([device.pci for device in devices], [device.uuid for device in devices]):
        if names.count(names[ordinal]) == 1:
            return names[ordinal]
    return str(ordinal)


def _same_mask(space: DeviceSpace) -> list[str]:
    """Ids and masks count the run's devices, so it must have the same, in a shell with its mask or without."""
    if not (space.names and (variables := space.showing())):
        return []
    others = [name for name in (ROCR, HIP, CUDA) if name in os.environ and name not in variables]
    return [
        *(["env", *each("-u", others)] if others else []),
        *(f"{name}={value}" for name, value in variables.items()),
    ]


def _own_folder(options: Options) -> list[str]:
    return ["--out", os.path.join(options.output.out, "rerun")]


def for_rerun(options: Options, path: str | None, result: CaseResult, label: str, devices: Devices | None) -> str:
    """Without a path, the case is one of `--ctest`. `label` is the backend's."""
    source = [shown(path)] if path else for_ctest_folder(options.selection, options.selection.ctest)
    build = structs.replace(options.build, build_dir=options.build.build_dir or shown(options.build.folder(label)))
    words = ["hitrun", *source, "--only", result.base_id, *_conditions(structs.replace(options, build=build))]
    if devices and 0 < len(result.held) < len(devices.inventory.devices):
        words += ["--pin-devices", ",".join(_device_name(devices.inventory.devices, each) for each in result.held)]
    counts: dict[str, object] = {"--slots-per-gpu": options.execution.slots_per_gpu, "--retries": options.cases.retries}
    words += _valued(counts, {"--slots-per-gpu": 1, "--retries": None})
    if result.metrics:  # One of them may have `within`.
        words += _valued({"--history": options.output.history}, {})
    has_no_build = options.build.no_build and not options.output.part
    words += _switches({"--no-build": has_no_build, "--fail-on-skip": options.execution.fail_on_skip})
    return shlex.join([*(_same_mask(devices.space) if devices else ()), *words, *_own_folder(options)])


def rerun_on_slurm(line: str, options: Options, node: str) -> str:
    """From the line that a job wrote. Its mask was Slurm's choice, and its output folder its own."""
    words = shlex.split(line)
    words = [*words[words.index("hitrun") : -2], *_switches({"--no-build": options.build.no_build})]
    if "--history" in words:  # The job had a copy.
        words[words.index("--history") + 1] = options.output.history
    words += ["--slurm-nodes", node]
    for is_own, group in itertools.groupby(options.slurm.sbatch, lambda word: word.startswith(_SBATCH_OPTIONS)):
        some = list(group)
        words += some if is_own else ["--sbatch", shlex.join(some)]
    return shlex.join([*words, *_own_folder(options)])
