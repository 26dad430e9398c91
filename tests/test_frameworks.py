"""Against the real Catch2 (2 and 3) and GoogleTest."""

import json
import os
from pathlib import Path

import pytest

from harness import Project, need

ODD_NAMES = [
    "a, b",
    "[not a tag] x",
    "~tilde",
    "-dash",
    "#hash",
    'quo"te\\back',
    "é <&> ;$",
    "exclude:it",
    "star*",
    "a very " + "long " * 30 + "name",
]
CATCH2_CASES = "".join(
    f'TEST_CASE({json.dumps(name, ensure_ascii=False)}) {{ puts("ran {index}."); CHECK(true); }}\n'
    for index, name in enumerate(ODD_NAMES)
)
CATCH2_CASES += """
TEST_CASE("no assertions") {}
TEST_CASE("fails") { CHECK(1 == 2); }
TEST_CASE("fails 4 times") { for (int n = 0; n < 4; ++n) CHECK(false); }
TEST_CASE("fails 77 times") { for (int n = 0; n < 77; ++n) CHECK(false); }
TEST_CASE("may fail", "[!mayfail]") { CHECK(false); }
TEST_CASE("crashes") { abort(); }
TEST_CASE("hangs") { for (;;) pause(); }
TEST_CASE("leaves early") { exit(0); }
TEST_CASE("hip skip") { puts("HIP_SKIP_THIS_TEST"); }
TEST_CASE("hip skip and leave") { puts("HIP_SKIP_THIS_TEST"); exit(0); }
TEST_CASE("hip skip after a failure") { CHECK(false); puts("HIP_SKIP_THIS_TEST"); }
TEST_CASE("hip skip and leave after a failure") { CHECK(false); puts("HIP_SKIP_THIS_TEST"); exit(0); }
#ifdef SKIP
TEST_CASE("own skip") { SKIP("no such card"); }
TEST_CASE("own skip after a failure") { CHECK(false); SKIP("no such card"); }
#endif
static int noise = puts("the program's own banner");
"""
HEAD = "#include <cstdio>\n#include <cstdlib>\n#include <unistd.h>\n"
GTEST = """
#include <gtest/gtest.h>
TEST(A, Passes) { printf("devices=%s\\n", getenv("ROCR_VISIBLE_DEVICES")); }
TEST(A, PassesToo) {}
TEST(A, Fails) { EXPECT_EQ(1, 2); }
TEST(A, Skips) { GTEST_SKIP() << "no such card"; }
TEST(A, SkipsAfterAFailure) { EXPECT_EQ(1, 2); GTEST_SKIP(); }
TEST(A, HipSkip) { puts("HIP_SKIP_THIS_TEST"); }
TEST(A, HipSkipAfterAFailure) { EXPECT_EQ(1, 2); puts("HIP_SKIP_THIS_TEST"); exit(0); }
TEST(A, LeavesEarly) { exit(0); }
TEST(A, DISABLED_Off) { FAIL(); }
struct P : testing::TestWithParam<int> {};
TEST_P(P, Even) { EXPECT_EQ(GetParam() % 2, 0); }
INSTANTIATE_TEST_SUITE_P(Some, P, testing::Values(2, 3));
auto* odd = testing::RegisterTest("B", "a-b:c é", nullptr, nullptr, "f", 1, []() -> testing::Test* {
  struct Passing : testing::Test { void TestBody() override {} };
  return new Passing;
});
"""


def by_case(result):
    return {name.removeprefix("t[case=").removesuffix("]"): case for name, case in result.cases.items()}


def catch2(version):
    if version == 2:
        need("Catch2 2", Path("/usr/include/catch2/catch.hpp").exists())
        return "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n", {}
    prefix = Path(os.environ.get("CATCH2_V3_PREFIX", "/usr"))
    need("Catch2 3, under CATCH2_V3_PREFIX", (prefix / "include/catch2/catch_test_macros.hpp").exists())
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lCatch2Main", "-lCatch2"]
    return "#include <catch2/catch_test_macros.hpp>\n", {
        "include_dirs": [str(prefix / "include")],
        "link_flags": libraries,
    }


@pytest.mark.parametrize("version", [2, 3])
def test_catch2(project, version):
    include, keys = catch2(version)
    project.write("specs/c.cpp", HEAD + include + CATCH2_CASES)
    project.spec(
        {"name": "t", "run": "c", "framework": "catch2", "timeout": 3},
        build={"c": {"sources": "c.cpp", "compiler": "cxx", **keys}},
    )
    cases = by_case(project.run())
    for index, name in enumerate(ODD_NAMES):
        case = cases.pop(name)
        assert (case["status"], case["stdout"].count("\nran "), f"ran {index}." in case["stdout"]) == (
            "passed",
            1,
            True,
        ), case
    own = ["own skip"] * (version == 3)
    assert sorted(name for name in cases if cases[name]["status"] == "passed") == ["may fail", "no assertions"]
    assert sorted(name for name in cases if cases[name]["status"] == "skipped") == [
        "hip skip",
        "hip skip and leave",
        *own,
    ]
    assert [case["status"] for case in cases.values()].count("failed") == 8 + len(own)
    assert [cases[name]["message"] for name in own] == ["no such card"] * len(own)


@pytest.fixture(scope="module")
def gtest_program(tmp_path_factory):
    need("GoogleTest", Path("/usr/include/gtest/gtest.h").exists())
    project = Project(tmp_path_factory.mktemp("gtest"), None)
    project.tool(
        "c++", project.write("g.cpp", HEAD + GTEST), "-lgtest_main", "-lgtest", "-pthread", "-o", "g", check=True
    )
    return str(project.path / "g")


def test_gtest(project, gtest_program):
    project.spec({"name": "t", "run": [gtest_program], "framework": "gtest"})
    result = project.run()
    cases = by_case(result)
    assert {name: case["status"] for name, case in cases.items()} == {
        **dict.fromkeys(["A.Passes", "A.PassesToo", "Some/P.Even/0", "B.a-b:c é"], "passed"),
        **dict.fromkeys(
            ["A.Fails", "A.SkipsAfterAFailure", "A.HipSkipAfterAFailure", "A.LeavesEarly", "Some/P.Even/1"], "failed"
        ),
        **dict.fromkeys(["A.Skips", "A.HipSkip", "A.DISABLED_Off"], "skipped"),
    }
    assert cases["A.Skips"]["message"] == "no such card"
    assert f"devices={cases['A.Passes']['held'][0]}\n" in cases["A.Passes"]["stdout"]
    assert len(result.junit.findall(".//testcase")) == 12


def test_selection_and_quarantine_reach_single_cases(project, gtest_program):
    project.spec({"name": "t", "run": [gtest_program], "framework": "gtest"})
    assert project.run("-k", "Even").statuses == {"t[case=Some/P.Even/0]": "passed", "t[case=Some/P.Even/1]": "failed"}
    assert list(project.run("--last-failed").cases) == ["t[case=Some/P.Even/1]"]
    project.write("specs/hitrun.yaml", "quarantine: [{match: Even/1, reason: odd}]")
    assert list(project.run("-k", "Even").statuses.values()) == ["passed", "skipped"]
    assert project.run("-k", "NoSuchCase").code == 2


def test_the_program_is_listed_on_every_run(project, gtest_program):
    calls = project.path / "calls"
    script = project.write("specs/g.sh", f'#!/bin/sh\necho "$@" >> {calls}\nexec {gtest_program} "$@"\n')
    script.chmod(0o755)
    project.spec({"name": "t", "run": "./g.sh", "framework": "gtest"})
    counts = []
    for change in ("", "", "# changed\n"):
        if change:
            script.write_text(script.read_text() + change)
        project.run("-k", "PassesToo")
        counts.append(calls.read_text().count("--gtest_list_tests"))
    assert counts == [1, 2, 3]


def test_a_program_that_lists_no_case_is_an_error(project, gtest_program):
    project.spec(
        {"name": "none match", "run": [gtest_program, "--gtest_filter=Nothing"], "framework": "gtest"},
        {"name": "not gtest", "run": "true", "framework": "gtest"},
        {"name": "not catch2", "run": "true", "framework": "catch2"},
    )
    assert list(project.run().statuses.values()) == ["error"] * 3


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
