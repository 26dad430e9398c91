"""The end of a run or a merge: its reports, and its summary."""

from __future__ import annotations

import os
from collections.abc import Iterable

from hitrun.commands.destination import Destination
from hitrun.model.results import Report
from hitrun.report import closing
from hitrun.report.terminal import Terminal


def publish(report: Report, destination: Destination, terminal: Terminal, built: Iterable[str] = ()) -> None:
    """`built` are the ids of the builds that succeeded."""
    written = destination.publish(report, built)
    if os.environ.get("GITHUB_ACTIONS") == "true" and not destination.options.part:
        from hitrun.integrations import github

        github.publish(report, terminal)
    closing.conclude(report, written, terminal)
