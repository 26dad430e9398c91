"""From what a program did and what its spec expects, to a verdict. Nothing here touches the machine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from hitrun.devices.probe import describe_exit
from hitrun.execute import frameworks
from hitrun.execute.streams import Readings
from hitrun.platforms import catalogue
from hitrun.results.model import Metric, Status, Unmet
from hitrun.spec.matchers import Matcher, Observed
from hitrun.spec.models import ANY_EXIT, Body, MetricRule

ZERO = Matcher("equals", 0)
CALL_ANSWER = re.compile(r'\nhitrun-call: \{"error": (-?\d+), "value": (-?\d+)\}\n')
_LOADER_ERROR = re.compile(
    r"^.*(: error while loading shared libraries: |: symbol lookup error: |' not found \(required by ).*", re.MULTILINE
)


class Observation(Struct):
    returncode: int | None
    timed_out: bool
    stdout: str
    stderr: str
    in_stdout: set[Matcher]
    in_stderr: set[Matcher]
    readings: dict[str, Readings]

    def shows(self, matcher: Matcher) -> bool:
        return matcher.found_in_text(lambda leaf: leaf in self.in_stdout or leaf in self.in_stderr)


class Verdict(Struct):
    """An error outweighs a failure, a failure a skip, and a skip a pass."""

    error: str = ""
    failure: str = ""
    unmet: list[Unmet] = []
    skip: str = ""
    warnings: list[str] = []
    metrics: dict[str, Metric] = {}

    def conclusion(self, xfail: str) -> tuple[Status, str]:
        if self.error:
            return "error", self.error
        if self.failure or self.unmet:
            return ("xfailed", f"expected to fail: {xfail}") if xfail else ("failed", self.failure)
        if self.skip:
            return "skipped", self.skip
        return ("failed", f"it passed, but xfail expects it to fail: {xfail}") if xfail else ("passed", "")


def load_failure(exit_code: int, stderr: str) -> str:
    complaint = _LOADER_ERROR.search(stderr) if exit_code > 0 else None
    return f"it could not load: {complaint[0]}" if complaint else ""


def sought_in_output(body: Body) -> list[Matcher]:
    expect = body.expect
    matchers = filter(None, (expect.stdout, expect.stderr, expect.output, body.skip_on.output))
    return [*(leaf for matcher in matchers for leaf in matcher.leaves()), *frameworks.marks(body.framework)]


def judge_program(body: Body, seen: Observation, verdict: Verdict) -> None:
    code, expect = seen.returncode, body.expect
    if seen.timed_out or code is None:
        verdict.failure = f"timed out after {body.timeout:g} s"
        return
    if unloaded := load_failure(code, seen.stderr):
        verdict.error = unloaded
        return
    reported = frameworks.outcome(body.framework, seen.in_stdout, code) if body.framework else ""
    if reported != "failed" and (reason := _skip_reason(body, seen, code, reported)):
        verdict.skip = reason
        return
    before = len(verdict.unmet)
    verdict.unmet += _unmet_ending(body, code)
    if body.call and not expect.signal and code == 0:
        verdict.unmet += _unmet_call(body, seen.stdout)
    if reported == "failed" or (reported == "silent" and code == 0 and expect.exit_code in (None, ZERO, ANY_EXIT)):
        said = "a failure" if reported == "failed" else "no result: it ended early, or has another reporter"
        verdict.unmet.append(Unmet(body.framework, "to report a pass", said))
    if expect.stdout or expect.stderr or expect.output:
        verdict.unmet += _unmet_output(body, seen)
    for name, rule in expect.metrics.items():
        readings = seen.readings[name]
        verdict.unmet += _unmet_metric(name, rule, readings)
        if readings.last is not None:
            verdict.metrics[name] = Metric(readings.last, rule.unit)
    if code > 0 and expect.exit_code == ANY_EXIT and len(verdict.unmet) == before:
        verdict.warnings.append(f"it passed with the non-zero exit code {code}")


def _skip_reason(body: Body, seen: Observation, code: int, reported: str) -> str:
    wanted = body.expect.exit_code
    named = wanted is not None and Matcher("equals", code) in wanted.leaves() and wanted.holds(Observed(code))
    if code in body.skip_on.exit_code and not named:
        said = re.findall(r"^SKIP: (.+)", seen.stdout, re.MULTILINE)
        return said[-1] if said else f"it exited with {code}, which means a skip"
    if reported == "skipped":
        return frameworks.skip_reason(body.framework, seen.stdout)
    if code == 0 or named:
        if body.skip_on.output and seen.shows(body.skip_on.output):
            return f"its output says so: {body.skip_on.output.describe().removeprefix('to contain ')}"
        if body.framework and seen.shows(frameworks.HIP_SKIP):
            return f"it printed {frameworks.HIP_SKIP.operand}"
    return ""


def _unmet_ending(body: Body, code: int) -> Iterator[Unmet]:
    expect = body.expect
    if expect.signal:
        if code != -expect.signal:
            yield Unmet("signal", describe_exit(-expect.signal).removeprefix("signal "), describe_exit(code))
    elif code < 0 or not (code == 0 if expect.exit_code is None else expect.exit_code.holds(Observed(code))):
        wanted = "any, but no signal" if expect.exit_code == ANY_EXIT else (expect.exit_code or ZERO).describe()
        actual = describe_exit(code).removeprefix("exit code ")
        yield Unmet("exit_code of the call's driver" if body.call else "exit_code", wanted, actual)


def unmet_error(matcher: Matcher, error: int) -> Iterator[Unmet]:
    if not matcher.holds(Observed(error)):
        yield Unmet("error", matcher.describe(show=catalogue.describe_error), catalogue.describe_error(error))


def _unmet_call(body: Body, stdout: str) -> Iterator[Unmet]:
    if not (answers := CALL_ANSWER.findall(stdout)):
        yield Unmet("call", "to return", "the driver ended before it did")
        return
    error, value = map(int, answers[-1])
    yield from unmet_error(body.expect.error or ZERO, error)
    if body.expect.value and not body.expect.value.holds(Observed(value)):
        yield Unmet("value", body.expect.value.describe(), str(value))


def _excerpt(text: str, matcher: Matcher) -> str:
    """The place of what should not be there, or else the end."""
    for leaf in matcher.leaves() if matcher.kind == "not" else ():
        pattern = re.escape(leaf.operand) if leaf.kind == "contains" else leaf.operand
        if found := re.search(pattern, text, re.MULTILINE):
            return repr(text[max(0, found.start() - 60) : found.start() + 140])
    return "nothing" if not text else repr(text) if len(text) <= 200 else f"...{text[-200:]!r}"


def _unmet_output(body: Body, seen: Observation) -> Iterator[Unmet]:
    streams: tuple[tuple[str, Any, set[Matcher], str], ...] = (
        ("stdout", body.expect.stdout, seen.in_stdout, seen.stdout),
        ("stderr", body.expect.stderr, seen.in_stderr, seen.stderr),
        ("output", body.expect.output, seen.in_stdout | seen.in_stderr, seen.stdout + seen.stderr),
    )
    for name, matcher, found, text in streams:
        for part in () if matcher is None else matcher.operand if matcher.kind == "all" else (matcher,):
            if not part.found_in_text(found.__contains__):
                yield Unmet(name, part.describe(), _excerpt(text, part))


def _unmet_metric(name: str, rule: MetricRule, readings: Readings) -> Iterator[Unmet]:
    what, unit = f"metric {name}", f" {rule.unit}".rstrip()
    if readings.unreadable is not None:
        yield Unmet(what, "a number", repr(readings.unreadable))
    elif readings.last is None:
        yield Unmet(what, f"output to match /{rule.pattern}/", "no match")
    if rule.min is not None and readings.least < rule.min:
        yield Unmet(what, f"at least {rule.min}{unit}", f"{readings.least:.12g}{unit}")
    if rule.max is not None and readings.greatest > rule.max:
        yield Unmet(what, f"at most {rule.max}{unit}", f"{readings.greatest:.12g}{unit}")
