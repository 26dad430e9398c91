"""One run, step by step: load, select, take the inventory, expand, build, run, report."""

from __future__ import annotations

import contextlib
import os

import msgspec

from hitrun.build.toolchain import ToolNames
from hitrun.errors import HitrunError, UsageError
from hitrun.execute.launch import Commands, Scratch
from hitrun.execute.leases import Leases
from hitrun.execute.performer import Performer
from hitrun.execute.queue import Queue
from hitrun.execute.scheduler import Scheduler
from hitrun.files import find_program
from hitrun.pipeline import building, endings, work
from hitrun.pipeline.bench import Bench, Choice
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.pipeline.recorder import Recorder
from hitrun.plan.cases import Case, Planner, repeated
from hitrun.process.supervisor import StoppedError, Supervisor
from hitrun.report import text
from hitrun.report.journal import Journal
from hitrun.report.terminal import Terminal
from hitrun.results.events import CaseFinished
from hitrun.results.model import CaseResult


def run(options: Options, terminal: Terminal) -> int:
    with OutputFolder(options.out, options.junit) as output, Supervisor() as supervisor:
        try:
            options.seconds = work.read_timings(options.timings)
        finally:
            output.clear()
        endings.stop_when_unread(terminal, supervisor)
        if options.slurm or options.slurm_nodes:
            from hitrun.pipeline.slurm import run_on_slurm

            return run_on_slurm(options, output, supervisor, terminal)
        with contextlib.closing(Journal(output.path)) as journal:
            recorder = Recorder(options, journal, terminal)
            steps = _Run(options, output, supervisor, recorder, terminal)
            try:
                steps.go()
            except StoppedError:
                pass
            except (HitrunError, OSError) as error:
                recorder.end(f"the run could not go on: {error}")
                raise
            if supervisor.stop_signal:
                supervisor.end_all()
                recorder.end(endings.describe_stop(supervisor, terminal))
        report = recorder.report()
        written = output.publish(report, whole_suite=steps.whole_suite, results_only=options.part)
        terminal.conclude(report, written)
        return endings.exit_code(report, supervisor)


class _Run(msgspec.Struct):
    options: Options
    output: OutputFolder
    supervisor: Supervisor
    recorder: Recorder
    terminal: Terminal
    whole_suite: bool = False

    def go(self) -> None:
        options, recorder = self.options, self.recorder
        wrap = self._wrapper()
        files, choice, chosen = building.prepare(options, self.output, self.terminal, self._count_devices)
        recorder.files = {file.name: file for file in files}
        recorder.run.platform, recorder.run.simulated, recorder.run.shard = (
            choice.platform,
            choice.simulated,
            chosen.shard,
        )
        self.whole_suite = chosen.selection.is_unfiltered and not chosen.shard
        recorder.plan(Case(test, test.body) for test in chosen.tests)
        with Bench(choice, options, self.supervisor, recorder) as bench:
            inventory, space = bench.take_inventory()
            recorder.run.hosts[0].inventory = inventory
            planner = Planner(inventory, space, bool(choice.simulated), chosen.selection, ToolNames(bench.tools))
            cases = planner.expand(chosen.tests)
            recorder.plan(cases)
            broken = building.build_for(cases, chosen, bench, inventory)
            recorder.run.hosts[0].compiler = text.joined(bench.builder.compilers)
            performer = Performer(
                self.supervisor,
                inventory,
                space,
                bench.probe_command,
                bench.environments,
                Commands(bench.build_dir, wrap),
                Scratch(os.path.join(self.output.state, "scratch")),
                self.output.logs,
                recorder,
                options.verbose,
            )
            cases = self._final_cases(cases, planner, performer, bench.build_dir)
            if not cases and not broken and not chosen.shard:
                raise work.nothing_selected(len(chosen.tests))
            recorder.plan(cases, broken)
            total = len(cases) + len(broken)
            self.terminal.say(
                f"hitrun: {text.counted(total, 'case')} on {inventory.summary()}, {inventory.runtime_name}"
            )
            self.terminal.expect(total)
            self._execute(cases, broken, performer)

    def _count_devices(self, choice: Choice) -> int:
        with Bench(choice, self.options, self.supervisor, self.recorder) as bench:
            return len(bench.take_inventory()[0].devices)

    def _wrapper(self) -> list[str]:
        """By its whole path, as tests run in other folders."""
        if not (words := self.options.wrap):
            return []
        if not (program := find_program(words[0])):
            raise UsageError(f"--wrap: '{words[0]}' is not a program")
        return [program, *words[1:]]

    def _final_cases(self, planned: list[Case], planner: Planner, performer: Performer, build_dir: str) -> list[Case]:
        options, cases = self.options, []
        overrides = {name: value for name in ("timeout", "retries") if (value := getattr(options, name)) is not None}
        for case in planned:
            if overrides:
                case.body = msgspec.structs.replace(case.body, **overrides)
            if case.body.framework and case.runs:
                from hitrun.execute.listing import cases_of_program

                cases += planner.of_framework(case, cases_of_program(case, performer, build_dir))
            else:
                cases.append(case)
        if options.only and not (
            options.shard or options.last_failed or options.patterns or options.tags or options.skip_tags
        ):
            work.refuse_absent_cases(options.only, cases)
        return repeated(cases, options.repeat)

    def _execute(self, cases: list[Case], broken: list[CaseResult], performer: Performer) -> None:
        options, recorder, devices = self.options, self.recorder, performer.inventory.devices
        mark = "simulated " * bool(recorder.run.simulated)
        leases = Leases(
            [mark + identity for identity in performer.inventory.distinct_identities()], options.slots_per_gpu
        )
        runnable = [case for case in cases if case.runs]
        queue = Queue(runnable, self.output.history.timings, len(devices), options.slots_per_gpu, leases, recorder)
        scheduler = Scheduler(queue, performer, options.jobs or max(options.cpus, len(devices) * options.slots_per_gpu))

        def fail_fast(result: CaseResult) -> None:
            if not result.unfinished:
                recorder.end(f"--fail-fast ended the run after {result.id} failed")
                scheduler.end()

        if options.fail_fast:
            recorder.on_failure = fail_fast
        for result in (*broken, *(case.decided() for case in cases if not case.runs)):
            recorder(CaseFinished(result))
        with contextlib.closing(leases):
            scheduler.run()
