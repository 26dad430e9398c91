import os
import re
import shutil
import sys

import pytest

from harness import need

ODD = 'it\'s a "dir"; $x [é] (1)'
PRINT = '#include <cstdio>\n#include "word.h"\nint shared();\nint main() { std::printf("%s %d", WORD, shared()); }\n'


def steps(result):
    return sorted(re.findall(r"^BUILD \S+ (.*)", result.stdout, re.MULTILINE))


def compiled(result):
    return [os.path.basename(step) for step in steps(result) if step.endswith(".cpp")]


@pytest.fixture
def two_programs(project):
    project.write("specs/one.cpp", PRINT)
    project.write("specs/two.cpp", "int main() {}")
    project.write("specs/word.h", '#define WORD "old"')
    project.write("specs/common.cpp", "int shared() { return 1; }")
    project.write("specs/hitrun.yaml", "build_defaults: {compiler: cxx}")
    project.spec({"name": "one", "run": "p"}, build={"p": {"sources": "one.cpp common.cpp"}})
    project.spec({"name": "two", "run": "p"}, build={"p": {"sources": "two.cpp common.cpp"}}, name="b")
    return project


def test_a_change_rebuilds_just_what_it_touches(two_programs):
    project = two_programs
    assert [name for name in compiled(project.run()) if name == "common.cpp"] == ["common.cpp"]
    assert steps(project.run()) == []
    header = project.write("specs/word.h", '#define WORD "new"')
    os.utime(header, (0, 0))  # An older file has taken its place.
    result = project.run()
    assert (steps(result), result.cases["one"]["stdout"]) == (["a::p (link)", "specs/one.cpp"], "new 1")
    project.spec({"name": "two", "run": "p"}, build={"p": {"sources": "two.cpp common.cpp", "flags": "-O1"}}, name="b")
    assert steps(project.run()) == ["b::p (link)", "specs/common.cpp", "specs/two.cpp"]


@pytest.mark.slow
def test_a_new_compiler_rebuilds_and_an_idle_run_starts_none(two_programs):
    project, calls = two_programs, two_programs.path / "calls"
    compiler = project.write("cxx", f'#!/bin/sh\necho >> {calls}\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    options = ("specs", "--sim", "mi300x")
    project.hitrun(*options, env={"CXX": str(compiler)})
    calls.unlink()
    assert (project.hitrun(*options, env={"CXX": str(compiler)}).code, calls.exists()) == (0, False)
    compiler.write_text(compiler.read_text() + "# upgraded\n")
    assert "two.cpp" in compiled(project.hitrun(*options, env={"CXX": str(compiler)}))


@pytest.mark.parametrize("damage", [lambda path: path.write_text("syntax error"), os.unlink])
def test_a_failed_build_costs_only_its_tests_and_no_old_binary_runs(two_programs, damage):
    assert two_programs.run().code == 0
    damage(two_programs.path / "specs/one.cpp")
    result = two_programs.run()
    assert (result.code, result.statuses) == (1, {"one": "error", "two": "passed"})
    assert "one.cpp" in result.cases["one"]["message"]
    assert two_programs.run("--no-build").statuses["one"] == "error"


def test_a_failed_target_with_no_test_is_a_case_of_its_own(project):
    project.write("specs/bad.cpp", "#error on purpose")
    project.spec({"name": "t", "run": "true"}, build={"bad": {"sources": "bad.cpp", "compiler": "cxx"}})
    result = project.run()
    assert (result.code, result.statuses) == (1, {"t": "passed", "build:bad": "error"})
    assert "on purpose" in result.stdout
    assert project.run("--last-failed").statuses == {"build:bad": "error"}
    assert project.run("-k", "t$").code == 0
    assert project.hitrun("build", "specs", *project.on_simulator()).code == 1


def test_a_call_that_does_not_compile_costs_no_other(project):
    project.spec({"name": "bad", "call": "hipNoSuchCall()"}, {"name": "good", "call": "hipSetDevice(0)"})
    assert project.run().statuses == {"bad": "error", "good": "passed"}


def test_kinds_commands_and_needs_across_specs(project):
    project.write("specs/lib.cpp", '#include "made.h"\nint shared() { return MADE; }')
    project.write("specs/object.c", "int from_object(void) { return 2; }")
    project.write(
        "specs/main.cpp.j2",
        '#include <cstdio>\nextern "C" int from_object();\nint shared();\n'
        'int main() { std::printf("%d", shared() + from_object() + {{ more }}); }',
    )
    project.write("specs/number.txt", "30")
    project.write(
        "specs/parts.yaml",
        """
        build:
          header:
            command: echo "#define MADE $(cat {{ spec_dir }}/number.txt)" > made.h
            inputs: [number.txt]
            outputs: [made.h]
          lib: {sources: lib.cpp, compiler: cxx, kind: shared, needs: header, include_dirs: ["{{ build_dir }}"]}
          object: {sources: object.c, compiler: cc, kind: object}
        """,
    )
    program = {
        "template": "main.cpp.j2",
        "vars": {"more": 100},
        "compiler": "cxx",
        "needs": ["parts::lib", "parts::object"],
        "output": "sub/prog",
    }
    project.spec({"name": "t", "run": "p"}, build={"p": program})
    assert project.run(path="specs/a.yaml").cases["t"]["stdout"] == "132"
    assert (project.shared_builds / "amd/sub/prog").exists()
    project.write("specs/number.txt", "40")
    assert project.run().cases["t"]["stdout"] == "142"
    project.write("specs/number.txt", "oops")
    assert project.run().statuses == {"t": "error"}


def test_a_missing_shared_library_is_an_error_whatever_the_spec_accepts(project):
    project.write("specs/lib.c", "int f(void) { return 0; }")
    project.write("specs/main.c", "int f(void); int main(void) { return f(); }")
    command = "{{ cc }} -shared {{ spec_dir }}/lib.c -o libgone.so && {{ cc }} {{ spec_dir }}/main.c -L. -lgone -o gone"
    test = {"name": "t", "run": "p", "skip_on": {"exit_code": 127}, "xfail": "x", "expect": {"exit_code": "any"}}
    project.spec(test, build={"p": {"command": command, "outputs": "gone"}})
    case = project.run().cases["t"]
    assert (case["status"], "libgone.so" in case["message"]) == ("error", True)


def test_a_compiler_launcher_is_used(two_programs):
    need("ccache")
    two_programs.write("specs/hitrun.yaml", "build_defaults: {compiler: cxx, compiler_launcher: ccache}")
    cache = two_programs.path / "cache"
    assert two_programs.run(env={"CCACHE_DIR": str(cache)}).code == 0
    assert list(cache.rglob("*R"))


def test_the_header_checks_skips_and_never_exits_0_for_an_error(project):
    project.write(
        "specs/p.cpp",
        """
        #include <hitrun.h>
        int main(int argc, char** argv) {
          if (argc == 1) HITRUN_SKIP("not today");
          HITRUN_CHECK(hipSetDevice(std::atoi(argv[1])));
          HITRUN_CHECK(static_cast<hipError_t>(std::atoi(argv[2])));
        }
        """,
    )
    runs = {"skip": "p", "bad device": "p 9 0", "256": "p 0 256", "333": "p 0 333"}
    project.spec(
        *({"name": name, "run": run} for name, run in runs.items()),
        build={"p": {"sources": "p.cpp", "host_only": True}},
    )
    result = project.run()
    assert list(result.statuses.values()) == ["skipped", "failed", "failed", "failed"]
    assert (
        "p.cpp:4: hipSetDevice(std::atoi(argv[1])) returned hipErrorInvalidDevice"
        in result.cases["bad device"]["stderr"]
    )


def odd_suite(project, **keys):
    project.write(f"{ODD}/inc {ODD}/word.h", "#define WORD QUOTED")
    project.write(f"{ODD}/src {ODD}.cpp", PRINT + "int shared() { return 1; }")
    target = {
        "sources": [f"src {ODD}.cpp"],
        "include_dirs": [f"inc {ODD}"],
        "defines": {"QUOTED": '"a b;$c\'"'},
        **keys,
    }
    spec = project.spec({"name": ODD, "run": [ODD]}, build={ODD: target})
    spec.rename(project.path / ODD / f"{ODD}.yaml")


def test_odd_names_and_paths_stay_text(project):
    odd_suite(project, host_only=True)
    options = (ODD, "--sim", "mi300x", "--out", f"out {ODD}")
    result = project.hitrun(*options)
    assert (result.code, result.cases[ODD]["stdout"]) == (0, "a b;$c' 1"), result
    assert result.junit.find(".//testcase").get("name") == ODD
    assert steps(project.hitrun(*options)) == []
    project.write(f"{ODD}/inc {ODD}/word.h", '#define WORD "new"')
    assert project.hitrun(*options).cases[ODD]["stdout"] == "new 1"


@pytest.mark.parametrize(("tool", "arch"), [("hipcc", "gfx90a"), ("nvcc", "sm_90")])
def test_odd_names_and_paths_get_past_the_vendors_compilers(project, tool, arch):
    need(tool)
    odd_suite(project, output="prog")
    result = project.hitrun("build", ODD, "--arch", arch, "--build-dir", f"build {ODD}")
    assert result.code == 0, result
    assert project.tool(project.path / f"build {ODD}/prog").stdout == "a b;$c' 1"


def test_hipcc_programs_on_the_simulator(project):
    need("hipcc")
    head = "#include <hip/hip_runtime.h>\n#include <cstdio>\n"
    sources = {
        "count": "int main() { int n; hipDeviceProp_t p; hipGetDeviceCount(&n); "
        'hipGetDeviceProperties(&p, 0); printf("%d %s", n, p.name); }',
        "kernel": "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }",
        "stream": "int main() { hipStream_t s; return hipStreamCreate(&s); }",
        "broken": "no such thing",
    }
    for name, text in sources.items():
        project.write(f"specs/{name}.cpp", head + text)
    build = {name: {"sources": f"{name}.cpp"} for name in sources}
    project.spec(*({"name": name, "run": name, "gpus": 3} for name in sources), build=build)
    result = project.run()
    assert result.statuses == {"count": "passed", "kernel": "skipped", "stream": "skipped", "broken": "error"}
    assert result.cases["count"]["stdout"] == "3 AMD Instinct MI300X"
    assert "hipStreamCreate" in result.cases["stream"]["message"]
    assert set(project.run(sim="h200:4").statuses.values()) == {"skipped"}


def test_a_code_object_is_rebuilt_for_a_header_that_only_the_device_pass_reads(project):
    need("hipcc")
    project.write(
        "specs/k.cpp",
        '#include <hip/hip_runtime.h>\n#ifdef __HIP_DEVICE_COMPILE__\n#include "device.h"\n#endif\n'
        "__global__ void k() {}",
    )
    project.write("specs/device.h", "")
    project.spec(build={"k": {"sources": "k.cpp", "kind": "code_object", "output": "k.code"}})
    assert project.hitrun("build", "specs", "--arch", "gfx90a").code == 0
    assert b"gfx90a" in (project.path / "hitrun-out/build/amd/k.code").read_bytes()
    project.write("specs/device.h", "#error seen")
    assert project.hitrun("build", "specs", "--arch", "gfx90a").code == 1


def test_a_hip_source_on_nvidia_needs_hips_headers_and_uses_them(project):
    need("nvcc")
    project.write("specs/k.cpp", "#include <hip/hip_runtime.h>\nint main() { return FROM_HIP; }")
    project.spec(build={"k": {"sources": "k.cpp"}})
    result = project.hitrun("build", "specs", "--arch", "sm_90")
    assert (result.code, "set HIP_PATH" in result.stdout) == (1, True)
    project.write("hip/include/hip/nvidia_detail/mark.h", "")
    project.write("hip/include/hip/hip_runtime.h", "#define FROM_HIP 0")
    assert project.hitrun("build", "specs", "--arch", "sm_90", env={"HIP_PATH": str(project.path / "hip")}).code == 0


class TestNoBuild:
    @pytest.fixture
    def moved(self, two_programs):
        project = two_programs
        project.spec(
            {"name": "call", "call": "hipSetDevice(0)"}, {"name": "check", "expect": {"device_count": 1}}, name="c"
        )
        assert project.hitrun("build", "specs", "--sim", "mi300x").code == 0
        project.tool("tar", "cf", "all.tar", "specs", "hitrun-out", check=True)
        for folder in ("specs", "hitrun-out"):
            shutil.rmtree(project.path / folder)
        project.path = project.path / "elsewhere"
        project.path.mkdir()
        project.tool("tar", "xf", "../all.tar", check=True)
        return project

    def test_a_moved_build_runs_with_no_compiler_but_not_once_it_is_stale(self, moved):
        bare = moved.without_tools()

        def run(*more, sim="mi300x"):
            return moved.hitrun("specs", "--sim", sim, "--no-build", *more, env=bare)

        assert run().report["summary"]["passed"] == 4
        assert "MI300X" in moved.hitrun("devices", "--sim", "mi300x", "--no-build", env=bare).stdout
        assert "built for sim-amd" in run("--build-dir", "hitrun-out/build/sim-amd", sim="h200").stderr
        assert "the build beside it is for sim-amd" in run(sim="h200").stderr
        moved.write("specs/word.h", "")
        moved.spec(
            {"name": "two", "run": "p"}, build={"p": {"sources": "two.cpp"}, "q": {"sources": "two.cpp"}}, name="b"
        )
        result = run()
        assert result.code == 3
        assert result.stderr.splitlines()[1:] == [
            "  a::p is older than its source word.h",
            "  b::p has changed in its spec since the build",
            "  b::q has not been built",
        ]

    def test_a_build_for_another_architecture_is_refused(self, project):
        need("hipcc")
        simulator = simulator_variables(project)
        project.write("specs/k.cpp", "int main() {}")
        project.spec({"name": "t", "run": "k"}, build={"k": {"sources": "k.cpp"}})
        assert project.hitrun("build", "specs", "--arch", "gfx90a").code == 0
        result = project.hitrun("specs", "--platform", "amd", "--no-build", env=simulator)
        assert (result.code, "a::k was built for gfx90a, and this machine has gfx942" in result.stderr) == (3, True)


def simulator_variables(project):
    """Under these, whatever loads the installed HIP runtime gets the simulator, as if it were the machine's own."""
    names = ["LD_LIBRARY_PATH", "ROCM_PATH", "HITRUN_SIM_MACHINE"]
    project.spec({"name": "t", "run": ["printenv", *names]}, name="variables")
    result = project.run("--out", "sim", path="specs/variables.yaml")
    (project.path / "specs/variables.yaml").unlink()
    return dict(zip(names, result.cases["t"]["stdout"].split(), strict=True))


def test_hip_python_sees_the_simulated_devices(project):
    script = "from hip import hip; print(hip.hipGetDeviceCount()[1], hip.hipGetDeviceProperties(1)[1].name)"
    project.spec(
        {"name": "t", "gpus": 2, "run": [sys.executable, "-c", script], "expect": {"stdout": "2 AMD Instinct MI300X"}}
    )
    assert (result := project.run()).code == 0, result


def test_with_no_compiler_hip_python_takes_the_inventory(project):
    variables = simulator_variables(project) | project.without_tools()
    project.spec(
        {
            "name": "t",
            "mask": "3,1",
            "expect": {"devices": [3, 1], "attributes": {"WarpSize": 64}, "p2p": {"AccessSupported": 1}},
        }
    )
    result = project.hitrun("specs", "--platform", "amd", env=variables)
    assert result.code == 0, result
    assert "SIMULATED" in result.stdout


def test_a_cold_run_prints_one_line_for_the_simulator(project):
    project.spec({"name": "t", "run": "true"})
    assert steps(project.hitrun("specs", "--sim", "mi300x")) == ["the simulator"]
