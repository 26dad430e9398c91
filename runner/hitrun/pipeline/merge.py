"""One report from many output folders, or from what a killed run left."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hitrun.files import shown
from hitrun.pipeline.output import OutputFolder
from hitrun.report import stored, text
from hitrun.report.journal import make_report
from hitrun.report.terminal import Terminal
from hitrun.results.model import CaseResult, Host, Report, RunInfo, problem

Parts = Sequence[tuple[str, Report | None]]  # Each with the name that messages give it.


def merge(folders: Sequence[str], out: str, junit: str, terminal: Terminal, *, in_given_order: bool = False) -> Report:
    with OutputFolder(out, junit) as output:
        try:
            parts = [(shown(folder), read_part(folder)) for folder in folders]
        finally:
            if output.path not in map(os.path.abspath, folders):
                output.remove_reports()
        if in_given_order:
            for place, (_, part) in enumerate(parts):
                for case in part.cases if part else ():
                    case.order = (place, case.order[1])
        report = combine(parts)
        if note := text.simulation_note(report.run.simulated):
            terminal.say(f"hitrun: merging the results of a {note}")
        terminal.conclude(report, output.publish(report, whole_suite=True))
    return report


def read_part(folder: str) -> Report | None:
    """Its logs are named where they are now, as the folder may have been copied from another machine."""
    report = stored.read_folder(folder)
    for case in report.cases if report else ():
        if case.log and os.path.exists(log := os.path.join(folder, "logs", os.path.basename(case.log))):
            case.log = shown(os.path.abspath(log))
    return report


def combine(parts: Parts) -> Report:
    reports = {name: report for name, report in parts if report}
    runs = [report.run for report in reports.values() if report.run.platform != "auto"] or [RunInfo("unknown")]
    hosts: dict[str, Host] = {}
    for host in sorted(
        (host for run in runs for host in run.hosts), key=lambda each: len(getattr(each.inventory, "devices", ()))
    ):
        known = hosts.get(host.name)
        host.compiler = text.joined([*(known.compiler.split("; ") if known else ()), *host.compiler.split("; ")])
        hosts[host.name] = host
    cases: dict[str, CaseResult] = {}
    repeats = []
    for report in reports.values():
        for case in report.cases:
            if len(hosts) > 1 and report.run.hosts:
                case.host = case.host or report.run.hosts[0].name
            # Several shards may need one target, and each reports that it failed.
            if case.id in cases and not case.name.startswith("build:"):
                repeats.append(case.id)
            if case.id not in cases or case.fails:
                cases[case.id] = case
    faults = dict(_faults(parts, reports, runs))
    if repeats:
        faults["repeated cases"] = f"{text.counted(len(repeats), 'case')} ran more than once, such as {repeats[0]}"
    started = min(run.started for run in runs)
    merged = RunInfo(
        runs[0].platform,
        text.joined(run.simulated for run in runs),
        [hosts[name] for name in sorted(hosts)],
        started,
        round(max(run.started + run.duration for run in runs) - started, 3),
        by_node=any(run.by_node for run in runs),
        ending=text.joined(report.run.ending for report in reports.values()),
        notes=[note for run in runs for note in run.notes],
    )
    return make_report(merged, [*cases.values(), *(problem("hitrun", name, why) for name, why in faults.items())])


def _faults(parts: Parts, reports: Mapping[str, Report], runs: Sequence[RunInfo]) -> Iterator[tuple[str, str]]:
    for name, report in parts:
        if report is None:
            yield f"results of {name}", f"{name} holds no results"
        elif report.run.ending and not any(case.fails for case in report.cases):
            yield f"results of {name}", f"{name} is unfinished: {report.run.ending}"
    if len(flavours := sorted({run.flavour for run in runs})) > 1:
        yield "platforms", f"the results are from different platforms: {', '.join(flavours)}"
    shards = [report.run.shard for _, report in parts if report and report.run.shard]
    if not shards:
        return
    whole = [name for name, report in reports.items() if not report.run.shard and not report.run.ending]
    if whole or len({(shard.count, shard.split) for shard in shards}) > 1:
        yield "shards", "these are not the shards of one run: they differ in their count, specs, selection or --timings"
    count, seen = max(shard.count for shard in shards), Counter(shard.index for shard in shards)
    for index in range(1, count + 1):
        if seen[index] != 1:
            yield f"shard {index}/{count}", f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}"
