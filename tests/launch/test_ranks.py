"""Each rank's own ending, under the Open MPI on PATH and under the MPIs in OPENMPI_5_PREFIX and MPICH_PREFIX."""

import os
import subprocess
import sys

import pytest

from harness import is_running, need, read_pids, shell
from mpi_tools import MPIS, prefix_of, use_mpi

# Rank N does what its argument N says: a step and a number.
PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
  const char *given = getenv("OMPI_COMM_WORLD_RANK") ? getenv("OMPI_COMM_WORLD_RANK") : getenv("PMI_RANK");
  const char *order = argv[1 + atoi(given)];
  int size, number = atoi(order + 1);
  if (*order == 'b') return number;  /* before MPI_Init */
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("world of %d\n", size);
  MPI_Barrier(MPI_COMM_WORLD);
  if (*order == 'i') return number;  /* inside */
  if (*order == 'a') MPI_Abort(MPI_COMM_WORLD, number);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  if (*order == 'l') sleep(2);  /* late */
  return number;
}
"""


def built_with(mpi, folder):
    prefix, program = prefix_of(mpi), folder / f"ranks-{mpi}"
    if not program.exists():
        command = [prefix / "bin/mpicc", "-xc", "-", "-o", program, f"-Wl,-rpath,{prefix}/lib"]
        env = os.environ | {"OMPI_CC": "cc", "MPICH_CC": "cc"}
        subprocess.run(command, input=PROGRAM, text=True, env=env, check=True)
    return str(program)


@pytest.fixture(params=MPIS)
def mpi(request, project):
    use_mpi(project, request.param)
    return request.param


def each_rank(name, *scripts, **keys):
    branches = " ".join(f"{number}) {script};;" for number, script in enumerate(scripts))
    return shell(name, f"case $OMPI_COMM_WORLD_RANK$PMI_RANK in {branches} esac", ranks=len(scripts), gpus=0, **keys)


def outcomes(result):
    return {name: (case["status"], case.get("message", "")) for name, case in result.cases.items()}


def test_every_rank_is_judged_by_its_own_ending(project, mpi):
    pids = project.path / "pids"
    project.spec(
        each_rank("pass", "true", "true"),
        each_rank("skip, then fail", "exit 77", "sleep 2; exit 1"),
        each_rank("skip and pass", "echo SKIP: no peer; exit 77", "sleep 1"),
        each_rank("bits of a skip", "exit 76", "exit 1"),
        each_rank("fail and hang", f"sleep 300 & echo $! > {pids}; wait", f"until test -s {pids}; do :; done; exit 3"),
        each_rank("high code", "exit 139", "exit 139", expect={"exit_code": 139}),
        each_rank("code as signal", "exit 139", "exit 139", expect={"signal": "SIGSEGV"}),
        each_rank("signal", "kill -SEGV $$", "sleep 1; kill -SEGV $$", expect={"signal": "SIGSEGV"}),
        each_rank("one signal", "kill -SEGV $$", "true", expect={"signal": "SIGSEGV"}),
        each_rank("any", "exit 188", "sleep 1; exit 2", expect={"exit_code": "any"}),
        each_rank("any, and a crash", "exit 2", "sleep 1; kill -SEGV $$", expect={"exit_code": "any"}),
        each_rank("one code", "exit 3", "true", expect={"exit_code": 3}),
        each_rank("leftovers", "sleep 300 & exit 77", "sleep 300 & true"),
        each_rank("xfail", "true", "exit 1", xfail="known"),
        each_rank("skip and hang", "exit 77", "exec sleep 300", timeout=8),
    )
    result = project.run("-j", "4")
    found = outcomes(result)
    assert found.pop("bits of a skip")[0] == found.pop("code as signal")[0] == "failed"
    assert found == {
        "pass": ("passed", ""),
        "skip, then fail": ("failed", "rank 1 ended with exit code 1"),
        "skip and pass": ("skipped", "no peer"),
        "fail and hang": ("failed", "rank 1 ended with exit code 3"),
        "high code": ("passed", ""),
        "signal": ("passed", ""),
        "one signal": ("failed", "rank 1 ended with exit code 0"),
        "any": ("passed", ""),
        "any, and a crash": ("failed", "rank 1 ended with signal SIGSEGV"),
        "one code": ("failed", "rank 1 ended with exit code 0"),
        "leftovers": ("skipped", "it exited with 77, which means a skip"),
        "xfail": ("xfailed", "expected to fail: known"),
        "skip and hang": ("failed", "timed out after 8 s; rank 1 had not ended; rank 0 ended with exit code 77"),
    }
    assert [result.cases[name]["exit_code"] for name in ("high code", "signal", "skip, then fail")] == [139, -11, 1]
    assert result.cases["leftovers"]["warnings"][0].endswith("those of rank 0, those of rank 1")
    assert not is_running(*read_pids(pids))


def test_ranks_that_talk(project, mpi, shared_builds):
    def orders(name, *words, **keys):
        return {"name": name, "run": [built_with(mpi, shared_builds), *words], "ranks": 2, "gpus": 0, **keys}

    project.spec(
        orders("skip before MPI_Init", "b77", "e0"),
        orders("skip before a barrier", "i77", "e0"),
        orders("pass", "e0", "e0", expect={"stdout": "world of 2"}),
        orders("all skip", "i77", "i77"),
        orders("skip, then fail", "e77", "l1"),
        orders("fail before a barrier", "e0", "i2"),
        orders("no MPI_Finalize", "e0", "i0"),
        orders("abort", "e0", "a5"),
        orders("abort with 0", "e0", "a0"),
        orders("abort under any", "e0", "a5", expect={"exit_code": "any"}),
        orders("expected abort", "e0", "a5", expect={"exit_code": 5}),
    )
    result = project.run("-j", "3")
    passed = {name for name, status in result.statuses.items() if status == "passed"}
    skipped = {name for name, status in result.statuses.items() if status == "skipped"}
    assert passed == {"pass", "expected abort"}, outcomes(result)
    assert skipped == {"all skip"}, outcomes(result)
    for name in ("skip before MPI_Init", "skip before a barrier"):
        assert (result.statuses[name], "had to be stopped" in result.cases[name]["message"]) == ("error", True)
    assert result.report["summary"]["failed"] == 6, outcomes(result)
    for name in ("skip, then fail", "fail before a barrier", "abort"):
        assert result.cases[name]["message"].startswith("rank 1 "), outcomes(result)
    assert "timed out" not in result.text


def test_a_line_is_not_cut_by_another_rank(project, mpi):
    def in_turn(name, start, end, **keys):
        first, second = project.path / f"{name}-1", project.path / f"{name}-2"
        return each_rank(
            name,
            f"{start}; sleep .2; touch {first}; until test -e {second}; do sleep .05; done; {end}",
            f"until test -e {first}; do sleep .05; done; echo err=0; echo err=0 >&2; sleep .2; touch {second}",
            **keys,
        )

    bound = {"metrics": {"e": {"pattern": r"err=(\d+)", "max": 1}}}
    long_start = "head -c 1100000 /dev/zero; printf err="
    project.spec(
        in_turn("bound", "printf err=", "echo 99", expect=bound),
        in_turn("not", "printf FAI >&2", "echo LED >&2", expect={"stderr": {"not": "FAILED"}}),
        in_turn("long", long_start, "echo 99", expect=bound),
        in_turn("long-unread", long_start, "echo 99"),
        each_rank("no newline", "printf a", "printf a"),
    )
    result = project.run("-j", "3")
    assert list(result.statuses.values()) == ["failed", "failed", "error", "passed", "passed"], outcomes(result)
    assert (result.cases["bound"]["stdout"], result.cases["not"]["stderr"]) == ("err=0\nerr=99\n", "err=0\nFAILED\n")
    assert result.cases["no newline"]["stdout"] == "a\na"


def test_blocks_that_end_within_a_line_give_whole_lines(project, mpi):
    script = """if True:
        import os
        data = b"<%s>\\n" % (b"x" * 98) * 20000
        for start in range(0, len(data), 4096):
            os.write(1, data[start : start + 4096])
    """
    expect = {"stdout": {"matches": "^<x{98}>$", "not": {"matches": "^(?!<x{98}>$)."}}}
    project.spec({"name": "t", "run": [sys.executable, "-c", script], "ranks": 3, "gpus": 0, "expect": expect})
    case = project.run().cases["t"]
    assert (case["status"], f"{3 * 20000 * 101 - 65536} bytes left out" in case["stdout"]) == ("passed", True)


def test_an_unfinished_line_outlives_a_crash_and_a_timeout(project, mpi):
    said = project.path / "said"
    project.spec(
        each_rank("crash", "printf last; kill -SEGV $$", "exec sleep 300"),
        each_rank(
            "waiter", f"printf last; touch {said}; sleep 300", f"until test -e {said}; do :; done; kill -9 $PPID"
        ),
        each_rank("hang", "trap '' TERM; printf last; sleep 300", "true", timeout=4),
    )
    for case in project.run("-j", "3").cases.values():
        assert (case["status"] in ("failed", "error"), "last" in case["stdout"].splitlines()) == (True, True), case


def test_a_rank_writes_to_a_terminal_where_its_launcher_gives_one(project, mpi):
    project.spec(each_rank("t", "test -t 1", "test -t 1", expect={"exit_code": int(mpi == "mpich")}))
    assert project.run().statuses == {"t": "passed"}


def test_inherited_launcher_settings_change_nothing(project, mpi):
    remote_shell = project.write("remote-shell", f"#!/bin/sh\ntouch {project.path}/left\nexit 1\n")
    remote_shell.chmod(0o755)
    hosts = project.write("hosts", "127.0.0.9\n")
    settings = {
        "orte_abort_on_non_zero_status": 0,
        "orte_default_hostfile": hosts,
        "orte_tag_output": 1,
        "orte_timestamp_output": 1,
        "iof_base_redirect_app_stderr_to_stdout": 1,
        "plm_rsh_agent": remote_shell,
        "rmaps_base_no_oversubscribe": 1,
        "mca_base_env_list": "ROCR_VISIBLE_DEVICES=3",
    }
    prte_settings = {
        "prte_default_hostfile": hosts,
        "plm_ssh_agent": remote_shell,
        "state_base_error_non_zero_exit": 0,
        "prte_output": "tag",
        "prte_tag_output": 1,
    }
    in_variables = {
        **{f"OMPI_MCA_{name}": str(value) for name, value in settings.items()},
        **{f"PRTE_MCA_{name}": str(value) for name, value in prte_settings.items()},
        "HYDRA_HOST_FILE": str(hosts),
        "HYDRA_LAUNCHER_EXEC": str(remote_shell),
        "HYDRA_ENV": "none",
        "HYDRA_CONFIG_FILE": str(project.write("hydra.conf", "-prepend-rank -disable-auto-cleanup\n")),
        "PMI_RANK": "5",
    }
    project.write("home/.openmpi/mca-params.conf", "".join(f"{name}={value}\n" for name, value in settings.items()))
    project.write("home/.prte/mca-params.conf", "".join(f"{name}={value}\n" for name, value in prte_settings.items()))
    project.write("home/.mpiexec.hydra.conf", "-prepend-rank\n")
    project.spec(
        each_rank("says", "echo $ROCR_VISIBLE_DEVICES $MINE", "echo e >&2", "true", env={"MINE": "x"}) | {"gpus": 1},
        each_rank("fails", "exec sleep 300", "exit 1"),
    )
    for env in (in_variables, {"HOME": str(project.path / "home")}):
        result = project.run(env=env)
        assert outcomes(result) == {"says": ("passed", ""), "fails": ("failed", "rank 1 ended with exit code 1")}
        assert (result.cases["says"]["stdout"], result.cases["says"]["stderr"]) == ("0 x\n", "e\n")
    assert not (project.path / "left").exists()


@pytest.mark.parametrize("other", MPIS)
def test_a_launcher_of_another_mpi_never_passes_worlds_of_one(project, mpi, other, shared_builds):
    program, keys = built_with(other, shared_builds), {"ranks": 2, "xfail": "no excuse"}
    project.spec({"name": "t", "run": [program, "e0", "e0"], **keys}, shell("joined", f"{program} e0 e0 2>&1", **keys))
    for case in project.run().cases.values():
        if case.get("stdout") != "world of 2\n" * 2:
            assert (case["status"], "belongs to another MPI" in case["message"]) == ("error", True), case
            assert mpi != other


def test_a_launcher_of_another_mpi_is_told_from_part_of_the_complaint(project):
    need("mpirun")
    part = "echo Component: hitrun-launcher-of-another-mpi; echo It looks like MPI_INIT failed; exit 1"
    project.spec(
        each_rank("part", part, part, xfail="no excuse"),
        each_rank("environment", "env; exit 1", "env >&2; exit 1", xfail="known"),
    )
    assert project.run().statuses == {"part": "error", "environment": "xfailed"}


def test_each_rank_is_wrapped_and_the_command_stays_readable(project, mpi):
    project.spec({"name": "t", "run": ["printenv", "W"], "ranks": 2})
    case = project.run("--wrap", "env W=:").cases["t"]
    assert (case["status"], case["stdout"]) == ("passed", ":\n:\n")
    assert [os.path.basename(word) for word in case["command"]] == ["mpirun", "-n", "2", "env", "W=:", "printenv", "W"]


def test_a_rank_that_never_started_is_an_error(project):
    need("mpirun")
    project.write("specs/not-a-program", b"\0").chmod(0o755)
    project.write("idle/mpirun", "#!/bin/sh\n").chmod(0o755)
    project.spec(
        {"name": "idle launcher", "run": "true", "ranks": 2, "env": {"PATH": f"{project.path}/idle:/usr/bin:/bin"}},
        {"name": "no program", "run": "./not-a-program", "ranks": 2, "expect": {"exit_code": "any"}},
    )
    for status, message in outcomes(project.run()).values():
        assert (status, message.partition(":")[0]) == ("error", "ranks 0, 1 did not start")


def test_ranks_start_on_a_machine_without_ssh(project):
    need("mpirun")
    project.spec(each_rank("a", "true", "true"))
    result = project.hitrun("specs", env=project.without_tools("mpirun", "sh"))
    assert result.statuses == {"a": "passed"}, result
