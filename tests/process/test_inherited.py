"""What hitrun inherits from its caller blames no test: limits, closed streams and signal settings."""

import json
import resource
import signal
import sys

import pytest

from harness import read_pids, shell, under


def test_many_tests_run_at_once_under_a_low_soft_limit_and_keep_it(project):
    project.spec(shell("t", "true"))
    assert project.run().code == 0
    gathered = project.path / "gathered"
    gathered.mkdir()
    wait_for_all = f"touch {gathered}/$$; until set -- {gathered}/*; test $# = 40; do sleep 0.1; done"
    project.spec(shell("t", f"{wait_for_all}; ulimit -Sn", matrix={"n": list(range(40))}, timeout=60))
    result = project.run("--slots-per-gpu", "10", **under('ulimit -Sn 64; exec "$@"'))
    assert [(case["status"], case["stdout"]) for case in result.cases.values()] == [("passed", "64\n")] * 40


def test_leases_are_passed_on_under_a_low_hard_limit_and_leave_3_to_9_free(project):
    project.spec(shell("t", "cd /proc/$$/fd; for n in 3 4 5 6 7 8 9 10 11 12 13 14; do readlink $n; done; :", gpus=4))
    result = project.run(**under('ulimit -n 48; exec "$@"'))
    leases = result.cases["t"]["stdout"].split()
    assert (result.code, len(set(leases))) == (0, 4)
    assert all(path.startswith(project.env["HITRUN_LEASE_DIR"]) for path in leases)


def test_as_many_commands_as_there_is_room_for_start_and_then_the_machine_is_blamed(project):
    script = """
        import os
        from hitrun.errors import MachineError
        from hitrun.process.supervisor import Output, Supervisor

        with Supervisor() as supervisor:
            room, started = supervisor.room(3), 0
            try:
                while True:
                    kept = [os.open("/dev/null", os.O_RDONLY) for _ in range(3)] if started < room else []
                    supervisor.start(["sleep", "300"], {}, Output(), keep_open=kept)
                    started += 1
            except MachineError as error:
                print(room, started, error)
    """
    done = project.tool(
        sys.executable,
        project.write("fill.py", script),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (50, 100)),
    )
    room, started, message = done.stdout.split(maxsplit=2)
    assert (done.returncode, done.stderr) == (0, "")
    assert 14 <= int(room) <= int(started) < int(room) + 10
    assert "Too many open files; raise the hard limit on open files (ulimit -Hn), or lower -j" in message


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_changes_no_result_and_no_file(project, closed):
    project.spec(shell("good", "cat; echo out; echo err >&2"), shell("bad", "exit 4"))
    result = project.run(**under(f'exec "$@" {closed}'))
    assert (result.code, result.statuses) == (1, {"good": "passed", "bad": "failed"})
    assert (result.cases["good"]["stdout"], result.cases["good"]["stderr"]) == ("out\n", "err\n")
    assert all(json.loads(line) for line in (result.out / "journal.jsonl").read_text().splitlines())
    assert result.junit.get("failures") == "1"


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_that_cannot_be_shown_keeps_its_exit_code(project, redirection):
    result = project.hitrun("list", "missing.yaml", "--json", **under(f'exec "$@" {redirection}'))
    assert (result.code, result.stdout) == (2, "")


def deafen():
    for name in ("CHLD", "TERM", "INT", "ABRT", "USR1", "HUP", "RTMAX"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def test_tests_start_with_no_signal_ignored_or_blocked_and_their_exit_codes_count(project):
    project.spec({"name": "signals", "run": ["grep", "^Sig[BI]", "/proc/self/status"]}, shell("bad", "exit 4"))
    result = project.run(preexec_fn=deafen)
    assert result.cases["signals"]["stdout"].split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert (result.code, result.cases["bad"]["exit_code"]) == (1, 4)


def test_a_run_that_inherits_a_blocked_sigterm_is_stopped_by_it(project):
    project.spec(shell("t", f"echo $$ > {project.path}/pid; sleep 300"))
    process = project.start_run(preexec_fn=deafen)
    read_pids(project.path / "pid")
    process.terminate()
    result = project.finish(process)
    assert (result.code, result.statuses) == (128 + signal.SIGTERM, {"t": "error"})
