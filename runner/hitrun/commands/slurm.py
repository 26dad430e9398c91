"""`hitrun run` with `--slurm` or `--slurm-nodes`: build here, and let Slurm's jobs run the tests."""

from __future__ import annotations

import os
import time

from msgspec import structs

from hitrun.commands import origin
from hitrun.commands.build import build_everything
from hitrun.commands.loading import LoadedSuite, load_suite
from hitrun.commands.recorder import describe_stop
from hitrun.commands.session import Review, Session, matched_in
from hitrun.commands.with_history import copy_for_jobs
from hitrun.errors import EXIT_MACHINE, EXIT_USAGE
from hitrun.integrations.slurm import ClusterRun
from hitrun.machine.machine import Machine
from hitrun.model.results import new_run_id
from hitrun.process.supervisor import StoppedError
from hitrun.report import speeds
from hitrun.store.journal import Journal
from hitrun.store.merge import combine


def _history_for_jobs(suite: LoadedSuite, folder: str) -> str:
    if not suite.tolerances:
        return ""
    copy = os.path.join(folder, "history.db")
    copy_for_jobs(suite.options.output.history, copy)
    return copy


def run_on_slurm(session: Session, review: Review) -> int:
    options, earlier, supervisor, terminal = session.options, session.earlier, session.supervisor, session.terminal
    cluster, started = ClusterRun(session.folder, supervisor, terminal), time.time()
    nodes = cluster.hostnames(options.slurm.slurm_nodes)
    options = structs.replace(options, selection=structs.replace(options.selection, nodes=nodes))
    suite, built = load_suite(options, earlier), []
    suite.check_history_is_given()
    terminal.say_progress(suite.heading)
    pinned = structs.replace(options, machine=suite.backend.pinned(options.machine))
    cluster.plan(pinned, suite.workload, earlier.timings, earlier.room)
    commit = ""
    try:
        commit = origin.Commit(options.selection, supervisor).name()
        with Machine(suite.backend, options.machine, options.build, supervisor, terminal) as machine:
            build_everything(suite.workload, machine)
            built = machine.built_ids()
            terminal.end_progress()
            build = structs.replace(options.build, build_dir=machine.build_dir)
            output = structs.replace(options.output, history=_history_for_jobs(suite, cluster.folder))
            cluster.submit(structs.replace(pinned, build=build, output=output), review.command)
            cluster.follow(fail_fast=options.execution.fail_fast, node_wait=options.slurm.node_wait)
    except StoppedError:
        cluster.ending = describe_stop(supervisor, terminal)
    finally:
        cluster.cancel()
    with Journal.temporary(session.folder.state) as journal:
        report = combine(cluster.parts(options, suite.backend, started), journal)
        report.run.started, report.run.duration = started, round(time.time() - started, 3)
        report.run.id, report.run.parts, report.run.commit = new_run_id(started), [], commit
        report.run.paths = report.run.paths and origin.whole_paths(suite)
        report.run.notes += speeds.fleet_outliers(report)
        for job in cluster.jobs:
            suite.workload.selection.note_matched(matched_in(job.folder))
        review.of_cluster(report, cluster.dead_nodes())
        code = session.conclude(report, suite, built)
    codes = {job.state.exit_code for job in cluster.jobs}
    # What every job refused, a local run would have refused too.
    return codes.pop() if codes in ({EXIT_USAGE}, {EXIT_MACHINE}) else code
