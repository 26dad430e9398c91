"""Looking at the devices: `devices` and `snapshot`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from hitrun.errors import MachineError, UsageError
from hitrun.files import may_replace, write_atomically
from hitrun.machine import capture, display
from hitrun.machine.backend import choose_backend
from hitrun.machine.health import Inquiry
from hitrun.machine.machine import Machine, require_a_device
from hitrun.model.options import BuildOptions, Options
from hitrun.platforms import masks
from hitrun.platforms.health import Address, Health, LostCards
from hitrun.platforms.inventory import Inventory, attribute_report
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.report.text import readable, simulation_note
from hitrun.words import joined, not_own_file


@contextmanager
def _machine(options: Options) -> Iterator[Machine]:
    """It builds the probe in a folder of its own, so that looking at a machine leaves nothing behind."""
    backend, given = choose_backend(options.machine), options.build
    build_dir = given.folder(backend.label) if given.no_build else given.build_dir
    with tempfile.TemporaryDirectory(prefix="hitrun-") as out, Supervisor() as supervisor:
        build = BuildOptions(out, build_dir, given.no_build)
        with Machine(backend, options.machine, build, supervisor, lambda _event: None) as machine:
            yield machine


def _examine(machine: Machine, visible: Inventory, whole: Inventory) -> tuple[list[Health], LostCards]:
    backend, supervisor, addresses = machine.backend, machine.supervisor, list(map(Address.of, visible.devices))
    readings = Inquiry(backend, supervisor, "read", addresses, None)
    cards = Inquiry(backend, supervisor, "lost", list(map(Address.of, whole.devices)), None)
    for process in filter(None, (readings.process, cards.process)):
        supervisor.wait_for(process)
    return list(map(readings.health, addresses)), cards.lost()


def devices(
    options: Options, terminal: Terminal, *, as_json: bool, attributes: bool, capture_to: str, health: bool = False
) -> None:
    if capture_to and not may_replace(capture_to, capture.MACHINE_FILE_START):
        raise UsageError(not_own_file(capture_to, "give --capture another name"))
    with _machine(options) as machine:
        inherited = masks.to_inherit(machine.backend.platform, os.environ)
        visible = machine.probe(inherited)
        whole = machine.probe({}) if inherited else visible
        facts = display.mask_report(visible, whole, os.environ)
        healths, lost = _examine(machine, visible, whole) if health and visible.devices else ([], LostCards())
    simulated = machine.backend.simulated
    if as_json:
        document = {
            **msgspec.to_builtins(visible),
            "runtime": visible.runtime_name,
            "simulated": simulated or None,
            "masks": facts,
        }
        if healths:
            pairs = zip(document["devices"], healths, strict=True)
            document["devices"] = [device | display.health_as_json(each) for device, each in pairs]
            document["lost_devices"] = None if lost.fault or lost.unread else lost.reasons
        terminal.say_json(document)
    else:
        parts = [
            simulation_note(simulated),
            display.overview(visible, facts),
            display.health_overview(visible.devices, healths, lost) if healths else "",
            attribute_report(visible) if attributes else "",
        ]
        terminal.say("\n".join(filter(None, parts)).rstrip())
    require_a_device(visible, inherited, simulated=bool(simulated))
    if capture_to:
        write_atomically(capture_to, capture.machine_file(visible))
    faults = [
        f"{device.pci}: {each.fault}" for device, each in zip(visible.devices, healths, strict=False) if each.fault
    ]
    faults += [f"{pci} is lost: {why}" for pci, why in lost.reasons.items()]
    if faults or lost.fault:
        raise MachineError(joined(faults) or lost.fault)


def snapshot(options: Options) -> str:
    with _machine(options) as machine:
        found = machine.find_devices()
    note = simulation_note(machine.backend.simulated)
    comments = [f"From a {note}"] if note else []
    inherited = masks.to_inherit(found.inventory.platform, os.environ)
    for warning in capture.snapshot_warnings(found.inventory, found.space, inherited):
        print(readable(f"hitrun: warning: {warning}"), file=sys.stderr)
        comments.append(f"Warning: {warning}")
    return "".join(f"# {comment}.\n" for comment in comments) + capture.snapshot(found.inventory)
