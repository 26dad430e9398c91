"""Each kind of expectation, once where it holds and once where it does not."""

import pytest

from harness import shell

GET_DEVICE = {"setup": "CHECK(hipSetDevice(2));", "call": "hipGetDevice(&value)"}
SPEED = {"pattern": r"speed (\S+)", "unit": "GB/s"}

# What the test does, an expectation that holds, one that does not, and the actual value that is then shown.
KINDS = [
    (shell("", "exit 3"), {"exit_code": 3}, {}, "3"),
    (shell("", "exit 200"), {"exit_code": "hipErrorHostMemoryAlreadyRegistered"}, {"exit_code": {"max": 199}}, "200"),
    (shell("", "kill -ABRT $$"), {"signal": "SIGABRT"}, {"exit_code": "any"}, "signal SIGABRT"),
    (shell("", "kill -SEGV $$"), {"signal": "segv"}, {"exit_code": {"not": 0}}, "signal SIGSEGV"),
    (shell("", "true"), {}, {"signal": "SIGABRT"}, "exit code 0"),
    (shell("", "echo out"), {"stdout": "out"}, {"stderr": "out"}, "nothing"),
    (shell("", "echo err >&2"), {"stderr": "err", "output": "err"}, {"stdout": "err"}, "nothing"),
    (shell("", "echo a b"), {"stdout": ["a", "b"]}, {"stdout": ["a", "c"]}, "'a b\\n'"),
    (shell("", "echo bad >&2"), {"output": {"not": "worse"}}, {"output": {"not": "bad"}}, "'bad\\n'"),
    (shell("", "echo x; echo 12"), {"stdout": {"matches": r"^\d+$"}}, {"stdout": {"matches": r"^\d$"}}, "'x\\n12\\n'"),
    (
        shell("", "echo speed 5"),
        {"metrics": {"s": SPEED | {"min": 5}}},
        {"metrics": {"s": SPEED | {"min": 6}}},
        "5 GB/s",
    ),
    (
        shell("", "echo speed 9; echo speed 1"),
        {"metrics": {"s": SPEED}},
        {"metrics": {"s": SPEED | {"max": 2}}},
        "9 GB/s",
    ),
    (shell("", "echo speed nan"), {}, {"metrics": {"s": SPEED | {"min": 1}}}, "'nan'"),
    (shell("", "echo slow"), {}, {"metrics": {"s": SPEED}}, "no match"),
    ({"call": "hipSetDevice(9)"}, {"error": "cudaErrorInvalidDevice"}, {}, "hipErrorInvalidDevice (101)"),
    (GET_DEVICE, {"value": 2}, {"value": {"one_of": [0, 1]}}, "2"),
    ({"mask": "-1"}, {"error": "hipErrorNoDevice"}, {"error": "hipSuccess"}, "hipErrorNoDevice (100)"),
    ({"mask": "0,1"}, {"device_count": 2}, {"device_count": {"min": 3}}, "2"),
    ({"mask": "3,1"}, {"devices": [3, 1]}, {"devices": [1, 3]}, "[3, 1]"),
    ({"mask": "1"}, {"attributes": {"warp_size": 64}}, {"attributes": {"cudaDevAttrWarpSize": 32}}, "64"),
    ({"mask": "1"}, {"attributes": {"L2CacheSize": "4MiB"}}, {"attributes": {"WarpSize": {"not": 64}}}, "64"),
    (
        {"mask": "1"},
        {"attributes": {"WarpSize": {"property": "warpSize"}}},
        {"attributes": {"WarpSize": {"property": "maxThreadsDim[0]"}}},
        "64",
    ),
    ({"mask": "1"}, {"attributes": {"WarpSize": "supported"}}, {"attributes": {"WarpSize": "unsupported"}}, "64"),
    (
        {"mask": "1"},
        {"attributes": {"TccDriver": "unsupported"}},
        {"attributes": {"TccDriver": {"not": 1}}},
        "unsupported: hipErrorInvalidValue (1)",
    ),
    ({"mask": ""}, {"device_count": 0}, {"attributes": {"WarpSize": 64}}, "0"),
    (
        {"mask": "1"},
        {"properties": {"arch": "gfx942"}},
        {"properties": {"name": {"matches": "H200"}}},
        "'AMD Instinct MI300X'",
    ),
    ({"mask": "0,1"}, {"p2p": {"PerformanceRank": 4}}, {"p2p": {"AccessSupported": 0}}, "1"),
    ({"mask": "0"}, {"device_count": 1}, {"p2p": {"AccessSupported": 1}}, "0"),
    ({}, {"runtime": ">=6.0"}, {"runtime": "<6"}, "6.3.42134"),
    (shell("", "true", gpus=2), {"device_count": 2}, {"device_count": 4}, "2"),
]


def test_each_kind_passes_and_fails(project):
    project.spec(
        *({**action, "name": f"holds {index}", "expect": holds} for index, (action, holds, _, _) in enumerate(KINDS)),
        *({**action, "name": f"unmet {index}", "expect": unmet} for index, (action, _, unmet, _) in enumerate(KINDS)),
    )
    result = project.run()
    assert result.code == 1
    for index, (action, _, _, actual) in enumerate(KINDS):
        failed = result.cases[f"unmet {index}"]
        assert (result.statuses[f"holds {index}"], failed["status"]) == ("passed", "failed"), action
        assert failed["unmet"][0]["actual"] == actual


def test_a_failure_shows_all_that_is_unmet_and_how_to_rerun_it(project):
    project.write(
        "specs/a.yaml",
        """
        tests:
          - {name: fine, run: "true"}
          - name: it's "odd"; $HOME [é]
            run: sh -c 'echo said; exit 4'
            expect: {stdout: wanted}
        """,
    )
    result = project.run()
    assert "exit_code: expected 0, actual 4" in result.stdout
    assert "stdout: expected to contain 'wanted', actual 'said\\n'" in result.stdout
    assert "specs/a.yaml:3" in result.stdout
    failed = result.report["cases"][1]
    assert (project.path / failed["log"]).read_text() == "said\n"
    assert failed["rerun"] in result.stdout
    again = project.tool("sh", "-c", failed["rerun"])
    assert (again.returncode, "1 failed in" in again.stdout) == (1, True)


def test_verdicts(project):
    says_skip = {"skip_on": {"output": "NOT HERE"}}
    project.spec(
        shell("77 skips", "echo 'SKIP: no luck'; exit 77"),
        shell("77 expected", "exit 77", expect={"exit_code": 77}),
        shell("77 under a loose expectation", "exit 77", expect={"exit_code": {"not": 0}}),
        shell("output skips", "echo NOT HERE", **says_skip),
        shell("output hides no failure", "echo NOT HERE; exit 1", **says_skip),
        shell("nor under any", "echo NOT HERE; exit 1", expect={"exit_code": "any", "stdout": "PASSED"}, **says_skip),
        shell("xfail fails", "exit 1", xfail="known"),
        shell("xfail passes", "true", xfail="known", retries=2),
        shell("any warns", "exit 5", expect={"exit_code": "any"}),
        {"name": "no program", "run": "no-such-program", "xfail": "known", "expect": {"exit_code": "any"}},
        {"name": "no folder", "run": "true", "cwd": "absent"},
        {
            "name": "setup fails",
            "setup": "CHECK(hipSetDevice(-1));",
            "call": "hipSetDevice(-1)",
            "expect": {"error": 101},
        },
        {"name": "setup exits", "setup": "std::exit(0);", "call": "hipSuccess"},
        {"name": "too many", "run": "true", "gpus": 5},
    )
    result = project.run()
    assert result.statuses == {
        "77 skips": "skipped",
        "77 expected": "passed",
        "77 under a loose expectation": "skipped",
        "output skips": "skipped",
        "output hides no failure": "failed",
        "nor under any": "failed",
        "xfail fails": "xfailed",
        "xfail passes": "failed",
        "any warns": "passed",
        "no program": "error",
        "no folder": "error",
        "setup fails": "failed",
        "setup exits": "failed",
        "too many": "skipped",
    }
    assert result.cases["77 skips"]["message"] == "no luck"
    assert "warning: a::any warns: it passed with the non-zero exit code 5" in result.stdout
    assert "hipSetDevice(-1) returned hipErrorInvalidDevice" in result.cases["setup fails"]["stderr"]


@pytest.mark.parametrize(
    ("requires", "reason"),
    [
        ({"platform": "nvidia"}, "needs nvidia"),
        ({"devices": 5}, "needs 5 devices"),
        ({"arch": "gfx90a"}, "needs architecture gfx90a"),
        ({"runtime": ">=7"}, "needs runtime >=7"),
        ({"attributes": {"WarpSize": 32}}, "needs WarpSize 32"),
        ({"hardware": True}, "needs real hardware"),
        ({"programs": "no-such-tool"}, "needs no-such-tool"),
    ],
)
def test_an_unmet_requirement_skips_with_its_reason(project, requires, reason):
    project.spec(shell("t", "exit 1", requires=requires))
    result = project.run()
    assert result.code == 77
    assert reason in result.cases["t"]["message"]


def test_a_property_that_the_headers_lack_skips_by_name_but_hides_no_failure(project):
    lacking = {"ClockRate": {"property": "clockRate"}}
    project.spec(
        {"name": "alone", "expect": {"attributes": lacking}},
        {"name": "with a failure", "expect": {"attributes": lacking | {"WarpSize": 64}}},
        {"name": "a runtime fault", "mask": "0,0", "expect": {"device_count": 0}},
    )
    result = project.run(sim="h200")
    assert result.statuses == {"alone": "skipped", "with a failure": "failed", "a runtime fault": "error"}
    assert "clockRate" in result.cases["alone"]["message"]


def test_each_checks_that_device_or_pair_alone(project):
    machine = project.write(
        "m.yaml", "model: mi300x\ncount: 3\ndevices: {1: {attributes: {WarpSize: 8}}}\nfaults: {dead_links: [[1, 2]]}"
    )
    project.spec(
        {"name": "check", "each": "device", "expect": {"attributes": {"WarpSize": 64}}},
        shell("program", "true", each="device", expect={"attributes": {"WarpSize": 64}, "devices": ["{{ device }}"]}),
        {"name": "link", "each": "adjacent_pair", "expect": {"p2p": {"AccessSupported": 1}}},
    )
    statuses = project.run(sim=machine).statuses
    assert len(statuses) == 8
    assert [name for name in statuses if statuses[name] != "passed"] == [
        "check[device=1]",
        "program[device=1]",
        "link[src=1,dst=2]",
    ]


@pytest.mark.parametrize(("sim", "number"), [("mi300x", 912), ("h200", 18)])
def test_an_error_that_cuda_numbers_otherwise(project, sim, number):
    names = ["hipErrorInvalidTexture", "cudaErrorInvalidTexture"]
    call = f"static_cast<hipError_t>({number})"
    project.spec({"name": "t", "call": call, "matrix": {"e": names}, "expect": {"error": "{{ e }}"}})
    assert list(project.run(sim=sim).statuses.values()) == ["passed"] * 2
