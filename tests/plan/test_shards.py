import json
import random

import pytest

from harness import shell
from hitrun.plan.shards import assign


@pytest.fixture
def suite(project):
    for name in "ab":
        project.write(f"specs/{name}.cpp", "int main() {}")
        tests = (
            shell("t", "test {{ n }} != 3", matrix={"n": [1, 2, 3]}),
            {"name": "own", "run": name, "each": "device"},
        )
        project.spec(*tests, build={name: {"sources": f"{name}.cpp", "compiler": "cxx"}}, name=name)
    return project


def essence(result):
    return [
        (each.get("classname"), each.get("name"), [child.tag for child in each][:1] == ["failure"])
        for each in result.junit.iter("testcase")
    ]


def test_merged_shards_give_what_one_run_gives(suite):
    shards = [suite.run("--shard", f"{index}/9", "--out", f"s{index}") for index in range(1, 10)]
    assert [shard.stdout.count("(link)") for shard in shards[1:]].count(1) in (1, 2)
    assert (shards[-1].code, shards[-1].statuses) == (0, {})
    whole = suite.run()
    merged = suite.hitrun("merge", *(f"s{index}" for index in range(9, 0, -1)), "--out", "all")
    assert (merged.code, merged.report["summary"], essence(merged)) == (
        whole.code,
        whole.report["summary"],
        essence(whole),
    )


@pytest.mark.parametrize(
    ("folders", "said"),
    [
        (["s1"], "shard 2/2 is missing"),
        (["s1", "s2", "s2"], "shard 2/2 is repeated"),
        (["s1", "s2", "absent"], "absent holds no results"),
        (["s1", "other"], "not the shards of one run"),
        (["s1", "refused"], "too few devices"),
    ],
)
def test_a_merge_is_red_unless_every_shard_is_there_once_and_whole(project, folders, said):
    project.spec(shell("t", "true", matrix={"n": [1, 2, 3, 4]}))
    project.run("--shard", "1/2", "--out", "s1")
    for out, more in {"s2": [], "other": ["-k", "n=[12]"], "refused": ["--min-devices", "9"]}.items():
        project.run("--shard", "2/2", "--out", out, *more)
    assert project.hitrun("merge", "s1", "s2").code == 0
    result = project.hitrun("merge", *folders)
    assert (result.code, said in result.stdout, result.junit.get("errors") != "0") == (1, True, True)


def test_a_broken_target_whose_only_test_is_skipped_is_reported_by_its_shard(project):
    project.spec(
        shell("a", "true"),
        {"name": "b", "run": "bad", "gpus": 9},
        build={"bad": {"command": "false", "outputs": "bad"}},
    )
    assert project.run("--shard", "2/2").statuses == {"b": "skipped", "build:bad": "error"}


def test_timings_balance_64_shards_within_5_percent():
    chance = random.Random(1)
    seconds = {f"a::t[n={n}]": chance.lognormvariate(0, 1.5) for n in range(10_000)}
    shard_of = assign(list(seconds), 64, seconds)
    loads = [sum(seconds[test] for test in seconds if shard_of[test] == index) for index in range(1, 65)]
    assert max(loads) <= 1.05 * max(sum(loads) / 64, *seconds.values())


@pytest.mark.slow
def test_timings_may_be_the_results_that_the_run_replaces(project):
    project.spec(shell("long", "sleep 1.5"), shell("short", "true", matrix={"n": [1, 2, 3]}))
    project.run()
    listed = project.hitrun("list", "specs", "--json", "--shard", "2/2", "--timings", "hitrun-out/results.json")
    assert len(json.loads(listed.stdout)) == 3
    assert list(project.run("--shard", "1/2", "--timings", "hitrun-out/results.json").cases) == ["long"]


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        ({"specs/a.yaml": "tests: [{name: a, run: 'true'}, {name: b, each: device, run: 'false'}]"}, []),
        ({"specs/hitrun.yaml": "defaults: {timeout: 1m}"}, []),
        ({}, ["-k", "::a|device=0"]),
        ({}, ["--repeat", "2"]),
    ],
)
def test_a_merge_is_red_if_shards_differ_in_their_specs_or_selection(project, changed, options):
    project.write("specs/a.yaml", "tests: [{name: a, run: 'true'}, {name: b, each: device, run: 'true'}]")
    project.run("--shard", "2/2", "--out", "s2")
    for name, content in changed.items():
        project.write(name, content)
    assert project.run("--shard", "1/2", "--out", "s1", *options).code == 0
    assert project.hitrun("merge", "s1", "s2").statuses["shards"] == "error"


def test_shards_from_other_checkouts_merge(project):
    text = "tests:\n  - {name: a, run: 'true'}\n  - {name: b, run: 'true'}\n"
    project.write("one/a.yaml", text)
    project.write("two/a.yaml", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    project.run("--shard", "1/2", "--out", "s1", path="one")
    project.run("--shard", "2/2", "--out", "s2", path="two")
    assert project.hitrun("merge", "s1", "s2").code == 0


def test_a_merge_of_two_commits_is_red(project):
    project.spec(shell("t", "true", matrix={"n": [1, 2]}))
    for index in (1, 2):
        project.run("--shard", f"{index}/2", "--out", f"s{index}", env={"HITRUN_COMMIT": f"c{index}"})
    merged = project.hitrun("merge", "s1", "s2")
    assert (merged.code, merged.statuses["commits"], merged.junit.get("errors")) == (1, "error", "1")
