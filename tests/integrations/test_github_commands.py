"""Nothing that hitrun passes on is a workflow command."""

import json
import os
import pty

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmake_tools import configure
from github_runner import NAMES, WHITE_SPACE, commands_in, enter_step
from harness import read_pids, shell, wait_until
from hitrun.integrations.github_commands import Annotation, Place
from hitrun.report.terminal import defused

OLD = "##[add-mask]forged"
FORGED = f"x\n::add-mask::forged\r \u3000::add-mask::forged\n:\x1b[0m:add-mask::forged\n#\x1b[0m#[add-mask]forged {OLD}"
PIECES = [*NAMES[:2], *":#[]%,=\\\r\n\ufeff é\U0001f600", "::", "##[", "::error::", "##[error]", "%0A", "%25"]
texts = st.lists(st.sampled_from(PIECES) | st.sampled_from(WHITE_SPACE[:3] + WHITE_SPACE[4:5] + WHITE_SPACE[-3:]))
texts = texts.map("".join)


@pytest.fixture(autouse=True)
def summary(project):
    return enter_step(project)


def forged_in(output):
    assert "forged" in output
    return [each for each in commands_in(output) if each.name not in ("error", "warning", "notice")]


def test_the_model_obeys_each_form():
    assert len(forged_in(FORGED)) == 3


@settings(max_examples=1000)
@given(texts)
@pytest.mark.slow
def test_defusing_leaves_no_command_and_only_adds_backslashes(text):
    assert commands_in(defused(text)) == []
    assert defused(text).replace("\\", "") == text.replace("\\", "")


@settings(max_examples=500)
@given(texts.map(lambda text: text.replace("\v", "").replace("\x85", "").replace("\r", "\r\n")))
def test_an_annotation_is_read_as_it_was_meant_or_not_at_all(text):
    title = f"<{text[:100]}>"
    line = Annotation("error", title, text, Place(title, 7)).command()
    assert commands_in(line) == [
        ("error", {"file": defused(title), "line": "7", "title": defused(title)}, defused(text))
    ]
    assert commands_in(f"12: {line}") == []


def test_a_long_message_is_cut_between_characters():
    (command,) = commands_in(Annotation("error", "t" * 999, "\U0001f600" * 9999).command())
    assert (len(command.title), command.data) == (255, "\U0001f600" * 2046 + "...")


def hostile(project):
    project.write("specs/said", FORGED.encode())
    project.write("specs/bad.cpp", f'#error "{OLD}"\n')
    project.spec(
        {"name": f"prints {OLD}", "run": "cat", "stdin": "said", "expect": {"stdout": "absent"}},
        shell("argument", f"exit 1\n::add-mask::forged\n{OLD}"),
        shell("skips", "true", skip=f"x\n::add-mask::forged\r::add-mask::forged {OLD}"),
        {"name": "unbuilt", "run": "bad"},
        build={"bad": {"sources": ["bad.cpp"], "host_only": True}},
    )


@pytest.mark.parametrize("words", ["run", "run -v", "run -q", "run --part -v", "list", "list --cases", "build"])
def test_no_command_passes_one_on(project, words):
    hostile(project)
    result = project.hitrun(*words.split(), "specs", *project.on_simulator())
    assert result.code in (0, 1), result
    assert forged_in(result.text) == []
    assert bool(commands_in(result.text)) == (words in ("run", "run -v", "run -q"))


def test_reports_keep_the_text_and_a_merge_is_as_safe(project):
    hostile(project)
    assert project.run().cases[f"prints {OLD}"]["stdout"].startswith("x\n::add-mask::forged")
    assert forged_in(project.hitrun("merge", "hitrun-out", "--out", "merged").text) == []


def test_faults_and_refusals_pass_none_on(project):
    project.spec(shell("t", "true") | {f"x\n::add-mask::forged {OLD}": 1})
    for words in (["check", "specs"], ["specs"], [f"./x\n::add-mask::forged {OLD}"]):
        result = project.hitrun(*words)
        assert (result.code, forged_in(result.stderr), result.stdout) == (2, [], "")


def test_the_history_passes_none_on(project):
    project.spec(shell(OLD, "false"))
    project.run("--history", "history.db")
    for words in ([], ["--json"]):
        assert forged_in(project.hitrun("history", "history.db", *words).stdout) == []
    assert forged_in(project.hitrun("history", "history.db", "--json", "--add", f"absent {OLD}").stderr) == []


def test_json_means_the_same(project):
    hostile(project)
    words = ["list", "specs", "--json", *project.on_simulator()]
    listed, plain = project.hitrun(*words).stdout, project.hitrun(*words, env={"GITHUB_ACTIONS": None}).stdout
    assert (forged_in(listed), len(forged_in(plain))) == ([], 3)
    assert json.loads(listed) == json.loads(plain)


def test_a_killed_run_has_given_no_command_that_lasts(project):
    pids = project.path / "pids"
    project.spec(shell(OLD, "false"), shell("waits", f"echo $$ > {pids}; while test -e {pids}; do sleep 0.1; done"))
    with open(project.path / "log", "w") as log:
        process = project.start_run("-v", stdout=log, stderr=log)
    read_pids(pids)
    wait_until(lambda: "FAIL" in (project.path / "log").read_text())
    process.kill()
    process.wait()
    pids.unlink()
    assert commands_in((project.path / "log").read_text() + "::warning::mine") == [("warning", {}, "mine")]


def test_a_terminal_gets_plain_lines(project):
    project.spec(shell(OLD, "false"))
    ours, theirs = pty.openpty()
    assert project.run("-q", stdout=theirs, env={"TERM": "xterm"}).code == 1
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert (forged_in(shown), "\x1b" in shown) == ([], False)


@pytest.mark.parametrize("option", ["--output-on-failure", "-V"])
def test_under_ctest_only_the_report_writes_a_summary(project, summary, option):
    project.write("specs/said", FORGED.encode())
    project.spec(
        {"name": "t", "run": "cat", "stdin": "said", "expect": {"stdout": f"absent {OLD}"}}, shell("u", "true")
    )
    configure(project)
    done = project.tool("sh", "-c", f"cd b && ctest {option}")
    assert forged_in(done.stdout + done.stderr) == []
    assert summary.read_text().count("<h3>") == 1
    assert "1 passed, 1 failed" in summary.read_text()
    first, *_ = commands_in(project.hitrun("merge", "b/hitrun-out", "--out", "merged").stdout)
    assert (first.title, first.place) == ("a::t", "specs/a.yaml:3")
