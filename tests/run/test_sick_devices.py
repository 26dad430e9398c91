"""A dead card among healthy ones, through the command line."""

import json
import random
import signal
import subprocess
from pathlib import Path

import pytest

from harness import need, shell, wait_until

CARDS = ["0000:05:00.0", "0000:08:00.0", "0000:0b:00.0", "0000:0e:00.0"]
# With one job, each case takes the first device that is free, and the order is fixed.
IN_TURN = ("-j", "1")


def not_on(card):
    return f'case ",$ROCR_VISIBLE_DEVICES," in *,{card},*) echo lost; exit 1;; esac'


def good(count, card=0, **keys):
    return [shell(f"t{n}", not_on(card), **keys) for n in range(count)]


def red(result):
    return [case["name"] for case in result.report["cases"] if case["status"] in ("failed", "error")]


@pytest.mark.slow
def test_one_dead_card_and_five_bugs_among_205_tests(project):
    project.write(
        "specs/use.cpp",
        "#include <hip/hip_runtime.h>\nint main(int n, char **) { void *p; return hipMalloc(&p, 8) || n > 1; }\n",
    )
    project.write("node.yaml", "model: mi300x\ncount: 4\nfaults: {broken: [3]}\n")
    bugs = (5, 6, 7, 90, 204)
    tests = [{"name": f"t{n}", "run": ["sick-use", *["bug"] * (n in bugs)]} for n in range(205)]
    project.spec(*tests, build={"sick-use": {"sources": "use.cpp"}})
    result = project.run(sim="node.yaml")
    assert (result.code, red(result)) == (1, [*(f"t{n}" for n in bugs), CARDS[3]])
    assert result.report["summary"]["passed"] == 200
    error = result.cases[CARDS[3]]
    assert (error["id"], error["status"], error["held"]) == (f"device::{CARDS[3]}", "error", [3])
    assert "of the runs that were compared, 6 of 6 failed on it, and 0 of 18 runs" in error["message"]
    assert f"ERROR device::{CARDS[3]}" in result.stdout
    assert [case.get("name") for case in result.junit.iter("testcase") if case.find("error") is not None] == [CARDS[3]]


def test_a_cleared_case_shows_its_failure_and_last_failed_stays_red(project):
    project.spec(*good(6))
    result = project.run(*IN_TURN)
    assert red(result) == [CARDS[0]]
    cleared = result.cases["t0"]
    assert (cleared["status"], [(each["held"], each["stdout"]) for each in cleared["tries"]]) == (
        "passed",
        [([0], "lost\n")],
    )
    assert (project.path / cleared["tries"][0]["log"]).read_text() == "lost\n"
    assert len(result.junit.findall(".//flakyFailure")) == 3
    again = project.run("--last-failed")
    assert (again.code, f"{CARDS[0]} was at fault" in again.stdout) == (1, True)


def test_last_failed_is_red_until_a_test_has_passed_on_the_retired_device(project):
    fixed = f"test -e {project.path}/fixed"
    project.spec(*good(4), shell("bug", fixed), shell("inverse", "false", expect={"exit_code": 1}))
    assert red(project.run(*IN_TURN)) == ["bug", CARDS[0]]
    project.write("fixed", "")
    assert project.run("--only", "a::t0", "--pin-devices", "1").code == 0
    assert project.run("--only", "a::inverse", "--pin-devices", "0").code == 0
    again = project.run("--last-failed", "--pin-devices", "1")
    assert (again.code, again.statuses["bug"], f"{CARDS[0]} was at fault" in again.stdout) == (1, "passed", True)
    again = project.run("--last-failed", "--pin-devices", "1")
    assert (again.code, f"{CARDS[0]} was at fault" in again.stdout) == (1, True)
    assert project.run("--only", "a::bug", "--pin-devices", "0").code == 0
    assert project.run("--last-failed", "-k", "bug").code == 0


def test_a_whole_green_run_forgets_a_retired_device(project):
    project.spec(*good(4))
    assert red(project.run(*IN_TURN)) == [CARDS[0]]
    assert project.run(env={"ROCR_VISIBLE_DEVICES": "1"}).code == 0
    assert project.run("--last-failed", "--pin-devices", "1").code == 0


def test_a_merge_takes_no_pass_under_another_mask_for_one_on_the_retired_device(project):
    project.spec(*good(4), shell("ok", "true"))
    assert red(project.run(*IN_TURN)) == [CARDS[0]]
    project.run("--only", "a::t0", "--out", "masked", env={"ROCR_VISIBLE_DEVICES": "2"})
    project.run("--only", "a::ok", "--out", "whole", "--pin-devices", "1")
    assert project.hitrun("merge", "masked", "whole", "--out", "hitrun-out").code == 0
    assert project.run("--last-failed").code == 1


@pytest.mark.parametrize(
    ("script", "expect"),
    [("exit 1", {"exit_code": 1}), ("exit 1", {"exit_code": {"not": 0}}), ("kill -ABRT $$", {"signal": "SIGABRT"})],
)
def test_the_retry_of_a_test_that_expects_a_failure_stays(project, script, expect):
    project.spec(shell("t", f"test $ROCR_VISIBLE_DEVICES = 0 || {script}", expect=expect, retries=2))
    case = project.run(*IN_TURN).cases["t"]
    assert (case["status"], [each["held"] for each in (*case["tries"], case)]) == ("failed", [[0]] * 3)


def test_a_retry_stays_with_a_device_in_bad_health(project):
    project.write("node.yaml", "model: mi300x\ncount: 4\ndevices: {0: {health: {ecc_uncorrected: 3}}}\n")
    project.spec(shell("t", "true", expect={"health": {"ecc_uncorrected": 0}}, retries=1))
    assert project.run(*IN_TURN, sim="node.yaml").statuses == {"t": "failed"}


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_retry_never_moves_to_another_model(project, gpus):
    project.write("node.yaml", "model: mi300x\ncount: 4\ndevices: {0: {properties: {name: Other, arch: gfx90a}}}\n")
    project.spec(*good(1, retries=2, gpus=gpus))
    assert project.run(*IN_TURN, sim="node.yaml").statuses == {"t0": "failed"}


def test_without_the_cross_check_only_retries_move(project):
    project.spec(*good(5), shell("retried", not_on(0), retries=1))
    result = project.run(*IN_TURN, "--no-cross-check")
    assert (red(result), result.statuses["retried"]) == ([f"t{n}" for n in range(5)], "flaky")


def test_one_device_runs_each_case_once(project):
    project.spec(*(shell(f"t{n}", f"echo >> {project.path}/runs; false") for n in range(5)))
    assert len(red(project.run(sim="mi300x:1"))) == 5 == (project.path / "runs").read_text().count("\n")


@pytest.mark.parametrize("seed", range(3))
def test_bad_code_gets_no_card_blamed(project, seed):
    chance, tests = random.Random(seed), []
    for n in range(30):
        count = f"echo >> {project.path}/runs{n}; run=$(wc -l < {project.path}/runs{n})"
        draws = "".join(chance.choice("01") for _ in range(60))
        fate = [
            "false",
            "test $run != 1",
            "test $run = 1",
            f"test $(cat {project.path}/runs* | wc -l) -lt 20",
            f"test $(echo {draws} | cut -c$run) = 1",
        ]
        tests.append(shell(f"t{n}", f"{count}; {chance.choice(fate)}"))
    project.spec(*tests)
    result = project.run(*IN_TURN)
    assert "cross-checking" in result.stdout
    assert (result.code, result.report["summary"]["error"], result.report["summary"]["flaky"]) == (1, 0, 0)
    assert not any("tries" in case for case in result.report["cases"])


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("card_is_retired", [False, True])
def test_a_run_that_is_stopped_stays_red(project, stop, card_is_retired):
    began, journal = project.path / "began", project.path / "hitrun-out/journal.jsonl"
    when = f"grep -q 'device:[:]' {journal}" if card_is_retired else "true"
    project.spec(*(shell(f"t{n}", f"{not_on(0)}; if {when}; then touch {began}; sleep 60; fi") for n in range(3)))
    process = project.start_run(*IN_TURN)
    wait_until(began.exists)
    process.send_signal(stop)
    project.finish(process)
    merged = project.hitrun("merge", "hitrun-out", "--out", "all")
    assert (merged.code, red(merged)) == (1, ["t0", "t1", "t2", *[CARDS[0]] * card_is_retired])


def test_a_fixture_comes_up_once_and_outlasts_the_cross_check(project):
    up = project.path / "up"
    fixture = {"setup": f"mkdir {up}", "teardown": f"mv {up} {project.path}/down"}
    project.spec(
        *(shell(f"t{n}", f"{not_on(0)}; test -d {up}", fixtures="f") for n in range(3)), fixtures={"f": fixture}
    )
    assert red(project.run(*IN_TURN)) == [CARDS[0]]
    assert (up.exists(), list((project.path / "down").iterdir())) == (False, [])


def test_ranks_run_again_on_healthy_devices(project):
    need("mpirun")
    project.spec(shell("ranks", not_on(0), ranks=2, gpus=2), *good(3))
    result = project.run(*IN_TURN)
    assert red(result) == [CARDS[0]]
    assert (0 in result.cases["ranks"]["tries"][0]["held"], 0 in result.cases["ranks"]["held"]) == (True, False)


GTEST = """
#include <gtest/gtest.h>
#include <cstdlib>
static bool on_dead_card() { const char *mask = getenv("ROCR_VISIBLE_DEVICES"); return mask && *mask == '0'; }
struct Uses : testing::TestWithParam<int> {};
TEST_P(Uses, Card) { ASSERT_FALSE(on_dead_card()); ASSERT_NE(GetParam(), 6); }
INSTANTIATE_TEST_SUITE_P(All, Uses, testing::Range(0, 12));
int main(int count, char **words) {
  if (getenv("EARLY") && on_dead_card()) return 1;
  testing::InitGoogleTest(&count, words);
  return RUN_ALL_TESTS();
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sick")
    need("GoogleTest", Path("/usr/include/gtest/gtest.h").exists())
    command = ["c++", "-xc++", "-", "-o", folder / "uses", "-lgtest", "-pthread"]
    subprocess.run(command, input=GTEST, text=True, check=True)
    return str(folder / "uses")


@pytest.mark.parametrize("batch", [[], ["--batch"]])
@pytest.mark.parametrize("env", [{}, {"EARLY": "1"}])
def test_the_cases_of_a_program_that_may_even_fail_to_list_them(project, program, batch, env):
    project.spec({"name": "p", "run": program, "framework": "gtest", "env": env})
    result = project.run(*IN_TURN, *batch)
    assert (red(result), len(result.cases)) == (["p[case=All/Uses.Card/6]", CARDS[0]], 13)


def test_a_failed_listing_stays_red_unless_its_device_is_retired(project, program):
    project.spec({"name": "p", "run": program, "framework": "gtest", "env": {"EARLY": "1"}, "retries": 1})
    result = project.run(*IN_TURN, "--only", "a::p[case=All/Uses.Card/0]")
    assert result.statuses == {"p": "error", "p[case=All/Uses.Card/0]": "flaky"}


def ctest_folder(project, *words, **tests):
    """Each test is its script and its properties."""
    need("ctest")
    lines = []
    for name, (script, properties) in tests.items():
        lines.append(f"add_test({name} sh -c [=[echo {name} >> runs; {script}]=])")
        lines += [f"set_tests_properties({name} PROPERTIES {properties})"] * bool(properties)
    project.write("build/CTestTestfile.cmake", "\n".join(lines) + "\n")
    result = project.hitrun("--ctest", "build", "--gpus-per-test", "1", *project.on_simulator(), *IN_TURN, *words)
    return result, (project.path / "build/runs").read_text().split()


@pytest.mark.parametrize("groups", ["", " RESOURCE_GROUPS gpus:1"])
def test_a_ctest_clean_up_waits_for_the_tests_that_run_again(project, groups):
    users = {f"t{n}": (f"{not_on(0)}; test -d made", f"FIXTURES_REQUIRED f{groups}") for n in range(3)}
    up, down = ("mkdir made", "FIXTURES_SETUP f"), ("rmdir made", "FIXTURES_CLEANUP f")
    result, runs = ctest_folder(project, up=up, **users, down=down)
    assert red(result) == [CARDS[0]]
    assert (runs[0], runs[-1], runs.count("up"), runs.count("down")) == ("up", "down", 1, 1)


def test_a_ctest_test_that_another_follows_never_runs_twice(project):
    others = {f"t{n}": (not_on(0), "") for n in range(4)}
    result, runs = ctest_folder(project, first=(not_on(0), ""), second=(not_on(0), "DEPENDS first"), **others)
    assert red(result) == ["first", CARDS[0]]
    assert (runs.count("first"), runs.count("second") <= 2) == (1, True)


def test_a_dead_card_does_not_clear_will_fail_by_a_retry(project):
    result, _ = ctest_folder(project, "--retries", "3", wrong=(not_on(1), "WILL_FAIL 1"))
    assert (result.code, result.statuses) == (1, {"wrong": "failed"})


@pytest.mark.parametrize("retries", ["0", "3"])
def test_will_fail_is_no_witness_and_its_pass_on_a_retired_card_is_taken_back(project, retries):
    inverse = {"a_right": ("false", "WILL_FAIL 1"), "a_wrong": (not_on(0), "WILL_FAIL 1")}
    result, _ = ctest_folder(project, "--retries", retries, **inverse, **{f"t{n}": (not_on(0), "") for n in range(4)})
    assert red(result) == ["a_wrong", CARDS[0]]
    assert 0 not in result.cases["a_right"]["held"]


def test_the_repeats_of_ctest_tests_run_again_too(project):
    result, _ = ctest_folder(project, "--repeat", "3", **{f"t{n}": (not_on(0), "") for n in range(3)})
    assert (red(result), result.report["summary"]["passed"]) == ([CARDS[0]], 9)


def test_a_merge_has_one_error_for_each_host_with_that_address(project):
    project.spec(*good(12))
    for shard, host in enumerate(["n1", "n1", "n2"], 1):
        project.run(*IN_TURN, "--shard", f"{shard}/3", "--out", f"s{shard}", env={"SLURMD_NODENAME": host})
    merged = project.hitrun("merge", "s1", "s2", "s3", "--out", "all")
    assert red(merged) == [f"{CARDS[0]}[node=n1]", f"{CARDS[0]}[node=n2]"]
    assert red(project.hitrun("merge", "s1", "s2", "--out", "all")) == [CARDS[0], "shard 3/3"]


@pytest.mark.parametrize("flag", [[], ["--no-cross-check"]])
def test_a_part_of_ctest_s_run_retires_a_card_for_itself(project, program, flag):
    need("ctest")
    project.spec({"name": "p", "run": program, "framework": "gtest"})
    words = ["specs", *project.on_simulator(), *IN_TURN, *flag]
    assert project.hitrun("ctest", "--step", "discover", "--script", "CTestTestfile.cmake", *words).code == 0
    assert project.tool("ctest").returncode != 0
    summary = json.loads((project.path / "hitrun-out/results.json").read_text())["summary"]
    assert (summary["failed"], summary["error"]) == ((12, 0) if flag else (1, 1))
