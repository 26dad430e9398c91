"""What the tests of a CTest folder hold and see."""

import json

import pytest

from ctest_folders import add_test, run_on_gpus, run_on_host, script, use_ctest, write_folder
from harness import SHOW_DEVICES

SHOW = 'env | grep -E "^CTEST_RESOURCE|_VISIBLE_DEVICES"; sleep 0.2'


def variables(case):
    return dict(line.split("=", 1) for line in case["stdout"].splitlines())


def overlap(one, other):
    return one["started"] < other["started"] + other["duration"] and other["started"] < one["started"] + one["duration"]


def most_at_once(cases):
    return max(
        sum(other["started"] <= case["started"] < other["started"] + other["duration"] for other in cases)
        for case in cases
    )


@pytest.mark.parametrize(
    ("options", "held", "mask"),
    [([], [0, 1, 2, 3], "all"), (["--gpus-per-test", "2"], [0, 1], "0,1"), (["--gpus-per-test", "0"], [], "-1")],
)
def test_gpus_per_test(project, options, held, mask):
    write_folder(
        project, script("t", SHOW_DEVICES), script("group", SHOW_DEVICES, RESOURCE_GROUPS="gpus:1", DEPENDS="t")
    )
    cases = run_on_gpus(project, *options).cases
    assert (cases["t"].get("held", []), cases["t"]["stdout"]) == (held, f"devices={mask}\n")
    assert cases["group"]["stdout"] == "devices=0\n"


def test_on_amd_ids_count_within_the_mask_and_a_kind_may_be_an_architecture(project):
    """As in rocPRIM, whose programs give the id to `hipSetDevice`."""
    tests = [script(f"t{number}", SHOW, RESOURCE_GROUPS="gfx942:1") for number in range(2)]
    others = [
        script("pair", SHOW, RESOURCE_GROUPS="2,gpus:1"),
        add_test("other card", "true", RESOURCE_GROUPS="gfx90a:1"),
    ]
    write_folder(project, *tests, *others, add_test("too many", "true", RESOURCE_GROUPS="5,gpus:1"))
    cases = run_on_gpus(project, "-j", "4").cases
    for name in ("t0", "t1"):
        assert variables(cases[name]) == {
            "CTEST_RESOURCE_GROUP_COUNT": "1",
            "CTEST_RESOURCE_GROUP_0": "gfx942",
            "CTEST_RESOURCE_GROUP_0_GFX942": "id:0,slots:1",
            "ROCR_VISIBLE_DEVICES": str(*cases[name]["held"]),
        }
    pair = variables(cases["pair"])
    assert [pair[f"CTEST_RESOURCE_GROUP_{group}_GPUS"] for group in (0, 1)] == ["id:0,slots:1", "id:1,slots:1"]
    assert pair["ROCR_VISIBLE_DEVICES"] == ",".join(map(str, cases["pair"]["held"]))
    assert sorted(device for name in ("t0", "t1", "pair") for device in cases[name]["held"]) == [0, 1, 2, 3]
    assert cases["other card"]["status"] == cases["too many"]["status"] == "error"
    assert "ask for 5 of 'gpus', and the run has 4" in cases["too many"]["message"]


@pytest.mark.parametrize(("outer", "ids"), [(None, ["0", "1", "2", "3"]), ("3,1", ["3", "1"])])
def test_on_nvidia_ids_are_the_machines(project, outer, ids):
    """As in RAPIDS, whose launcher makes them the mask."""
    write_folder(project, *(script(f"t{number}", SHOW, RESOURCE_GROUPS="1,gpus:100") for number in range(len(ids))))
    cases = run_on_gpus(project, "-j", "4", sim="h200:4", env={"CUDA_VISIBLE_DEVICES": outer}).cases.values()
    assert sorted(device for case in cases for device in case["held"]) == list(range(len(ids)))
    for case in cases:
        own, seen = ids[case["held"][0]], variables(case)
        assert seen["CTEST_RESOURCE_GROUP_0_GPUS"] == f"id:{own},slots:100"
        assert seen.get("CUDA_VISIBLE_DEVICES") == (own if outer else None)


def generating(project, content, *tests):
    use_ctest(project, "current")
    project.write("b/made.json", content)
    file = project.path / "b/resources.json"
    generator = script(
        "generate", f"{SHOW}; cp made.json {file}", FIXTURES_SETUP="spec", GENERATED_RESOURCE_SPEC_FILE=file
    )
    users = (script(name, SHOW, RESOURCE_GROUPS=groups, FIXTURES_REQUIRED="spec") for name, groups in tests)
    write_folder(project, generator, *users)
    return run_on_gpus(project, "--gpus-per-test", "1", "--slots-per-gpu", "4", "-j", "8", sim="h200:2")


def test_a_generated_resource_file_says_which_gpus_serve_and_what_share_a_test_takes(project):
    pool = {"gpus": [{"id": "1", "slots": 100}], "ports": [{"id": "p80"}]}
    content = json.dumps({"version": {"major": 1, "minor": 0}, "local": [pool]})
    halves = [(f"half{number}", "gpus:50") for number in range(3)]
    cases = generating(
        project, content, *halves, ("whole", "gpus:100,ports:1"), ("more", "gpus:101"), ("three", "3,gpus:30")
    ).cases
    assert cases.pop("generate")["held"] == [0, 1]
    assert cases.pop("more")["status"] == "error"
    assert all(case["held"] == [1] for case in cases.values())
    assert variables(cases.pop("three"))["CTEST_RESOURCE_GROUP_2_GPUS"] == "id:1,slots:30"
    whole = cases.pop("whole")
    assert variables(whole)["CTEST_RESOURCE_GROUP_0_PORTS"] == "id:p80,slots:1"
    assert most_at_once(cases.values()) == 2
    assert not any(overlap(whole, case) for case in cases.values())


def test_a_bad_generated_resource_file_stops_those_that_need_it(project):
    result = generating(project, "{}", ("t", "gpus:1"))
    assert result.statuses == {"generate": "error", "t": "error"}
    assert "no valid resource file" in result.cases["generate"]["message"]


def test_serial_tests_locks_and_other_resources_keep_tests_apart(project):
    kinds = {
        "serial": {"RUN_SERIAL": "ON"},
        "lock": {"RESOURCE_LOCK": "db"},
        "port": {"RESOURCE_GROUPS": "ports:1"},
        "free": {},
    }
    write_folder(
        project, *(add_test(f"{kind}{n}", "sleep", "0.2", **keys) for kind, keys in kinds.items() for n in (1, 2))
    )
    cases = run_on_host(project, "-j", "8").cases
    assert [kind for kind in kinds if overlap(cases[f"{kind}1"], cases[f"{kind}2"])] == ["free"]
    assert [name for name, case in cases.items() if overlap(case, cases["serial1"])] == ["serial1"]


@pytest.mark.parametrize(
    "keys", [{"ENVIRONMENT": "ROCR_VISIBLE_DEVICES=1"}, {"ENVIRONMENT_MODIFICATION": "ROCR_VISIBLE_DEVICES=set:1"}]
)
def test_a_tests_own_mask_counts_the_runs_devices(project, keys):
    write_folder(project, script("t", SHOW_DEVICES, **keys))
    case = run_on_gpus(project, "--gpus-per-test", "1", env={"ROCR_VISIBLE_DEVICES": "2,3"}).cases["t"]
    assert (case["stdout"], case["held"]) == ("devices=3\n", [1])
