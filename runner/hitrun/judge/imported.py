"""CTest's verdict on a test of a CTest folder; and stricter, where a GoogleTest or Catch2 case failed or never ran."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hitrun.discover.unchanged import NOT_STARTED, console_fault
from hitrun.judge.attempt import ProgramRun
from hitrun.judge.reports import HIP_SKIP
from hitrun.judge.verdict import Verdict
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.plan.imported import Imported
from hitrun.words import describe_exit

_REASONS = re.compile(
    r":\d+: Skipped\n([^\[\n].*)|: SKIPPED:\nexplicitly with message:\n +(.+)"
    r"|^Skipping test\. Reason: (.+)|^SKIP: (.+)",
    re.MULTILINE,
)


def _skip_reason(test: Imported, seen: ProgramRun) -> str:
    matched = [pattern.text for pattern in test.skip_patterns if pattern in seen.in_output]
    if not matched and seen.returncode != test.skip_code:
        return ""
    if seen.stdout.strip() == HIP_SKIP.operand:
        return "disabled by its program's own list"
    if said := _REASONS.search(seen.stdout):
        return next(filter(None, said.groups())).strip()
    return f"its output matches /{matched[0]}/" if matched else f"it exited with {test.skip_code}, which means a skip"


def _unmet(test: Imported, seen: ProgramRun) -> Iterator[Unmet]:
    """Before `WILL_FAIL`. With a pattern for a pass, the exit code does not count."""
    if test.pass_patterns and seen.in_output.isdisjoint(test.pass_patterns):
        wanted = " or ".join(f"/{pattern.text}/" for pattern in test.pass_patterns)
        yield Unmet("PASS_REGULAR_EXPRESSION", f"output to match {wanted}", "no match")
    elif not test.pass_patterns and seen.returncode != 0:
        yield Unmet("exit_code", "0", str(seen.returncode))
    for pattern in test.fail_patterns:
        if pattern in seen.in_output:
            yield Unmet("FAIL_REGULAR_EXPRESSION", f"output not to match /{pattern.text}/", "a match")


def _framework_fault(test: Imported, seen: ProgramRun, *, is_skip: bool) -> str:
    fault = console_fault(test.command[1:], seen.in_stdout | seen.in_stderr)
    if fault == NOT_STARTED:
        return fault
    # A pattern for a pass is evidence of the test's own choosing.
    if seen.unended and not fault and not test.pass_patterns:
        fault = f"nothing shows that {seen.unended} ran its case to the end"
    has_failed, never_ran = fault.endswith("a failure"), fault.endswith("no case")
    expects_failure = test.will_fail or any("fail" in pattern.text.lower() for pattern in test.pass_patterns)
    if expects_failure:
        return fault if never_ran and not is_skip else ""
    # A case may leave its program as soon as it has said that it skips.
    return fault if has_failed or not is_skip else ""


def judge_imported(case: Case, seen: ProgramRun, verdict: Verdict) -> None:
    test, code = case.imported, seen.returncode
    assert test
    for pattern in test.patterns:
        if pattern.python is None:
            verdict.warnings.append(f"CMake cannot compile /{pattern.text}/, so it is never found")
    if seen.timed_out or code is None:
        verdict.failure = f"timed out after {case.body.timeout:g} s"
        return
    if code < 0:
        verdict.unmet.append(Unmet("exit_code", "any, but no signal" if test.will_fail else "0", describe_exit(code)))
        return
    verdict.skip = _skip_reason(test, seen)
    if not verdict.skip:
        unmet = list(_unmet(test, seen))
        if test.will_fail:
            unmet = [] if unmet else [Unmet("WILL_FAIL", "a failure", "a pass")]
        verdict.unmet += unmet
        if unmet:
            return
        if seen.shows(HIP_SKIP) and not test.will_fail:
            verdict.skip = f"it printed {HIP_SKIP.operand}"
    if fault := _framework_fault(test, seen, is_skip=bool(verdict.skip)):
        verdict.failure = f"{fault}, though CTest would {'skip' if verdict.skip else 'pass'} it"
