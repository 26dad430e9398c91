"""The summary with which a run ends in the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from hitrun.machine import display
from hitrun.model.results import CaseResult, Report
from hitrun.report import nodes, text
from hitrun.report.causes import Cause, Failure, change_to_show, without_particulars
from hitrun.report.terminal import LABELS, Terminal
from hitrun.report.triage import Triage, drift_of, run_name, triage
from hitrun.words import counted, joined, spelt_out

_OUTPUT_LINES, _QUIET_OUTPUT_LINES = 20, 4
_LISTED, _QUIET_LISTED = 50, 3
_QUIET_CIRCUMSTANCES = ("devices", "health", "log", "rerun")
_QUIET_CAUSES, _QUIET_NOTES = 3, 10
_WIDEST = 400


def conclude(report: Report, written: Sequence[str], terminal: Terminal) -> None:
    terminal.end_progress()
    _Closing(report, terminal).show(written)


class _Closing:
    def __init__(self, report: Report, terminal: Terminal) -> None:
        self._report = report
        self._terminal = terminal
        self._triage: Triage = triage(report)

    def show(self, written: Sequence[str]) -> None:
        self._show_causes()
        self._show_lost_coverage()
        notes = [f"note: {note}" for note in self._report.run.notes]
        lines = [*self._remarks(), *self._first_if_quiet(notes, "note", _QUIET_NOTES)]
        if self._triage.blame:
            lines.append(self._triage.blame.why)
        if written:
            lines.append(f"reports: {', '.join(written)}")
        self._terminal.say("\n".join(["", *lines]))
        self._show_verdict()

    def _some(self, lines: Sequence[str], indent: str = "  ") -> list[str]:
        most = len(lines) if self._terminal.verbose else _QUIET_LISTED if self._terminal.quiet else _LISTED
        if len(lines) > most + 1:
            lines = [*lines[:most], f"and {len(lines) - most} more"]
        return [indent + spelt_out(line[:_WIDEST]) for line in lines]

    def _heading(self, label: str, status: str, words: str) -> None:
        self._terminal.say_parts(("\n", ""), (label, status), (f" {words}", ""))

    def _first_if_quiet(self, lines: list[str], noun: str, most: int) -> list[str]:
        if not self._terminal.quiet or len(lines) <= most + 1:
            return lines
        return [*lines[:most], f"and {len(lines) - most} more {noun}s"]

    def _show_causes(self) -> None:
        causes = self._triage.causes
        in_full = causes[:_QUIET_CAUSES] if self._terminal.quiet else causes
        for cause in in_full:
            self._show_cause(cause)
        if others := causes[len(in_full) :]:
            failures = counted(sum(len(cause.failures) for cause in others), "failure")
            self._heading("AND", "failed", f"{counted(len(others), 'more cause')}, of {failures}")
            self._terminal.say("\n".join(self._some([f"{each.failures[0].id}: {each.title}" for each in others])))

    def _show_cause(self, cause: Cause) -> None:
        """One failure stands for the others, which only the verbose mode shows in full."""
        shown = cause.failures if self._terminal.verbose else cause.failures[:1]
        if len(cause.failures) > 1:
            new = f", {cause.new} new" if cause.new else ""
            self._heading("CAUSE", "failed", f"of {len(cause.failures)} failures{new}: {cause.title}")
        for failure in shown:
            self._show_failure(self._report.read(failure.entry), is_apart=len(shown) > 1 or len(cause.failures) == 1)
        if others := cause.failures[len(shown) :]:
            lines = [self._in_brief(failure, cause) for failure in others]
            self._terminal.say("\n".join(["  likewise:", *self._some(lines, "    ")]))

    def _in_brief(self, failure: Failure, cause: Cause) -> str:
        line = failure.id + self._age(failure.id, is_new=failure.is_new)
        return line if self._terminal.quiet or failure.said == cause.title else f"{line}: {failure.said}"

    def _show_failure(self, case: CaseResult, *, is_apart: bool) -> None:
        quiet = self._terminal.quiet
        most = _QUIET_OUTPUT_LINES if quiet else _OUTPUT_LINES
        lines = [f"  {line}" for reason in case.reasons for line in reason.splitlines()]
        lines = self._first_if_quiet(lines, "line", _QUIET_NOTES)
        for name, output in (("stdout", case.stdout), ("stderr", case.stderr)):
            every = output.splitlines()
            kept = text.assertion_and_end(output, most) if case.command else text.from_first_error(output, most)
            part = "" if kept == every else f", {len(kept)} of {len(every)} lines"
            lines += [f"  {name}{part}:", *(f"    | {line[:_WIDEST]}" for line in kept)] if kept else []
        for name, value in text.circumstances(case).items():
            if name in _QUIET_CIRCUMSTANCES or not quiet:
                lines.append(f"  {name + ':':<9}{value}")
        start = "\n" if is_apart else ""
        age = self._age(case.id, is_new=change_to_show(self._report, case) == "new_failure")
        self._terminal.say_parts((start, ""), (LABELS[case.status], case.status), (f" {spelt_out(case.id)}{age}", ""))
        self._terminal.say("\n".join(lines))

    def _age(self, case_id: str, *, is_new: bool) -> str:
        since = self._report.past and self._report.past.failing_since.get(case_id)
        if is_new:
            return f" (new cause, failing since run {run_name(since)})" if since else " (new)"
        return f" (known, since run {run_name(since)})" if since else ""

    def _show_lost_coverage(self) -> None:
        if vanished := self._triage.vanished:
            self._heading("VANISHED", "failed", f"{counted(len(vanished), 'case')} of the last whole run")
            self._terminal.say("\n".join(self._some(vanished)))
        reasons = list(self._triage.newly_skipped.items())
        in_full = reasons[:_QUIET_CAUSES] if self._terminal.quiet else reasons
        for reason, ids in in_full:
            self._heading("NEWLY SKIPPED", "failed", f"{counted(len(ids), 'case')}: {reason}")
            self._terminal.say("\n".join(self._some(ids)))
        if others := sum(len(ids) for _, ids in reasons[len(in_full) :]):
            self._heading("NEWLY SKIPPED", "failed", f"{counted(others, 'more case')}, for other reasons")

    def _remarks(self) -> Iterator[str]:
        report, found = self._report, self._triage
        not_run = [f"{counted(len(ids), 'case')} did not run: {why}" for why, ids in found.not_run.items()]
        yield from self._first_if_quiet(not_run, "reason", _QUIET_LISTED)
        warnings = list(self._warnings(report.cases("passed", "flaky", "skipped", "xfailed")))
        yield from self._first_if_quiet(warnings, "warning", _QUIET_NOTES)
        if self._terminal.hides_passes:
            reasons = Counter(case.message for case in report.cases("skipped"))
            yield from self._some([f"skipped {count}: {reason}" for reason, count in reasons.most_common(10)], "")
        yield from self._some([f"flaky: {case.id}: {case.message}" for case in report.cases("flaky")], "")
        yield from self._some([f"fixed: {case_id}" for case_id in found.fixed], "")
        yield from self._some([f"drifting: {each.case}: {drift_of(each)}" for each in found.drifting], "")
        if not self._terminal.quiet:
            yield from self._gpu_use()
        if found.pass_rates:
            yield "pass rates:"
            yield from self._some([f"{rate}  {rate.id}" for rate in found.pass_rates])
        if table := nodes.disagreements(report):
            yield "The nodes disagree on:"
            yield from self._first_if_quiet(display.table(table), "case", _QUIET_NOTES)

    def _gpu_use(self) -> Iterator[str]:
        report = self._report
        cases = (case for case in report.cases() if case.started and case.command and not case.is_problem)
        answers = Counter(case.gpu_used for case in cases)
        if answers[True] or answers[False]:
            gpu = "a simulated GPU" if report.run.simulated else "a GPU"
            unknown = f"; for {answers[None]} it is not known" if answers[None] else ""
            ran = counted(answers.total(), "case")
            yield f"{ran} ran a program, and {answers[True]} used {gpu}{unknown}"

    def _warnings(self, cases: Iterable[CaseResult]) -> Iterator[str]:
        alike: dict[str, list[str]] = {}
        for case in cases:
            for warning in case.warnings:
                alike.setdefault(without_particulars(warning), []).append(f"warning: {case.id}: {warning}")
        for lines in alike.values():
            yield from self._some(lines, "")

    def _show_verdict(self) -> None:
        report, run = self._report, self._report.run
        verdict = text.verdict(report)
        has_only_fixtures = verdict == "skipped" and len(report.entries) > report.summary["skipped"]
        ending = [
            f"{text.tally(report.summary)} in {run.duration:.1f} s",
            ", ".join(self._triage.news),
            "only set-up and clean-up tests ran" if has_only_fixtures else "",
            run.ending,
            text.simulation_note(run.simulated),
        ]
        self._terminal.say_parts((f"hitrun: {joined(ending)}", verdict))
