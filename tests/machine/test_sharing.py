"""Leases, locks and ranks."""

import itertools
import stat
import subprocess

import pytest

from harness import SHOW_DEVICES, is_running, need, read_pids, shell, wait_until
from scripted_cases import scripted


def overlap(one, other):
    return (
        max(one["started"], other["started"]) < min(each["started"] + each["duration"] for each in (one, other)) - 0.005
    )


def meeting(folder, count):
    """A script that ends only once this many of it run together."""
    folder.mkdir()
    return f"touch {folder}/$$; until test $(ls {folder} | wc -l) -ge {count}; do sleep 0.02; done; {SHOW_DEVICES}"


def test_tests_run_side_by_side_on_distinct_devices(project):
    script = meeting(project.path / "met", 5)
    project.spec(
        shell("pair", script, gpus=2),
        shell("one", script, matrix={"n": [1, 2]}),
        shell("none", script, gpus=0, matrix={"n": [1, 2]}),
    )
    result = project.run("-j", "5", "--timeout", "20")
    assert [case["stdout"].strip().removeprefix("devices=") for case in result.cases.values()] == [
        "0,1",
        "2",
        "3",
        "-1",
        "-1",
    ]


def test_slots_let_that_many_share_a_device(project):
    project.spec(shell("t", meeting(project.path / "met", 2) + "; sleep 0.1", matrix={"n": list(range(6))}))
    cases = project.run("--slots-per-gpu", "2", "-j", "6", "--timeout", "20", sim="mi300x:1").report["cases"]
    assert {case["status"] for case in cases} == {"passed"}
    assert not any(
        all(itertools.starmap(overlap, itertools.combinations(trio, 2))) for trio in itertools.combinations(cases, 3)
    )


def test_an_exclusive_test_has_its_device_to_itself_and_only_that(project):
    together = meeting(project.path / "met", 5)
    project.spec(shell("alone", together, exclusive=True), shell("shares", together, matrix={"n": [1, 2, 3, 4]}))
    cases = project.run("--slots-per-gpu", "4", "--timeout", "20", sim="mi300x:2").report["cases"]
    assert [(case["status"], case["held"]) for case in cases] == [("passed", [0]), *[("passed", [1])] * 4]


def test_exclusive_cases_share_with_none_among_runs_with_different_slots(project):
    rules = [{"match": "x", "exclusive": True}]
    project.spec(scripted(project, "a b x1 c d e x2 f g h", "sleep 0.05", cases=rules))
    options = [("--out", f"out{slots}", "--slots-per-gpu", slots) for slots in (2, 4)]
    runs = [project.start_run(*words, sim="mi300x:1") for words in options]
    cases = [case for run in runs for case in project.finish(run).report["cases"]]
    assert [case["status"] for case in cases] == ["passed"] * 20
    shared = [one["name"] + other["name"] for one, other in itertools.combinations(cases, 2) if overlap(one, other)]
    assert shared
    assert [names for names in shared if "S.x" in names] == []


@pytest.mark.slow
def test_the_longest_goes_first_after_one_that_needs_all_devices(project):
    project.spec(shell("short", "true"), shell("long", "sleep 1"), shell("all", "true", gpus="all"))
    project.run("-j", "1")
    cases = project.run("-j", "1").cases
    assert sorted(cases, key=lambda name: cases[name]["started"]) == ["all", "long", "short"]


@pytest.mark.slow
def test_nothing_is_held_twice_among_three_runs(project):
    rows = [
        {"id": n, "gpus": [1, 1, 2, "all", 1][n % 5], "lock": [["x", "y"], ["y", "x"], [], ["y"]][n % 4]}
        for n in range(25)
    ]
    project.spec(shell("t", "sleep 0.03", matrix=rows, gpus="{{ gpus }}", lock="{{ lock }}"))
    runs = [project.start_run("--out", f"out{n}", "-j", "4") for n in range(3)]
    cases = [case | row for run in runs for case, row in zip(project.finish(run).report["cases"], rows, strict=True)]
    assert [case["status"] for case in cases] == ["passed"] * 75
    for one, other in itertools.combinations(cases, 2):
        assert not (overlap(one, other) and {*one["held"], *one["lock"]} & {*other["held"], *other["lock"]})


def hold_everything(project):
    project.spec(shell("hog", f"echo $$ > {project.path}/hog; exec sleep 300", gpus="all", lock="shared"), name="hog")
    holder = project.start_run("--out", "first", path="specs/hog.yaml")
    read_pids(project.path / "hog")
    return holder


@pytest.mark.parametrize("keys", [{}, {"gpus": 0, "lock": "shared"}])
def test_a_wait_is_shown_is_not_timed_and_ends_when_the_holder_dies(project, keys):
    holder = hold_everything(project)
    project.spec(shell("t", "true", timeout=0.4, **keys))
    waiter = project.start_run(path="specs/a.yaml")
    while "waiting for" not in waiter.stdout.readline():
        assert waiter.poll() is None
    holder.kill()
    assert project.finish(waiter).statuses == {"t": "passed"}


def test_device_checks_and_calls_hold_nothing(project):
    hold_everything(project)
    project.spec({"name": "check", "expect": {"device_count": 4}}, {"name": "call", "call": "hipSetDevice(3)"})
    assert project.run(path="specs/a.yaml").code == 0


@pytest.mark.parametrize(
    ("keys", "sim", "slots"), [({"gpus": "all"}, "mi300x:4", 1), ({"exclusive": True}, "mi300x:1", 4)]
)
@pytest.mark.slow
def test_another_run_does_not_starve_a_test_that_needs_all_devices_or_all_slots(project, keys, sim, slots):
    project.spec(
        shell("t", f"touch {project.path}/busy; sleep 0.0{{{{ 3 + n | int % 7 }}}}", matrix={"n": list(range(20_000))}),
        name="many",
    )
    project.spec(shell("all", "true", **keys))
    options = ("-j", "4", "--slots-per-gpu", slots)
    busy = project.start_run("--out", "first", *options, path="specs/many.yaml", sim=sim, stdout=subprocess.DEVNULL)
    wait_until((project.path / "busy").exists)
    assert project.run(*options, path="specs/a.yaml", sim=sim).code == 0
    assert busy.poll() is None


def test_every_user_can_take_the_leases_whatever_the_umask(project):
    project.spec(shell("t", "true", lock="l"))
    project.run(umask=0o077)
    folder = project.path / "leases"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o1777
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o666}


def test_a_rank_that_fails_or_hangs_fails_the_case_and_ends_the_others(project):
    need("mpirun")
    first_waits = (
        "if test $OMPI_COMM_WORLD_LOCAL_RANK = 0; then echo $$ >> {0}; exec sleep 300; fi; sleep 0.5; {1}".format
    )
    pids = project.path / "pids"
    project.spec(
        shell("fails", first_waits(pids, "exit 3"), ranks=2),
        shell("crashes", first_waits(pids, "kill -SEGV $$"), ranks=2, expect={"exit_code": "any"}),
        shell("hangs", first_waits(pids, "true"), ranks=2, timeout=5),
        {"name": "colon", "run": ["echo", "a", ":", "b"], "ranks": 2, "expect": {"stdout": "a : b"}},
    )
    result = project.run()
    assert result.statuses == {"fails": "failed", "crashes": "failed", "hangs": "failed", "colon": "passed"}
    assert result.cases["fails"]["exit_code"] == 3
    assert [is_running(pid) for pid in read_pids(pids)] == [False] * 3


def test_an_mpi_program_is_built_and_its_ranks_talk(project):
    need("mpicxx")
    project.write(
        "specs/sum.cpp",
        """
        #include <hitrun.h>
        #include <mpi.h>
        int main() {
          MPI_Init(nullptr, nullptr);
          int device = hitrun::take_rank_device(), sum = 0;
          MPI_Allreduce(&device, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
          std::printf("sum %d\\n", sum);
          MPI_Finalize();
        }
        """,
    )
    test = {"name": "t", "run": "sum", "ranks": 3, "gpus": 3, "expect": {"stdout": "sum 3"}}
    project.spec(test, build={"sum": {"sources": "sum.cpp", "host_only": True, "mpi": True}})
    assert (result := project.run()).code == 0, result


def test_the_rank_of_the_job_that_hitrun_runs_in_is_not_a_tests_rank(project):
    project.spec(shell("t", 'test -z "$SLURM_LOCALID"', inherit_env="all"))
    assert project.run(env={"SLURM_LOCALID": "1"}).code == 0
