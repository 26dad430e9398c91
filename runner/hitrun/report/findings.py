"""What `hitrun history` prints."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from hitrun.machine.display import table
from hitrun.model.past import RunName
from hitrun.report.triage import run_name
from hitrun.store.history.findings import Findings, Unwell
from hitrun.words import counted

_MOST_ROWS = 50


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
