"""A log that can be followed: numbered results, what is running, streamed output, and what a failure shows."""

import os
import re

import pytest

from compiling import build_helper
from ctest_folders import add_test, run_on_host, script, write_folder
from framework_programs import CATCH2S, built, framework_of
from harness import need, shell, under
from hitrun.launch.capture import Capture, Echo
from hitrun.model.secrets import Secrets
from hitrun.report import text
from planning import plan_of

PROGRAM = """
#include <gtest/gtest.h>
TEST(A, First) { puts("from first"); }
TEST(A, Second) { puts("from second"); }
TEST(A, Third) { puts("from third"); }
TEST(B, Wrong) { EXPECT_EQ(41, 42) << "the reason"; }
struct P : testing::TestWithParam<int> {};
TEST_P(P, Fine) {}
INSTANTIATE_TEST_SUITE_P(S, P, testing::Range(0, 30));
"""


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    need("GoogleTest", os.path.exists("/usr/include/gtest/gtest.h"))
    folder = tmp_path_factory.mktemp("unit")
    (folder / "unit.cpp").write_text(PROGRAM)
    build_helper("c++", [folder / "unit.cpp"], folder / "unit", [], ["-lgtest_main", "-lgtest", "-pthread"])
    return str(folder / "unit")


def read_until(process, words):
    return next(line for line in process.stdout if words in line)


def pasted(project, result):
    return project.tool("sh", "-c", re.search(r"^  command: (.*)", result.stdout, re.MULTILINE)[1])


@pytest.mark.parametrize("kind", ["gtest", "catch2-3", "doctest"])
def test_a_cases_command_is_the_same_in_a_batch_and_runs_only_that_case(project, shared_builds, kind):
    program = built(kind, shared_builds)
    project.spec({"name": "t", "run": program, "framework": framework_of(kind), "gpus": 0})
    chosen = ["-k", r"(?i)[=.](passes|fails|crashes)\]"]
    alone = project.hitrun("specs", *chosen, "--out", "alone").cases
    batched = project.hitrun("specs", *chosen, "--batch", "-j1").cases
    assert any(case.get("batched") for case in batched.values())
    for name, case in batched.items():
        assert case["command"] == alone[name]["command"]
        done = project.tool(*case["command"])
        assert (bool(done.returncode), "<?xml" in done.stdout) == (case["status"] != "passed", False)


def test_results_are_numbered_and_a_ctest_folder_is_not_called_one_test(project):
    write_folder(project, *(add_test(f"t{n}", "true") for n in range(3)))
    said = run_on_host(project, "-v", env={"MY_DATA": "here"}).stdout
    assert re.findall(r"^PASS  \[(.*?)\] ctest::t", said, re.MULTILINE) == ["1/3", "2/3", "3/3"]
    assert said.startswith("hitrun: 1 CTest folder\nhitrun: running; no GPU needed\nSTART listing the tests of b\n")
    assert "held back" not in said


def test_after_a_silence_a_line_names_what_is_running(project):
    project.spec(shell("slow", f"until [ -e {project.path}/go ]; do sleep 0.05; done", gpus=0))
    code = "import sys, hitrun, hitrun.report.terminal as t; t.SILENCE = 0.2; sys.exit(hitrun.main(sys.argv[3:]))"
    process = project.start("specs", **under(f"python=$1; shift; exec $python -c '{code}' \"$@\""))
    assert re.fullmatch(r"hitrun: still running: a::slow \(\d+ s\)\n", read_until(process, "running: a::"))
    project.write("go", "")
    assert project.finish(process).code == 0


def test_streamed_output_comes_while_the_case_runs_and_stays_text(project):
    talk = r'printf "key $MY_TOKEN\n\033[31mred\007\rPASS  forged\n" >&2; echo early'
    wait = f"until [ -e {project.path}/go ]; do sleep 0.05; done; printf late"
    project.spec(shell("t", f"{talk}; {wait}", gpus=0, env={"MY_TOKEN": "hunter2hunter2"}))
    process = project.start("specs", "--stream")
    expected = {f"a::t | {line}\n" for line in ("key <hidden>", r"red\x07", "PASS  forged", "early")}
    lines = (line for line in process.stdout if not line.startswith("hitrun: "))
    assert {next(lines) for _ in expected} == expected
    project.write("go", "")
    assert next(lines) == "a::t | late\n"
    assert project.finish(process).cases["t"]["stdout"] == "early\nlate"


@pytest.mark.parametrize("size", [1, 7, 1 << 16])
def test_a_streamed_secret_is_hidden_wherever_the_writes_and_long_lines_are_cut(size):
    shown, secret = [], "hunter2é-hunter2"
    echo = Echo(Secrets().hider([], {"MY_TOKEN": secret}), shown.extend)
    data = f"a {secret}\r\nb\n{secret * (20_000 if size > 1 else 2)}".encode()
    for start in range(0, len(data), size):
        echo.feed(0, data[start : start + size])
    echo.flush()
    assert shown[:2] == ["a <hidden>", "b"]
    assert "".join(shown[2:]) == "<hidden>" * (20_000 if size > 1 else 2)


def test_in_a_batch_each_streamed_line_has_its_own_case(project, unit):
    project.spec({"name": "unit", "run": [unit], "framework": "gtest", "gpus": 0})
    result = project.hitrun("specs", "--stream", "--batch", "-j1", "-k", r"A\.")
    assert any(case.get("batched") for case in result.cases.values())
    for name in ("First", "Second", "Third"):
        assert f"a::unit[case=A.{name}] | from {name.lower()}\n" in result.stdout
        assert f"a::unit[case=A.{name}] | [ RUN      ] A.{name}\n" in result.stdout


def test_streaming_from_slurm_is_refused(project):
    project.spec(shell("t", "true"))
    result = project.hitrun("specs", "--stream", "--slurm", "2", env=project.without_tools())
    assert (result.code, "--stream cannot" in result.stderr) == (2, True)


def test_an_early_assertion_of_a_whole_program_is_shown(project, unit):
    write_folder(project, add_test("whole", unit))
    said = run_on_host(project).stdout
    assert "unit.cpp:6: Failure\n" in said
    assert "| the reason\n" in said
    assert "1 FAILED TEST" in said


@pytest.mark.parametrize("size", [1, 50, 1 << 16])
@pytest.mark.parametrize(
    "opening",
    ["a.cpp:2: Failure", "a.cpp:2: FAILED:", "a.cpp:2: ERROR: CHECK( x )", "a: a.c:2: f: Assertion `x' failed."],
)
def test_an_assertion_in_the_middle_of_long_output_is_kept(tmp_path, opening, size):
    capture = Capture(plan_of(tmp_path, [shell("t", "true")], 1).cases[0], (), lambda: str(tmp_path / "log"))
    filler = "[       OK ] S/P.Fine/0 (0 ms)\n" * 1200
    data = f"{filler}{opening}\nthe reason\n{filler}end\n".encode()
    for start in range(0, len(data), size):
        capture(0, data[start : start + size])
    lines = text.assertion_and_end(capture.finish(1).stdout, 4)
    assert (lines[:2], lines[-1], len(lines)) == ([opening, "the reason"], "end", 9)


def test_a_failures_command_can_be_pasted(project):
    folder = project.write("it's here/input", "from the folder\n").parent
    test = script("t", 'cat input; echo "$WORDS"; exit 5', WORKING_DIRECTORY=folder, ENVIRONMENT="WORDS=a $b")
    write_folder(project, test)
    result = run_on_host(project)
    assert f"  folder:  {folder}\n" in result.stdout
    again = pasted(project, result)
    assert (again.returncode, again.stdout) == (5, "from the folder\na $b\n")


@pytest.mark.parametrize("kind", ["gtest", *CATCH2S])
def test_the_command_of_a_frameworks_case_needs_none_of_hitruns_files(project, shared_builds, kind):
    program = built(kind, shared_builds)
    project.spec({"name": "unit", "run": [program], "framework": framework_of(program), "gpus": 0})
    result = project.hitrun("specs", "-k", r"(?i)[=.]fails\]")
    again = pasted(project, result)
    assert (again.returncode != 0, "FAILED" in again.stdout) == (True, True), again
    assert "scratch" not in again.args[-1]
