import json
from xml.etree import ElementTree

from cmake_tools import configure, ctest
from harness import ROOT, SHOW_DEVICES, need, shell

ODD = 'it\'s "odd"; ${x} $<y> [é ]=] \\'


def merged(project):
    return json.loads((project.path / "b/hitrun-out/results.json").read_text())["cases"]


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


def test_resource_groups_choose_the_devices(project):
    project.spec(
        shell("one", SHOW_DEVICES, matrix={"n": [1, 2, 3]}),
        shell("pair", SHOW_DEVICES, gpus=2),
        shell("all", SHOW_DEVICES, gpus="all"),
        shell("too many", "false", gpus=3),
        {"name": "check", "expect": {"device_count": 2}},
    )
    gpus = [{"id": "1", "slots": 2}, {"id": "3", "slots": 2}]
    resources = project.write("gpus.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}))
    configure(project)
    code, verdicts = ctest(project, "-j8", "--resource-spec-file", resources)
    assert (code, verdicts["a::too many"], verdicts["a::check"]) == (0, "Skipped", "Passed")
    seen = [set(case["stdout"].strip().removeprefix("devices=").split(",")) for case in merged(project)[:5]]
    assert all(devices in ({"1"}, {"3"}) for devices in seen[:3])
    assert seen[3:] == [{"1", "3"}] * 2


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
