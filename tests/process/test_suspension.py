"""Time in which hitrun could not attend to its tests times nothing out."""

import fcntl
import os
import signal
import sys
import time

import psutil

from harness import is_running, read_pids, shell, wait_until

TIMEOUT = 2


def talker(project):
    """A test that waits for the file `gate`, and then prints more than its pipe holds."""
    folder = project.path
    script = f"echo $$ > {folder}/pid; until test -e {folder}/gate; do sleep 0.02; done; yes | head -c 300000"
    return shell("talker", script, timeout=TIMEOUT)


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def test_a_stopped_run_times_out_only_the_test_that_hangs(project):
    project.spec(talker(project), shell("hangs", "sleep 300", timeout=TIMEOUT))
    process = project.start_run()
    read_pids(project.path / "pid")
    process.send_signal(signal.SIGSTOP)
    project.write("gate", "")
    time.sleep(TIMEOUT + 0.5)
    process.send_signal(signal.SIGCONT)
    result = project.finish(process)
    assert result.statuses == {"talker": "passed", "hangs": "failed"}
    assert result.cases["hangs"]["message"] == f"timed out after {TIMEOUT} s"


def test_ctrl_z_stops_the_tests_too_and_fg_continues_them(project):
    folder = project.path
    script = f"(setsid sleep 300 & echo $! > {folder}/daemon); sleep 300 & echo $! > {folder}/child; wait"
    project.spec(shell("t", script))
    process = project.start_run(preexec_fn=os.setpgrp)
    pids = [process.pid, *read_pids(folder / "daemon"), *read_pids(folder / "child")]
    for _ in range(2):
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: all(map(is_stopped, pids)))
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: not any(map(is_stopped, pids)))
    os.kill(pids[2], signal.SIGTERM)
    assert project.finish(process).statuses == {"t": "passed"}
    assert not is_running(pids[1])


def test_a_stalled_pager_times_nothing_out(project):
    folder = project.path
    project.spec(talker(project), shell("prints", f"until test -e {folder}/full; do sleep 0.02; done"))
    reader, writer = os.pipe()
    process = project.start_run(stdout=writer)
    read_pids(folder / "pid")
    # A descriptor of our own, so that hitrun's stays blocking.
    filler = os.open(f"/proc/self/fd/{writer}", os.O_WRONLY | os.O_NONBLOCK)
    os.read(reader, 1 << 16)
    os.write(filler, bytes(fcntl.fcntl(filler, fcntl.F_GETPIPE_SZ)))
    os.close(filler)
    os.close(writer)
    project.write("full", "")
    time.sleep(TIMEOUT + 0.5)
    project.write("gate", "")
    with open(reader, "rb") as pager:
        pager.read()
    assert project.finish(process).statuses == {"talker": "passed", "prints": "passed"}


def test_a_hang_times_out_however_busy_the_runner_is(project):
    script = """
        import time
        from hitrun.process.supervisor import Output, Supervisor

        with Supervisor() as supervisor:
            process = supervisor.start(["sleep", "300"], {}, Output(), timeout=0.7)
            end = time.process_time() + 0.8
            while time.process_time() < end:
                pass
            supervisor.poll(0)
            print(process.timed_out)
    """
    assert project.tool(sys.executable, project.write("busy.py", script)).stdout == "True\n"
