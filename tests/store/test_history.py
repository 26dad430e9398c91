"""What a run says has changed."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmake_tools import configure, ctest, merged
from harness import DATA, need, shell, wait_until
from history_tools import add_runs, changes, findings, measured, night, run_count, steer, steered
from hitrun.store.history import changes as judge
from scripted_cases import scripted


def test_each_kind_of_change(project):
    names = ("same", "breaks", "stays", "mended", "skips", "goes")
    project.spec(*(steered(project, name) for name in names))
    first = night(project, scripts=dict.fromkeys(names, "true") | {"stays": "false", "mended": "false"})
    assert changes(first) == {"stays": "new_failure", "mended": "new_failure"}
    assert (first.report["run"]["vanished"], "no earlier run on sim-amd gfx942" in first.stdout) == (None, True)

    project.spec(*(steered(project, name) for name in names[:-1]))
    second = night(project, scripts={"breaks": "exit 3", "mended": "true", "skips": "exit 77"})
    assert changes(second) == {
        "breaks": "new_failure",
        "stays": "known_failure",
        "mended": "fixed",
        "skips": "newly_skipped",
    }
    assert (second.code, second.report["run"]["vanished"]) == (1, ["a::goes"])
    assert "; 1 new failure, 1 vanished, 1 newly skipped, 1 known failure, 1 fixed;" in second.stdout.splitlines()[-1]
    assert f"a::stays (known, since run {first.report['run']['id']}" in second.stdout
    assert "VANISHED 1 case of the last whole run\n  a::goes\n" in second.stdout

    third = night(project)
    assert (third.code, third.report["run"]["vanished"]) == (1, [])
    assert changes(third) == {"breaks": "known_failure", "stays": "known_failure"}


@pytest.mark.parametrize(
    ("record", "now", "change"),
    [
        ("", "f", "new_failure"),
        ("", "s", None),
        ("fs\0", "f", "known_failure"),
        ("fs", "p", "fixed"),
        ("f", "k", None),
        ("f", "x", None),
        ("x", "f", "new_failure"),
        ("pe", "f", "new_failure"),
        ("fe", "f", "known_failure"),
        ("pe", "e", "known_failure"),
        ("m", "p", "fixed"),
        ("f\0", "s", "newly_skipped"),
        ("ps\0", "s", None),
    ],
)
def test_a_change_from_a_record(record, now, change):
    assert judge.change(record, now) == change


@given(st.text("pkfmesx\0", max_size=12), st.sampled_from("fme"))
def test_a_failure_is_known_only_if_nothing_has_passed_since_the_last(record, now):
    since = judge.failing_since(record + now)
    assert set((record + now)[since:]) <= set("fmes\0")
    assert (record + now)[since] in "fme"
    assert judge.change(record, now) == ("new_failure" if since == len(record) else "known_failure")


@pytest.mark.parametrize("narrowing", [("-k", "one"), ("--shard", "1/2"), ("--skip-tag", "x"), ("--fail-fast", "-j1")])
def test_nothing_vanishes_from_a_part_of_the_suite(project, narrowing):
    project.spec(steered(project, "one"), shell("two", "true", tags="x"), shell("three", "true"))
    night(project, scripts={"one": "true"})
    part = night(project, *narrowing, scripts={"one": "false"})
    assert part.report["run"]["vanished"] is None
    project.spec(steered(project, "one"), shell("three", "true"))
    assert night(project, path="./specs/").report["run"]["vanished"] == ["a::two"]


def test_other_paths_platforms_and_architectures_are_kept_apart(project):
    project.spec(shell("t", "false"))
    project.spec(shell("u", "true"), name="b")
    night(project)
    assert changes(night(project, sim="mi210:1")) == changes(night(project, sim="h200:1")) == {"t": "new_failure"}
    one_file = night(project, path="specs/a.yaml")
    assert (changes(one_file), one_file.report["run"]["vanished"]) == ({"t": "known_failure"}, None)
    kinds = [(each["platform"], each["arch"], len(each["runs"])) for each in findings(project)]
    assert kinds == [("sim-amd", "gfx90a", 1), ("sim-amd", "gfx942", 2), ("sim-nvidia", "sm_90", 1)]


def test_a_lost_device_and_a_program_that_is_now_skipped_are_lost_coverage(project):
    project.spec(shell("d", "true", each="device"), scripted(project, "a b"))
    night(project)
    project.spec(shell("d", "true", each="device"), scripted(project, "a b", skip="later"))
    result = night(project, sim="mi300x:3")
    assert result.report["run"]["vanished"] == ["a::d[device=3]", "a::t[case=S.a]", "a::t[case=S.b]"]
    assert changes(result) == {"t": "newly_skipped"}
    assert changes(night(project, sim="mi300x:3")) == {}


def test_a_case_that_a_stop_kept_from_running_is_not_known_to_fail(project):
    project.spec(shell("first", "false"), shell("second", "sleep 1; false"))
    assert changes(night(project, "--fail-fast", "-j2")) == {"first": "new_failure"}
    assert changes(night(project)) == {"first": "known_failure", "second": "new_failure"}


def test_repeats_count_as_one_case(project):
    project.spec(shell("t", f"mkdir {project.path}/once"))
    repeated = night(project, "--repeat", "3", "-j1")
    assert changes(repeated) == {"t[repeat=2]": "new_failure", "t[repeat=3]": "new_failure"}
    again = night(project)
    assert (changes(again), again.report["run"]["vanished"]) == ({"t": "known_failure"}, [])
    assert [each["id"] for each in findings(project)[0]["flaky"]] == ["a::t"]


def test_merged_shards_take_the_place_of_their_parts(project):
    project.spec(shell("t", "false"), shell("u", "true"), shell("v", "true"))
    for index in (1, 2):
        night(project, "--shard", f"{index}/2", "--out", index)
    for _ in range(2):
        whole = project.hitrun("merge", 1, 2, "--history", "h.db")
        assert (changes(whole), run_count(project)) == ({"t": "new_failure"}, 1)
    assert "there already" in project.hitrun("history", "h.db", "--add", 1).stdout

    project.spec(shell("t", "false"), shell("u", "true"))
    for index in (1, 2):
        project.run("--shard", f"{index}/2", "--out", index)
    assert project.hitrun("merge", 1, "--history", "h.db").report["run"]["vanished"] is None
    whole = project.hitrun("merge", 1, 2, "--history", "h.db")
    assert (changes(whole), whole.report["run"]["vanished"]) == ({"t": "known_failure"}, ["a::v"])
    assert run_count(project) == 2


def test_under_ctest_the_report_compares_and_adds_once(project):
    project.spec(shell("t", "false"), shell("u", "true"), shell("v", "true"))
    configure(project, "--history", "h.db")
    ctest(project)
    ctest(project, "-R", "a::t")
    assert [case.get("change") for case in merged(project)] == ["known_failure"]
    assert '"vanished":null' in (project.path / "b/hitrun-out/results.json").read_text()
    project.spec(shell("t", "false"), shell("u", "true"))
    ctest(project)
    assert '"vanished":["a::v"]' in (project.path / "b/hitrun-out/results.json").read_text()
    assert run_count(project) == 3


def test_a_run_records_its_id_and_commit(project):
    need("git")
    project.spec(shell("t", "true"))
    assert night(project, env={"CI_COMMIT_SHA": "of-the-job"}).report["run"]["commit"] == "of-the-job"
    project.tool("git", "init", "specs", check=True)
    who = ("-c", "user.name=test", "-c", "user.email=")
    project.tool("git", "-C", "specs", *who, "commit", "--allow-empty", "-m", "first", check=True)
    head = project.tool("git", "-C", "specs", "rev-parse", "HEAD").stdout.strip()
    last = night(project, env={"CI_COMMIT_SHA": "of-the-job"}).report["run"]
    night(project, env={"HITRUN_COMMIT": "named"})
    runs = findings(project)[0]["runs"]
    assert [run["commit"] for run in runs] == ["of-the-job", head, "named"]
    assert (runs[1]["id"], len({run["id"] for run in runs})) == (last["id"], 3)


def test_what_hitrun_history_finds(project):
    project.spec(*(shell(name, "true") for name in ("broken", "flaky", "mended", "slow", "sinks", "noisy")))
    days = [
        {
            "broken": {"status": "failed" if day >= 15 else "passed", "held": [2]},
            "flaky": {"status": "flaky" if day % 5 == 1 else "passed"},
            "mended": {"status": "error" if day == 4 else "passed", "held": []},
            "slow": {"duration": 1.0 if day < 12 else 3.0},
            "sinks": measured(990 - 10 * day),
            "noisy": measured(900 + 100 * (day % 3)),
        }
        for day in range(20)
    ]
    add_runs(project, project.run("-j1"), days)
    (found,) = findings(project)
    (broken,) = found["failing"]
    assert (broken["id"], broken["rate"], broken["first_bad_run"]["commit"]) == ("a::broken", 0.25, "c15")
    assert broken["last_good_run"]["id"] == "day-14"
    assert [(each["id"], each["bad_runs"], each["runs"]) for each in found["flaky"]] == [("a::flaky", 4, 20)]
    assert found["slower"] == [{"id": "a::slow", "before": 1, "now": 3, "runs": 20}]
    assert [(each["id"], each["before"], each["now"]) for each in found["drifting"]] == [("a::sinks", 970, 820)]
    assert [(each["pci"], each["failures"]) for each in found["devices"] if each["failures"]] == [("0000:0b:00.0", 5)]
    shown = project.hitrun("history", "h.db").stdout
    assert "a::broken  5/20 (25.0%)  day-15 of commit c15  day-14 of commit c14" in shown
    (chosen,) = findings(project, "-k", "flaky")
    assert (chosen["failing"], chosen["drifting"], len(chosen["flaky"])) == ([], [], 1)
    assert project.hitrun("history", "h.db", "-k", "typo").code == project.hitrun("history", "typo.db").code == 2


def test_a_failing_test_that_was_removed_is_no_longer_listed(project):
    project.spec(shell("t", "false"), shell("u", "true"))
    night(project)
    night(project, "-k", "u")
    assert [each["id"] for each in findings(project)[0]["failing"]] == ["a::t"]
    project.spec(shell("u", "true"))
    night(project)
    assert findings(project)[0]["failing"] == []


def test_a_retired_device_is_new_each_time_that_it_comes_back(project):
    steer(project, t="test $ROCR_VISIBLE_DEVICES != 3")
    project.spec(steered(project, "t", matrix={"n": list(range(40))}))
    assert list(changes(night(project)).values()) == ["new_failure"]
    assert list(changes(night(project)).values()) == ["known_failure"]
    worst = findings(project)[0]["devices"][0]
    assert (worst["pci"], worst["retirements"], worst["failures"]) == ("0000:0e:00.0", 2, worst["tries"])
    assert night(project, sim="mi300x:3").report["run"]["vanished"] == []
    assert list(changes(night(project)).values()) == ["new_failure"]


def test_the_first_releases_results_are_added_once(project):
    shutil.copytree(DATA / "release-1", project.path / "old")
    paths = ("old/finished", "old/finished/results.json", "absent", DATA / "results-1.json")
    result = project.hitrun("history", "h.db", "--add", *paths)
    assert (result.code, "absent" in result.stderr, result.stdout.count("hitrun: added ")) == (2, True, 2), result
    assert "hitrun: added" not in project.hitrun("history", "h.db", "--add", *paths).stdout
    assert project.hitrun("merge", "old/finished", "--history", "h.db").code == 1
    assert run_count(project) == 2


@given(st.lists(st.floats(-1e300, 1e300), max_size=15))
def test_a_drift_has_the_direction_of_its_ends(values):
    there, back = judge.drift(values), judge.drift(values[:1] * len(values))
    assert back is None
    assert there is None or (there.now > there.before) == (values[-1] > values[0])


class TestShardsThatRunAgain:
    @pytest.fixture(autouse=True)
    def _one_green_night(self, project):
        project.spec(steered(project, "a"), steered(project, "b"))
        night(project, scripts={"a": "true", "b": "true"})

    def shard(self, project, index, script, *words):
        steer(project, a=script, b=script)
        project.run("--shard", f"{index}/2", "--out", f"s{index}", *words)

    def merge(self, project):
        return project.hitrun("merge", "s1", "s2", "--history", "h.db")

    def test_before_the_merge_its_first_try_is_not_the_last_word(self, project):
        for index, script in ((1, "true"), (2, "false"), (2, "true")):
            self.shard(project, index, script, "--history", "h.db")
        assert self.merge(project).code == 0
        assert findings(project)[0]["failing"] == []

    def test_before_the_merge_its_first_try_hides_no_news(self, project):
        for index, script in ((2, "exit 77"), (1, "true"), (2, "exit 77")):
            self.shard(project, index, script, "--history", "h.db")
        assert list(changes(self.merge(project)).values()) == ["newly_skipped"]

    def test_after_a_merge_the_second_merge_is_added_too_and_once(self, project):
        self.shard(project, 1, "true")
        self.shard(project, 2, "false")
        self.merge(project)
        self.shard(project, 2, "true")
        self.merge(project)
        assert "it is there already" in self.merge(project).stdout
        assert (run_count(project), findings(project)[0]["failing"]) == (3, [])


@pytest.mark.parametrize(
    ("script", "words", "keys"), [("exit 77", ["--fail-on-skip"], {}), ("true", [], {"xfail": "a bug"})]
)
def test_a_skip_or_pass_that_counted_as_a_failure_makes_no_failure_known(project, script, words, keys):
    project.spec(steered(project, "t", **keys))
    assert night(project, *words, scripts={"t": script}).statuses == {"t": "failed"}
    project.spec(steered(project, "t"))
    assert changes(night(project, scripts={"t": "false"})) == {"t": "new_failure"}


def test_cases_that_went_while_their_program_was_broken_have_vanished(project):
    def vanished(*names):
        project.write("b/CTestTestfile.cmake", "\n".join(names))
        result = project.hitrun("--ctest", "b", "--sim", "mi300x:4", "--history", "h.db")
        return result.report["run"]["vanished"]

    need("ctest")
    vanished("add_test(a true)", "add_test(b true)")
    assert vanished("broken(") == ["ctest::a", "ctest::b"]
    assert vanished("broken(") == []
    assert vanished("add_test(a true)") == ["ctest::b"]


def test_a_case_whose_repeats_were_cut_short_is_not_fixed(project):
    project.spec(steered(project, "t"))
    night(project, scripts={"t": "false"})
    steer(project, t=f"mkdir {project.path}/once || {{ touch {project.path}/hangs; sleep 600; }}")
    process = project.start_run("--history", "h.db", "--repeat", 3, "-j", 1)
    wait_until((project.path / "hangs").exists)
    process.terminate()
    result = project.finish(process)
    assert (changes(result), "1/2 (50%)" in result.stdout) == ({}, True)
    assert [each["id"] for each in findings(project)[0]["failing"]] == ["a::t"]
