"""`--fast`, with real processes on the simulator, whose processes share each card's memory."""

import json
import signal
from collections import Counter
from pathlib import Path

import pytest

from harness import need, wait_until

# Each word of CASES is a case: the percent of the card that it takes, and the milliseconds for which it holds that.
PROGRAM = r"""
#include <gtest/gtest.h>
#include <hitrun.h>
#include <unistd.h>
#include <fstream>
#include <sstream>
struct Case : testing::Test {
  int percent, milliseconds;
  Case(int percent, int milliseconds) : percent(percent), milliseconds(milliseconds) {}
  void TestBody() override {
    std::ofstream(getenv("TRACE"), std::ios::app) << std::to_string(getpid()) + "\n";
    size_t free = 0, total = 0;
    void* memory = nullptr;
    if (getenv("FAILS_FIRST") && milliseconds == 1 && !std::ifstream(getenv("FAILS_FIRST"))) {
      std::ofstream mark(getenv("FAILS_FIRST"));
      usleep(300000);
      abort();
    }
    ASSERT_EQ(hipMemGetInfo(&free, &total), hipSuccess);
    if (getenv("SKIPS") && free < total / 100 * percent) GTEST_SKIP() << "not enough memory";
    ASSERT_EQ(hipMalloc(&memory, total / 100 * percent + 1), hipSuccess);
    usleep(milliseconds * 1000);
    hipFree(memory);
  }
};
int main(int argc, char** argv) {
  std::istringstream words(getenv("CASES"));
  char colon;
  for (int percent, milliseconds, count = 0; words >> percent >> colon >> milliseconds; count++) {
    auto make = [=] { return new Case(percent, milliseconds); };
    testing::RegisterTest("S", std::to_string(count).c_str(), 0, 0, "", 0, make);
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
"""


@pytest.fixture
def suite(project):
    need("GoogleTest", Path("/usr/include/gtest").exists())
    source = project.shared_builds / "holds_memory.cpp"
    if not source.exists():
        source.write_text(PROGRAM)

    def write(cases, env=(), **keys):
        env = {"CASES": cases, "TRACE": str(project.path / "trace"), **dict(env)}
        build = {"p": {"sources": str(source), "host_only": True, "link_flags": "-lgtest -pthread"}}
        project.spec({"name": "t", "run": "p", "framework": "gtest", "env": env, **keys}, build=build, name="fast")

    return write


def run(project, *words, sim="mi300x:1"):
    """The result, and how many cases each process started."""
    result = project.run("-j", "4", *words, sim=sim)
    started = Counter((project.path / "trace").read_text().split())
    (project.path / "trace").unlink()
    return result, list(started.values())


@pytest.mark.parametrize("sim", ["mi300x:1", "mi300x:2"])
@pytest.mark.parametrize("words", [["--fast"], ["--slots-per-gpu", "4"]])
def test_large_cases_all_pass_and_the_second_run_leaves_them_room(project, suite, sim, words):
    suite("55:500 " * 4 + "0:100 " * 12)
    first, _ = run(project, *words, sim=sim)
    assert set(first.statuses.values()) == {"passed"}, first
    assert first.cases["t[case=S.0]"]["gpu_memory"] > 100 << 30
    second, processes = run(project, *words, sim=sim)
    assert (set(second.statuses.values()), sum(processes)) == ({"passed"}, 16), second
    assert "sharing: up to" in second.stdout
    carried, processes = run(project, *words, "--timings", "hitrun-out", "--out", "fresh", sim=sim)
    assert (carried.code, sum(processes)) == (0, 16)


def test_quick_cases_get_one_process_once_their_times_are_known(project, suite):
    suite("0:0 " * 40)
    run(project, "--fast")
    earlier = json.loads((project.path / "hitrun-out/results.json").read_text())
    for case in earlier["cases"]:
        case["duration"] = 0.001  # However busy this machine is.
    project.write("earlier.json", json.dumps(earlier))
    assert run(project, "--fast", "--timings", "earlier.json", "--out", "fresh")[1] == [40]


def test_slow_cases_are_spread_from_the_first_run_on(project, suite):
    suite("0:150 " * 24)
    result, processes = run(project, "--fast")
    assert (result.code, sum(processes), len(processes) >= 4) == (0, 24, True)


def test_a_first_run_finds_slow_cases_behind_quick_ones(project, suite):
    suite("0:0 " * 6 + "0:400 " * 8)
    assert len(run(project, "--fast")[1]) > 2


def test_a_true_skip_for_want_of_memory_excuses_no_other(project, suite):
    suite("55:1500 101:0 0:300 0:300 0:300 55:0", env={"SKIPS": "1"})
    result, _ = run(project, "--slots-per-gpu", "4")
    assert [name for name, status in result.statuses.items() if status != "passed"] == ["t[case=S.1]"]


def test_a_crash_before_any_use_of_the_gpu_is_not_put_down_to_memory(project, suite):
    suite("55:1500 55:1", env={"FAILS_FIRST": str(project.path / "mark")})
    assert run(project, "--slots-per-gpu", "2")[0].statuses["t[case=S.1]"] == "flaky"


def test_a_retry_keeps_the_logs_of_both_runs_before_it(project, suite):
    suite("0:500 101:0", retries=1)
    run(project, "--slots-per-gpu", "2")
    assert len(list(project.path.glob("hitrun-out/logs/*S-1*"))) == 3


def test_a_case_that_is_too_large_alone_fails(project, suite):
    suite("0:200 101:0 0:200 0:200 0:200 0:200")
    result, _ = run(project, "--fast")
    assert [name for name, status in result.statuses.items() if status != "passed"] == ["t[case=S.1]"]


def test_two_runs_that_share_a_card_both_pass(project, suite):
    suite("55:1500")
    assert project.hitrun("build", "specs", *project.on_simulator("mi300x:1")).code == 0
    both = [project.start_run("--slots-per-gpu", "2", "--out", out, sim="mi300x:1") for out in "ab"]
    assert [project.finish(each).statuses for each in both] == [{"t[case=S.0]": "passed"}] * 2


def test_shards_share_their_own_cases(project, suite):
    suite("55:200 " * 4 + "0:50 " * 8)
    for shard in "12":
        assert run(project, "--fast", "--shard", f"{shard}/2", "--out", shard)[0].code == 0
    assert list(project.hitrun("merge", "1", "2").statuses.values()) == ["passed"] * 12


def test_a_failure_that_a_signal_keeps_from_running_alone_stays_a_failure(project, suite):
    suite("55:30000 55:30000 0:30000")
    process = project.start_run("--slots-per-gpu", "2", sim="mi300x:1")
    trace = project.path / "trace"
    wait_until(lambda: trace.exists() and len(trace.read_text().split()) == 3)
    process.send_signal(signal.SIGTERM)
    assert sorted(project.finish(process).statuses.values()) == ["error", "error", "failed"]


def test_a_size_needs_its_unit(project):
    project.spec({"name": "t", "run": "true", "gpu_memory": 40})
    result = project.hitrun("check", "specs")
    assert (result.code, "such as 40GiB" in result.stderr) == (2, True)
