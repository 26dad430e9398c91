"""A command that was started, and what became of it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

from hitrun.process.tasks import Future

STDOUT, STDERR = 0, 1
# Where a command finds the descriptors that it keeps open. Scripts use those below as they like.
FIRST_KEPT = 10
NEVER = float("inf")

Sink = Callable[[int, bytes], None]


class Streams(enum.Enum):
    APART = enum.auto()
    MERGED = enum.auto()  # Both come as stdout, in the order in which they were written.
    IN_STEP = enum.auto()  # Apart, but stderr is never more than one write to stdout early, and never late.
    TERMINAL = enum.auto()  # It has hitrun's own three streams and its terminal, and the sink gets nothing.


class Process(Future):
    """One command and everything that descends from it. Its times are those of `Supervisor.clock`."""

    def __init__(self, pid: int, owner: int, started_at: float, sink: Sink, kept: Sequence[int]) -> None:
        super().__init__()
        self.pid = pid
        self.owner = owner
        self.sink = sink
        self.kept = kept
        self.label = ""  # What a user calls the work that it is doing, if a user would wait for that.
        self.started_at = started_at  # Of that work.
        self.returncode: int | None = None  # Negative for a signal.
        self.exited_at: float | None = None  # It is done later if it left processes behind.
        self.timed_out = False
        self.cut_short = False  # Ended because the run is ending.
        self.was_killed = False  # It did not end when asked to, so it was sent SIGKILL.
        self.outlived_by: list[str] = []
        self.unkillable: list[str] = []
        self.pipes: list[int] = []
        self.streams = Streams.APART
        self.orphans: set[int] = set()
        self.in_doubt = False  # An orphan lives that may be its own, or a running command's.
        self.deadline = NEVER
        self.terminated_at: float | None = None
        self.asked_to_end: set[int] = set()
        self.is_spared = False  # When the run is stopped, unless a second signal comes.
        self.exit: Future | None = None
        self.awaits_output = False  # As under CTest, it runs for as long as any of its processes may print.

    def let_leftovers_live(self) -> Future:
        """Until it is terminated. The future is the end of the command itself."""
        self.exit = Future()
        self.callbacks.append(self.exit.finish)
        return self.exit

    @property
    def is_open(self) -> bool:
        return self.awaits_output and bool(self.pipes) and self.terminated_at is None

    @property
    def is_ending(self) -> bool:
        return self.returncode is not None or self.terminated_at is not None


class Output:
    """A sink that keeps everything, for commands that say little."""

    def __init__(self) -> None:
        self._streams = (bytearray(), bytearray())

    def __call__(self, stream: int, data: bytes) -> None:
        if len(self._streams[stream]) < 64 << 20:
            self._streams[stream].extend(data)

    @property
    def stdout_bytes(self) -> bytes:
        return bytes(self._streams[STDOUT])

    @property
    def stdout(self) -> str:
        return self._streams[STDOUT].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._streams[STDERR].decode(errors="replace")
