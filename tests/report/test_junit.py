"""What GitLab reads from the JUnit file: the text of a case's elements, and none of their attributes."""

from harness import shell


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
