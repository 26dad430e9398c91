"""Annotations and the step summary."""

import json
import re
from html.parser import HTMLParser

import pytest
from test_slurm_output import stand_ins

from framework_programs import built, framework_of
from github_runner import commands_in, enter_step, errors_of
from harness import DATA, ROOT, shell

GREEN, AMBER, RED = "\u2705", "\u26a0", "\u274c"
MIB = 1024 * 1024
HISTORY = ("--history", "history.db")


@pytest.fixture(autouse=True)
def summary(project):
    return enter_step(project)


def failing(count):
    """Each has a cause of its own."""
    words = [first + second for first in "abcdefghij" for second in "klmnopqrst"][:count]
    return [shell(word, f"echo error {word}; false") for word in words]


def heading(summary):
    return re.findall("<h3>(.*?)</h3>", summary.read_text())[-1]


@pytest.mark.parametrize("options", [[], ["-q"]])
def test_a_failure_is_shown_at_its_spec_and_the_verdict_stays_last(project, summary, options):
    project.write("specs/a,b.yaml", "tests:\n- {name: good, run: 'true'}\n- {name: '100%, bad', run: 'false'}\n")
    result = project.run(*options)
    error, notice = commands_in(result.text)
    assert (error.name, error.title, error.place) == ("error", "a,b::100%, bad", "specs/a,b.yaml:3")
    assert "rerun: hitrun" in error.data
    assert (notice.name, "SIMULATED" in notice.data) == ("notice", True)
    assert result.stdout.splitlines()[-1].startswith("hitrun: 1 passed, 1 failed")
    assert heading(summary) == f"{RED} hitrun: 1 passed, 1 failed; SIMULATED, no GPU was used"


def test_elsewhere_nothing_is_added(project, summary):
    project.spec(shell("##[t]", "false"))
    result = project.run(env={"GITHUB_ACTIONS": None})
    assert (commands_in(result.text), summary.read_text(), "a::##[t]" in result.stdout) == ([], "", True)


def test_paths_count_from_the_workspace(project):
    project.spec(shell("t", "false"))
    (project.path / "link").symlink_to(project.path.parent)
    (error,) = errors_of(project.run(env={"GITHUB_WORKSPACE": str(project.path / "link")}))
    assert error.place == f"{project.path.name}/specs/a.yaml:3"
    (error,) = errors_of(project.run(env={"GITHUB_WORKSPACE": str(project.path / "step")}))
    assert not error.place


def test_checks_and_compiler_errors_are_shown_at_their_source(project):
    project.write("specs/check.cpp", "#include <hitrun.h>\nint main() {\n  HITRUN_REQUIRE(1 == 2);\n}\n")
    project.write("specs/call.cpp", "#include <hitrun.h>\nint main() {\n\n  CHECK(hipSetDevice(99));\n}\n")
    project.write("specs/in a.h", "#warning first\nint x = absent;\n")
    project.write("specs/bad.cpp", '#include "in a.h"\n')
    names = ("check", "call", "bad")
    builds = {name: {"sources": [f"{name}.cpp"], "host_only": True} for name in names}
    project.spec(*({"name": name, "run": name} for name in names), build=builds)
    places = {each.title: each.place for each in errors_of(project.run())}
    assert places == {"a::check": "specs/check.cpp:3", "a::call": "specs/call.cpp:4", "a::bad": "specs/in a.h:2"}


@pytest.mark.parametrize("kind", ["gtest", "catch2-2"])
def test_a_frameworks_failure_is_shown_at_its_assertion(project, shared_builds, kind):
    program = built(kind, shared_builds)
    project.spec({"name": "unit", "run": program, "framework": framework_of(program), "timeout": 20})
    first, *_ = errors_of(project.run("-k", "(?i)fails", env={"GITHUB_WORKSPACE": str(DATA)}))
    path, line = first.place.split(":")
    assert re.search("EXPECT|ASSERT|CHECK|REQUIRE", (DATA / path).read_text().splitlines()[int(line) - 1])


@pytest.mark.parametrize("path", ["absent.cpp", str(ROOT / "README.md"), "hitrun-out/made.cpp"])
def test_a_file_that_github_cannot_show_gives_way_to_the_spec(project, path):
    project.spec(shell("t", f"touch {project.path}/hitrun-out/made.cpp; echo '{path}:9: Failure'; false"))
    assert [each.place for each in errors_of(project.run())] == ["specs/a.yaml:3"]


def test_each_cause_is_shown_before_any_is_repeated(project):
    project.spec(*(shell(f"same {n}", "false") for n in range(15)), *failing(2))
    errors = errors_of(project.run())
    assert [each.title for each in errors[:4]] == ["a::same 0", "a::ak", "a::al", "a::same 1"]
    assert (len({each.place for each in errors}), len(errors)) == (10, 10)
    assert "14 more with this cause" in errors[0].data


def test_new_failures_come_first_and_leave_room_for_lost_coverage(project, summary):
    known, new = shell("known", "exit 9"), failing(12)
    project.spec(known, shell("skips", "true"), shell("goes", "true"), *(shell(each["name"], "true") for each in new))
    project.run(*HISTORY)
    summary.write_text("")
    project.spec(shell("skips", "true", skip="no time"), known, *new)
    errors = errors_of(project.run(*HISTORY))
    assert [each.title.partition(":")[0] for each in errors] == ["New failure"] * 8 + ["Vanished", "Newly skipped"]
    assert (errors[8].data, errors[9].data, errors[9].place) == ("a::goes", "no time\na::skips", "specs/a.yaml:3")
    labels = re.findall("New failure|Vanished|Newly skipped|Known failure", summary.read_text())
    assert labels == ["New failure"] * 12 + ["Vanished", "Newly skipped", "Known failure"]


def test_only_a_whole_pass_is_green(project, summary):
    project.spec(shell("t", "true"), shell("goes", "true"))
    assert (errors_of(project.run(*HISTORY)), heading(summary)[0]) == ([], GREEN)
    project.spec(shell("t", "true"))
    assert (len(errors_of(project.run(*HISTORY))), heading(summary)[0]) == (1, AMBER)
    project.spec(shell("t", "true", skip="no time"))
    (error,) = errors_of(project.run())
    assert (error.title, heading(summary)[0], "no test ran" in heading(summary)) == ("No test ran", AMBER, True)
    (error,) = errors_of(project.run("--min-devices", "9"))
    assert ("9" in error.data, heading(summary)[0]) == (True, RED)


def test_a_flaky_case_is_a_warning_unless_it_fails_the_run(project, summary):
    project.spec(shell("t", f"rm {project.path}/mark || ! touch {project.path}/mark", retries=1))
    warning, _ = commands_in(project.run().text)
    assert (warning.name, warning.title, warning.place) == ("warning", "Flaky: a::t", "specs/a.yaml:3")
    assert [each.title for each in errors_of(project.run("--fail-on-flaky"))] == ["hitrun::flaky a::t"]
    assert heading(summary)[0] == RED


@pytest.mark.parametrize("command", ["run", "check", "list"])
def test_faults_are_shown_at_their_lines(project, summary, command):
    project.write("specs/a.yaml", "tests:\n" + "".join(f"- {{name: t{n}, run: x, nope: 1}}\n" for n in range(12)))
    result = project.hitrun(command, "specs", *(project.on_simulator() if command != "check" else ()))
    assert [each.place for each in errors_of(result)] == [f"specs/a.yaml:{line}" for line in range(2, 12)]
    assert (result.code, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1] == "hitrun: 12 mistakes in the input; nothing was run"
    assert (RED in summary.read_text()) == (command == "run")


def test_diagnose_has_a_summary(project, summary):
    result = project.hitrun("diagnose", *project.on_simulator("mi300x:1"), "--min-devices", "1")
    assert heading(summary).startswith(f"{RED if result.code else GREEN} hitrun: "), result


def test_slurms_jobs_leave_it_to_their_parent(project, summary):
    stand_ins(project, "7|1|COMPLETED|0:0|None")
    project.spec(shell("t", "false"))
    assert [each.place for each in errors_of(project.run("--slurm", "1"))] == ["specs/a.yaml:3"]
    assert summary.read_text().count("<h3>") == 1


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.open, self.prose, self.code = set(), [], "", ""
        self.feed(markup)

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)
        self.open += [tag] if tag != "br" else []

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if {"code", "pre"} & set(self.open):
            self.code += data
        else:
            self.prose += data


def test_a_users_text_stays_text_in_the_summary(project, summary):
    words = "</pre></code><img src=x> @someone [a](b) ``` | &amp;"
    lines = f"{words}\n\n# {words}\r\r{words}"
    project.spec(shell(words, f"echo '{lines}'; false"), shell("skips", "true", skip=lines))
    project.run()
    page = Page(summary.read_text())
    assert page.tags <= {"h3", "h4", "p", "br", "b", "code", "pre", "details", "summary"}
    assert (words in page.code, "someone" in page.prose, page.open) == (True, False, [])
    # Markdown leaves a line alone that starts with one of these.
    assert all(re.match("<h3>|<h4>|<details|$", line) for line in summary.read_text().splitlines())


@pytest.mark.parametrize("taken", [0, MIB - 50_000, MIB - 100])
def test_the_summary_stays_within_the_limit_with_what_others_wrote(project, summary, taken):
    project.spec(*failing(1))
    report = project.run().report
    report["run"]["vanished"] = ["a::gone"]
    loud = {"stdout": ("&" * 400 + "\n") * 20, "change": "new_failure"}
    names = [each["name"] for each in failing(100)]
    report["cases"] = [report["cases"][0] | loud | {"id": f"a::{n}", "name": n, "message": n} for n in names]
    project.write("big/results.json", json.dumps(report))
    summary.write_text("x" * taken)
    result = project.hitrun("merge", "big", "--out", "merged")
    assert (result.code, summary.stat().st_size <= MIB, len(errors_of(result))) == (1, True, 10)
    if taken == MIB - 100:
        assert (summary.stat().st_size, "limit of 1 MiB" in result.stdout) == (taken, True)
    else:
        assert ("100 failed" in heading(summary), "More is left out" in summary.read_text()) == (True, True)


@pytest.mark.parametrize("path", ["specs", "absent/summary", "/dev/full"])
def test_an_unwritable_summary_changes_no_verdict(project, path):
    project.spec(shell("t", "true"))
    project.env["GITHUB_STEP_SUMMARY"] = path
    result = project.run()
    assert (result.code, "nothing was added to the step summary" in result.stdout) == (0, True)
    assert project.run("--min-devices", "9").code == 3
