"""The results of cases that shared a process. Each is judged with the exit code that it would have alone."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from msgspec import structs

from hitrun.judge import programs, reports
from hitrun.judge.attempt import Attempt, ProgramRun
from hitrun.judge.cases import of_attempt
from hitrun.model.results import CaseResult, Unmet, problem
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Inventory
from hitrun.spec.matchers import Matcher
from hitrun.words import counted, describe_exit


def sought_in_output(case: Case) -> list[Matcher]:
    return [reports.HIP_SKIP] if case.imported else programs.sought_in_output(case)


def sought_after_failure(case: Case) -> list[Matcher]:
    """AddressSanitizer exits with 1, as a framework does after a failure."""
    return [*sought_in_output(case), Matcher("contains", "Sanitizer")]


def exit_code_alone(framework: str, case: Case, seen: ProgramRun) -> int:
    """Only CTest's verdict depends on it. A skip of AMD's suite is a pass to Catch2."""
    is_catch2_skip = framework == "catch2" and seen.report.ending == "skipped" and not seen.shows(reports.HIP_SKIP)
    return reports.CATCH2_ALL_SKIPPED if case.imported and is_catch2_skip else 0


def without_skip_code(framework: str, seen: ProgramRun) -> ProgramRun:
    """For a process whose cases were all skipped."""
    is_skip_code = framework == "catch2" and seen.returncode == reports.CATCH2_ALL_SKIPPED
    return structs.replace(seen, returncode=0) if is_skip_code else seen


def is_usual_after_failure(framework: str, seen: ProgramRun) -> bool:
    """Catch2 counts failed assertions, of which it stops at the first, or exits with 42."""
    return (
        seen.report.is_complete
        and not seen.timed_out
        and seen.returncode in ((1,) if framework == "gtest" else (1, 42))
    )


def of_member(case: Case, attempt: Attempt, inventory: Inventory) -> CaseResult:
    assert attempt.program
    result, report = of_attempt(case, attempt, inventory), attempt.program.report
    result.batched = True
    if case.imported and case.body.run:
        result.command = (*attempt.command[: -len(case.body.run.words)], *case.body.run.words)
    # CTest's verdict goes by the exit code, which here may be 0 for a case that failed or never ended.
    has_passed = report.ending in ("passed", "skipped") and report.is_complete
    if reports.has_failure(report) and not result.fails:
        return failed_late(result, "its framework", report.reason or report.stray_failure)
    is_unsaid = case.imported and result.status == "failed" and report.ending == "unfinished"
    if is_unsaid or (result.status == "passed" and not has_passed):
        unmet = Unmet("its framework", "to report a pass", reports.ENDED_EARLY)
        return structs.replace(result, status="failed", unmet=(*result.unmet, unmet))
    return result


def may_have_left_early(result: CaseResult) -> bool:
    """By `exit`, in which Catch2's XML reporter may crash."""
    return result.exit_code in (0, -signal.SIGSEGV)


def failed_late(result: CaseResult, framework: str, place: str) -> CaseResult:
    unmet = Unmet(framework, "to report a pass", f"a failure at {place}" if place else "a failure")
    return structs.replace(result, status="failed", message="", unmet=(unmet,))


def of_disturbed(alone: CaseResult, failures: Sequence[CaseResult], before: Sequence[Case]) -> CaseResult:
    company = f"behind {counted(len(before), 'case')}, from {before[0].id.inner} to {before[-1].id.inner}"
    if len(before) == 1:
        company = f"behind {before[0].id.inner}"
    message = f"earlier cases disturb it: it passes alone, and failed twice {company}"
    return structs.replace(alone, status="flaky", message=message, tries=tuple(failures), disturbed=True)


def of_own_failure(failure: CaseResult) -> CaseResult:
    note = "it failed once in a shared process, and not alone or behind the same cases: the failure comes and goes"
    return structs.replace(failure, warnings=(*failure.warnings, note))


def of_unexplained(ending: CaseResult, cases: Sequence[Case], number: int) -> CaseResult:
    what = "; ".join(ending.reasons) or describe_exit(ending.exit_code)
    names = ", ".join(str(case.id.inner) for case in cases[:20]) + (", ..." if len(cases) > 20 else "")
    message = f"a process of {counted(len(cases), 'case')} ended badly, and no single case was found at fault: {what}"
    own = problem(f"batch {number} from {cases[0].id}", f"{message}\nits cases: {names}")
    return structs.replace(own, stdout=ending.stdout, stderr=ending.stderr, command=ending.command, log=ending.log)
