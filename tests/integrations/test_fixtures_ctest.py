"""The fixtures of specs under `hitrun_discover_tests`, where each test is a run of its own."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from cmake_tools import configure, ctest, merged, verdicts_of
from fixture_tools import Diary, sh
from harness import SHOW_DEVICES, is_running, need, shell, wait_until

WHOLE_LIFE = ["setup", "service", "teardown"]


@pytest.fixture
def diary(project):
    return Diary(project.path)


def statuses(project):
    return {case["name"]: case["status"] for case in merged(project)}


def start_ctest(project, *options):
    process = subprocess.Popen(
        ["ctest", *options], cwd=project.path / "b", env=project.env, stdout=subprocess.DEVNULL, start_new_session=True
    )
    project.started.append(process)
    return process


def holder_of(diary):
    return psutil.Process(diary.survivors()[0]).ppid()


@pytest.mark.parametrize("version", ["usual", "current"])
def test_it_starts_once_for_the_tests_that_ctest_runs(project, diary, version):
    if version == "current":
        need("a current CMake", "CMAKE_CURRENT_PREFIX" in os.environ)
        project.env["PATH"] = f"{os.environ['CMAKE_CURRENT_PREFIX']}/bin:{project.env['PATH']}"
    project.spec(
        shell("user", f"test -e {{{{ fixtures.f }}}}/made && {diary.is_up}", fixtures="f", matrix={"n": [1, 2, 3]}),
        shell("plain", "true"),
        shell("too big", "true", fixtures="f", gpus=8),
        fixtures={"f": diary.fixture()},
    )
    configure(project)
    code, verdicts = ctest(project, "-j4")
    assert (code, list(verdicts.values()).count("Passed"), diary.take()) == (0, 4, WHOLE_LIFE)
    assert list(statuses(project).values()) == [*["passed"] * 4, "skipped"]
    assert (ctest(project, "-R", "plain|big")[0], diary.take()) == (0, [])
    assert (ctest(project, "-R", "n=2", "--repeat", "until-fail:2")[0], diary.take()) == (0, WHOLE_LIFE)


def test_failures_are_the_same_errors_as_in_hitrun_itself(project, diary):
    project.spec(
        shell("unset", diary.note("test"), fixtures="broken"),
        shell("kills", diary.kill_service, fixtures="f"),
        fixtures={"f": diary.fixture(), "broken": {"setup": sh("echo why; false"), "teardown": sh(diary.note("undo"))}},
    )
    configure(project)
    assert ctest(project, "-j2") == (8, {"a::unset": "Failed", "a::kills": "Failed"})
    assert sorted(diary.take()) == sorted([*WHOLE_LIFE, "undo"])
    under_ctest, direct = merged(project), project.run().report["cases"]
    for key in ("id", "status", "message", "stdout"):
        assert [case.get(key) for case in under_ctest] == [case.get(key) for case in direct]
    assert (project.path / under_ctest[0]["log"]).read_text() == "why\n"


def test_a_failed_teardown_fails_ctest_until_it_is_mended(project):
    fixture = {"teardown": f"test -e {project.path}/mended"}
    project.spec(shell("t", "true", fixtures="f"), shell("plain", "true"), fixtures={"f": fixture})
    configure(project)
    assert ctest(project, "--repeat", "until-pass:2") == (8, {"a::t": "Passed", "a::plain": "Passed"})
    assert statuses(project) == {"t": "passed", "plain": "passed", "fixture a::f (teardown)": "error"}
    project.write("mended", "")
    configure(project, "--last-failed")
    assert ctest(project) == (0, {"a::t": "Passed"})


def test_its_commands_see_no_device_under_a_resource_file(project, diary):
    fixture = {"setup": sh(f"{SHOW_DEVICES} >> {diary.path}")}
    project.spec(shell("t", f"{SHOW_DEVICES} >> {diary.path}", fixtures="f"), fixtures={"f": fixture})
    resources = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "1"}]}]}
    configure(project)
    project.env["ROCR_VISIBLE_DEVICES"] = "1,3"
    assert ctest(project, "--resource-spec-file", project.write("gpus.json", json.dumps(resources)))[0] == 0
    assert diary.words == ["devices=-1", "devices=3"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_service_outlives_ctest_and_the_next_run_waits_for_the_teardowns(project, diary, number):
    slow = {"teardown": sh(f"until test -e {project.path}/go; do sleep 0.02; done"), "timeout": 60}
    waits = f"{diary.note('test')}; while {diary.is_up} && test ! -e {project.path}/go; do sleep 0.02; done"
    project.spec(shell("t", waits, fixtures=["f", "slow"]), fixtures={"f": diary.fixture(), "slow": slow})
    configure(project)
    process = start_ctest(project)
    diary.wait_for("test")
    holder, tests = holder_of(diary), psutil.Process(process.pid).children()
    process.send_signal(number)
    wait_until(lambda: not diary.survivors() and not any(is_running(test.pid) for test in tests), 20)
    assert diary.take() == ["setup", "service", "test"]

    with subprocess.Popen(["ctest", "-V"], cwd=project.path / "b", env=project.env, stdout=subprocess.PIPE) as again:
        assert any(b"waiting for the fixtures" in line for line in again.stdout)
        project.write("go", "")
        again.communicate()
    assert (again.returncode, is_running(holder)) == (0, False)
    assert diary.take() == ["teardown", "setup", "service", "test", "teardown"]


def test_a_run_whose_holder_is_killed_is_red_and_leaves_nothing(project, diary):
    waits = f"{diary.note('test')}; while {diary.is_up}; do sleep 0.02; done"
    project.spec(shell("t", waits, fixtures="f"), fixtures={"f": diary.fixture()})
    configure(project)
    process = start_ctest(project)
    diary.wait_for("test")
    os.kill(holder_of(diary), signal.SIGKILL)
    assert (process.wait(60), statuses(project)) == (8, {"t": "error", "fixtures": "error"})
    wait_until(lambda: not diary.survivors(), 20)


def test_ctest_may_leave_out_the_tests_around(project, diary):
    project.spec(shell("t", "true", fixtures="f"), fixtures={"f": diary.fixture()})
    configure(project)
    assert ctest(project, "-R", "a::t", "-FC", ".*") == (0, {"a::t": "Passed"})
    diary.wait_for("teardown")
    assert diary.take() == WHOLE_LIFE
    done = project.tool("ctest", "--test-dir", "b", "-R", "a::t", "-FS", ".*", "--output-on-failure")
    assert verdicts_of(done) == (8, {"a::t": "Failed"})
    assert "left out hitrun's build test" in done.stdout
