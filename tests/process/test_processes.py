"""Tests that hang, fork and flood, and runs that are stopped."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from harness import as_installed, is_running, need, read_pids, shell, under_python, wait_until


def family(project, leave=""):
    """A script that starts a plain child, one in its own session, one with no environment, and one deaf to TERM."""
    starts = ("sleep 300", "setsid sleep 300", "env -i sleep 300", "sh -c 'trap \"\" TERM; exec sleep 300'")
    pids = project.path / "pids"
    return (
        "".join(f'{start} & pids="$pids $!"; ' for start in starts)
        + f"echo so far; sleep 0.2; echo $$ $pids > {pids}; {leave or 'wait'}"
    )


def assert_all_ended(project, seconds=0):
    pids = read_pids(project.path / "pids")
    assert len(pids) == 5
    assert wait_until(lambda: not any(map(is_running, pids)), seconds)


def test_a_timeout_ends_the_whole_tree_and_keeps_the_output(project):
    project.spec(shell("t", "trap 'echo got TERM' TERM; " + family(project), timeout=2))
    case = project.run().cases["t"]
    assert (case["status"], case["message"], case["stdout"]) == ("failed", "timed out after 2 s", "so far\ngot TERM\n")
    assert_all_ended(project)


@pytest.mark.slow
def test_children_that_outlive_their_test_are_ended_and_noted(project):
    project.spec(shell("t", family(project, "exit 0")))
    case = project.run().cases["t"]
    assert case["status"] == "passed"
    assert "left processes running" in case["warnings"][0]
    assert_all_ended(project)


@pytest.mark.slow
def test_another_tests_daemon_and_a_stranger_are_left_alone(project):
    pid = project.path / "pid"
    project.spec(
        shell("keeps", f"(setsid sleep 300 & echo $! > {pid}); sleep 1.5; kill -0 $(cat {pid})"),
        shell("hangs", "sleep 300", timeout=0.3),
    )
    stranger = project.path / "stranger"
    prefix = ["sh", "-c", f'sleep 300 >/dev/null 2>&1 & echo $! > {stranger}; exec "$@"', "sh"]
    result = project.run(prefix=prefix)
    (stranger_pid,) = read_pids(stranger)
    survived = is_running(stranger_pid)
    subprocess.run(["sh", "-c", f"kill {stranger_pid}"], check=False)
    assert survived
    assert result.statuses == {"keeps": "passed", "hangs": "failed"}


# Leaves the session, clears the environment, and drops what its arguments name.
DAEMON = """
import os, resource, sys
if os.fork():
    sys.exit()
os.setsid()
if "limit" in sys.argv:
    resource.setrlimit(10, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
if "pipes" in sys.argv:
    os.closerange(0, 3)
if "lease" in sys.argv:
    os.closerange(3, 1000)
script = f"echo $$ > {sys.argv[1]}; exec /bin/sleep 300"
os.execve("/bin/sh", ["sh", "-c", script], {})
"""


def daemon(project, name, drops):
    """A script that starts a daemon, and waits until that has written its process id in the file `name`."""
    pid = project.path / name
    start = f"{sys.executable} {project.write('daemon.py', DAEMON)} {pid} {drops}"
    return f"{start}; until test -s {pid}; do sleep 0.02; done"


@pytest.mark.parametrize("drops", ["pipes lease", "limit lease", "limit pipes"])
def test_a_daemon_with_any_mark_left_ends_before_its_device_is_handed_on(project, drops):
    folder = project.path
    keeps = daemon(project, "kept", "pipes lease")
    waits = f"until test -e {folder}/gate; do sleep 0.02; done; kill -0 $(cat {folder}/kept)"
    project.spec(
        shell("bystander", f"{keeps}; {waits}", gpus=0, timeout=30),
        shell("leaves", f"until test -s {folder}/kept; do sleep 0.02; done; {daemon(project, 'left', drops)}"),
        shell("next", f"touch {folder}/gate; test -s {folder}/left && ! kill -0 $(cat {folder}/left)"),
    )
    result = project.run("-j", "3", sim="mi300x:1")
    assert result.statuses == {"bystander": "passed", "leaves": "passed", "next": "passed"}
    assert f"(pid {read_pids(folder / 'left')[0]})" in result.cases["leaves"]["warnings"][0]


@pytest.mark.parametrize("owner", ["holder", "bystander"])
def test_a_daemon_with_no_mark_is_kept_and_holds_the_device_while_it_may_be_anothers(project, owner):
    pid = project.path / "pid"
    orphaned = project.path / "orphaned"
    scripts = dict.fromkeys(("holder", "bystander"), f"until test -e {orphaned}; do sleep 0.02; done")
    # Only a test that is running when the daemon loses its parent may have left it.
    both = f"touch {project.path}/began.$$; until test $(ls {project.path} | grep -c began) = 2; do sleep 0.02; done"
    scripts[owner] = daemon(project, "pid", "limit pipes lease") + f"; touch {orphaned}"
    scripts = {name: f"{both}; {script}" for name, script in scripts.items()}
    project.spec(
        shell("bystander", f"{scripts['bystander']}; sleep 1; kill -0 $(cat {pid})", gpus=0),
        shell("holder", scripts["holder"]),
        shell("next", f"test -s {pid} && ! kill -0 $(cat {pid})"),
    )
    assert list(project.run("-j", "3", sim="mi300x:1").statuses.values()) == ["passed"] * 3


def test_the_orphan_of_a_stranger_that_has_ended_is_left_alone(project):
    began, pid = project.path / "began", project.path / "pid"
    project.spec(shell("t", f"touch {began}; until test -s {pid}; do sleep 0.02; done; sleep 0.3"))
    stranger = f"until test -e {began}; do sleep 0.02; done; sleep 300 & echo $! > {pid}"
    result = project.run(prefix=["sh", "-c", f'({stranger}) >/dev/null 2>&1 & exec "$@"', "sh"])
    (orphan,) = read_pids(pid)
    assert is_running(orphan)
    os.kill(orphan, signal.SIGKILL)
    assert result.statuses == {"t": "passed"}


def test_after_kill_9_a_daemon_with_no_environment_is_ended(project):
    project.spec(shell("t", f"{daemon(project, 'pid', 'pipes lease')}; sleep 300"))
    process = project.start_run()
    (pid,) = read_pids(project.path / "pid")
    process.kill()
    assert wait_until(lambda: not is_running(pid), 20)


@pytest.mark.parametrize("name", ["hitrun.py", "select.py"])
def test_after_kill_9_a_python_file_in_the_current_folder_is_not_run(project, name):
    project.write(name, "open('was-run', 'w')")
    project.spec(shell("t", family(project)))
    process = project.start_run(**as_installed())
    read_pids(project.path / "pids")
    process.kill()
    assert_all_ended(project, 20)
    assert not (project.path / "was-run").exists()


def test_under_condas_python(project):
    python = os.environ.get("CONDA_PYTHON", "")
    need("conda-forge's Python in CONDA_PYTHON", python)
    how = under_python(python)
    leads_a_session = "test $(cut -d ' ' -f 6 /proc/$$/stat) = $$"
    project.spec(shell("passes", leads_a_session), shell("hangs", family(project), timeout=2))
    assert project.run(**how).statuses == {"passes": "passed", "hangs": "failed"}
    assert_all_ended(project)
    (project.path / "pids").unlink()
    project.spec(shell("t", family(project)))
    process = project.start_run(**how)
    read_pids(project.path / "pids")
    assert os.path.samefile(f"/proc/{process.pid}/exe", python)
    process.kill()
    assert_all_ended(project, 20)


def three_stages(project):
    project.spec(shell("done", "true"), shell("running", family(project)), shell("waiting", "true"))
    process = project.start_run("-j", "1")
    read_pids(project.path / "pids")
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_the_tests_and_writes_every_report(project, number):
    process = three_stages(project)
    process.send_signal(number)
    result = project.finish(process)
    assert (result.code, result.statuses) == (128 + number, {"done": "passed", "running": "error", "waiting": "error"})
    assert result.cases["running"]["stdout"] == "so far\n"
    assert number.name in result.cases["waiting"]["message"]
    assert result.junit.get("errors") == "2"
    assert "Did not run" in (result.out / "report.html").read_text()
    assert_all_ended(project)


def test_after_kill_9_nothing_runs_and_merge_recovers_the_results(project):
    process = three_stages(project)
    process.kill()
    assert_all_ended(project, 10)
    assert project.finish(process).report is None
    result = project.hitrun("merge", "hitrun-out")
    assert (result.code, result.statuses) == (1, {"done": "passed", "running": "error", "waiting": "error"})


def test_a_closed_pipe_is_never_green(project):
    project.spec(shell("t", "sleep 0.05", matrix={"n": list(range(200))}))
    process = project.start_run()
    while not process.stdout.readline().startswith("PASS"):
        assert process.poll() is None
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE
    assert "cannot write to standard output" in process.stderr.read()
    assert json.loads((process.out / "results.json").read_text())["summary"]["error"] > 0


@pytest.mark.parametrize("size", [20_000, 70_000])
def test_a_full_disk_is_never_green(project, size):
    project.spec(shell("t", "yes '<' | head -c 1000", matrix={"n": list(range(30))}))
    assert project.run().code == 0
    result = project.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))
    assert (result.code, "File too large" in result.stderr) == (3, True)
    assert [path.name for path in result.out.iterdir() if path.is_file()] == ["journal.jsonl"]


def test_a_full_terminal_file_is_never_green(project):
    project.spec(shell("t", "true"))
    with open("/dev/full", "w") as full:
        result = project.run(stdout=full)
    assert (result.code, "No space left" in result.stderr) == (3, True)


@pytest.mark.slow
def test_a_flood_is_judged_whole_and_kept_in_part(project):
    flood = "yes | head -c 40000000"
    expect = {"stdout": ["needle", {"not": "poison"}], "metrics": {"m": {"pattern": r"m=(\d+)"}}}
    project.spec(shell("t", f"echo first; {flood}; echo needle m=7 poison; {flood}; echo last", expect=expect))
    case = project.run().cases["t"]
    assert [each["expected"] for each in case["unmet"]] == ["not to contain 'poison'"]
    assert case["metrics"]["m"]["value"] == 7
    assert (case["stdout"][:5], case["stdout"][-5:], len(case["stdout"]) < 66_000) == ("first", "last\n", True)
    log = (project.path / case["log"]).read_bytes()
    assert (63 << 20 < len(log) <= 64 << 20, log[-5:]) == (True, b"last\n")


@pytest.mark.slow
def test_a_device_check_that_hangs_is_a_clear_error(project):
    project.spec(
        {"name": "t", "mask": "0", "timeout": 1, "expect": {"device_count": 1}}, shell("next", "true", gpus="all")
    )
    result = project.run(sim=project.write("m.yaml", "model: mi300x\ncount: 2\nfaults: {hang: masked}"))
    assert result.statuses == {"t": "error", "next": "passed"}
    assert "did not answer" in result.cases["t"]["message"]
    result = project.run("--timeout", "1", sim=project.write("m.yaml", "model: mi300x\nfaults: {hang: always}"))
    assert (result.code, "did not answer" in result.stderr) == (3, True)


def test_a_program_that_calls_hitrun_exits_without_a_traceback(project):
    # A hook keeps the program's modules alive until Python empties them.
    script = "import hitrun, sys; sys.excepthook = lambda *_: None; sys.exit(hitrun.main(sys.argv[1:]))"
    project.spec(shell("t", "true"))
    result = project.tool(sys.executable, "-c", script, "specs", *project.on_simulator())
    assert (result.returncode, result.stderr) == (0, "")


def test_a_device_whose_process_survives_sigkill_is_not_handed_out_again(project):
    # Only a stuck driver makes such a process, so this run's signals are dropped instead.
    deaf = (
        "import sys; from hitrun import main; from hitrun.process import family, supervisor; "
        "family.send = lambda *_: None; supervisor.TERM_GRACE = supervisor.KILL_GRACE = 0.1; "
        "sys.exit(main(sys.argv[4:]))"
    )
    gate = project.write("gate", "")
    project.spec(
        shell("stuck", f"while test -e {gate}; do sleep 0.1; done", timeout=0.2),
        shell("later", "true", matrix={"n": [1, 2]}),
        shell("that one", "true", mask="0", gpus=1),
    )
    result = project.run("-j", "1", sim="mi300x:2", prefix=[sys.executable, "-c", deaf])
    gate.unlink()
    assert list(result.statuses.values()) == ["error", "passed", "passed", "error"]
    assert [case.get("held") for case in result.cases.values()] == [[0], [1], [1], None]
    assert "device 0 is not handed out again" in result.report["run"]["notes"][0]
