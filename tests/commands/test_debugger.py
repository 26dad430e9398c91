"""`--debugger`, through a real terminal."""

import os
import shutil
import signal

import pytest

from compiling import build_helper
from ctest_folders import run_on_host, script, write_folder
from framework_programs import built
from harness import HAS_NVIDIA, is_running, need, read_pids, shell
from terminal_tools import PLAIN, Keyboard

SPINS = """
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
volatile int spins = 1;
int main() {
  std::printf("on device %s\\n", std::getenv("ROCR_VISIBLE_DEVICES"));
  std::fflush(stdout);
  while (spins) usleep(1000);
}
"""
KERNEL = """
__global__ void twice(int* values) {
  values[threadIdx.x] *= 2;
}
int main() {
  int* values;
  if (cudaMalloc(&values, 32 * sizeof(int)) != cudaSuccess) return 1;
  twice<<<1, 32>>>(values);
  return cudaDeviceSynchronize() != cudaSuccess;
}
"""


def files_of_runs(project):
    paths = [*project.path.glob("hitrun-out/*.*"), *project.path.glob("hitrun-out/logs/*")]
    paths += [project.path / name for name in ("hitrun-out/.hitrun/history.json", "h.db", "j.xml")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_ctrl_c_goes_to_gdb_and_the_case_keeps_its_device_and_fixture_with_no_timeout(project):
    need("gdb")
    build_helper("c++", [project.write("spins.cpp", SPINS)], project.path / "spins", ["-g"], [])
    up = project.path / "up"
    test = {"name": "t", "run": [str(project.path / "spins")], "timeout": 0.01, "fixtures": ["f"]}
    project.spec(test, fixtures={"f": {"setup": ["touch", str(up)], "teardown": ["rm", str(up)]}})
    words = [*project.on_simulator(), "--pin-devices", "2", "--debugger", f"gdb {PLAIN} --args"]
    keyboard = Keyboard(project, "specs", *words)
    keyboard.answer("(gdb) ", "\x03")
    keyboard.answer("Quit")
    keyboard.answer("(gdb) ", "run\n")
    keyboard.answer("on device 2", "\x03")
    keyboard.answer("received signal SIGINT")
    assert up.exists()
    keyboard.answer("(gdb) ", "set var spins = 0\ncontinue\n")
    keyboard.answer("exited normally")
    keyboard.answer("(gdb) ", "quit\n")
    assert (keyboard.finish().code, up.exists()) == (77, False)
    assert "a::t: it ran under a debugger, so it has no verdict" in keyboard.screen


def test_a_session_is_never_green_and_changes_nothing_that_is_remembered(project):
    project.spec(shell("bad", "exit 1", gpus=0, retries=2), shell("good", "true", gpus=0))
    words = ["specs", "--history", "h.db", "--junit", "j.xml"]
    assert project.hitrun(*words).code == 1
    before = files_of_runs(project)
    result = project.hitrun(*words, "--last-failed", "--debugger", "echo debugging", stdin=None)
    assert (result.code, result.stdout.count("debugging ")) == (77, 1)
    assert project.hitrun(*words, "--debugger", "true").code == 2
    assert files_of_runs(project) == before


def test_ctests_set_up_and_clean_up_tests_run_as_usual(project):
    tests = [script("up", "touch ready", FIXTURES_SETUP="f"), script("down", "rm ready", FIXTURES_CLEANUP="f")]
    write_folder(project, *tests, script("t", "ls ready", FIXTURES_REQUIRED="f"), script("other", "true"))
    result = run_on_host(project, "--only", "ctest::t", "--debugger", "env", stdin=None)
    assert (result.code, "\nready\n" in result.stdout, "2 passed, 1 skipped" in result.stdout) == (77, True, True)
    assert not (project.path / "b/ready").exists()
    assert "2 are selected: ctest::t, ctest::other" in run_on_host(project, "--debugger", "env").stderr
    assert "set-up or clean-up" in run_on_host(project, "--only", "ctest::up", "--debugger", "env").stderr


def test_one_case_of_a_program_is_debugged_and_its_listing_is_not(project, shared_builds):
    project.spec({"name": "unit", "run": [built("gtest", shared_builds)], "framework": "gtest", "gpus": 0})
    result = project.hitrun("specs", "--fast", "-k", r"\.Fails\]", "--debugger", "echo debugging", stdin=None)
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("debugging "))
    assert (result.code, line.endswith(".Fails")) == (77, True)


def test_sigterm_ends_the_session(project):
    project.spec(shell("t", f"echo $$ > {project.path}/pid; exec sleep 300", gpus=0))
    keyboard = Keyboard(project, "specs", "--debugger", "env")
    (pid,) = read_pids(project.path / "pid")
    keyboard.process.terminate()
    assert (keyboard.finish().code, is_running(pid)) == (128 + signal.SIGTERM, False)


@pytest.mark.parametrize(
    ("test", "words", "said"),
    [
        (shell("t", "true"), ["--repeat", "2"], "runs one case once"),
        (shell("t", "true"), ["--shard", "1/2"], "runs one case once"),
        (shell("t", "true", each="device"), [], "takes one case, and 4 are selected"),
        (shell("t", "true", ranks=2), [], "has `ranks`"),
        ({"name": "t", "expect": {"device_count": 4}}, [], "needs a program"),
    ],
)
def test_what_cannot_be_debugged_is_refused(project, test, words, said):
    project.spec(test)
    result = project.run("--debugger", "true", *words)
    assert (result.code, said in result.stderr) == (2, True), result


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
@pytest.mark.xdist_group("gpu")
def test_cuda_gdb_stops_inside_a_kernel(project):
    toolkit = f"{os.environ['PATH']}:/usr/local/cuda/bin"
    nvcc, cuda_gdb = shutil.which("nvcc", path=toolkit), shutil.which("cuda-gdb", path=toolkit)
    need("nvcc and cuda-gdb", bool(nvcc and cuda_gdb))
    compiled = project.tool(nvcc, "-g", "-G", "-arch=native", project.write("twice.cu", KERNEL), "-o", "twice")
    assert compiled.returncode == 0, compiled.stderr
    project.spec({"name": "t", "run": [str(project.path / "twice")]})
    # As one script, so that a command that fails ends the session instead of leaving it at a prompt.
    steps = ["set breakpoint pending on", "break twice", "run", "cuda thread (5,0,0)"]
    steps += ['printf "in thread %d\\n", threadIdx.x', "delete", "continue"]
    script_file = project.write("steps", "\n".join([*steps, ""]))
    debugger = f"{cuda_gdb} {PLAIN} -batch -x {script_file} --args"
    keyboard = Keyboard(project, "specs", "--debugger", debugger)
    code = keyboard.finish().code
    assert "in thread 5" in keyboard.screen, keyboard.screen
    assert (code, "exited normally" in keyboard.screen) == (77, True), keyboard.screen
