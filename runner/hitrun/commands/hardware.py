"""Looking at the devices: `devices` and `snapshot`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from hitrun.files import write_atomically
from hitrun.machine import capture, display
from hitrun.machine.backend import choose_backend
from hitrun.machine.machine import Machine, require_a_device
from hitrun.model.options import BuildOptions, Options
from hitrun.platforms import masks
from hitrun.platforms.inventory import attribute_report
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.report.text import simulation_note


@contextmanager
def _machine(options: Options) -> Iterator[Machine]:
    """It builds the probe in a folder of its own, so that looking at a machine leaves nothing behind."""
    backend, given = choose_backend(options.machine), options.build
    build_dir = given.folder(backend.label) if given.no_build else given.build_dir
    with tempfile.TemporaryDirectory(prefix="hitrun-") as out, Supervisor() as supervisor:
        build = BuildOptions(out, build_dir, given.no_build)
        with Machine(backend, options.machine, build, supervisor, lambda _event: None) as machine:
            yield machine


def devices(options: Options, terminal: Terminal, *, as_json: bool, attributes: bool, capture_to: str) -> None:
    with _machine(options) as machine:
        inherited = masks.in_force(machine.backend.platform, os.environ)
        visible = machine.probe(inherited)
        facts = display.mask_report(visible, machine.probe({}) if inherited else visible, os.environ)
    simulated = machine.backend.simulated
    if as_json:
        document = {
            **msgspec.to_builtins(visible),
            "runtime": visible.runtime_name,
            "simulated": simulated or None,
            "masks": facts,
        }
        terminal.say_json(document)
    else:
        parts = [
            simulation_note(simulated),
            display.overview(visible, facts),
            attribute_report(visible) if attributes else "",
        ]
        terminal.say("\n".join(filter(None, parts)).rstrip())
    require_a_device(visible, inherited)
    if capture_to:
        write_atomically(capture_to, capture.machine_file(visible))


def snapshot(options: Options) -> str:
    with _machine(options) as machine:
        inventory = machine.find_devices().inventory
    note = simulation_note(machine.backend.simulated)
    return (f"# From a {note}.\n" if note else "") + capture.snapshot(inventory)
