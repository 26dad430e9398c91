"""`--sanitize`: with a stand-in that keeps compute-sanitizer's habits, and on an NVIDIA GPU with the real one."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework_programs import built
from harness import HAS_NVIDIA, is_running, need, read_pids, shell
from hitrun.launch.sanitizer_reports import in_log, in_xml

# Like the real one, it logs a finding at once, waits for every descendant, and only then writes its XML. A program
# stands for a faulty kernel by running `overrun`, and for a fault of the sanitizer's own by writing to $MISHAP.
STAND_IN = r"""
import os, subprocess, sys
words, options = sys.argv[1:], {}
while words[0].startswith("--"):
    name = words.pop(0)
    options[name] = name == "--xml" or words.pop(0)
log, xml = (options[name] % () for name in ("--log-file", "--save"))
open(log, "w").write("========= COMPUTE-SANITIZER\n")
open(log + ".mishap", "w").close()
ended, alive = os.pipe()
os.set_inheritable(alive, True)
program = subprocess.Popen(words, env=os.environ | {"LOG": log, "MISHAP": log + ".mishap"}, close_fds=False)
os.close(alive)
if program.wait():
    sys.exit(1)
os.read(ended, 1)
mishap, count = open(log + ".mishap").read().strip(), open(log).read().count("Invalid")
report = "<ComputeSanitizerOutput>" + RECORD * count + "</ComputeSanitizerOutput>"
if count or mishap == "cut":
    open(xml, "w").write(report[:-30] if mishap == "cut" else report)
if mishap == "mute":
    open(log, "w").write("========= Error: it lost its records\n")
sys.exit(int(options["--error-exitcode"]) if count or mishap == "mute" else 0)
"""
OVERRUN_RECORD = """<record><kind>Precise</kind>
<what><text>Invalid __global__ write of size 4 bytes is out of bounds</text></what>
<where><func>put</func><path>/src/k.cu</path><line>4</line></where>
<deviceStack><frame><func>fill</func><path>/src/k.cu</path><line>5</line></frame></deviceStack>
<hostStack><frame><func>main</func><path>/src/main.cu</path><line>9</line></frame></hostStack></record>"""
OVERRUN_LOG = """========= Invalid __global__ write of size 4 bytes
=========     at put+0x60 in /src/k.cu:4
=========     by thread (0,0,0) in block (0,0,0)
=========         Device Frame: fill+0x10 in /src/k.cu:5
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: main [0x8e14] in a.out
=========\x20
"""
FROM_XML = "memcheck: Invalid __global__ write of size 4 bytes is out of bounds in kernel fill at /src/k.cu:4"
FROM_LOG = "memcheck: Invalid __global__ write of size 4 bytes in kernel fill at /src/k.cu:4"
UNCHECKED = "compute-sanitizer did not check it to its end"


def install(project, name, script):
    project.write(f"bin/{name}", script.encode()).chmod(0o755)


@pytest.fixture
def stand_in(project):
    install(project, "compute-sanitizer", f"#!{sys.executable} -IS\nRECORD = {OVERRUN_RECORD!r}\n{STAND_IN}")
    install(project, "overrun", f"#!/bin/sh\nprintf %s '{OVERRUN_LOG}' >> \"$LOG\"\n")
    project.env["PATH"] = f"{project.path / 'bin'}:{project.env['PATH']}"
    return project


def sanitize(project, *words, tool="memcheck"):
    return project.hitrun(*words, "--platform", "nvidia", "--sanitize", tool)


def run(project, *tests, words=()):
    project.spec(*({"gpus": 0, **test} for test in tests))
    return sanitize(project, "specs", *words)


def outcomes(result):
    return {name: (case["status"], case.get("message", "")) for name, case in result.cases.items()}


def test_a_finding_fails_its_case_whatever_else_it_does(stand_in):
    result = run(
        stand_in,
        shell("plain", "overrun"),
        shell("twice", "overrun; overrun"),
        shell("named code", "overrun; exit 86", expect={"exit_code": 86}),
        shell("any code", "overrun; exit 1", expect={"exit_code": "any"}),
        shell("signal", "overrun; kill -ABRT $$", expect={"signal": "SIGABRT"}),
        shell("skip", "overrun; exit 77"),
        shell("child", "sh -c overrun & wait"),
        shell("xfail", "overrun; exit 1", xfail="a wrong sum"),
        shell("retry", f"cd {stand_in.path}; test -e tried || overrun; touch tried", retries=2),
        shell("wrapped", "overrun", wrap=["sh", "-c", '"$@"; test "$1" != /bin/false', "sh"]),
    )
    assert outcomes(result) == dict.fromkeys(result.cases, ("failed", FROM_XML)), result
    assert (result.code, len(result.cases)) == (1, 10)
    assert FROM_XML in result.stdout
    assert FROM_XML in result.junit.find(".//failure").get("message")
    assert "by thread (0,0,0)" in result.cases["plain"]["stderr"]
    assert "--sanitize memcheck" in result.cases["plain"]["rerun"]


def test_without_a_finding_a_case_ends_as_its_program_did(stand_in):
    result = run(
        stand_in,
        shell("pass", 'test -n "$LOG" && echo hi', expect={"stdout": {"matches": r"\Ahi\n\Z"}}),
        shell("code", "exit 86"),
        shell("named code", "exit 3", expect={"exit_code": 3}),
        shell("skip", "exit 77"),
        shell("abort", "kill -ABRT $$", expect={"signal": "SIGABRT"}),
        shell("pipe", "kill -PIPE $$"),
        shell("killed", "kill -KILL $$", expect={"exit_code": "any"}),
        shell("xfail", "exit 1", xfail="a wrong sum"),
        words=["--out", "100% [a] é"],
    )
    assert {name: (case["status"], case["exit_code"]) for name, case in result.cases.items()} == {
        "pass": ("passed", 0),
        "code": ("failed", 86),
        "named code": ("passed", 3),
        "skip": ("skipped", 77),
        "abort": ("passed", -6),
        "pipe": ("failed", -13),
        "killed": ("failed", -9),
        "xfail": ("xfailed", 1),
    }, result


@pytest.mark.slow
def test_a_check_that_broke_off_is_never_green(stand_in):
    result = run(
        stand_in,
        shell("cut finding", "overrun; echo cut > $MISHAP"),
        shell("cut", "echo cut > $MISHAP"),
        shell("mute", "echo mute > $MISHAP; exit 77"),
        shell("bypassed", "true", wrap=["sh", "-c", 'test "$1" != /bin/false', "sh"]),
        {"name": "absent", "run": "no-such-program", "wrap": ["env"], "expect": {"exit_code": "any"}},
        shell("hang", "overrun; sleep 60", timeout=3, xfail="it hangs"),
    )
    assert outcomes(result) == {
        "cut finding": ("failed", FROM_LOG),
        **dict.fromkeys(["cut", "mute", "bypassed", "absent"], ("error", UNCHECKED)),
        "hang": ("failed", f"{FROM_LOG}\ntimed out after 3 s"),
    }, result
    assert "it lost its records" in result.cases["mute"]["stderr"]


def test_a_sanitizer_that_never_starts_the_program_is_an_error(stand_in):
    install(stand_in, "compute-sanitizer", "#!/bin/sh\n")
    assert outcomes(run(stand_in, shell("a", "true"))) == {"a": ("error", UNCHECKED)}


@pytest.mark.slow
def test_leftover_processes_do_not_hold_a_case_up(stand_in):
    result = run(
        stand_in,
        shell("clean", f"sleep 600 & echo $! > {stand_in.path}/pid"),
        shell("late finding", "(sleep 0.2; overrun; sleep 600) &"),
        shell("complaint", "echo ========= Error: Device not supported >> $LOG; sleep 600 &"),
    )
    assert result.statuses == {"clean": "passed", "late finding": "failed", "complaint": "error"}, result
    assert result.cases["late finding"]["message"] in (FROM_LOG, FROM_XML)  # By which of them is ended first.
    assert not any(map(is_running, read_pids(stand_in.path / "pid")))


def test_each_rank_is_checked(stand_in):
    need("mpirun")
    second = 'test "$OMPI_COMM_WORLD_RANK$PMI_RANK" = 1'
    result = run(
        stand_in,
        shell("clean", "true", ranks=2),
        shell("one", f"if {second}; then overrun; else exit 77; fi", ranks=2),
        shell("stopped", f"if {second}; then exit 3; else sleep 60; fi", ranks=2),
        shell("cut", f"if {second}; then echo cut > $MISHAP; fi", ranks=2),
    )
    assert outcomes(result) == {
        "clean": ("passed", ""),
        "one": ("failed", FROM_XML),
        "stopped": ("failed", "rank 1 ended with exit code 3"),
        "cut": ("error", UNCHECKED),
    }, result


def test_no_property_of_a_ctest_test_hides_a_finding(stand_in):
    need("ctest")
    properties = ["WILL_FAIL ON", "SKIP_RETURN_CODE 1", "SKIP_REGULAR_EXPRESSION hi", "PASS_REGULAR_EXPRESSION hi"]
    lines = [
        f'add_test({name}{n} /bin/sh -c "{step}; echo hi; exit 1")\nset_tests_properties({name}{n} PROPERTIES {each})\n'
        for name, step in (("bad", "overrun"), ("good", "true"))
        for n, each in enumerate(properties)
    ]
    stand_in.write("build/CTestTestfile.cmake", "".join(lines))
    result = sanitize(stand_in, "--ctest", "build", "--gpus-per-test", 0)
    assert [outcomes(result)[f"bad{n}"] for n in range(4)] == [("failed", FROM_XML)] * 4, result
    assert [result.statuses[f"good{n}"] for n in range(4)] == ["passed", "skipped", "skipped", "passed"]


def test_the_server_of_a_ctest_fixture_lives_on(stand_in):
    need("ctest")
    stand_in.write(
        "build/CTestTestfile.cmake",
        """
        add_test(start /bin/sh -c "sleep 600 > /dev/null 2>&1 & echo $! > pid")
        add_test(client /bin/sh -c "kill -0 `cat pid`")
        set_tests_properties(start PROPERTIES FIXTURES_SETUP server TIMEOUT 30)
        set_tests_properties(client PROPERTIES FIXTURES_REQUIRED server)
        """,
    )
    result = sanitize(stand_in, "--ctest", "build", "--gpus-per-test", 0)
    assert result.statuses == {"start": "passed", "client": "passed"}, result
    assert not any(map(is_running, read_pids(stand_in.path / "build/pid")))


def test_the_cases_of_a_framework_keep_their_verdicts(stand_in, shared_builds):
    stand_in.spec({"name": "unit", "run": built("gtest", shared_builds), "framework": "gtest", "gpus": 0, "timeout": 3})
    plain = stand_in.hitrun("specs", "--platform", "nvidia").statuses
    assert {"passed", "failed", "skipped"} <= set(plain.values())
    assert sanitize(stand_in, "specs").statuses == plain


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        (["--platform", "amd"], "there is no such tool for amd"),
        (["--sim", "mi300x"], "there is no such tool for amd"),
        (["--sim", "h200"], "cannot see into a simulated GPU"),
    ],
)
def test_it_is_refused_where_it_would_check_nothing(stand_in, machine, said):
    stand_in.spec(shell("a", "true", gpus=0))
    words = stand_in.on_simulator(machine[1]) if "--sim" in machine else machine
    result = stand_in.hitrun("specs", *words, "--sanitize", "memcheck")
    assert (result.code, said in result.stderr) == (2, True), result


def described(record):
    return in_xml(f"<ComputeSanitizerOutput>{record}</ComputeSanitizerOutput>".encode())


@pytest.mark.parametrize(
    ("record", "said"),
    [
        (
            """<what><text>Race condition</text>
            <source><direction>Write</direction><where><func>sum</func><path>k.cu</path><line>3</line></where></source>
            <destination><direction>Read</direction>
            <where><func>sum</func><path>k.cu</path><line>4</line></where></destination></what>""",
            "Race condition: write in sum at k.cu:3, read in sum at k.cu:4",
        ),
        (
            """<what><text>Barrier error</text><type>Invalid arguments</type></what>
            <where><func>__syncwarp</func><path>/cuda/targets/x86_64-linux/include/a.hpp</path><line>9</line></where>
            <deviceStack><frame><func>sum</func><path>/my/targets/k.cu</path><line>8</line></frame></deviceStack>""",
            "Barrier error (Invalid arguments) in kernel sum at /my/targets/k.cu:8",
        ),
        (
            "<what><exception>Trace/breakpoint trap</exception></what><where><func>sum&lt;int&gt;</func></where>",
            "Trace/breakpoint trap in kernel sum<int> (for its line, compile with -lineinfo)",
        ),
        (
            """<what><text>Host API uninitialized memory access</text></what><hostStack>
            <frame><func>cuMemcpyDtoH_v2</func></frame><frame><func>cudaMemcpy</func></frame>
            <frame><func>main</func><path>m.cu</path><line>7</line></frame></hostStack>""",
            "Host API uninitialized memory access in cudaMemcpy, called from main at m.cu:7",
        ),
        ("<kind>Unheard of</kind>", "Unheard of"),
    ],
)
def test_each_form_of_record_is_described(record, said):
    assert described(f"<record>{record}</record>") == [said]


def test_remarks_in_the_log_are_not_findings():
    assert in_log("========= COMPUTE-SANITIZER\n========= Error: process didn't terminate successfully\n") == []


@given(st.data())
def test_a_report_cut_anywhere_is_never_read_as_clean(data):
    whole = f"<ComputeSanitizerOutput>{OVERRUN_RECORD}</ComputeSanitizerOutput>".encode()
    assert in_xml(whole[: data.draw(st.integers(0, len(whole) - 1))]) is None
    cut = data.draw(st.integers(OVERRUN_LOG.index("in /src"), len(OVERRUN_LOG)))
    assert [each.startswith("Invalid __global__ write") for each in in_log(OVERRUN_LOG[:cut])] == [True]


KERNELS = """#include <cstdlib>
#include <string>
#include <unistd.h>
__global__ void fill(int* p, int last) {
  for (int i = 0; i <= last; i++) p[i] = 1;  // overrun
}
__global__ void share(int* p) {
  __shared__ volatile int s[64];
  s[threadIdx.x] = 1;  // write
  p[threadIdx.x] = s[63 - threadIdx.x];  // read
}
__global__ void copy(int* p) { p[1] = p[0] + 1; }  // unset
__global__ void meet(int* p) { if (threadIdx.x < 17) __syncwarp(0xffff); p[0] = 1; }  // barrier
int main(int, char** argv) {
  std::string what = argv[1];
  if (what == "none") return 3;
  int *p, *neighbour;
  cudaMalloc(&p, 4096);
  cudaMalloc(&neighbour, 4096);
  if (what == "memcheck" || what == "hang") fill<<<1, 1>>>(p, 1024);
  else if (what == "racecheck") share<<<1, 64>>>(p);
  else if (what == "initcheck") copy<<<1, 1>>>(p);
  else if (what == "synccheck") meet<<<1, 32>>>(p);
  else fill<<<1, 1>>>(p, 1023);
  cudaDeviceSynchronize();
  if (what == "api") cudaSetDevice(99);
  if (what == "hang") pause();
  if (what == "abort") abort();
}
"""


def place(mark):
    return f"at k.cu:{KERNELS[: KERNELS.index(f'// {mark}')].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("nvcc")
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "k.cu").write_text(KERNELS)
    subprocess.run(["nvcc", "-arch=native", "-lineinfo", "k.cu", "-o", "k"], cwd=folder, check=True)
    return folder / "k"


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
class TestOnRealHardware:
    @pytest.mark.parametrize(
        ("tool", "said"),
        [
            ("memcheck", ["Invalid __global__ write of size 4 bytes", f"in kernel fill {place('overrun')}"]),
            ("racecheck", ["Race condition", f"write in share {place('write')}", f"read in share {place('read')}"]),
            ("initcheck", ["Uninitialized __global__ memory read", f"in kernel copy {place('unset')}"]),
            ("synccheck", ["Barrier error", f"in kernel meet {place('barrier')}"]),
        ],
        ids=["memcheck", "racecheck", "initcheck", "synccheck"],
    )
    def test_each_tool_names_the_line(self, project, program, tool, said):
        project.spec({"name": "bad", "run": [str(program), tool]}, {"name": "good", "run": [str(program), "api"]})
        result = sanitize(project, "specs", "--slots-per-gpu", 2, tool=tool)
        assert result.statuses == {"bad": "failed", "good": "passed"}, result
        message = result.cases["bad"]["message"].replace(f"{program.parent}/", "")
        assert [each for each in (f"{tool}: ", *said) if each not in message] == [], message

    def test_endings_children_and_ranks(self, project, program):
        need("mpirun")
        project.spec(
            {"name": "no call", "run": [str(program), "none"], "expect": {"exit_code": 3}},
            {"name": "abort", "run": [str(program), "abort"], "expect": {"signal": "SIGABRT"}},
            {"name": "ranks", "run": [str(program), "good"], "ranks": 2},
            shell("leftover", f"{program} good; sleep 600 &", timeout=30),
            shell("bad child", f"{program} memcheck; {program} good; exit 77"),
            shell("bad rank", f'test "$OMPI_COMM_WORLD_RANK$PMI_RANK" = 0 || {program} memcheck', ranks=2),
            {"name": "bad hang", "run": [str(program), "hang"], "timeout": 10},
        )
        result = sanitize(project, "specs", "--slots-per-gpu", 8)
        assert len(result.cases) == 7, result
        for name, (status, message) in outcomes(result).items():
            names_line = f"in kernel fill {place('overrun')}" in message.replace(f"{program.parent}/", "")
            assert (status, names_line) == (("failed", True) if "bad" in name else ("passed", False)), (name, message)
