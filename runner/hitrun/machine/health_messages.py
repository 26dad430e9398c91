"""What hitrun and the child that reads health say to each other. Times are seconds since the epoch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from hitrun.platforms.health import Address, Health, LostCards


class Question(Struct, frozen=True):
    task: Literal["read", "lost", "watch"]
    platform: str
    hitrun: int  # The runner's process id.
    devices: tuple[Address, ...] = ()
    is_masked: bool = False

    def command(self) -> list[str]:
        code = f"import sys; sys.path[:] = {sys.path!r}; from hitrun.machine.health_child import main; main()"
        return [sys.executable, "-c", code, msgspec.json.encode(self).decode()]


class Sample(Struct, frozen=True, tag=True):
    time: float  # When the reading began.
    device: Address
    health: Health


class Xid(Struct, frozen=True, tag=True):
    time: float
    card: str
    number: int


class Lost(Struct, frozen=True, tag=True):
    cards: LostCards


Message = Sample | Xid | Lost


def messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """A vendor's library may print too."""
    decoder = msgspec.json.Decoder(Message)
    for line in lines:
        with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
            yield decoder.decode(line)
