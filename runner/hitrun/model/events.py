"""What a run tells its reporters while it goes."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from hitrun.model.results import CaseResult, Status


class Notice(Struct, frozen=True):
    """Something the user should see now, such as a wait."""

    text: str
    lasting: bool = False  # The reports carry it too.
    at_once: bool = True  # If not, the terminal has it only among the closing notes.


class BuildProgress(Struct, frozen=True):
    done: int
    total: int
    step: str


class CommandStarted(Struct, frozen=True):
    """For the verbose mode."""

    subject: str
    command: str


class OutputCame(Struct, frozen=True):
    """For `--stream`. Its secrets are hidden."""

    subject: str
    lines: list[str]


class CasesPlanned(Struct, frozen=True):
    """One case has become these. Each is an error until its result comes."""

    unfinished: list[CaseResult]
    instead_of: str


class CasesSplit(Struct, frozen=True):
    """The programs' cases have been dealt out to the shards."""

    digest: str


class RunEnding(Struct, frozen=True):
    """The run ends before its cases do."""

    reason: str


class CaseFinished(Struct, frozen=True):
    result: CaseResult


class CaseReopened(Struct, frozen=True):
    """Its result is taken back, and another will come."""

    unfinished: CaseResult
    had_status: Status


Event = (
    Notice
    | BuildProgress
    | CommandStarted
    | OutputCame
    | CasesPlanned
    | CasesSplit
    | CaseFinished
    | CaseReopened
    | RunEnding
)
Emit = Callable[[Event], None]
