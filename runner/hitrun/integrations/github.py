"""Under GitHub Actions: adding the step summary, and choosing the findings that get one of the few annotations."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from hitrun.integrations import github_summary
from hitrun.integrations.github_commands import MOST_OF_A_LEVEL, Annotation, place_at, place_of
from hitrun.model.results import CaseResult, Report
from hitrun.report import text
from hitrun.report.causes import Cause, Failure, change_to_show
from hitrun.report.terminal import Terminal
from hitrun.report.triage import Triage, drift_of, triage
from hitrun.words import counted, joined

# The runner refuses all of a step's summary beyond this, whoever wrote it.
_SUMMARY_LIMIT = 1024 * 1024
_LISTED = 10
_SEARCHED_OF_A_CAUSE = 30
_CIRCUMSTANCES = ("spec", "host", "devices", "health", "log", "rerun")
_AGES = {"new_failure": "New failure: ", "known_failure": "Known failure: "}


def _add_to_summary(write: Callable[[int], str]) -> str:
    """`write` is given the bytes that it may take. Gives the reason if the summary could not be added."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return ""
    try:
        with open(path, "ab") as file:
            room = _SUMMARY_LIMIT - os.fstat(file.fileno()).st_size
            # Half is left to the step's later commands. The blank line ends what came before.
            content = b"\n\n" + write(room // 2).encode()
            if len(content) > room:
                return "it is at GitHub's limit of 1 MiB"
            file.write(content)
    except OSError as error:
        return f"{path}: {error.strerror}"
    return ""


def publish(report: Report, terminal: Terminal) -> None:
    """Called once the reports are written, and before the closing summary."""
    for annotation in _of_run(report):
        terminal.say_workflow_command(annotation.command())
    if reason := _add_to_summary(lambda room: github_summary.of_run(report, room)):
        terminal.say(f"hitrun: warning: nothing was added to the step summary: {reason}")


def refuse(message: str, faults: Sequence[str], *, has_verdict: bool) -> list[str]:
    """For a command that ends with an error. Gives the workflow commands to print."""
    annotations = _of_faults(faults)
    if has_verdict:
        _add_to_summary(lambda _: github_summary.of_refusal(message, faults))
        annotations = annotations or [Annotation("error", "hitrun", message.removeprefix("hitrun: "))]
    return [annotation.command() for annotation in annotations]


def _some(ids: Sequence[str]) -> list[str]:
    return [*ids[:_LISTED], f"and {len(ids) - _LISTED} more"] if ids[_LISTED:] else list(ids)


def _of_failure(report: Report, failure: Failure, others: Sequence[Failure] = ()) -> Annotation:
    case = report.read(failure.entry)
    lines = [failure.said, text.simulation_note(report.run.simulated)]
    lines += [f"{name}: {value}" for name, value in text.circumstances(case).items() if name in _CIRCUMSTANCES]
    if others:
        lines += [f"{len(others)} more with this cause:", *_some([each.id for each in others])]
    title = _AGES.get(change_to_show(report, case) or "", "") + case.id
    return Annotation("error", title, "\n".join(filter(None, lines)), place_of(case))


def _of_causes(report: Report, causes: Sequence[Cause]) -> list[Annotation]:
    return [_of_failure(report, cause.failures[0], cause.failures[1:]) for cause in causes[:MOST_OF_A_LEVEL]]


def _of_lost_coverage(report: Report, found: Triage) -> Iterator[Annotation]:
    if found.vanished:
        title = f"Vanished: {counted(len(found.vanished), 'case')} of the last whole run"
        yield Annotation("error", title, "\n".join(_some(found.vanished)))
    if not found.newly_skipped:
        return
    firsts: dict[str, CaseResult] = {}
    for case in report.cases("skipped"):
        if case.change == "newly_skipped":
            firsts.setdefault(case.message, case)
    for reason, ids in found.newly_skipped.items():
        title = f"Newly skipped: {ids[0] if len(ids) == 1 else counted(len(ids), 'case')}"
        place = place_of(firsts[reason]) if reason in firsts else None
        yield Annotation("error", title, "\n".join([reason, *_some(ids)]), place)


def _of_cases_not_run(report: Report, found: Triage) -> Iterator[Annotation]:
    for reason, ids in found.not_run.items():
        yield Annotation("error", f"{counted(len(ids), 'case')} did not run", "\n".join([reason, *_some(ids)]))
    if text.verdict(report) == "skipped":
        reasons = list(dict.fromkeys(case.message for case in report.cases("skipped")))
        yield Annotation("error", "No test ran", "\n".join([text.tally(report.summary), *_some(reasons)]))


def _errors(report: Report, found: Triage) -> list[Annotation]:
    """New failures come first, but leave up to half of the room to lost coverage."""
    lost = list(islice(_of_lost_coverage(report, found), MOST_OF_A_LEVEL))
    new = _of_causes(report, [cause for cause in found.causes if cause.new])
    errors = new[: MOST_OF_A_LEVEL - min(len(lost), MOST_OF_A_LEVEL // 2)] + lost
    errors += _of_causes(report, [cause for cause in found.causes if not cause.new])
    errors += _of_cases_not_run(report, found)
    # With room to spare, a cause is also shown at its other lines.
    for failure in (each for cause in found.causes for each in cause.failures[1:_SEARCHED_OF_A_CAUSE]):
        if len(errors) >= MOST_OF_A_LEVEL:
            break
        further = _of_failure(report, failure)
        if further.place and all(further.place != each.place for each in errors):
            errors.append(further)
    return errors[:MOST_OF_A_LEVEL]


def _warnings(report: Report, found: Triage) -> Iterator[Annotation]:
    if found.unchecked:
        yield Annotation("warning", "No earlier pass to check `within` against", "\n".join(_some(found.unchecked)))
    for series in found.drifting:
        yield Annotation("warning", f"Drifting: {series.case}", drift_of(series))
    for case in report.cases("flaky"):
        place = place_of(case.tries[0] if case.tries else case)
        yield Annotation("warning", f"Flaky: {case.id}", case.message, place)


def _of_run(report: Report) -> list[Annotation]:
    """The notice has the totals, since the rest may be only some of what there is."""
    found, run = triage(report), report.run
    totals = [text.tally(report.summary), ", ".join(found.news), run.ending, text.simulation_note(run.simulated)]
    annotations = [*_errors(report, found), *islice(_warnings(report, found), MOST_OF_A_LEVEL)]
    return [*annotations, Annotation("notice", "hitrun", joined(totals))] if annotations or run.simulated else []


def _of_faults(faults: Sequence[str]) -> list[Annotation]:
    title = f"Fault in a spec (of {len(faults)})" if faults[1:] else "Fault in a spec"
    return [Annotation("error", title, fault, place_at(fault)) for fault in faults[:MOST_OF_A_LEVEL]]
