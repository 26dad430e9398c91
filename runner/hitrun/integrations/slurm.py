"""A run whose tests Slurm's jobs carry out: as shards, or whole on each of some nodes."""

from __future__ import annotations

import os
import shlex
import signal
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from hitrun.files import read_text, remove_tree, shown, write_atomically
from hitrun.integrations import command_lines
from hitrun.integrations.sbatch import JobState, NodeState, Slurm, SlurmError
from hitrun.machine.backend import Backend
from hitrun.model.events import CaseFinished
from hitrun.model.options import MachineOptions, Options
from hitrun.model.results import CaseResult, Host, RunInfo, Shard
from hitrun.plan import workload
from hitrun.plan.cases import Case, id_of
from hitrun.plan.requirements import quarantine
from hitrun.plan.selection import Selection, ids_on_node
from hitrun.plan.workload import Workload
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.spec.discovery import find_specs
from hitrun.spec.models import Test
from hitrun.store import timings
from hitrun.store.journal import JournalFollower
from hitrun.store.merge import Parts
from hitrun.store.output import OutputFolder
from hitrun.store.parts import KILLED, REPORTS_GONE, Part, read_part
from hitrun.store.results_file import RESULTS

_TICK = 0.25
_WAIT_FOR_CANCELLED = 20.0
_NODE_PATIENCE = 60.0


def _poll_pause(waited: float) -> float:
    """Each question loads Slurm's controller, and sites limit their rate. So questions grow rarer as a wait goes on."""
    return min(1.0 + waited / 10, 30.0)


class _Job(Struct):
    title: str
    folder: str
    tests: list[Test]
    journal: JournalFollower
    shard: Shard | None = None
    node: str = ""
    id: str = ""
    state: JobState = JobState("SUBMITTED")
    fault: str = ""  # Why hitrun gave up on it.
    kept_out_since: float | None = None
    only: Sequence[str] = ()
    has_dead_node: bool = False
    quarantined: dict[str, str] = {}  # Why, for each test that is quarantined on this node only.

    @property
    def is_needless(self) -> bool:
        return 0 < len(self.quarantined) == len(self.tests)

    @property
    def is_over(self) -> bool:
        return bool(self.fault) or self.state.is_over or self.is_needless

    def note_node(self, node: NodeState) -> None:
        """While it is pending."""
        now = time.monotonic()
        if not node.may_keep_out(self.state):
            self.kept_out_since = None
        elif self.kept_out_since is None:
            self.kept_out_since = now
        waited = 0.0 if self.kept_out_since is None else now - self.kept_out_since
        if node.is_out_of_service or waited > _NODE_PATIENCE:
            self.fault = f"{self.title} is {node}"
            self.has_dead_node = node.is_out_of_service or node.is_silent


class ClusterRun:
    def __init__(self, output: OutputFolder, supervisor: Supervisor, terminal: Terminal) -> None:
        self.jobs: list[_Job] = []
        self.ending = ""
        self._slurm = Slurm(supervisor)
        self._output = output
        self._supervisor = supervisor
        self._terminal = terminal
        self.folder = os.path.join(output.state, "slurm")
        self._timings_file = ""
        self._spec_paths: dict[str, str] = {}  # By the spec's name, for the lines that repeat a case.

    def hostnames(self, node_list: str) -> tuple[str, ...]:
        return tuple(self._slurm.hostnames(node_list)) if node_list else ()

    def plan(self, options: Options, whole: Workload, seconds: Mapping[str, float], room: Mapping[str, int]) -> None:
        remove_tree(self.folder)
        self._spec_paths = {file.name: file.path_to_give for file in find_specs(options.selection.paths)}
        if options.selection.nodes:
            for node in options.selection.nodes:
                self._plan_node(node, options, whole)
            return
        has_programs = any(map(workload.splits_by_case, whole.tests))
        count = options.slurm.slurm if has_programs else max(1, min(options.slurm.slurm, len(whole.tests)))
        split = workload.Split(whole, count, seconds)
        for index in range(1, count + 1):
            self._add(f"shard {index}/{count}", str(index), split.shard(index)).only = options.selection.only
        if seconds:
            self._timings_file = os.path.join(self.folder, RESULTS)
            timings.write(self._timings_file, seconds, room)

    def _plan_node(self, node: str, options: Options, whole: Workload) -> None:
        """It gets no job if `--only` or `-k` choose only the cases of other nodes."""
        chosen = options.selection
        only = ids_on_node(chosen.only, node, chosen.nodes, whole.tests)
        if chosen.only and not only:
            return
        selection = Selection(structs.replace(chosen, only=tuple(only), nodes=(node,)), None, whole.tests)
        tests = list(filter(selection.takes_test, whole.tests))
        if tests or any(not only or target.case_id in only for target in whole.extra_targets):
            job = self._add(f"node {node}", node, structs.replace(whole, tests=tests))
            job.node, job.only = node, only
            job.quarantined = {test.id: why for test in tests if (why := _quarantine_on(node, test, options.machine))}

    def _add(self, title: str, name: str, share: Workload) -> _Job:
        folder = os.path.join(self.folder, name)
        self._output.save_last_runs(folder)
        self.jobs.append(_Job(title, folder, share.tests, JournalFollower(folder), share.shard))
        return self.jobs[-1]

    def _script(self, options: Options, verb: str, job: _Job, name: str, more: str = "") -> str:
        """`name` and `more` are shell text."""
        selection = options.selection
        words = command_lines.for_part(
            options,
            verb,
            paths=tuple(map(os.path.abspath, selection.paths)),
            ctest=selection.ctest and os.path.abspath(selection.ctest),
            only=tuple(job.only),
            nodes=(job.node,) if job.node else (),
            timings=self._timings_file,
        )
        folder = f"{shlex.quote(self.folder)}/{name}"
        path = os.path.join(self.folder, f"job-{len(os.listdir(self.folder))}.sh")
        lines = [
            "#!/bin/sh -e",
            f"exec >{folder}/job.log 2>&1",
            f"cd {shlex.quote(os.getcwd())}",
            f"exec {shlex.join(words)} --out {folder} {more}",
        ]
        write_atomically(path, "\n".join(lines) + "\n")
        return path

    def submit(self, options: Options, verb: str) -> None:
        """`verb` is the command that the jobs run."""
        if not options.slurm.slurm_nodes:
            count = len(self.jobs)
            task = '"$SLURM_ARRAY_TASK_ID"'
            script = self._script(options, verb, self.jobs[0], task, f"--shard {task}/{count}")
            array = self._slurm.submit(script, [*options.slurm.sbatch, f"--array=1-{count}"])
            for index, job in enumerate(self.jobs, start=1):
                job.id = f"{array}_{index}"
            self._terminal.say_progress(f"hitrun: submitted job array {array}, with {count} shards")
            return
        for job in self.jobs:
            self._supervisor.raise_if_stopped()
            if job.is_needless:
                continue
            script = self._script(options, verb, job, shlex.quote(job.node))
            try:
                job.id = self._slurm.submit(script, [*options.slurm.sbatch, f"--nodelist={job.node}"])
                self._terminal.say_progress(f"hitrun: submitted job {job.id} for {job.title}")
            except SlurmError as error:
                job.fault = str(error)

    def follow(self, *, fail_fast: bool, node_wait: float | None) -> None:
        began = last_poll = time.monotonic()
        reported: float | None = None
        while waiting := [job for job in self.jobs if not job.is_over]:
            now = time.monotonic()
            # Once every job has reported, they are about to end, and a new wait begins.
            have_all_reported = all(os.path.exists(f"{job.folder}/{RESULTS}") for job in waiting)
            reported = (reported or now) if have_all_reported else None
            if now - last_poll >= _poll_pause(now - (reported or began)):
                self._poll(waiting)
                if node_wait and now - began > node_wait:
                    self._give_up_on_pending(node_wait)
                last_poll = time.monotonic()
            for job in waiting:
                for result in job.journal.read_on():
                    self._terminal.expect(sum(each.journal.case_count or len(each.tests) for each in self.jobs))
                    self._terminal(CaseFinished(_on_node(result, job.node)))
                    if fail_fast and result.fails:
                        self.ending = self.ending or f"--fail-fast ended the run after {result.id} failed"
            if self.ending:
                return
            self._terminal.break_silence(lambda: [job.title for job in self.jobs if job.state.name == "RUNNING"])
            self._supervisor.sleep(_TICK)

    def _poll(self, jobs: list[_Job]) -> None:
        states = self._slurm.states([job.id for job in jobs])
        pending = [job for job in jobs if job.node and states.get(job.id, job.state).name == "PENDING"]
        nodes = self._slurm.node_states([job.node for job in pending]) if pending else {}
        for job in jobs:
            if (state := states.get(job.id, job.state)) != job.state:
                job.state = state
                self._terminal.say_progress(f"hitrun: {job.title}, job {job.id}: {state}")
            if state.is_held:
                job.fault = f"Slurm holds job {job.id} for {job.title} as {state}"
            elif self._slurm.never_starts(job.id, state):
                job.fault = f"Slurm will never start job {job.id} for {job.title} as it was submitted: {state}"
            elif state.name == "PENDING" and job.node in nodes:
                job.note_node(nodes[job.node])
        self._slurm.cancel([job.id for job in jobs if job.fault])

    def _give_up_on_pending(self, waited: float) -> None:
        pending = [job for job in self.jobs if job.state.name == "PENDING" and not job.is_over]
        for job in pending:
            job.fault = f"{job.title} is busy: after {waited:g} s job {job.id} was still {job.state}"
        self._slurm.cancel([job.id for job in pending])

    def dead_nodes(self) -> dict[str, str]:
        """Those that Slurm itself has given up on, each with the reason."""
        dead = [job for job in self.jobs if job.has_dead_node or job.state.name in ("NODE_FAIL", "BOOT_FAIL")]
        return {job.node: job.fault or f"its job ended as {job.state}" for job in dead if job.node}

    def cancel(self) -> None:
        """Only this run's jobs, by their ids. They get a moment to write what they have."""
        if not (left := [job for job in self.jobs if job.id and not job.is_over]):
            return
        self._slurm.cancel([job.id for job in left])
        deadline = time.monotonic() + _WAIT_FOR_CANCELLED
        while (left := [job for job in left if not job.is_over]) and time.monotonic() < deadline:
            if self._supervisor.is_forced:  # A second signal ends the wait.
                return
            time.sleep(_poll_pause(0))
            self._poll(left)

    def _why_unfinished(self, job: _Job, own_ending: str) -> str:
        if job.fault or self.ending:
            return job.fault or self.ending
        if not own_ending and os.path.exists(log := f"{job.folder}/job.log"):
            own_ending = f"see {shown(log)}: {read_text(log).strip()[-300:]}"
        detail = "" if own_ending in ("", KILLED, REPORTS_GONE) else f"; {own_ending}"
        return f"Slurm reports job {job.id} for {job.title} as {job.state}{detail}"

    def parts(self, options: Options, backend: Backend, started: float) -> Parts:
        options = structs.replace(options, machine=backend.pinned(options.machine))
        return [(job.title, self._part_of(job, options, backend, started)) for job in self.jobs]

    def _part_of(self, job: _Job, options: Options, backend: Backend, started: float) -> Part:
        part = read_part(job.folder)
        own_ending = part.run.ending if part else ""
        if part is None or (own_ending and not any(part.cases())):
            hosts = [Host(job.node)] if job.node else []
            ending = "" if job.is_needless else self._why_unfinished(job, own_ending)
            run = RunInfo(backend.platform, backend.simulated, hosts, started, 0.0, job.shard, bool(job.node), ending)
            return Part(run, lambda: (_without_a_result(test, job, ending) for test in job.tests))
        run, stored_cases = part.run, part.cases
        run.by_node = bool(job.node)
        if own_ending:
            run.ending = self._why_unfinished(job, own_ending)

        def cases() -> Iterator[CaseResult]:
            for case in stored_cases():
                if case.rerun:
                    host = structs.replace(run.hosts[0], name=job.node or run.hosts[0].name)
                    path = self._spec_paths.get(case.spec)
                    case.rerun = command_lines.rerun_on_slurm(options, path, case, backend.label, host)
                was_cut_short = own_ending and (case.unfinished or _died_with_job(case))
                yield _on_node(_cut_short(case, run.ending) if was_cut_short else case, job.node)

        return Part(run, cases)


def _quarantine_on(node: str, test: Test, machine: MachineOptions) -> str:
    """A node may be quarantined because it is down, and then its job cannot be the one to say so."""
    anywhere, here = (
        quarantine(test.spec.suite, [str(id_of(test, name))], machine.platform, machine.arch) for name in ("", node)
    )
    return "" if anywhere else here


def _without_a_result(test: Test, job: _Job, ending: str) -> CaseResult:
    case, why = Case.for_test(test, job.node), job.quarantined.get(test.id)
    result = case.result("skipped", why) if why else _cut_short(case.unfinished(), ending)
    result.host = job.node
    return result


def _died_with_job(case: CaseResult) -> bool:
    """Slurm signals the tests together with hitrun, so one may have died of it a moment earlier."""
    return case.status == "failed" and case.exit_code in (-signal.SIGTERM, -signal.SIGKILL) and bool(case.unmet)


def _cut_short(case: CaseResult, reason: str) -> CaseResult:
    case.status, case.message, case.unmet, case.unfinished = "error", reason, (), True
    return case


def _on_node(case: CaseResult, node: str) -> CaseResult:
    return case.on_node(node) if node else case
