"""`--fast` against fixed numbers of slots, CTest and a split by hand. These need a GPU."""

import os
import shlex
import subprocess
import sys
import time
from collections import Counter

from batches import build
from measuring import HITRUN, results, run, show, write

SMALL, LARGE, CORES = 240, 6, 16
# A quick kernel, checked against about 0.25 s of work on the host. A large case holds 55% of the card meanwhile.
PROGRAM = """
#include <gtest/gtest.h>
#include <ctime>
__global__ void fill(int* values, int value) { values[threadIdx.x] = value; }
static void work(int value, bool is_large) {
  size_t free, total;
  int *values, last = -1;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  ASSERT_EQ(cudaMalloc(&values, is_large ? total / 100 * 55 : 1024), cudaSuccess);
  fill<<<1, 256>>>(values, value);
  for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;) {
    for (volatile int count = 0; count < 100000;) count = count + 1;
  }
  EXPECT_EQ(cudaMemcpy(&last, values + 255, sizeof last, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(cudaFree(values), cudaSuccess);
  EXPECT_EQ(last, getenv("ALL_FAIL") ? -2 : value);
}
struct Small : testing::TestWithParam<int> {};
struct Large : testing::TestWithParam<int> {};
TEST_P(Small, Case) { work(GetParam(), false); }
TEST_P(Large, Case) { work(GetParam(), true); }
INSTANTIATE_TEST_SUITE_P(All, Small, testing::Range(0, SMALL));
INSTANTIATE_TEST_SUITE_P(All, Large, testing::Range(0, LARGE));
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
"""
NAMES = [*(f"All/Small.Case/{n}" for n in range(SMALL)), *(f"All/Large.Case/{n}" for n in range(LARGE))]


def _timed(folder, words, out, *more):
    """The seconds of a run, whose verdicts it prints."""
    seconds = run([*HITRUN, *words, "--build-dir", "build", "--out", out, *more], folder, expected=(0, 1)).seconds
    counts = Counter(case["status"] for case in results(folder / out)["cases"])
    print(f"  {' '.join(more):<32} {seconds:6.2f} s  {dict(counts)}", flush=True)
    return seconds


def _generated(folder):
    build(folder, ["nvcc", "-arch=native", f"-DSMALL={SMALL}", f"-DLARGE={LARGE}"], "program.cu", PROGRAM)
    words = f"{folder}/program --gtest_filter={{}} --gtest_also_run_disabled_tests"
    write(folder / "ct/CTestTestfile.cmake", "\n".join(f"add_test({name} {words.format(name)})" for name in NAMES))
    run([*HITRUN, "devices", "--build-dir", "build"], folder)
    return ["--ctest", "ct", "--gpus-per-test", "1"]


def _split_by_hand(folder, count):
    """The large cases have one process, and the others share the rest evenly."""
    parts = [NAMES[SMALL:], *(NAMES[first : SMALL : count - 1] for first in range(count - 1))]
    began = time.perf_counter()
    commands = ([folder / "program", f"--gtest_filter={':'.join(names)}"] for names in parts)
    started = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    if any([process.wait() for process in started]):  # noqa: C419
        sys.exit("the split by hand failed")
    return time.perf_counter() - began


def _beside_peers(folder, words, ctest_folder):
    """The best time of a fixed number of slots, on its first run and on its second."""
    if ctest_folder:
        ctest = run(["ctest", "--test-dir", ctest_folder, "-j", str(CORES)], folder, expected=(0, 8))
        print(f"  {f'ctest -j{CORES}':<32} {ctest.seconds:6.2f} s")
    rounds = [
        [_timed(folder, words, f"slots-{slots}", "--batch", "--slots-per-gpu", str(slots)) for slots in (1, 4, 16)]
        for _ in range(int(os.environ.get("ROUNDS", "2")))
    ]
    return min(rounds[0]), min(rounds[-1])


def shared_gpu(folder):
    words = _generated(folder)
    by_hand = min(_split_by_hand(folder, count) for count in (12, 16))
    first, second, *_ = (_timed(folder, words, "fast", "--fast") for _ in range(5))
    show("generated suite, first run / the best split by hand", first, by_hand, 1.6)
    show("generated suite, second run / the best split by hand", second, by_hand, 1.2)
    _beside_peers(folder, words, "ct")


def shared_failures(folder):
    words = [*_generated(folder), "-k", "Small.Case/[1-2].$"]
    os.environ["ALL_FAIL"] = "1"
    fast, one_slot = _timed(folder, words, "fast", "--fast"), _timed(folder, words, "one", "--batch")
    del os.environ["ALL_FAIL"]
    show("20 cases that all fail, --fast / one slot", fast, one_slot, 3)


def shared_suite(folder):
    """A suite of your own. SUITE has hitrun's words for it, and SUITE_CTEST its CTest folder, with absolute paths."""
    words = shlex.split(os.environ["SUITE"])
    run([*HITRUN, "devices", "--build-dir", "build"], folder)
    fixed = _beside_peers(folder, words, os.environ.get("SUITE_CTEST"))
    for when, best, goal in zip(("first", "second"), fixed, (1.3, 1.1), strict=True):
        show(
            f"--fast, {when} run / the best fixed number of slots", _timed(folder, words, "fast", "--fast"), best, goal
        )
