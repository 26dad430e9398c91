"""The examples for CI services in docs/."""

import os
import re
import shlex

import pytest
import yaml

from harness import ROOT, need, shell

DOCS = ROOT / "docs"
HISTORY = "hitrun-history.db"


@pytest.mark.parametrize("name", ["github-workflow.yml", "gitlab-ci.yml", "Jenkinsfile"])
def test_an_examples_commands_run_and_leave_what_it_keeps(project, name):
    example = (DOCS / name).read_text()
    run, prune = (shlex.split(line) for line in re.findall(r"(?:run: |- |')hitrun ([^'\n]+)", example))
    for script, code, change in (("true", 0, None), ("echo wrong; false", 1, "new_failure")):
        project.spec(shell("t", script))
        result = project.hitrun(*run, *project.on_simulator("mi300x:8"))
        assert (result.code, result.cases["t"].get("change")) == (code, change), result
        assert project.hitrun(*prune).code == 0
    kept = {HISTORY, *re.findall(r"hitrun-out/[\w./]+", example)}
    assert [path for path in kept if not (project.path / path).exists()] == []
    assert [path.name for path in project.path.glob(f"{HISTORY}*")] == [HISTORY]


def test_the_workflow_passes_actionlint(project):
    actionlint = os.environ.get("ACTIONLINT", "actionlint")
    need(actionlint)
    done = project.tool(actionlint, DOCS / "github-workflow.yml")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_red_job_keeps_its_history():
    steps = yaml.safe_load((DOCS / "github-workflow.yml").read_text())["jobs"]["test"]["steps"]
    restore, save = (step for step in steps if step.get("uses", "").startswith("actions/cache/"))
    assert (restore["with"]["path"], save["with"]["path"]) == (HISTORY, HISTORY)
    assert save["if"].startswith("always()")
    cache = yaml.safe_load((DOCS / "gitlab-ci.yml").read_text())["gpu-tests"]["cache"]
    assert (cache["paths"], cache["when"]) == ([HISTORY], "always")
