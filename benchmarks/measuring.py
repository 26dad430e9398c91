"""Timing commands in turn, so that whatever else the machine does costs each of them alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

HITRUN = [sys.executable, "-m", "hitrun"]
EARLIER_PYTHON = os.environ.get("EARLIER_PYTHON")  # One in which another version of hitrun is installed.
LIT = [sys.executable, "-c", "from lit.main import main; main()"]

# pip compiled the peers when it installed them; a checkout is compiled by its first run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass
class Cost:
    seconds: float
    megabytes: float


def run(command, folder, *, expected=(0,), log_name="last.log"):
    """A list is run as it is, and a string by the shell. The memory is that of its largest process."""
    with open(folder / log_name, "w") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, shell=isinstance(command, str))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expected:
        sys.exit(f"{command} exited with {process.returncode}:\n{(folder / log_name).read_text()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def _with_earlier_hitrun(command):
    """The same command, with an output folder of its own."""
    words = command[len(HITRUN) :]
    if "--out" in words:
        words[words.index("--out") + 1] += "-earlier"
    elif words[0] != "list":
        words += ["--out", "earlier"]
    return [EARLIER_PYTHON, *HITRUN[1:], *words]


def beside_earlier_hitrun(folder, pairs, name, command, forget=None):
    """The machine's speed drifts by more than the goal allows, so each ratio is of two runs that follow each other.

    `forget` is a shell command that removes, before each run, what that run must not find.
    """
    if not EARLIER_PYTHON:
        return

    def seconds(each):
        if forget:
            run(forget, folder)
        return run(each, folder).seconds

    earlier = _with_earlier_hitrun(command)
    run(earlier, folder)
    times = []
    for number in range(pairs):
        if number % 2:
            ours, theirs = seconds(command), seconds(earlier)
        else:
            theirs, ours = seconds(earlier), seconds(command)
        times.append((ours, theirs))
    _show_pairs(name, times)


def at_once_with_earlier_hitrun(folder, pairs, name, command, forget):
    """For work that outlasts the drift. Each version gets half of the cores, and they swap halves for each pair."""
    if not EARLIER_PYTHON:
        return
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    size = max(1, len(cores) // 2)
    halves = [",".join(cores[:size]), ",".join(cores[-size:])]
    times = []
    for _ in range(pairs):
        run(forget, folder)
        with ThreadPoolExecutor() as pool:
            ours = pool.submit(run, ["taskset", "-c", halves[0], *command], folder)
            earlier = ["taskset", "-c", halves[1], *_with_earlier_hitrun(command)]
            theirs = pool.submit(run, earlier, folder, log_name="earlier.log")
        times.append((ours.result().seconds, theirs.result().seconds))
        halves.reverse()
    _show_pairs(name, times)


def _show_pairs(name, times):
    times.sort(key=lambda pair: pair[0] / pair[1])
    low, _, high = statistics.quantiles([ours / theirs for ours, theirs in times], n=4)
    show(f"{name} / the earlier hitrun (quartiles {low:.2f}, {high:.2f})", *times[len(times) // 2], 1.05)


def compare(folder, rounds, **commands):
    """The median time and the most memory of each command, after one run to warm it."""
    costs = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            costs[name].append(run(command, folder))
    for name, command in commands.items():
        if command[: len(HITRUN)] == HITRUN:
            beside_earlier_hitrun(folder, max(10, 2 * rounds), name, command)
    return {
        name: Cost(statistics.median(each.seconds for each in runs[1:]), max(each.megabytes for each in runs[1:]))
        for name, runs in costs.items()
    }


def show(what, ours, theirs, goal, unit="s"):
    ratio = ours / theirs
    verdict = "" if goal is None else f"goal {goal:g}: {'met' if ratio <= goal else 'MISSED'}"
    print(f"{what:<58} {ours:9.3f} / {theirs:9.3f} {unit:<2} = {ratio:5.2f}  {verdict}", flush=True)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_spec(path, tests, **keys):
    lines = [f"{key}: {json.dumps(value)}" for key, value in keys.items()]
    write(path, "\n".join([*lines, "tests:", *(f"  - {json.dumps(test)}" for test in tests), ""]))


def results(out):
    return json.loads((out / "results.json").read_text())
