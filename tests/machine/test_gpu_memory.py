"""The memory that the simulator's processes share, and what a run learns of each case's use of it."""

import os
from types import SimpleNamespace

import msgspec
import pytest

from ctest_folders import script, write_folder
from harness import HAS_NVIDIA, need, read_pids, shell, wait_until
from hitrun.machine.gpu_use import DriverMeter, Use
from hitrun.model.results import CaseResult
from hitrun.platforms.health import Address, MemorySample
from hitrun.platforms.inventory import Inventory
from hitrun.report.page.figures import Timeline
from hitrun.store.places import Place
from nvidia.node import Node

GIB = 1 << 30
# Does what its arguments say, in turn. A number is so many GiB to allocate, and `!words` runs a child with those.
USER = r"""
#include <hitrun.h>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
int main(int, char** words) {
  const std::string self = *words;
  void* memory = nullptr;
  size_t available = 0, total = 0;
  int count = 0;
  while (*++words) {
    const std::string word = *words;
    if (word == "count") hipGetDeviceCount(&count);
    else if (word == "free") hipFree(memory);
    else if (word == "second") hipSetDevice(1);
    else if (word == "kill") raise(SIGKILL);
    else if (word == "info") hipMemGetInfo(&available, &total), printf("used=%zu\n", (total - available) >> 30);
    else if (word[0] == '!') system(("setsid -w " + self + " " + word.substr(1)).c_str());
    else printf("%s=%d\n", *words, hipMalloc(&memory, std::stoull(word) << 30));
    fflush(stdout);
  }
}
"""


def user(name, *words, **keys):
    return {"name": name, "run": ["user", *map(str, words)], **keys}


def run(project, *tests, sim="mi300x:2"):
    project.write("specs/user.cpp", USER)
    project.spec(*tests, build={"user": {"sources": ["user.cpp"], "host_only": True}})
    return project.run("-j", "1", sim=sim)


@pytest.mark.parametrize("sim", ["mi300x:2", "h200:2"])
def test_live_processes_share_each_cards_memory(project, sim):
    result = run(
        project,
        user("full", 100, "!info 101 free", "free", "!102", gpus=2),
        user("other card", 100, "!second 101", gpus=2),
        user("killed", "!100 kill", 101),
        sim=sim,
    )
    said = {name: " ".join(case["stdout"].split()) for name, case in result.cases.items()}
    assert said == {
        "full": f"100=0 used={101 if 'h200' in sim else 100} 101=2 102=0",
        "other card": "100=0 101=0",
        "killed": "100=0 101=0",
    }
    assert [case["gpu_memory"] / GIB for case in result.cases.values()] == [103, 101.5, 101.5]
    assert not list(result.out.glob("*/*.memory-*"))


def test_gpu_used_is_checked_counted_and_shown(project):
    result = run(
        project,
        user("uses", 2, "free", expect={"gpu_used": True}),
        user("counts", "count", expect={"gpu_used": False}),
        user("should", "count", expect={"gpu_used": True}),
        user("should not", "free", expect={"gpu_used": False}),
    )
    assert list(result.statuses.values()) == ["passed", "passed", "failed", "failed"]
    assert "gpu_used: expected a GPU context, actual no GPU context" in result.stdout
    assert "4 cases ran a program, and 2 used a simulated GPU\n" in result.stdout
    assert '<td align="right">2.5 GiB</td>' in (result.out / "report.html").read_text()


def test_a_card_in_exclusive_process_mode_takes_one_context(project):
    machine = project.write("h200.yaml", "{version: 1, model: h200, count: 1, device: {attributes: {ComputeMode: 3}}}")
    result = run(project, user("t", 1, "!2"), sim=machine)
    assert result.cases["t"]["stdout"].split() == ["1=0", "2=46"]
    (device,) = msgspec.convert(result.report["run"]["hosts"][0]["inventory"], Inventory).devices
    assert device.is_exclusive


BATCH = """
#include <gtest/gtest.h>
#include <hitrun.h>
void* memory;
TEST(A, Host) {}
TEST(B, Brief) { hipMalloc(&memory, 8ull << 30), hipFree(memory); }
TEST(C, Keeps) { hipMalloc(&memory, 1ull << 30); }
TEST(D, Host) {}
int main(int count, char** words) { return testing::InitGoogleTest(&count, words), RUN_ALL_TESTS(); }
"""


def test_each_case_of_a_batch_has_what_the_process_held_meanwhile(project):
    need("gtest", os.path.exists("/usr/include/gtest/gtest.h"))
    project.write("specs/p.cpp", BATCH)
    test = {"run": "p", "framework": "gtest"}
    build = {"p": {"sources": "p.cpp", "host_only": True, "link_flags": "-lgtest"}}
    project.spec({"name": "t", **test}, {"name": "own", "expect": {"gpu_used": True}, **test}, build=build)
    cases = list(project.run("--batch", "-j", "1", sim="mi300x:1").cases.values())
    assert all(case["batched"] for case in cases[:4])
    uses = [(case["gpu_used"], case.get("gpu_memory", 0) / GIB) for case in cases[:4]]
    assert uses == [(False, 0), (True, 8.5), (True, 1.5), (True, 1.5)]
    assert [case["status"] for case in cases[4:]] == ["failed", "passed", "passed", "failed"]


class TestSamples:
    CARD, TEST, STRANGER = Address("GPU-1", "0000:01:00.0"), 7, -4_000_000

    @pytest.fixture(autouse=True)
    def set_up(self, monkeypatch):
        self.now, self.meter = 0.0, DriverMeter([self.CARD])
        self.process = SimpleNamespace(pid=self.TEST, returncode=0)
        monkeypatch.setattr("hitrun.machine.gpu_use.time", SimpleNamespace(monotonic=lambda: self.now))

    def sample(self, *steps):
        """Each is the card's used memory and its processes, or seconds of silence."""
        for step in steps:
            self.now += step if isinstance(step, float) else 0.05
            if not isinstance(step, float):
                self.meter.add(MemorySample(self.now, self.CARD, *step))

    @pytest.mark.parametrize(
        ("before", "during", "use"),
        [
            ([(0, {})], [(5, {TEST: 5}), (9, {TEST: 9}), (0, {})], Use(9, True)),
            ([(0, {})], [(0, {})], Use(0, False)),
            ([(5, {STRANGER: 5})], [(5, {STRANGER: 5})], Use(0, False)),
            ([(5, {})], [(0, {})], Use(0, False)),  # The test before it has just ended.
            ([(0, None)], [(0, None)], Use(0, False)),
            ([(5, {8: 5})], [(9, {8: 9})], Use(0, False)),  # A neighbour grows.
            ([], [], Use()),  # The watcher is still starting.
            ([], [0.5, (0, {})], Use()),
            ([], [(GIB, {}), (0, {})], Use()),
            ([], [(0, {})], Use(0, False)),
            ([(0, {})], [0.5, (0, {})], Use()),
            ([(0, {})], [0.5], Use()),
            ([(0, {})], [(5, {}), (0, {})], Use()),  # The driver lists no process.
            ([(0, {}), (90, {})], [(5, {}), (0, {})], Use()),
            ([(None, {})], [(None, {})], Use()),
            ([(5, {8: 5})], [(5, {STRANGER: 5}), (0, {})], Use()),  # It may have started a container.
            ([(0, {})], [(0, {TEST: None})], Use()),
        ],
    )
    def test_no_context_is_claimed_only_where_one_would_have_been_seen(self, before, during, use):
        self.sample(*before)
        self.meter.follow(self.process, (0,))
        self.sample(*during)
        assert self.meter.take(self.process) == use

    def test_a_case_of_a_batch_without_a_sample_has_the_last_one(self):
        self.process.returncode = None
        self.sample((0, {}))
        self.meter.follow(self.process, (0,))
        assert self.meter.take(self.process) == Use()
        self.sample((9, {self.TEST: 9}), (5, {self.TEST: 5}))
        assert [self.meter.take(self.process) for _ in range(2)] == [Use(9, True), Use(5, True)]


def _answering(name, answer):
    """A script that gives NVML's stand-in this answer, and waits until the watcher has sampled it."""
    put = f"echo {answer} > new; mv new {name}; : > was_sampled"
    return f"cd $NV_STAND_IN/0; {put}; until test $(wc -l < was_sampled) -gt 4; do sleep 0.02; done"


def test_nvml_gives_a_tests_memory_and_a_container_gives_a_skip(project):
    used = {"expect": {"gpu_used": True}}
    rank = f"setsid -w sh -c '{_answering('processes', '$$:3000 $PPID:500')}'; true"
    project.spec(
        shell("no list", _answering("used", GIB), **used),
        shell("host's ids", _answering("processes", 4_194_400), **used),
        shell("rank", rank, **used),
    )
    result = Node(project, count=1).hitrun("specs", "-j", "1")
    assert list(result.statuses.values()) == ["skipped", "skipped", "passed"]
    assert "could not tell" in result.cases["no list"]["message"]
    assert result.cases["rank"]["gpu_memory"] == 3500
    assert "3 cases ran a program, and 1 used a GPU; for 2 it is not known" in result.stdout


def test_a_whole_run_that_uses_none_of_its_gpus_has_an_error(project):
    node = Node(project)
    # The check of the first test's mask waits at this pipe, until the watcher has started.
    (node.root / "shown-0").rename(shown := node.root / "answer")
    os.mkfifo(node.root / "shown-0")
    write_folder(project, script("a", "true"), script("b", "true"))

    def statuses(*words):
        node.write(0, was_sampled=None)
        process = node.start("--ctest", "b", "--gpus-per-test", "1", "-j", "1", *words)
        wait_until(lambda: len(read_pids(node.root / "0/was_sampled")) > 2)
        (node.root / "shown-0").write_text(shown.read_text())
        return project.finish(process).statuses

    assert statuses() == {"a": "passed", "b": "passed", "no GPU used": "error"}
    assert list(statuses("--shard", "1/2").values()) == ["passed"]


def test_the_timeline_gives_neighbours_rows_of_their_own():
    timeline, place = Timeline(), Place("", "0000:05:00.0", 0)
    for name, started, duration in (("a", 10, 4), ("b", 11, 1), ("c", 12, 1), ("d", 14, 1)):
        timeline.add(CaseResult(name, name, "s", "passed", duration, started=started, held=(0,)), [place])
    failed = CaseResult("e", "e", "s", "failed", 1, beside=("a", "b"))
    crowded = {"crowded": True, "tries": (failed,), "gpu_memory": GIB}
    timeline.add(CaseResult("e", "e", "s", "flaky", 1, started=15, held=(0,), **crowded), [place])
    bars = list(timeline.bars(place))
    assert ([bar[1] for bar in bars], timeline.rows(place)) == ([0, 1, 1, 0, 0], 2)
    assert bars[-1][-1] == "e: flaky, 1.00 s, 1.0 GiB, failed beside a, b"


ON_THE_CARD = """
#include <hitrun.h>
#include <unistd.h>
int main(int count, char**) {
  void* memory;
  if (count > 1) return hipGetDeviceCount(&count);
  return hipMalloc(&memory, 2ull << 30) || usleep(300000);
}
"""


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
def test_a_real_card_gives_a_tests_memory_or_says_that_it_cannot(project):
    project.write("specs/p.cpp", ON_THE_CARD)
    tests = [{"name": "uses", "run": "p"}, shell("host", "sleep 0.5"), {"name": "counts", "run": "p count"}]
    project.spec(*tests, build={"p": {"sources": "p.cpp", "host_only": True}})
    result = project.hitrun("specs", "-j", "1", "--platform", "nvidia")
    assert result.code == 0, result
    uses, host, counts = result.cases.values()
    assert uses.get("gpu_used") is not False
    assert not (host.get("gpu_used") or counts.get("gpu_used"))
    if "gpu_used" not in uses:
        pytest.skip("this machine's driver does not name the processes of its card")
    assert 2 * GIB < uses["gpu_memory"] < 4 * GIB
    assert host["gpu_used"] is False
