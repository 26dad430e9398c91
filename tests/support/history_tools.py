"""Tests whose outcome a file decides, and runs of them that keep a history."""

import json

from harness import shell

BANDWIDTH = {"pattern": r"bw (\S+)", "unit": "GB/s"}


def steered(project, name, **keys):
    """A test that runs what `steer` last gave it."""
    return shell(name, f'. "{project.path}/steer/{name}"', **keys)


def steer(project, **scripts):
    for name, script in scripts.items():
        project.write(f"steer/{name}", script)


def night(project, *words, scripts=None, **how):
    steer(project, **(scripts or {}))
    return project.run("--history", "h.db", *words, **how)


def changes(result):
    return {name: case["change"] for name, case in result.cases.items() if "change" in case}


def findings(project, *words):
    result = project.hitrun("history", "h.db", "--json", *words)
    assert result.code == 0, result
    return json.loads(result.stdout)["machines"]


def run_count(project):
    return sum(len(machine["runs"]) for machine in findings(project))


def add_runs(project, like, changed_cases):
    """Adds runs to the history that are like this one, a day apart and before it, with these keys in their cases."""
    paths = []
    for day, by_name in enumerate(changed_cases):
        run = like.report["run"] | {"id": f"day-{day}", "commit": f"c{day}"}
        run["started"] -= 86400 * (len(changed_cases) - day)
        cases = [case | by_name.get(case["name"], {}) for case in like.report["cases"]]
        paths.append(project.write(f"old/{day}.json", json.dumps(like.report | {"run": run, "cases": cases})))
    result = project.hitrun("history", "h.db", "--add", *paths)
    assert result.code == 0, result


def measured(value, status="passed"):
    return {"metrics": {"bw": {"value": value, "unit": "GB/s"}}, "status": status}
