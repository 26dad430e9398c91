"""Choosing what a command runs on: a vendor's GPUs, or the simulator."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec import Struct, structs

from hitrun import platforms
from hitrun.errors import MachineError, UsageError
from hitrun.kinds import Kind
from hitrun.machine import detection
from hitrun.machine.machine_files import MACHINE_VARIABLE, SimulatedMachine, load_machine
from hitrun.model.options import MachineOptions


class Backend(Struct, frozen=True):
    platform: str
    simulator: SimulatedMachine | None = None
    is_bare_host: bool = False  # It has no GPU driver, and the platform only serves to load the specs.

    @property
    def name(self) -> str:
        return "host" if self.is_bare_host else self.platform

    @property
    def label(self) -> str:
        return platforms.label(self.name, simulated=bool(self.simulator))

    @property
    def simulated(self) -> str:
        """The simulated machine's name. A simulator that the caller's environment loads is no hardware either."""
        return self.simulator.name if self.simulator else os.environ.get(MACHINE_VARIABLE, "")

    def pinned(self, options: MachineOptions) -> MachineOptions:
        """Options under which another hitrun makes the same choice."""
        if self.is_bare_host:
            return options
        return structs.replace(options, platform=self.platform, sim=self.simulator.name if self.simulator else "")


def _named_platform(options: MachineOptions) -> str | None:
    platform = None if options.platform == "auto" else options.platform
    for arch in options.arch:
        owner = platforms.owner_of_arch(arch)
        if not owner:
            raise UsageError(f"--arch {arch}: expected an architecture such as gfx90a or sm_90")
        platform = platform or owner.name
        if owner.name != platform:
            raise UsageError(f"--arch {arch} is not an architecture of {platform}")
    return platform


def _fallback(fallbacks: Sequence[str]) -> str:
    why = ""
    if gpus := detection.gpus_on_bus():
        why = f", although it has a GPU at {gpus[0]}. Load the driver, or give this container access to the GPU"
    elif any(fallbacks) and detection.in_ci():
        why = ", and in CI the suite's fallback_sim is not used"
    elif len(set(fallbacks)) == 1 and fallbacks[0]:
        return fallbacks[0]
    elsewhere = "To build for other machines, give --arch, such as gfx90a or sm_90"
    raise MachineError(
        f"no device: this machine has no GPU driver{why}. {detection.SIM_HINT}. {elsewhere}", Kind.NO_DEVICE
    )


def choose_backend(options: MachineOptions, fallbacks: Sequence[str] = ()) -> Backend:
    """`fallbacks` has each suite's `fallback_sim`, empty where it has none."""
    platform = _named_platform(options)
    if not options.sim and (found := platform or detection.detect_platform()):
        return Backend(found)
    sim = options.sim or _fallback(fallbacks)
    simulator = load_machine(sim)
    if platform not in (None, simulator.platform):
        raise UsageError(f"--sim {sim} is on {simulator.platform}, and the other options ask for {platform}")
    return Backend(simulator.platform, simulator)
