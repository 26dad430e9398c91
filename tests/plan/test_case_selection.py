"""A program's cases in selections, listings, shards and timings."""

import json
from collections import Counter

import pytest

from harness import shell
from scripted_cases import by_case, scripted

UNLISTED = "could be selected"


def ids(result):
    return [case["id"] for case in result.report["cases"]]


def listed(project, *options, sim="mi300x:4"):
    result = project.hitrun("list", "specs", "--cases", "--json", *project.on_simulator(sim), *options)
    assert result.code == 0, result
    return [case["id"] for case in json.loads(result.stdout)]


@pytest.mark.parametrize("choice", [["-k", "S.a"], ["--tag", "quick"]])
def test_a_program_that_selection_leaves_out_cannot_fail_the_run(project, choice):
    keys = {"framework": "gtest", "cases": [{"match": "a$", "tags": "quick"}]}
    project.spec(
        scripted(project, "a b", **keys),
        {"name": "missing", "run": "./missing", **keys},
        {"name": "crashes", "run": ["sh", "-c", "kill -SEGV $$"], **keys},
        {"name": "unbuilt", "run": "bad", **keys},
        build={"bad": {"command": "false", "outputs": "never"}},
    )
    result = project.run(*choice)
    assert (result.code, ids(result), result.stdout.count(UNLISTED)) == (0, ["a::t[case=S.a]"], 3), result
    alone = project.run(choice[0], "nothing_else")
    assert (alone.code, alone.statuses) == (1, dict.fromkeys(["missing", "crashes", "unbuilt"], "error"))


def test_a_program_whose_known_cases_are_selected_must_list_them(project):
    project.spec(scripted(project, "a"), scripted(project, "a b", name="u"))
    project.run()
    project.spec(scripted(project, "a b c"), {"name": "u", "run": "./gone", "framework": "gtest"})
    assert project.run("-k", "S.c").code == 0
    assert project.run("-k", "S.b").statuses == {"t[case=S.b]": "passed", "u": "error"}
    named = project.run("--only", "a::t", "--only", "a::u[case=S.c]", "-k", "S.c", "--out", "new")
    assert named.statuses == {"t[case=S.c]": "passed", "u": "error"}


def test_list_cases_builds_only_programs_and_runs_nothing(project):
    mark = project.path / "ran"
    test = scripted(
        project, "a b c", f"touch {mark}", cases=[{"match": "b$", "skip": "later"}, {"tag": "x", "gpus": 2}]
    )
    build = {
        "unit": {"command": f"cp {test['run'][0]} listed-unit", "outputs": "listed-unit"},
        "other": {"command": f"touch {mark}", "outputs": "unlisted-other"},
    }
    project.spec(test | {"run": "unit"}, {"name": "plain", "run": "other", "each": "device"}, build=build)
    result = project.hitrun("list", "specs", "--cases", *project.on_simulator("mi300x:2"))
    assert result.stdout.splitlines() == [
        "a::t[case=S.a]",
        "a::t[case=S.b]  (skip: later)",
        "a::t[case=S.c]",
        "a::plain[device=0]",
        "a::plain[device=1]",
    ], result
    assert (result.code, result.stderr.count("matches no case"), mark.exists()) == (0, 1, False)
    assert listed(project, "-k", "S.[ac]") == ["a::t[case=S.a]", "a::t[case=S.c]"]
    assert project.hitrun("list", "specs", "--cases", *project.on_simulator(), "-k", "nothing").code == 2
    assert project.hitrun("list", "specs", env=project.without_tools()).stdout == "a::t\na::plain\n"


def test_list_cases_fails_for_a_program_that_gives_no_list(project):
    project.spec({"name": "t", "run": "./missing", "framework": "gtest"})
    result = project.hitrun("list", "specs", "--cases", *project.on_simulator())
    assert (result.code, result.stdout) == (1, "a::t  (error: specs/missing does not exist)\n")


def test_shards_split_cases_evenly_and_merge_into_the_whole_run(project):
    rules = [{"match": "typo", "skip": "x"}]
    project.spec(
        scripted(project, " ".join("abcdefghij"), "test $CASE != c", cases=rules),
        scripted(project, "a", name="filtered", env={"GTEST_FILTER": "Nothing"}),
        scripted(project, "a", name="greedy", gpus=9),
        {"name": "broken", "run": "./missing", "framework": "gtest"},
        shell("plain", "true", matrix={"n": [1, 2]}),
    )
    whole = project.run()
    shards = [project.run("--shard", f"{index}/4", "--out", f"s{index}") for index in range(1, 5)]
    ran = [[case["id"] for case in shard.report["cases"] if "command" in case] for shard in shards]
    assert (list(map(len, ran)), set(Counter(sum(ran, [])).values())) == ([3] * 4, {1})  # noqa: RUF017
    merged = project.hitrun("merge", "s3", "s1", "s4", "s2", "--out", "all")
    assert list(merged.statuses.items()) == list(whole.statuses.items())
    assert merged.report["run"]["notes"] == whole.report["run"]["notes"]


def test_a_listed_shard_is_the_one_that_runs(project):
    project.spec(scripted(project, "a b c d e"), shell("plain", "true"))
    options = ("--shard", "2/2", "-k", "S.[a-d]|plain")
    assert listed(project, *options) == ids(project.run(*options)) == ["a::t[case=S.a]", "a::t[case=S.c]"]
    assert project.run("--shard", "9/9").code == 0


def test_merge_refuses_shards_whose_programs_listed_different_cases(project):
    project.spec(scripted(project, "", inherit_env="CASES") | {"env": {"SCRIPT": "true"}})
    project.run("--shard", "1/2", "--out", "s1", env={"CASES": "a b c"})
    project.run("--shard", "2/2", "--out", "s2", env={"CASES": "a b"})
    merged = project.hitrun("merge", "s1", "s2")
    assert (merged.code, "listed different ones" in merged.cases["shards"]["message"]) == (1, True)


def test_machines_with_different_numbers_of_devices_split_alike(project):
    project.spec(scripted(project, "a b c d", each="device"))
    project.run("--shard", "1/2", "--out", "s1", sim="mi300x:1")
    project.run("--shard", "2/2", "--out", "s2", sim="mi300x:2")
    merged = project.hitrun("merge", "s1", "s2")
    assert (merged.code, len(merged.cases)) == (0, 6), merged


@pytest.mark.parametrize("keys", [{}, {"each": "device"}])
def test_timings_give_a_long_case_a_shard_of_its_own(project, keys):
    project.spec(scripted(project, "a b long c", **keys), shell("plain", "true", matrix={"n": [1, 2, 3, 4]}))
    report = project.run(sim="mi300x:1").report
    for case in report["cases"]:
        case["duration"] = 70.0 if "long" in case["id"] else 10.0
    project.write("timings.json", json.dumps(report))
    shards = [listed(project, "--shard", f"{index}/2", "--timings", "timings.json", sim="mi300x:1") for index in (1, 2)]
    assert (list(map(len, shards)), "long" in shards[0][0]) == ([1, 7], True)


def test_the_longest_case_starts_first_in_the_next_run(project):
    project.spec(scripted(project, "a long", "test $CASE = a || sleep 1"))
    project.run()
    started = by_case(project.run("-j", "1"), "started")
    assert started["long"] < started["a"]


def test_last_failed_follows_cases_through_shards_and_a_broken_listing(project):
    test = scripted(project, "a b c d", f"test $CASE = a -o -e {project.path}/mended")
    project.spec(test)
    project.run()
    for index in (1, 2):
        project.tool("cp", "-r", "hitrun-out", f"s{index}", check=True)
    shards = [by_case(project.run("--last-failed", "--shard", f"{n}/2", "--out", f"s{n}")) for n in (1, 2)]
    assert [list(shard) for shard in shards] == [["b", "d"], ["c"]]
    project.spec(test | {"run": "./gone"})
    assert project.run("--last-failed").statuses == {"t": "error"}
    project.spec(test)
    project.write("mended", "")
    assert by_case(project.run("--last-failed")) == dict.fromkeys("abcd", "passed")
    assert "no case failed" in project.run("--last-failed").stdout
