"""Deciding what to build, for a run and for `hitrun build`, and who answers for a build that failed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache

from hitrun.build import runtime
from hitrun.build.manifest import Outcome
from hitrun.devices import detection
from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError
from hitrun.files import shown
from hitrun.pipeline import endings, work
from hitrun.pipeline.bench import Bench, Choice, choose_machine
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.pipeline.work import Work
from hitrun.plan import requirements
from hitrun.plan.cases import Case, focuses_of
from hitrun.platforms.inventory import Inventory
from hitrun.process.supervisor import Supervisor
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.results.model import CaseResult
from hitrun.spec.discovery import SpecFile
from hitrun.spec.loader import Loader, Trees
from hitrun.spec.models import Requires, Target, with_needs


def fallbacks(files: Sequence[SpecFile], trees: Trees, options: Options) -> list[str]:
    # That a login node has no GPU says nothing of the nodes that Slurm will choose.
    return (
        []
        if options.slurm or options.slurm_nodes
        else [trees.fallback_sim(root) for root in {file.root for file in files}]
    )


def prepare(
    options: Options,
    output: OutputFolder,
    terminal: Terminal,
    count_devices: Callable[[Choice], int] = lambda _choice: 1,
) -> tuple[list[SpecFile], Choice, Work]:
    """Choose the machine, say which it is, and load and select the specs for it."""
    files, trees = work.spec_files(options.paths), Trees()
    selection = work.selection_for(options, output)
    try:
        choice = choose_machine(options, fallbacks(files, trees, options))
    except MachineError:
        # A broken spec is the first thing to mend, on any machine.
        work.load(files, Loader("amd", options.build_folder("amd"), trees), selection)
        raise
    if choice.machine:
        options.sim = choice.machine.name
    loader = Loader(choice.platform, options.build_folder(choice.flavour), trees)
    if selection.is_unfiltered and not options.shard:
        loader.cases_per_test = cache(
            lambda each: options.repeat * (len(focuses_of(each, count_devices(choice))) if each else 1) or 1
        )
    loaded = work.load(files, loader, selection)
    chosen = work.choose(loaded, selection, options)
    work.give_calls_their_drivers(chosen.tests)
    where = text.joined([choice.platform, text.simulation_note(choice.simulated)])
    shard = f", shard {chosen.shard.index}/{chosen.shard.count}" if chosen.shard else ""
    terminal.say(f"hitrun: {text.counted(len(chosen.tests), 'test')}{shard} for {where}")
    return files, choice, chosen


def _is_possible(requires: Requires, bench: Bench, inventory: Inventory | None) -> bool:
    """With no inventory, only the architectures that are built for say anything of the machine."""
    simulated, arches = bool(bench.choice.simulated), bench.tools.arches
    if inventory:
        fits = not all(requirements.lacks_on_device(requires, device) for device in inventory.devices)
        return fits and not requirements.lacks_on_machine(requires, inventory, simulated=simulated)
    if simulated:
        return not requires.hardware
    processors = [each.partition(":")[0] for each in requires.arch]
    return not (processors and arches) or any(requirements.arch_is_among(arch, processors) for arch in arches)


def _possible_targets(targets: Sequence[Target], bench: Bench, inventory: Inventory | None) -> list[Target]:
    return [
        target
        for target in targets
        if not target.skip
        and all(_is_possible(each.recipe.requires, bench, inventory) for each in with_needs([target]))
    ]


def _log_of(outcome: Outcome, bench: Bench) -> str:
    return outcome.log and shown(os.path.join(bench.build_dir, outcome.log))


def build_for(cases: Sequence[Case], chosen: Work, bench: Bench, inventory: Inventory) -> list[CaseResult]:
    """Build for these cases, and mark those whose build failed. Returns the failures that no case answers for."""
    needed = list(dict.fromkeys(need for case in cases if case.runs for need in case.test.needs))
    loose = _possible_targets(chosen.loose_targets, bench, inventory)
    if needed or loose:
        bench.provide([*needed, *loose], [device.processor for device in inventory.devices])
    outcomes, answered = bench.builder.outcomes, set(with_needs(needed))
    for case in cases:
        unbuilt = [outcomes[need] for need in case.test.needs if outcomes[need].status != "built"] if case.runs else []
        if failed := next((each for each in unbuilt if each.status == "failed"), None):
            case.error, case.detail, case.log = failed.message, failed.detail, _log_of(failed, bench)
        elif unbuilt:
            case.skip = unbuilt[0].message
    reported = {target for case in cases if case.error for target in with_needs(case.test.needs)} & answered
    return failures_of([target for target in loose if target not in reported], bench)


def failures_of(targets: Sequence[Target], bench: Bench) -> list[CaseResult]:
    outcomes = bench.builder.outcomes
    return [
        CaseResult(
            target.case_id,
            f"build:{target.name}",
            target.spec.name,
            "error",
            0.0,
            order=(1 << 29, index),
            location=target.location,
            message=outcomes[target].message,
            stderr=outcomes[target].detail,
            log=_log_of(outcomes[target], bench),
        )
        for index, target in enumerate(targets)
        if target in outcomes and outcomes[target].status == "failed"
    ]


def build_everything(chosen: Work, bench: Bench) -> list[Target]:
    """All that these tests may need on a machine like the one that the options describe."""
    choice = bench.choice
    if not bench.tools.arches and not choice.machine and choice.platform in detection.platforms_with_driver():
        bench.take_inventory()
    tests = [test for test in chosen.tests if not test.skip and _is_possible(test.body.requires, bench, None)]
    named = dict.fromkeys([*(need for test in tests for need in test.needs), *chosen.loose_targets])
    targets = with_needs([runtime.probe_target(), *_possible_targets(list(named), bench, None)])
    bench.provide(targets)
    return targets


def build(options: Options, terminal: Terminal) -> int:
    """The `build` command. It leaves the reports alone, so it needs no lock on the output folder."""
    with Supervisor() as supervisor:
        endings.stop_when_unread(terminal, supervisor)
        _, choice, chosen = prepare(options, OutputFolder(options.out), terminal)
        with Bench(choice, options, supervisor, terminal) as bench:
            outcomes = [bench.builder.outcomes[target] for target in build_everything(chosen, bench)]
    terminal.end_progress()
    for outcome in dict.fromkeys(outcomes):
        if outcome.status == "failed":
            log = f"\n  log: {_log_of(outcome, bench)}" if outcome.log else ""
            terminal.say(f"\nERROR {outcome.message}\n" + "\n".join(text.from_first_error(outcome.detail, 30)) + log)
        elif outcome.status == "skipped":
            terminal.say(f"SKIP  {outcome.message}")
    counts = {status: sum(each.status == status for each in outcomes) for status in ("built", "failed", "skipped")}
    ending = [f"{text.tally(counts)} in {shown(bench.build_dir)}", text.simulation_note(choice.simulated)]
    terminal.say(f"hitrun: {text.joined(ending)}")
    return EXIT_FAILED if counts["failed"] else EXIT_PASSED
