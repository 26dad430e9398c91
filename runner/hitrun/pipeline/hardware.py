"""Looking at the devices: `devices` and `snapshot`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from hitrun.devices import capture, display
from hitrun.files import write_atomically
from hitrun.pipeline.bench import Bench, choose_machine, require_a_device
from hitrun.pipeline.options import Options
from hitrun.platforms import masks
from hitrun.platforms.inventory import attribute_report
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.report.text import simulation_note


@contextmanager
def _bench(options: Options) -> Iterator[Bench]:
    """It builds the probe in a folder of its own, so that looking at a machine leaves nothing behind."""
    choice = choose_machine(options)
    if options.no_build:
        options.build_dir = options.build_folder(choice.flavour)
    with (
        tempfile.TemporaryDirectory(prefix="hitrun-") as options.out,
        Supervisor() as supervisor,
        Bench(choice, options, supervisor, lambda _event: None) as bench,
    ):
        yield bench


def devices(options: Options, terminal: Terminal, *, as_json: bool, attributes: bool, capture_to: str) -> None:
    with _bench(options) as bench:
        inherited = masks.in_force(bench.choice.platform, os.environ)
        visible = bench.look(inherited)
        facts = display.mask_report(visible, bench.look({}) if inherited else visible, os.environ)
    simulated = bench.choice.simulated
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
    with _bench(options) as bench:
        inventory, _ = bench.take_inventory()
    note = simulation_note(bench.choice.simulated)
    return (f"# From a {note}.\n" if note else "") + capture.snapshot(inventory)
