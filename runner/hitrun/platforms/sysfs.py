"""The kernel's files about devices, and the lost cards that they reveal."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Sequence, Set

from hitrun.platforms.health import Address, Reader, UnreadableError

ROOT_VARIABLE = "HITRUN_SYSTEM_ROOT"
_BUS = "/sys/bus/pci/devices"
_GPU_CLASSES = (0x03, 0x12)  # Display controllers, and processing accelerators.
_HIDDEN = (errno.ENOENT, errno.EPERM, errno.EACCES)  # By a container, a cgroup or the file's mode.


def rooted(path: str) -> str:
    return os.environ.get(ROOT_VARIABLE, "") + path


def text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError as error:
        raise UnreadableError(f"{os.path.basename(path)}: {error.strerror}") from None


def number(path: str, base: int = 10) -> int:
    said = text(path).strip()
    try:
        return int(said, base)
    except ValueError:
        raise UnreadableError(f"{os.path.basename(path)} holds {said[:60]!r}") from None


def number_or_none(path: str, base: int = 10) -> int | None:
    try:
        return number(path, base)
    except UnreadableError:
        return None


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise UnreadableError(f"{folder}: {error.strerror}") from None


def pci_name(address: str) -> str:
    """As the kernel writes it. NVIDIA's have capitals, and some have eight digits for the domain."""
    domain, _, rest = address.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def _path(card: str, name: str) -> str:
    return rooted(f"{_BUS}/{card}/{name}")


def _cards(vendor: int) -> list[str]:
    """Without virtual functions, which wait unbound for a guest and never tell their vendor on the bus."""
    return [
        card
        for card in names(rooted(_BUS))
        if number_or_none(_path(card, "vendor"), 16) == vendor
        and (number_or_none(_path(card, "class"), 16) or 0) >> 16 in _GPU_CLASSES
        and not os.path.lexists(_path(card, "physfn"))
    ]


def _driver(card: str) -> str:
    link = _path(card, "driver")
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else ""


def _model(card: str) -> int | None:
    return number_or_none(_path(card, "device"), 16)


def _is_off_the_bus(card: str) -> bool:
    """Where nothing answers, a read gives all ones."""
    with contextlib.suppress(OSError), open(_path(card, "config"), "rb", buffering=0) as config:
        return config.read(2) == b"\xff\xff"
    return False


def _why_lost(reader: Reader, card: str, *, is_expected: bool) -> str:
    """`is_expected` says that no mask or mode keeps it from the runtime."""
    driver = _driver(card)
    if driver not in ("", reader.pci_driver):
        return ""  # It has been given to something else, such as a virtual machine.
    if _is_off_the_bus(card):
        return "it has fallen off the PCI bus"
    if not driver:
        return f"it is on the PCI bus, and the {reader.pci_driver} driver has not taken it"
    if said := reader.why_lost(card):
        return said
    try:
        os.close(os.open(reader.device_file(card), os.O_RDONLY))
    except UnreadableError:
        return ""
    except OSError as error:
        return "" if error.errno in _HIDDEN else f"the driver cannot open it: {error.strerror}"
    return "the driver has it, and the runtime does not show it" if is_expected else ""


def _is_hidden(reader: Reader, card: str) -> bool | None:
    """Whether a container, a cgroup or a file's mode keeps this process off the card. None if it has no device file."""
    try:
        os.close(os.open(reader.device_file(card), os.O_RDONLY))
    except UnreadableError:
        return None
    except OSError as error:
        return error.errno in _HIDDEN
    return False


def _own_cards(reader: Reader, cards: Sequence[str]) -> list[str]:
    """Where some cards are hidden on purpose, one with no device file was most likely never this process's either."""
    hidden = {card: _is_hidden(reader, card) for card in cards}
    return [card for card in cards if hidden[card] is False] if any(hidden.values()) else list(cards)


def _missing(vendor: int, present: Set[str]) -> list[str]:
    """A card of another model than those present may be a display's, and is left out."""
    cards = _cards(vendor)
    models = {_model(card) for card in cards if card in present}
    if not models:
        raise UnreadableError("the PCI bus does not list the runtime's devices")
    return [card for card in cards if card not in present and _model(card) in models]


def lists_more_cards(shown: Sequence[Address]) -> bool:
    """Whether the bus has a card like these that is not among them. It asks no driver, so it cannot hang."""
    addresses = [pci_name(device.pci) for device in shown]
    # A partition has its number in place of the PCI function.
    present = {each if os.path.isdir(_path(each, "")) else f"{each[:-1]}0" for each in addresses}
    try:
        return bool(_missing(number(_path(min(present), "vendor"), 16), present))
    except UnreadableError:
        return False


def lost_cards(reader: Reader, shown: Sequence[Address], *, is_masked: bool, only_own: bool = False) -> dict[str, str]:
    """Why each is lost, by address: the cards that the bus lists and the runtime does not, unless hidden on purpose.

    `only_own` leaves out a card that is hidden from this process, however sick it is.
    """
    missing = _missing(reader.pci_vendor, {reader.card_of(device.pci) for device in shown})
    if only_own:
        missing = _own_cards(reader, missing)
    is_expected = bool(missing) and not is_masked and not reader.hides_cards(_cards(reader.pci_vendor))
    return {card: why for card in missing if (why := _why_lost(reader, card, is_expected=is_expected))}
