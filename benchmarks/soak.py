"""10,000 cases from three hitrun processes at once on eight simulated devices, one in twenty of them ill-behaved.

Each test takes its devices itself, by making a folder for each, so a device that is held twice fails a test.
A fourth hitrun runs 2,000 GoogleTest cases in batches on the same devices, as many of them ill-behaved.
Usage: soak.py [SEED]
"""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from measuring import HITRUN, results, run, write, write_spec

CASES, RUNS = 10_000, 3
TEST = """#!/bin/sh
cd "$SOAK/held" || exit 90
devices=$(echo "${ROCR_VISIBLE_DEVICES-0,1,2,3,4,5,6,7}" | tr , ' ')
mkdir $devices || exit 91
[ "$2" = "$(echo $devices | wc -w)" ] || exit 92
case $1 in
  hang) trap 'rmdir $devices; exit 1' TERM; setsid sleep 600 & wait; sleep 600 ;;
  crash) rmdir $devices; kill -SEGV $$ ;;
  fork) sleep 600 & setsid sleep 600 & ;;
  flood) yes | head -c 5M ;;
esac
rmdir $devices
echo "the end of $3"
"""
STATUS = {"plain": "passed", "hang": "failed", "crash": "failed", "fork": "passed", "flood": "passed"}
BATCHED = dict.fromkeys(["fail", "break", "crash", "exit", "hang"], "failed") | {"skip": "skipped"}


def make_tests(chance, numbers):
    for number in numbers:
        manner = chance.choice(["hang", "crash", "fork", "flood"]) if chance.random() < 0.05 else "plain"
        gpus = chance.choices([1, 2, 8], [85, 13, 2])[0]
        yield {
            "name": f"{manner} {number}",
            "run": f"./test.sh {manner} {gpus} {number}",
            "gpus": gpus,
            "timeout": 1 if manner == "hang" else 120,
            "expect": {"stdout": f"the end of {number}\n"},
        }


def make_batches(folder, chance):
    """Gives the status that each case must have."""
    source = Path(__file__).parent.parent / "tests/data/frameworks/gtest_cases.cpp"
    run(["c++", "-std=c++17", source, "-lgtest", "-pthread", "-o", "scripted"], folder)
    actions = [chance.choice(list(BATCHED)) if chance.random() < 0.05 else "pass" for _ in range(2000)]
    write(folder / "script", "".join(f"S.{number} {action}\n" for number, action in enumerate(actions)))
    test = {"name": "t", "run": "../scripted --gtest_filter=S.*", "framework": "gtest", "batch": True, "timeout": 60}
    test["env"] = {"SCRIPT": str(folder / "script"), "SOAK": str(folder)}
    test["cases"] = [{"listed_in": "hanging", "timeout": 1}]
    write(folder / "specs/hanging", "".join(f"S.{n}\n" for n, action in enumerate(actions) if action == "hang"))
    write_spec(folder / f"specs/s{RUNS}.yaml", [test])
    return {f"t[case=S.{number}]": BATCHED.get(action, "passed") for number, action in enumerate(actions)}


def is_right(case):
    manner = case["name"].split()[0]
    signs = {
        "hang": "timed out" in case.get("message", ""),
        "crash": case.get("exit_code") == -11,
        "fork": "warnings" in case,
    }
    return case["status"] == STATUS[manner] and signs.get(manner, True)


def double_holds(cases):
    """By hitrun's own account, which covers the time in which it ends a test's stray processes."""
    spans = sorted((device, case["started"], case["duration"]) for case in cases for device in case["held"])
    return sum(one[0] == after[0] and one[1] + one[2] > after[1] + 0.001 for one, after in itertools.pairwise(spans))


def left_running(folder):
    count = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            count += process.environ().get("SOAK") == str(folder)
    return count


def soak(folder, seed):
    chance = random.Random(seed)
    (folder / "held").mkdir()
    write(folder / "specs/test.sh", TEST)
    (folder / "specs/test.sh").chmod(0o755)
    names = []
    for index in range(RUNS):
        tests = list(make_tests(chance, range(index, CASES, RUNS)))
        names += [test["name"] for test in tests]
        write_spec(folder / f"specs/s{index}.yaml", tests, defaults={"env": {"SOAK": str(folder)}})
    batched = make_batches(folder, chance)
    os.environ["HITRUN_LEASE_DIR"] = str(folder / "leases")
    common = ["--sim", "mi300x:8", "--build-dir", "build"]
    run([*HITRUN, "build", "specs", *common], folder)
    began = time.monotonic()
    commands = ([*HITRUN, f"specs/s{index}.yaml", *common, "--out", f"out{index}"] for index in range(RUNS + 1))
    for process in [subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) for command in commands]:
        process.wait()
    cases = [case for index in range(RUNS) for case in results(folder / f"out{index}")["cases"]]
    shared = results(folder / f"out{RUNS}")["cases"]
    faults = {
        "lost": len({*names, *batched} ^ {case["name"] for case in cases + shared}),
        "wrong": sum(not is_right(case) for case in cases)
        + sum(case["status"] != batched.get(case["name"]) for case in shared),
        "held twice": double_holds(cases + shared) + sum(case.get("exit_code") == 91 for case in cases),
        "left running": left_running(folder),
    }
    manners = Counter(name.split()[0] for name in names)
    print(f"seed {seed}: {len(cases)} cases in {time.monotonic() - began:.0f} s: {dict(manners)}")
    print(f"and {len(shared)} in batches: {dict(Counter(batched.values()))}")
    print(", ".join(f"{count} {what}" for what, count in faults.items()))
    return any(faults.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(soak(Path(name), int(sys.argv[1]) if sys.argv[1:] else 1))
