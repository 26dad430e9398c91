"""Each `-k`, `--tag` and `--only` must match something in the suite."""

import pytest

from ctest_folders import add_test, run_on_host, write_folder
from harness import shell
from scripted_cases import scripted


def errors(result):
    return [name for name, status in result.statuses.items() if status == "error"]


@pytest.mark.parametrize("command", ["run", "list", "build"])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--tag", "smoke", "--tag", "multi-gpu"], "--tag multi-gpu matches no test or case; did you mean 'multigpu'?"),
        (["-k", "quick", "-k", "all_reduce", "--shard", "1/2"], "-k all_reduce matches no test or case"),
    ],
)
def test_a_slip_that_the_specs_show_is_refused(project, command, words, said):
    project.spec(shell("quick", "true", tags="smoke"), shell("allreduce", "false", tags="multigpu", each="device"))
    result = project.hitrun(command, "specs", *project.on_simulator(), *words)
    assert (result.code, said in result.stderr) == (2, True), result


def test_a_match_counts_although_another_option_leaves_it_out(project):
    project.spec(shell("t", "true", tags="x"))
    project.spec(shell("t", "false", tags=["y", "slow"], each="device"), name="b")
    assert project.run("--tag", "x", "--tag", "y", "--only", "a::t").code == 0
    assert project.run("-k", "a::t", "-k", "device=1", "--skip-tag", "slow").code == 0


@pytest.mark.parametrize("shard", [[], ["--shard", "1/3"], ["--shard", "3/3"]])
@pytest.mark.parametrize(
    ("flag", "good", "bad"),
    [
        ("-k", "S.a", "S.typo"),
        ("-k", "device=1", "device=9"),
        ("--tag", "quick", "qiuck"),
    ],
)
def test_a_slip_that_only_the_run_shows_is_an_error(project, shard, flag, good, bad):
    project.spec(scripted(project, "a b", cases=[{"match": "a$", "tags": "quick"}]), shell("e", "true", each="device"))
    assert project.run(flag, good, *shard).code == 0
    result = project.run(flag, good, flag, bad, *shard)
    assert (result.code, errors(result), result.junit.get("errors")) == (1, [f"{flag} {bad}"], "1")
    assert project.hitrun("list", "specs", "--cases", *project.on_simulator(), flag, good, flag, bad).code == 2


def test_a_shard_checks_the_ids_of_cases(project):
    project.spec(scripted(project, "a b"))
    words = ["--only", "a::t[case=S.a]", "--shard", "2/2"]
    assert project.run(*words).code == 0
    assert errors(project.run(*words, "--only", "a::t[case=S.z]")) == ["--only 'a::t[case=S.z]'"]


def test_a_pattern_that_only_a_broken_program_may_match_is_an_error(project):
    project.spec(scripted(project, "a"), {"name": "broken", "run": "./missing", "framework": "gtest"})
    assert errors(project.run("-k", "S.a", "-k", "S.z")) == ["-k S.z"]


def test_a_shard_of_a_selection_without_cases_is_refused(project):
    project.spec(scripted(project, "a b", cases=[{"match": "a$", "tags": "quick"}]))
    assert project.run("--tag", "quick", "-k", "S.b", "--shard", "1/2").code == 2


def test_a_skipped_program_does_not_fail_an_empty_shard(project):
    project.spec(shell("t", "true"), scripted(project, "a", name="greedy", gpus=9))
    assert project.run("--shard", "2/2").code == 0
    assert project.run("--shard", "2/2", "--only", "a::greedy").code == 77


def test_a_slip_gets_the_right_word(project):
    write_folder(project, add_test("A.Ok", "true"), add_test("long", "true", LABELS="slow"))
    assert "did you mean 'ctest::A.Ok'?" in run_on_host(project, "--only", "A.Ok").text
    assert "did you mean 'slow'?" in run_on_host(project, "--tag", "slwo").text
    assert "warning" not in run_on_host(project, "--skip-tag", "slow").text
    project.spec(shell("t", "true", tags="slow", gpus=0))
    assert "did you mean 'slow'?" in project.hitrun("specs", "--tag", "slwo").text
    for result in (run_on_host(project, "--skip-tag", "slwo"), project.hitrun("specs", "--skip-tag", "slwo")):
        assert result.code == 0
        assert "warning: --skip-tag slwo matches no test or case; did you mean 'slow'?" in result.text
