"""Against a real Slurm, which these tests start themselves."""

import getpass
import json
import signal

import pytest

from ctest_folders import add_test, write_folder
from harness import SHOW_DEVICES, SPECS, as_installed, need, shell, wait_until
from history_tools import BANDWIDTH, add_runs, changes, night, run_count, steered
from scripted_cases import built, by_case, scripted
from slurm_cluster import cluster

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def slurm_variables():
    with cluster() as variables:
        yield variables


@pytest.fixture
def login(project, slurm_variables):
    project.env |= slurm_variables
    return project


def test_an_array_gives_what_a_local_run_gives(login):
    local = login.run("--out", "local", path=SPECS)
    result = login.run("--slurm", "3", "--gpus", "4", "--time", "5", path=SPECS)
    assert (result.code, list(result.statuses.items())) == (0, list(local.statuses.items())), result
    assert {host["name"] for host in result.report["run"]["hosts"]} == {"n1", "n2"}
    assert result.stdout.count("\nPASS ") == local.report["summary"]["passed"]


def test_a_job_does_not_run_a_python_file_in_the_current_folder(login):
    login.write("hitrun.py", "")
    login.spec(shell("t", "true"))
    assert login.run("--slurm", "1", **as_installed()).statuses == {"t": "passed"}


def test_each_job_keeps_to_its_devices_and_ranks_work(login):
    need("mpirun")
    met = login.path / "met"
    met.mkdir()
    meet = f"touch {met}/$SLURM_ARRAY_TASK_ID; until test $(ls {met} | wc -l) = 2; do sleep 0.1; done; {SHOW_DEVICES}"
    login.spec(
        shell("all", meet, gpus="all", matrix={"n": [1, 2]}, timeout=60),
        shell("ranks", "echo rank $OMPI_COMM_WORLD_LOCAL_RANK", ranks=3, expect={"stdout": "rank 2"}),
        shell("fails", "false"),
    )
    result = login.run(
        "--slurm", "2", "--partition", "second", "--sbatch", "--gres=gpu:2", env={"HIP_VISIBLE_DEVICES": "0"}
    )
    assert (result.code, list(result.statuses.values())) == (1, ["passed", "passed", "passed", "failed"]), result
    assert {result.cases[f"all[n={n}]"]["stdout"] for n in (1, 2)} == {"devices=0,1\n", "devices=2,3\n"}
    assert (login.path / result.cases["fails"]["log"]).exists()


def test_jobs_share_out_the_cases_of_one_program(login):
    script = f"echo job $SLURM_ARRAY_TASK_ID; test $CASE != c -o -e {login.path}/mended"
    rules = [{"match": "a$", "gpus": "all"}, {"match": "typo", "skip": "x"}]
    login.spec(scripted(login, "a b c d", script, cases=rules))
    result = login.run("--slurm", "2", "--gpus", "2")
    assert list(result.statuses.values()) == ["passed", "passed", "failed", "passed"], result
    assert ["job 1" in output for output in by_case(result, "stdout").values()] == [True, False, True, False]
    assert (len(by_case(result, "held")["a"]), result.stdout.count("matches no case")) == (2, 1)
    login.write("mended", "")
    again = login.run("--slurm", "2", "--gpus", "2", "--last-failed", "--timings", "hitrun-out/results.json")
    assert (again.code, again.statuses) == (0, {"t[case=S.c]": "passed"}), again


def test_each_job_shares_its_own_gpu(login):
    login.spec({"name": "t", "run": "sleep 0.5", "matrix": {"n": [1, 2, 3, 4]}})
    result = login.run("--slurm", "2", "--gpus", "1", "--fast")
    assert (result.code, list(result.statuses.values())) == (0, ["passed"] * 4), result
    assert "sharing: up to 2 processes" in result.stdout


def test_jobs_share_out_a_ctest_folder(login):
    need("ctest")
    login.write("b/CTestTestfile.cmake", "".join(f"add_test(t{n} printenv SLURM_ARRAY_TASK_ID)\n" for n in range(4)))
    result = login.hitrun("--ctest", "b", "--gpus-per-test", "1", *login.on_simulator(), "--slurm", "2", "--gpus", "2")
    assert [(case["stdout"], len(case["held"])) for case in result.cases.values()] == [("1\n", 1), ("2\n", 1)] * 2


def test_jobs_split_whole_programs(login):
    variables = ["CASES=a b", "SCRIPT=test $CASE = a -o -e mended"]
    write_folder(login, *(add_test(name, built(login.shared_builds), ENVIRONMENT=variables) for name in "uv"))

    def run(*own):
        return login.hitrun(*login.on_simulator(), "--slurm", "2", "--gpus", "2", *own, "ctest", "--test-dir", "b")

    passed, failed = ([f"{test}[case=S.{case}]" for test in "uv"] for case in "ab")
    assert run("--fast").statuses == dict.fromkeys(passed, "passed") | dict.fromkeys(failed, "failed")
    login.write("b/mended", "")
    again = run("--last-failed")
    assert (again.code, again.statuses) == (0, dict.fromkeys(failed, "passed")), again
    typo = run("--only", "ctest::u[case=S.z]", "--only", "ctest::v[case=S.a]")
    assert (typo.code != 0, "has no case with the id" in typo.stdout + typo.stderr) == (True, True), typo


def test_jobs_get_the_filter_and_variables_of_a_ctest_preset(login):
    need("ctest")
    login.write("b/CTestTestfile.cmake", "".join(f"add_test(t{n} printenv OF_PRESET)\n" for n in range(4)))
    configure = {"name": "b", "binaryDir": "b", "environment": {"OF_PRESET": "set"}}
    presets = {"configurePresets": [configure], "testPresets": [{"name": "ci", "configurePreset": "b"}]}
    login.write("CMakePresets.json", json.dumps({"version": 3, **presets}))
    result = login.hitrun(*login.on_simulator(), "--slurm", "2", "--gpus", "2", "ctest", "--preset", "ci", "-E", "t1")
    assert {name: case["stdout"] for name, case in result.cases.items()} == dict.fromkeys(["t0", "t2", "t3"], "set\n")


def halfway(login, *options):
    """A run of one job, whose first test has passed and whose second never ends. Gives the job's id and node too."""
    mark = login.path / "job"
    login.spec(
        shell("done", "true"),
        # Slurm may signal it before hitrun, which would then go on to the next test.
        shell("stuck", f"trap '' TERM; echo $SLURM_JOB_ID $SLURM_JOB_NODELIST > {mark}; sleep 300"),
        shell("never", "true"),
    )
    process = login.start_run("--slurm", "1", "-j", "1", *options)
    return process, *wait_until(lambda: mark.exists() and mark.read_text().split())


def assert_cut_short(result, reason):
    assert result.statuses == {"done": "passed", "stuck": "error", "never": "error"}, result
    assert reason in result.cases["stuck"]["message"]
    assert reason in result.cases["never"]["message"]


def test_a_job_that_is_cancelled_halfway(login):
    process, job, _ = halfway(login)
    login.tool("scancel", job, check=True)
    assert_cut_short(result := login.finish(process), "CANCELLED")
    assert result.code == 1


def test_a_job_that_times_out(login):
    process, job, _ = halfway(login, "--time", "5")
    login.tool("scontrol", "update", f"JobId={job}", "EndTime=now+1", check=True)
    assert_cut_short(login.finish(process), "TIMEOUT")


def test_a_job_that_loses_its_node(login):
    process, _, node = halfway(login)
    login.tool("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test", check=True)
    result = login.finish(process)
    login.tool("scontrol", "update", f"NodeName={node}", "State=RESUME")
    wait_until(lambda: login.tool("sinfo", "-h", "-p", "main", "-n", node, "-o", "%T").stdout == "idle\n", 120)
    assert_cut_short(result, "NODE_FAIL")


def test_ctrl_c_cancels_this_runs_jobs_and_no_others(login):
    other = login.tool(
        "sbatch", "--parsable", "--job-name=hitrun", "--output=/dev/null", "--wrap", "sleep 300"
    ).stdout.strip()
    process, _, _ = halfway(login)
    process.send_signal(signal.SIGINT)
    result = login.finish(process)
    left = login.tool("squeue", "-h", "-o", "%i").stdout.split()
    login.tool("scancel", other)
    assert (result.code, left) == (130, [other])
    assert_cut_short(result, "SIGINT")


def test_every_node_runs_everything_and_one_that_is_down_is_an_error(login):
    login.spec(shell("same", "true"), shell("differs", "test $SLURM_JOB_NODELIST = n1"))
    result = login.run("--slurm-nodes", "n[1-3]")
    assert (result.code, list(result.statuses.values())) == (
        1,
        ["passed", "passed", "error", "passed", "failed", "error"],
    ), result
    assert "unplugged" in result.cases["same[node=n3]"]["message"]
    table = result.stdout.partition("The nodes disagree on:\n")[2].splitlines()
    assert [line.split() for line in table[:2]] == [["case", "n1", "n2"], ["a::differs", "passed", "failed:", "1"]]
    assert "Where nodes disagree" in (result.out / "report.html").read_text()


def test_what_slurm_or_every_job_refuses_is_exit_3(login):
    login.spec(shell("t", "true"))
    assert "invalid partition" in (refused := login.run("--slurm", "1", "--partition", "none")).stderr
    assert "too few devices" in (short := login.run("--slurm", "1", "--gpus", "1", "--min-devices", "2")).stdout
    assert (refused.code, short.code) == (3, 3)


@pytest.mark.parametrize("how", [("--slurm", "2"), ("--slurm-nodes", "n2")])
def test_a_job_past_its_partitions_time_limit_is_not_waited_for(login, how):
    login.spec(shell("t", "true"), shell("u", "true"))
    result = login.run(*how, "--partition", "short", "--time", "5")
    assert (result.code, set(result.statuses.values())) == (1, {"error"}), result
    assert all("PartitionTimeLimit" in case["message"] for case in result.cases.values())
    assert login.tool("squeue", "-h", "-p", "short").stdout == ""
    assert login.run(*how, "--partition", "short,second", "--time", "5", "--gpus", "1").code == 0


def test_a_node_in_maintenance_runs_its_reservations_jobs(login):
    login.spec(shell("t", "true"))
    wait_until(lambda: not login.tool("squeue", "-h").stdout)
    window = ("StartTime=now", "Duration=10", "Flags=MAINT,IGNORE_JOBS", f"Users={getpass.getuser()}", "Nodes=n1")
    login.tool("scontrol", "create", "reservation", "ReservationName=repair", *window, check=True)
    wait_until(lambda: "n1 maint" in login.tool("sinfo", "-h", "-N", "-o", "%N %T").stdout)
    result = login.run("--slurm-nodes", "n1", "--sbatch", "--reservation=repair --begin=now+2")
    login.tool("scontrol", "delete", "ReservationName=repair", check=True)
    assert (result.code, result.statuses) == (0, {"t[node=n1]": "passed"}), result


@pytest.mark.parametrize(("how", "suffix"), [(("--slurm", "2"), ""), (("--slurm-nodes", "n1"), "[node=n1]")])
def test_the_jobs_check_within_and_the_run_is_added_once(login, how, suffix):
    measuring = steered(login, "t", expect={"metrics": {"bw": BANDWIDTH | {"within": "10%"}}})
    login.spec(measuring, shell("u", "true"))
    assert login.run(*how).code == 2
    first = night(login, *how, "--gpus", "2", scripts={"t": "echo bw 1000"})
    add_runs(login, first, [{}] * 4)
    login.spec(measuring)
    result = night(login, *how, "--gpus", "2", "-q", scripts={"t": "echo bw 800"})
    assert (result.code, changes(result), run_count(login)) == (1, {f"t{suffix}": "new_failure"}, 6), result
    assert (result.report["run"]["vanished"], "submitted" in result.stdout) == ([f"a::u{suffix}"], False)
    assert " --history h.db " in result.cases[f"t{suffix}"]["rerun"]


@pytest.mark.parametrize("how", [["--slurm", "2"], ["--slurm-nodes", "n1,n2"]])
def test_a_pattern_must_match_in_some_job(login, how):
    login.spec(scripted(login, "a b"))
    on_one_node = "S.b.*node=n2" if "--slurm-nodes" in how else "S.b"
    result = login.run(*how, "--gpus", "2", "-k", "S.a", "-k", on_one_node, "-k", "S.z")
    assert (result.code, [name for name, status in result.statuses.items() if status != "passed"]) == (1, ["-k S.z"])
