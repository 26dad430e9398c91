"""A run as a step summary.

Markdown has no way to keep text from becoming a link or a mention. So whatever comes from a user is in `<code>` or
`<pre>`, within a block of HTML that has no blank line to end it.
"""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterator, Sequence

from hitrun.model.results import CaseResult, Report
from hitrun.report import text
from hitrun.report.causes import Cause
from hitrun.report.triage import Triage, drift_of, run_name, triage
from hitrun.words import counted, joined

_CAUSES = 50
_LISTED = 50
_OUTPUT_LINES = 20
_WIDEST = 400
_CUT = "<p>More is left out here. The log and <code>report.html</code> have it.</p>\n\n"
_RED, _AMBER, _GREEN = "\N{CROSS MARK}", "\N{WARNING SIGN}\N{VARIATION SELECTOR-16}", "\N{WHITE HEAVY CHECK MARK}"


def _escaped(words: str) -> str:
    return html.escape(text.readable(words), quote=False)


def _code(words: str) -> str:
    return f"<code>{_escaped(' '.join(words.split())[:_WIDEST])}</code>"


def _pre(lines: Sequence[str]) -> str:
    return f"<pre>{'&#10;'.join(_escaped(each[: 5 * _WIDEST]) for line in lines for each in line.splitlines())}</pre>"


def _some(lines: Sequence[str]) -> list[str]:
    kept = [" ".join(line.splitlines())[:_WIDEST] for line in lines[:_LISTED]]
    return [*kept, f"and {len(lines) - _LISTED} more"] if lines[_LISTED:] else kept


def _listing(heading: str, lines: Sequence[str]) -> str:
    """`heading` is HTML already."""
    return f"<h4>{heading}</h4>{_pre(_some(lines))}\n\n" if lines else ""


def _headline(report: Report, found: Triage) -> str:
    run, verdict = report.run, text.verdict(report)
    is_whole = verdict == "passed" and not (run.ending or found.vanished or found.newly_skipped or found.unchecked)
    mark = _RED if verdict == "failed" else _GREEN if is_whole else _AMBER
    words = ["no test ran" if verdict == "skipped" else "", text.tally(report.summary), ", ".join(found.news)]
    words.append("SIMULATED, no GPU was used" if run.simulated else "")
    facts = [f"{name}: {_code(value)}" for name, value in text.facts(run).items()]
    facts += [f"blame: {_code(found.blame.why)}"] if found.blame else []
    return f"<h3>{mark} hitrun: {joined(words)}</h3><p>{'<br>'.join(facts)}<br>time: {run.duration:.1f} s</p>\n\n"


def _output(case: CaseResult) -> Iterator[str]:
    for name, output in (("stdout", case.stdout), ("stderr", case.stderr)):
        kept = output.splitlines()[-_OUTPUT_LINES:] if case.command else text.from_first_error(output, _OUTPUT_LINES)
        yield from [f"{name}:", *(f"  | {line[:_WIDEST]}" for line in kept)] if kept else []


def _cause(report: Report, cause: Cause) -> str:
    first, *others = cause.failures
    case = report.read(first.entry)
    label = "New failure" if first.is_new else "Known failure" if case.change == "known_failure" else "Failure"
    more = f" and {len(others)} more" if others else ""
    lines = [*_some(case.reasons), *_output(case)]
    lines += [f"{name}: {value}" for name, value in text.circumstances(case).items()]
    if since := report.past and report.past.failing_since.get(case.id):
        lines.append(f"failing since run {run_name(since)}{', but the cause is new' if first.is_new else ''}")
    if others:
        lines += ["likewise:", *_some([f"  {each.id}{' (new)' if each.is_new else ''}" for each in others])]
    heading = f"<b>{label}</b> {_code(first.id)}{more}<br>{_code(cause.title)}"
    return f"<details{' open' if first.is_new else ''}><summary>{heading}</summary>{_pre(lines)}</details>\n\n"


def _lost_coverage(found: Triage) -> list[str]:
    skips = [f"{each}: {reason}" for reason, ids in found.newly_skipped.items() for each in ids]
    return [
        _listing(f"{_RED} Vanished: {counted(len(found.vanished), 'case')} of the last whole run", found.vanished),
        _listing(f"{_RED} Newly skipped: {counted(len(skips), 'case')}", skips),
    ]


def _remarks(report: Report, found: Triage) -> list[str]:
    skips = Counter(case.message for case in report.cases("skipped"))
    return [
        _listing("Did not run", [f"{counted(len(ids), 'case')}: {why}" for why, ids in found.not_run.items()]),
        _listing("Flaky", [f"{case.id}: {case.message}" for case in report.cases("flaky")]),
        _listing("Drifting", [f"{each.case}: {drift_of(each)}" for each in found.drifting]),
        _listing("No earlier pass to check <code>within</code> against", found.unchecked),
        _listing("Fixed", found.fixed),
        _listing("Pass rates", [f"{rate}  {rate.id}" for rate in found.pass_rates]),
        _listing("Skipped", [f"{counted(count, 'case')}: {why}" for why, count in skips.most_common()]),
    ]


def _fitting(blocks: Sequence[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (room := room - _size(block)) < 0:
            break
        kept.append(block)
    return kept


def _size(*blocks: str) -> int:
    return sum(len(block.encode()) for block in blocks)


def of_run(report: Report, room: int) -> str:
    """In `room` bytes, if the headline fits. Lost coverage follows the new failures, but gets its room before them."""
    found = triage(report)
    headline, lost = _headline(report, found), _lost_coverage(found)
    new = [_cause(report, cause) for cause in found.causes[:_CAUSES] if cause.new]
    rest = [_cause(report, cause) for cause in found.causes[:_CAUSES] if not cause.new]
    rest += [_listing("Further causes", [f"{each.failures[0].id}: {each.title}" for each in found.causes[_CAUSES:]])]
    rest += _remarks(report, found)
    room -= _size(headline, _CUT)
    kept_lost = _fitting(lost, room)
    kept = _fitting([*new, *rest], room - _size(*kept_lost))
    is_cut = _size(*kept, *kept_lost) < _size(*new, *lost, *rest)
    return "".join([headline, *kept[: len(new)], *kept_lost, *kept[len(new) :], _CUT if is_cut else ""])


def of_refusal(message: str, faults: Sequence[str]) -> str:
    return f"<h3>{_RED} hitrun ended with an error</h3>{_pre([*_some(faults), *_some(message.splitlines())])}\n\n"
