"""The child that asks the driver about health and memory. Each device has threads, so a hang holds up no other."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

import msgspec

from hitrun.kinds import Kind
from hitrun.machine import other_processes
from hitrun.platforms import sysfs
from hitrun.platforms.amd_health import Amdgpu
from hitrun.platforms.health import (
    Address,
    Health,
    Lost,
    LostCards,
    LostError,
    MemorySample,
    Message,
    Question,
    Reader,
    Sample,
    UnreadableError,
    Xid,
)
from hitrun.process.aside import NEWS, REQUESTS

_LAST_XIDS = 0.05  # For those that the driver still has to deliver.
_MEMORY_PERIOD = 0.05
_writing, _telling_news = threading.Lock(), threading.Lock()


def _say(message: Message) -> None:
    with _writing:
        sys.stdout.buffer.write(b"\n" + msgspec.json.encode(message) + b"\n")
        sys.stdout.buffer.flush()


def _reader(platform: str) -> Reader:
    if platform == "amd":
        return Amdgpu()
    try:
        from hitrun.platforms.nvidia_health import Nvml  # noqa: PLC0415 (it loads pynvml)
    except (ImportError, AttributeError) as error:  # The package `pynvml` has a module of the same name.
        raise UnreadableError(f"nvidia-ml-py is missing or too old: {error}") from None
    return Nvml()


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _by_owner(held: dict[int, int | None], owners: dict[int, int]) -> dict[int, int | None]:
    sums: dict[int, int | None] = dict.fromkeys(owners.values())
    for pid, memory in held.items():
        if memory is not None:
            sums[owners[pid]] = (sums[owners[pid]] or 0) + memory
    return sums


class _Driver:
    def __init__(self, question: Question) -> None:
        self._question = question
        self._opened: Reader | UnreadableError | LostError
        try:
            self._opened = _reader(question.platform)
        except (UnreadableError, LostError) as error:
            self._opened = error

    @property
    def _reader(self) -> Reader:
        """If the driver could not be opened, that error is the answer to every question."""
        if isinstance(self._opened, Exception):
            raise self._opened
        return self._opened

    def _health(self, reader: Reader, device: Address) -> Health:
        readings = reader.readings(device)
        readings["other_processes"] = lambda: other_processes.count(
            lambda: reader.processes(device), self._question.hitrun, reader.compute_file
        )
        values, details = {}, {}
        for name, read in readings.items():
            try:
                answer = read()
            except UnreadableError as error:
                details[name] = str(error)
                continue
            if isinstance(answer, tuple):
                values[name], details[name] = answer
            else:
                values[name] = answer
        return Health(values, details)

    def sample(self, device: Address) -> None:
        began = time.time()
        try:
            health = self._health(self._reader, device)
        except UnreadableError as error:
            health = Health(unread=str(error))
        except LostError as error:
            health = Health(fault=str(error), fault_kind=Kind.RUNTIME_FAULT)
        _say(Sample(began, device, health))

    def follow_memory(self, device: Address) -> None:
        if isinstance(reader := self._opened, Exception):
            return
        owners: dict[int, int] = {}
        with open(NEWS, "wb", closefd=False) as news:
            while True:
                began, used, sessions = time.monotonic(), None, None
                with contextlib.suppress(UnreadableError, LostError):
                    used = reader.memory_used(device)
                with contextlib.suppress(UnreadableError, LostError):
                    held = reader.memory_by_process(device)
                    # A process's memory may outlast it, so its owner is kept for as long as the driver lists it.
                    owners = {pid: owners.get(pid) or self._owner(pid) for pid in held}
                    sessions = _by_owner(held, owners)
                with _telling_news:
                    news.write(msgspec.json.encode(MemorySample(began, device, used, sessions)) + b"\n")
                    news.flush()
                time.sleep(max(0.0, began + _MEMORY_PERIOD - time.monotonic()))

    def _owner(self, pid: int) -> int:
        return other_processes.session_under(pid, self._question.hitrun) or -pid

    def lost(self) -> LostCards:
        question = self._question
        try:
            only_own = question.task == "own lost"
            reasons = sysfs.lost_cards(self._reader, question.devices, is_masked=question.is_masked, only_own=only_own)
            return LostCards(reasons)
        except UnreadableError as error:
            return LostCards(unread=str(error))
        except LostError as error:
            return LostCards(fault=str(error), fault_kind=Kind.RUNTIME_FAULT)

    def listen(self) -> None:
        with contextlib.suppress(UnreadableError, LostError):
            _thread(self._pass_on, self._reader.listen())

    def _pass_on(self, xids: Iterator[tuple[str, int]]) -> None:
        for card, number in xids:
            _say(Xid(time.time(), card, number))

    def serve(self, device: Address, requests: SimpleQueue[bool]) -> None:
        """One sample answers all the requests that wait. False ends them."""
        waiting = [True]
        while all(waiting):
            waiting = [requests.get()]
            while not requests.empty():
                waiting.append(requests.get())
            if any(waiting):
                self.sample(device)


def _watch(driver: _Driver) -> None:
    """Each line of the requests names a device to read now. Its memory is followed from the first."""
    driver.listen()
    queues: dict[Address, SimpleQueue[bool]] = {}
    threads = []
    with open(REQUESTS, "rb", closefd=False) as requests:
        for line in requests:
            device = msgspec.json.decode(line, type=Address)
            if device not in queues:
                queues[device] = SimpleQueue()
                _thread(driver.follow_memory, device)
                threads.append(_thread(driver.serve, device, queues[device]))
            queues[device].put(True)
    for queue in queues.values():
        queue.put(False)
    for thread in threads:
        thread.join()
    time.sleep(_LAST_XIDS)


def main() -> None:
    question = msgspec.json.decode(sys.argv[1], type=Question)
    driver = _Driver(question)
    if question.task == "watch":
        _watch(driver)
    elif question.task in ("lost", "own lost"):
        _say(Lost(driver.lost()))
    else:
        for thread in [_thread(driver.sample, device) for device in question.devices]:
            thread.join()
    os._exit(0)  # Closing NVML in good order is one more call that may hang.
