"""Ids that print alike, and ids that look like something else."""

import json

import pytest

from harness import shell
from hitrun.model.ids import CaseId

BROKEN = {"p": {"command": "false", "outputs": "p"}}


@pytest.mark.parametrize(
    ("case_id", "printed", "base"),
    [
        (CaseId("a::t[n=1]"), "a::t[n=1]", "a::t[n=1]"),
        (CaseId("a::t", (0,), repeat=2), "a::t[device=0][repeat=2]", "a::t[device=0]"),
        (
            CaseId("a::t", (1, 0), "", 1, "n1"),
            "a::t[src=1,dst=0][case=][repeat=1][node=n1]",
            "a::t[src=1,dst=0][case=]",
        ),
    ],
)
def test_an_id_prints_as_the_first_release_printed_it(case_id, printed, base):
    assert (str(case_id), case_id.base) == (printed, base)


@pytest.mark.parametrize(
    ("tests", "keys", "options", "case_id"),
    [
        ([{"matrix": {"device": [0]}}, {"each": "device"}], {}, [], "a::t[device=0]"),
        ([{"matrix": {"device": [0]}}, {"each": "device"}], {}, ["--shard", "2/2"], "a::t[device=0]"),
        ([{"name": "t[src=0,dst=1]"}, {"each": "pair"}], {}, [], "a::t[src=0,dst=1]"),
        ([{"matrix": {"repeat": [2]}, "skip": "later"}, {}], {}, ["--repeat", "2"], "a::t[repeat=2]"),
        ([{"matrix": {"repeat": [1]}}, {}], {}, ["--repeat", "2", "--only", "a::t[repeat=1]"], "a::t[repeat=1]"),
        (
            [{"name": "t[device=0][repeat=2]"}, {"each": "device"}],
            {},
            ["--repeat", "2", "--only", "a::t[device=0][repeat=2]"],
            "a::t[device=0][repeat=2]",
        ),
        ([{"name": "build:p"}], {"build": BROKEN}, [], "a::build:p"),
    ],
)
def test_two_cases_that_print_alike_are_a_fault_before_anything_runs(project, tests, keys, options, case_id):
    project.spec(*(shell("t", f"touch {project.path}/ran") | test for test in tests), **keys)
    result = project.run(*options)
    assert (result.code, result.report, f"duplicate id '{case_id}'" in result.stderr) == (2, None, True), result
    assert not (project.path / "ran").exists()
    assert ("--repeat" in options) or f"duplicate id '{case_id}'" in project.hitrun("check", "specs").stderr


def test_ids_that_only_could_clash_still_run(project):
    project.spec(
        shell("t", "true", matrix={"device": [7]}),
        shell("t", "true", each="device"),
        shell("build:p", "true"),
        build={"p": {"command": "touch p", "outputs": "p"}},
    )
    assert project.run(sim="mi300x:1").statuses == dict.fromkeys(["t[device=7]", "t[device=0]", "build:p"], "passed")


@pytest.mark.parametrize("axis", ["repeat", "case", "node", "device"])
def test_a_matrix_may_have_an_axis_named_as_a_suffix_is(project, axis):
    project.spec(shell("t", "true"), shell("t", "false", matrix={axis: [9]}))
    wanted = {f"t[{axis}=9]": "failed"}
    assert f"--only 'a::t[{axis}=9]'" in project.run().cases[f"t[{axis}=9]"]["rerun"]
    assert project.run("--only", f"a::t[{axis}=9]").statuses == wanted
    assert project.run("--only", "a::t").statuses == {"t": "passed"}
    assert project.run("--last-failed").statuses == wanted
    repeated = project.run("--repeat", "2", "--only", f"a::t[{axis}=9]")
    assert list(repeated.cases) == [f"t[{axis}=9][repeat={number}]" for number in (1, 2)]


def test_the_id_of_a_repeat_selects_its_case(project):
    project.spec(shell("t", "true", each="device"), shell("u", "true"))
    assert list(project.run("--only", "a::t[device=1][repeat=2]").cases) == ["t[device=1]"]


@pytest.mark.parametrize("name", ["t[device=0]x", "t[device=7]", "t[device=1]", "t[device=9]", "t[repeat=1]"])
def test_list_and_run_agree_on_an_id(project, name):
    namesakes = (shell(each, "true") for each in ("t[device=0]x", "t[device=7]"))
    project.spec(shell("t", "true", each="device"), *namesakes)
    ran = project.run("--only", f"a::{name}", sim="mi300x:2")
    listed = project.hitrun("list", "specs", "--sim", "mi300x:2", "--only", f"a::{name}")
    tests = {case.get("test", case["id"]) for case in ran.report["cases"]} if ran.report else set()
    assert (listed.code, set(listed.stdout.splitlines()) if tests else set()) == (ran.code, tests)


def test_list_and_run_refuse_an_absent_id_beside_one_that_is_there(project):
    project.spec(shell("t", "true", each="device"), shell("u", "true"))
    for verb in ("list", "run"):
        result = project.hitrun(verb, "specs", *project.on_simulator(), "--only", "a::u", "--only", "a::t[device=9]")
        assert (result.code, "no case has the id 'a::t[device=9]'" in result.stderr) == (2, True)


@pytest.mark.parametrize("pattern", ["device=1", "device=3", "one$", "each$", "dst=0", r"\]$", "nothing"])
def test_list_and_run_agree_on_a_pattern(project, pattern):
    project.spec(
        shell("one", "true"),
        shell("each", "true", each="device"),
        shell("pair", "true", each="pair"),
        shell("off", "true", each="device", skip="later"),
    )
    ran = project.run("-k", pattern, sim="mi300x:2")
    listed = project.hitrun("list", "specs", "--json", "--sim", "mi300x:2", "-k", pattern)
    tests = [case.get("test", case["id"]) for case in ran.report["cases"]] if ran.report else []
    assert (listed.code, [test["id"] for test in json.loads(listed.stdout or "[]")]) == (
        ran.code,
        [*dict.fromkeys(tests)],
    )


def test_no_two_cases_share_a_junit_class_and_name(project):
    project.spec(shell("t", "true"), name="x.y")
    project.spec(shell("t", "false"), name="x_y")
    cases = project.run().junit.iter("testcase")
    assert [(case.get("classname"), case.get("name")) for case in cases] == [
        ("sim-amd.x_y", "t"),
        ("sim-amd.x_y", "t (x_y, 1)"),
    ]
