"""A node that lacks a compiler loses only the tests that need it. They are errors, so that the run is not green."""

import pytest

from amd import sysfs
from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3
from harness import SPECS, need, shell
from hitrun.platforms import BY_NAME

BROKEN_HIPCC = '#!/bin/sh\necho asked >> "$0.log"\necho "cannot find clang" >&2\nexit 1\n'


@pytest.fixture
def suite(project):
    project.write("specs/main.cpp", "int main() {}")
    project.spec(
        {"name": "check", "expect": {"device_count": 2}},
        shell("script", "true"),
        {"name": "host", "run": "host"},
        {"name": "call", "call": "hipGetDevice(&value)"},
        {"name": "kernel", "run": "kernel"},
        {"name": "command", "run": "made"},
        build={
            "host": {"sources": "main.cpp", "host_only": True},
            "kernel": {"sources": "main.cpp"},
            "made": {"command": "{{ hipcc }} {{ spec_dir }}/main.cpp -o made", "outputs": "made"},
        },
    )
    return project


def errors(result):
    assert result.code == 1, result
    assert set(result.statuses.values()) == {"passed", "error"}
    return {name: case["message"] for name, case in result.cases.items() if case["status"] == "error"}


def test_with_no_hipcc(suite):
    env = suite.without_tools("sh", "true", "c++", "as", "ld", "mv", "rm", "touch", "mkdir")
    lost = errors(Node(suite, HIP_5_2, count=2).hitrun("specs", env=env))
    assert list(lost) == ["kernel", "command"]
    assert all("neither hipcc nor amdclang++ is on PATH" in message for message in lost.values())


def test_with_a_broken_hipcc_and_then_a_mended_one(suite):
    hipcc = suite.write("rocm/bin/hipcc", BROKEN_HIPCC)
    hipcc.chmod(0o755)
    node, env = Node(suite, HIP_5_2, count=2), {"HIP_PATH": str(suite.path / "rocm")}
    result = node.hitrun("specs", env=env)
    assert list(errors(result)) == ["kernel", "command"]
    assert "the compiler does not work" in result.cases["kernel"]["message"]
    assert "cannot find clang" in result.stdout
    assert hipcc.with_suffix(".log").read_text() == "asked\n"

    hipcc.write_text('#!/bin/sh\nunset HIP_PATH\nexec /usr/bin/hipcc "$@"\n')
    assert node.hitrun("specs", "-k", "kernel", env=env).statuses == {"kernel": "passed"}


def test_a_build_for_other_nodes_keeps_what_it_could_make(suite):
    suite.write("rocm/bin/hipcc", BROKEN_HIPCC).chmod(0o755)
    node, env = Node(suite, HIP_5_2, count=2), {"HIP_PATH": str(suite.path / "rocm")}
    built = node.hitrun("build", "specs", env=env)
    assert (built.code, "a::kernel cannot be built" in built.stdout) == (1, True), built
    assert list(errors(node.hitrun("specs", "--no-build", env=env))) == ["kernel", "command"]


def test_with_no_compiler_at_all(suite):
    lost = errors(Node(suite, HIP_6_3, count=2).hitrun("specs"))
    assert list(lost) == ["host", "call", "kernel", "command"]
    assert "no C++ compiler" in lost["call"]


def test_the_shipped_tests_that_need_a_compiler_are_those_tagged_compiled(project):
    result = Node(project, HIP_6_3, count=3).hitrun(SPECS, "--tag", "compiled")
    assert (result.code, set(result.statuses.values())) == (1, {"error", "skipped"})
    assert [name for name, status in result.statuses.items() if status == "skipped"] == [
        "a rank for each device",
        "two ranks share one device",
    ]


KERNEL = "#include <hip/hip_runtime.h>\n__global__ void k() {}\nvoid launch() { k<<<1, 1>>>(); }\n"
MAIN = """
#include <hip/hip_runtime.h>
#ifndef __OPTIMIZE__
#error hipcc optimises by default
#endif
extern "C" int in_c(void);
int main() { int count = 0; return hipGetDeviceCount(&count) || count != in_c(); }
"""


@pytest.fixture
def rocm_without_hipcc(project):
    """Debian's clang and HIP, under AMD's names."""
    need("clang++-15")
    root = project.path / "my rocm"
    links = {
        "bin/amdclang++": "/usr/bin/clang++-15",
        "bin/.hipVersion": "/usr/share/hip/version",
        "include/hip": "/usr/include/hip",
        "lib/llvm/amdgcn": "/usr/lib/x86_64-linux-gnu/amdgcn",
    }
    for name, target in links.items():
        sysfs.link(root / name, target)
    return root


def test_amdclang_takes_the_place_of_hipcc(project, rocm_without_hipcc):
    project.write("specs/kernel.cpp", KERNEL)
    project.write("specs/main.cpp", MAIN)
    project.write("specs/plain.c", "int in_c(void) { int class = 1; return class; }")
    by_hand = "{{ hipcc }} -c {{ spec_dir }}/plain.c -o plain.o && {{ hipcc }} {{ spec_dir }}/main.cpp plain.o "
    project.spec(
        {"name": "target", "run": "target"},
        {"name": "command", "run": "made"},
        shell("variable", '"$HIPCC" --version | grep clang', env={"HIPCC": "{{ hipcc }}"}),
        build={
            "target": {"sources": ["main.cpp", "kernel.cpp", "plain.c"], "flags": ["-Werror", "-fgpu-rdc"]},
            "code": {"sources": "kernel.cpp", "kind": "code_object", "output": "kernel.code"},
            "made": {"command": by_hand + "{{ spec_dir }}/kernel.cpp -o made", "outputs": ["made", "plain.o"]},
        },
    )
    node = Node(project, HIP_5_2, count=2)
    result = node.hitrun("specs", env={"ROCM_PATH": rocm_without_hipcc})
    assert (result.code, result.statuses["target"], result.statuses["command"]) == (0, "passed", "passed"), result
    assert "clang version 15" in result.report["run"]["hosts"][0]["compiler"]
    for name in ("target", "made", "kernel.code"):
        assert b"amdhsa--gfx90a" in next(node.build_dir.rglob(name)).read_bytes(), name


def test_the_rocm_of_an_amdclang_on_path_is_found(project, monkeypatch):
    compiler = project.write("rocm/lib/llvm/bin/amdllvm", "")
    compiler.chmod(0o755)
    (project.path / "amdclang++").symlink_to(compiler)
    monkeypatch.setenv("PATH", str(project.path))
    assert str(project.path / "rocm") in BY_NAME["amd"].hip_roots()
