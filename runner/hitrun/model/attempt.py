"""An attempt: one run of a case, or the reason why there was none. It is a fact, and never changes."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from hitrun.kinds import Kind
from hitrun.model.results import Metric, Unmet, UsedDevice

# What became of this one run. A case's status also depends on its other attempts, on `xfail` and on the options.
Outcome = Literal["passed", "skipped", "failed", "error"]
# A try is a first run or a retry. The others examine the try before them, which had company: they run the case
# alone in a process, again behind the same cases, solo: alone on its devices, or in its whole program.
Purpose = Literal["try", "alone", "replay", "solo", "whole"]
# pytest has more statuses than outcomes: a failure may be an error, and a pass may be flaky or an expected failure.
Standing = Literal["error", "flaky", "xfailed"]


class Attempt(Struct, frozen=True, gc=False, omit_defaults=True):
    outcome: Outcome
    message: str = ""
    kind: Kind = Kind.OTHER
    about: tuple[str, ...] = ()  # The PCI addresses of the devices that the message is about.
    unmet: tuple[Unmet, ...] = ()
    warnings: tuple[str, ...] = ()
    metrics: dict[str, Metric] = {}
    within_unchecked: bool = False
    standing: tuple[Standing, str] | None = None  # With the framework's reason.
    purpose: Purpose = "try"
    batched: bool = False  # Its process had other cases too.
    behind: tuple[str, ...] = ()  # Of a replay: the names of the cases that ran before it.
    beside: tuple[str, ...] = ()  # What else ran on its devices meanwhile, unless it passed.
    needs_room: bool = False  # Of a solo run: the failure before it was for want of memory.
    opens_batch: bool = False  # On a shared GPU, so its time includes a wait for its context.
    gpu_memory: int = 0  # The most bytes that its process was seen to hold on one device.
    gpu_used: bool | None = None  # Whether its process had a GPU context. None where the machine cannot tell.
    started: float = 0.0
    duration: float = 0.0
    held: tuple[int, ...] = ()
    devices: tuple[UsedDevice, ...] = ()  # Those that a failure is about, if it held none.
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}  # What hitrun and the spec set.
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    log: str = ""
    cut_short: bool = False  # The run ended before it did.
    survivors: tuple[str, ...] = ()  # Its processes that SIGKILL did not end.
    pool: dict[str, dict[str, int]] | None = None  # The resource file that it wrote.

    @property
    def fails(self) -> bool:
        return self.outcome in ("failed", "error")

    @property
    def reasons(self) -> list[str]:
        return [*filter(None, [self.message]), *map(str, self.unmet)]


class FailedStep(Struct, frozen=True):
    """A command of a fixture that failed."""

    id: str
    attempt: Attempt
