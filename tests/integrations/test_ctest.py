import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from cmake_tools import configure, ctest, merged
from framework_programs import built
from harness import ROOT, need, shell, wait_until
from scripted_cases import scripted

ODD = 'it\'s "odd"; ${x} $<y> [é ]=] \\'


def test_each_test_is_a_ctest_test_with_one_build_and_one_report(project):
    project.write("specs/p.cpp", "int main() {}")
    project.write("specs/bad.cpp", "#error")
    counter = project.write("count", f'#!/bin/sh\necho >> {project.path}/compiles\nexec "$@"\n')
    counter.chmod(0o755)
    project.spec(
        {"name": "built", "run": "p", "matrix": {"n": list(range(10))}, "tags": "quick"},
        shell(ODD, 'test "$W" = \'a;b $c"\'', tags=[ODD]),
        shell("fails", "false"),
        shell("skips", "exit 77"),
        {"name": "broken", "run": "bad"},
        build={"p": {"sources": "p.cpp", "compiler_launcher": [str(counter)]}, "bad": {"sources": "bad.cpp"}},
        build_defaults={"compiler": "cxx"},
    )
    configure(project, "--wrap", "env 'W=a;b $c\"'")
    assert "Total Tests: 16" in project.tool("ctest", "--test-dir", "b", "-N").stdout
    assert not (project.path / "compiles").exists()
    code, verdicts = ctest(project, "-j8")
    expected = {f"built[n={n}]": "Passed" for n in range(10)} | {
        ODD: "Passed",
        "fails": "Failed",
        "skips": "Skipped",
        "broken": "Failed",
    }
    assert (code, verdicts) == (8, {f"a::{name}": verdict for name, verdict in expected.items()})
    assert (project.path / "compiles").read_text() == "\n"
    junit = ElementTree.parse(project.path / "b/hitrun-out/junit.xml")
    assert [case.get("name") for case in junit.iter("testcase")] == list(expected)

    project.spec(shell("new", "true", tags="quick"), name="later")
    code, verdicts = ctest(project, "-L", "quick")
    assert (code, len(verdicts), verdicts["later::new"], len(merged(project))) == (0, 11, "Passed", 11)


def test_a_broken_spec_or_a_target_that_no_test_answers_for_fails_ctest(project):
    project.spec(shell("t", "true"), build={"bad": {"command": "false", "outputs": "never"}})
    configure(project)
    assert ctest(project) == (8, {"a::t": "Passed"})
    assert merged(project)[-1]["id"] == "a::build:bad"
    project.write("specs/b.yaml", "tetsts: []")
    assert ctest(project)[0] != 0
    assert not (project.path / "b/hitrun-out/junit.xml").exists()


def test_the_projects_own_cmake_file(project):
    need("ctest")
    project.tool(
        "cmake", "-S", ROOT, "-B", "b", f"-DHITRUN_ARGS={';'.join(map(str, project.on_simulator()))}", check=True
    )
    code, verdicts = ctest(project, "-j4", "-L", "refusals")
    assert (code, list(verdicts.values())) == (0, ["Passed"] * 6)


def statuses(cases):
    return {case["id"]: case["status"] for case in cases}


def assert_as_hitrun_itself(project, *arguments):
    """Gives the statuses, which are the same both ways, as is whether the run is green."""
    direct = project.run(*arguments)
    code, _ = ctest(project, "-j4")
    assert statuses(merged(project)) == statuses(direct.report["cases"])
    assert (code == 0) == (direct.code == 0)
    return statuses(merged(project))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-k", "::plain$", "-k", "device=1"], ["plain", "dev[device=1]"]),
        (["--only", "a::dev[device=2]", "--only", "a::plain"], ["plain", "dev[device=2]"]),
        (["--only", "a::build:bad", "--only", "a::build:good"], ["build:bad", "build:good"]),
        (["--tag", ODD, "--skip-tag", "slow"], ["plain"]),
        (["-k", "plain", "--repeat", "2"], ["plain[repeat=1]", "plain[repeat=2]"]),
        (["-k", "too big"], ["too big"]),
        (["-k", "device=9|plain"], ["plain"]),
    ],
)
def test_the_same_cases_are_selected_as_by_hitrun_itself(project, arguments, expected):
    project.spec(
        shell("plain", "true", tags=[ODD]),
        shell("dev", "test {{ device }} != 1", each="device", tags=[ODD, "slow"]),
        shell("too big", "true", gpus=8),
        build={"bad": {"command": "false", "outputs": "never"}, "good": {"command": "touch made", "outputs": "made"}},
    )
    configure(project, *arguments)
    assert list(assert_as_hitrun_itself(project, *arguments)) == [f"a::{name}" for name in expected]


def test_shards_split_the_tests_and_builds_as_hitrun_does(project):
    project.spec(shell("t", "true", matrix={"n": [1, 2, 3]}), build={"bad": {"command": "false", "outputs": "never"}})
    ids, without_state = [], shutil.ignore_patterns(".hitrun")
    for shard in ("1/2", "2/2"):
        configure(project, "--shard", shard)
        ids += assert_as_hitrun_itself(project, "--shard", shard)
        kept = json.loads((project.path / "b/hitrun-out/results.json").read_text())["run"]["shard"]
        assert f"{kept['index']}/{kept['count']}" == shard
        shutil.copytree(project.path / "b/hitrun-out", project.path / f"shard{shard[0]}", ignore=without_state)
    assert list(project.hitrun("merge", "shard1", "shard2", "--out", "all").statuses.values()).count("error") == 1
    assert project.hitrun("merge", "shard1", "--out", "half").statuses["shard 2/2"] == "error"
    assert sorted(ids) == ["a::build:bad", "a::t[n=1]", "a::t[n=2]", "a::t[n=3]"]


def test_a_failed_build_is_reported_when_its_test_is_skipped(project):
    project.spec(
        shell("plain", "true"),
        shell("too big", "true", gpus=8, needs="bad"),
        build={"bad": {"command": "false", "outputs": "never"}},
    )
    configure(project)
    assert assert_as_hitrun_itself(project)["a::build:bad"] == "error"


def test_last_failed_until_the_run_is_green_and_after(project):
    mended = project.path / "mended"
    project.spec(
        shell("plain", "true"),
        shell("dev", f"test {{{{ device }}}} != 1 -o -e {mended}", each="device"),
        build={"late": {"command": f"cp {mended} copy", "outputs": "copy"}},
    )
    configure(project)
    assert_as_hitrun_itself(project)
    configure(project, "--last-failed")
    assert ctest(project) == (8, {"a::dev": "Failed"})
    mended.touch()
    green = assert_as_hitrun_itself(project, "--last-failed")
    assert green == {"a::dev[device=1]": "passed", "a::build:late": "passed"}
    assert ctest(project) == (0, {"a::plain": "Passed", "a::dev": "Passed"})


def test_last_failed_on_another_card_is_red(project):
    project.spec(shell("dev", "test $ROCR_VISIBLE_DEVICES != 1", each="device"))
    assert project.run("--out", "b/hitrun-out", env={"ROCR_VISIBLE_DEVICES": "1,2"}).code == 1
    configure(project, "--last-failed")
    assert ctest(project) == (8, {"a::dev": "Passed"})
    assert "in this run that id means" in merged(project)[-1]["message"]


def test_a_part_that_selects_nothing_is_a_skip_and_a_run_of_nothing_is_red(project):
    need("g++")
    project.write("specs/g.cpp", "#include <gtest/gtest.h>\nTEST(Suite, Case) {}\n")
    target = {"sources": "g.cpp", "compiler": "cxx", "link_flags": ["-lgtest", "-lgtest_main"]}
    project.spec(shell("plain", "true"), {"name": "g", "run": "g", "framework": "gtest"}, build={"g": target})
    configure(project, "-k", "plain")
    assert ctest(project) == (0, {"a::plain": "Passed", "a::g": "Skipped"})
    assert ctest(project, "-R", "report$") == (8, {})
    assert ctest(project, "-R", "a::g") == (8, {"a::g": "Skipped"})


def test_labels_stay_as_they_are(project):
    tags = [ODD, "a;b", "[open", "x[;y", "close]", "end\\", "a\\;b", "two words", "-dash", "OFF"]
    project.spec(shell("t", "true", tags=tags))
    configure(project)
    listed = json.loads(project.tool("ctest", "--test-dir", "b", "--show-only=json-v1", "-R", "a::t").stdout)
    labels = [each["value"] for test in listed["tests"] for each in test["properties"] if each["name"] == "LABELS"]
    assert labels == [sorted(tags)]


def test_a_program_asks_ctest_for_the_gpus_that_its_rules_need(project):
    rules = [{"match": "Passes$", "gpus": "all"}, {"match": "Fails", "skip": "known"}]
    run = [built("gtest", project.shared_builds), "--gtest_filter=A.Passes:A.Fails"]
    project.spec(
        {"name": "all", "run": run, "framework": "gtest", "cases": rules},
        {"name": "two", "run": run, "framework": "gtest", "gpus": 0, "cases": [rules[0] | {"gpus": 2}, rules[1]]},
    )
    gpus = [{"id": ordinal} for ordinal in "013"]
    resources = project.write("gpus.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}))
    configure(project)
    assert ctest(project, "--resource-spec-file", resources) == (0, {"a::all": "Passed", "a::two": "Passed"})
    cases = {case["name"]: case for case in merged(project)}
    assert "devices=0,1,3\n" in cases["all[case=A.Passes]"]["stdout"]
    assert "devices=0,1\n" in cases["two[case=A.Passes]"]["stdout"]
    assert [cases[f"{name}[case=A.Fails]"]["message"] for name in ("all", "two")] == ["known"] * 2


def test_another_ctest_folder_is_one_test_and_the_own_folder_is_refused(project):
    tests = "add_test(good true)\nadd_test(bad false)\nadd_test(off false)\n"
    project.write("other/CTestTestfile.cmake", tests)
    project.spec({"name": "other", "ctest": "../other", "gpus": 1, "cases": [{"match": "off", "skip": "known"}]})
    configure(project)
    expected = {"good": "passed", "bad": "failed", "off": "skipped"}
    assert assert_as_hitrun_itself(project) == {f"a::other[case={name}]": each for name, each in expected.items()}
    assert len(merged(project)[0]["held"]) == 1

    project.spec({"name": "itself", "ctest": "../b"})
    done = project.tool("ctest", "--test-dir", "b")
    assert done.returncode != 0
    assert "a.yaml:5:13: this folder has the tests of hitrun_discover_tests" in done.stderr


@pytest.mark.parametrize(("words", "code"), [((), 0), (("--fail-on-flaky",), 8)])
def test_a_pass_on_ctests_own_retry_is_flaky(project, words, code):
    project.spec(shell("t", f"! mkdir {project.path}/once"))
    configure(project, *words)
    assert ctest(project, "--repeat", "until-pass:2") == (code, {"a::t": "Passed"})
    case = merged(project)[0]
    assert (case["status"], len(case["tries"])) == ("flaky", 1)
    assert ctest(project)[0] == 0
    assert merged(project)[0]["status"] == "passed"


@pytest.fixture(params=["usual", "current"])
def each_cmake(project, request):
    if request.param == "current":
        need("a current CMake", "CMAKE_CURRENT_PREFIX" in os.environ)
        project.env["PATH"] = f"{os.environ['CMAKE_CURRENT_PREFIX']}/bin:{project.env['PATH']}"


@pytest.mark.usefixtures("each_cmake")
def test_a_test_that_ctest_could_not_start_is_an_error(project):
    project.spec(shell("host", "true", gpus=0), shell("device", "true"), shell("left out", "true"))
    resources = project.write("r.json", '{"version": {"major": 1, "minor": 0}, "local": [{"other": [{"id": "0"}]}]}')
    configure(project)
    assert ctest(project, "--resource-spec-file", resources, "-E", "left")[0] == 8
    assert statuses(merged(project)) == {"a::host": "passed", "a::device": "error"}


@pytest.mark.usefixtures("each_cmake")
def test_a_second_ctest_is_refused_while_the_first_runs(project):
    waits = f"cd {project.path}; touch began; until test -e go; do sleep 0.05; done"
    project.spec(shell("bad", "false"), shell("slow", waits, timeout=60), shell("quick", "true"))
    configure(project)
    with subprocess.Popen(["ctest"], cwd=project.path / "b", env=project.env, stdout=subprocess.DEVNULL):
        wait_until((project.path / "began").exists)
        second = ctest(project, "-R", "quick")
        project.write("go", "")
    assert second == (8, {"a::quick": "Not Run"})
    assert statuses(merged(project)) == {"a::bad": "failed", "a::slow": "passed", "a::quick": "passed"}
    assert ctest(project, "-R", "quick") == (0, {"a::quick": "Passed"})


def test_a_pattern_is_held_against_the_cases_of_every_program(project):
    project.spec(scripted(project, "a"), scripted(project, "b", name="u"))
    configure(project, "-k", "S.a", "-k", "S.b")
    assert ctest(project)[0] == 0
    configure(project, "-k", "S.a", "-k", "S.z", "--shard", "1/2")
    assert (ctest(project)[0], statuses(merged(project))) == (
        8,
        {"a::t[case=S.a]": "passed", "hitrun::-k S.z": "error"},
    )


def test_an_empty_shard_passes_and_args_may_name_the_output_folder(project):
    project.spec(shell("t", "true"))
    configure(project, "--shard", "2/2", "--out", project.path / "own")
    assert (ctest(project), (project.path / "own/junit.xml").exists()) == ((0, {}), True)


def test_last_failed_takes_the_same_gpu_and_forgets_a_deleted_test(project):
    project.spec(shell("t", "false"), shell("deleted", "false"))
    project.run("--out", "b/hitrun-out", "--pin-devices", "2")
    project.spec(shell("t", "true"))
    configure(project, "--last-failed")
    assert (ctest(project), merged(project)[0]["held"]) == ((0, {"a::t": "Passed"}), [2])
