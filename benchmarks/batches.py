"""Cases that share a process, against the bare program and CTest.

They need GoogleTest. Where it is not installed, set GTEST_SOURCE to its folder that has `include` and `src`.
"""

import os
import random
import shutil
import statistics
import sys

from measuring import HITRUN, compare, results, run, show, write, write_spec

# Its first argument is a file with a number for each case. As with a GPU's context, the first case pays for the start.
PROGRAM = """
#include <gtest/gtest.h>
#include <unistd.h>
#include <cassert>
#include <fstream>
#ifdef __CUDACC__
__global__ void fill(int* values, int value) { assert(value != -2); values[threadIdx.x] = value; }
static void work(int value) {
  int *values, last = 0;
  ASSERT_EQ(cudaMalloc(&values, 256 * sizeof(int)), cudaSuccess);
  fill<<<1, 256>>>(values, value);
  ASSERT_EQ(cudaMemcpy(&last, values + 255, sizeof last, cudaMemcpyDeviceToHost), cudaSuccess);
  ASSERT_EQ(cudaFree(values), cudaSuccess);
  EXPECT_EQ(last, abs(value));
}
#elif defined(INSTANT)
static void work(int value) { EXPECT_GE(value, 0); }
#else
static void work(int microseconds) {
  static int started = usleep(300000);
  usleep(microseconds + started);
}
#endif
struct Case : testing::Test {
  int number;
  explicit Case(int number) : number(number) {}
  void TestBody() override { work(number); }
};
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (!testing::GTEST_FLAG(list_tests)) std::ofstream(std::string(argv[1]) + ".starts", std::ios::app) << ".";
  std::ifstream file(argv[1]);
  for (int number, count = 0; file >> number; count++) {
    testing::RegisterTest("S", std::to_string(count).c_str(), 0, 0, "", 0, [=] { return new Case(number); });
  }
  return RUN_ALL_TESTS();
}
"""


def build(folder, compiler, source, text=PROGRAM):
    write(folder / source, text)
    gtest = ["-lgtest"]
    if root := os.environ.get("GTEST_SOURCE"):
        root = os.path.abspath(root)
        gtest = [f"-I{root}/include", f"-I{root}", f"{root}/src/gtest-all.cc"]
    run([*compiler, "-O2", "-std=c++17", source, *gtest, "-o", "program"], folder)


def suite(folder, name, numbers):
    """Gives the bare command, and hitrun's."""
    write(folder / name, " ".join(map(str, numbers)))
    bare = [str(folder / "program"), str(folder / name)]
    write_spec(folder / f"{name}.yaml", [{"name": "t", "run": bare, "framework": "gtest"}])
    return bare, [*HITRUN, f"{name}.yaml", "--batch", "--out", f"out-{name}", "--build-dir", "build"]


def short_cases(folder):
    build(folder, ["c++", "-pthread"], "program.cpp")
    bare, ours = suite(folder, "short", [1000] * 2000)
    costs = compare(folder, 5, bare=bare, hitrun=[*ours, "--sim", "mi300x:1"])
    show("2,000 cases of 1 ms in a batch / the bare program", costs["hitrun"].seconds, costs["bare"].seconds, 1.3)


def uneven_batches(folder):
    build(folder, ["c++", "-pthread"], "program.cpp")
    chance = random.Random(7)
    times = [min(3, chance.lognormvariate(-3, 1.2)) for _ in range(2000)]
    _, ours = suite(folder, "uneven", [round(seconds * 1e6) for seconds in times])
    run([*HITRUN, "build", "uneven.yaml", "--sim", "mi300x:8", "--build-dir", "build"], folder)
    for when in ("first run", "with timings"):
        cost = run([*ours, "--sim", "mi300x:8"], folder)
        show(f"2,000 uneven cases on 8 GPUs, {when} / the bound", cost.seconds, sum(times) / 8, 1.1)


def _failing_batch(folder, count, every):
    """The cost of a first run in which one case of `every` fails, and how often the program ran cases."""
    name = f"failing-{count}-{every}"
    _, ours = suite(folder, name, [0 if number % every else -1 for number in range(count)])
    cost = run([*ours, "--sim", "mi300x:1"], folder, expected=(1,))
    statuses = [case["status"] for case in results(folder / f"out-{name}")["cases"]]
    if (len(statuses), statuses.count("passed")) != (count, count - count // every):
        sys.exit(f"{statuses.count('passed')} of {len(statuses)} cases passed in {name}")
    shutil.rmtree(folder / f"out-{name}")
    return cost, len((folder / f"{name}.starts").read_text())


def failing_batches(folder, few=2000, many=20_000):
    """Ten times the cases make the program itself ten times slower to start, so hitrun's own share is shown too."""
    build(folder, ["c++", "-pthread", "-DINSTANT"], "program.cpp")
    _, warming = suite(folder, "warming", [0])
    run([*warming, "--sim", "mi300x:1"], folder)
    for share, every in (("5%", 20), ("all", 1)):
        small, small_starts = _failing_batch(folder, few, every)
        large, large_starts = _failing_batch(folder, many, every)
        show(f"{many:,} cases in batches, of which {share} fail / {few:,}", large.seconds, small.seconds, 12)
        show("  hitrun's own CPU time", large.own_cpu_seconds, small.own_cpu_seconds, None)
        show("  processes started to run cases", large_starts, small_starts, None, "")


def kernel_cases(folder):
    build(folder, ["nvcc", "-arch=native"], "program.cu")
    bare, ours = suite(folder, "few", range(120))
    words = f"{bare[0]} --gtest_filter=S.{{}} --gtest_also_run_disabled_tests {bare[1]}"
    write(folder / "ct/CTestTestfile.cmake", "\n".join(f"add_test(S.{n} {words.format(n)})" for n in range(120)))
    ctest = ["ctest", "--test-dir", "ct", "--output-junit", "junit.xml", "-j"]
    best, jobs = min((run([*ctest, str(jobs)], folder).seconds, jobs) for jobs in (4, 16))
    imported = [*HITRUN, "--ctest", "ct", "--batch", "--build-dir", "build"]
    costs = compare(folder, 5, spec=ours, folder_of_ctest=imported, bare=bare)
    more = costs["spec"].seconds - costs["bare"].seconds
    show(f"120 kernel cases, over the bare {costs['bare'].seconds:.2f} s / 0.5 s", more, 0.5, 1)
    fast = [*("--fast" if word == "--batch" else word for word in ours[:-4]), "--build-dir", "build", "--out"]
    firsts = statistics.median(run([*fast, f"fast-{number}"], folder).seconds for number in range(5))
    seconds = statistics.median(run([*fast, f"fast-{number}"], folder).seconds for number in range(5))
    for when, cost in (("first", firsts), ("second", seconds)):
        show(f"120 kernel cases, what --fast adds on a {when} run / 0.3 s", cost - costs["spec"].seconds, 0.3, 1)
    for name, goal in (("spec", 1 / 20), ("folder_of_ctest", 1 / 20), ("bare", None)):
        show(f"120 kernel cases, {name.replace('_', ' ')} / CTest at {jobs} jobs", costs[name].seconds, best, goal)


def many_kernel_cases(folder):
    build(folder, ["nvcc", "-arch=native"], "program.cu")
    bare, ours = suite(folder, "many", range(2000))
    costs = compare(folder, 5, bare=bare, hitrun=ours)
    more = costs["hitrun"].seconds - costs["bare"].seconds
    show(f"2,000 kernel cases, over the bare {costs['bare'].seconds:.2f} s / 1.5 s", more, 1.5, 1)
    *failing, asserting = bad = random.Random(7).sample(range(2000), 21)
    _, ours = suite(folder, "bad", [-1 if n in failing else -2 if n == asserting else n for n in range(2000)])
    run(ours, folder, expected=(1,))
    red = {case["name"] for case in results(folder / "out-bad")["cases"] if case["status"] != "passed"}
    if red != {f"t[case=S.{number}]" for number in bad}:
        sys.exit(f"the wrong cases are red: {sorted(red)}")
    starts = len((folder / "bad.starts").read_text())
    show("21 red cases among 2,000: starts of the program / 21", starts, 21, 3, "")
