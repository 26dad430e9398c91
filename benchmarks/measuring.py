"""Timing commands in turn, so that whatever else the machine does costs each of them alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

HITRUN = [sys.executable, "-m", "hitrun"]
LIT = [sys.executable, "-c", "from lit.main import main; main()"]

# pip compiled the peers when it installed them; a checkout is compiled by its first run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass
class Cost:
    seconds: float
    megabytes: float
    own_cpu_seconds: float  # Without its children's.


def run(command, folder, *, expected=(0,), cwd=None):
    """A list is run as it is, and a string by the shell. The memory is that of its largest process."""
    with open(folder / "last.log", "w") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd or folder, stdout=log, stderr=log, shell=isinstance(command, str))
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - began
    own = psutil.Process(process.pid).cpu_times()  # Reaping would add the children's time to it.
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expected:
        sys.exit(f"{command} exited with {process.returncode}:\n{(folder / 'last.log').read_text()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, own.user + own.system)


def compare(folder, rounds, **commands):
    """The median time and the most memory of each command, after one run to warm it."""
    costs = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            costs[name].append(run(command, folder))
    return {name: _typical(runs[1:]) for name, runs in costs.items()}


def _typical(runs):
    return Cost(
        statistics.median(each.seconds for each in runs),
        max(each.megabytes for each in runs),
        statistics.median(each.own_cpu_seconds for each in runs),
    )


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
