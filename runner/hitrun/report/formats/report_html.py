"""`report.html`: one file, with no script, that needs neither the network nor its own styles."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

from hitrun.machine import display
from hitrun.model.results import FAILING, CaseResult, Report, count_statuses
from hitrun.platforms.inventory import Inventory, attribute_report
from hitrun.report import nodes, text
from hitrun.report.markup import coloured, escaped, folded, folded_pieces, raw_table, table, table_pieces
from hitrun.report.timeline import timeline

_STYLE = (
    "body{margin:1.5em auto;max-width:70em;padding:0 1em;font-size:15px}table{margin:.5em 0}"
    "td{overflow-wrap:anywhere}td:first-child{min-width:6em}summary{cursor:pointer;margin:.3em 0}"
    "pre{background:#f6f8fa;padding:.6em;max-height:24em;overflow:auto}h2{border-bottom:1px solid #d0d7de}"
)
_OPEN_FAILURES = 50
_FAILURES_WITH_OUTPUT = 500
_PASS_OUTPUT = 12 << 10


def _failure(case: CaseResult, place: int) -> str:
    parts = [f"<p>{'<br>'.join(map(escaped, case.message.splitlines()))}</p>"] if case.message else []
    if case.unmet:
        parts.append(
            table(("check", "expected", "actual"), ((each.what, each.expected, each.actual) for each in case.unmet))
        )
    known = text.circumstances(case).items()
    parts.append(raw_table((), ((name, f"<code>{escaped(value)}</code>") for name, value in known)))
    for name, output in (("stdout", case.stdout), ("stderr", case.stderr)):
        if output and place < _FAILURES_WITH_OUTPUT:
            parts.append(folded(name, f"<pre>{escaped(output)}</pre>", is_open=output.count("\n") < 12))
    title = f"<b>{coloured(case.status, case.status)} {escaped(case.id)}</b>"
    return folded(title, f"<blockquote>{''.join(parts)}</blockquote>", is_open=place < _OPEN_FAILURES)


def _by_reason(cases: Iterable[CaseResult]) -> Iterator[str]:
    ids_by_reason: dict[str, list[str]] = {}
    for case in cases:
        ids_by_reason.setdefault(case.message, []).append(case.id)
    for reason, ids in sorted(ids_by_reason.items(), key=lambda item: -len(item[1])):
        listed = escaped("\n".join(ids))
        yield folded(f"<b>{len(ids)}</b> {escaped(reason)}", f"<pre>{listed}</pre>")


def _devices(host: str, inventory: Inventory, *, is_open: bool) -> str:
    heading, *rows = display.device_rows(inventory)
    parts = [table(heading, rows)]
    if inventory.links:
        heading, *rows = display.peer_rows(inventory)
        parts += [f"<p>{display.PEER_LEGEND}</p>", table(heading, rows)]
    parts.append(folded("Attributes", f"<pre>{escaped(attribute_report(inventory))}</pre>"))
    return folded(
        escaped(f"{host}: {inventory.summary()}"), f"<blockquote>{''.join(parts)}</blockquote>", is_open=is_open
    )


def _all_cases(report: Report) -> Iterator[str]:
    room = 1 << 20  # For the output of cases that passed; `results.json` has all of it.

    def row(case: CaseResult) -> tuple[str, ...]:
        nonlocal room
        notes = escaped("; ".join([*text.measured(case), *case.warnings])) if case.metrics or case.warnings else ""
        output = "" if case.fails else case.stdout + case.stderr
        if output and len(output) < min(room, _PASS_OUTPUT):
            room -= len(output) + 100
            notes += folded("output", f"<pre>{escaped(output)}</pre>")
        return escaped(case.name), coloured(case.status, case.status), f"{case.duration:.2f}", notes

    for spec, entries in report.by_spec().items():
        rows = (row(report.read(entry)) for entry in entries)
        title = escaped(f"{spec}: {text.tally(count_statuses(entries))}")
        yield from folded_pieces(title, table_pieces(("case", "status", "seconds", ""), rows))


def _sections(report: Report) -> Iterator[tuple[str, Iterable[str]]]:
    hosts = report.run.hosts
    failures = (case for case in report.cases(*FAILING) if not case.never_started)
    yield "Failures", (_failure(case, place) for place, case in enumerate(failures))
    yield "Did not run", _by_reason(case for case in report.cases("error") if case.never_started)
    differing = nodes.disagreements(report)
    yield "Where nodes disagree", [table(differing[0], differing[1:])] if differing else []
    retried = (attempt for case in report.cases("flaky", "passed") for attempt in case.tries)
    yield (
        "Failed tries of cases that then passed",
        (_failure(attempt, _OPEN_FAILURES + place) for place, attempt in enumerate(retried)),
    )
    yield "Skips", _by_reason(report.cases("skipped", "xfailed"))
    yield "Devices", (_devices(host.name, host.inventory, is_open=len(hosts) < 3) for host in hosts if host.inventory)
    yield "Who held which GPU", filter(None, [timeline(report.cases())])
    yield "All cases", _all_cases(report)


def document(report: Report) -> Iterator[bytes]:
    run, tally = report.run, text.tally(report.summary)
    status = text.verdict(report)
    facts = {name: value for name, value in text.facts(run).items() if name != "simulated"}
    facts["time"] = f"{time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(run.started))}, for {run.duration:.1f} s"
    note = escaped(text.simulation_note(run.simulated))
    banner = f'<table bgcolor="#fff8c5" cellpadding="8"><tr><td><b>{note}</b></td></tr></table>' if note else ""
    yield (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>hitrun: {tally}</title>'
        f'<style>{_STYLE}</style></head>\n<body><font face="sans-serif">\n'
        f"<h1>hitrun: {coloured(tally, status)}</h1>\n{banner}{table((), facts.items())}"
    ).encode()
    for title, parts in _sections(report):
        for index, part in enumerate(parts):
            yield (part if index else f"<h2>{title}</h2>\n{part}").encode()
    yield b"</font></body></html>\n"
