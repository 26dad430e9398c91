"""A case's result: from one try, from all its tries, or from what kept it from running."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from hitrun.build.manifest import Outcome
from hitrun.judge.attempt import Attempt, ProgramRun
from hitrun.judge.programs import CALL_ANSWER, ZERO, judge_program
from hitrun.judge.verdict import SKIP_AS_FAILURE, Verdict
from hitrun.model.results import BUILD_ORDER, CaseResult, problem
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Inventory, attribute_report
from hitrun.spec.matchers import Observed
from hitrun.spec.models import Target


def _judge_leftovers(program: ProgramRun, held: tuple[int, ...], verdict: Verdict) -> None:
    if program.outlived_by:
        verdict.warnings.append(f"it left processes running, which were ended: {', '.join(program.outlived_by[:10])}")
    if program.unkillable:
        verdict.error = f"{', '.join(program.unkillable)} survived SIGKILL"
        if held:
            verdict.error += f"; device {', '.join(map(str, held))} is not handed out again"


def _judge_run(case: Case, seen: ProgramRun, verdict: Verdict) -> None:
    if case.imported:
        from hitrun.judge.imported import judge_imported

        judge_imported(case, seen, verdict)
    elif case.body.ranks:
        from hitrun.judge.ranks import judge_ranks

        judge_ranks(case, seen, verdict)
    else:
        judge_program(case, seen, verdict)
    verdict.error = verdict.error or seen.doubt
    if seen.findings:  # Whatever else went wrong most likely follows from them.
        verdict.failure = "\n".join(filter(None, (seen.findings, verdict.error, verdict.failure)))
        verdict.error = ""


def _verdict(case: Case, attempt: Attempt, inventory: Inventory) -> Verdict:
    body, verdict = case.body, Verdict()
    if attempt.visible:
        from hitrun.judge.devices import judge_devices

        judge_devices(case, attempt.visible, inventory, verdict)
    if attempt.program:
        _judge_run(case, attempt.program, verdict)
    if attempt.cut_short:
        verdict.error, verdict.unmet = "the run ended before it did", []
    elif attempt.error:
        verdict.error = attempt.error
    elif (body.probes and not attempt.visible) or ((body.run or body.call) and not attempt.program):
        verdict.error = verdict.error or "it never ran"
    if attempt.program:
        _judge_leftovers(attempt.program, attempt.held, verdict)
    return verdict


def of_attempt(case: Case, attempt: Attempt, inventory: Inventory) -> CaseResult:
    """`inventory` has the run's devices."""
    verdict = _verdict(case, attempt, inventory)
    has_findings = bool(attempt.program and attempt.program.findings)
    result = case.result(*verdict.conclusion("" if has_findings else case.body.xfail))
    result.has_findings = has_findings
    result.unmet, result.warnings, result.metrics = tuple(verdict.unmet), tuple(verdict.warnings), verdict.metrics
    result.started, result.duration, result.held = attempt.started, attempt.duration, attempt.held
    result.command, result.environment, result.unfinished = attempt.command, attempt.environment, attempt.cut_short
    if program := attempt.program:
        result.stdout = CALL_ANSWER.sub("", program.stdout) if case.body.call else program.stdout
        result.stderr, result.exit_code, result.survivors = program.stderr, program.returncode, program.unkillable
    if case.body.report and attempt.visible:
        result.stdout += attribute_report(attempt.visible)
    return result


def expects_failure(case: Case) -> bool:
    """Such a test may pass because its device is dead."""
    if test := case.imported:
        patterns = " ".join(pattern.text.lower() for pattern in test.pass_patterns)
        return test.will_fail or "fail" in patterns or "error" in patterns
    expect = case.body.expect
    if expect.signal or (expect.error and expect.error != ZERO):
        return True
    return bool(expect.exit_code and any(expect.exit_code.holds(Observed(code)) for code in range(1, 256)))


def retry_stays(case: Case, failure: CaseResult) -> bool:
    """Whether a pass on another device would say nothing of this failure, as where a device's health is the cause."""
    return expects_failure(case) or any(unmet.pci for unmet in failure.unmet)


def deserves_retry(case: Case, result: CaseResult, earlier_tries: int) -> bool:
    if result.has_findings:  # A race is still there when the next try misses it.
        return False
    # A pass under xfail is no accident to try again.
    return result.status == "failed" and not case.body.xfail and earlier_tries < case.body.retries


def of_tries(tries: Sequence[CaseResult]) -> CaseResult:
    """All but the last have failed."""
    *failed, last = tries
    if not failed:
        return last
    if last.status == "skipped":
        return of_tries(failed)  # A skip does not make up for a failure.
    if last.status == "passed":
        last = structs.replace(last, status="flaky", message=f"passed on try {len(tries)}")
    return structs.replace(last, tries=tuple(failed))


def without_running(case: Case) -> CaseResult:
    return case.result("error", case.error) if case.error else case.result("skipped", case.skip)


def of_error(case: Case, message: str, output: str = "", log: str = "") -> CaseResult:
    return structs.replace(case.result("error", message), stderr=output, log=log)


def of_unbuilt(case: Case, outcomes: Sequence[Outcome]) -> CaseResult | None:
    """None if all that it needs was built."""
    for outcome in outcomes:
        if outcome.status == "failed":
            return of_error(case, outcome.message, outcome.detail, outcome.log)
    return next((case.result("skipped", each.message) for each in outcomes if each.status == "skipped"), None)


def of_failed_fixture(case: Case, step: CaseResult, own: CaseResult | None) -> CaseResult:
    """`step` is the command of the fixture that failed. `own` is the case's result, if it ran meanwhile."""
    message = f"its fixture failed: {step.id}: {'; '.join(step.reasons)}"
    if own:
        return structs.replace(own, status="error", message=message, unmet=())
    return structs.replace(of_error(case, message, step.stderr, step.log), stdout=step.stdout, command=step.command)


def of_failed_teardown(step: CaseResult, used_by: str) -> CaseResult:
    own = problem(f"fixture {step.id}", "; ".join(step.reasons))
    own.used_by = used_by
    return structs.replace(own, stdout=step.stdout, stderr=step.stderr, command=step.command, log=step.log)


def of_target(target: Target, outcome: Outcome, place: int) -> CaseResult:
    """For a build that no test reports."""
    result = CaseResult(target.case_id, f"build:{target.name}", target.spec.name, "passed", 0.0)
    result.order, result.location = (BUILD_ORDER, place), target.location
    if outcome.status != "built":
        result.status = "error" if outcome.status == "failed" else "skipped"
        result.message, result.stderr, result.log = outcome.message, outcome.detail, outcome.log
    return result


def under_fail_on_skip(result: CaseResult) -> CaseResult:
    if result.status != "skipped":
        return result
    return structs.replace(result, status="failed", message=f"{SKIP_AS_FAILURE}: {result.message}")
