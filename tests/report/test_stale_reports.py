"""A command that ends with no verdict must not leave the last run's green for CI to publish."""

import shutil

import pytest

from harness import limited, shell

REPORTS = {"junit.xml", "report.html", "results.json"}


def reports_in(folder):
    return REPORTS & {path.name for path in folder.iterdir()}


@pytest.fixture
def green(project):
    project.spec(shell("t", "true"))
    result = project.run()
    assert (result.code, reports_in(result.out)) == (0, REPORTS)
    return result.out


@pytest.mark.parametrize("most", [7, 10, 14])
def test_with_too_few_descriptors(project, green, most):
    assert (project.run(**limited("-n", most)).code, reports_in(green)) == (3, set())


def test_with_green_results_that_cannot_be_recorded(project, green):
    shutil.rmtree(green / ".hitrun")
    assert (project.run(**limited("-f", 0)).code, reports_in(green)) == (3, set())


def test_with_a_junit_path_that_is_a_folder(project, green):
    (project.path / "a-folder").mkdir()
    assert (project.run("--junit", "a-folder").code, reports_in(green)) == (2, set())


@pytest.mark.parametrize("name", ["results.json", "report.html", "journal.jsonl"])
def test_with_a_junit_path_that_is_another_of_its_files(project, green, name):
    result = project.run("--junit", f"hitrun-out/{name}")
    assert (result.code, reports_in(green)) == (2, set())
    assert "another of hitrun's files" in result.stderr


def test_a_merge_does_not_replace_one_of_its_inputs(project):
    project.spec(shell("t", "true", gpus=0), shell("u", "true", gpus=0))
    first, _ = (project.hitrun("specs", "--shard", f"{index}/2", "--out", f"m{index}") for index in (1, 2))
    refused = project.hitrun("merge", "m1", "m2", "--out", "./m1/")
    assert (refused.code, refused.report) == (2, first.report)


def test_a_merge_says_that_a_refused_command_removed_the_reports(project):
    project.spec(shell("t", "true", gpus=0))
    assert [project.hitrun("specs", *words).code for words in ([], ["--btach"])] == [0, 2]
    merged = project.hitrun("merge", "hitrun-out")
    assert (merged.code, "a later command removed the run's reports" in merged.stdout) == (1, True)
