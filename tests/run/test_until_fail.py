"""`--until-fail`."""

import pytest

from ctest_folders import run_on_host, script, write_folder
from framework_programs import built
from harness import shell
from made_up_runs import Run
from planning import plan_of


def fails_third_time(run, name, _held):
    return "failed" if name == "racy" and run.runs[name] == 3 else "passed"


@pytest.mark.parametrize("slots", [1, 2])
def test_a_case_stops_at_its_first_failure_and_the_others_go_on(tmp_path, slots):
    def outcome(run, name, _held):
        return "failed" if name == "racy" and run.runs[name] >= 3 else "passed"

    tests = [shell(name, "true", fixtures=["data"]) for name in ("racy", "sound")]
    fixtures = {"data": {"setup": "true", "teardown": "true"}}
    run = Run(
        plan_of(tmp_path, tests, 4, repeat=6, slots=slots, fixtures=fixtures), outcome, slots=slots, until_fail=True
    )
    assert run.red == ["racy[repeat=3]"]
    assert [each for each in run.results if "racy" in each] == [f"a::racy[repeat={n}]" for n in (1, 2, 3)]
    assert (run.runs["sound"], run.fixture_steps) == (6, ["a::data", "a::data"])


def test_a_repeat_that_passes_on_a_retry_stops_nothing(tmp_path):
    run = Run(plan_of(tmp_path, [shell("racy", "true", retries=1)], 4, repeat=4), fails_third_time, until_fail=True)
    assert [result.status for result in run.results.values()] == ["passed", "passed", "flaky", "passed"]


def test_repeats_that_were_not_needed_are_in_no_report_and_hold_nothing_up(project):
    racy = script("racy", "echo >> count; [ $(wc -l < count) != 2 ]", FIXTURES_REQUIRED="f")
    write_folder(project, racy, script("down", "true", FIXTURES_CLEANUP="f"))
    result = run_on_host(project, "--repeat", "2000", "--until-fail")
    assert result.statuses == {"racy[repeat=1]": "passed", "racy[repeat=2]": "failed", "down": "passed"}
    assert (result.code, len(list(result.junit.iter("testcase")))) == (1, 3)
    assert "--until-fail" in result.cases["racy[repeat=2]"]["rerun"]
    assert project.hitrun("merge", "hitrun-out").statuses == result.statuses
    assert "--until-fail needs --repeat" in run_on_host(project, "--until-fail").stderr


@pytest.mark.parametrize("seed", range(20))
def test_a_dead_card_leaves_no_repeat_waiting_and_the_run_red(tmp_path, seed):
    def outcome(_run, _name, held):
        return "failed" if held == (1,) else "passed"

    tests = [shell(f"t{n}", "true", fixtures=["data"] * (n % 2)) for n in range(12)]
    plan = plan_of(tmp_path, tests, 4, repeat=4, fixtures={"data": {"setup": "true", "teardown": "true"}})
    run = Run(plan, outcome, seed=seed, until_fail=True)
    assert run.red
    assert run.fixture_steps == ["a::data", "a::data"]
    for test in tests:
        numbers = [n for n in range(1, 5) if f"a::{test['name']}[repeat={n}]" in run.results]
        has_failed = any(name == test["name"] and status == "failed" for name, _, status in run.log)
        assert numbers == list(range(1, len(numbers) + 1))
        assert len(numbers) == 4 or has_failed


def test_it_works_in_batches(project, shared_builds):
    project.spec({"name": "unit", "run": [built("gtest", shared_builds)], "framework": "gtest", "gpus": 0})
    result = project.hitrun("specs", "--fast", "-k", r"A\.(Passes|Fails)\]", "--repeat", "3", "--until-fail")
    passes = {f"unit[case=A.Passes][repeat={n}]": "passed" for n in (1, 2, 3)}
    assert result.statuses == passes | {"unit[case=A.Fails][repeat=1]": "failed"}
