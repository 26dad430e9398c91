"""Cases that share a process, with the real GoogleTest and Catch2. `data/frameworks/scripted.h` has the actions."""

import json
import random
import signal
from collections import defaultdict
from pathlib import Path

import pytest

from framework_programs import CATCH2S, GTESTS, built, framework_of
from harness import is_running, need, wait_until

pytestmark = pytest.mark.xdist_group("frameworks")

SKIPS = r'SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\];HIP_SKIP_THIS_TEST" SKIP_RETURN_CODE 4'


class Suite:
    """Scripted cases S.0, S.1 and so on, as a `framework` test or as a CTest folder."""

    def __init__(self, project, program, from_ctest):
        self.project, self.program, self.from_ctest = project, program, from_ctest
        self.trace = project.path / "script.trace"

    def write(self, actions, properties="", **keys):
        names = [f"S.{number}" for number in range(len(actions.split()))]
        script = self.project.write("script", "\n".join(map(" ".join, zip(names, actions.split(), strict=True))))
        test = {"name": "t", "env": {"SCRIPT": str(script)}, "gpus": 1, **keys}
        is_gtest = framework_of(self.program) == "gtest"
        if self.from_ctest:
            choice = "--gtest_filter={} --gtest_also_run_disabled_tests" if is_gtest else "{}"
            lines = [f"add_test({name} {self.program} {choice.format(name)})" for name in names]
            lines.append(f"set_tests_properties({' '.join(names)} PROPERTIES {SKIPS} {properties})")
            self.project.write("b/CTestTestfile.cmake", "\n".join(lines))
            self.project.spec({"ctest": "../b", **test})
        else:
            run = [self.program, "--gtest_filter=S.*" if is_gtest else "[scripted]"]
            self.project.spec({"run": run, "framework": framework_of(self.program), **test})
        return self

    def start(self, *words, sim="mi300x:1", batch=True):
        self.trace.unlink(missing_ok=True)
        return self.project.start_run(*["--batch"] * batch, *words, sim=sim)

    def run(self, *words, **how):
        return self.project.finish(self.start(*words, **how))

    def runs(self):
        return [line.split() for line in self.trace.read_text().splitlines()] if self.trace.exists() else []

    def processes(self):
        """The numbers of the cases that each ran."""
        by_pid = defaultdict(list)
        for pid, name, _ in self.runs():
            by_pid[pid].append(int(name[2:]))
        return list(by_pid.values())


def statuses(result):
    return " ".join(case["status"] for case in result.report["cases"])


def case(result, number):
    return result.cases[f"t[case=S.{number}]"]


def made(project, kind, from_ctest):
    if from_ctest:
        need("ctest")
    return Suite(project, built(kind, project.shared_builds), from_ctest)


@pytest.fixture(params=[*GTESTS, *CATCH2S, "gtest in ctest", "catch2-2 in ctest", "catch2-3 in ctest"])
def any_suite(request, project):
    return made(project, request.param.split()[0], "in ctest" in request.param)


@pytest.fixture(params=["gtest", "catch2-3 in ctest"])
def suite(request, project):
    return made(project, request.param.split()[0], "in ctest" in request.param)


@pytest.fixture
def gtest(project):
    return made(project, "gtest", False)


def test_cases_share_a_process_and_keep_their_own_output_and_time(any_suite):
    result = any_suite.write("pass slow skip " + "pass " * 40).run()
    assert (result.code, any_suite.processes()) == (0, [list(range(43)), [2]]), result
    assert statuses(result) == "passed passed skipped" + " passed" * 40
    for number in (0, 1, *range(3, 43)):
        own = case(result, number)
        said = [line for line in (own["stdout"] + own["stderr"]).splitlines() if line.startswith(("out ", "err "))]
        assert (said, own["stderr"], own["batched"]) == ([f"out S.{number}", f"err S.{number}"], said[1] + "\n", True)
    assert case(result, 1)["duration"] > 0.3
    assert "S.42" not in case(result, 0)["stdout"]


@pytest.mark.parametrize("action", ["fail", "break", "crash", "exit", "hang"])
def test_a_failure_costs_only_its_own_case(any_suite, action):
    rules = [{"match": "S.2", "timeout": "0.5s" if action == "hang" else "1m"}]
    result = any_suite.write(f"pass pass {action} pass pass", cases=rules).run()
    assert (result.code, statuses(result)) == (1, "passed passed failed passed passed"), result
    assert sorted(any_suite.processes()) == [[0, 1, 2], [2], [3, 4]]
    assert ("timed out after 0.5 s" in result.text) == (action == "hang")


def test_a_case_that_failed_last_time_spoils_no_batch(suite):
    suite.write("pass pass fail").run()
    assert (statuses(suite.run()), sorted(suite.processes())) == ("passed passed failed", [[0, 1], [2]])


def test_a_first_case_that_fails_is_not_run_again(suite):
    assert statuses(suite.write("fail pass pass").run()) == "failed passed passed"
    assert suite.processes() == [[0], [1, 2]]


def test_the_first_skip_for_each_reason_is_confirmed_alone(suite):
    assert statuses(suite.write("pass skip skip pass").run()) == "passed skipped skipped passed"
    assert suite.processes() == [[0, 1, 2, 3], [1]]


def test_a_case_that_skips_only_behind_another_gets_its_own_verdict(suite):
    assert statuses(suite.write("untidy shy pass").run()) == "passed failed passed"


def test_many_failures_cost_each_case_only_a_few_places_in_a_filter(gtest):
    asked = gtest.project.path / "asked"
    gtest.write("fail " * 40 + "pass " * 3, wrap=["sh", "-c", f'echo "$*" >>{asked}; exec "$@"', "sh"])
    assert statuses(gtest.run()) == "failed " * 40 + "passed passed passed"
    assert asked.read_text().count("S.") < 7 * 43


def test_a_case_under_two_ctest_names_does_not_disturb_itself(project):
    suite = made(project, "gtest", True).write("pass pass")
    with (project.path / "b/CTestTestfile.cmake").open("a") as file:
        file.write(f"\nadd_test(again {suite.program} --gtest_filter=S.0 --gtest_also_run_disabled_tests)\n")
        file.write(f"set_tests_properties(again PROPERTIES {SKIPS})")
    assert (statuses(suite.run()), sorted(suite.processes())) == ("passed passed passed", [[0], [0, 1]])


@pytest.mark.parametrize("from_ctest", [False, True])
def test_a_listener_that_prints_no_passes_fails_no_passing_case(project, from_ctest):
    variables = {"SCRIPT": str(project.path / "script"), "MODE": "no-passes"}
    suite = made(project, "gtest", from_ctest).write("pass pass fail skip exit pass", env=variables)
    wanted = "passed passed failed skipped failed passed"
    assert statuses(suite.run()) == statuses(suite.run(batch=False)) == wanted


def test_one_at_a_time_a_batch_passes_no_other_test_of_a_ctest_folder(project):
    rules = [{"match": "S.2", "batch": False}, {"match": "S.4", "skip": "off today"}]
    suite = made(project, "gtest", True).write("pass " * 6, cases=rules)
    assert (suite.run().code, suite.processes()) == (0, [[0, 1], [2], [3, 5]])


def test_a_timeout_is_each_cases_own(gtest):
    assert statuses(gtest.write("slow " * 8, timeout="2s").run()) == " ".join(["passed"] * 8)
    assert len(gtest.processes()) == 1


def test_a_disturbed_case_is_flaky_and_later_comes_first(any_suite):
    result = any_suite.write("pass untidy touchy pass").run()
    assert (result.code, statuses(result)) == (0, "passed passed flaky passed"), result
    assert "earlier cases disturb it" in case(result, 2)["message"]
    assert sorted(any_suite.processes()) == [[0, 1, 2], [0, 1, 2], [2], [3]]
    for _ in range(2):
        assert statuses(any_suite.run()) == "passed passed passed passed"
        assert sorted(any_suite.processes()) == [[0, 1], [2, 3]]


def test_slow_cases_are_replayed_only_if_the_quick_ones_do_not_disturb(gtest):
    assert statuses(gtest.write("slow " * 6 + "untidy touchy").run()) == "passed " * 7 + "flaky"
    assert gtest.processes() == [list(range(8)), [7], [6, 7]]
    assert statuses(gtest.write("slow " * 6 + "pass once").run("--out", "fresh")) == "passed " * 7 + "failed"
    assert gtest.processes() == [list(range(8)), [7], [6, 7], list(range(8))]


def test_a_failure_that_comes_and_goes_is_the_cases_own(suite):
    result = suite.write("pass once pass").run()
    assert (result.code, statuses(result)) == (1, "passed failed passed")
    result = suite.run("--retries", "1", "--out", "fresh")
    assert (result.code, statuses(result), len(case(result, 1)["tries"])) == (0, "passed flaky passed", 1)


def test_a_failure_while_others_are_replayed_is_not_dropped(suite):
    result = suite.write("second untidy touchy pass").run()
    assert (result.code, case(result, 0)["status"], len(result.cases)) == (1, "failed", 4)


@pytest.mark.parametrize("action", ["leak", "hang-at-exit"])
def test_a_bad_ending_is_traced_to_its_case(any_suite, action):
    result = any_suite.write(f"pass pass {action}" + " pass" * 5, timeout="2s" if "hang" in action else "1m").run()
    assert (result.code, statuses(result)) == (1, "passed passed failed" + " passed" * 5), result


@pytest.mark.parametrize("action", ["leak", "asan"])
def test_a_bad_ending_is_not_hidden_by_a_failure(suite, action):
    assert statuses(suite.write(f"pass {action} fail pass").run()) == "passed failed failed passed"


def test_a_bad_ending_is_not_hidden_by_a_case_that_leaves_or_is_forgiven(gtest):
    assert statuses(gtest.write("spoil skip-and-exit pass").run()) == "failed skipped passed"
    assert statuses(gtest.write("spoil crash-once pass").run("--retries", "1", "--out", "o")) == "failed flaky passed"


def test_a_bad_ending_that_does_not_come_again_is_red_beside_a_disturbed_case(suite):
    assert statuses(suite.write("leak-once untidy touchy").run()) == "passed passed flaky error"


@pytest.mark.parametrize(
    ("action", "wanted"), [("once", "passed failed passed"), ("crash-once", "passed " * 3 + "error")]
)
def test_falling_back_to_a_process_each_drops_no_failure(gtest, action, wanted):
    variables = {"SCRIPT": str(gtest.project.path / "script"), "MODE": "no-printer"}
    result = gtest.write(f"pass {action} pass", env=variables).run()
    assert (statuses(result), "get a process each" in result.text) == (wanted, True)


def test_a_pattern_about_the_totals_gets_them(project):
    suite = made(project, "catch2-3", True).write("pass pass", 'FAIL_REGULAR_EXPRESSION "1 test case"')
    assert statuses(suite.run()) == "failed failed"


def test_a_bad_ending_that_is_nobodys_is_still_red(suite):
    result = suite.write("half pass pass pass half").run()
    assert (result.code, statuses(result)) == (1, "passed " * 5 + "error")
    assert "no single case was found at fault" in result.report["cases"][-1]["message"]


@pytest.mark.parametrize("action", ["complain", "complain-at-exit"])
def test_what_must_not_be_printed_fails_its_case(suite, action):
    keys = {} if suite.from_ctest else {"expect": {"output": {"not": "ERROR"}}}
    result = suite.write(f"pass {action} pass pass", "FAIL_REGULAR_EXPRESSION ERROR", **keys).run()
    assert statuses(result) == "passed failed passed passed"
    assert max(map(len, suite.processes())) > 1


@pytest.mark.parametrize(
    "mode",
    [
        *("", "zero", "colour", "no-printer", "own-filter", "suite-skip", "suite-set-up", "suite-tear-down"),
        *("global-skip", "global-set-up", "global-tear-down", "global-exit", "suite-tear-down zero"),
        *("suite-says-so", "no-passes"),
    ],
)
@pytest.mark.parametrize("kind", GTESTS)
def test_googletests_odd_cases_fare_as_they_do_alone(project, kind, mode):
    program = built(kind, project.shared_builds)
    narrowed = ["--gtest_filter=A.*:Suite.*:Odd.st:Odd.a*"] if mode else []
    project.spec({"name": "t", "run": [program, *narrowed], "framework": "gtest", "env": {"MODE": mode}})
    assert project.run("--batch", "--out", "one", sim="mi300x:1").statuses == project.run().statuses


@pytest.mark.parametrize("kind", CATCH2S)
def test_catch2s_odd_cases_fare_as_they_do_alone(project, kind):
    project.spec({"name": "t", "run": [built(kind, project.shared_builds), "~[hang]"], "framework": "catch2"})
    assert project.run("--batch", "--out", "one", sim="mi300x:1").statuses == project.run().statuses


@pytest.mark.parametrize("seed", range(3))
def test_batched_and_unbatched_runs_agree(any_suite, seed):
    chance = random.Random(f"{seed} {Path(any_suite.program).name} {any_suite.from_ctest}")
    actions = chance.choices(["pass", "skip", "fail", "break", "crash", "exit"], [12, 2, 1, 1, 1, 1], k=25)
    any_suite.write(" ".join(actions))
    batched = any_suite.run(sim=f"mi300x:{chance.randint(1, 3)}")
    alone = any_suite.run(batch=False)
    assert (batched.code, batched.statuses) == (alone.code, alone.statuses)


def test_the_key_and_rules_decide_over_the_option(suite):
    rules = [{"match": "S.0", "batch": False}, {"match": "S.2", "skip": "off today"}, {"match": "S.[45]", "gpus": 0}]
    # With more jobs, whether the cases that need no device spread out depends on how fast a process starts.
    result = suite.write("pass " * 6, batch=True, cases=rules).run("-j", 1, batch=False)
    assert (case(result, 2)["status"], sorted(suite.processes())) == ("skipped", [[0], [1, 3], [4, 5]])
    suite.write("pass pass", batch=False).run()
    assert sorted(suite.processes()) == [[0], [1]]


@pytest.mark.parametrize("keys", [{"expect": {"stdout": "out"}}, {"expect": {"exit_code": "any"}}, {"xfail": "known"}])
def test_cases_that_expect_something_of_their_process_get_their_own(gtest, keys):
    gtest.write("pass pass", **keys).run()
    assert sorted(gtest.processes()) == [[0], [1]]


@pytest.mark.parametrize("from_ctest", [False, True])
def test_what_amds_list_disables_never_runs(project, from_ctest):
    suite = made(project, "catch2-2", from_ctest)
    listed = project.write("list.json", json.dumps({"DisabledTests": ["S.1"]}))
    variables = {"SCRIPT": str(project.path / "script"), "LIST": str(listed)}
    assert statuses(suite.write("pass hang pass pass", env=variables).run()) == "passed skipped passed passed"
    assert suite.processes() == ([[0], [2, 3]] if from_ctest else [[0, 2, 3]])  # A CTest folder keeps its order.


def test_batches_spread_over_the_devices_and_each_case_runs_once(suite):
    result = suite.write("slow " * 8).run(sim="mi300x:4")
    assert (result.code, sorted(name for _, name, _ in suite.runs())) == (0, [f"S.{number}" for number in range(8)])
    suite.run(sim="mi300x:4")
    assert len({mask for _, _, mask in suite.runs()}) == 4
    assert len(suite.processes()) < len(suite.runs()) == 8


def test_each_repeat_has_a_process_and_shards_share_the_cases(suite):
    result = suite.write("pass " * 4).run("--repeat", "2")
    assert (len(result.cases), suite.processes()) == (8, [[0, 1, 2, 3]] * 2)
    ran = []
    for shard in "12":
        suite.run("--shard", f"{shard}/2", "--out", shard)
        ran += suite.processes()
    assert (len(ran), sorted(ran[0] + ran[1])) == (2, [0, 1, 2, 3])
    assert suite.project.hitrun("merge", "1", "2").code == 0


def test_fail_fast_leaves_the_rest_unrun_and_not_green(suite):
    result = suite.write("pass fail pass pass").run("--fail-fast")
    assert (result.code, statuses(result), suite.processes()) == (1, "passed failed error error", [[0, 1], [1]])


@pytest.mark.parametrize("actions", ["pass pass hang pass", "pass pass hang-at-exit"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_the_passes_so_far_and_the_run_is_red(suite, actions, number):
    run = suite.write(actions).start()
    while "S.1" not in run.stdout.readline():
        assert run.poll() is None
    pid = int(wait_until(lambda: suite.runs()[2:])[0][0])
    run.send_signal(number)
    suite.project.finish(run)
    wait_until(lambda: not is_running(pid))
    result = suite.project.hitrun("merge", "hitrun-out", "--out", "merged")
    assert (result.code, statuses(result).split()[:3]) == (1, ["passed", "passed", "error"])


def test_a_run_that_mostly_starts_processes_names_the_option_once(gtest):
    slow_start = ["sh", "-c", 'sleep 0.25; exec "$@"', "sh"]
    gtest.write("pass " * 10, wrap=slow_start)
    assert gtest.run(batch=False, sim="mi300x:4").text.count("--batch") == 1
    assert "--batch" not in gtest.run().text
    assert "--batch" not in gtest.write("slow " * 10).run(batch=False, sim="mi300x:4").text
