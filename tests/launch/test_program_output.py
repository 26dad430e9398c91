"""What a program that includes hitrun.h printed survives a hang or a crash."""

import pytest

from harness import need

MAIN = """
    #include <hitrun.h>
    #include <unistd.h>
    #include <iostream>
    void say();
    int main(int, char** words) {
      if (words[1][0] == 'u') std::ios::sync_with_stdio(false);
      std::printf("printf %d\\n", 42);
      say();
      std::printf("no newline");
      if (words[1][0] == 'h') pause();
      std::abort();
    }
"""
SAID = "printf 42\ncout 7 no newline"


def two_sources(project, **keys):
    project.write("specs/main.cpp", MAIN)
    project.write("specs/say.cpp", '#include <iostream>\n#include <hitrun.h>\nvoid say() { std::cout << "cout 7 "; }')
    return {"p": {"sources": ["main.cpp", "say.cpp"], **keys}}


@pytest.mark.slow
def test_output_survives_a_hang_and_a_crash(project):
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror"]
    project.spec(
        {"name": "hangs", "run": "p hang", "timeout": 2},
        {"name": "aborts", "run": "p abort"},
        {"name": "unsynchronised", "run": "p unsynchronised"},
        build=two_sources(project, host_only=True, flags=flags),
    )
    cases = project.run().cases.values()
    assert [(case["status"], case["stdout"]) for case in cases] == [("failed", SAID)] * 3


@pytest.mark.parametrize(("tool", "arch"), [("hipcc", "gfx90a"), ("nvcc", "sm_90")])
def test_with_the_vendors_compilers(project, tool, arch):
    need(tool)
    project.spec(build=two_sources(project, output="p"))
    result = project.hitrun("build", "specs", "--arch", arch, "--build-dir", "build")
    assert result.code == 0, result
    assert project.tool(project.path / "build/p", "abort").stdout == SAID


def test_a_rank_writes_whole_lines(project):
    project.spec({"name": "t", "run": "p abort", "env": {"PMI_SIZE": "2"}}, build=two_sources(project, host_only=True))
    assert project.run().cases["t"]["stdout"] == "printf 42\n"


@pytest.mark.parametrize("setup", ['printf("so far"); abort();', 'std::cout << "so far"; abort();'])
def test_the_output_of_a_calls_setup_survives(project, setup):
    project.spec({"name": "t", "setup": setup, "call": "hipSuccess"})
    case = project.run().cases["t"]
    assert (case["status"], case["stdout"]) == ("failed", "so far")
