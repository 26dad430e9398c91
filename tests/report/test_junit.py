"""The JUnit file: its size, and what GitLab reads, which is the text of a case's elements and no attribute."""

from xml.etree import ElementTree

import pytest

from harness import shell
from hitrun.model.results import CaseResult, RunInfo
from hitrun.report import junit
from hitrun.store.journal import Journal


def shown(result):
    return {case.get("name"): case[0].text for case in result.junit.iter("testcase") if len(case)}


def test_a_case_says_why_and_where_in_its_text(project):
    project.spec(
        shell("fails", "echo start; echo mismatch at 7; echo end; false"),
        shell("skips", "true", skip="needs <two> GPUs"),
        shell("xfails", "false", xfail="a known bug"),
    )
    texts = shown(project.run())
    assert all(words in texts["fails"] for words in ("mismatch at 7", "spec: specs/a.yaml:3", "rerun: hitrun"))
    assert texts["skips"] == "needs <two> GPUs\nspec: specs/a.yaml:11"
    assert "a known bug" in texts["xfails"]


def test_a_case_says_what_has_changed(project):
    project.spec(shell("old", "false"), shell("new", "true"), shell("skips", "true"))
    project.run("--history", "history.db")
    project.spec(shell("old", "false"), shell("new", "false"), shell("skips", "true", skip="no time"))
    changes = [text.splitlines()[1] for text in shown(project.run("--history", "history.db")).values()]
    assert changes == ["history: known failure", "history: new failure", "history: newly skipped"]


def test_output_attaches_no_file_and_names_stay(project):
    name = "[[ATTACHMENT|name]]"
    said = r"printf '[[ATTACHMENT|specs/a.yaml]]\n[[ATTACH\033[0mMENT|specs/a.yaml]]\n'"
    project.spec(shell(name, f"{said}; {said} >&2; false", retries=1))
    (case,) = project.run().junit.iter("testcase")
    assert "[[ATTACHMENT|" not in "".join(case.itertext())
    assert case.findtext("system-err") == "[[ATTACHMENT\\|specs/a.yaml]]\n" * 2
    assert (case.get("name"), case.get("classname")) == (name, "sim-amd.a")


@pytest.mark.parametrize("limit", [80_000, 300_000])
@pytest.mark.parametrize("filler", ["x", '"\n\t', "<é&\0"])
def test_long_messages_keep_to_the_limit_and_every_verdict_stays(tmp_path, monkeypatch, limit, filler):
    monkeypatch.setattr(junit, "SIZE_LIMIT", limit)
    long = {"message": filler * 600, "stdout": filler * 600}
    tries = (CaseResult("a::t", "t", "a", "failed", 0.0, **long),)
    statuses = ["failed", "error", "skipped", "flaky"] * 60
    with Journal.create(tmp_path) as journal:
        report = journal.report(RunInfo("amd"))
        report.extend(
            CaseResult(f"a::{n}", str(n), "a", status, 0.0, tries=tries if status == "flaky" else (), **long)
            for n, status in enumerate(statuses)
        )
        document = b"".join(junit.document(report, ""))
    assert limit / 2 < len(document) <= limit
    verdicts = [
        child.tag for case in ElementTree.fromstring(document).iter("testcase") for child in case.findall("*[@type]")
    ]
    assert verdicts == ["failure", "error", "skipped", "flakyFailure"] * 60


def test_a_failure_with_no_room_for_words_is_still_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(junit, "SIZE_LIMIT", 0)
    with Journal.create(tmp_path) as journal:
        report = journal.report(RunInfo("amd"))
        report.extend([CaseResult("a::t", "t", "a", "failed", 0.0, message="why")])
        root = ElementTree.fromstring(b"".join(junit.document(report, "")))
    assert root.find("testsuite/testcase/failure").get("message") == "failed"


def test_a_vanished_case_is_skipped_under_its_earlier_name(tmp_path):
    with Journal.create(tmp_path) as journal:
        report = journal.report(RunInfo("amd", vanished=["a::gone", "b/c::Suite::x"]))
        report.extend([CaseResult("a::t", "t", "a", "passed", 0.0)])
        root = ElementTree.fromstring(b"".join(junit.document(report, "")))
    skips = [(case.get("classname"), case.get("name")) for case in root.findall("*/testcase[skipped]")]
    assert skips == [("amd.a", "gone"), ("amd.b.c", "Suite::x")]
    assert [(suite.get("tests"), suite.get("skipped")) for suite in root] == [("2", "1"), ("1", "1")]
    assert (root.get("tests"), report.exit_code) == ("3", 0)
