"""The child that follows the devices' health during a run on hardware. It is heard only if a case has failed."""

from __future__ import annotations

import os

import msgspec

from hitrun.machine.health import child_command, messages
from hitrun.platforms.health import Address, Message, Question
from hitrun.process.aside import Aside


class Watcher:
    def __init__(self, platform: str) -> None:
        self._child = Aside(child_command(Question("watch", platform, os.getpid())))

    def read(self, uuid: str, pci: str) -> None:
        """Has the device read soon, and does not wait for that."""
        self._child.ask(msgspec.json.encode(Address(uuid, pci)))

    def finish(self, seconds: float) -> list[Message]:
        return list(messages(self._child.finish(seconds)))

    def kill(self) -> None:
        self._child.kill()
