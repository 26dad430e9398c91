"""What the rest of hitrun may ask of a vendor's platform."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from hitrun.platforms.catalogue import RUNTIMES, Version
from hitrun.platforms.inventory import Device, Inventory

Look = Callable[[Mapping[str, str]], Inventory]  # Asks the runtime what it shows under these masks.
DEFAULT_ROCM = "/opt/rocm"


class Toolkit(Protocol):
    """The vendor's compiler and libraries, as installed on this machine."""

    arches: tuple[str, ...]

    def require_hip_root(self) -> str: ...

    def nvcc_setting(self, name: str) -> list[str]: ...


class Card(NamedTuple):
    """The card that a device is, or is a part of, by a name that every runtime and container agrees on."""

    name: str
    is_taken_whole: bool  # The run cannot tell which part it has, so it keeps other runs off all of them.


class Platform(ABC):
    name: str
    driver_files: tuple[str, ...]  # Any of these shows that its GPU driver is on the machine.
    arch_form: str
    uuid_form: str
    settings: str  # The variables of its runtime, libraries and debug switches, as globs.

    own_mask: str  # The variable that a spec's plain `mask` sets.
    # The variable that counts physical devices. hitrun confines tests with it, so that a program which changes an
    # inner mask for itself still stays inside.
    outermost_mask: str
    order_variable = ""  # A variable under which the same ordinals are other devices.

    compiler: str  # The one that builds HIP sources.
    hip_macro: str
    hip_marker: str  # Lies under the root of a HIP that serves this platform.

    sanitizer = ""  # The program for `--sanitize`.

    simulator_library: str
    simulator_sonames: tuple[str, ...] = ()
    simulator_headers: tuple[str, str]  # The API's, and the one that includes it.
    simulator_arch = ""  # What its compiler builds for on the simulator; empty if such programs cannot run there.

    @property
    def hip_is_native(self) -> bool:
        return RUNTIMES[self.name].hip_is_native

    def has_driver(self) -> bool:
        return any(map(os.path.exists, self.driver_files))

    def why_no_access(self) -> str:
        """What keeps this user from a driver that is there, if anything does."""
        return ""

    def card_of(self, device: Device, inventory: Inventory) -> Card | None:
        """None where all runs agree on which part of a card a device is."""
        return None

    def is_arch(self, text: str) -> bool:
        return re.fullmatch(self.arch_form, text) is not None

    @abstractmethod
    def possible_arches(self) -> list[str]:
        """Every name of its form, with room for devices yet to come."""

    @abstractmethod
    def processor(self, arch: str) -> str:
        """The architecture without its features."""

    def processors_for(self, arch: str) -> list[str]:
        """The processors that run code which was built for this architecture."""
        return [self.processor(arch)]

    @abstractmethod
    def meets(self, arch: str, wanted: str) -> bool:
        """Whether a device of this architecture has the processor and the features that a spec asks for."""

    @abstractmethod
    def arch_properties(self, arch: str) -> dict[str, str]:
        """The device properties by which the runtime tells this architecture."""

    def decode_version(self, number: int) -> Version:
        return RUNTIMES[self.name].decode_version(number)

    def encode_version(self, version: Version) -> int:
        return RUNTIMES[self.name].encode_version(version)

    @abstractmethod
    def format_uuid(self, digits: str) -> str:
        """A UUID in the vendor's form, from at least 32 hexadecimal digits."""

    @abstractmethod
    def masks_in_force(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The mask variables that the runtime obeys, outermost first."""

    def masks_to_inherit(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those in force, and any that only some versions of the runtime obey."""
        return self.masks_in_force(environment)

    def masks_obeyed(self, environment: Mapping[str, str], seen: Inventory) -> dict[str, str]:
        """Those in force for the very runtime that showed `seen` under this environment."""
        return self.masks_in_force(environment)

    @abstractmethod
    def device_names(self, masks: Mapping[str, str], devices: Sequence[Device], look: Look) -> list[str]:
        """What the outermost variable calls each of the devices that these masks show."""

    @abstractmethod
    def hip_roots(self) -> list[str]:
        """Where to look for HIP if no variable names it."""

    @abstractmethod
    def arches_to_add(self, arches: Sequence[str], flags: Sequence[str], required: Sequence[str]) -> list[str]:
        """The run's architectures, fitted to a target that has these flags and requires these architectures."""

    @abstractmethod
    def arch_flags(self, arches: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def host_compile_flags(self, toolkit: Toolkit) -> list[str]:
        """With these a host compiler finds the runtime's headers."""

    @abstractmethod
    def host_link_flags(self, toolkit: Toolkit) -> list[str]: ...

    def hip_link_flags(self, toolkit: Toolkit) -> list[str]:
        """What a program that uses HIP's own headers needs besides the runtime."""
        return []

    @abstractmethod
    def build_variables(self, toolkit: Toolkit, *, uses_nvcc: bool) -> dict[str, str]:
        """What hipcc must be told, as it would otherwise ask the machine."""
