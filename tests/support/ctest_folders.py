"""Writing CTest folders, and asking CTest and hitrun for their verdicts."""

import os
import re
from xml.etree import ElementTree

import pytest

from harness import need

each_ctest = pytest.mark.parametrize("version", ["system", "current"])


def use_ctest(project, version):
    need("ctest")
    if prefix := {"current": "CMAKE_CURRENT_PREFIX", "3.28": "CMAKE_3_28_PREFIX"}.get(version):
        need(prefix, prefix in os.environ)
        project.env["PATH"] = f"{os.environ[prefix]}/bin:{project.env['PATH']}"


def quoted(text):
    return f"[====[\n{text}]====]"


def add_test(name, *command, **properties):
    """As CMake writes a test into its folder. A list is a CMake list."""
    lines = [f"add_test({' '.join(map(quoted, (name, *command)))})"]
    for key, value in properties.items():
        text = ";".join(value) if isinstance(value, list) else value
        lines.append(f"set_tests_properties({quoted(name)} PROPERTIES {key} {quoted(text)})")
    return "\n".join(lines)


def script(name, text, **properties):
    return add_test(name, "sh", "-c", text, **properties)


def write_folder(project, *tests, name="b"):
    need("ctest")
    text = "\n".join([*tests, ""])
    return project.write(f"{name}/CTestTestfile.cmake", text.encode(errors="surrogateescape")).parent


def run_on_host(project, *words, **how):
    return project.hitrun("--ctest", "b", "--gpus-per-test", "0", *words, **how)


def run_on_gpus(project, *words, sim="mi300x:4", **how):
    return project.hitrun("--ctest", "b", *project.on_simulator(sim), *words, **how)


def ctest_verdicts(project, *words, env=None):
    """In hitrun's words."""
    report = project.path / "ctest.xml"
    said = project.tool("ctest", "--test-dir", "b", "--output-junit", report, *words, env=env, errors="replace").stdout
    not_run = re.findall(r"Test +#\d+: (.*) \.+\*\*\*Not Run +\d", said)
    verdicts = {}
    for case in ElementTree.parse(report).iter("testcase"):
        verdict = {"run": "passed", "fail": "failed", "disabled": "skipped", "notrun": "error"}[case.get("status")]
        is_skip = any(each.get("message").startswith("SKIP_") for each in case.iter("skipped"))
        name = case.get("name")
        verdicts[name] = "skipped" if is_skip else "error" if name in not_run else verdict
    return verdicts


def configure(project, text, *options, languages="NONE", build=False):
    need("cmake")
    head = f"cmake_minimum_required(VERSION 3.19)\nproject(user {languages})\nenable_testing()\n"
    project.write("CMakeLists.txt", (head + text).encode())
    for command in (["-S", ".", "-B", "b", *options], *([["--build", "b"]] if build else [])):
        done = project.tool("cmake", *command)
        assert done.returncode == 0, done.stdout + done.stderr
