"""`--ctest` and the `ctest` key: reading a folder, and each test's process."""

import json
import shutil

import pytest

from ctest_folders import (
    add_test,
    configure,
    ctest_verdicts,
    each_ctest,
    run_on_host,
    script,
    use_ctest,
    write_folder,
)
from harness import SHOW_DEVICES, is_running, need, needs_no_gpu, read_pids


def test_ids_junit_names_tags_and_places_are_those_of_the_project(project):
    text = """add_test(NAME "a.b <é> [x]" COMMAND false)
    add_test(NAME other COMMAND true)
    set_tests_properties("a.b <é> [x]" PROPERTIES LABELS "slow;two words")
    """
    configure(project, text)
    result = run_on_host(project, "--tag", "two words")
    (case,) = result.report["cases"]
    assert (case["id"], case["tags"], case["status"]) == ("ctest::a.b <é> [x]", ["slow", "two words"], "failed")
    assert [each.get("name") for each in result.junit.iter("testcase")] == ["a.b <é> [x]"]
    assert "CMakeLists.txt:4" in result.stdout
    assert project.tool("sh", "-c", case["rerun"]).returncode == 1
    assert run_on_host(project, "--skip-tag", "slow").statuses == {"other": "passed"}
    assert run_on_host(project, "-k", "nothing").code == 2


def test_tests_of_one_name_are_numbered(project):
    write_folder(project, add_test("t", "true"), add_test("t", "false"), add_test("t #2", "true"), add_test("", "true"))
    assert run_on_host(project).statuses == {"t": "passed", "t #3": "failed", "t #2": "passed", " #2": "passed"}


def test_the_key_takes_rules_and_its_own_settings(project):
    tests = [
        script(name, f'{SHOW_DEVICES}; echo "$A $B"', ENVIRONMENT=["A=theirs", "B=theirs"]) for name in ("one", "two")
    ]
    write_folder(project, *tests, add_test("broken", "false", LABELS="known"))
    rules = [{"match": "two", "gpus": 2}, {"tag": "known", "xfail": "not yet"}]
    project.spec({"name": "p", "ctest": "../b", "gpus": 1, "env": {"A": "ours"}, "cases": rules})
    cases = project.run("-j", "1").cases
    assert cases["p[case=one]"]["stdout"] == "devices=0\nours theirs\n"
    assert cases["p[case=two]"]["stdout"] == "devices=0,1\nours theirs\n"
    assert (cases["p[case=broken]"]["id"], cases["p[case=broken]"]["status"]) == ("a::p[case=broken]", "xfailed")


@pytest.mark.parametrize("options", [[], ["--cases"], ["--cases", "--sim", "mi300x:1", "--gpus-per-test", "0"]])
def test_listing_runs_nothing_and_needs_no_gpu(project, options):
    tests = [script("up", "touch ran", FIXTURES_SETUP="f"), script("a", "touch ran", FIXTURES_REQUIRED="f", LABELS="x")]
    folder = write_folder(project, *tests, add_test("off", "true", DISABLED="ON", LABELS="x"), add_test("b", "true"))
    if "--sim" in options:
        options = [*options, "--build-dir", project.on_simulator()[-1]]
    result = project.hitrun("list", "--ctest", "b", "--tag", "x", *options)
    assert (result.code, result.stdout) == (0, "ctest::up\nctest::a\nctest::off  (skip: disabled in CTest)\n")
    assert not (folder / "ran").exists()


@needs_no_gpu
def test_without_a_gpu_a_run_says_how_to_ask_for_none(project):
    write_folder(project, add_test("t", "true"))
    result = project.hitrun("--ctest", "b")
    assert result.code == 3 and "--gpus-per-test 0" in result.stderr


@pytest.mark.parametrize("command", ["run", "list"])
def test_a_folder_that_cannot_be_read_is_a_clear_error(project, command):
    def said(folder, **how):
        result = project.hitrun(command, "--ctest", folder, "--gpus-per-test", "0", **how)
        assert result.code in (1, 2, 3), result
        return result.text

    project.write("source/CMakeLists.txt", "")
    write_folder(project, name="empty")
    write_folder(project, add_test("t", "true"), 'message(FATAL_ERROR "discovery broke")', name="broken")
    write_folder(project, add_test("a", "true", DEPENDS="b"), add_test("b", "true", DEPENDS="a"), name="cycle")
    assert "no such folder: absent" in said("absent")
    assert "source is not a CTest folder, as it has no CTestTestfile.cmake; give its build folder" in said("source")
    assert "CTest finds no test in empty" in said("empty")
    assert "could not list the tests of broken" in (text := said("broken")) and "discovery broke" in text
    assert "depend on each other: a -> b -> a" in said("cycle")
    assert "ctest is not on PATH" in said("cycle", env=project.without_tools("sh"))


def test_a_specs_unreadable_folder_costs_only_its_own_test(project):
    project.spec({"name": "p", "ctest": "../absent", "gpus": 0}, {"name": "other", "run": "true", "gpus": 0})
    result = project.hitrun("specs")
    assert result.statuses == {"p": "error", "other": "passed"}
    assert "no such folder: absent" in result.cases["p"]["message"]


@each_ctest
def test_a_folder_of_several_configurations_needs_one_of_them_named(project, version):
    use_ctest(project, version)
    need("ninja")
    text = """add_test(in_any true)
    add_test(NAME which COMMAND sh -c "echo $<CONFIG> $CMAKE_CONFIG_TYPE")
    add_test(NAME debug_only CONFIGURATIONS Debug COMMAND true)
    """
    configure(project, text, "-G", "Ninja Multi-Config")
    result = run_on_host(project, "--ctest-config", "Release")
    assert result.statuses == ctest_verdicts(project, "-C", "Release") == {"in_any": "passed", "which": "passed"}
    assert result.cases["which"]["stdout"] == "Release Release\n"
    # CTest's list holds only `in_any` then, though its run fails.
    for options, lack in (([], "none was chosen"), (["--ctest-config", "Other"], "none called 'Other'")):
        result = run_on_host(project, *options)
        assert result.code == 1 and f"{lack}; name one with --ctest-config" in result.text


@each_ctest
def test_an_installed_folder_runs_where_it_was_moved_to(project, version):
    use_ctest(project, version)
    write_folder(project, "subdirs(unit)", 'message(STATUS "a banner")', name="made")
    write_folder(
        project,
        add_test("bare script", "./program"),
        add_test("relative", "ls", "program", WORKING_DIRECTORY="unit"),
        name="made/unit",
    )
    project.write("made/unit/program", "test -e program\n").chmod(0o755)
    project.write("made/CTestCustom.cmake", 'set(CTEST_CUSTOM_POST_TEST "echo done")')
    shutil.move(project.path / "made", project.path / "b")
    assert run_on_host(project).statuses == ctest_verdicts(project) == {"bare script": "passed", "relative": "passed"}


@each_ctest
def test_what_cannot_be_honoured_is_an_error_that_says_why(project, version):
    use_ctest(project, version)
    write_folder(
        project,
        add_test("after match", "true", TIMEOUT_AFTER_MATCH=["1", "x"]),
        add_test("bytes", "true", "\udca5x"),
        add_test("operation", "true", ENVIRONMENT_MODIFICATION="A=double:x"),
        add_test("program", "./absent"),
        add_test("file", "true", REQUIRED_FILES="absent"),
        add_test("folder", "true", WORKING_DIRECTORY="/absent"),
        add_test("own property", "true", "é", OUR_OWN="1"),
    )
    cases = run_on_host(project).cases
    assert cases.pop("own property")["status"] == "passed"
    causes = [
        "TIMEOUT_AFTER_MATCH",
        "not UTF-8",
        "A=double:x",
        "does not find its program",
        "required file",
        "working folder",
    ]
    for case, cause in zip(cases.values(), causes, strict=True):
        assert case["status"] == "error" and cause in case["message"]
    listed = project.hitrun("list", "--ctest", "b", "--json")
    assert listed.code == 1 and sum("error" in each for each in json.loads(listed.stdout)) == 3


def test_a_property_of_a_later_ctest_is_an_error(project):
    write_folder(project, add_test("t", "true", COST=3))
    real = shutil.which("ctest")
    project.write("bin/ctest", f'#!/bin/sh\n{real} "$@" | sed s/COST/FUTURE/\n').chmod(0o755)
    case = run_on_host(project, env={"PATH": f"{project.path}/bin:{project.env['PATH']}"}).cases["t"]
    assert case["status"] == "error" and "its property FUTURE" in case["message"]


def test_streams_are_merged_only_for_patterns_which_see_all_of_the_output(project):
    both = "echo a; echo b >&2; echo c"
    long = "echo start; yes | head -c 3M; echo end"
    write_folder(
        project,
        script("apart", both),
        script("merged", both, PASS_REGULAR_EXPRESSION="^a.b.c"),
        script("long", long, FAIL_REGULAR_EXPRESSION="start.*end"),
    )
    result = run_on_host(project)
    assert result.statuses == {"apart": "passed", "merged": "passed", "long": "failed"}
    assert [result.cases[name]["stdout"] for name in ("apart", "merged")] == ["a\nc\n", "a\nb\nc\n"]


def test_output_past_the_limit_for_patterns_is_an_error(project):
    write_folder(project, script("flood", "head -c 129M /dev/zero", FAIL_REGULAR_EXPRESSION="x"))
    case = run_on_host(project).cases["flood"]
    assert case["status"] == "error" and "128 MiB" in case["message"]


def test_a_timeout_ends_the_whole_tree(project):
    tree = "setsid sleep 100 & a=$!; sleep 100 & echo $a $! $$ > pids; wait"
    folder = write_folder(project, script("t", tree, TIMEOUT=0.7, WILL_FAIL="ON"))
    case = run_on_host(project).cases["t"]
    assert (case["status"], case["message"]) == ("failed", "timed out after 0.7 s")
    assert not any(map(is_running, read_pids(folder / "pids")))


def test_the_tests_timeout_comes_before_the_specs_and_that_before_the_folders(project):
    write_folder(
        project,
        add_test("unset", "sleep", "9"),
        add_test("own", "sleep", "9", TIMEOUT=0.2),
        add_test("none", "sleep", "1.2", TIMEOUT=0),
    )
    project.write("b/DartConfiguration.tcl", "TimeOut: 1\n")
    project.spec({"name": "p", "ctest": "../b", "gpus": 0, "timeout": "0.3s"})
    result = project.hitrun("specs", "--ctest", "b", "--gpus-per-test", "0", "-j", "6")
    assert {name: case.get("message", "").removeprefix("timed out after ") for name, case in result.cases.items()} == {
        "p[case=unset]": "0.3 s",
        "p[case=own]": "0.2 s",
        "p[case=none]": "",
        "unset": "1 s",
        "own": "0.2 s",
        "none": "",
    }


def test_a_test_lasts_for_as_long_as_any_of_its_processes_can_print(project):
    folder = write_folder(
        project,
        script("late failure", "(sleep 0.4; echo FAILED) &", FAIL_REGULAR_EXPRESSION="FAILED"),
        script("late pass", "(sleep 0.4; echo ok) &", PASS_REGULAR_EXPRESSION="ok"),
        script("holds on", "sleep 2 &", TIMEOUT=0.6),
    )
    expected = {"late failure": "failed", "late pass": "passed", "holds on": "failed"}
    assert run_on_host(project, "-j", "3").statuses == ctest_verdicts(project, "-j", "3") == expected
    write_folder(project, script("lets go", "(sleep 0.2; exec sleep 100 >&- 2>&-) & echo $! > pid"))
    case = run_on_host(project).cases["lets go"]
    assert case["status"] == "passed" and "left processes running" in case["warnings"][0]
    assert not is_running(*read_pids(folder / "pid"))


def test_a_list_spells_out_the_control_characters_of_a_name(project):
    write_folder(project, add_test("two\nlines\x1b[31m", "true"))
    assert project.hitrun("list", "--ctest", "b").stdout == "ctest::two\\nlines\\x1b[31m\n"
