"""hitrun replaces and removes only files that it wrote."""

import pytest

from harness import shell


@pytest.fixture
def suite(project):
    project.spec(shell("t", "echo said; false", gpus=0))
    project.spec(shell("u", "true", gpus=0), name="b")
    return project


@pytest.mark.parametrize("option", ["--junit", "--history"])
@pytest.mark.parametrize("rest", [["specs/b.yaml"], []])
def test_a_spec_that_an_option_takes_for_its_file_stays(suite, option, rest):
    before = (suite.path / "specs/a.yaml").read_bytes()
    assert suite.hitrun(option, "specs/a.yaml", *rest).code == 2
    assert (suite.path / "specs/a.yaml").read_bytes() == before


@pytest.mark.parametrize("name", ["results.json", "report.html", "junit.xml", "journal.jsonl"])
def test_a_user_s_file_in_the_output_folder_stays(suite, name):
    assert suite.hitrun("specs", "--out", "first").code == 1
    path = suite.write(f"mine/{name}", '{"run": 7}\n')
    for words in (["specs", "--no-such-option"], ["specs"], ["merge", "first"]):
        result = suite.hitrun(*words, "--out", "mine")
        assert (result.code, path.read_text()) == (2, '{"run": 7}\n'), result
    assert f"mine/{name} is not a file that hitrun wrote" in result.stderr


def test_an_empty_file_and_an_earlier_report_are_replaced_and_a_link_is_not(suite):
    path = suite.write("report.xml", "")
    for spec, failures in (("a", 1), ("b", 0)):
        assert suite.hitrun(f"specs/{spec}.yaml", "--junit", path).code == failures
        assert f'failures="{failures}"' in path.read_text()
    (link := suite.path / "link.xml").symlink_to(path)
    assert (suite.hitrun("specs", "--junit", link).code, link.is_symlink()) == (2, True)


def test_only_its_own_logs_go(suite):
    mine = suite.write("logs/train-1767225600.log", "loss 0.1")
    assert (suite.path / suite.hitrun("specs", "--out", ".").cases["t"]["log"]).exists()
    assert suite.hitrun("specs/b.yaml", "--out", ".").code == 0
    assert list(mine.parent.iterdir()) == [mine]


def test_an_output_folder_hides_no_spec(suite):
    suite.spec(shell("v", "true", gpus=0), name="sub/c")
    for _ in range(2):
        assert set(suite.hitrun("specs", "--out", "specs/sub").cases) == {"t", "u", "v"}


def test_capture_replaces_only_a_capture(suite):
    def capture(path):
        return suite.hitrun("devices", "--sim", "mi300x", "--capture", path).code

    before = (suite.path / "specs/a.yaml").read_bytes()
    assert [capture(path) for path in ("node.yaml", "node.yaml", "specs/a.yaml")] == [0, 0, 2]
    assert (suite.path / "specs/a.yaml").read_bytes() == before
