"""A case's status, from all its attempts. `decide` is pure, and nothing else gives a case a status."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct, structs

from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.results import FAILING, CaseResult, Status, problem
from hitrun.plan.cases import Case
from hitrun.words import counted

_LACK_OF_ROOM = re.compile(r"(?i)memory|alloc|\b(mem|oom|v?ram)\b|resource|space|enough|insufficient|[\d ][kmg]i?b\b")
_COMES_AND_GOES = "it failed in a shared process, and not in another run: the failure comes and goes"


class Facts(Struct, frozen=True):
    """What a status depends on, besides the case and its attempts."""

    fail_on_skip: bool = False
    retired: frozenset[int] = frozenset()  # The devices that a cross-check has shown to be at fault.


class Try(Struct, frozen=True):
    """A first run or a retry, once the attempts that examine it are weighed."""

    attempt: Attempt  # The one that stands.
    disturbances: tuple[Attempt, ...] = ()  # It passed alone, and had these failures behind other cases.
    crowded: Attempt | None = None  # It passed alone on its devices, and had this failure beside others.
    apart: Attempt | None = None  # Its whole program did not fail, and it had this failure apart from that.


def decide(case: Case, attempts: Sequence[Attempt], facts: Facts) -> CaseResult:
    tries = tries_of(attempts)
    result = of_tries([_of_try(case, each) for each in tries])
    if len(tries) > 1 and result.status == "flaky" and len(own_tries(case, tries, facts)) == 1:
        result.status, result.message = "passed", "it failed only on a device that is retired"
    if result.status == "skipped" and facts.fail_on_skip:
        result.status, result.kind = "failed", Kind.SKIP_AS_FAILURE
        result.message = f"skipped, under --fail-on-skip: {result.message}"
    return result


def tries_of(attempts: Sequence[Attempt]) -> list[Try]:
    """The last try, and those before it that failed. A pass that was followed by another try was taken back."""
    groups: list[list[Attempt]] = []
    for attempt in attempts:
        if attempt.purpose == "try":
            groups.append([])
        groups[-1].append(attempt)
    tries = [_weigh(*group) for group in groups]
    return [each for each in tries[:-1] if each.attempt.fails] + tries[-1:]


def _weigh(first: Attempt, *examinations: Attempt) -> Try:
    if not examinations:
        return Try(first)
    if examinations[-1].purpose == "solo":
        return _weigh_solo(_weigh(first, *examinations[:-1]), examinations[-1])
    if examinations[-1].purpose == "whole":
        apart = _weigh(first, *examinations[:-1]).attempt
        # The time and the output of the whole program are not this case's.
        return Try(structs.replace(examinations[-1], duration=apart.duration, stdout="", stderr=""), apart=apart)
    alone = next((each for each in examinations if each.purpose == "alone"), None)
    again = next((each for each in examinations if each.purpose == "replay" and each.fails), None)
    if alone and (alone.fails or not (first.fails or again)):
        return Try(alone)
    if alone and alone.outcome == "passed" and first.fails and again:
        return Try(alone, (first, again))
    failure = first if first.fails else again or first  # Not even a skip makes up for it.
    return Try(structs.replace(failure, warnings=(*failure.warnings, _COMES_AND_GOES)) if failure.fails else first)


def _weigh_solo(in_company: Try, solo: Attempt) -> Try:
    if solo.fails or not in_company.attempt.fails:
        return Try(solo)
    return Try(solo, crowded=in_company.attempt) if solo.outcome == "passed" else in_company


def is_skip_for_all(alone: Attempt) -> bool:
    """Whether other cases that skip with the same words are believed. A lack of memory depends on each one's size."""
    return alone.outcome == "skipped" and not _LACK_OF_ROOM.search(alone.message)


def may_run_elsewhere(case: Case) -> bool:
    """Whether the case has a choice of devices, and no other case has gone on from its result."""
    is_followed = case.links.is_fixture or case.links.has_followers or case.resources.pool_file
    return has_choice_of_devices(case) and not is_followed


def has_choice_of_devices(case: Case) -> bool:
    return 0 < case.demand.count < len(case.demand.among) and not case.body.xfail


def may_be_due_to_device(attempt: Attempt) -> bool:
    """A sanitizer's findings are the code's, on any device."""
    return attempt.fails and not attempt.cut_short and attempt.kind not in (Kind.SANITIZER, Kind.SURVIVOR)


def own_tries(case: Case, tries: Sequence[Try], facts: Facts) -> list[Attempt]:
    """Those that no retired device accounts for."""
    attempts = [each.attempt for each in tries]
    if not (facts.retired and may_run_elsewhere(case)):
        return attempts
    return [each for each in attempts if not (may_be_due_to_device(each) and facts.retired.intersection(each.held))]


def _under_xfail(case: Case, attempt: Attempt) -> tuple[Status, str, Kind]:
    xfail = case.body.xfail
    if xfail and attempt.outcome == "failed" and attempt.kind is not Kind.SANITIZER:
        return "xfailed", f"expected to fail: {xfail}", attempt.kind
    if xfail and attempt.outcome == "passed":
        return "failed", f"it passed, but xfail expects it to fail: {xfail}", Kind.PASSED_UNDER_XFAIL
    match attempt.outcome, attempt.standing:
        case "failed", ("error", _):
            return "error", attempt.message, attempt.kind
        case "passed", ("flaky" | "xfailed" as status, reason):
            return status, reason, attempt.kind
    return attempt.outcome, attempt.message, attempt.kind


def is_red(case: Case, attempt: Attempt) -> bool:
    """Whether the attempt would fail the case, if it were the only one."""
    return _under_xfail(case, attempt)[0] in FAILING


def _of_attempt(case: Case, attempt: Attempt) -> CaseResult:
    status, message, kind = _under_xfail(case, attempt)
    result = with_evidence(case.result(status, message), attempt)
    result.kind = kind if result.fails else None
    result.unmet, result.warnings, result.metrics = attempt.unmet, attempt.warnings, attempt.metrics
    result.within_unchecked, result.has_findings = attempt.within_unchecked, kind is Kind.SANITIZER
    result.batched, result.unfinished, result.survivors = attempt.batched, attempt.cut_short, attempt.survivors
    result.opens_batch, result.masked = attempt.opens_batch, case.mask is not None
    result.folder = case.body.cwd.path if result.fails and attempt.command and case.body.cwd else ""
    return with_devices(result, attempt)


def _of_try(case: Case, weighed: Try) -> CaseResult:
    result = _of_attempt(case, weighed.attempt)
    if failure := weighed.crowded:
        result.tries, result.beside = (_of_attempt(case, failure),), failure.beside
        company = ", ".join(failure.beside)
        if weighed.attempt.needs_room:
            result.message = f"it lacked GPU memory beside {company}, and passed alone"
        else:
            result.status, result.crowded = "flaky", True
            result.message = f"it passes alone on its GPU, and failed beside {company}"
    elif weighed.apart and weighed.attempt.outcome == "passed":
        result.status, result.tries = "flaky", (_of_attempt(case, weighed.apart),)
        result.message = "it failed when its program was split into cases, and the whole program passes"
    elif weighed.disturbances:
        names = weighed.disturbances[-1].behind
        company = names[0] if len(names) == 1 else f"{counted(len(names), 'case')}, from {names[0]} to {names[-1]}"
        result.status, result.disturbed = "flaky", True
        result.message = f"earlier cases disturb it: it passes alone, and failed twice behind {company}"
        result.tries = tuple(_of_attempt(case, each) for each in weighed.disturbances)
    return result


def of_tries(tries: Sequence[CaseResult]) -> CaseResult:
    """All but the last have failed. A merge uses it too, for the tries that were runs of their own."""
    *failed, last = tries
    if not failed:
        return last
    if last.status == "skipped":
        return of_tries(failed)  # A skip does not make up for a failure.
    if last.status == "passed":
        last = structs.replace(last, status="flaky", message=f"passed on try {len(tries)}")
    return structs.replace(last, tries=tuple(failed))


def with_evidence(result: CaseResult, attempt: Attempt) -> CaseResult:
    result.command, result.stdout, result.stderr = attempt.command, attempt.stdout, attempt.stderr
    result.log = attempt.log
    return result


def with_devices(result: CaseResult, attempt: Attempt) -> CaseResult:
    """Where and when the attempt ran, and how it ended."""
    result.started, result.duration, result.exit_code = attempt.started, attempt.duration, attempt.exit_code
    result.beside, result.gpu_memory, result.gpu_used = attempt.beside, attempt.gpu_memory, attempt.gpu_used
    result.held, result.devices, result.environment = attempt.held, attempt.devices, attempt.environment
    return result


def of_failed_teardown(step: FailedStep, used_by: str) -> CaseResult:
    """An error of the run, since no case is left to report it."""
    error = problem(f"fixture {step.id}", "; ".join(step.attempt.reasons), step.attempt.kind)
    error.used_by = used_by
    return with_evidence(error, step.attempt)
