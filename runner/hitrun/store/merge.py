"""One report from the parts of a run, and an error for each thing that keeps them from being one whole run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import structs

from hitrun.files import digest
from hitrun.model.results import CaseResult, Host, Report, RunInfo, Shard, new_run_id, problem
from hitrun.platforms.inventory import Inventory
from hitrun.store import places
from hitrun.store.journal import Journal, Line
from hitrun.store.parts import Part
from hitrun.store.results_file import is_of_device
from hitrun.words import counted, joined

Parts = Sequence[tuple[str, Part | None]]  # Each with the name that messages give it.
MIXED_PLATFORMS = "platforms"
_WEIGHTS = ("skipped", "passed", "xfailed", "flaky", "error", "failed")


def _hosts(runs: Sequence[RunInfo]) -> list[Host]:
    """A host that ran several parts has the devices of them all."""
    hosts: dict[str, Host] = {}
    every = [host for run in runs for host in run.hosts]
    for host in every:
        known = hosts.get(host.name, Host(host.name))
        compilers = joined([*known.compiler.split("; "), *host.compiler.split("; ")])
        hosts[host.name] = Host(host.name, _united(known.inventory, host.inventory), compilers)
    return [hosts[name] for name in sorted(hosts)]


def _united(first: Inventory | None, second: Inventory | None) -> Inventory | None:
    """In the order of their addresses, unless one of the two has every device."""
    if not (first and second):
        return first or second
    devices = {
        name: device
        for each in (first, second)
        for name, device in zip(each.distinct_identities(), each.devices, strict=True)
    }
    for each in (second, first):
        if len(each.devices) == len(devices):
            return each
    names = sorted(devices, key=lambda name: devices[name].pci.lower())
    links = {}
    for each in (first, second):
        ordinals = [names.index(name) for name in each.distinct_identities()]
        for link in each.links:
            src, dst = ordinals[link.src], ordinals[link.dst]
            links[src, dst] = structs.replace(link, src=src, dst=dst)
    return structs.replace(first, devices=tuple(devices[name] for name in names), links=tuple(links.values()))


def _identities(host: Host) -> list[str]:
    return [host.name, *(device.identity for device in (host.inventory.devices if host.inventory else ()))]


def _merged_run(every: Sequence[RunInfo]) -> RunInfo:
    runs = [run for run in every if run.platform != "auto"] or [RunInfo("unknown", id=new_run_id(0.0))]
    started = min(run.started for run in runs)
    narrowed = [run.narrowed_to for run in runs if run.narrowed_to is not None]
    ids = sorted({run.id for run in runs})
    sources = sorted({source for run in runs for source in run.parts or [run.id]})
    return RunInfo(
        runs[0].platform,
        joined(run.simulated for run in runs),
        _hosts(runs),
        started,
        round(max(run.started + run.duration for run in runs) - started, 3),
        by_node=any(run.by_node for run in runs),
        ending=joined(run.ending for run in every),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        history_notes=list(dict.fromkeys(note for run in runs for note in run.history_notes)),
        narrowed_to=list(dict.fromkeys(each for ids in narrowed for each in ids)) if narrowed else None,
        variant=max(run.variant for run in runs),
        id=ids[0] if len(ids) == 1 else new_run_id(started, digest(sources)),
        commit=joined(run.commit for run in runs),
        repeat=max(run.repeat for run in runs),
        parts=[] if sources == ids[:1] else sources,
        paths=sorted({path for run in runs for path in run.paths or ()}) if all(run.paths for run in runs) else None,
        is_diagnosis=all(run.is_diagnosis for run in runs),
        compared=all(run.compared for run in runs),
        vanished=runs[0].vanished if len(runs) == 1 else None,
    )


def combine(parts: Parts, journal: Journal, *, from_ctest: bool = False) -> Report:
    """The cases are copied into the journal, which must be empty. CTest's parts are all of one shard, if of any."""
    runs = [part.run for _, part in parts if part]
    merged = _merged_run(runs)
    problems: dict[str, str] = {}
    repeated: list[str] = []
    devices: dict[tuple[str, str], CaseResult] = {}  # Their errors, by id and host.
    for place, (name, part) in enumerate(parts):
        if part is None:
            problems[f"results of {name}"] = f"{name} holds no results"
            continue
        has_failure = False
        # The merged run has one inventory for each host, and a part's ordinals may mean other devices.
        has_own_devices = any(_identities(host) not in map(_identities, merged.hosts) for host in part.run.hosts)
        for case in part.cases():
            has_failure |= case.fails
            for attempt in (*case.tries, case):
                if len(merged.hosts) > 1 and part.run.hosts:
                    attempt.host = attempt.host or case.host or part.run.hosts[0].name
                if has_own_devices and not attempt.devices:
                    attempt.devices = places.devices_of(attempt, attempt.held or places.named_ordinals(case), part.run)
            if from_ctest and not (case.is_build or case.is_problem):
                case.order = (place, case.order[1])
            if is_of_device(case):
                devices.setdefault((case.id, case.host), case)
            elif not _add(journal, case, is_shard=bool(part.run.shard)):
                repeated.append(case.id)
        if part.run.ending and not has_failure:
            problems[f"results of {name}"] = f"{name} is unfinished: {part.run.ending}"
    hosts_with = Counter(case_id for case_id, _ in devices)
    for (case_id, host), error in devices.items():
        journal.write(Line(result=error.on_node(host) if hosts_with[case_id] > 1 else error))
    if from_ctest:
        merged.shard = next((run.shard for run in runs if run.shard), None)
    problems.update(_mismatches(runs, of_one_shard=from_ctest))
    if repeated:
        problems["repeated cases"] = f"{counted(len(repeated), 'case')} ran more than once, such as {repeated[0]}"
    if problems:
        merged.paths = None  # What it lacks has not vanished.
    for name, message in problems.items():
        journal.write(Line(result=problem(name, message)))
    return journal.report(merged)


def lacks_tests(parts: Parts) -> bool:
    """Whether the run may have tests that none of these parts even names."""
    runs = [part.run for _, part in parts if part]
    was_never_loaded = any(run.platform == "auto" for run in runs)
    return len(runs) < len(parts) or was_never_loaded or any(_mismatches(runs, of_one_shard=False))


def _add(journal: Journal, case: CaseResult, *, is_shard: bool) -> bool:
    """False if another part had it too. Then a failure outweighs the other result."""
    known = journal.entries.get(case.id)
    if known is None or _WEIGHTS.index(case.status) > _WEIGHTS.index(known.status):
        journal.write(Line(result=case))
    # Several shards may need one target, program or fixture, and each reports it.
    is_same_kind = known is not None and known.order[0] == case.order[0]
    return known is None or (case.shared and is_shard) or ((case.is_build or case.is_problem) and is_same_kind)


def _mismatches(runs: Sequence[RunInfo], *, of_one_shard: bool) -> Iterator[tuple[str, str]]:
    labels = sorted({run.platform_label for run in runs if run.platform != "auto"})
    if len(labels) > 1:
        yield MIXED_PLATFORMS, f"the results are from different platforms: {', '.join(labels)}"
    if len(commits := sorted({run.commit for run in runs if run.commit})) > 1:
        yield "commits", f"the results are from different commits: {', '.join(commits)}"
    shards = [run.shard for run in runs if run.shard]
    if shards and not of_one_shard:
        has_whole_run = any(not run.shard and not run.ending for run in runs)
        if has_whole_run or len({(shard.count, shard.split, shard.basis) for shard in shards}) > 1:
            differing = "their count, specs, selection or --timings"
            yield "shards", f"these are not the shards of one run: they differ in {differing}"
        elif len({run.shard.case_split for run in runs if run.shard and not run.ending}) > 1:
            yield "shards", "these shards did not split the same cases: their programs listed different ones"
        yield from _gaps(shards)


def _gaps(shards: Sequence[Shard]) -> Iterator[tuple[str, str]]:
    count, seen = max(shard.count for shard in shards), Counter(shard.index for shard in shards)
    for index in range(1, count + 1):
        if seen[index] != 1:
            yield f"shard {index}/{count}", f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}"
