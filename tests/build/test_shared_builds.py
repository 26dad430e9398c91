"""Runs and checkouts that share a build folder, and file systems whose locks differ."""

import os
import shlex
import stat
import sys

import pytest

from harness import shell, wait_until

# NFS wants a descriptor's mode to suit the lock. Lustre and DVS may refuse every lock below a folder.
FLOCK = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int descriptor, int operation) {
  char link[64], path[4096] = "";
  const char* refused = getenv("REFUSED_FOLDER");
  int mode = fcntl(descriptor, F_GETFL) & O_ACCMODE;
  sprintf(link, "/proc/self/fd/%d", descriptor);
  readlink(link, path, sizeof path - 1);
  if (refused && strstr(path, refused) == path) return errno = ENOSYS, -1;
  if ((operation & LOCK_EX) && mode == O_RDONLY) return errno = EBADF, -1;
  if ((operation & LOCK_SH) && mode == O_WRONLY) return errno = EBADF, -1;
  return syscall(SYS_flock, descriptor, operation);
}
"""


def checkout(project, name, value):
    """Its test says that it has started, waits to be let go, and only then starts its programs."""
    project.write(f"{name}/m.c", f'#include <stdio.h>\nint main(void) {{ printf("{value}"); }}')
    wait = f"touch {project.path}/$RUN.started; until test -e {project.path}/$RUN.go; do sleep 0.02; done"
    tests = [shell(each, f"{wait}; {{{{ build_dir }}}}/{each}", gpus=0, needs=each, inherit_env="RUN") for each in "mn"]
    build = {each: {"sources": "m.c", "compiler": "cc", "output": each} for each in "mn"}
    project.spec(*tests, build=build).rename(project.path / name / "a.yaml")


def start(project, run, path, *words, test="m", env=None):
    with open(project.path / f"{run}.txt", "w") as output:
        variables = {"RUN": run, **(env or {})}
        return project.start_run("--out", run, "-k", f"::{test}$", *words, path=path, env=variables, stdout=output)


def started(project, run):
    return wait_until((project.path / f"{run}.started").exists)


def waits(project, run):
    return wait_until(lambda: "waiting to rebuild" in (project.path / f"{run}.txt").read_text())


def printed(project, run, process):
    project.write(f"{run}.go", "")
    result = project.finish(process)
    assert result.code == 0, (project.path / f"{run}.txt").read_text() + result.stderr
    return result.report["cases"][0]["stdout"]


@pytest.fixture
def network(project):
    project.write("flock.c", FLOCK)
    project.tool("cc", "-w", "-shared", "-fPIC", "flock.c", "-o", "flock.so", check=True)
    return {"LD_PRELOAD": str(project.path / "flock.so")}


def test_a_run_does_not_wait_for_the_run_that_it_is_a_test_of(project):
    checkout(project, "inner", 2)
    project.write("m.c", "int main(void) { return 0; }")
    options = ["--build-dir", str(project.path / "both")]
    nested = shlex.join([sys.executable, "-m", "hitrun", str(project.path / "inner"), "-k", "::m$", *options])
    build = {"m": {"sources": str(project.path / "m.c"), "compiler": "cc", "output": "m"}}
    project.spec(shell("outer", f"{nested} --platform amd --out inner-out", gpus=0, needs="m", timeout=60), build=build)
    result = project.hitrun("specs", "--platform", "amd", *options)
    assert result.cases["outer"]["exit_code"] == 3
    assert "the run that started this one is using it" in result.cases["outer"]["stderr"]


@pytest.mark.parametrize(("second_checkout", "words"), [("two", []), ("one", []), ("two", ["--no-build"])])
def test_a_run_keeps_its_programs_while_other_sources_wait(project, network, second_checkout, words):
    checkout(project, "one", 1)
    assert project.hitrun("build", "one", *project.on_simulator()).code == 0
    first = start(project, "first", "one", *words, env=network)
    started(project, "first")
    checkout(project, second_checkout, 2)
    second = start(project, "second", second_checkout, env=network)
    waits(project, "second")
    assert printed(project, "first", first) == "1"
    assert printed(project, "second", second) == "2"


def test_runs_of_the_same_sources_share_the_folder_though_one_rebuilds(project):
    checkout(project, "one", 1)
    assert project.hitrun("build", "one", *project.on_simulator()).code == 0
    checkout(project, "one", 2)
    runs = {}
    for run, test in (("first", "m"), ("second", "n"), ("third", "m")):
        runs[run] = start(project, run, "one", test=test)
        started(project, run)
    assert [printed(project, run, process) for run, process in runs.items()] == ["2", "2", "2"]


def test_a_killed_run_holds_nothing_and_a_waiting_one_can_be_stopped(project):
    checkout(project, "one", 1)
    checkout(project, "two", 2)
    first = start(project, "first", "one")
    started(project, "first")
    second, third = start(project, "second", "two"), start(project, "third", "two")
    waits(project, "second")
    waits(project, "third")
    third.terminate()
    assert project.finish(third).code == 143
    first.kill()
    assert printed(project, "second", second) == "2"


def test_no_build_refuses_a_program_that_another_suite_has_overwritten(project):
    checkout(project, "one", 1)
    checkout(project, "two", 2)
    (project.path / "two/a.yaml").rename(project.path / "two/b.yaml")
    for name in ("one", "two"):
        assert project.hitrun("build", name, *project.on_simulator()).code == 0
    assert "a::m has not been built" in project.run("--no-build", path="one").stderr


def test_leases_work_on_nfs_and_any_user_can_take_them(project, network):
    project.spec(shell("t", "true", gpus=1, lock="x"))
    assert project.run("--slots-per-gpu", "2", env=network).statuses == {"t": "passed"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (project.path / "leases").iterdir()} == {0o666}


@pytest.mark.parametrize(
    ("folder", "way_out"), [("leases", "HITRUN_LEASE_DIR"), ("build", "--build-dir"), ("hitrun-out", "a local disk")]
)
def test_a_folder_without_locks_is_refused_with_the_way_out(project, network, folder, way_out):
    project.spec(shell("t", f"touch {project.path}/ran", gpus=1))
    words = ["--sim", "mi300x:1", "--build-dir", "build"] if folder == "build" else project.on_simulator()
    result = project.hitrun("specs", *words, env=network | {"REFUSED_FOLDER": str(project.path / folder)})
    assert (result.code, (project.path / "ran").exists()) == (3, False)
    assert all(each in result.text for each in (f"cannot lock {folder}/", "Function not implemented", way_out)), result


def test_no_build_needs_no_locks_but_notices_a_replaced_program(project, network):
    checkout(project, "one", 1)
    assert project.hitrun("build", "one", *project.on_simulator()).code == 0
    folder = project.shared_builds / "amd"
    env = network | {"REFUSED_FOLDER": str(folder)}
    assert printed(project, "first", start(project, "first", "one", "--no-build", env=env)) == "1"
    second = start(project, "second", "one", "--no-build", env=env)
    started(project, "second")
    os.utime(folder / "m")
    project.write("second.go", "")
    result = project.finish(second)
    said = (project.path / "second.txt").read_text() + result.stderr
    assert (result.code, "was replaced during the run" in said) == (3, True)
    assert not (result.out / "junit.xml").exists()


def test_an_old_output_in_use_holds_up_only_a_run_that_may_read_it(project):
    checkout(project, "one", 1)
    project.write("one/b.yaml", "tests: [{name: plain, run: 'true'}, {name: reads, run: '{{ build_dir }}/m'}]")
    first = start(project, "first", "one")
    started(project, "first")
    checkout(project, "one", 2)
    assert project.run("--only", "b::plain", path="one").statuses == {"plain": "passed"}
    reader = start(project, "reader", "one", test="reads")
    waits(project, "reader")
    assert printed(project, "first", first) == "1"
    assert project.finish(reader).statuses == {"reads": "error"}


def test_building_in_a_folder_of_specs_does_not_hide_them(project):
    project.write("specs/more/b.yaml", "tests: [{name: u, run: 'false', gpus: 0}]")
    project.spec(shell("t", "true", gpus=0, needs="data"), build={"data": {"command": "touch x", "outputs": ["x"]}})
    for folder in ("specs/more", "specs/new"):
        assert project.hitrun("specs", "--build-dir", folder).code == 1
    project.write("specs/new/output.yaml", "no spec")
    assert project.hitrun("list", "specs").stdout.split() == ["a::t", "more/b::u"]
