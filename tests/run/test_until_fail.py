"""`--until-fail`."""

import pytest

from ctest_folders import run_on_host, script, write_folder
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
    assert "--until-fail" not in result.cases["racy[repeat=2]"]["rerun"]
    assert project.hitrun("merge", "hitrun-out").statuses == result.statuses
    assert "--until-fail needs --repeat" in run_on_host(project, "--until-fail").stderr
