"""From what a program did and what is expected of it, to findings. Every source of cases has this one judge."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from hitrun.judge.findings import Findings
from hitrun.judge.metrics import judge_metric
from hitrun.judge.seen import HIP_SKIP, SANITIZER_REPORTS, CaseReport, Seen, Sign
from hitrun.kinds import Kind
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.plan.declared import Criteria
from hitrun.platforms import catalogue
from hitrun.process import patterns
from hitrun.spec.matchers import Matcher, Observed
from hitrun.spec.models import ANY_EXIT, Body
from hitrun.words import describe_exit

ZERO = Matcher("equals", 0)
CALL_ANSWER = re.compile(r'\nhitrun-call: \{"error": (-?\d+), "value": (-?\d+)\}\n')
_SHELL_CODES = {126: "command not executable", 127: "command not found"}
_LOADER_ERROR = re.compile(
    r"^.*(: error while loading shared libraries: |: symbol lookup error: |' not found \(required by ).*", re.MULTILINE
)


def load_failure(exit_code: int, stderr: str) -> str:
    complaint = _LOADER_ERROR.search(stderr) if exit_code > 0 else None
    return f"it could not load: {complaint[0]}" if complaint else ""


def output_matchers(body: Body) -> list[Matcher]:
    return list(filter(None, (body.expect.stdout, body.expect.stderr, body.expect.output)))


def sought_in_output(case: Case) -> list[Matcher]:
    body = case.body
    matchers = [*output_matchers(body), *filter(None, [body.skip_on.output])]
    return [*(leaf for matcher in matchers for leaf in matcher.leaves()), HIP_SKIP, *SANITIZER_REPORTS]


def required_texts(case: Case) -> list[str]:
    """What the case's output must hold, or may hold in place of something else."""
    unmet_by_silence = (each for each in output_matchers(case.body) if not each.found_in_text(lambda _leaf: False))
    texts = [leaf.operand for matcher in unmet_by_silence for leaf in matcher.leaves()]
    return [*texts, *(pattern.text for pattern in case.criteria.passing)]


def names_exit_code(body: Body, code: int) -> bool:
    wanted = body.expect.exit_code
    return wanted is not None and Matcher("equals", code) in wanted.leaves() and bool(wanted.holds(Observed(code)))


def _may_end_badly(case: Case) -> bool:
    expect = case.body.expect
    if case.criteria.must_fail or expect.signal or (expect.error and expect.error != ZERO):
        return True
    return bool(expect.exit_code and any(expect.exit_code.holds(Observed(code)) for code in range(1, 256)))


def expects_failure(case: Case) -> bool:
    """Such a test may pass because its device is dead."""
    return _may_end_badly(case) or any(re.search("(?i)fail|error", each.text) for each in case.criteria.passing)


def judge_program(case: Case, seen: Seen, found: Findings) -> None:
    body, code, report = case.body, seen.returncode, seen.report
    found.warnings += (pattern.warning for pattern in case.criteria.patterns if pattern.warning)
    if report and (mixed := _mixed_up(seen, report)):
        found.error = mixed
    elif seen.timed_out or code is None:
        found.failure, found.failure_kind = f"timed out after {body.timeout:g} s", Kind.TIMEOUT
    elif unloaded := load_failure(code, seen.stdout if case.criteria.patterns else seen.stderr):  # Patterns merge them.
        found.set_error(unloaded, Kind.NOT_STARTED)
    elif body.xfail and code in _SHELL_CODES and not (names_exit_code(body, code) or code in body.skip_on.exit_code):
        found.set_error(f"it exited with {code} ({_SHELL_CODES[code]}), which xfail does not excuse", Kind.NOT_STARTED)
    else:
        code = _own_exit_code(report, code) if report else code
        if reason := _skip_reason(case, seen, code):
            found.skip = reason
        if reason or _judge_expectations(case, seen, code, found):
            _judge_summary(case, seen, found, is_skip=bool(reason))
        elif seen.summary.sign is Sign.NO_CASE:
            found.failure = seen.summary.text
        if found.skip and any(map(seen.shows, SANITIZER_REPORTS)):
            found.failure = "a sanitizer reported a fault, so the test does not count as skipped"


def _judge_expectations(case: Case, seen: Seen, code: int, found: Findings) -> bool:
    """True if all of them hold."""
    body, expect, before = case.body, case.body.expect, len(found.unmet)
    found.unmet += _unmet_ending(case, seen, code)
    if body.call and not expect.signal and code == 0:
        found.unmet += _unmet_call(body, seen.stdout)
    if seen.report:
        _judge_report(body, seen.report, code, found)
    if expect.stdout or expect.stderr or expect.output:
        found.unmet += _unmet_output(body, seen)
    for name, rule in expect.metrics.items():
        judge_metric(name, rule, seen, found)
    all_hold = len(found.unmet) == before
    if all_hold and code > 0 and expect.exit_code == ANY_EXIT:
        found.warnings.append(f"it passed with the non-zero exit code {code}")
    return all_hold


def _skip_reason(case: Case, seen: Seen, code: int) -> str:
    body, criteria, report = case.body, case.criteria, seen.report
    if code < 0 or (report and report.has_failure):
        return ""
    is_named = names_exit_code(body, code)
    if matched := [pattern.text for pattern in criteria.skipping if pattern in seen.in_output]:
        return _given_reason(seen) or f"its output matches /{matched[0]}/"
    if code in body.skip_on.exit_code and not is_named:
        return _given_reason(seen) or f"it exited with {code}, which means a skip"
    if code == seen.summary.skip_code and not is_named and seen.in_output.isdisjoint(criteria.failing):
        return seen.summary.skip_reason or seen.summary.text
    # What a program only says of a skip never hides a bad ending.
    if not (code == 0 or is_named or criteria.passing) or criteria.must_fail or any(_unmet_patterns(criteria, seen)):
        return ""
    if report and report.ending == "skipped":
        return report.reason
    if body.skip_on.output and seen.shows(body.skip_on.output):
        return f"its output says so: {body.skip_on.output.describe().removeprefix('to contain ')}"
    if seen.shows(HIP_SKIP) and not (report and report.others):
        return f"it printed {HIP_SKIP.operand}"
    if seen.summary.sign is Sign.ALL_SKIPPED and not any("skip" in text.lower() for text in required_texts(case)):
        return seen.summary.skip_reason or seen.summary.text
    return ""


def _given_reason(seen: Seen) -> str:
    if seen.stdout.strip() == HIP_SKIP.operand:
        return "disabled by its program's own list"
    if seen.report and seen.report.ending == "skipped":
        return seen.report.reason
    said = re.findall(r"^(?:SKIP:|Skipping test\. Reason:) (.+)", seen.stdout, re.MULTILINE)
    return said[-1].strip() if said else seen.summary.skip_reason


def _unmet_patterns(criteria: Criteria, seen: Seen) -> Iterator[Unmet]:
    if criteria.passing and seen.in_output.isdisjoint(criteria.passing):
        wanted = " or ".join(f"/{pattern.text}/" for pattern in criteria.passing)
        yield Unmet(criteria.passing[0].name, f"output to match {wanted}", "no match")
    for pattern in criteria.failing:
        if pattern in seen.in_output:
            yield Unmet(pattern.name, f"output not to match /{pattern.text}/", "a match")


def _unmet_ending(case: Case, seen: Seen, code: int) -> list[Unmet]:
    expect, criteria = case.body.expect, case.criteria
    if expect.signal:
        wanted = describe_exit(-expect.signal).removeprefix("signal ")
        return [] if code == -expect.signal else [Unmet("signal", wanted, describe_exit(code))]
    what = "exit_code of the call's program" if case.body.call else "exit_code"
    wanted_code = expect.exit_code or ZERO
    if code < 0:
        takes_any = wanted_code == ANY_EXIT or criteria.must_fail
        return [Unmet(what, "any, but no signal" if takes_any else wanted_code.describe(), describe_exit(code))]
    unmet = list(_unmet_patterns(criteria, seen))
    if not (criteria.passing or wanted_code.holds(Observed(code))):
        unmet.insert(0, Unmet(what, wanted_code.describe(), str(code)))
    if criteria.must_fail:
        return [] if unmet else [Unmet(criteria.must_fail, "a failure", "a pass")]
    return unmet


def _mixed_up(seen: Seen, report: CaseReport) -> str:
    """Why the way that the process ended may be another case's doing."""
    was_cut = seen.timed_out or not report.is_complete or (seen.returncode or 0) < 0
    if report.others and report.ending not in ("failed", "unfinished") and was_cut:
        return f"its program cannot run it without '{report.others[0]}', and did not get through both"
    return report.confusion


def _own_exit_code(report: CaseReport, code: int) -> int:
    """Without what the framework puts in it for a skip, or for another case."""
    is_anothers = code > 0 and report.another_failed and not report.has_failure
    is_for_skip = code == report.skip_code and report.ending == "skipped" and report.is_complete
    return 0 if is_anothers or is_for_skip else code


def _judge_report(body: Body, report: CaseReport, code: int, found: Findings) -> None:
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
        found.skip = report.reason
    elif not report.is_complete or report.ending == "unfinished":
        said = "" if may_end_early else "no result: the program ended early"
    if not said:
        return
    found.unmet.append(Unmet(report.framework, "", f"reported {said}"))
    if report.ending == "unstarted" and not report.stray_failure and (code == 0 or may_end_early or body.xfail):
        # Not a failure, which `xfail` would excuse.
        found.error = "its program did not start this case, or did not report it"


def _judge_summary(case: Case, seen: Seen, found: Findings, *, is_skip: bool) -> None:
    """A command that would pass or skip fails if its framework's own words say that it should not."""
    sign = seen.summary.sign
    if sign in (Sign.NONE, Sign.ALL_SKIPPED):
        return
    required = required_texts(case)
    is_failure_expected = _may_end_badly(case) or any("fail" in text.lower() for text in required)
    counts = {
        Sign.OTHER_CASE: True,
        Sign.FAILURE: not is_failure_expected,
        Sign.NO_CASE: not is_skip,
        # A case may leave its program as soon as it has said that it skips.
        Sign.UNFINISHED: not (is_skip or is_failure_expected),
        # Text that must be there is evidence of the test's own choosing.
        Sign.NO_END: not (is_skip or is_failure_expected or required),
    }
    if counts[sign] and sign is Sign.UNFINISHED:
        found.failure = f"{seen.summary.text}, with {describe_exit(seen.returncode)}"
    elif counts[sign]:
        found.failure = f"{seen.summary.text}, though {case.criteria.author} would {'skip' if is_skip else 'pass'} it"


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


def _unmet_output(body: Body, seen: Seen) -> Iterator[Unmet]:
    streams: tuple[tuple[str, Matcher | None, frozenset[Matcher], str], ...] = (
        ("stdout", body.expect.stdout, seen.in_stdout, seen.stdout),
        ("stderr", body.expect.stderr, seen.in_stderr, seen.stderr),
        ("output", body.expect.output, seen.in_stdout | seen.in_stderr, seen.stdout + seen.stderr),
    )
    for name, matcher, leaves, text in streams:
        if matcher is None:
            continue
        for part in matcher.operand if matcher.kind == "all" else (matcher,):
            if not part.found_in_text(leaves.__contains__):
                yield Unmet(name, part.describe(), _excerpt(text, part))
