"""The tests that `gtest_discover_tests` and `catch_discover_tests` put in a folder."""

import os

import pytest

from ctest_folders import add_test, configure, ctest_verdicts, run_on_host, script, use_ctest, write_folder
from framework_programs import CATCH2S, GTESTS, built

pytestmark = pytest.mark.xdist_group("frameworks")

# The programs are built once for all tests, so a script takes the target's place. It keeps their banner out of lists.
TARGET = """add_executable(unit main.c)
add_custom_command(TARGET unit POST_BUILD COMMAND cp ${CMAKE_SOURCE_DIR}/script $<TARGET_FILE:unit>)
"""
SCRIPT = """#!/bin/sh
case "$*" in *--list-test*) {program} "$@" | sed /banner/d;; *) exec {program} "$@";; esac
"""


def discover(project, program, text):
    project.write("main.c", "int main(void) { return 0; }")
    project.write("script", SCRIPT.format(program=program))
    configure(project, TARGET + text, languages="C", build=True)


def stricter(project, pattern=".", mode=""):
    """The verdicts that are not CTest's. None of them is a pass, or hides a failure."""
    expected = ctest_verdicts(project, "-j", "2", "-R", pattern, env={"MODE": mode})
    statuses = run_on_host(project, "-k", pattern, env={"MODE": mode}).statuses
    assert statuses.keys() == expected.keys()
    different = {name: status for name, status in statuses.items() if status != expected[name]}
    assert all(expected[name] in ("passed", "skipped") and different[name] != "passed" for name in different)
    return different


@pytest.mark.parametrize(("version", "when"), [("system", "POST_BUILD"), ("current", "PRE_TEST")])
def test_googletest_is_stricter_only_where_a_case_failed_or_never_ran(project, shared_builds, version, when):
    use_ctest(project, version)
    options = f"DISCOVERY_MODE {when} NO_PRETTY_VALUES TEST_FILTER -Odd.*:Bytes* DISCOVERY_TIMEOUT 60"
    discover(project, built("gtest", shared_builds), f"include(GoogleTest)\ngtest_discover_tests(unit {options})")
    assert stricter(project) == {
        "A.HipSkip": "skipped",
        "Ends.Early": "failed",
        "Ends.AfterAPassingChild": "failed",
        "Ends.WithAHipSkipAfterAFailure": "failed",
    }
    assert stricter(project, "A.Fails|A.Passes|A.SkipsAfter", "zero") == {
        "A.Fails": "failed",
        "A.SkipsAfterAFailure": "failed",
    }
    assert stricter(project, "Suite.Good", "global-skip") == {"Suite.Good": "skipped"}
    for mode in ("global-exit", "zero global-tear-down", "zero colour suite-tear-down"):
        assert stricter(project, "Suite.Good", mode) == {"Suite.Good": "failed"}, mode


@pytest.mark.parametrize(("kind", "when"), [("catch2-2", ""), ("catch2-3", "POST_BUILD"), ("catch2-3", "PRE_TEST")])
def test_catch2_is_stricter_only_where_a_case_failed_or_never_ran(project, shared_builds, kind, when):
    program = built(kind, shared_builds)
    prefix = os.environ.get("CATCH2_V3_PREFIX", "/usr") if when else "/usr"
    options = "TEST_SPEC ~[odd]~[hang]~[twins]~[.]~[one]" + (f" DISCOVERY_MODE {when}" if when else "")
    discover(project, program, f"include({prefix}/lib/cmake/Catch2/Catch.cmake)\ncatch_discover_tests(unit {options})")
    assert stricter(project) == {
        **dict.fromkeys(["hip skip", "hip skip and leave"], "skipped"),
        **dict.fromkeys(["leaves early", "hip skip and leave after a failure"], "failed"),
        # They print the totals of a failed run, which cannot be told from their own.
        **dict.fromkeys(["talks of failure", "failing child"], "failed"),
    }
    assert stricter(project, "fails$|prints|may fail", "zero") == {"fails": "failed"}


def test_a_filter_that_takes_no_case_fails_and_an_expected_failure_passes(project, shared_builds):
    gtest, catch2 = built("gtest", shared_builds), built("catch2-2", shared_builds)
    write_folder(
        project,
        add_test("no gtest case", gtest, "--gtest_filter=Absent.*"),
        add_test("no catch2 case", catch2, "absent"),
        add_test("coloured", catch2, "fails", "--use-colour", "yes", ENVIRONMENT="MODE=zero"),
        add_test("will fail", gtest, "--gtest_filter=A.Fails", WILL_FAIL="ON"),
        add_test("wants failure", gtest, "--gtest_filter=A.Fails", PASS_REGULAR_EXPRESSION="FAILED"),
        add_test("wants another", gtest, "--gtest_filter=A.Fails:A.Passes", PASS_REGULAR_EXPRESSION="OK"),
    )
    assert stricter(project) == dict.fromkeys(
        ["no gtest case", "no catch2 case", "coloured", "wants another"], "failed"
    )


def test_a_repeat_count_of_zero_is_an_error(project, shared_builds):
    failing = (built("gtest", shared_builds), "--gtest_filter=A.Fails")
    project.write("b/flags", "--gtest_repeat=0\n")
    write_folder(
        project,
        add_test("flag", *failing, "--gtest_repeat=0"),
        add_test("flag file", *failing, "--gtest_flagfile=flags"),
        add_test("variable", *failing, ENVIRONMENT="GTEST_REPEAT=0"),
        add_test("empty", *failing, "--gtest_repeat="),
        add_test("overridden", failing[0], "--gtest_filter=A.Passes", "--gtest_repeat=2", ENVIRONMENT="GTEST_REPEAT=0"),
        add_test("through env", "env", "GTEST_REPEAT=0", *failing),
        script("in a shell", f"{' '.join(failing)} --gtest_repeat='0'; true"),
        script("counted in a shell", f'N=2; {failing[0]} --gtest_filter=A.Passes --gtest_repeat="$N"'),
    )
    errors = ["flag", "flag file", "variable", "empty", "through env", "in a shell"]
    assert stricter(project) == dict.fromkeys(errors, "error")


def discovered(name, program, case, *words, **properties):
    return add_test(name, program, f"--gtest_filter={case}", "--gtest_also_run_disabled_tests", *words, **properties)


@pytest.mark.parametrize("batch", [[], ["--batch"]])
def test_a_wrapper_that_sets_no_repeats_gives_errors(project, shared_builds, batch):
    program = built("gtest", shared_builds)
    write_folder(project, *(discovered(case, program, case) for case in ("A.Fails", "A.Passes")))
    result = run_on_host(project, "--wrap", "env GTEST_REPEAT=0", *batch)
    assert result.statuses == {"A.Fails": "error", "A.Passes": "error"}


@pytest.mark.parametrize("batch", [[], ["--batch"]])
@pytest.mark.parametrize("kind", GTESTS)
def test_a_discovered_case_that_never_starts_fails(project, shared_builds, kind, batch):
    program = built(kind, shared_builds)
    left_out = {
        "listed": (["--gtest_list_tests"], {}),
        "help": (["--help"], {}),
        "later filter": (["--gtest_filter=A.Passes"], {}),
        "later filter, brief": (["--gtest_filter=A.Passes", "--gtest_brief=1"], {}),
        "filter in main": ([], {"ENVIRONMENT": "MODE=own-filter"}),
        "another fails for it": (["--gtest_filter=A.SkipsAfterAFailure"], {"WILL_FAIL": "ON"}),
    }
    write_folder(
        project,
        *(discovered(name, program, "A.Fails", *words, **said) for name, (words, said) in left_out.items()),
        discovered("among others", program, "A.Passes", "--gtest_filter=A.Passes:A.Skips"),
        discovered("coloured", program, "A.Passes", "--gtest_color=yes"),
        discovered("brief", program, "A.Passes", "--gtest_brief=1"),
        discovered("no printer", program, "A.Passes", ENVIRONMENT="MODE=no-printer"),
    )
    assert set(ctest_verdicts(project).values()) == {"passed"}
    result = run_on_host(project, *batch)
    assert {name for name, status in result.statuses.items() if status != "passed"} == left_out.keys()
    assert result.code == 1 and "never started the case that the test is named for" in result.stdout


@pytest.mark.parametrize("batch", [[], ["--batch"]])
@pytest.mark.parametrize("kind", [*GTESTS, *CATCH2S])
def test_a_main_that_returns_without_calling_its_framework_fails(project, shared_builds, kind, batch):
    program = built(kind, shared_builds)
    add, cases = (discovered, ["A.Passes", "A.PassesToo"]) if kind in GTESTS else (add_test, ["prints", "sections"])
    write_folder(
        project,
        *(add(case, program, case) for case in cases),
        add("says so", program, cases[0], SKIP_REGULAR_EXPRESSION="no GPU"),
        add("wants that", program, cases[0], PASS_REGULAR_EXPRESSION="."),
    )
    assert set(run_on_host(project, *batch).statuses.values()) == {"passed"}
    assert set(run_on_host(project, *batch, "--wrap", "env").statuses.values()) == {"passed"}
    expected = {**dict.fromkeys(cases, "failed"), "says so": "skipped", "wants that": "passed"}
    for wrap in ([], ["--wrap", "env"]):
        result = run_on_host(project, *batch, *wrap, env={"MODE": "no-gpu"})
        assert result.statuses == expected
        assert "nothing shows that" in result.stdout


@pytest.mark.parametrize("kind", GTESTS)
def test_brief_output_and_no_output_hide_nothing(project, shared_builds, kind):
    def brief(name, case, mode=""):
        said = {"ENVIRONMENT": f"MODE={mode}", "SKIP_REGULAR_EXPRESSION": r"\[  SKIPPED \]"}
        return discovered(name, built(kind, shared_builds), case, "--gtest_brief=1", **said)

    faults = [
        ("leaves", "Ends.Early"),
        ("leaves in silence", "Ends.Early", "no-printer"),
        ("global tear-down", "A.Passes", "zero global-tear-down"),
        ("suite tear-down", "Suite.Good", "zero suite-tear-down"),
    ]
    others = [("passes", "A.Passes"), ("skips", "A.Skips"), ("global skip", "A.Passes", "global-skip")]
    write_folder(project, *(brief(*each) for each in (*faults, *others)))
    assert stricter(project) == {fault[0]: "failed" for fault in faults} | {"global skip": "skipped"}


@pytest.mark.parametrize("kind", CATCH2S)
def test_a_catch2_case_needs_totals(project, shared_builds, kind):
    program = built(kind, shared_builds)
    write_folder(
        project,
        add_test("compact", program, "leaves early", "-r", "compact"),
        add_test("second filter", program, "leaves early", "~[other]"),
        add_test("listed", program, "fails", "--list-tests", SKIP_RETURN_CODE="1"),
        add_test("junit", program, "prints", "--reporter=junit"),
        add_test("to a file", program, "prints", "-r", "console", "-o", "report.txt"),
    )
    # Version 2 exits with the number of cases that it has listed.
    failed = ["compact", "second filter", *(["listed"] if kind == "catch2-3" else [])]
    assert stricter(project) == dict.fromkeys(failed, "failed")


@pytest.mark.parametrize("kind", CATCH2S)
def test_the_compact_reporter_is_read(project, shared_builds, kind):
    program = built(kind, shared_builds)
    cases = ("fails", "absent", "prints", "may fail")
    write_folder(project, *(script(case, f"{program} -r compact '{case}'; true") for case in cases))
    assert stricter(project) == {"fails": "failed", "absent": "failed"}


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("kind", CATCH2S)
def test_compact_totals_count_in_the_middle_of_a_line(project, shared_builds, kind, colour):
    option = ["--use-colour", "yes"] if kind == "catch2-2" else ["--colour-mode", "ansi"]
    command = [built(kind, shared_builds), "sections", "-r", "compact", *(option if colour else [])]
    write_folder(project, add_test("asserts", *command), add_test("asserts nothing", *command, "-c", "two"))
    assert run_on_host(project).statuses == {"asserts": "passed", "asserts nothing": "passed"}


def test_a_discovery_that_fails_when_ctest_runs_it_is_an_error(project):
    discover(
        project,
        "exit 3;",
        "include(GoogleTest)\ngtest_discover_tests(unit DISCOVERY_MODE PRE_TEST)\nadd_test(other true)",
    )
    result = run_on_host(project)
    assert result.code == 1 and list(result.statuses.values()) == ["error"]
    assert "could not list the tests of b" in result.stdout and "Error running test executable" in result.stdout


@pytest.mark.parametrize("version", ["system", "current"])
def test_a_list_of_cases_made_with_other_variables_is_not_kept_for_ctest(project, shared_builds, version):
    use_ctest(project, version)
    program = f'env GTEST_FILTER="${{WANTED:-A.Fails}}" {built("gtest", shared_builds)}'
    discover(project, program, "include(GoogleTest)\ngtest_discover_tests(unit DISCOVERY_MODE PRE_TEST)")
    project.spec({"name": "t", "ctest": "../b", "gpus": 0, "env": {"WANTED": "A.Passes"}})
    assert project.hitrun("specs").statuses == {"t[case=A.Passes]": "passed"}
    assert run_on_host(project).statuses == {"A.Fails": "failed"}
    (kept,) = (project.path / "b").rglob("*_tests.cmake")
    assert kept.stat().st_mtime > 0  # This list is the one that plain ctest would make, so it serves again.
