"""What a run tells its reporters while it goes."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from hitrun.results.model import CaseResult


class Notice(Struct, frozen=True):
    """Something the user should see now, such as a wait."""

    text: str
    lasting: bool = False  # The reports carry it too.


class BuildProgress(Struct, frozen=True):
    done: int
    total: int
    step: str


class CommandStarted(Struct, frozen=True):
    """For the verbose mode."""

    subject: str
    command: str


class CaseFinished(Struct, frozen=True):
    result: CaseResult


Event = Notice | BuildProgress | CommandStarted | CaseFinished
Emit = Callable[[Event], None]
