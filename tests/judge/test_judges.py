"""The judges, given what was seen."""

import pytest
from msgspec import structs

from hitrun.judge.attempts import Observed, of_run
from hitrun.judge.verdict import Facts, decide
from hitrun.launch.capture import Capture
from planning import inventory_of, plan_of

DEVICES = inventory_of(2)
METRIC = {"metrics": {"m": {"pattern": r"m=(\S+)", "min": 5}}}


@pytest.fixture
def case_of(tmp_path):
    return lambda **keys: plan_of(tmp_path, [{"name": "t", **keys}], 2).cases[0]


def ran(case, code, stdout="", **more):
    capture = Capture(case, (), str)
    capture(0, stdout.encode())
    return Observed(program=structs.replace(capture.finish(code), **more))


def judged(case, observed):
    return decide(case, [of_run(case, observed, DEVICES)], Facts())


@pytest.mark.parametrize(
    ("keys", "code", "stdout", "status", "unmet"),
    [
        ({}, 0, "", "passed", []),
        ({}, 1, "", "failed", ["exit_code"]),
        ({}, 77, "", "skipped", []),
        ({}, None, "", "failed", []),
        ({"expect": {"exit_code": 77}}, 77, "", "passed", []),
        ({"expect": {"exit_code": "any"}}, -11, "", "failed", ["exit_code"]),
        ({"expect": {"signal": "SIGABRT"}}, -6, "", "passed", []),
        ({"expect": {"signal": "SIGABRT"}}, 134, "", "failed", ["signal"]),
        ({"expect": {"stdout": ["a", "b"], "stderr": "a"}}, 0, "a", "failed", ["stdout", "stderr"]),
        ({"expect": METRIC}, 0, "m=5", "passed", []),
        ({"expect": METRIC}, 0, "m=4 m=9", "failed", ["metric m"]),
        ({"expect": METRIC}, 0, "m=nan", "failed", ["metric m"]),
        ({"skip_on": {"output": "no card"}}, 0, "no card", "skipped", []),
        ({"skip_on": {"output": "no card"}}, 1, "no card", "failed", ["exit_code"]),
        ({}, 77, "==7==ERROR: AddressSanitizer: heap-buffer-overflow", "failed", []),
        ({}, 77, "==7==WARNING: MemorySanitizer: use-of-uninitialized-value", "failed", []),
        ({}, 77, "WARNING: ThreadSanitizer: data race (pid=7)", "failed", []),
        ({}, 0, "HIP_SKIP_THIS_TEST\n==7==ERROR: LeakSanitizer: detected memory leaks", "failed", []),
        ({}, 77, "k.cpp:3:14: runtime error: signed integer overflow", "failed", []),
        ({}, 77, "k.cu:3: runtime error: no device. Not built with AddressSanitizer", "skipped", []),
        ({"xfail": "known"}, 1, "", "xfailed", ["exit_code"]),
        ({"xfail": "known"}, 0, "", "failed", []),
    ],
)
def test_a_program(case_of, keys, code, stdout, status, unmet):
    case = case_of(run="p", **keys)
    result = judged(case, ran(case, code, stdout))
    assert (result.status, [each.what for each in result.unmet]) == (status, unmet)


@pytest.mark.parametrize(
    ("stdout", "unmet"),
    [("", ["call"]), ('{"error": 0, "value": 3}', []), ('{"error": 1, "value": 2}', ["error", "value"])],
)
def test_a_call(case_of, stdout, unmet):
    case = case_of(call="f(&value)", expect={"value": 3})
    result = judged(case, ran(case, 0, f"\nhitrun-call: {stdout}\n"))
    assert [each.what for each in result.unmet] == unmet


@pytest.mark.parametrize(
    ("expect", "visible", "status"),
    [
        ({"devices": [1, 0], "attributes": {"WarpSize": 64}, "p2p": {"AccessSupported": 1}}, [1, 0], "passed"),
        ({"devices": [0, 1]}, [1, 0], "failed"),
        ({"attributes": {"WarpSize": 64}}, [], "failed"),
        ({"p2p": {"AccessSupported": 1}}, [0], "failed"),
        ({"attributes": {"ClockRate": {"property": "clockRate"}}}, [0], "skipped"),
        ({"runtime": ">=7"}, [0], "failed"),
    ],
)
def test_the_devices(case_of, expect, visible, status):
    assert judged(case_of(expect=expect), Observed(visible=DEVICES.narrowed(visible))).status == status


def test_without_evidence_nothing_passes_or_is_an_expected_failure(case_of):
    program, check = case_of(run="p", xfail="known"), case_of(expect={"device_count": 0})
    sick = structs.replace(DEVICES.narrowed([]), error=3)
    attempts = [
        (program, Observed()),
        (program, Observed(error="it could not start")),
        (program, structs.replace(ran(program, 1), cut_short=True)),
        (program, ran(program, 1, unkillable=("p",))),
        (check, Observed()),
        (check, Observed(visible=sick)),
    ]
    assert [judged(case, attempt).status for case, attempt in attempts] == ["error"] * 6
