"""Runs hitrun and its peers in turn on the same generated work, and prints ratios.

Usage: run.py [NAME...]
"""

import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from batches import failing_batches, kernel_cases, many_kernel_cases, short_cases, uneven_batches
from cards import bad_cards, sound_cards
from health import watcher
from history import long_history
from measuring import HITRUN, LIT, compare, results, run, show, write, write_spec
from page import page
from python_suites import empty_python_cases, pytest_suite
from sharing import shared_failures, shared_gpu, shared_suite

SIM = ["--sim", "mi300x:8"]
TRUE = shutil.which("true")


def empty_suite(folder, name, count):
    for start in range(0, count, 100):
        tests = [{"name": f"t{number}", "run": TRUE} for number in range(start, min(count, start + 100))]
        write_spec(folder / name / f"s{start}.yaml", tests)
    return [*HITRUN, name, *SIM, "-j", "2", "--out", f"out-{name}"]


def lit_suite(folder, count):
    write(
        folder / "lit/lit.cfg.py",
        "import lit.formats\nconfig.name = 'b'\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.t']\n",
    )
    for number in range(count):
        write(folder / f"lit/t{number}.t", f"RUN: {TRUE}\n")
    return [*LIT, "lit", "-j", "2", "--xunit-xml-output", "lit.xml"]


def ctest_suite(folder, lines, *options):
    write(folder / "ct/CTestTestfile.cmake", "\n".join(lines))
    return ["ctest", "--test-dir", "ct", "--output-junit", "junit.xml", *options]


def empty_tests(folder):
    costs = compare(
        folder,
        15,
        hitrun=empty_suite(folder, "specs", 2000),
        lit=lit_suite(folder, 2000),
        CTest=ctest_suite(folder, [f"add_test(t{number} {TRUE})" for number in range(2000)], "-j", "2"),
        xargs=f"seq 2000 | xargs -n 1 -P 2 {TRUE}",
    )
    faster, slower = sorted(("lit", "CTest"), key=lambda peer: costs[peer].seconds)
    for peer, goal in ((faster, 0.9), (slower, None), ("xargs", None)):
        show(f"2,000 empty tests / {peer}", costs["hitrun"].seconds, costs[peer].seconds, goal)


def ctest_import(folder):
    """Each test has the properties that are commonest in real folders, but for a pattern."""
    lines = [f"subdirs(part{start})" for start in range(0, 5000, 100)]
    for start in range(0, 5000, 100):
        tests = [
            f"add_test(t{n} {TRUE})\nset_tests_properties(t{n} PROPERTIES LABELS unit TIMEOUT 60)"
            for n in range(start, start + 100)
        ]
        write(folder / f"ct/part{start}/CTestTestfile.cmake", "\n".join(tests))
    ctest = ctest_suite(folder, lines, "-j", "2")
    listing = ["ctest", "--test-dir", "ct", "--show-only=json-v1"]
    costs = compare(folder, 5, hitrun=[*HITRUN, "list", "--ctest", "ct"], CTest=listing)
    show("listing 5,000 CTest tests, less CTest's own / 1 s", costs["hitrun"].seconds - costs["CTest"].seconds, 1, 1)
    ours = [*HITRUN, "--ctest", "ct", *SIM, "--gpus-per-test", "1", "-j", "2"]
    costs = compare(folder, 5, hitrun=ours, CTest=ctest)
    show("running 5,000 empty CTest tests / CTest", costs["hitrun"].seconds, costs["CTest"].seconds, 0.85)


def one_test(folder):
    for number in range(300):
        build = {"p": {"sources": [f"p{number}.cpp", "common.cpp"], "flags": {"nvidia": "-std=c++17"}}}
        write_spec(
            folder / f"many/s{number}.yaml", [{"name": "a", "run": "p"}, {"name": "b", "run": "p -N 4M"}], build=build
        )
    costs = compare(
        folder, 75, hitrun=empty_suite(folder, "specs", 1), lit=lit_suite(folder, 1), list=[*HITRUN, "list", "many"]
    )
    show("one test, warm / lit", costs["hitrun"].seconds, costs["lit"].seconds, 2)
    show("list of 300 specs / hitrun's one test", costs["list"].seconds, costs["hitrun"].seconds, 3)


def builds(folder):
    """Each program and the shared source include the HIP runtime and the streams, as those of HIP's own suite do."""
    head = "#include <hip/hip_runtime.h>\n#include <iostream>\n"
    write(
        folder / "specs/common.cpp",
        head
        + "#include <sstream>\nint report(int n) { std::ostringstream s; s << n; std::cout << s.str(); return 0; }\n",
    )
    lines = ["cmake_minimum_required(VERSION 3.16)", "project(b CXX)"]
    for number in range(100):
        write(folder / f"specs/p{number}.cpp", head + f"int report(int);\nint main() {{ return report({number}); }}\n")
        write_spec(
            folder / f"specs/p{number}.yaml",
            [{"name": "t", "run": "p"}],
            build={"p": {"sources": [f"p{number}.cpp", "common.cpp"]}},
        )
        lines.append(f"add_executable(p{number} p{number}.cpp common.cpp)")
    write(folder / "specs/CMakeLists.txt", "\n".join(lines))
    jobs = len(os.sched_getaffinity(0))
    configure = "cmake -S specs -B cm -DCMAKE_CXX_COMPILER=hipcc -DCMAKE_CXX_FLAGS=--offload-arch=gfx90a"
    cmake = run(f"export HIP_PLATFORM=amd HCC_AMDGPU_TARGET=gfx90a; {configure} && cmake --build cm -j {jobs}", folder)
    build = [*HITRUN, "build", "specs", "--arch", "gfx90a"]
    show("cold build of 100 programs / CMake", run(build, folder).seconds, cmake.seconds, 0.5)
    command = [*HITRUN, "specs", *SIM]
    run(command, folder)
    costs = compare(folder, 15, again=command, no_build=[*command, "--no-build"])
    run(command, folder)
    if results(folder / "hitrun-out")["summary"]["passed"] != 100 or "BUILD" in (folder / "last.log").read_text():
        sys.exit("the unchanged suite was built again, or did not pass")
    show("the same suite, unchanged / --no-build", costs["again"].seconds, costs["no_build"].seconds, 1.25)


def scale(folder):
    costs = compare(folder, 3, large=empty_suite(folder, "large", 20_000), small=empty_suite(folder, "small", 2000))
    show("20,000 tests / 2,000", costs["large"].seconds, costs["small"].seconds, 11)
    show("20,000 tests: memory / 200 MB", costs["large"].megabytes, 200, 1, "MB")


def many_cases(folder):
    cost = run(empty_suite(folder, "specs", 100_000), folder)
    show("100,000 empty cases: memory / 250 MB", cost.megabytes, 250, 1, "MB")


def failing_output(folder):
    write(folder / "specs/output", ("a line of output " * 4 + "\n") * 1450)
    test = {
        "name": "t",
        "run": "cat",
        "stdin": "output",
        "matrix": {"n": list(range(4000))},
        "expect": {"exit_code": 1},
    }
    write_spec(folder / "specs/a.yaml", [test])
    run([*HITRUN, "build", "specs", *SIM], folder)
    commands = {"run": [*HITRUN, "specs", *SIM, "-j", "2"], "merge": [*HITRUN, "merge", "hitrun-out", "--out", "all"]}
    for name, command in commands.items():
        cost = run(command, folder, expected=(1,))
        show(f"4,000 failures of 100 kB each, {name}: memory / 250 MB", cost.megabytes, 250, 1, "MB")


def flood(folder):
    script = "yes | head -c 1G; echo needle; yes | head -c 1G"
    write_spec(
        folder / "specs/a.yaml",
        [{"name": "t", "run": ["sh", "-c", script], "expect": {"stdout": ["needle", {"not": "absent"}]}}],
    )
    run([*HITRUN, "build", "specs", *SIM], folder)
    costs = compare(folder, 5, hitrun=[*HITRUN, "specs", *SIM], grep=f"({script}) | grep -c needle")
    show("a test that prints 2 GiB / grep", costs["hitrun"].seconds, costs["grep"].seconds, None)
    show("a test that prints 2 GiB: memory / 200 MB", costs["hitrun"].megabytes, 200, 1, "MB")


def packing(folder):
    chance = random.Random(7)
    work = [
        (chance.choices([1, 2, 8], [70, 25, 5])[0], round(min(3, chance.lognormvariate(-1.6, 0.9)), 3))
        for _ in range(400)
    ]
    write_spec(
        folder / "specs/a.yaml",
        [
            {"name": f"t{n}", "run": f"sleep {seconds}", "gpus": "all" if gpus == 8 else gpus}
            for n, (gpus, seconds) in enumerate(work)
        ],
    )
    write(
        folder / "gpus.json",
        json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": str(n)} for n in range(8)]}]}),
    )
    lines = [
        f'add_test(t{n} sleep {seconds})\nset_tests_properties(t{n} PROPERTIES RESOURCE_GROUPS "{gpus},gpus:1")'
        for n, (gpus, seconds) in enumerate(work)
    ]
    ctest = ctest_suite(folder, lines, "-j", "8", "--resource-spec-file", str(folder / "gpus.json"))
    run([*HITRUN, "build", "specs", *SIM], folder)
    bound = sum(gpus * seconds for gpus, seconds in work) / 8
    for when in ("first run", "with timings"):
        ours, theirs = run([*HITRUN, "specs", *SIM], folder), run(ctest, folder)
        show(f"400 uneven tests on 8 GPUs, {when} / CTest", ours.seconds, theirs.seconds, 1)
        show(f"400 uneven tests on 8 GPUs, {when} / the bound", ours.seconds, bound, 1.1)


def attribute_checks(folder):
    """CTest's process for each check asks for one attribute, and nothing else."""
    tests = [
        {"name": f"t{n}", "expect": {"attributes": {"WarpSize": 32, "MaxThreadsPerBlock": {"min": n}}}}
        for n in range(200)
    ]
    write_spec(folder / "specs/a.yaml", tests)
    write(
        folder / "one.cu",
        "int main() { int v = 0; return cudaDeviceGetAttribute(&v, cudaDevAttrWarpSize, 0) || v != 32; }",
    )
    run(["nvcc", "one.cu", "-o", "one"], folder)
    ctest = ctest_suite(folder, [f"add_test(t{n} {folder}/one)" for n in range(200)], "-j", "16")
    costs = compare(folder, 3, hitrun=[*HITRUN, "specs", "--platform", "nvidia"], CTest=ctest)
    show("200 attribute checks / CTest at 16 jobs", costs["hitrun"].seconds, costs["CTest"].seconds, round(1 / 7, 3))
    show("200 attribute checks / 1 s", costs["hitrun"].seconds, 1, 1)


_ALL = (
    empty_tests,
    ctest_import,
    one_test,
    watcher,
    scale,
    many_cases,
    failing_output,
    flood,
    long_history,
    page,
    packing,
    builds,
    attribute_checks,
    bad_cards,
    sound_cards,
)
_BATCHES = (short_cases, uneven_batches, failing_batches, kernel_cases, many_kernel_cases)
_SHARING = (shared_gpu, shared_failures, shared_suite)
BENCHMARKS = {each.__name__: each for each in (*_ALL, *_BATCHES, *_SHARING, empty_python_cases, pytest_suite)}
ABSENT = {
    "watcher": not shutil.which("nvcc") and "nvcc",
    "shared_suite": not os.environ.get("SUITE") and "the variable SUITE",
    "pytest_suite": not os.environ.get("PYTEST_SUITE") and "the variables PYTEST_PROJECT and PYTEST_SUITE",
    "empty_python_cases": not shutil.which("pytest") and "pytest",
    "page": not shutil.which("chromium") and "chromium",
    "builds": not shutil.which("hipcc") and "hipcc",
    **dict.fromkeys(
        ["attribute_checks", "kernel_cases", "many_kernel_cases", "shared_gpu", "shared_failures"],
        not os.path.exists("/dev/nvidiactl") and "an NVIDIA GPU",
    ),
}


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    print(f"{time.strftime('%Y-%m-%d')}, {len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}")
    for name in names or BENCHMARKS:
        if ABSENT.get(name):
            print(f"{name} needs {ABSENT[name]}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HITRUN_LEASE_DIR"] = f"{folder}/leases"
            BENCHMARKS[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
