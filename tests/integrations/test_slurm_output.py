"""What Slurm's commands print, in each version's format, from stand-ins."""

import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from harness import shell
from hitrun.integrations import sbatch, slurm


def stand_ins(project, *answers, sinfo="", sbatch="7"):
    """squeue gives one answer after another, and runs the job before the last."""
    for number, answer in enumerate(answers, start=1):
        project.write(f"answer-{number}", f"{answer}\n".encode(errors="surrogateescape"))
    scripts = {
        "sbatch": f"for script; do :; done; cp $script job; echo '{sbatch}'",
        "squeue": f"""
            echo "$@" >> asked; count=$(wc -l < asked)
            test $count != {len(answers)} || SLURM_ARRAY_TASK_ID=1 sh job
            cat answer-$count || cat answer-{len(answers)}""",
        "sinfo": f"echo '{sinfo}'",
        "scontrol": "echo n1",
        "scancel": 'echo "$@" >> cancelled',
    }
    for name, script in scripts.items():
        project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    project.env["PATH"] = f"{project.path}/bin:{project.env['PATH']}"
    project.spec(shell("t", "true"))


@pytest.mark.parametrize(("none_yet", "three"), [("0", "768"), ("0:0", "3:0"), ("", "3:0")])
def test_a_jobs_exit_code_is_read_in_each_format(project, none_yet, three):
    stand_ins(project, f"7|1|PENDING|{none_yet}|Priority", f"7|1|FAILED|{three}|NonZeroExitCode")
    result = project.run("--slurm", "1", "--min-devices", "9")
    assert (result.code, result.statuses) == (3, {"t": "error"}), result


@pytest.mark.slow
def test_lines_that_are_not_rows_end_nothing(project):
    stand_ins(project, "a banner \udcff", "7|1|RUNNING|?|a|b\nsecond line", "note\n7|1|COMPLETED|0:0|None")
    result = project.run("--slurm", "1")
    assert (result.code, result.statuses) == (0, {"t": "passed"}), result


@pytest.mark.parametrize("state", ["maint", "idle*", "unknown*", "idle~", "no row"])
def test_a_node_that_may_yet_run_the_job_is_waited_for(project, state):
    row = "no row" if state == "no row" else f"n1|{state}|none"
    stand_ins(project, "7|N/A|PENDING|0:0|None", "7|N/A|COMPLETED|0:0|None", sinfo=row)
    assert project.run("--slurm-nodes", "n1").statuses == {"t[node=n1]": "passed"}
    assert not (project.path / "cancelled").exists()


@pytest.mark.parametrize(("job", "node", "said"), [("PENDING", "drained$", "fan"), ("SPECIAL_EXIT", "idle", "holds")])
def test_a_job_that_cannot_start_is_cancelled_on_its_own_cluster(project, job, node, said):
    row = f"CLUSTER: far\n7|N/A|{job}|0:0|None"
    stand_ins(project, row, row, sinfo=f"n1|{node}|fan", sbatch="7;far")
    result = project.run("--slurm-nodes", "n1")
    assert (result.code, said in result.cases["t[node=n1]"]["message"]) == (1, True), result
    assert (project.path / "cancelled").read_text() == "--clusters=far 7\n"
    assert "--clusters=far" in (project.path / "asked").read_text()


@pytest.mark.parametrize(
    ("reason", "partitions", "is_given_up"),
    [
        ("QOSMaxWallDurationPerJobLimit", "main", True),
        ("AssocMaxGRESPerJob", "main", True),
        ("PartitionTimeLimit", "short,long", False),
        ("QOSMaxGRESPerUser", "main", False),
        ("PartitionNodeLimit", "main", False),
    ],
)
def test_only_a_limit_that_no_wait_can_lift_ends_the_wait(monkeypatch, reason, partitions, is_given_up):
    monkeypatch.setattr(sbatch, "find_program", str)
    commands = sbatch.Slurm(None)
    monkeypatch.setattr(commands, "_ask", lambda *_: f"{partitions}\n")
    assert commands.never_starts("7", sbatch.JobState("PENDING", reason)) is is_given_up


@pytest.mark.parametrize("has_reported", [False, True])
def test_slurm_is_asked_seldom_even_while_finished_jobs_linger(tmp_path, monkeypatch, has_reported):
    clock, asked = [0.0], []

    def states(ids):
        asked.append(clock[0])
        return dict.fromkeys(ids, sbatch.JobState("COMPLETING" if clock[0] < 600 else "COMPLETED"))

    monkeypatch.setattr(slurm, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(slurm, "Slurm", lambda _: Mock(states=states, never_starts=lambda *_: False))
    supervisor = SimpleNamespace(sleep=lambda seconds: clock.append(clock.pop() + seconds))
    run = slurm.ClusterRun(Mock(state=str(tmp_path)), supervisor, Mock())
    run.jobs = [slurm._Job("job", str(tmp_path), [], Mock(read_on=list), id="7")]
    if has_reported:
        (tmp_path / "results.json").touch()
    run.follow(fail_fast=False, node_wait=None)
    assert min(later - earlier for earlier, later in itertools.pairwise(asked)) >= 1
    assert (len(asked) < 50, asked[-1] <= 631) == (True, True)
