"""Against the real Catch2 (2 and 3) and GoogleTest (Debian's and a current one)."""

import json
from pathlib import Path

import pytest

from framework_programs import CATCH2S, GTESTS, built, framework_of
from harness import need, shell

pytestmark = pytest.mark.xdist_group("frameworks")


@pytest.fixture(params=GTESTS)
def gtest(request, shared_builds):
    return built(request.param, shared_builds)


@pytest.fixture(params=CATCH2S)
def catch2(request, shared_builds):
    return built(request.param, shared_builds)


def running(program, *arguments, name="t", **keys):
    return {"name": name, "run": [program, *arguments], "framework": framework_of(program), **keys}


def by_case(result, test="t"):
    opening = f"{test}[case="
    return {name[len(opening) : -1]: case for name, case in result.cases.items() if name.startswith(opening)}


def statuses(result, test="t"):
    return {name: case["status"] for name, case in by_case(result, test).items()}


def having(**names):
    return {name: status for status, some in names.items() for name in some}


GTEST_STATUSES = having(
    passed=[
        *("A.Passes", "A.PassesToo", "Some/P.Even/0", "Bytes/Fill.Works/0", "Talk.OfFailure", "Talk.FailingChild"),
        *("EndsDeathTest.AsItShould", "Suite.Good", "Odd.a-b:c é", "Odd.x-y", "Odd.p:q", "Odd.s*", "Odd.byte\ufffd"),
    ],
    failed=[
        *("A.Fails", "A.SkipsAfterAFailure", "Some/P.Even/1", "Ends.Early", "Ends.WithAHipSkipAfterAFailure"),
        *(
            "Ends.AfterAPassingChild",
            "Ends.WithALie",
            "Ends.InACrash",
            "Odd.x_y",
            "Odd.p-q",
            "Odd.st",
        ),
    ],
    skipped=["A.Skips", "A.HipSkip", "A.DISABLED_Off"],
)


@pytest.mark.parametrize("mode", ["", "zero colour"])
def test_each_gtest_case_has_its_own_verdict(project, gtest, mode):
    project.spec(running(gtest, env={"MODE": mode}))
    result = project.run()
    cases = by_case(result)
    assert statuses(result) == GTEST_STATUSES
    assert cases["A.Skips"]["message"] == "no such card\n[ask] for another"
    assert cases["A.HipSkip"]["message"] == "one GPU"
    assert f"devices={cases['A.Passes']['held'][0]}\n" in cases["A.Passes"]["stdout"]
    assert "gtest_cases.cpp:" in cases["Ends.InACrash"]["stdout"]
    assert "Value of: good" not in cases["Odd.p:q"]["stdout"]
    assert len(result.junit.findall(".//testcase")) == len(GTEST_STATUSES)


def test_gtest_settings_change_no_verdict(project, gtest):
    flags = project.write("flags", "--gtest_brief=1\n--gtest_repeat=0\n--gtest_filter=A.Passes:A.Fails:A.Skips\n")
    three = "A.Passes:A.Fails:A.Skips"
    settings = {
        "filter": ([], {"GTEST_FILTER": three}),
        "bazel": ([], {"TESTBRIDGE_TEST_ONLY": three}),
        "file": ([f"--gtest_flagfile={flags}"], {}),
        "shards": ([], {"GTEST_FILTER": three, "GTEST_TOTAL_SHARDS": "3", "GTEST_SHARD_INDEX": "1"}),
        "quiet": ([], {"GTEST_FILTER": three, "GTEST_BRIEF": "1", "GTEST_REPEAT": "0", "GTEST_OUTPUT": "json"}),
        "flags": ([f"--gtest_filter={three}", "--gtest_list_tests", "--gtest_color=yes", "--gtest_shuffle"], {}),
        "thrice": ([f"--gtest_filter={three}", "--gtest_repeat=3", "--gtest_print_time=0"], {}),
        "no passes": ([f"--gtest_filter={three}", "--gtest_repeat=2"], {"MODE": "no-passes zero"}),
        "silent": ([f"--gtest_filter={three}"], {"MODE": "no-printer zero"}),
    }
    project.spec(*(running(gtest, *words, name=name, env=env) for name, (words, env) in settings.items()))
    result = project.run()
    for name in settings:
        assert statuses(result, name) == {"A.Passes": "passed", "A.Fails": "failed", "A.Skips": "skipped"}, name
        assert by_case(result, name)["A.Skips"]["message"] == "no such card\n[ask] for another"
    assert by_case(result, "thrice")["A.Passes"]["stdout"].count("devices=") == 3


def test_a_repeated_gtest_case_needs_a_result_for_each_iteration(project, gtest):
    three, silent = "--gtest_filter=A.Passes:A.Fails:A.Skips", {"MODE": "no-printer zero"}
    project.spec(
        running(gtest, three, "--gtest_repeat=3", name="flag", env=silent),
        running(gtest, three, name="variable", env=silent | {"GTEST_REPEAT": "3"}, batch=True),
    )
    result = project.run()
    for name in ("flag", "variable"):
        assert statuses(result, name) == {"A.Passes": "error", "A.Fails": "failed", "A.Skips": "error"}
        assert "0 of its 3 iterations" in by_case(result, name)["A.Passes"]["message"]


def test_an_id_of_a_case_and_of_a_test_is_a_fault_under_only(project, gtest):
    project.spec(running(gtest), shell("t[case=A.Fails]", "true"), shell("t[case=None]", "true"))
    result = project.run("--only", "a::t[case=A.Fails]")
    assert (result.code, "duplicate id 'a::t[case=A.Fails]'" in result.stderr) == (2, True), result
    assert project.run("--only", "a::t[case=None]").statuses == {"t[case=None]": "passed"}


def test_what_happens_around_a_gtest_case_counts(project, gtest):
    expected = having(
        failed=[
            *("suite-set-up", "suite-tear-down", "global-set-up", "global-tear-down", "global-exit"),
            "no-printer global-tear-down",
        ],
        skipped=["global-skip"],
        error=["own-filter", "no-printer global-skip", "no-printer global-exit"],
    )
    project.spec(*(running(gtest, "--gtest_filter=Suite.*", name=m, env={"MODE": f"{m} zero"}) for m in expected))
    result = project.run()
    assert {mode: statuses(result, mode)["Suite.Good"] for mode in expected} == expected
    assert by_case(result, "global-skip")["Suite.Good"]["message"] == "needs two GPUs\nand a link"


def test_a_suites_skip_gives_its_cases_the_reason(project, shared_builds):
    project.spec(running(built("gtest-current", shared_builds), "--gtest_filter=Suite.*", env={"MODE": "suite-skip"}))
    case = by_case(project.run())["Suite.Good"]
    assert (case["status"], case["message"]) == ("skipped", "no peers")


def test_disabled_gtest_cases_run_when_asked_for(project, gtest):
    only = "--gtest_filter=*Off"
    project.spec(
        running(gtest, only, "--gtest_also_run_disabled_tests", name="flag"),
        running(gtest, only, name="variable", env={"GTEST_ALSO_RUN_DISABLED_TESTS": "1"}),
        running(gtest, only, "--gtest_also_run_disabled_tests=0", name="off"),
    )
    assert project.run().statuses == {
        "flag[case=A.DISABLED_Off]": "failed",
        "variable[case=A.DISABLED_Off]": "failed",
        "off[case=A.DISABLED_Off]": "skipped",
    }


def test_expectations_see_a_case_and_do_not_excuse_a_missing_one(project, gtest):
    project.spec(
        running(
            gtest, "--gtest_filter=A.PassesToo", name="metric", expect={"metrics": {"r": {"pattern": r"rate ([\d.]+)"}}}
        ),
        running(gtest, "--gtest_filter=Ends.Early", name="any", expect={"exit_code": "any"}),
        running(gtest, "--gtest_filter=Suite.*", name="xfail", xfail="known", env={"MODE": "own-filter"}),
    )
    assert project.run().statuses == {
        "metric[case=A.PassesToo]": "passed",
        "any[case=Ends.Early]": "failed",
        "xfail[case=Suite.Good]": "error",
    }


ODD_NAMES = [
    *("a, b", "[not a tag] x", "~tilde", "-dash", "#hash", 'quo"te\\back', "é <&> ;$", "exclude:it", "star*", "*star"),
    "a very " + "long " * 18 + "name",
]
LONG_REASON = (
    "this card lacks what the case needs, and the reason is long enough for the console to wrap it\nsecond line"
)


@pytest.mark.parametrize("mode", ["", "zero"])
def test_each_catch2_case_has_its_own_verdict(project, catch2, mode):
    project.spec(running(catch2, "~[hang]~[.]", env={"MODE": mode}))
    result = project.run()
    cases, is_3 = by_case(result), catch2.endswith("3")
    odd = [*ODD_NAMES, "byte \\xA5" if is_3 else "byte \ufffd"]
    expected = having(
        passed=[
            *odd,
            "twin",
            "Twin",
            "prints",
            "sections",
            "may fail",
            "talks of failure",
            "failing child",
            "many tags",
        ],
        failed=[
            *("star* and more", "TWIN", "fails", "fails 4 times", "fails 77 times", "should fail", "throws", "crashes"),
            *("hip skip after a failure", "hip skip and leave after a failure"),
            *("leaves early", "leaves after a passing child"),
        ],
        skipped=["hip skip", "hip skip and leave"],
    )
    if is_3:
        expected |= having(
            passed=["same"], failed=["same [one][two]", "own skip after a failure"], skipped=["own skip"]
        )
        assert cases["own skip"]["message"] == LONG_REASON
    assert statuses(result) == expected
    assert {name: cases[name]["stdout"].count("ran.\n") for name in odd} == dict.fromkeys(odd, 1)
    assert (cases["hip skip"]["message"], cases["hip skip and leave"]["message"]) == ("one GPU", "no peers")
    assert ("small twin" in cases["twin"]["stdout"], "big twin" in cases["twin"]["stdout"]) == (True, False)
    assert ("CHECK( 3 == 4 )" in cases["crashes"]["stdout"], cases["crashes"]["stderr"]) == (True, "last words\n")


def test_catch2_settings_change_no_verdict(project, catch2):
    names = project.write("names", "prints\nfails\nsections\n")
    both = "[memory],[stream]"
    settings = {
        "or": ([both], {}),
        "and": (["prints,fails,[stream]", "~[twins]"], {}),
        "file": (["-f", str(names)], {}),
        "reporter": (["-r", "junit", both, "--order=rand", "-sd", "no"], {}),
        "listing": ([both, "--list-tests", "-v", "quiet"], {}),
    }
    if catch2.endswith("3"):
        shards = {"TEST_TOTAL_SHARDS": "3", "TEST_SHARD_INDEX": "1", "TEST_SHARD_STATUS_FILE": "s"}
        settings["bazel"] = ([], {"BAZEL_TEST": "1", "TESTBRIDGE_TEST_ONLY": both, "XML_OUTPUT_FILE": "x", **shards})
        settings["shards"] = ([both, "--shard-count", "3", "--shard-index", "1", "--colour-mode", "ansi"], {})
    tests = [running(catch2, *words, name=name, env=env) for name, (words, env) in settings.items()]
    project.spec(*tests, {"name": "started", "run": ["env", "A=1", catch2, both], "framework": "catch2"})
    result = project.run()
    for name in [*settings, "started"]:
        assert statuses(result, name) == {"prints": "passed", "fails": "failed", "sections": "passed"}, name


def test_a_catch2_report_file_that_would_not_be_written_is_refused(project, catch2):
    project.spec(running(catch2, "prints", "-r", "junit", "-o", "report.xml"))
    (case,) = project.run().cases.values()
    assert (case["status"], "write the report report.xml" in case["message"]) == ("error", True)


def test_a_catch2_case_keeps_its_output(project, catch2):
    expect = {"stdout": ["plain 1", "rate <12.5> & more"], "stderr": "note", "metrics": {"r": {"pattern": "<(.*)>"}}}
    project.spec(running(catch2, "prints", expect=expect), running(catch2, "hangs", timeout=1, name="h"))
    result = project.run()
    assert result.statuses == {"t[case=prints]": "passed", "h[case=hangs]": "failed"}
    hung = result.cases["h[case=hangs]"]["stdout"]
    assert ("last words" in hung, "CHECK( 3 == 4 )" in hung, "catch2_cases.cpp:" in hung) == (True, True, True)


@pytest.mark.parametrize("mode", ["", "no-log"])
def test_cases_in_amds_disabled_list_do_not_run(project, shared_builds, mode):
    # The key marks a program of that suite, and bytes after the end of a program change nothing else.
    program = project.write("catch2-amd", Path(built("catch2-2", shared_builds)).read_bytes() + b"DisabledTests")
    program.chmod(0o755)
    names = project.write("config_amd.json", json.dumps({"DisabledTests": ["=== hang the card ===", "han*", "print"]}))
    project.spec(running(str(program), "[hang],[memory]", timeout=5, env={"LIST": str(names), "MODE": mode}))
    result = project.run()
    assert statuses(result) == {"hangs": "skipped", "prints": "passed", "fails": "failed"}
    if not mode:
        assert by_case(result)["hangs"]["message"] == "disabled in config_amd.json"


@pytest.mark.parametrize("properties", ["", "SKIP_REGULAR_EXPRESSION HIP_SKIP_THIS_TEST"])
def test_amds_disabled_list_holds_in_a_ctest_folder(project, shared_builds, properties):
    need("ctest")
    names = project.write("config_amd.json", json.dumps({"DisabledTests": ["=== hang the card ===", "han*"]}))
    # AMD's programs print nothing of their own before the mark.
    program = project.write("b/unit", f'#!/bin/sh\n{built("catch2-2", shared_builds)} "$@" | tail -n +2\n')
    program.chmod(0o755)
    lines = (
        f"add_test({name} ./unit {name})\nset_tests_properties({name} PROPERTIES TIMEOUT 5 {properties})\n"
        for name in ("hangs", "prints", "fails")
    )
    project.write("b/CTestTestfile.cmake", "".join(lines))
    result = project.hitrun("--ctest", "b", *project.on_simulator(), "--wrap", "env", env={"LIST": str(names)})
    assert result.statuses == {"hangs": "skipped", "prints": "passed", "fails": "failed"}
    said = "disabled by its program's own list" if properties else "it printed HIP_SKIP_THIS_TEST"
    assert result.cases["hangs"]["message"] == said


def test_catch2s_tags_select_cases_and_rules_in_any_spelling(project, catch2):
    rules = [{"tag": ["[STREAM]", "level_2"], "gpus": "all"}, {"tag": "hang", "skip": "it hangs"}]
    project.spec(running(catch2, cases=rules), shell("other", "false"))
    result = project.run("--tag", "Memory", "--tag", "[stream]", "--tag", "level_2", "--tag", "hang", "-k", "=[^f]")
    held = {name: len(case.get("held", ())) for name, case in by_case(result).items()}
    assert (result.code, held) == (0, {"prints": 1, "sections": 4, "many tags": 4, "hangs": 0}), result
    assert sorted(by_case(result)["prints"]["tags"]) == ["memory", "plain"]
    assert list(project.run("--tag", "twins", "--skip-tag", "[Other]").cases) == ["t[case=twin]", "t[case=TWIN]"]


def test_selection_and_quarantine_reach_single_cases(project, shared_builds):
    project.spec(running(built("gtest", shared_builds)))
    assert project.run("-k", "Even").statuses == {"t[case=Some/P.Even/0]": "passed", "t[case=Some/P.Even/1]": "failed"}
    assert list(project.run("--last-failed").cases) == ["t[case=Some/P.Even/1]"]
    project.write("specs/hitrun.yaml", "quarantine: [{match: Even/1, reason: odd}]")
    assert list(project.run("-k", "Even").statuses.values()) == ["passed", "skipped"]
    assert project.run("-k", "NoSuchCase").code == 2


def test_the_program_is_listed_on_every_run(project, shared_builds):
    calls, gtest = project.path / "calls", built("gtest", shared_builds)
    project.write("specs/g.sh", f'#!/bin/sh\necho "$@" >> {calls}\nexec {gtest} "$@"\n').chmod(0o755)
    project.spec({"name": "t", "run": "./g.sh", "framework": "gtest"})
    for count in (1, 2):
        project.run("-k", "PassesToo")
        assert calls.read_text().count("--gtest_list_tests") == count


def test_a_filter_that_selects_nothing_is_an_error_unless_the_command_allows_it(project, shared_builds):
    gtest = built("gtest", shared_builds)
    project.spec(
        running(gtest, "--gtest_filter=Nothing", name="gtest"),
        *(running(built(kind, shared_builds), "[nothing]", name=kind) for kind in CATCH2S),
    )
    assert project.run().statuses == having(error=["gtest", *CATCH2S])
    project.spec(running(gtest, "--gtest_filter=A.Passes"), name="b")
    result = project.run()
    assert (result.code, result.statuses) == (1, having(error=["gtest", *CATCH2S], passed=["t[case=A.Passes]"]))
    assert result.cases["gtest"]["message"] == "its own filter selects no case"
    project.spec(running(built(CATCH2S[-1], shared_builds), "[nothing]", "--allow-running-no-tests", name="allowed"))
    assert project.run().statuses == having(skipped=["allowed"], passed=["t[case=A.Passes]"])


def test_a_program_that_gives_no_list_is_an_error(project):
    project.spec(
        {"name": "not gtest", "run": "true", "framework": "gtest"},
        {"name": "not catch2", "run": "true", "framework": "catch2"},
    )
    assert project.run().statuses == having(error=["not gtest", "not catch2"])


@pytest.mark.parametrize("framework", ["catch2", "gtest"])
def test_a_program_that_cannot_load_says_which_library_it_lacks(project, framework):
    project.write("main.c", "int main(void) { return 0; }")
    project.tool("cc", "-shared", "main.c", "-o", "libgone.so", check=True)
    project.tool("cc", "main.c", "-Wl,--no-as-needed", "-L.", "-lgone", "-o", "program", check=True)
    project.spec({"name": "t", "run": "../program", "framework": framework})
    case = project.run().cases["t"]
    assert (case["status"], "could not load" in case["message"], "libgone.so" in case["message"]) == (
        "error",
        True,
        True,
    )
