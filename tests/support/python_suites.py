"""Small pytest suites, run by hitrun and by the pytests in PYTEST_OLD_PREFIX and PYTEST_CURRENT_PREFIX."""

import json
import os
import textwrap
from xml.etree import ElementTree

from harness import need

PREFIX_VARIABLES = {"old": "PYTEST_OLD_PREFIX", "current": "PYTEST_CURRENT_PREFIX"}
HEAD = "import atexit, ctypes, os, signal, sys, time, unittest, warnings\nfrom pathlib import Path\nimport pytest\n"
# With this, `runs` gives each start of a case.
NOTING = """
import json, os, pytest
@pytest.fixture(autouse=True)
def note(request):
    mask = os.environ.get("ROCR_VISIBLE_DEVICES")
    with open(os.path.join(os.path.dirname(__file__), "runs"), "a") as file:
        file.write(json.dumps([request.node.name, os.getpid(), mask]) + "\\n")
"""
WAITING = """
def wait_for(name):
    deadline = time.monotonic() + 30
    while not os.path.exists(name):
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""


def use_pytest(project, version):
    """That pytest has the usual plugins."""
    need(PREFIX_VARIABLES[version], PREFIX_VARIABLES[version] in os.environ)
    project.env["PATH"] = f"{os.environ[PREFIX_VARIABLES[version]]}/bin:{project.env['PATH']}"
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]


def write_suite(project, ini="", conftest="", **files):
    """`a="..."` is the file test_a.py. No plugin is loaded, unless `use_pytest` follows."""
    project.env = {name: value for name, value in project.env.items() if not name.startswith("PYTEST_")}
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.write("pytest.ini", f"[pytest]\n{ini}\n")
    project.write("conftest.py", HEAD + NOTING + textwrap.dedent(conftest))
    for name, text in files.items():
        project.write(f"test_{name}.py", HEAD + WAITING + textwrap.dedent(text))


def passing(*names):
    return "".join(f"def test_{name}(): pass\n" for name in names)


def on_host(project, *words, own=(), **how):
    """`own` are hitrun's options."""
    return project.hitrun("--gpus-per-test", "0", *own, "pytest", *words, **how)


def on_gpus(project, *words, own=(), sim="mi300x:1", **how):
    return project.hitrun(*project.on_simulator(sim), *own, "pytest", *words, **how)


def by_function(result):
    """Each case by the end of its name: `x` for test_a.py::test_x."""
    return {name.rpartition("::")[2].removeprefix("test_"): case for name, case in result.cases.items()}


def statuses(result):
    return {name: case["status"] for name, case in by_function(result).items()}


def said(case):
    return json.dumps([case.get(key) for key in ("message", "unmet", "stdout", "stderr")], ensure_ascii=False)


def runs(project):
    """The name, process and mask of each start of a case since the last call."""
    path = project.path / "runs"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return [(name.removeprefix("test_"), pid, mask) for name, pid, mask in map(json.loads, lines)]


def by_process(project):
    """The names of the cases that each process ran, in the order in which the processes began."""
    processes = {}
    for name, pid, _ in runs(project):
        processes.setdefault(pid, []).append(name)
    return list(processes.values())


def junit_verdicts(path):
    """pytest gives a case a second element if its call and its teardown fail. The gravest counts."""
    endings = {}
    for case in ElementTree.parse(path).iter("testcase"):
        endings.setdefault((case.get("classname", ""), case.get("name")), set()).update(each.tag for each in case)
    gravity = ("failure", "error", "skipped")
    return {name: next((tag for tag in gravity if tag in tags), "passed") for name, tags in endings.items()}
