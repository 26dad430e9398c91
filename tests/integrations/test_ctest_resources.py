"""Under CTest, tests keep to the GPUs of its resource file, wherever that is named."""

import json
import os

import pytest

from cmake_tools import configure, ctest, merged, verdicts_of
from harness import SHOW_DEVICES, need, shell
from hitrun.integrations.ctest_resources import resource_groups
from planning import plan_of


def write_resources(project, slots=(1, 1), name="gpus.json"):
    gpus = [{"id": ordinal, "slots": count} for ordinal, count in zip(("1", "3"), slots, strict=False)]
    return project.write(name, json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}))


def devices_seen(project):
    printed = {case["name"]: case["stdout"] for case in merged(project) if "stdout" in case}
    return {name: set(text.strip().removeprefix("devices=").split(",")) for name, text in printed.items()}


@pytest.mark.parametrize("slots", [(2, 2), (1, 4)])
def test_resource_groups_choose_the_devices(project, slots):
    project.spec(
        shell("one", SHOW_DEVICES, matrix={"n": [1, 2, 3]}),
        shell("pair", SHOW_DEVICES, gpus=2),
        shell("all", SHOW_DEVICES, gpus="all"),
        shell("too many", "false", gpus=3),
        {"name": "check", "expect": {"device_count": 2}},
    )
    resources = write_resources(project, slots)
    configure(project)
    code, verdicts = ctest(project, "-j8", "--resource-spec-file", resources)
    assert (code, verdicts["a::too many"], verdicts["a::check"]) == (0, "Skipped", "Passed")
    seen = list(devices_seen(project).values())
    assert all(devices in ({"1"}, {"3"}) for devices in seen[:3])
    assert seen[3:] == [{"1", "3"}] * 2


def write_presets(project):
    write_resources(project, name=f"{project.path.name}/gpu.json")
    named = "${sourceDir}/$env{WHERE}/${presetName}.json"
    base = {"name": "base", "hidden": True, "configurePreset": "c", "execution": {"resourceSpecFile": named}}
    decoy = {"name": "decoy", "hidden": True, "execution": {"resourceSpecFile": "absent.json"}}
    plain = {"name": "plain", "hidden": True, "inherits": "base", "execution": {"jobs": 2}}
    included = {
        "version": 6,
        "configurePresets": [{"name": "c", "binaryDir": "b"}],
        "testPresets": [base, decoy, plain],
    }
    project.write("presets/more.json", json.dumps(included))
    project.write("CMakePresets.json", json.dumps({"version": 6, "include": ["presets/more.json"]}))
    gpu = {"name": "gpu", "inherits": ["plain", "decoy"], "environment": {"WHERE": "${sourceDirName}"}}
    workflow = {"name": "w", "steps": [{"type": "configure", "name": "c"}, {"type": "test", "name": "gpu"}]}
    own = {"version": 6, "testPresets": [gpu], "workflowPresets": [workflow]}
    project.write("CMakeUserPresets.json", json.dumps(own))


def assert_keeps_to_the_file(project, command):
    project.spec(shell("all", SHOW_DEVICES, gpus="all"), shell("none", "true", gpus=0))
    configure(project)
    write_presets(project)
    write_resources(project)
    assert verdicts_of(project.tool("sh", "-c", command)) == (0, {"a::all": "Passed", "a::none": "Passed"})
    assert devices_seen(project) == {"all": {"1", "3"}}


@pytest.mark.parametrize(
    "command",
    [
        "ctest --preset gpu",
        "cmake --workflow --preset w",
        "cmake -B b -DCTEST_RESOURCE_SPEC_FILE=$PWD/gpus.json && cmake --build b -t test",
        "ctest --test-dir b --resource-spec-file ../gpus.json",
    ],
)
def test_the_resource_file_is_found(project, command):
    assert_keeps_to_the_file(project, command)


def test_a_current_cmake(project):
    need("CMAKE_CURRENT_PREFIX", "CMAKE_CURRENT_PREFIX" in os.environ)
    project.env["PATH"] = f"{os.environ['CMAKE_CURRENT_PREFIX']}/bin:{project.env['PATH']}"
    assert_keeps_to_the_file(project, "ctest --preset=gpu")


def test_with_a_file_that_cannot_be_found_no_test_runs_on_other_gpus(project):
    project.spec(shell("one", SHOW_DEVICES), shell("all", SHOW_DEVICES, gpus="all"), shell("none", "true", gpus=0))
    configure(project)
    project.write(
        "dashboard.cmake",
        f"""
        set(CTEST_SOURCE_DIRECTORY {project.path})
        set(CTEST_BINARY_DIRECTORY {project.path}/b)
        ctest_start(Experimental)
        ctest_test(RESOURCE_SPEC_FILE {write_resources(project, [1])})
        """,
    )
    done = project.tool("ctest", "-VV", "-S", "dashboard.cmake")
    assert verdicts_of(done)[1] == {"a::one": "Passed", "a::all": "Failed", "a::none": "Passed"}
    assert "gave this test no GPU" in done.stdout
    assert devices_seen(project) == {"one": {"1"}}


def test_a_file_without_gpus_gives_none(project):
    project.spec(shell("one", SHOW_DEVICES))
    configure(project)
    resources = project.write("cpus.json", '{"version": {"major": 1, "minor": 0}, "local": [{"cpus": [{"id": "0"}]}]}')
    assert ctest(project, "--resource-spec-file", resources) == (8, {"a::one": "Not Run"})


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_mask_in_a_command_asks_for_all_gpus(tmp_path, gpus):
    (case,) = plan_of(tmp_path, [{"name": "t", "run": "env HIP_VISIBLE_DEVICES=1 true", "gpus": gpus}], 2).cases
    assert resource_groups(case.test, [1, 1]) == "gpus:1;gpus:1"
