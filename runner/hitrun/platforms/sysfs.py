"""The kernel's files about devices."""

from __future__ import annotations

import os

from hitrun.platforms.health import UnreadableError

ROOT_VARIABLE = "HITRUN_SYSTEM_ROOT"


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
