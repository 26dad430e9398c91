"""The fixtures of specs, in one run of hitrun."""

import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest

from fixture_tools import Diary, sh
from framework_programs import built
from harness import SHOW_DEVICES, shell, wait_until
from hitrun.machine.leases import Leases
from hitrun.run import holding
from made_up_runs import Run
from planning import plan_of

TEARDOWN = "fixture a::f (teardown)"


@pytest.fixture
def diary(project):
    return Diary(project.path)


def test_it_starts_once_before_its_tests_and_ends_after_the_last(project, diary):
    uses = f"test -e {{{{ fixtures.f }}}}/made && {diary.is_up} && {diary.note('test')}"
    project.spec(
        shell("user", uses, fixtures="f", matrix={"n": [1, 2]}),
        shell("other", f"until grep -q teardown {diary.path}; do sleep 0.02; done", timeout=30),
        fixtures={"f": diary.fixture(), "unused": {"setup": sh(diary.note("unused"))}},
    )
    result = project.run("-j4", "--repeat", "2")
    assert (result.code, len(result.cases)) == (0, 6), result
    assert diary.words == ["setup", "service", *["test"] * 4, "teardown"]
    assert not diary.survivors()
    assert not list((result.out / ".hitrun/fixtures").iterdir())
    assert [log.read_text() for log in (result.out / "logs").glob("*service*")] == ["listening\n"]
    project.spec(shell("plain", "true"))
    assert not list((project.run().out / "logs").iterdir())


def test_it_does_not_start_for_a_test_that_does_not_run(project, diary):
    project.spec(
        shell("plain", "true"),
        shell("left out", "true", fixtures="f", tags="slow"),
        shell("skipped", "true", fixtures="f", skip="later"),
        shell("too big", "true", fixtures="f", gpus=8),
        fixtures={"f": diary.fixture()},
    )
    assert project.run("--skip-tag", "slow").code == 0
    assert project.hitrun("list", "specs", "--cases", *project.on_simulator()).code == 0
    assert project.hitrun("check", "specs").code == 0
    assert diary.words == []


def test_specs_share_one_and_the_defaults_are_added_to(project, diary):
    def named(name):
        return {"setup": sh(f"echo {name} > name; {diary.note(name)}"), "teardown": sh(diary.note(f"-{name}"))}

    project.spec(
        shell("t", "grep shared {{ fixtures.f }}/name", fixtures="f"), name="sub/b", fixtures={"f": named("shared")}
    )
    both = "grep own {{ fixtures.f }}/name && grep shared {{ fixtures['sub/b::f'] }}/name"
    project.spec(shell("both", both, fixtures="f"), defaults={"fixtures": "sub/b::f"}, fixtures={"f": named("own")})
    project.spec(shell("short", "grep shared {{ fixtures.f }}/name", fixtures="./sub/b::f"), name="c")
    result = project.run("-j1")
    assert result.code == 0, result
    assert diary.words == ["shared", "own", "-own", "-shared"]
    assert project.run("--only", "c::short").statuses == {"short": "passed"}


def test_two_suites_with_the_same_names_keep_their_folders_apart(project):
    for suite in ("one", "two"):
        test = shell(suite, f"grep {suite} {{{{ fixtures.f }}}}/name", fixtures="f")
        project.spec(test, name=f"{suite}/a", fixtures={"f": {"setup": sh(f"echo {suite} > name")}})
    assert project.run("specs/two", path="specs/one").statuses == {"one": "passed", "two": "passed"}


def test_needs_env_and_expressions(project):
    project.write("specs/p.cpp", '#include <cstdio>\nint main(int, char** v) { fputs(v[1], fopen("out", "w")); }')
    project.write("specs/check.sh", '#!/bin/sh\ntest "$WORD" = "$1" -a -n "$COMPILER" -a -e "$2"\n').chmod(0o755)
    fixture = {
        "setup": "p {{ device_count }}",
        "teardown": "./check.sh word {{ build_dir }}/made",
        "env": {"WORD": "word", "COMPILER": "{{ cxx }}"},
        "needs": "made",
    }
    project.spec(
        shell("t", 'grep -x 4 {{ fixtures.items }}/out && test -z "$WORD"', fixtures="items"),
        shell("unbuilt", "true", fixtures="broken"),
        fixtures={"items": fixture, "broken": {"setup": "true", "needs": "bad"}},
        build={
            "p": {"sources": "p.cpp", "compiler": "cxx"},
            "made": {"command": "touch made", "outputs": "made"},
            "bad": {"command": "false", "outputs": "never"},
        },
    )
    result = project.run()
    assert result.statuses == {"t": "passed", "unbuilt": "error"}, result


@pytest.mark.parametrize(("keys", "mask"), [({}, "-1"), ({"gpus": 1}, "1"), ({"gpus": "all"}, "1,3")])
def test_its_commands_see_only_the_devices_that_it_holds_and_are_not_wrapped(project, diary, keys, mask):
    note = sh(f'{SHOW_DEVICES} "$WRAPPED" >> {diary.path}; echo up; test $0 != service || sleep 300')
    fixture = {"setup": note, "service": [*note, "service"], "ready": "up", "teardown": note, **keys}
    project.spec(shell("t", "true", fixtures="f", gpus="all", exclusive=True), fixtures={"f": fixture})
    result = project.run("--wrap", "env WRAPPED=yes", env={"ROCR_VISIBLE_DEVICES": "1,3"})
    assert (result.code, diary.words) == (0, [f"devices={mask}"] * 3), result


def test_only_its_own_tests_share_its_devices(project):
    def outcome(run, name, held):
        others = [devices for fixture, devices in run.held_by_fixtures.items() if fixture != f"a::{name[0]}"]
        return "failed" if any(set(held) & set(devices) for devices in others) else "passed"

    tests = [shell(f"{name}{n}", "", fixtures=name, gpus=n % 3) for name in "fg" for n in range(6)]
    plain = [shell(f"plain{n}", "", gpus=[1, 2, "all"][n % 3]) for n in range(6)]
    plan = plan_of(project.path, [*plain, *tests], 4, fixtures={name: {"setup": "true", "gpus": 2} for name in "fg"})
    run = Run(plan, outcome)
    assert (run.red, len(run.results)) == ([], 18)


def test_fixtures_that_need_each_others_devices_do_not_deadlock_and_a_large_one_is_a_skip(project):
    fixtures = {name: {"setup": "true", "gpus": gpus} for name, gpus in {"f": 2, "g": 2, "h": "all", "x": 5}.items()}
    tests = [shell(names, "", fixtures=list(names), gpus="all") for names in ("f", "g", "fgh", "hg", "x")]
    results = Run(plan_of(project.path, tests, 4, fixtures=fixtures), lambda *_: "passed").results
    assert [result.name for result in results.values() if result.status != "passed"] == ["x"]
    assert (len(results), results["a::x"].message) == (5, "its fixture a::x needs 5 devices, and the run has 4")


def test_other_runs_are_kept_off_its_devices_and_cannot_deadlock_with_it(project, monkeypatch):
    monkeypatch.setenv("HITRUN_LEASE_DIR", str(project.path / "leases"))
    ours, theirs = Leases("ab", 1), Leases("ab", 1)
    fixture = ours.take(1, [0, 1], (), keeps=True)
    assert theirs.take(1, [0], ()) is None
    assert theirs.take(1, [1], (), keeps=True) is None  # Its tests might wait for ours, and ours for its.
    theirs.take(1, [1], ()).release()
    theirs.claim([0, 1], ["x"])
    test = ours.take(2, [0, 1], ["x"])
    fixture.release()
    assert theirs.take(1, [0], ()) is None
    test.release()
    theirs.take(2, [0, 1], (), keeps=True).release()
    ours.close()
    theirs.close()


def test_one_with_gpus_is_refused_under_a_holder(project, diary):
    project.spec(shell("t", "true", fixtures="f"), fixtures={"f": diary.fixture(gpus=1)})
    case = project.run("--holder", project.path / "holder.socket").cases["t"]
    assert (case["status"], diary.words) == ("error", [])
    assert "cannot run under hitrun_discover_tests" in case["message"]


def test_a_run_that_needs_no_device_has_fixtures_too(project, diary):
    project.spec(shell("t", diary.is_up, fixtures="f", gpus=0), fixtures={"f": diary.fixture()})
    assert project.hitrun("specs").statuses == {"t": "passed"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"setup": sh("echo why; exit 3")}, "(setup): exit_code: expected 0, actual 3"),
        ({"setup": sh("echo why; exit 77")}, "actual 77"),
        ({"setup": sh("echo why; sleep 300"), "timeout": 1}, "timed out"),
        ({"setup": "./absent"}, "absent does not exist"),
        ({"service": "./absent"}, "absent does not exist"),
        ({"service": sh("echo why; sleep 300"), "timeout": 1}, "did not match /^listening$/ within 1 s"),
        ({"service": sh("echo why")}, "(service): it ended with exit code 0 before it was ready"),
    ],
)
def test_what_does_not_come_up_makes_its_tests_errors_and_is_torn_down(project, diary, keys, message):
    project.spec(
        shell("user", diary.note("test"), fixtures=["f", "later"], retries=2),
        shell("expected to fail", "false", fixtures="f", xfail="known"),
        shell("plain", "true"),
        fixtures={"f": diary.fixture(**keys), "later": {"setup": sh(diary.note("later"))}},
    )
    result = project.run()
    assert (result.code, list(result.statuses.values())) == (1, ["error", "error", "passed"]), result
    user = result.cases["user"]
    assert message in user["message"]
    assert user.get("stdout", "") == ("" if "absent" in message else "why\n")
    assert [word for word in diary.words if word != "setup"] == ["teardown"]


@pytest.mark.slow
def test_ready_is_found_on_stderr_and_in_pieces_and_the_timeout_then_ends(project):
    service = sh("printf liste >&2; sleep 0.1; touch late; echo ning >&2; sleep 300")
    test = shell("t", "test -e {{ fixtures.f }}/late && sleep 2.2", fixtures="f")
    project.spec(test, fixtures={"f": {"service": service, "ready": "listening", "timeout": 2}})
    assert project.run().statuses == {"t": "passed"}


def test_a_service_that_dies_makes_errors_of_the_running_test_and_the_later_ones(project, diary):
    project.spec(
        shell("before", "true"),
        shell("during", diary.kill_service, retries=1),
        shell("after", diary.note("test")),
        defaults={"fixtures": "f"},
        fixtures={"f": diary.fixture()},
    )
    result = project.run("-j1")
    assert result.statuses == {"before": "passed", "during": "error", "after": "error"}, result
    assert "SIGKILL" in result.cases["during"]["message"]
    assert "the fixture's output is in" in result.cases["during"]["warnings"][0]
    assert (diary.words, diary.survivors()) == (["setup", "service", "teardown"], [])


def test_a_service_that_is_still_dying_counts_as_dead(project):
    # Its memory takes a while to free.
    script = "import time; held = b'x' * (200 << 20); print('up'); time.sleep(300)"
    fixture = {"service": [*sh('echo $$ > pid; exec "$0" -uc "$1"'), sys.executable, script], "ready": "up"}
    project.spec(shell("t", "kill -9 $(cat {{ fixtures.f }}/pid)", fixtures="f"), fixtures={"f": fixture})
    assert project.run().statuses == {"t": "error"}


@pytest.mark.parametrize(("on_term", "code"), [("kill -SEGV $$", 1), ("exit 1", 0), ("", 0)])
@pytest.mark.slow
def test_a_crash_that_no_test_saw_fails_the_run_but_an_answer_to_sigterm_does_not(project, on_term, code):
    service = sh(f"trap '{on_term}' TERM; echo up; while :; do sleep 0.05; done")
    project.spec(shell("t", "true", fixtures="f"), fixtures={"f": {"service": service, "ready": "up"}})
    result = project.run()
    assert (result.code, "fixture a::f (service)" in result.cases) == (code, bool(code)), result


def test_what_a_set_up_leaves_running_lives_until_after_the_teardown(project, diary):
    setup = sh(f"setsid sleep 300 & echo $! > {diary.pids}")
    fixture = {"setup": setup, "teardown": sh(diary.is_up)}
    project.spec(shell("t", f"sleep 0.3; {diary.is_up}", fixtures="f"), fixtures={"f": fixture})
    assert (project.run().code, diary.survivors()) == (0, [])


def test_a_retry_has_the_same_fixture_and_the_next_run_a_fresh_folder(project, diary):
    again = "cd {{ fixtures.f }}; test -e tried || { mkdir -p tried/inner; chmod 500 tried; false; }"
    project.spec(shell("t", again, fixtures="f", retries=1), fixtures={"f": diary.fixture(teardown="false")})
    for _ in range(2):
        assert project.run().statuses == {"t": "flaky", TEARDOWN: "error"}
    assert diary.words == ["setup", "service"] * 2


def test_the_cases_of_a_program_share_it(project, diary):
    run = [built("gtest", project.shared_builds), "--gtest_filter=A.Passes*"]
    wrap = sh(f'{diary.is_up} && exec "$0" "$@"')
    test = {"name": "g", "run": run, "framework": "gtest", "fixtures": "f", "wrap": wrap}
    project.spec(test, fixtures={"f": diary.fixture()})
    assert list(project.run("--repeat", "2").statuses.values()) == ["passed"] * 4
    assert diary.take() == ["setup", "service", "teardown"]

    # This is found out only once the program has listed its cases.
    assert project.run("--only", "a::g[case=A.Absent]").code == 2
    assert (diary.take(), diary.survivors()) == (["setup", "service", "teardown"], [])

    project.spec(test, fixtures={"f": {"setup": "false"}})
    assert project.run().statuses == {"g": "error"}


@pytest.mark.parametrize(("keys", "options"), [({"timeout": 1}, []), ({}, ["--fail-fast"])])
def test_it_is_torn_down_after_a_timeout_and_after_fail_fast(project, diary, keys, options):
    project.spec(
        shell("stuck", f"{diary.note('test')}; sleep 300", fixtures=["f", "inner"], **keys),
        shell("fails", f"until grep -q test {diary.path}; do sleep 0.02; done; false", timeout=30),
        fixtures={
            "f": diary.fixture(),
            "inner": {"teardown": sh(f"sleep 0.2; {diary.is_up} && {diary.note('inner')}")},
        },
    )
    assert project.run("-j2", *options).code == 1
    assert (diary.words, diary.survivors()) == (["setup", "service", "test", "inner", "teardown"], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("step", ["setup", "service", "test", "teardown"])
def test_it_is_torn_down_after_a_signal_at_any_step(project, diary, number, step):
    waits = f"{diary.note('waits')}; sleep 300"
    steps = {
        "setup": waits,
        "service": waits,
        "teardown": f"{diary.note('waits')}; sleep 0.4; {diary.note('teardown')}",
    }
    fixture = diary.fixture(**{name: sh(script) for name, script in steps.items() if name == step})
    project.spec(shell("t", waits if step == "test" else "true", fixtures="f"), fixtures={"f": fixture})
    process = project.start_run()
    diary.wait_for("waits")
    process.send_signal(number)
    result = project.finish(process)
    assert (result.code, diary.words[-2:], diary.survivors()) == (128 + number, ["waits", "teardown"], []), result
    assert TEARDOWN not in result.cases
    assert result.statuses["t"] == ("passed" if step == "teardown" else "error")


def test_a_second_signal_stops_the_teardowns(project, diary):
    project.spec(
        shell("t", f"{diary.note('test')}; sleep 300", fixtures=["f", "slow"]),
        fixtures={"f": diary.fixture(), "slow": {"teardown": sh(f"{diary.note('slow')}; sleep 300")}},
    )
    process = project.start_run()
    diary.wait_for("test")
    process.terminate()
    diary.wait_for("slow")
    time.sleep(0.6)  # Any sooner, and it counts as the same signal.
    process.terminate()
    result = project.finish(process)
    assert result.statuses == {"t": "error", "fixture a::slow (teardown)": "error", TEARDOWN: "error"}
    assert (diary.words[-1], diary.survivors()) == ("slow", [])


def test_nothing_outlives_a_run_that_is_killed(project, diary):
    daemon = {"setup": sh(f"env -i setsid sleep 300 >/dev/null 2>&1 & echo $! >> {diary.pids}")}
    test = shell("t", f"{diary.note('test')}; sleep 300", fixtures=["f", "daemon"])
    project.spec(test, fixtures={"f": diary.fixture(), "daemon": daemon})
    process = project.start_run()
    diary.wait_for("test")
    assert len(diary.survivors()) == 4
    os.kill(process.pid, signal.SIGKILL)
    project.finish(process)
    wait_until(lambda: not diary.survivors(), 20)


@pytest.mark.parametrize("teardown", ["echo why; exit 77", "echo why; sleep 300"])
def test_a_failed_teardown_fails_the_run(project, teardown):
    project.spec(shell("t", "true", fixtures="f"), fixtures={"f": {"teardown": sh(teardown), "timeout": 0.5}})
    result = project.run()
    assert (result.code, result.statuses) == (1, {"t": "passed", TEARDOWN: "error"})
    assert [case.get("name") for case in result.junit.iter("testcase") if case.find("error") is not None] == [TEARDOWN]
    assert "why" in result.stdout


def test_last_failed_tries_a_failed_teardown_again(project):
    project.spec(
        shell("plain", "true"),
        shell("fails", f"test -e {project.path}/test-mended"),
        shell("user", "true", fixtures="f"),
        fixtures={"f": {"teardown": f"test -e {project.path}/teardown-mended"}},
    )
    assert project.run("--repeat", "2").code == 1
    project.write("test-mended", "")
    assert project.run("--last-failed").statuses == {"fails": "passed", "user": "passed", TEARDOWN: "error"}
    project.write("teardown-mended", "")
    assert project.run("--last-failed").statuses == {"user": "passed"}
    assert "no case failed" in project.run("--last-failed").stdout


def test_shards_at_once_have_a_fixture_each_and_merge_keeps_a_failed_teardown(project, diary):
    meet = f"echo {{{{ fixtures.f }}}}; until test $(grep -c service {diary.path}) = 2; do sleep 0.02; done"
    test = shell("t", meet, fixtures="f", matrix={"n": [1, 2]}, timeout=60)
    project.spec(test, fixtures={"f": diary.fixture(teardown="false")})
    shards = [project.start_run("--shard", f"{n}/3", "--out", f"s{n}") for n in (1, 2, 3)]
    assert [project.finish(each).code for each in shards[:2]] == [1, 1]
    assert not project.finish(shards[2]).cases
    result = project.hitrun("merge", "s1", "s2", "s3")
    assert (result.code, result.statuses) == (1, {"t[n=1]": "passed", "t[n=2]": "passed", TEARDOWN: "error"})
    assert result.cases["t[n=1]"]["stdout"] != result.cases["t[n=2]"]["stdout"]
    assert (sorted(diary.words), diary.survivors()) == (["service", "service", "setup", "setup"], [])


@pytest.mark.parametrize(
    ("fixtures", "test", "fault"),
    [
        ("[f]", "", "1:11: expected a mapping of names to fixtures"),
        ("{f: ./x}", "", "1:15: expected a fixture"),
        ("{f: {}}", "", "1:12: fixture 'f' needs `setup`, `service` or `teardown`"),
        ("{f: {setpu: x}}", "", "1:16: unknown key 'setpu'"),
        ("{f: {setup: x, ready: y}}", "", "1:26: `ready` is for a `service`"),
        ("{f: {service: x, ready: '('}}", "", "1:35: "),
        ("{f: {service: x, ready: ''}}", "", "1:35: "),
        ("{f: {setup: 'x | y'}}", "", "1:23: "),
        ("{f: {setup: ''}}", "", "1:23: "),
        ("{f: {setup: x, timeout: soon}}", "", "1:35: "),
        ("{f: {setup: x, gpus: many}}", "", "1:32: "),
        ("{f: {setup: x, needs: absent}}", "", "1:33: unknown target 'absent'"),
        ("{f: {setup: 'x {{ device }}'}}", "", "1:23: "),
        ("{f: {setup: 'x {{ fixtures.g }}'}, g: {setup: x}}", "", "1:23: in {{ fixtures.g }}: undefined name 'g'"),
        ("{'x::y': {setup: x}}", "", "1:12: a fixture's name cannot hold '::'"),
        ("{data: {setup: x}}", "run: x, fixtures: date", "2:37: unknown fixture 'date'; did you mean 'data'?"),
        ("{f: {setup: x}}", "run: x, fixtures: 'c::f'", "2:37: no spec 'c' in the suite"),
        ("{f: {setup: x}}", "run: x, fixtures: {f: 1}", "2:37: "),
        ("{f: {setup: x}}", "run: 'x {{ fixtures.f }}'", "2:24: "),
        ("{f: {setup: x}}", "run: 'x {{ fixtures.f }}', fixtures: ['./a::f', 'b::f']", "2:24: "),
    ],
)
def test_a_mistake_is_a_fault_with_its_place(project, fixtures, test, fault):
    project.write("specs/a.yaml", f"fixtures: {fixtures}\ntests: [{{name: t, {test or 'run: x'}}}]")
    project.write("specs/b.yaml", "fixtures: {f: {setup: x}}")
    result = project.hitrun("check", "specs")
    assert result.code == 2
    assert f"specs/a.yaml:{fault}" in result.text


def test_a_stopped_run_does_not_wait_for_a_holder_that_is_silent(tmp_path):
    fixture, path = SimpleNamespace(id="a::f", gpus=0, folder="f"), str(tmp_path / "socket")
    with holding.listen(path):
        failure = holding.HeldFixture(fixture, "a::t", path, SimpleNamespace(stop_signal=signal.SIGINT)).failure()
    assert failure.attempt.message == "the run was stopped while it waited for this fixture"
