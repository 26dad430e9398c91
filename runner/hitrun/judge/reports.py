"""What a framework's report on a case adds to the verdict on its program."""

from __future__ import annotations

from hitrun.judge.attempt import CaseReport, ProgramRun
from hitrun.judge.verdict import Verdict
from hitrun.model.results import Unmet
from hitrun.spec.matchers import Matcher
from hitrun.spec.models import ANY_EXIT, Body

# On stderr it may be read after the case's end, so it is also searched for in the whole output.
HIP_SKIP = Matcher("contains", "HIP_SKIP_THIS_TEST")
CATCH2_ALL_SKIPPED = 4
ENDED_EARLY = "no result: the program ended early"


def has_failure(report: CaseReport) -> bool:
    return report.ending == "failed" or bool(report.stray_failure)


def mixed_up(seen: ProgramRun) -> str:
    """Why the way that the process ended may be another case's doing."""
    report = seen.report
    was_cut = seen.timed_out or not report.is_complete or (seen.returncode or 0) < 0
    if report.others and report.ending not in ("failed", "unfinished") and was_cut:
        return f"its program cannot run it without '{report.others[0]}', and did not get through both"
    return report.confusion


def own_exit_code(body: Body, report: CaseReport, code: int) -> int:
    """Without what the framework puts in it for a skip, or for another case."""
    if code > 0 and report.another_failed and not has_failure(report):
        return 0
    if body.framework == "catch2" and report.ending == "skipped" and report.is_complete:
        return 0 if code == CATCH2_ALL_SKIPPED else code
    return code


def judge_report(body: Body, report: CaseReport, code: int, verdict: Verdict) -> None:
    expect = body.expect
    may_end_early = expect.signal or (code != 0 and expect.exit_code not in (None, ANY_EXIT))
    said = ""
    if report.ending == "failed":
        said = f"a failure at {report.reason}" if report.reason else "a failure"
    elif report.stray_failure:
        said = f"a failure outside the case, at {report.stray_failure}"
    elif report.ending == "unstarted":
        said = "no result: the case was not seen to start"
    elif report.ending == "skipped":
        verdict.skip = report.reason
    elif not report.is_complete or report.ending == "unfinished":
        said = "" if may_end_early else ENDED_EARLY
    if not said:
        return
    verdict.unmet.append(Unmet(body.framework, "to report a pass", said))
    if report.ending == "unstarted" and not report.stray_failure and (code == 0 or may_end_early or body.xfail):
        # Not a failure, which `xfail` would excuse.
        verdict.error = "its program did not start this case, or did not report it"
