"""The findings of one try, and the status that they add up to."""

from __future__ import annotations

from msgspec import Struct

from hitrun.model.results import Metric, Status, Unmet

PASSED_UNDER_XFAIL = "it passed, but xfail expects it to fail"
SKIP_AS_FAILURE = "skipped, under --fail-on-skip"


class Verdict(Struct):
    """An error outweighs a failure, a failure a skip, and a skip a pass."""

    error: str = ""
    failure: str = ""
    unmet: list[Unmet] = []
    skip: str = ""
    warnings: list[str] = []
    metrics: dict[str, Metric] = {}

    def conclusion(self, xfail: str) -> tuple[Status, str]:
        if self.error:
            return "error", self.error
        if self.failure or self.unmet:
            return ("xfailed", f"expected to fail: {xfail}") if xfail else ("failed", self.failure)
        if self.skip:
            return "skipped", self.skip
        return ("failed", f"{PASSED_UNDER_XFAIL}: {xfail}") if xfail else ("passed", "")
