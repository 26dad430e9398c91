"""`hitrun pytest` beside pytest itself. They use the `pytest` on PATH, and `pytest_suite` needs pytest-xdist."""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from measuring import HITRUN, run, show, write

# Each goes unnoticed by its own case, but for the last.
FAULTS = {
    "illegal_address": 'launch("*(int*)8 = 1;")',
    "device_assert": 'launch("assert(false);")',
    "segmentation_fault": "ctypes.string_at(0)",
}
FAULTY_FILE = """import ctypes, cupy
def launch(statement):
    cupy.RawKernel('extern "C" __global__ void k() { %s }' % statement, "k")((1,), (1,), ())
"""


def _verdicts(report):
    """By JUnit's names, so that those are compared too."""
    cases = ElementTree.parse(report).iter("testcase")
    endings = ("failure", "error", "skipped")
    return {
        (case.get("classname"), case.get("name")): next((each for each in endings if case.find(each) is not None), "")
        for case in cases
    }


def _timed(command, project, report):
    cost = run([*command, f"--junitxml={report}"], report.parent, expected=(0, 1), cwd=project)
    return cost.seconds, _verdicts(report)


def _require_same(what, ours, theirs, planted=()):
    differing = {name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)}
    if differing != set(planted) or any(ours[name] != "failure" for name in planted):
        sys.exit(f"{what}: these differ from pytest's verdicts: {sorted(differing)[:10]}")
    print(f"{what}: pytest's verdicts for {len(theirs)} cases, and {len(planted)} more failures")


def pytest_suite(folder):
    """A suite of your own. PYTEST_PROJECT is its folder, and PYTEST_SUITE has pytest's words. The faults need CuPy."""
    project, words = Path(os.environ["PYTEST_PROJECT"]), shlex.split(os.environ["PYTEST_SUITE"])
    report = folder / "junit.xml"

    def hitrun(out, *options, first=()):
        return _timed([*HITRUN, "--out", folder / out, *options, "pytest", *first, *words], project, report)

    # The first run also fills the caches of compiled kernels.
    peers = [_timed(["pytest", *words, "-n", count], project, folder / "own.xml") for count in ("16", "16", "4", "0")]
    alone, verdicts = peers[-1]
    print(f"pytest's verdicts: {Counter(ending or 'passed' for ending in verdicts.values())}")
    print(f"pytest {alone:.1f} s, -n 4 {peers[2][0]:.1f} s, -n 16 {peers[1][0]:.1f} s")
    seconds, ours = hitrun("plain")
    show("hitrun pytest / pytest", seconds, alone, 1.1)
    _require_same("hitrun pytest", ours, verdicts)
    for when, goal in (("first", None), ("second", 1)):
        seconds, ours = hitrun("fast", "--fast")
        show(f"--fast, {when} run / the best of pytest, -n 4 and -n 16", seconds, min(t for t, _ in peers[1:]), goal)
        _require_same("--fast", ours, verdicts)
    faulty = project / "test_planted_faults.py"
    write(faulty, FAULTY_FILE + "".join(f"def test_{name}(): {call}\n" for name, call in FAULTS.items()))
    try:
        _, ours = hitrun("faults", first=[faulty.name])
    finally:
        faulty.unlink()
    _require_same("behind the faults", ours, verdicts, [(faulty.stem, f"test_{name}") for name in FAULTS])


def empty_python_cases(folder):
    costs = {}
    for count in (2000, 20_000):
        for number in range(count // 200):
            text = "import pytest\n@pytest.mark.parametrize('n', range(200))\ndef test(n): pass\n"
            write(folder / f"{count}/test_{number}.py", text)
        run(["pytest", "--collect-only", str(count)], folder)
        words = ["pytest", str(count), "--junitxml=junit.xml"]
        costs[count] = run([*HITRUN, "--gpus-per-test", "0", *words], folder), run(words, folder)
    ours, theirs = costs[20_000]
    show("20,000 empty cases / pytest", ours.seconds, theirs.seconds, 1.3)
    ours, theirs = (large.megabytes - small.megabytes for small, large in zip(*costs.values(), strict=True))
    show("memory for 18,000 more cases / pytest's", ours, theirs, 1, "MB")
