"""The second process that makes `report.html`: it saves time, and changes nothing else."""

import os
import re
import signal
import sys

import psutil
import pytest

from harness import is_running, shell, wait_until
from history_tools import BANDWIDTH, night, steer, steered
from hitrun.lazy_regex import lazy_regexes

# Runs hitrun, and says whether it made the page itself, and whether that is the page which it would have made.
CALLER = """
import pathlib, sys
import hitrun
from hitrun.report.files import ReportFiles

def write_and_compare(files, report, write=ReportFiles.write, **more):
    paths = write(files, report, **more)
    print("made here:", "hitrun.report.page.rendering" in sys.modules)
    from hitrun.report.formats.report_html import document
    folder = pathlib.Path("hitrun-out").absolute()
    print("same:", b"".join(document(report, str(folder))) == (folder / "report.html").read_bytes())
    return paths

ReportFiles.write = write_and_compare
FIRST
sys.exit(hitrun.main(sys.argv[1:]))
"""
WAITS = shell("waits", "touch ../began; until test -e ../go; do sleep 0.02; done; exit 3", cwd=".")

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def call(project, *words, first=""):
    result = project.tool(
        sys.executable, "-c", CALLER.replace("FIRST", first), "specs", *project.on_simulator(), *words
    )
    return result.returncode, re.findall(r"^(?:made here|same): \w+$", result.stdout, re.MULTILINE)


def start_waiting(project):
    project.spec(WAITS)
    process = project.start_run()
    wait_until((project.path / "began").exists)
    runner = psutil.Process(process.pid)
    [helper] = [child for child in runner.children() if child.is_running() and child.cmdline() == runner.cmdline()]
    return process, helper


def test_the_page_does_not_load_the_spec_language(project):
    """The helper would load it a second time, and a short run would wait for that."""
    code = "import sys, hitrun.report.formats.report_html; print(*sys.modules)"
    loaded = project.tool(sys.executable, "-c", code).stdout.split()
    assert "hitrun.report.page.rendering" in loaded
    assert "hitrun.spec" not in loaded


@needs_two_cores
def test_its_page_is_the_one_that_the_run_would_make(project):
    project.spec(
        steered(project, "breaks", retries=1),
        steered(project, "measures", expect={"metrics": {"bw": BANDWIDTH}}),
        steered(project, "now skips"),
        shell("odd bytes é", r"printf '\377<b>\0'; exit 1", matrix={"n": [2, 1]}),
    )
    for _ in range(3):
        night(project, scripts={"breaks": "true", "measures": "echo bw 9.5", "now skips": "true"})
    steer(project, **{"breaks": "exit 1", "now skips": "exit 77"})
    assert call(project, "--history", "h.db") == (1, ["made here: False", "same: True"])
    assert "<svg" in (project.path / "hitrun-out/report.html").read_text()


@pytest.mark.parametrize(
    "first",
    [
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    ],
    ids=["one core", "a second thread"],
)
def test_there_is_none_where_a_fork_is_useless_or_unsafe(project, first):
    project.spec(shell("t", "true"))
    assert call(project, first=first) == (0, ["made here: True", "same: True"])


def test_a_large_run_makes_its_own_page(project):
    project.spec(shell("t", "seq 20000; exit 1", matrix={"n": list(range(400))}))
    assert call(project) == (1, ["made here: True", "same: True"])


@needs_two_cores
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_page_is_whole_without_it(project, number):
    process, helper = start_waiting(project)
    helper.send_signal(number)
    project.write("go", "")
    result = project.finish(process)
    page = (result.out / "report.html").read_text()
    assert (result.code, result.statuses) == (1, {"waits": "failed"}), result
    assert "a::waits" in page
    assert page.rstrip().endswith("</html>")
    assert not is_running(helper.pid)


@needs_two_cores
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_it_ends_with_hitrun(project, number):
    process, helper = start_waiting(project)
    process.send_signal(number)
    assert project.finish(process).code != 0
    wait_until(lambda: not is_running(helper.pid), 10)


@pytest.mark.parametrize("words", [["--no-such-option"], ["--help"], ["no-such-folder/"]], ids=lambda words: words[0])
def test_a_run_that_never_begins_leaves_its_caller_no_child(project, words):
    script = "import hitrun, psutil, sys; hitrun.main(sys.argv[1:]); print(psutil.Process().children())"
    assert project.tool(sys.executable, "-c", script, "run", *words).stdout.splitlines()[-1] == "[]"


def test_regexes_are_lazy_within_the_block_alone():
    with lazy_regexes():
        never_used, used = re.compile("("), re.compile("a+", re.IGNORECASE)
        assert used.findall("aA b") == ["aA"]
    with pytest.raises(re.error):
        never_used.match("")
    assert isinstance(re.compile("a"), re.Pattern)
