"""The end of a run or a merge: its history, its reports, and its summary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import structs

from hitrun.commands.destination import Destination
from hitrun.commands.with_history import NewRun
from hitrun.integrations import github
from hitrun.model.results import CaseResult, Report, problem
from hitrun.report import closing
from hitrun.report.blame import bad_cards
from hitrun.report.terminal import Terminal, is_under_github


def publish(report: Report, destination: Destination, terminal: Terminal, built: Iterable[str] = ()) -> None:
    """`built` are the ids of the builds that succeeded."""
    options, new_run = destination.options, None
    report.extend(bad_cards(report))
    if options.fail_on_flaky:
        report.extend(_under_fail_on_flaky(report))
    if options.history and not options.part:
        new_run = NewRun(options.history, report)
        report = new_run.report
    written = destination.publish(report, built)
    if new_run:
        new_run.add()
    if is_under_github() and not options.part:
        github.publish(report, terminal)
    closing.conclude(report, written, terminal)


def _under_fail_on_flaky(report: Report) -> Iterator[CaseResult]:
    """A flaky case keeps its status, and gets an error beside it that every reader of a report sees."""
    known = {case.id for case in report.cases("error")}  # From the parts of a merge.
    for case in report.cases("flaky"):
        first = (*case.tries, case)[0]
        error = problem(f"flaky {case.id}", f"flaky, under --fail-on-flaky: {'; '.join(first.reasons)}")
        if error.id not in known:
            shown = {"stdout": first.stdout, "stderr": first.stderr, "command": first.command, "log": first.log}
            yield structs.replace(error, **shown, location=case.location, source=case.source, used_by=case.base_id)
