"""What the judges find in one attempt, and the outcome that it adds up to."""

from __future__ import annotations

from msgspec import Struct

from hitrun.kinds import Kind
from hitrun.model.attempt import Outcome
from hitrun.model.results import Metric, Unmet


class Findings(Struct):
    """An error outweighs a failure, a failure a skip, and a skip a pass."""

    error: str = ""
    error_kind: Kind = Kind.OTHER
    about: list[str] = []  # The PCI addresses of the devices that the error is about.
    failure: str = ""
    failure_kind: Kind = Kind.OTHER
    unmet: list[Unmet] = []
    skip: str = ""
    warnings: list[str] = []
    metrics: dict[str, Metric] = {}
    within_unchecked: bool = False

    def set_error(self, message: str, kind: Kind = Kind.OTHER) -> None:
        self.error, self.error_kind = message, kind

    def gravest(self) -> tuple[Outcome, str, Kind]:
        if self.error:
            return "error", self.error, self.error_kind
        if self.failure or self.unmet:
            return "failed", self.failure, self.failure_kind
        return "skipped" if self.skip else "passed", self.skip, Kind.OTHER
