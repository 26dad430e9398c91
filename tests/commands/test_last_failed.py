"""A failure is remembered until that case passes."""

import json
import shutil

import pytest

from ctest_folders import add_test, run_on_host, write_folder
from harness import limited, shell, wait_until
from hitrun.store.output import Failure, OutputFolder
from scripted_cases import by_case, scripted


def unless_fixed(project, name, **keys):
    return shell(name, f"test -e {project.path}/fixed", **keys)


def test_it_outlives_partial_skipped_and_refused_runs(project):
    project.write("specs/hitrun.yaml", "")
    project.spec(shell("good", "true"))
    project.spec(shell("bad", "false"), name="b")
    assert project.run().code == 1
    assert project.run(path="specs/a.yaml").code == 0
    assert project.run("-k", "good").code == 0
    assert project.run("--min-devices", "9").code == 3
    assert project.run("--frobnicate").code == 2
    project.spec(shell("bad", "false", skip="for now"), name="b")
    assert project.run().code == 0
    project.spec(shell("bad", "false"), name="b")
    assert project.run("--last-failed").statuses == {"bad": "failed"}


def test_it_outlives_a_killed_run(project):
    began = project.path / "began"
    project.spec(shell("bad", "false"), shell("slow", f"test -e {began} || {{ touch {began}; sleep 60; }}"))
    process = project.start_run("-j", "1")
    wait_until(began.exists)
    process.kill()
    process.wait()
    assert project.run("--last-failed").statuses == {"bad": "failed", "slow": "passed"}


@pytest.mark.parametrize("stop", ["--fail-fast", "terminate", "kill"])
def test_a_failed_build_outlives_a_run_that_stops_while_others_build(project, stop):
    slow = f"test -e {project.path}/again || sleep 60; touch slow"
    build = {"broken": {"command": "false", "outputs": "broken"}, "slow": {"command": slow, "outputs": "slow"}}
    project.spec(shell("t", "true", needs="slow", gpus=0), build=build)
    process = project.start("specs", "-j", "2", *[stop] * stop.startswith("--"))
    while "a::build:broken" not in process.stdout.readline():
        assert process.poll() is None
    if not stop.startswith("--"):
        getattr(process, stop)()
    assert process.wait(30) != 0
    project.write("again", "")
    assert project.hitrun("specs", "--last-failed").statuses == {"t": "passed", "build:broken": "error"}


@pytest.mark.parametrize("only_record", ["results.json", "journal.jsonl"])
@pytest.mark.parametrize(("word", "code"), [("--last-failed", 3), ("--frobnicate", 2)])
def test_it_outlives_a_run_that_cannot_write(project, only_record, word, code):
    project.spec(shell("good", "true"), shell("bad", "false"))
    (project.path / "hitrun-out").mkdir()
    shutil.copy(project.run("--out", "first").out / only_record, project.path / "hitrun-out")
    refused = project.run(word, **limited("-f", 0))
    assert refused.code == code, refused
    assert project.run("-k", "good").code == 0
    assert project.run("--last-failed").statuses == {"bad": "failed"}


def test_one_failed_repeat_is_remembered(project):
    project.spec(shell("t", f"! mkdir {project.path}/once"))
    assert list(project.run("--repeat", "2", "-j", "1").statuses.values()) == ["failed", "passed"]
    assert project.run("--last-failed").statuses == {"t": "passed"}


def test_a_test_that_failed_whole_is_not_cleared_by_one_of_its_cases(project):
    project.spec(shell("t", "true", each="device"))
    process = project.start_run(stdout=open("/dev/full", "w"))  # noqa: SIM115
    assert project.finish(process).statuses == {"t": "error"}
    assert project.run("--only", "a::t[device=0]", sim="mi300x:2").code == 0
    assert list(project.run("--last-failed", sim="mi300x:2").cases) == ["t[device=0]", "t[device=1]"]
    assert "no case failed" in project.run("--last-failed").stdout


def test_a_restored_results_file_is_read(project):
    project.spec(shell("good", "true"), shell("bad", "false"))
    project.run()
    (project.path / "fresh").mkdir()
    shutil.copy(project.path / "hitrun-out/results.json", project.path / "fresh")
    assert project.run("--last-failed", "--out", "fresh").statuses == {"bad": "failed"}


def test_an_older_pass_that_is_restored_clears_nothing(project):
    project.spec(shell("t", f"test ! -e {project.path}/broken"))
    green = project.run().out.joinpath("results.json").read_bytes()
    project.write("broken", "")
    project.run()
    project.write("hitrun-out/results.json", green)
    assert project.run("--last-failed").statuses == {"t": "failed"}


@pytest.mark.parametrize("earlier", [None, "green", "red", "refused"])
def test_with_no_failure_of_these_specs_it_runs_every_test(project, earlier):
    project.write("green/a.yaml", "tests: [{name: t, run: 'true'}]")
    project.write("red/a.yaml", "tests: [{name: t, run: 'false'}]")
    project.spec(shell("t", "true"), shell("new", "false"))
    if earlier:
        project.run(path=earlier)
    result = project.run("--last-failed")
    assert (result.statuses, "runs every test" in result.stdout) == ({"t": "passed", "new": "failed"}, True)


def test_after_a_merge_that_lacked_a_shard_it_runs_every_test(project):
    project.spec(unless_fixed(project, "a"), shell("b", "false"))
    project.run("--shard", "1/2", "--out", "s1")
    project.hitrun("merge", "s1")
    project.write("fixed", "")
    assert project.run("--last-failed").statuses == {"a": "passed", "b": "failed"}
    assert project.run("--last-failed").statuses == {"b": "failed"}


@pytest.mark.parametrize(("script", "words"), [("exit 77", []), ("false", ["-k", "a::t"])])
def test_it_is_red_while_a_failure_is_skipped_or_left_out(project, script, words):
    project.spec(shell("t", "false"), shell("u", "false"))
    project.run()
    project.spec(shell("t", "true"), shell("u", script))
    result = project.run("--last-failed", *words)
    assert (result.code, result.statuses["open failure a::u"], result.junit.get("errors")) == (1, "error", "1")


def test_it_repeats_each_configuration_in_turn(project):
    project.spec(unless_fixed(project, "t"))
    for config in ("Debug", "Release"):
        project.run("--ctest-config", config)
    project.write("fixed", "")
    assert project.run().code == 0
    first, second = project.run("--last-failed"), project.run("--last-failed")
    assert [(each.code, each.report["run"]["variant"]) for each in (first, second)] == [(1, "Release"), (0, "Debug")]
    assert "failed with --ctest-config Debug" in first.cases["open failure a::t"]["message"]


def test_a_case_that_may_take_any_gpu_is_repeated_on_the_gpu_of_its_failure(project):
    project.spec(shell("t", f"test $ROCR_VISIBLE_DEVICES != 2 -o -e {project.path}/fixed"))
    assert (project.run("--pin-devices", "2").code, project.run().code) == (1, 0)
    assert project.run("--last-failed").statuses == {"t": "failed"}
    elsewhere = project.run("--last-failed", env={"ROCR_VISIBLE_DEVICES": "0,1"})
    assert elsewhere.statuses == {"t": "passed", "open failure a::t": "error"}
    project.write("fixed", "")
    result = project.run("--last-failed")
    assert (result.code, result.cases["t"]["held"]) == (0, [2])


def test_it_is_red_on_another_platform_and_forgets_nothing_there(project):
    project.spec(unless_fixed(project, "t"))
    project.run()
    project.write("fixed", "")
    assert project.run("--last-failed", sim="h200").statuses == {"t": "passed", "open failure a::t": "error"}
    project.spec(shell("other", "true"))
    assert project.run("--last-failed", sim="h200").code == 2
    assert OutputFolder(str(project.path / "hitrun-out")).last_runs.failed == ["a::t"]


def test_the_failures_that_an_earlier_release_stored_keep_their_conditions(project):
    stored = {
        "failed": ["a::t", "a::e[device=1]"],
        "spec_files": {"a::t": "/a.yaml"},
        "platforms": {"a::t": "nvidia Debug; memcheck", "a::e[device=1]": "amd "},
        "on_devices": [{"id": "a::e[device=1]", "check": "a::e", "devices": ["GPU-1 at 0000:08:00.0"]}],
    }
    project.write("out/.hitrun/history.json", json.dumps(stored))
    assert OutputFolder(str(project.path / "out")).last_runs.failures == [
        Failure("a::e[device=1]", "", "amd", "", ("GPU-1 at 0000:08:00.0",), "a::e"),
        Failure("a::t", "/a.yaml", "nvidia", "Debug; memcheck"),
    ]


def test_a_damaged_results_file_is_named(project):
    project.spec(shell("t", "true"))
    project.write("hitrun-out/results.json", '{"version": 1, "hitrun": "0.1.0", "run"')
    result = project.run("--last-failed")
    assert (result.code, "is not hitrun's results.json" in result.stderr) == (2, True)


def test_a_failure_that_no_longer_exists_is_named_once(project):
    project.spec(unless_fixed(project, "kept"), shell("gone", "false"))
    project.spec(shell("t", "false"), name="deleted")
    project.run()
    project.spec(unless_fixed(project, "kept"))
    (project.path / "specs/deleted.yaml").unlink()
    assert project.run("--last-failed").report["run"]["notes"] == [
        "a::gone failed earlier, and no longer exists",
        "deleted::t failed earlier, and no longer exists",
    ]
    project.spec(shell("other", "true"))
    result = project.run("--last-failed")
    assert (result.code, result.stderr.count("no longer exists"), "a::kept" in result.stderr) == (2, 1, True)


def test_a_failure_on_a_device_that_this_machine_lacks_is_named_and_kept(project):
    project.spec(shell("t", "test {{ device }} != 3", each="device"))
    project.run()
    assert "a::t[device=3] failed earlier" in project.run("--last-failed", sim="mi300x:2").stderr
    assert project.run("--last-failed").statuses == {"t[device=3]": "failed"}


@pytest.mark.parametrize(("each", "name"), [("device", "t[device=0]"), ("adjacent_pair", "t[src=0,dst=1]")])
def test_a_pass_on_another_card_with_that_ordinal_makes_up_for_nothing(project, each, name):
    mask, card = {"ROCR_VISIBLE_DEVICES": "1,2"}, "0000:08:00.0"
    first = "{{ device }}" if each == "device" else "{{ src }}"
    project.spec(shell("t", f"test {first} != 0 -o ! -e {project.path}/broken", each=each))
    project.write("broken", "")
    assert project.run(env=mask).statuses[name] == "failed"
    (project.path / "broken").unlink()
    for _ in range(2):
        result = project.run("--last-failed")
        assert (result.code, result.statuses[name], card in result.stdout) == (1, "passed", True)
    assert project.run(env={"ROCR_VISIBLE_DEVICES": "0,3"}).code == 0
    assert project.run("--last-failed").code == 1
    assert project.run("--only", "a::t").code == 0  # The card has another ordinal here.
    assert "no case failed" in project.run("--last-failed").stdout


def test_a_pass_under_the_same_mask_makes_up_for_a_failure_on_a_device(project):
    project.spec(unless_fixed(project, "t", each="device"))
    mask = {"ROCR_VISIBLE_DEVICES": "1,2"}
    project.run(env=mask)
    project.write("fixed", "")
    assert project.run("--last-failed", env=mask).code == 0
    assert "no case failed" in project.run("--last-failed").stdout


@pytest.mark.parametrize("again", [["--last-failed"], []])
def test_a_failed_build_is_remembered_until_it_builds(project, again):
    command = f"test -e {project.path}/fixed; touch remembered"
    project.spec(shell("t", "true"), build={"p": {"command": command, "outputs": "remembered"}})
    project.run()
    assert project.run("--last-failed").statuses == {"build:p": "error"}
    project.write("fixed", "")
    assert project.run(*again).code == 0
    assert "no case failed" in project.run("--last-failed").stdout


def test_a_pass_on_another_platform_or_of_a_namesake_makes_up_for_nothing(project):
    project.spec({"name": "t", "run": {"amd": "false", "nvidia": "true"}})
    project.write("other/a.yaml", "tests: [{name: t, run: 'true'}]")
    assert (project.run().code, project.run(sim="h200").code, project.run(path="other").code) == (1, 0, 0)
    assert project.run("--last-failed").statuses == {"t": "failed"}


@pytest.mark.parametrize("variable", ["GTEST_FILTER", "TESTBRIDGE_TEST_ONLY"])
@pytest.mark.parametrize("left", ["S.a", "S.b", "Nothing"])
def test_it_outlives_a_filter_in_the_environment(project, variable, left):
    project.spec(scripted(project, "a b c", "test $CASE = a", inherit_env=variable))
    project.run()
    assert "no longer exists" not in project.run("--last-failed", env={variable: left}).text
    assert by_case(project.run("--last-failed")).items() >= {"b": "failed", "c": "failed"}.items()


@pytest.mark.parametrize("other", ["true", "false"])
@pytest.mark.parametrize("stand_in", ["u_NOT_BUILT", "u_NOT_BUILT-b12d07c"])
def test_it_outlives_a_program_that_is_not_built(project, stand_in, other):
    write_folder(project, add_test("A.Fail", "false"), add_test("other", other))
    run_on_host(project)
    write_folder(project, add_test(stand_in, stand_in), add_test("other", "true"))
    result = run_on_host(project, "--last-failed")
    assert (result.code, result.statuses[stand_in], "no longer exists" in result.text) == (1, "error", False)
    assert "ctest::A.Fail" in OutputFolder(result.out).last_runs.failed
    write_folder(project, add_test("A.Fail", "true"), add_test("A.New", "true"), add_test("other", "true"))
    result = run_on_host(project, "--last-failed")
    assert (result.code, result.statuses["A.New"], OutputFolder(result.out).last_runs.failed) == (0, "passed", [])
