"""Options as words again: for the parts of a run that CTest or Slurm starts, and for the line that repeats a case.

Each line gets every option but those whose declaration says `not_for`. Keyword arguments give a field, by its name, a
value of the line's own.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from hitrun.files import shown
from hitrun.kinds import Kind
from hitrun.machine.machine import Devices
from hitrun.model.options import AUTO_SLOTS, DECLARED, Declared, Form, NotFor, Options, values_of
from hitrun.model.results import CaseResult, Host
from hitrun.model.secrets import Secrets
from hitrun.platforms.inventory import Device, Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import CUDA, HIP, ROCR
from hitrun.process.spawn import python_calling
from hitrun.spec.models import ALL_GPUS

_FIELDS = {field.name: field for field in DECLARED}


def _texts(form: Form, value: Any) -> list[str]:
    """One for each use of the flag."""
    match form:
        case Form.COMMAS:
            return [",".join(value)]
        case Form.WORDS:
            return [shlex.join(value)]
        case Form.SHARD:
            return ["/".join(map(str, value))]
        case Form.TIME:
            return [f"{value:f}".rstrip("0").rstrip(".")]
        case Form.GPUS if value == ALL_GPUS:
            return ["all"]
        case Form.SLOTS if value == AUTO_SLOTS:
            return ["auto"]
    return list(value) if isinstance(value, tuple) else [str(value)]


def _words_of_field(field: Declared, value: Any) -> list[str]:
    option = field.spellings[0]
    if value == field.default:
        return []
    if not option.flags:
        return _texts(option.form, value)
    flag = option.flags[-1]
    if isinstance(value, bool):
        return [flag]
    words = []
    for text in _texts(option.form, value):
        words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words


def words_of(values: Mapping[str, Any]) -> list[str]:
    """`values` are by the field's name. A default needs no word."""
    return [word for name, value in values.items() for word in _words_of_field(_FIELDS[name], value)]


def _values_for(line: NotFor, options: Options) -> dict[str, Any]:
    return {name: value for name, value in values_of(options).items() if not line & _FIELDS[name].spellings[0].not_for}


def _hitrun(*command: str) -> list[str]:
    return [*python_calling("hitrun.__main__", "console"), *command]


def for_step(options: Options, *command: str) -> list[str]:
    """For a step of CTest's run that sees the run as a whole, and so gets every option."""
    return [*_hitrun(*command), *words_of(values_of(options) | {"part": True})]


def for_part(options: Options, command: str, **own: object) -> list[str]:
    """The whole run has built everything by the time that a part starts."""
    return [*_hitrun(command), *words_of(_values_for(NotFor.PARTS, options) | {"part": True, "no_build": True} | own)]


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
    unset = [word for name in others for word in ("-u", name)]
    return [
        *(["env", *unset] if others else []),
        *(f"{name}={value}" for name, value in variables.items()),
    ]


def _rerun_words(
    options: Options, path: str | None, result: CaseResult, label: str, inventory: Inventory | None, **own: object
) -> list[str]:
    devices = inventory.devices if inventory else ()
    pinned = result.held if len(result.held) < len(devices) else ()
    values = _values_for(NotFor.RERUN, options)
    of_tool = {name: values.pop(name) for name in ("ctest", "pytest", "gpus_per_test")}
    source = {"paths": (shown(path),)} if path else of_tool
    values |= {
        "build_dir": options.build.build_dir or shown(options.build.folder(label)),
        "no_build": options.build.no_build and not options.output.part,
        "pin_devices": tuple(_device_name(devices, ordinal) for ordinal in pinned),
        "history": options.output.history if result.metrics else "",  # A metric may have `within`.
        "until_fail": options.cases.repeat > 1,
    }
    out = options.output.out
    if not (options.selection.only and os.path.basename(out) == "rerun"):  # Otherwise this run is a rerun already.
        out = os.path.join(out, "rerun")
    only = result.test_id if result.kind is Kind.NOT_BUILT else result.base_id  # A stand-in's id goes with its fault.
    values = {**source, "only": (only,), **values, **own, "out": out}
    for name, value in values.items():
        if value and _FIELDS[name].spellings[0].form is Form.WORDS:
            values[name] = Secrets().hide_in_command(value)
    return ["hitrun", *words_of(values)]


def _quoted(word: str) -> str:
    """For any POSIX shell, and with no control character, which would not survive a terminal or a report."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = "".join(
        each if each.isprintable() and each != "\\" else "".join(f"\\0{byte:03o}" for byte in os.fsencode(each))
        for each in word
    )
    return f'"$(printf %b {shlex.quote(escaped)})"'


def for_rerun(options: Options, path: str | None, result: CaseResult, label: str, devices: Devices | None) -> str:
    """Without a path, the case is one of `--ctest` or `hitrun pytest`. `label` is the backend's."""
    words = _rerun_words(options, path, result, label, devices.inventory if devices else None)
    return " ".join(map(_quoted, [*(_same_mask(devices.space) if devices else ()), *words]))


def rerun_on_slurm(options: Options, path: str | None, result: CaseResult, label: str, host: Host) -> str:
    """As `for_rerun`, for a case that a job ran on this host. It has no mask, since Slurm chooses that."""
    slurm = {"slurm_nodes": host.name, "sbatch": options.slurm.sbatch}
    return " ".join(map(_quoted, _rerun_words(options, path, result, label, host.inventory, **slurm)))
