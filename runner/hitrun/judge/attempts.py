"""Making attempts: from what was observed in one run of a case, or from what kept the case from running."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct, structs

from hitrun.build.manifest import Outcome
from hitrun.judge.devices import judge_devices
from hitrun.judge.findings import Findings
from hitrun.judge.programs import CALL_ANSWER, judge_program
from hitrun.judge.ranks import judge_ranks
from hitrun.judge.seen import Seen
from hitrun.kinds import Kind
from hitrun.machine.gpu_use import Use
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.platforms.inventory import Inventory, attribute_report

_NOTHING_SEEN = Seen(None)


class Observed(Struct):
    """All that is known of one run of a case, before it is judged."""

    started: float = 0.0
    duration: float = 0.0
    held: tuple[int, ...] = ()
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    batched: bool = False
    is_debugged: bool = False
    visible: Inventory | None = None  # What the probe saw, if the case asks about the devices.
    program: Seen | None = None
    use: Use = Use()
    error: str = ""  # What kept it from starting, or from being judged.
    error_kind: Kind = Kind.OTHER
    cut_short: bool = False  # The run ended before it did.


def _judge_run(case: Case, seen: Seen, found: Findings) -> None:
    if case.body.ranks:
        judge_ranks(case, seen, found)
    else:
        judge_program(case, seen, found)
    found.error = found.error or seen.doubt
    if seen.sanitizer_report:  # Whatever else went wrong most likely follows from what it found.
        found.failure = "\n".join(filter(None, (seen.sanitizer_report, found.error, found.failure)))
        found.failure_kind = Kind.SANITIZER
        found.set_error("")


def _judge_gpu_use(wanted: bool | None, used: bool | None, found: Findings) -> None:
    if wanted is None or found.gravest()[0] != "passed":
        return
    if used is None:
        found.skip = "`expect.gpu_used` was not checked: this machine could not tell whether the test used a GPU"
    elif used != wanted:
        said = {True: "a GPU context", False: "no GPU context"}
        found.unmet.append(Unmet("gpu_used", said[wanted], said[used]))


def _judge_leftovers(seen: Seen, held: tuple[int, ...], found: Findings) -> None:
    if seen.outlived_by:
        found.warnings.append(f"it left processes running, which were ended: {', '.join(seen.outlived_by[:10])}")
    if seen.unkillable:
        lost = f"; device {', '.join(map(str, held))} is not handed out again" if held else ""
        found.set_error(f"{', '.join(seen.unkillable)} survived SIGKILL{lost}", Kind.SURVIVOR)


def _findings(case: Case, observed: Observed, inventory: Inventory) -> Findings:
    body, found = case.body, Findings()
    if observed.visible:
        judge_devices(case, observed.visible, inventory, found)
    if observed.is_debugged:  # The exit code is the debugger's, the output went unread, and the user may change both.
        found.skip = "it ran under a debugger, so it has no verdict"
    elif observed.program:
        _judge_run(case, observed.program, found)
        _judge_gpu_use(body.expect.gpu_used, observed.use.used, found)
    if observed.cut_short:
        found.set_error("the run ended before it did")
        found.unmet.clear()
    elif observed.error:
        found.set_error(observed.error, observed.error_kind)
    elif (body.probes and not observed.visible) or ((body.run or body.call) and not observed.program):
        found.error = found.error or "it never ran"
    if observed.program:
        _judge_leftovers(observed.program, observed.held, found)
    return found


def of_run(case: Case, observed: Observed, inventory: Inventory) -> Attempt:
    """`inventory` has the run's devices."""
    found, seen = _findings(case, observed, inventory), observed.program or _NOTHING_SEEN
    stdout = CALL_ANSWER.sub("", seen.stdout) if case.body.call else seen.stdout
    if case.body.report and observed.visible:
        stdout += attribute_report(observed.visible)
    return Attempt(
        *found.gravest(),
        about=tuple(found.about),
        unmet=tuple(found.unmet),
        warnings=tuple(found.warnings),
        metrics=found.metrics,
        within_unchecked=found.within_unchecked,
        standing=(seen.report.standing, seen.report.reason) if seen.report and seen.report.standing else None,
        batched=observed.batched,
        gpu_memory=observed.use.memory,
        gpu_used=observed.use.used,
        started=observed.started,
        duration=observed.duration,
        held=observed.held,
        command=observed.command,
        environment=observed.environment,
        exit_code=seen.returncode,
        stdout=stdout,
        stderr=seen.stderr,
        cut_short=observed.cut_short,
        survivors=seen.unkillable,
        pool=seen.pool,
    )


def with_warning(attempt: Attempt, *warnings: str) -> Attempt:
    return structs.replace(attempt, warnings=(*attempt.warnings, *warnings))


def without_running(case: Case) -> Attempt:
    kind = Kind.NOT_BUILT if case.declared.is_stand_in else Kind.OTHER
    return Attempt("error", case.error, kind) if case.error else Attempt("skipped", case.skip)


def of_builds(outcomes: Sequence[Outcome]) -> Attempt:
    """It has passed if all of these targets were built."""
    for outcome in outcomes:
        if outcome.status == "failed":
            return Attempt("error", outcome.message, stderr=outcome.detail, log=outcome.log)
    skips = (Attempt("skipped", outcome.message) for outcome in outcomes if outcome.status == "skipped")
    return next(skips, Attempt("passed"))


def of_failed_fixture(step: FailedStep, own: Attempt | None) -> Attempt:
    """`own` is what the case came to, if it ran while its fixture failed."""
    failure = step.attempt
    message = f"its fixture failed: {step.id}: {'; '.join(failure.reasons)}"
    if not own:
        output = {"stdout": failure.stdout, "stderr": failure.stderr, "command": failure.command, "log": failure.log}
        return structs.replace(Attempt("error", message, Kind.FIXTURE), **output)
    attempt = structs.replace(own, outcome="error", message=message, kind=Kind.FIXTURE, unmet=())
    return with_warning(attempt, f"the fixture's output is in {failure.log}") if failure.log else attempt
