"""`--fail-on-flaky`. A flaky case keeps its status, and gets an error beside it that every reader of a report sees."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import structs

from hitrun.model.results import CaseResult, Report, problem


def under_fail_on_flaky(report: Report) -> Iterator[CaseResult]:
    if not report.summary["flaky"]:
        return
    known = {case.id for case in report.cases("error")}  # From the parts of a merge.
    for case in report.cases("flaky"):
        first = (*case.tries, case)[0]
        error = problem(f"flaky {case.id}", f"flaky, under --fail-on-flaky: {'; '.join(first.reasons)}")
        if error.id not in known:
            shown = {"stdout": first.stdout, "stderr": first.stderr, "command": first.command, "log": first.log}
            yield structs.replace(error, **shown, location=case.location, source=case.source, used_by=case.base_id)
