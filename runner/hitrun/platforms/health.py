"""A device's health, what a vendor's reader of it offers, and what hitrun and the reading child say to each other.

Only a child of hitrun may make a reader. Times are seconds since the epoch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from hitrun.kinds import Kind
from hitrun.platforms.inventory import Device, Inventory


class Address(Struct, frozen=True):
    uuid: str
    pci: str

    @classmethod
    def of(cls, device: Device) -> Address:
        return cls(device.uuid, device.pci)


class Health(Struct, frozen=True, omit_defaults=True):
    values: dict[str, int] = {}  # A reading that cannot be read is absent.
    details: dict[str, str] = {}  # What lies behind a value, or why there is none.
    unread: str = ""  # Why there are no values at all.
    fault: str = ""  # The driver hangs, or says that the device is lost.
    fault_kind: Kind = Kind.OTHER  # It stays so if only the reading child is at fault.

    def why_not(self, name: str) -> str:
        return self.details.get(name) or self.fault or self.unread

    def detail(self, name: str) -> str:
        """To follow a value."""
        return f" ({self.details[name]})" if name in self.details else ""


class LostCards(Struct, frozen=True, omit_defaults=True):
    reasons: dict[str, str] = {}  # By PCI address.
    unread: str = ""
    fault: str = ""
    fault_kind: Kind = Kind.OTHER


class Examined(Inventory, frozen=True):
    """An inventory, with what the driver says of its devices."""

    health: dict[Address, Health] = {}
    lost: LostCards | None = None


class UnreadableError(Exception):
    pass


class LostError(Exception):
    """The driver has lost the device."""


Reading = Callable[[], int | tuple[int, str]]  # A value, perhaps with what lies behind it.


class Reader(ABC):
    """Making one, and each method and reading, may raise UnreadableError or LostError, and may hang."""

    pci_vendor: int
    pci_driver: str
    compute_file: str  # A process that computes on a device has this open.

    @abstractmethod
    def readings(self, device: Address) -> dict[str, Reading]:
        """All but `other_processes`."""

    @abstractmethod
    def memory_by_process(self, device: Address) -> dict[int, int | None]:
        """The bytes of each process that computes on it, by the id that the driver has for the process.

        None is for a process that has the driver open, and holds nothing on this device just now.
        """

    @abstractmethod
    def memory_used(self, device: Address) -> int:
        """By all processes together."""

    def processes(self, device: Address) -> set[int]:
        return {pid for pid, memory in self.memory_by_process(device).items() if memory is not None}

    @abstractmethod
    def card_of(self, pci: str) -> str:
        """The PCI address of the card to which a device belongs."""

    @abstractmethod
    def device_file(self, card: str) -> str:
        """What a process must be allowed to open, to use the card."""

    def why_lost(self, card: str) -> str:
        """Empty unless the driver says that it has lost the card."""
        return ""

    def hides_cards(self, cards: Sequence[str]) -> bool:
        """Whether the runtime leaves out some of these though they are well and no mask is set."""
        return False

    def listen(self) -> Iterator[tuple[str, int]]:
        """The card and the number of each Xid from now on, where the vendor has such events."""
        return iter(())


# "lost" asks for every lost card of the machine, and "own lost" only for those that this process could have used.
Task = Literal["read", "lost", "own lost", "watch"]


class Question(Struct, frozen=True):
    task: Task
    platform: str
    hitrun: int  # The runner's process id.
    devices: tuple[Address, ...] = ()
    is_masked: bool = False


class Sample(Struct, frozen=True, tag=True):
    time: float  # When the reading began.
    device: Address
    health: Health


class MemorySample(Struct, frozen=True):
    """None stands for what could not be read."""

    time: float  # When the reading began, by the monotonic clock.
    device: Address
    used: int | None
    # As `memory_by_process`, summed for each command of hitrun. Any other process has its id, made negative.
    sessions: dict[int, int | None] | None


class Xid(Struct, frozen=True, tag=True):
    time: float
    card: str
    number: int


class Lost(Struct, frozen=True, tag=True):
    cards: LostCards


Message = Sample | Xid | Lost
