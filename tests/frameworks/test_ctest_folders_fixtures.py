"""CTest's fixtures and `DEPENDS`, under each way to run and to stop."""

import signal

import pytest

from ctest_folders import (
    add_test,
    ctest_verdicts,
    each_ctest,
    run_on_gpus,
    run_on_host,
    script,
    use_ctest,
    write_folder,
)
from harness import is_running, read_pids, wait_until

DAEMON = "setsid sleep 100 >/dev/null 2>&1 & echo $! > daemon"
IS_UP = "kill -0 $(cat daemon)"


def noted(name, text="true", **properties):
    return script(name, f"echo {name} >> trail; {text}", **properties)


def with_fixture(project, *users, up=DAEMON, down=IS_UP):
    tests = [noted(name, text, FIXTURES_REQUIRED="f") for name, text in users]
    write_folder(project, noted("down", down, FIXTURES_CLEANUP="f"), *tests, noted("up", up, FIXTURES_SETUP="f"))


def trail(project):
    path = project.path / "b/trail"
    words = path.read_text().split()
    path.unlink()
    return words


def daemon(project):
    return read_pids(project.path / "b/daemon")[0]


def test_a_set_ups_daemon_lives_until_the_run_ends_and_holds_no_device(project):
    with_fixture(project, ("a", f"sleep 0.3; {IS_UP}"), ("b", "false"))
    assert run_on_gpus(project, "-k", "::a").statuses == dict.fromkeys(["down", "a", "up"], "passed")
    assert trail(project) == ["up", "a", "down"]
    assert not is_running(daemon(project))


def test_a_daemon_is_there_for_its_clean_up_if_no_test_requires_it(project):
    with_fixture(project, down=f"sleep 0.3; {IS_UP}")
    assert run_on_host(project).statuses == {"down": "passed", "up": "passed"}


def test_a_set_up_and_a_clean_up_beside_nothing_but_skips_are_not_green(project):
    write_folder(
        project,
        script("up", "true", FIXTURES_SETUP="f"),
        script("down", "true", FIXTURES_CLEANUP="f"),
        script("skips", "exit 4", FIXTURES_REQUIRED="f", SKIP_RETURN_CODE="4"),
        script("passes", "true", FIXTURES_REQUIRED="f"),
    )
    assert run_on_host(project).code == 0
    assert run_on_host(project, "-k", "::up").code == 0
    result = run_on_host(project, "-k", "::skips")
    assert (result.code, result.statuses) == (77, {"up": "passed", "down": "passed", "skips": "skipped"})
    assert "only set-up and clean-up tests ran" in result.stdout
    assert project.hitrun("merge", "hitrun-out", "--out", "merged").code == 77


def test_after_a_failed_set_up_only_the_clean_up_runs(project):
    with_fixture(project, ("a", "true"), up="false", down="true")
    result = run_on_host(project)
    assert result.statuses == {"down": "passed", "a": "error", "up": "failed"}
    assert "set-up test 'up' failed" in result.cases["a"]["message"]
    assert trail(project) == ["up", "down"]


def test_a_set_up_may_build_the_program(project):
    write_folder(
        project,
        add_test("build", "cp", "/bin/true", "made", FIXTURES_SETUP="f"),
        *(add_test(name, f"./{name}", FIXTURES_REQUIRED="f") for name in ("made", "absent")),
    )
    assert run_on_host(project).statuses == {"build": "passed", "made": "passed", "absent": "error"}


def test_depends_only_orders_and_does_so_across_a_disabled_test(project):
    write_folder(
        project,
        script("last", "test -e done", DEPENDS="off"),
        add_test("off", "true", DISABLED="ON", DEPENDS="first"),
        script("first", "sleep 0.3; touch done; false"),
    )
    expected = {"last": "passed", "off": "skipped", "first": "failed"}
    assert run_on_host(project, "-j", "3").statuses == expected
    assert run_on_host(project, "-k", "last").statuses == {"last": "passed"}


def test_retries_come_before_what_follows(project):
    with_fixture(project, ("a", "test -e twice || ! touch twice"), up="test -e once || ! touch once", down="true")
    assert run_on_host(project, "--retries", "1").statuses == {"down": "passed", "a": "flaky", "up": "flaky"}
    assert trail(project) == ["up", "up", "a", "a", "down"]


def test_repeats_run_in_turn_within_one_fixture(project):
    with_fixture(project, ("a", "mkdir own && sleep 0.1 && rmdir own"))
    result = run_on_host(project, "--repeat", "3", "-j", "3")
    assert result.statuses == dict.fromkeys(["down", "a[repeat=1]", "a[repeat=2]", "a[repeat=3]", "up"], "passed")
    assert trail(project) == ["up", "a", "a", "a", "down"]


def test_last_failed_brings_the_fixture(project):
    with_fixture(project, ("a", "true"), ("b", "test -e once || ! touch once"))
    assert run_on_host(project).code == 1
    trail(project)
    assert run_on_host(project, "--last-failed").code == 0
    assert trail(project) == ["up", "b", "down"]
    assert "no case failed" in run_on_host(project, "--last-failed").stdout


def test_fail_fast_still_cleans_up(project):
    with_fixture(project, ("a", "false"), ("b", "true"))
    result = run_on_host(project, "--fail-fast", "-j", "1")
    assert (result.code, result.statuses) == (1, {"down": "passed", "a": "failed", "b": "error", "up": "passed"})
    assert trail(project) == ["up", "a", "down"]
    assert not is_running(daemon(project))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_daemon_outlives_a_run_that_is_stopped(project, number):
    with_fixture(project, ("a", "echo $$ > pid; exec sleep 100"))
    process = project.start("--ctest", "b", "--gpus-per-test", "0")
    pids = [*read_pids(project.path / "b/pid"), daemon(project)]
    process.send_signal(number)
    result = project.finish(process)
    wait_until(lambda: not any(map(is_running, pids)), 20)
    if number != signal.SIGKILL:
        assert (result.code, result.statuses) == (128 + number, {"down": "passed", "a": "error", "up": "passed"})


def shards(project, count):
    trails = []
    for index in range(1, count + 1):
        project.write("b/trail", "")
        run_on_host(project, "--shard", f"{index}/{count}", "--out", f"part{index}", "-j", "1")
        trails.append(trail(project))
    return trails, project.hitrun("merge", *(f"part{index + 1}" for index in range(count)), "--out", "all")


def test_each_shard_has_its_own_fixture_and_a_merge_keeps_its_worst_result(project):
    with_fixture(project, ("a", "true"), ("b", "true"), down="! grep -q b trail")
    trails, merged = shards(project, 3)
    assert trails == [["up", "a", "down"], ["up", "b", "down"], []]
    assert (merged.code, merged.statuses) == (1, {"down": "failed", "a": "passed", "b": "passed", "up": "passed"})
    assert project.hitrun("list", "--ctest", "b", "--shard", "2/3").stdout == "ctest::down\nctest::b\nctest::up\n"


def test_what_depends_joins_stays_in_one_shard_even_through_a_set_up(project):
    write_folder(
        project,
        noted("fetch"),
        noted("up", FIXTURES_SETUP="f", DEPENDS="fetch"),
        noted("user", FIXTURES_REQUIRED="f"),
        noted("watcher", DEPENDS="up"),
        noted("one"),
        noted("two", DEPENDS="one"),
    )
    trails, merged = shards(project, 2)
    assert sorted(map(sorted, trails)) == [["fetch", "up", "user", "watcher"], ["one", "two"]]
    assert merged.code == 0


def test_a_fixture_whose_only_test_is_disabled_stays_in_one_shard(project):
    write_folder(
        project,
        noted("up", FIXTURES_SETUP="f"),
        noted("down", FIXTURES_CLEANUP="f"),
        noted("user", FIXTURES_REQUIRED="f", DISABLED="ON"),
    )
    trails, merged = shards(project, 3)
    assert (sorted(trails), merged.code) == ([[], [], ["up", "down"]], 77)
    assert [run_on_host(project, "--shard", f"{index}/3").code for index in "123"] == [77, 0, 0]


def test_fixture_tests_that_bring_only_each_other_are_in_a_shard(project):
    write_folder(
        project,
        noted("x", "false", FIXTURES_CLEANUP="f", FIXTURES_REQUIRED="g"),
        noted("y", FIXTURES_SETUP="g", FIXTURES_REQUIRED="f"),
        noted("z"),
    )
    assert shards(project, 2)[1].statuses == ctest_verdicts(project) == {"x": "failed", "y": "passed", "z": "passed"}


def with_hooks(project, version, before, after):
    use_ctest(project, version)
    write_folder(project, *(script(name, f"echo {name} >> diary") for name in "ab"))
    project.write("b/note", 'echo "$1" >> diary')
    project.write("b/CTestCustom.cmake", f"set(CTEST_CUSTOM_PRE_TEST {before})\nset(CTEST_CUSTOM_POST_TEST {after})")


@each_ctest
def test_a_folders_custom_commands_run_around_the_selected_tests(project, version):
    with_hooks(project, version, '[[sh note "pre 1"]] "sh note pre2"', '"sh note post1" "sh note post2"')
    result = run_on_host(project, "--only", "ctest::b")
    assert (result.code, result.statuses) == (0, {"b": "passed"}), result
    assert (project.path / "b/diary").read_text().splitlines()[-5:] == ["pre 1", "pre2", "b", "post1", "post2"]


@each_ctest
@pytest.mark.parametrize(("before", "after"), [("false", ""), ("", "false"), ("no-such-program", "true")])
def test_a_custom_command_that_fails_is_red_as_under_ctest(project, version, before, after):
    with_hooks(project, version, before, after)
    assert project.tool("ctest", "--test-dir", "b").returncode != 0
    result = run_on_host(project)
    assert (result.code, "CTEST_CUSTOM" in result.text or "CTestCustom" in result.text) == (1, True)


@each_ctest
def test_custom_commands_are_no_tests(project, version):
    with_hooks(project, version, "true", "true")
    write_folder(project, script("skips", "exit 7", SKIP_RETURN_CODE=7, LABELS="gpu"))
    options = [[], ["--skip-tag", "gpu"], ["-k", "CUSTOM"], ["--repeat", "2"]]
    assert [run_on_host(project, *words).code for words in options] == [77, 2, 2, 77]


def test_last_failed_runs_the_whole_folder_after_a_custom_command_fails(project):
    with_hooks(project, "current", "", '"test -e mended"')
    assert [run_on_host(project, *words).code for words in ([], ["--last-failed"])] == [1, 1]
    project.write("b/mended", "")
    assert run_on_host(project, "--last-failed").statuses == {"a": "passed", "b": "passed"}
    assert "no case failed" in run_on_host(project, "--last-failed").text


def test_each_shard_runs_the_custom_commands_and_a_merge_keeps_their_failure(project):
    with_hooks(project, "current", "true", "false")
    assert [run_on_host(project, "--shard", f"{n}/2", "--out", n).code for n in "12"] == [1, 1]
    assert sorted(project.hitrun("merge", "1", "2").statuses.values()) == ["error", "passed", "passed"]
