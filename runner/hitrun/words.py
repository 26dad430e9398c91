"""Small pieces of messages."""

from __future__ import annotations

import signal
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def joined(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))


def spelt_out(name: str) -> str:
    """On one line, with each control character as an escape such as `\\r`."""
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)


def not_own_file(path: str, way_out: str) -> str:
    return f"{path} is not a file that hitrun wrote, so hitrun will not replace it; {way_out}"


def describe_exit(returncode: int | None) -> str:
    if returncode is None:
        return "no end"
    if returncode >= 0:
        return f"exit code {returncode}"
    names = {each.value: each.name for each in signal.Signals}
    return f"signal {names.get(-returncode, -returncode)}"
