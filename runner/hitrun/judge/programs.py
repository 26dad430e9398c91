"""From what a program did and what its spec expects, to a verdict."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from hitrun.judge import reports
from hitrun.judge.attempt import ProgramRun
from hitrun.judge.verdict import Verdict
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.platforms import catalogue
from hitrun.process import patterns
from hitrun.spec.matchers import Matcher, Observed
from hitrun.spec.models import ANY_EXIT, Body
from hitrun.words import describe_exit

ZERO = Matcher("equals", 0)
CALL_ANSWER = re.compile(r'\nhitrun-call: \{"error": (-?\d+), "value": (-?\d+)\}\n')
_LOADER_ERROR = re.compile(
    r"^.*(: error while loading shared libraries: |: symbol lookup error: |' not found \(required by ).*", re.MULTILINE
)


def load_failure(exit_code: int, stderr: str) -> str:
    complaint = _LOADER_ERROR.search(stderr) if exit_code > 0 else None
    return f"it could not load: {complaint[0]}" if complaint else ""


def sought_in_output(case: Case) -> list[Matcher]:
    if case.imported:
        from hitrun.discover.unchanged import console_marks

        return [*console_marks(case.imported.command[1:]), reports.HIP_SKIP]
    body, expect = case.body, case.body.expect
    matchers = filter(None, (expect.stdout, expect.stderr, expect.output, body.skip_on.output))
    sought = [leaf for matcher in matchers for leaf in matcher.leaves()]
    return [*sought, reports.HIP_SKIP] if body.framework else sought


def judge_program(case: Case, seen: ProgramRun, verdict: Verdict) -> None:
    body, expect, code = case.body, case.body.expect, seen.returncode
    if body.framework and (mixed := reports.mixed_up(seen)):
        verdict.error = mixed
        return
    if seen.timed_out or code is None:
        verdict.failure = f"timed out after {body.timeout:g} s"
        return
    if unloaded := load_failure(code, seen.stderr):
        verdict.error = unloaded
        return
    if body.framework:
        code = reports.own_exit_code(body, seen.report, code)
    if not reports.has_failure(seen.report) and (reason := _skip_reason(body, seen, code)):
        verdict.skip = reason
        return
    before = len(verdict.unmet)
    verdict.unmet += _unmet_ending(body, code)
    if body.call and not expect.signal and code == 0:
        verdict.unmet += _unmet_call(body, seen.stdout)
    if body.framework:
        reports.judge_report(body, seen.report, code, verdict)
    if expect.stdout or expect.stderr or expect.output:
        verdict.unmet += _unmet_output(body, seen)
    for name, rule in expect.metrics.items():
        from hitrun.judge.metrics import judge_metric

        judge_metric(name, rule, seen, verdict)
    if code > 0 and expect.exit_code == ANY_EXIT and len(verdict.unmet) == before:
        verdict.warnings.append(f"it passed with the non-zero exit code {code}")


def _skip_reason(body: Body, seen: ProgramRun, code: int) -> str:
    wanted = body.expect.exit_code
    named = wanted is not None and Matcher("equals", code) in wanted.leaves() and wanted.holds(Observed(code))
    if code in body.skip_on.exit_code and not named:
        said = re.findall(r"^SKIP: (.+)", seen.stdout, re.MULTILINE)
        return said[-1] if said else f"it exited with {code}, which means a skip"
    if code == 0 or named:
        if seen.report.ending == "skipped":
            return seen.report.reason
        if body.skip_on.output and seen.shows(body.skip_on.output):
            return f"its output says so: {body.skip_on.output.describe().removeprefix('to contain ')}"
        if body.framework and not seen.report.others and seen.shows(reports.HIP_SKIP):
            return f"it printed {reports.HIP_SKIP.operand}"
    return ""


def _unmet_ending(body: Body, code: int) -> Iterator[Unmet]:
    expect = body.expect
    if expect.signal:
        if code != -expect.signal:
            yield Unmet("signal", describe_exit(-expect.signal).removeprefix("signal "), describe_exit(code))
    elif code < 0 or not (code == 0 if expect.exit_code is None else expect.exit_code.holds(Observed(code))):
        wanted = "any, but no signal" if expect.exit_code == ANY_EXIT else (expect.exit_code or ZERO).describe()
        actual = describe_exit(code).removeprefix("exit code ")
        yield Unmet("exit_code of the call's program" if body.call else "exit_code", wanted, actual)


def unmet_error(matcher: Matcher, error: int) -> Iterator[Unmet]:
    if not matcher.holds(Observed(error)):
        yield Unmet("error", matcher.describe(show=catalogue.describe_error), catalogue.describe_error(error))


def _unmet_call(body: Body, stdout: str) -> Iterator[Unmet]:
    if not (answers := CALL_ANSWER.findall(stdout)):
        yield Unmet("call", "to return", "its program ended before it did")
        return
    error, value = map(int, answers[-1])
    yield from unmet_error(body.expect.error or ZERO, error)
    if body.expect.value and not body.expect.value.holds(Observed(value)):
        yield Unmet("value", body.expect.value.describe(), str(value))


def _excerpt(text: str, matcher: Matcher) -> str:
    """The place of what should not be there, or else the end."""
    for leaf in matcher.leaves() if matcher.kind == "not" else ():
        pattern = re.escape(leaf.operand) if leaf.kind == "contains" else leaf.operand
        with contextlib.suppress(patterns.SlowPatternError):
            if (place := patterns.first_match(pattern, text, 0, re.MULTILINE)) is not None:
                return repr(text[max(0, place - 60) : place + 140])
    if len(text) > 200:
        return f"...{text[-200:]!r}"
    return repr(text) if text else "nothing"


def _unmet_output(body: Body, seen: ProgramRun) -> Iterator[Unmet]:
    streams: tuple[tuple[str, Matcher | None, frozenset[Matcher], str], ...] = (
        ("stdout", body.expect.stdout, seen.in_stdout, seen.stdout),
        ("stderr", body.expect.stderr, seen.in_stderr, seen.stderr),
        ("output", body.expect.output, seen.in_stdout | seen.in_stderr, seen.stdout + seen.stderr),
    )
    for name, matcher, found, text in streams:
        if matcher is None:
            continue
        for part in matcher.operand if matcher.kind == "all" else (matcher,):
            if not part.found_in_text(found.__contains__):
                yield Unmet(name, part.describe(), _excerpt(text, part))
