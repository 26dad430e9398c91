"""The end of a run or a merge: its history, its reports, and its summary."""

from __future__ import annotations

import os
from collections.abc import Iterable

from hitrun.commands.destination import Destination
from hitrun.model.results import Report
from hitrun.report import closing
from hitrun.report.terminal import Terminal


def publish(report: Report, destination: Destination, terminal: Terminal, built: Iterable[str] = ()) -> None:
    """`built` are the ids of the builds that succeeded."""
    options, entry = destination.options, None
    if options.fail_on_flaky:
        from hitrun.judge.flaky import under_fail_on_flaky

        report.extend(under_fail_on_flaky(report))
    if options.history and not options.part:
        from hitrun.commands.with_history import Entry

        entry = Entry(options.history, report)
        report = entry.report
    written = destination.publish(report, built)
    if entry:
        entry.add()
    if os.environ.get("GITHUB_ACTIONS") == "true" and not options.part:
        from hitrun.integrations import github

        github.publish(report, terminal)
    closing.conclude(report, written, terminal)
