"""Configuring a project that uses hitrun, and reading CTest's verdicts."""

import json
import re

from harness import need


def configure(project, *arguments, simulated=True):
    need("ctest")
    words = " ".join(f"[==[{word}]==]" for word in (*(project.on_simulator() if simulated else ()), *arguments))
    lines = [
        "cmake_minimum_required(VERSION 3.16)",
        "project(user NONE)",
        "enable_testing()",
        "find_package(Hitrun REQUIRED)",
    ]
    project.write("CMakeLists.txt", "\n".join([*lines, f"hitrun_discover_tests(PATHS specs ARGS {words})"]))
    done = project.tool("cmake", "-S", ".", "-B", "b", f"-DHitrun_DIR={project.hitrun('--cmake-dir').stdout.strip()}")
    assert done.returncode == 0, done.stderr


def ctest(project, *options):
    """The exit code, and the verdict on each test but the fixture's two."""
    return verdicts_of(project.tool("sh", "-c", 'cd b && exec ctest --output-on-failure "$@"', "sh", *options))


def verdicts_of(done):
    found = re.findall(r"Test +#\d+: (.*?) \.+ *\**(Passed|Failed|Skipped|Not Run)", done.stdout)
    print(done.stdout[-4000:], done.stderr)
    return done.returncode, {name: verdict for name, verdict in found if not name.startswith("hitrun-")}


def merged(project):
    """The cases in the report of CTest's last run."""
    return json.loads((project.path / "b/hitrun-out/results.json").read_text())["cases"]
