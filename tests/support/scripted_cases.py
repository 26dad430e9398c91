"""A real GoogleTest program whose cases a test names, each of which runs a shell script."""

import functools
from pathlib import Path

from compiling import build_helper
from harness import DATA, need


@functools.cache
def built(folder):
    need("GoogleTest", Path("/usr/include/gtest").exists())
    program = folder / "scripted"
    source = DATA / "frameworks" / "scripted_cases.cpp"
    build_helper("c++", [source], program, ["-std=c++17"], ["-lgtest", "-pthread"])
    return str(program)


def scripted(project, names, script="true", name="t", env=None, **keys):
    """A test whose cases are `S.NAME`. The script has NAME in `$CASE`."""
    variables = {"CASES": names, "SCRIPT": script, **(env or {})}
    return {"name": name, "run": [built(project.shared_builds)], "framework": "gtest", "env": variables, **keys}


def by_case(result, key="status", test="t"):
    opening = f"{test}[case=S."
    return {name[len(opening) : -1]: case.get(key) for name, case in result.cases.items() if name.startswith(opening)}
