"""Whether each test has a GPU context, and how much memory it holds. Nothing here waits for a driver."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Sequence
from glob import escape as plain
from glob import glob

from msgspec import Struct

from hitrun.platforms.health import Address, MemorySample
from hitrun.process.command import Process

# A context lasts longer than this, so samples that are no further apart miss none.
_LONGEST_GAP = 0.15
_TOO_BRIEF = 0.05  # For a program to start a runtime and make a context.
_LEAST_CONTEXT = 64 << 20


class Use(Struct, frozen=True):
    memory: int = 0  # The most bytes on one device.
    used: bool | None = None  # None where the machine cannot tell.


class _Test(Struct):
    devices: Sequence[int]
    began: float
    now: int = 0
    most: int = 0  # Since the last case ended.
    has_context: bool = False
    may_have_context: bool = False
    by_card: dict[Address, int] = {}
    log_offset: int = 0

    def hold(self, memory: int) -> None:
        self.now, self.most, self.has_context = memory, max(self.most, memory), True


class Meter:
    """This one is for a machine that tells nothing."""

    def __init__(self) -> None:
        self._tests: dict[int, _Test] = {}  # By session, which is the id of a test's first process.
        self._answers: set[bool | None] = set()

    @property
    def knows_none_used(self) -> bool:
        """Some tests have run, and it is certain that none had a context."""
        return self._answers == {False}

    def follow(self, process: Process, devices: Sequence[int]) -> None:
        """Just after its start. `devices` are those that it holds."""
        self._tests[process.pid] = _Test(devices, time.monotonic())

    def take(self, process: Process) -> Use:
        """Its use since the last call, which is that of one case in a batch."""
        test = self._tests[process.pid]
        self._catch_up(process, test)
        memory, test.most = test.most, test.now
        if test.has_context:
            return Use(memory, True)
        return Use(0, False if self._would_have_seen(process, test) else None)

    def forget(self, process: Process) -> None:
        used = self.take(process).used
        test = self._tests.pop(process.pid)
        if used is not None or time.monotonic() - test.began > _TOO_BRIEF:
            self._answers.add(used)

    def close(self) -> None:
        pass

    def _catch_up(self, process: Process, test: _Test) -> None:
        pass

    def _would_have_seen(self, process: Process, test: _Test) -> bool:
        return False


class SimulatedMeter(Meter):
    """Reads the logs that drivers/sim/shared_cards.h writes beside the machine's file."""

    def __init__(self, machine_path: str) -> None:
        super().__init__()
        self._logs = f"{machine_path}.memory-"

    def close(self) -> None:
        """Removes the logs of what was not followed, such as a fixture's commands."""
        for log in glob(f"{plain(self._logs)}*"):
            with contextlib.suppress(OSError):
                os.unlink(log)

    def forget(self, process: Process) -> None:
        super().forget(process)
        with contextlib.suppress(OSError):
            os.unlink(f"{self._logs}{process.owner}")

    def _catch_up(self, process: Process, test: _Test) -> None:
        with contextlib.suppress(FileNotFoundError), open(f"{self._logs}{process.owner}", "rb") as log:
            log.seek(test.log_offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                test.log_offset += len(line)
                test.hold(int(line))

    def _would_have_seen(self, process: Process, test: _Test) -> bool:
        return True


class _Card(Struct):
    last: MemorySample
    # Since then no sample was late, and nothing has happened on the card that may be any test's doing.
    clear_since: float
    least_used: float = math.inf
    names_ours: bool = False  # The driver has named one of hitrun's processes, so its ids are this container's.


class DriverMeter(Meter):
    """Weighs the watcher's samples. In a container the driver may list no process, or give the host's ids."""

    def __init__(self, devices: Sequence[Address]) -> None:
        super().__init__()
        self._devices = devices
        self._cards: dict[Address, _Card] = {}

    def add(self, sample: MemorySample) -> None:
        sessions = sample.sessions or {}
        if not (card := self._cards.get(sample.device)):
            # The first test may start just before the first sample, which then shows that it has made no context yet.
            is_empty = not sessions and sample.used is not None and sample.used < _LEAST_CONTEXT
            card = _Card(sample, sample.time - _LONGEST_GAP if is_empty else time.monotonic())
            self._cards[sample.device] = card
        card.names_ours |= any(session > 0 for session in sessions)
        if sample.used is not None:
            card.least_used = min(card.least_used, sample.used)
        if self._may_hide_a_context(card, sample):
            card.clear_since = time.monotonic()
        card.last = sample
        if any(session > 0 and memory is not None for session, memory in sessions.items()):
            self._answers.add(True)  # Also a fixture's service, through which tests may use the GPU.
        for session, test in self._tests.items():
            memory = sessions.get(session)
            test.may_have_context |= session in sessions
            if memory is not None or sample.device in test.by_card:
                test.by_card[sample.device] = memory or 0
                test.hold(max(test.by_card.values()))

    def _may_hide_a_context(self, card: _Card, sample: MemorySample) -> bool:
        last = card.last
        newcomers = (sample.sessions or {}).keys() - (last.sessions or {}).keys()
        if sample.time - last.time > _LONGEST_GAP or newcomers - self._tests.keys():
            return True
        if card.names_ours and sample.sessions is not None:
            return False
        # The card's own count is the second witness. Even a fall may hide a rise, unless it leaves nothing.
        return sample.used is None or (sample.used != last.used and sample.used > card.least_used)

    def _would_have_seen(self, process: Process, test: _Test) -> bool:
        # A process that lives on may have made its context since the last sample.
        if process.returncode is None or test.may_have_context:
            return False
        devices = [self._devices[ordinal] for ordinal in test.devices] or self._devices
        fresh = time.monotonic() - _LONGEST_GAP
        cards = map(self._cards.get, devices)
        return all(card and card.clear_since <= test.began and card.last.time >= fresh for card in cards)
