"""The words that every report shares."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping

from hitrun.errors import EXIT_FAILED, EXIT_PASSED
from hitrun.judge.seen import ASSERTION
from hitrun.model.ids import PYTEST
from hitrun.model.results import CaseResult, Report, RunInfo, UsedDevice
from hitrun.words import counted, joined

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|\r(?!\n)")


def readable(text: str) -> str:
    """Without colour codes, and with whatever XML or a terminal cannot take spelt out."""
    if text.replace("\n", "").isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _ESCAPE_SEQUENCE.sub("", text))


def with_plain_newlines(output: str) -> str:
    """Each state of a progress bar gets its own line, where `readable` would spell out the carriage returns."""
    return output.replace("\r\n", "\n").replace("\r", "\n")


def verdict(report: Report) -> str:
    """The status whose colour the whole run has."""
    return {EXIT_PASSED: "passed", EXIT_FAILED: "failed"}.get(report.exit_code, "skipped")


def tally(summary: Mapping[str, int]) -> str:
    parts = (counted(n, status) if status == "error" else f"{n} {status}" for status, n in summary.items() if n)
    return ", ".join(parts) or "no cases"


def simulation_note(machine: str) -> str:
    return f"SIMULATED machine {machine}, no GPU was used" if machine else ""


def facts(run: RunInfo) -> dict[str, str]:
    inventories = [host.inventory for host in run.hosts if host.inventory]
    known = {
        "platform": run.platform_label,
        "simulated": simulation_note(run.simulated),
        "host": joined(host.name for host in run.hosts),
        "devices": joined(inventory.summary() for inventory in inventories),
        "runtime": joined(inventory.runtime_name for inventory in inventories),
        "compiler": joined(host.compiler for host in run.hosts),
        "shard": f"{run.shard.index}/{run.shard.count}" if run.shard else "",
        "ending": run.ending,
        "notes": joined(run.notes),
    }
    return {name: value for name, value in known.items() if value}


def from_first_error(compiler_output: str, count: int) -> list[str]:
    """Warnings may fill many screens before it."""
    lines = compiler_output.splitlines()
    first = next((index for index, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return lines[max(0, first - 2) :][:count]


def assertion_and_end(output: str, count: int) -> list[str]:
    """The last lines, and as many from the first failed assertion on, since many cases may pass behind a failure."""
    lines = output.splitlines()
    end = max(0, len(lines) - count)
    first = next((index for index, line in enumerate(lines[:end]) if re.search(ASSERTION, line)), end)
    if first + count >= end:
        return lines[first:]
    return [*lines[first : first + count], "[...]", *lines[end:]]


def measured(case: CaseResult) -> list[str]:
    return [f"{name} = {metric.value:.12g} {metric.unit}".rstrip() for name, metric in case.metrics.items()]


def gpu_memory(case: CaseResult) -> str:
    if case.gpu_memory >= 1 << 30:
        return f"{case.gpu_memory / 2**30:.1f} GiB"
    return f"{math.ceil(case.gpu_memory / 2**20)} MiB" if case.gpu_memory else ""


def _device(device: UsedDevice) -> str:
    return f"{device.ordinal} ({', '.join(filter(None, (device.pci, device.uuid)))})"


def _devices(case: CaseResult) -> str:
    return ", ".join(map(_device, case.devices) if case.devices else map(str, case.held))


def _health(case: CaseResult) -> str:
    return joined(f"{device.pci}: {symptom}" for device in case.devices for symptom in device.health)


def _earlier_tries(case: CaseResult) -> str:
    """Those that had other devices, or other news of them."""
    other = [each for each in case.tries if each.devices and each.devices != case.devices]
    return joined(joined([f"failed on {_devices(each)}", _health(each)]) for each in other)


def _to_paste(case: CaseResult) -> str:
    """The brackets leave the user's shell in its folder, from where the rerun line works."""
    settings = [f"{name}={shlex.quote(value)}" for name, value in case.environment.items()]
    command = " ".join([*settings, *map(shlex.quote, case.command)])
    return f"(cd {shlex.quote(case.folder)} && {command})" if case.folder else command


def circumstances(case: CaseResult) -> dict[str, str]:
    """What it takes to understand a failure, and to repeat it."""
    known = {
        "spec": "" if case.test_id == PYTEST else case.location,
        "source": case.source,
        "host": case.host,
        "devices": _devices(case),
        "memory": f"{gpu_memory(case)} on the GPU" if case.gpu_memory else "",
        "beside": ", ".join(case.beside),
        "health": _health(case),
        "earlier": _earlier_tries(case),
        "folder": case.folder,
        "command" if case.command else "set": _to_paste(case),
        "note": joined(case.warnings),
        "log": case.log,
        "rerun": case.rerun,
    }
    return {name: value for name, value in known.items() if value}
