"""A metric against its earlier runs."""

import pytest

from cmake_tools import configure, ctest
from harness import shell
from history_tools import BANDWIDTH, add_runs, measured, night, steer, steered


def prepare(project, values, **keys):
    """A test with `within`, that has passed with each of these values."""
    steer(project, t="echo bw 1")
    project.spec(steered(project, "t", expect={"metrics": {"bw": BANDWIDTH}}))
    add_runs(project, project.run(), [{"t": measured(value)} for value in values])
    project.spec(steered(project, "t", expect={"metrics": {"bw": BANDWIDTH | {"within": "10%"}}}, **keys))


def measure(project, said, *words):
    return night(project, *words, scripts={"t": f"printf 'bw %s\\n' {said}"})


def test_it_holds_from_the_second_run_on(project):
    prepare(project, [1000])
    (project.path / "h.db").unlink()
    first = measure(project, 1000)
    assert (first.code, "the history has no earlier pass of this case" in first.stdout) == (0, True)
    second = measure(project, 10)
    assert (second.code, "warnings" in second.cases["t"]) == (1, False)
    assert "expected within 10% of 1000 GB/s, the value of its only earlier pass, actual 10 GB/s" in second.stdout


@pytest.mark.parametrize(
    ("said", "status", "recorded"),
    [("900", "passed", 900), ("1100", "passed", 1100), ("899", "failed", 899), ("1101 1000", "failed", 1101)],
)
def test_every_match_must_be_near_the_median_of_the_last_twenty(project, said, status, recorded):
    prepare(project, [5] * 30 + [1000] * 18 + [1, 9000])
    case = measure(project, said).cases["t"]
    assert (case["status"], case["metrics"]["bw"]["value"]) == (status, recorded)


@pytest.mark.slow
def test_neither_red_runs_nor_pruning_turn_it_green_but_a_reset_does(project):
    prepare(project, [1000] * 5)
    assert [measure(project, 800).code for _ in range(7)] == [1] * 7
    project.hitrun("history", "h.db", "--keep", 1)
    assert measure(project, 800).code == 1
    assert project.hitrun("history", "h.db", "--reset-metrics").code == 2
    assert project.hitrun("history", "h.db", "--reset-metrics", "-k", "typo").code == 2
    assert project.hitrun("history", "h.db", "--reset-metrics", "-k", "a::t").stdout == "hitrun: reset 1 metric\n"
    assert [measure(project, value).code for value in (800,) * 5 + (1000,)] == [0] * 5 + [1]


def test_without_a_usable_history_it_is_never_green(project):
    prepare(project, [1000] * 5, xfail="slow")
    refused = project.run()
    assert (refused.code, refused.report) == (2, None)
    assert "specs/a.yaml:15:17: `within` needs --history FILE" in refused.stderr
    assert project.hitrun("check", "specs").code == 0
    project.write("h.db", "not a database, " * 10)
    result = measure(project, 1000)
    assert (result.code, result.statuses) == (1, {"t": "error"})
    assert "h.db is damaged" in result.cases["t"]["message"]


@pytest.mark.parametrize("value", [10, "-5%", "ten%", "%", "nan%"])
def test_it_must_be_a_percentage(project, value):
    project.spec(shell("t", "true", expect={"metrics": {"bw": BANDWIDTH | {"within": value}}}))
    result = project.hitrun("check", "specs")
    assert (result.code, "a percentage, such as 10%" in result.stderr) == (2, True)


def test_it_holds_for_retries_repeats_shards_and_the_rerun_line(project):
    prepare(project, [1000] * 5, retries=1)
    result = measure(project, 800, "--repeat", 2, "--shard", "1/1")
    assert [(case["status"], len(case["tries"])) for case in result.cases.values()] == [("failed", 1)] * 2
    again = project.tool("sh", "-c", result.cases["t[repeat=1]"]["rerun"])
    assert (again.returncode, "within 10% of 1000" in again.stdout) == (1, True)


@pytest.mark.parametrize("gpus", [0, 1])
def test_it_fails_its_own_ctest_test(project, gpus):
    prepare(project, [1000] * 5, gpus=gpus)
    configure(project, "--history", "h.db")
    steer(project, t="echo bw 800")
    assert ctest(project) == (8, {"a::t": "Failed"})
    steer(project, t="echo bw 990")
    assert ctest(project) == (0, {"a::t": "Passed"})


def test_a_run_remarks_on_a_drift_and_stays_green(project):
    prepare(project, range(990, 800, -10))
    project.spec(steered(project, "t", expect={"metrics": {"bw": BANDWIDTH}}))
    result = measure(project, 800, "-q")
    assert (result.code, "drifting: a::t: bw sank from 970 to 820 GB/s over 20 runs" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("said", "bounds", "recorded"), [("7 0", {"max": 0}, 7), ("9 1 9", {"min": 5}, 1), ("x 0", {"max": 0}, None)]
)
def test_a_metric_records_the_value_that_failed_it(project, said, bounds, recorded):
    project.spec(shell("t", f"printf 'bw %s\\n' {said}", expect={"metrics": {"bw": BANDWIDTH | bounds}}))
    case = project.run().cases["t"]
    assert (case["status"], case.get("metrics", {}).get("bw", {}).get("value")) == ("failed", recorded)


def test_pruning_keeps_the_passes_of_a_case_that_now_dies_before_it_prints(project):
    prepare(project, [1000] * 5)
    assert [night(project, scripts={"t": "false"}).code for _ in range(2)] == [1, 1]
    project.hitrun("history", "h.db", "--keep", 1)
    assert measure(project, 100).statuses == {"t": "failed"}


def test_a_folder_that_cannot_be_entered_is_not_an_empty_history(project):
    prepare(project, [1000] * 5)
    (project.path / "loop").symlink_to("loop")  # Modes would not stop root.
    assert project.run("--history", "loop/h.db").statuses == {"t": "error"}


def test_every_report_says_when_it_was_not_checked(project):
    prepare(project, [1000])
    (project.path / "h.db").unlink()
    summary = project.write("summary.md", "")
    result = night(
        project, scripts={"t": "echo bw 10"}, env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    )
    assert (result.code, "::warning title=No earlier pass" in result.stdout) == (0, True)
    assert summary.read_text().lstrip().startswith("<h3>\N{WARNING SIGN}")
    assert "UNCHECKED" in (result.out / "report.html").read_text()
