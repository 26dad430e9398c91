"""The child that follows the devices' health during a run on hardware. It is heard only if a case has failed."""

from __future__ import annotations

import os

import msgspec

from hitrun.machine.health_messages import Message, Question, messages
from hitrun.platforms.health import Address
from hitrun.process.aside import Aside


class Watcher:
    def __init__(self, platform: str) -> None:
        self._child = Aside(Question("watch", platform, os.getpid()).command())

    def read(self, uuid: str, pci: str) -> None:
        """Has the device read soon, and does not wait for that."""
        self._child.ask(msgspec.json.encode(Address(uuid, pci)))

    def finish(self, seconds: float) -> list[Message]:
        return list(messages(self._child.finish(seconds).splitlines()))

    def kill(self) -> None:
        self._child.kill()
