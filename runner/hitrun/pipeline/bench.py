"""The machine that a command works on, real or simulated: its platform, its build folder and its devices."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from hitrun.build import runtime
from hitrun.build.builder import Builder
from hitrun.build.folder import BuildFolder
from hitrun.build.toolchain import SIMULATOR_ARCH, MissingToolError, Toolchain
from hitrun.devices import detection, display
from hitrun.devices.machine import MACHINE_VARIABLE, Machine, load_machine
from hitrun.devices.probe import HIP_PYTHON_COMMAND, Probe, ctest_devices, probe_timeout
from hitrun.errors import MachineError, UsageError
from hitrun.execute.environment import Environments
from hitrun.files import STATE_DIR, digest, write_atomically
from hitrun.pipeline.options import Options
from hitrun.platforms import catalogue, masks
from hitrun.platforms.inventory import Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.process.supervisor import Supervisor
from hitrun.results.events import Emit
from hitrun.spec.models import Body, Target

_ARCH_FORMS = {"amd": r"gfx[0-9a-z-]+(:[a-z]+[+-])*", "nvidia": r"sm_\d+[af]?"}


class Choice(Struct, frozen=True):
    platform: str
    machine: Machine | None = None  # If simulated.

    @property
    def flavour(self) -> str:
        return f"sim-{self.platform}" if self.machine else self.platform

    @property
    def simulated(self) -> str:
        """A simulator that the caller's environment loads is no hardware either."""
        return self.machine.name if self.machine else os.environ.get(MACHINE_VARIABLE, "")


def choose_machine(options: Options, fallbacks: Sequence[str] = ()) -> Choice:
    """`fallbacks` has each suite's `fallback_sim`, empty where it has none."""
    platform = None if options.platform == "auto" else options.platform
    for arch in options.arch:
        if not (owner := next((name for name, form in _ARCH_FORMS.items() if re.fullmatch(form, arch)), None)):
            raise UsageError(f"--arch {arch}: expected an architecture such as gfx90a or sm_90")
        if owner != (platform := platform or owner):
            raise UsageError(f"--arch {arch} is not an architecture of {platform}")
    sim = options.sim
    if not sim and not (platform := platform or detection.detect_platform()):
        if len(set(fallbacks)) != 1 or not fallbacks[0] or detection.in_ci():
            ignored = ", and in CI the suite's fallback_sim is not used" if any(fallbacks) and detection.in_ci() else ""
            elsewhere = ". To build for other machines, give --arch, such as gfx90a or sm_90"
            raise MachineError(f"no device: this machine has no GPU driver{ignored}. {detection.SIM_HINT}{elsewhere}")
        sim = fallbacks[0]
    if not sim:
        return Choice(str(platform))
    machine = load_machine(sim)
    if platform not in (None, machine.platform):
        raise UsageError(f"--sim {sim} is on {machine.platform}, and the other options ask for {platform}")
    return Choice(machine.platform, machine)


def require_a_device(inventory: Inventory, inherited: Mapping[str, str]) -> None:
    if not inventory.devices:
        under = "".join(f" under {name}={value}" for name, value in inherited.items())
        said = catalogue.describe_error(inventory.error)
        hint = display.stacked_masks_warning(inventory.platform, inherited) or detection.SIM_HINT
        raise MachineError(f"no device: the {inventory.platform} runtime answers {said}{under}. {hint}")


class Bench:
    def __init__(self, choice: Choice, options: Options, supervisor: Supervisor, emit: Emit) -> None:
        self.choice = choice
        self.options = options
        self.supervisor = supervisor
        self.build_dir = options.build_folder(choice.flavour)
        self.tools = Toolchain(choice.platform, bool(choice.machine), self.build_dir, supervisor)
        self.tools.arches = tuple(options.arch) or ((SIMULATOR_ARCH,) if choice.flavour == "sim-amd" else ())
        self._folder = BuildFolder(self.build_dir, choice.flavour, supervisor, emit, read_only=options.no_build)
        self.builder = Builder(self.tools, self._folder, supervisor, emit, options.jobs or options.cpus)

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.close()

    def provide(self, targets: Sequence[Target], machine_arches: Sequence[str] = ()) -> None:
        if self.options.no_build:
            self.builder.vouch_for(targets, machine_arches)
        else:
            self.builder.build(targets)

    @cached_property
    def environments(self) -> Environments:
        path = ""
        if machine := self.choice.machine:
            path = os.path.abspath(f"{self.options.out}/{STATE_DIR}/machine-{digest(machine.records)}.txt")
            if not os.path.exists(path):
                write_atomically(path, machine.records)
        return Environments(self.build_dir, path)

    @cached_property
    def probe_command(self) -> Sequence[str]:
        probe = runtime.probe_target()
        try:
            self.provide([probe])
        except MissingToolError as error:
            if self.choice.flavour != "amd":
                raise MachineError(f"{error}{self._driver_hint()}") from None
            return HIP_PYTHON_COMMAND
        for target in filter(None, (self.builder.simulator, probe)):
            if (outcome := self.builder.outcomes[target]).status != "built":
                raise MachineError(f"{outcome.message}:\n{outcome.detail[:4000]}")
        return [self.builder.path_of(probe)]

    def _driver_hint(self) -> str:
        if self.choice.machine or self.choice.platform in detection.platforms_with_driver():
            return ""
        return (
            f"\nThere is no device either: this machine has no driver for {self.choice.platform}. {detection.SIM_HINT}"
        )

    def look(self, visibility: Mapping[str, str]) -> Inventory:
        command = self.probe_command
        environment, _ = self.environments.make(Body(), (), visibility)
        probe = Probe.start(self.supervisor, command, environment, probe_timeout(self.options.timeout))
        self.supervisor.wait_for(probe.process)
        try:
            return probe.inventory()
        except MachineError as error:
            raise MachineError(f"{error}{self._driver_hint()}") from None

    def take_inventory(self) -> tuple[Inventory, DeviceSpace]:
        """The run's devices: those visible now, narrowed by CTest's resource groups."""
        inherited = masks.in_force(self.choice.platform, os.environ)
        inventory = self.look(inherited)
        require_a_device(inventory, inherited)
        try:
            space = DeviceSpace.inherited(self.choice.platform, inherited, inventory.devices)
        except masks.UnsafeMaskError as error:
            raise MachineError(f"cannot keep tests within the inherited mask: {error}") from None
        if (count := len(inventory.devices)) < self.options.min_devices:
            raise MachineError(f"too few devices: --min-devices is {self.options.min_devices}, and the run has {count}")
        if granted := ctest_devices(count):
            inventory, space = inventory.narrowed(granted), space.narrowed(granted)
        self.tools.arches = self.tools.arches or tuple(dict.fromkeys(device.processor for device in inventory.devices))
        return inventory, space
