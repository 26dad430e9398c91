"""Asking about the devices' health. On hardware that is a child's job, since a sick driver hangs its caller."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

import msgspec

from hitrun.errors import MachineError
from hitrun.kinds import Kind
from hitrun.machine.backend import Backend
from hitrun.machine.probe import ProbeCutShortError
from hitrun.platforms.health import Address, Health, Lost, LostCards, Message, Question, Sample, Task
from hitrun.process.supervisor import Output, Process, Supervisor
from hitrun.words import describe_exit

TIME_LIMIT = 20.0
_NOT_OURS = "the caller's environment loads the simulator"


def child_command(question: Question) -> list[str]:
    code = f"import sys; sys.path[:] = {sys.path!r}; from hitrun.machine.health_child import main; main()"
    return [sys.executable, "-c", code, msgspec.json.encode(question).decode()]


def messages(output: bytes) -> Iterator[Message]:
    """What the child said. A vendor's library may print other lines."""
    decoder = msgspec.json.Decoder(Message)
    for line in output.splitlines():
        with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
            yield decoder.decode(line)


def simulated_health(backend: Backend, device: Address) -> Health:
    for each in backend.simulator.devices if backend.simulator else ():
        if (each.uuid, each.pci.lower()) == (device.uuid, device.pci.lower()):
            return Health(each.health, unread="the machine file does not give it")
    return Health(unread=_NOT_OURS)


def _simulated_losses(backend: Backend) -> LostCards:
    if not backend.simulator:
        return LostCards(unread=_NOT_OURS)
    return LostCards({each.pci: "the runtime does not show it" for each in backend.simulator.devices if each.is_lost})


def _kind_of_silence(process: Process) -> Kind:
    return Kind.RUNTIME_HUNG if process.timed_out else Kind.OTHER


class Inquiry:
    """One run of the child, which several cases may share. Await its process, if it has one, before asking it."""

    def __init__(
        self,
        backend: Backend,
        supervisor: Supervisor,
        task: Task,
        devices: Sequence[Address],
        timeout: float | None,
        *,
        is_masked: bool = False,
    ) -> None:
        self._backend = backend
        self._output = Output()
        self._limit = min(timeout or TIME_LIMIT, TIME_LIMIT)
        self.process: Process | None = None
        if not backend.simulated:
            question = Question(task, backend.platform, os.getpid(), tuple(devices), is_masked)
            try:
                self.process = supervisor.start(child_command(question), os.environ, self._output, timeout=self._limit)
            except OSError as error:
                raise MachineError(f"the health reader could not start: {error.strerror}") from None

    def _silence(self, process: Process) -> str:
        if process.cut_short:
            raise ProbeCutShortError("the run ended before the health check did")
        if process.timed_out:
            return f"the driver did not answer a health query within {self._limit:g} s: it may hang"
        last_words = self._output.stderr.strip().rpartition("\n")[2][:300]
        return f"the health reader ended with {describe_exit(process.returncode)} and no answer. {last_words}".strip()

    def health(self, device: Address) -> Health:
        if not self.process:
            return simulated_health(self._backend, device)
        for message in messages(self._output.stdout_bytes):
            if isinstance(message, Sample) and message.device == device:
                return message.health
        return Health(fault=self._silence(self.process), fault_kind=_kind_of_silence(self.process))

    def lost(self) -> LostCards:
        if not self.process:
            return _simulated_losses(self._backend)
        for message in messages(self._output.stdout_bytes):
            if isinstance(message, Lost):
                return message.cards
        return LostCards(fault=self._silence(self.process), fault_kind=_kind_of_silence(self.process))
