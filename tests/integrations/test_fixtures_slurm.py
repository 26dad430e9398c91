"""The fixtures of specs on a real Slurm, which these tests start themselves."""

import pytest

from fixture_tools import Diary, sh
from harness import shell
from slurm_cluster import cluster

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def slurm_variables():
    with cluster() as variables:
        yield variables


def test_each_job_has_its_own_and_a_failed_teardown_fails_the_run(project, slurm_variables):
    diary = Diary(project.path)
    test = shell("t", "ls {{ fixtures.f }}/made", fixtures="f", matrix={"n": [1, 2]})
    project.spec(test, fixtures={"f": diary.fixture(teardown=sh(f"{diary.note('teardown')}; false"))})
    result = project.run("--slurm", "2", "--gpus", "2", env=slurm_variables)
    expected = {"t[n=1]": "passed", "t[n=2]": "passed", "fixture a::f (teardown)": "error"}
    assert (result.code, result.statuses) == (1, expected), result
    assert result.cases["t[n=1]"]["stdout"] != result.cases["t[n=2]"]["stdout"]
    assert sorted(diary.take()) == sorted(["setup", "service", "teardown"] * 2)


def test_a_cancelled_job_tears_down(project, slurm_variables):
    diary = Diary(project.path)
    # Slurm may signal the test before hitrun, which would then begin the teardown in time for Slurm to signal that.
    test = shell("t", f"trap '' TERM; {diary.note('test')}; sleep 300", fixtures="f")
    project.spec(test, fixtures={"f": diary.fixture(teardown=sh(f"sleep 0.3; {diary.note('teardown')}"))})
    process = project.start_run("--slurm", "1", "--gpus", "2", env=slurm_variables)
    diary.wait_for("test")
    process.terminate()
    result = project.finish(process)
    assert (result.code, result.statuses) == (143, {"t": "error"}), result
    assert diary.take() == ["setup", "service", "test", "teardown"]
