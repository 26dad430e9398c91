"""`hitrun history`: changing the file, and printing what it shows."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import msgspec
from msgspec import Struct

from hitrun.errors import EXIT_PASSED, UsageError
from hitrun.machine.display import table
from hitrun.model.past import RunName
from hitrun.process import patterns
from hitrun.report.causes import fingerprint
from hitrun.report.terminal import Terminal
from hitrun.report.text import readable
from hitrun.report.triage import run_name
from hitrun.store.history import database, editing, findings
from hitrun.store.history.digest import Digest
from hitrun.store.history.findings import Findings, Unwell
from hitrun.store.history.table import Table, every_table
from hitrun.store.parts import read_part
from hitrun.store.results_file import ResultsFile
from hitrun.words import counted

_JSON_VERSION = 1
_MOST_ROWS = 50


class HistoryOptions(Struct, frozen=True):
    file: str
    patterns: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    keep: int = 0
    reset_metrics: bool = False
    json: bool = False


def history(options: HistoryOptions, terminal: Terminal) -> int:
    if not options.add and not os.path.exists(options.file):
        raise UsageError(f"no such history file: {options.file}; `hitrun run --history` and --add make one")
    if options.reset_metrics and not options.patterns:
        raise UsageError("--reset-metrics needs -k, to say of which cases")

    @cache
    def is_chosen(case_id: str) -> bool:
        return not options.patterns or any(patterns.is_found(each, case_id) for each in options.patterns)

    if options.add or options.keep or options.reset_metrics:
        for line in _edit(options, is_chosen):
            if options.json:
                print(readable(f"hitrun: {line}"), file=sys.stderr)
            else:
                terminal.say(f"hitrun: {line}")
        if not options.json:
            return EXIT_PASSED
    tables = _read(options.file)
    if options.patterns and not any(is_chosen(case_id) for table in tables for case_id in table.cases):
        raise UsageError(f"nothing selected: no case in {options.file} matches")
    found = [findings.find(table, is_chosen) for table in tables]
    if options.json:
        terminal.say_json({"version": _JSON_VERSION, "machines": msgspec.to_builtins(found)})
    else:
        pages = ("\n".join(lines(each)) for each in found)
        terminal.say("\n\n".join(pages) or f"{options.file} holds no run")
    return EXIT_PASSED


def _read(file: str) -> list[Table]:
    with database.reading(file) as stored:
        return every_table(stored)


def _digest(path: str) -> Digest:
    part = read_part(path) if os.path.isdir(path) else ResultsFile(path)
    if not part:
        raise UsageError(f"{path} holds no results")
    return Digest(part.run, part.cases(), fingerprint)


def _edit(options: HistoryOptions, is_chosen: Callable[[str], bool]) -> Iterator[str]:
    _read(options.file)  # So that a damaged file is left as it is.
    yield from _add(options.file, options.add)
    if options.reset_metrics:
        with database.writing(options.file) as stored:
            count = editing.reset_metrics(stored, is_chosen)
        if not count:
            raise UsageError(f"nothing selected: no case with a metric in {options.file} matches")
        yield f"reset {counted(count, 'metric')}"
    if options.keep:
        with database.writing(options.file, shrink=True) as stored:
            count = editing.prune(stored, options.keep)
        yield f"removed {counted(count, 'run')}"


def _add(file: str, paths: Sequence[str]) -> Iterator[str]:
    """One by one, so that no run waits long for the file, and a bad path costs only itself."""
    faults = []
    for path in paths:
        try:
            digest = _digest(path)
        except UsageError as error:
            faults.append(str(error))
            continue
        with database.writing(file) as stored:
            why_not = editing.add(stored, digest)
        yield f"{path} is not added: {why_not}" if why_not else f"added {path} as run {digest.name.id}"
    if faults:
        raise UsageError("\nhitrun: ".join(faults))


def _day(run: RunName) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(run.started))


def _rate(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.1%})" if whole else str(part)


def _unwell(each: Unwell) -> list[str]:
    last_good = run_name(each.last_good_run) if each.last_good_run else "none"
    return [each.id, _rate(each.bad_runs, each.runs), run_name(each.first_bad_run), last_good]


def _section(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        yield f"{title}: none"
        return
    yield f"{title}: {len(rows)}"
    yield from table([heading, *rows[:_MOST_ROWS]])
    if rows[_MOST_ROWS:]:
        yield f"  and {len(rows) - _MOST_ROWS} more; -k chooses among them, and --json has all"


def lines(found: Findings) -> Iterator[str]:
    kind = " ".join(filter(None, (found.platform, found.arch, found.variant)))
    yield f"{kind}: {counted(len(found.runs), 'run')}, from {_day(found.runs[0])} to {_day(found.runs[-1])}"
    heading = ("case", "bad runs", "first bad run", "last good run")
    yield from _section("Failing", heading, list(map(_unwell, found.failing)))
    yield from _section("Flaky", heading, list(map(_unwell, found.flaky)))
    slower = [[each.id, f"{each.before:.2f} s", f"{each.now:.2f} s", str(each.runs)] for each in found.slower]
    yield from _section("Slower", ("case", "from", "to", "runs"), slower)
    drifting = [
        [each.id, each.metric, f"{each.before:.6g}", f"{each.now:.6g}", each.unit, str(each.runs)]
        for each in found.drifting
    ]
    yield from _section("Drifting metrics", ("case", "metric", "from", "to", "unit", "runs"), drifting)
    devices = [
        [each.host, each.pci, each.uuid, _rate(each.failures, each.tries), str(each.retirements)]
        for each in found.devices
    ]
    yield from _section("Devices", ("host", "PCI", "UUID", "failed tries", "times retired"), devices)
