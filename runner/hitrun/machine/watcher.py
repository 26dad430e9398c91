"""The child that follows the devices during a run on hardware: their memory always, and their health for a failure."""

from __future__ import annotations

import os
from collections.abc import Callable

import msgspec

from hitrun.machine.health import child_command, messages
from hitrun.platforms.health import Address, MemorySample, Message, Question
from hitrun.process.aside import Aside
from hitrun.process.supervisor import Supervisor

_PIPE_SIZE = 64 << 10


class Watcher:
    def __init__(self, platform: str, supervisor: Supervisor) -> None:
        self.on_memory: Callable[[MemorySample], None] = lambda _sample: None
        self._child = Aside(child_command(Question("watch", platform, os.getpid())))
        self._supervisor = supervisor
        self._partial_line = b""
        self._has_ended = False
        self._listen()

    def _listen(self) -> None:
        """The supervisor's loop hands on each sample as it comes, so none pile up during a long test."""
        try:
            data = os.read(self._child.news, _PIPE_SIZE)
            self._has_ended |= not data
        except BlockingIOError:
            data = b""
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self.on_memory(msgspec.json.decode(line, type=MemorySample))
        if self._has_ended:
            os.close(self._child.news)
        else:
            self._supervisor.readable(self._child.news).callbacks.append(self._listen)

    def read(self, uuid: str, pci: str) -> None:
        """Has the device's health read soon, and its memory from now on. It does not wait for either."""
        self._child.ask(msgspec.json.encode(Address(uuid, pci)))

    def finish(self, seconds: float) -> list[Message]:
        return list(messages(self._child.finish(seconds)))

    def kill(self) -> None:
        self._has_ended = True
        self._child.kill()
