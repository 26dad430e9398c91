"""hitrun on the oldest Python that it supports, and on a recent one. A deprecation is an error here."""

import os

import pytest

from harness import ROOT, SPECS, need, shell, under_python


@pytest.fixture(params=["OLDEST_PYTHON", "CONDA_PYTHON"])
def python(request):
    path = os.environ.get(request.param, "")
    need(f"a Python with hitrun's dependencies in {request.param}", path)
    return path


def test_runs_merges_and_remembers(project, python):
    how = under_python(python, "-W", "error::DeprecationWarning")
    project.spec(shell("passes", "echo {{ 1 + 1 }}"), shell("fails", "exit 1", retries=1))
    ran = project.run("--history", "h.db", **how)
    merged = project.hitrun("merge", "hitrun-out", "--out", "merged", **how)
    for result in (ran, merged):
        assert (result.code, result.statuses) == (1, {"passes": "passed", "fails": "failed"}), result
        assert len(result.cases["fails"]["tries"]) == 1
        assert "a::fails" in (result.out / "report.html").read_text()
    assert "a::fails" in project.hitrun("history", "h.db", **how).stdout
    assert project.hitrun("check", SPECS, **how).code == 0


def test_every_module_imports(project, python):
    script = """
import hitrun, importlib, pkgutil
for module in pkgutil.walk_packages(hitrun.__path__, "hitrun."):
    importlib.import_module(module.name)
print("imported")
"""
    result = project.tool(python, "-W", "error", "-c", script, env={"PYTHONPATH": str(ROOT / "runner")})
    assert result.stdout == "imported\n", result.stderr
