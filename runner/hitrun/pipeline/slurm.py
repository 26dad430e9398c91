"""A run whose tests Slurm's jobs carry out: as shards, or whole on each of some nodes."""

from __future__ import annotations

import os
import shlex
import signal
import time

import msgspec
from msgspec import Struct

from hitrun.errors import EXIT_MACHINE, EXIT_USAGE
from hitrun.files import STATE_DIR, read_text, remove_tree, shown, write_atomically
from hitrun.pipeline import building, endings, merge, work
from hitrun.pipeline.bench import Bench, Choice
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.pipeline.sbatch import JobState, Slurm, SlurmError
from hitrun.plan import shards
from hitrun.plan.cases import Case
from hitrun.process.supervisor import StoppedError, Supervisor
from hitrun.report.journal import JournalReader, make_report
from hitrun.report.nodes import node_suffix
from hitrun.report.stored import KILLED, RESULTS
from hitrun.report.terminal import Terminal
from hitrun.results.events import CaseFinished
from hitrun.results.model import CaseResult, Host, Report, RunInfo, Shard
from hitrun.spec.models import Test

_TICK = 0.25
_SLOWEST_POLL = 10.0
_WAIT_FOR_CANCELLED = 20.0


class _Job(Struct):
    title: str
    folder: str
    tests: list[Test]
    journal: JournalReader
    shard: Shard | None = None
    node: str = ""
    id: str = ""
    state: JobState = JobState("SUBMITTED")
    fault: str = ""  # Why hitrun gave up on it.

    @property
    def is_over(self) -> bool:
        return bool(self.fault) or self.state.is_over


def run_on_slurm(options: Options, output: OutputFolder, supervisor: Supervisor, terminal: Terminal) -> int:
    slurm, started = Slurm(supervisor), time.time()
    _, choice, chosen = building.prepare(options, output, terminal)
    cluster = _ClusterRun(options, output, supervisor, terminal, slurm)
    cluster.plan(chosen.tests)
    try:
        with Bench(choice, options, supervisor, terminal) as bench:
            building.build_everything(chosen, bench)
            terminal.end_progress()
            cluster.submit(msgspec.structs.replace(options, platform=choice.platform, build_dir=bench.build_dir))
            cluster.follow()
    except StoppedError:
        cluster.ending = endings.describe_stop(supervisor, terminal)
    finally:
        cluster.cancel()
    report = merge.combine([(job.title, cluster.report_of(job, choice, started)) for job in cluster.jobs])
    if not report.cases:
        raise work.nothing_selected(len(chosen.tests))
    report.run.started, report.run.duration = started, round(time.time() - started, 3)
    terminal.conclude(report, output.publish(report, whole_suite=chosen.selection.is_unfiltered))
    refusals = {job.state.exit_code for job in cluster.jobs}
    return refusals.pop() if refusals in ({EXIT_USAGE}, {EXIT_MACHINE}) else endings.exit_code(report, supervisor)


class _ClusterRun(Struct):
    options: Options
    output: OutputFolder
    supervisor: Supervisor
    terminal: Terminal
    slurm: Slurm
    jobs: list[_Job] = []
    ending: str = ""

    @property
    def root(self) -> str:
        return os.path.join(self.output.state, "slurm")

    def plan(self, tests: list[Test]) -> None:
        remove_tree(self.root)
        if self.options.slurm_nodes:
            for node in self.slurm.hostnames(self.options.slurm_nodes):
                self._add(f"node {node}", node, tests).node = node
            return
        count = max(1, min(self.options.slurm, len(tests)))
        shard_of = shards.assign([test.id for test in tests], count, self.options.seconds)
        for index in range(1, count + 1):
            job = self._add(
                f"shard {index}/{count}", str(index), [test for test in tests if shard_of[test.id] == index]
            )
            job.shard = shards.describe(index, count, shard_of)

    def _add(self, title: str, name: str, tests: list[Test]) -> _Job:
        folder = os.path.join(self.root, name)
        write_atomically(f"{folder}/{STATE_DIR}/history.json", msgspec.json.encode(self.output.history))
        self.jobs.append(_Job(title, folder, tests, JournalReader(folder)))
        return self.jobs[-1]

    def _script(self, options: Options, name: str, more: str) -> str:
        """`name` and `more` are shell text."""
        words = [word for wanted in options.only for word in ("--only", wanted)] + [
            "--last-failed"
        ] * options.last_failed
        if options.seconds:
            cases = (CaseResult(test, "", "", "passed", seconds) for test, seconds in options.seconds.items())
            write_atomically(
                f"{self.root}/{RESULTS}", msgspec.json.encode(make_report(RunInfo(options.platform), cases))
            )
            words += ["--timings", f"{self.root}/{RESULTS}"]
        command = shlex.join(
            options.command_for_part("run", "--no-build", *words, *map(os.path.abspath, options.paths))
        )
        folder = f"{shlex.quote(self.root)}/{name}"
        path = os.path.join(self.root, f"job-{len(os.listdir(self.root))}.sh")
        lines = [
            "#!/bin/sh -e",
            f"exec >{folder}/job.log 2>&1",
            f"cd {shlex.quote(os.getcwd())}",
            f"exec {command} --out {folder} {more}",
        ]
        write_atomically(path, "\n".join(lines) + "\n")
        return path

    def submit(self, options: Options) -> None:
        if not options.slurm_nodes:
            count = len(self.jobs)
            script = self._script(options, '"$SLURM_ARRAY_TASK_ID"', f'--shard "$SLURM_ARRAY_TASK_ID"/{count}')
            array = self.slurm.submit(script, [*options.sbatch, f"--array=1-{count}"])
            for index, job in enumerate(self.jobs, start=1):
                job.id = f"{array}_{index}"
            self.terminal.say(f"hitrun: submitted job array {array}, with {count} shards")
            return
        for job in self.jobs:
            self.supervisor.raise_if_stopped()
            try:
                job.id = self.slurm.submit(
                    self._script(options, shlex.quote(job.node), ""), [*options.sbatch, f"--nodelist={job.node}"]
                )
                self.terminal.say(f"hitrun: submitted job {job.id} for {job.title}")
            except SlurmError as error:
                job.fault = str(error)

    def follow(self) -> None:
        began, next_poll = time.monotonic(), 0.0
        while waiting := [job for job in self.jobs if not job.is_over]:
            now = time.monotonic()
            if now >= next_poll or all(os.path.exists(f"{job.folder}/{RESULTS}") for job in waiting):
                self._poll(waiting)
                next_poll = now + min(_SLOWEST_POLL, 0.5 + (now - began) / 30)
            for job in waiting:
                if results := job.journal.read_on():
                    self.terminal.expect(sum(len(each.journal.cases) or len(each.tests) for each in self.jobs))
                for result in results:
                    self.terminal(CaseFinished(_on_node(result, job.node)))
                    if self.options.fail_fast and result.fails:
                        self.ending = self.ending or f"--fail-fast ended the run after {result.id} failed"
            if self.ending:
                return
            self.supervisor.sleep(_TICK)

    def _poll(self, jobs: list[_Job]) -> None:
        states = self.slurm.states([job.id for job in jobs])
        pending = [job for job in jobs if job.node and states.get(job.id, job.state).name == "PENDING"]
        out_of_service = self.slurm.out_of_service([job.node for job in pending]) if pending else {}
        for job in jobs:
            if (state := states.get(job.id, job.state)) != job.state:
                job.state = state
                self.terminal.say(f"hitrun: {job.title}, job {job.id}: {state}")
            if job in pending and job.node in out_of_service:
                job.fault = f"{job.title} is {out_of_service[job.node]}"
                self.slurm.cancel([job.id])

    def cancel(self) -> None:
        """Only this run's jobs, by their ids. They get a moment to write what they have."""
        if not (left := [job for job in self.jobs if job.id and not job.is_over]):
            return
        self.slurm.cancel([job.id for job in left])
        deadline = time.monotonic() + _WAIT_FOR_CANCELLED
        while (left := [job for job in left if not job.is_over]) and time.monotonic() < deadline:
            time.sleep(_TICK)
            self._poll(left)

    def _why_unfinished(self, job: _Job, own_ending: str) -> str:
        if job.fault or self.ending:
            return job.fault or self.ending
        if not own_ending and os.path.exists(log := f"{job.folder}/job.log"):
            own_ending = f"see {shown(log)}: {read_text(log).strip()[-300:]}"
        detail = "" if own_ending in ("", KILLED) else f"; {own_ending}"
        return f"Slurm reports job {job.id} for {job.title} as {job.state}{detail}"

    def report_of(self, job: _Job, choice: Choice, started: float) -> Report:
        report = merge.read_part(job.folder)
        own_ending = report.run.ending if report else ""
        if report is None or (own_ending and not report.cases):
            run = RunInfo(
                choice.platform,
                choice.simulated,
                [Host(job.node)] * bool(job.node),
                started,
                shard=job.shard,
                ending=KILLED,
            )
            report = make_report(run, (Case(test, test.body).unfinished() for test in job.tests))
        if report.run.ending:
            report.run.ending = self._why_unfinished(job, own_ending)
            for case in report.cases:
                # Slurm signals the tests together with hitrun, so one may have died of it a moment earlier.
                if case.unfinished or (
                    case.status == "failed" and case.exit_code in (-signal.SIGTERM, -signal.SIGKILL) and case.unmet
                ):
                    case.status, case.message, case.unmet, case.unfinished = "error", report.run.ending, (), True
        report.run.by_node = bool(job.node)
        report.cases = [_on_node(case, job.node) for case in report.cases]
        return report


def _on_node(case: CaseResult, node: str) -> CaseResult:
    if not node:
        return case
    suffix = node_suffix(node)
    rerun = case.rerun and f"{case.rerun} --slurm-nodes {shlex.quote(node)}"
    tries = tuple(msgspec.structs.replace(each, host=node) for each in case.tries)
    return msgspec.structs.replace(
        case, id=case.id + suffix, name=case.name + suffix, test=case.test_id, host=node, rerun=rerun, tries=tries
    )
