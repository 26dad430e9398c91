"""Small pieces of messages."""

from __future__ import annotations

import signal
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def joined(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))


def describe_exit(returncode: int | None) -> str:
    if returncode is None:
        return "no end"
    if returncode >= 0:
        return f"exit code {returncode}"
    names = {each.value: each.name for each in signal.Signals}
    return f"signal {names.get(-returncode, -returncode)}"
