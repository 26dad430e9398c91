"""Ways in which a test of a CTest folder could pass on other devices than it asked for, or without having run."""

import pytest

from ctest_folders import add_test, run_on_gpus, run_on_host, script, write_folder
from framework_programs import built
from harness import SHOW_DEVICES

OWN_MASK = "ROCR_VISIBLE_DEVICES=0"


def test_a_tests_own_mask_does_not_undo_the_specs_choice_of_devices(project):
    write_folder(project, script("t", SHOW_DEVICES, ENVIRONMENT=OWN_MASK))
    project.spec(
        {"name": "each", "ctest": "../b", "each": "device"}, {"name": "mask", "ctest": "../b", "mask": {"rocr": "1"}}
    )
    result = project.run(sim="mi300x:2")
    assert list(result.statuses.values()) == ["error", "error", "passed"]
    assert result.cases["mask[case=t]"]["environment"]["ROCR_VISIBLE_DEVICES"] == "1"


@pytest.mark.parametrize(("groups", "status"), [("gpus:1", "passed"), ("8,gpus:1", "error"), ("gfx90a:1", "error")])
def test_resource_groups_hold_under_a_mask(project, groups, status):
    write_folder(project, script("t", "true", ENVIRONMENT=OWN_MASK, RESOURCE_GROUPS=groups))
    assert run_on_gpus(project).statuses == {"t": status}
    assert run_on_host(project).code != 0


@pytest.mark.parametrize("rule", [{"gpus": 4}, {"skip": "not today"}])
def test_a_test_whose_set_up_hitrun_skips_is_skipped(project, rule):
    write_folder(
        project,
        script("first", "false", FIXTURES_SETUP="a"),
        script("second", "true", FIXTURES_SETUP="b", FIXTURES_REQUIRED="a"),
        script("user", "true", FIXTURES_REQUIRED="b"),
    )
    project.spec({"name": "t", "ctest": "../b", "cases": [{"match": "first", **rule}]})
    assert list(project.run(sim="mi300x:2").statuses.values()) == ["skipped"] * 3


def test_a_shards_failures_are_not_split_again(project):
    write_folder(project, *(script(name, f"test -e {name}.mended") for name in "abcd"))
    failed = list(run_on_host(project, "--shard", "1/2").cases)
    project.write(f"b/{failed[0]}.mended", "")
    again = run_on_host(project, "--shard", "1/2", "--last-failed")
    assert again.statuses == {failed[0]: "passed", failed[1]: "failed"}


def test_one_configuration_does_not_stand_in_for_another(project):
    write_folder(project, *(script(name, 'test "$CMAKE_CONFIG_TYPE" = Release') for name in "ab"))
    assert [run_on_host(project, "--ctest-config", name).code for name in ("Debug", "Release")] == [1, 0]
    assert run_on_host(project, "--ctest-config", "Debug", "--last-failed").code == 1
    write_folder(project, *(script(name, "true") for name in "ab"))
    for number, name in enumerate(("Debug", "Release"), 1):
        assert run_on_host(project, "--ctest-config", name, "--shard", f"{number}/2", "--out", name).code == 0
    assert project.hitrun("merge", "Debug", "Release").code == 1


def test_a_name_that_ends_like_a_repeat_is_remembered_whole(project):
    write_folder(project, script("x[repeat=1]", "false"), script("x", "true"))
    run_on_host(project)
    assert run_on_host(project, "--last-failed").statuses["x[repeat=1]"] == "failed"


@pytest.mark.xdist_group("frameworks")
def test_googletest_is_heard_when_brief_on_stderr_or_puzzled(project):
    program = built("gtest", project.shared_builds)
    write_folder(
        project,
        script("brief", f"{program} --gtest_filter=A.Fails --gtest_brief=1; true"),
        script("stderr", f"{program} --gtest_filter=A.Fails >&2; true"),
        add_test("misspelt", program, "--gtest_filtr=A.Passes"),
        add_test("help", program, "--help"),
    )
    assert run_on_host(project).statuses == {
        "brief": "failed",
        "stderr": "failed",
        "misspelt": "failed",
        "help": "passed",
    }
