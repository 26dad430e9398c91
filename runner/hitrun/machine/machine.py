"""The machine that a command works on: its build folder, its probe and its devices."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from hitrun import platforms
from hitrun.build import runtime
from hitrun.build.builder import Builder
from hitrun.build.folder import BuildFolder
from hitrun.build.manifest import Outcome
from hitrun.build.toolchain import MissingToolError, Toolchain
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, digest, shown, write_atomically
from hitrun.kinds import Kind
from hitrun.machine import detection, display
from hitrun.machine.backend import Backend
from hitrun.machine.environment import Environments
from hitrun.machine.gpu_use import Meter
from hitrun.machine.probe import CUDA_DRIVER_COMMAND, HIP_PYTHON_COMMAND, Probe, ctest_devices, probe_timeout
from hitrun.model.events import Emit
from hitrun.model.options import BuildOptions, MachineOptions, cpu_count
from hitrun.platforms import catalogue, masks
from hitrun.platforms.base import Card
from hitrun.platforms.inventory import Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import UnsafeMaskError
from hitrun.process.supervisor import Supervisor
from hitrun.spec.models import Body, Target, with_needs


class Devices(Struct, frozen=True):
    """The run's devices: those visible when it starts, narrowed by CTest's resource groups."""

    inventory: Inventory
    space: DeviceSpace
    simulated: bool
    has_all_named: bool = False  # A mask or CTest names the devices that the run should have, and it has them all.

    @property
    def processors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device.processor for device in self.inventory.devices))

    @property
    def cards(self) -> dict[int, Card]:
        """By device, for leases. Simulated runs keep off real runs' files."""
        platform, prefix = platforms.BY_NAME[self.inventory.platform], "simulated " if self.simulated else ""
        return {
            ordinal: Card(prefix + card.name, card.is_taken_whole)
            for ordinal, device in enumerate(self.inventory.devices)
            if (card := platform.card_of(device, self.inventory))
        }


def require_a_device(inventory: Inventory, inherited: Mapping[str, str], *, simulated: bool = False) -> None:
    if not inventory.devices:
        settings = " and ".join(f"{name}={value}" for name, value in inherited.items())
        under = f" under {settings}" if settings else ""
        said = catalogue.describe_error(inventory.error, inventory.platform)
        denial = "" if simulated else platforms.BY_NAME[inventory.platform].why_no_access()
        hint = denial or display.stacked_masks_warning(inventory.platform, inherited) or detection.SIM_HINT
        kind = Kind.OLD_DRIVER if inventory.error == catalogue.INSUFFICIENT_DRIVER else Kind.NO_DEVICE
        raise MachineError(f"no device: the {inventory.platform} runtime answers {said}{under}. {hint}", kind)


class Machine:
    def __init__(
        self, backend: Backend, options: MachineOptions, build: BuildOptions, supervisor: Supervisor, emit: Emit
    ) -> None:
        self.backend = backend
        self.supervisor = supervisor
        self.meter = Meter()  # A run puts one here that can tell, if the machine has one.
        self.build_dir = build.folder(backend.label)
        self._options = options
        self._build = build
        self._processors: tuple[str, ...] = ()
        platform = platforms.BY_NAME[backend.platform]
        self.tools = Toolchain(platform, bool(backend.simulator), self.build_dir, supervisor)
        self.tools.arches = options.arch
        if backend.simulator and platform.simulator_arch and not options.arch:
            self.tools.arches = (platform.simulator_arch,)
        self._folder = BuildFolder(self.build_dir, backend.label, supervisor, emit, read_only=build.no_build)
        self.builder = Builder(self.tools, self._folder, supervisor, emit, build.jobs or cpu_count())
        if not build.no_build:
            self.builder.remove_old_outputs()  # Here, because a run with nothing to build may still read them.

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *_: object) -> None:
        self.meter.close()
        self._folder.close()

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None:
        """With `--no-build`, check that what is there is fit instead."""
        any_outputs = [target for target in targets if target.is_any_output]
        roots = [target.spec.suite.root for target in any_outputs]
        targets = [target for target in targets if not target.is_any_output]
        if self._build.no_build:
            self.builder.check_built(targets, roots, self._processors)
            for target in with_needs(targets):
                on_outcome(target)
        else:
            await self.builder.build(targets, roots, on_outcome)
        for target in any_outputs:
            on_outcome(target)

    def build_and_wait(self, targets: Sequence[Target]) -> None:
        self.supervisor.run_task(self.build(targets, lambda _target: None))

    def outcome_of(self, target: Target) -> Outcome:
        """With its log as messages name it."""
        outcome = Outcome("built") if target.is_any_output else self.builder.outcomes[target]
        log = outcome.log and shown(os.path.join(self.build_dir, outcome.log))
        return Outcome(outcome.status, outcome.message, outcome.detail, log)

    def built_ids(self) -> list[str]:
        return [target.case_id for target, outcome in self.builder.outcomes.items() if outcome.status == "built"]

    @cached_property
    def simulator_file(self) -> str:
        """The path of the machine's description that the simulator reads. Empty on hardware."""
        if not (simulator := self.backend.simulator):
            return ""
        path = os.path.abspath(f"{self._build.out}/{STATE_DIR}/machine-{digest(simulator.records)}.txt")
        if not os.path.exists(path):
            write_atomically(path, simulator.records)
        return path

    @cached_property
    def environments(self) -> Environments:
        return Environments(self.build_dir, self.simulator_file, self._options.inherit_env)

    @cached_property
    def probe_command(self) -> Sequence[str]:
        if self._options.pytest and not (self.backend.simulator or self.tools.platform.hip_is_native):
            return CUDA_DRIVER_COMMAND
        probe = runtime.probe_target()
        try:
            self.build_and_wait([probe])
        except MissingToolError as error:
            if self.backend.simulator or not self.tools.platform.hip_is_native:
                raise MachineError(f"{error}{self._driver_hint()}") from None
            return HIP_PYTHON_COMMAND
        for target in filter(None, (self.builder.simulator, probe)):
            if (outcome := self.builder.outcomes[target]).status != "built":
                raise MachineError(f"{outcome.message}:\n{outcome.detail[:4000]}")
        return [self.builder.path_of(probe)]

    def _driver_hint(self) -> str:
        if self.backend.simulator or self.tools.platform.has_driver():
            return ""
        lacking = f"this machine has no driver for {self.backend.platform}"
        return f"\nThere is no device either: {lacking}. {detection.SIM_HINT}"

    def probe(self, visibility: Mapping[str, str]) -> Inventory:
        command = self.probe_command
        environment, _ = self.environments.make(Body(), (), visibility)
        probe = Probe.start(self.supervisor, command, environment, probe_timeout(self._options.timeout))
        self.supervisor.wait_for(probe.process)
        try:
            return probe.inventory()
        except MachineError as error:
            raise MachineError(f"{error}{self._driver_hint()}", error.kind) from None

    def find_devices(self, *, are_needed: bool = True) -> Devices:
        """A run that needs none goes on with none, if they cannot be found."""
        if are_needed or self._options.min_devices:
            return self._find_devices()
        if not self.backend.is_bare_host:
            with contextlib.suppress(MachineError):
                return self._find_devices()
        platform = self.backend.platform
        return Devices(Inventory(platform), DeviceSpace(platform, (), (), False), bool(self.backend.simulated))

    def _find_devices(self) -> Devices:
        inherited = masks.to_inherit(self.backend.platform, os.environ)
        inventory = self.probe(inherited)
        require_a_device(inventory, inherited, simulated=bool(self.backend.simulated))
        try:
            space = DeviceSpace.inherited(self.backend.platform, inherited, inventory.devices, self.probe)
        except UnsafeMaskError as error:
            raise MachineError(f"cannot keep tests within the inherited mask: {error}", error.kind) from None
        count, least = len(inventory.devices), self._options.min_devices
        if count < least:
            raise MachineError(
                f"too few devices: --min-devices is {least}, and the run has {count}", Kind.TOO_FEW_DEVICES
            )
        if granted := ctest_devices(count):
            inventory, space = inventory.narrowed(granted), space.narrowed(granted)
        has_all_named = bool(granted) or any(len(mask.split(",")) == count for mask in inherited.values() if mask)
        devices = Devices(inventory, space, bool(self.backend.simulated), has_all_named)
        self._processors = devices.processors
        self.tools.arches = self.tools.arches or devices.processors
        return devices
