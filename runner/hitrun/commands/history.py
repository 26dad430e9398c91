"""`hitrun history`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import msgspec
from msgspec import Struct

from hitrun.errors import EXIT_PASSED, UsageError
from hitrun.process import patterns
from hitrun.report import findings as findings_text
from hitrun.report.terminal import Terminal
from hitrun.report.text import readable
from hitrun.store.history import database, editing, findings
from hitrun.store.history.digest import Digest
from hitrun.store.history.table import Table, every_table
from hitrun.store.parts import read_part
from hitrun.store.results_file import ResultsFile
from hitrun.words import counted

_JSON_VERSION = 1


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
        pages = ("\n".join(findings_text.lines(each)) for each in found)
        terminal.say("\n\n".join(pages) or f"{options.file} holds no run")
    return EXIT_PASSED


def _read(file: str) -> list[Table]:
    with database.reading(file) as stored:
        return every_table(stored)


def _digest(path: str) -> Digest:
    part = read_part(path) if os.path.isdir(path) else ResultsFile(path)
    if not part:
        raise UsageError(f"{path} holds no results")
    return Digest(part.run, part.cases())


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
