"""A run whose selected tests need no device needs none."""

import pytest

from harness import needs_no_gpu, shell
from scripted_cases import by_case, scripted

pytestmark = needs_no_gpu


def test_only_the_selected_tests_count(project):
    project.write("specs/host.c", "int main(void) { return 0; }")
    project.spec(
        {"name": "host", "run": "host", "gpus": 0, "tags": "cpu"},
        scripted(project, "a b", "test $CASE = a", gpus=0, tags="cpu"),
        shell("device", "true"),
        build={"host": {"sources": "host.c", "compiler": "cc"}},
    )
    result = project.hitrun("specs", "--tag", "cpu")
    assert (result.statuses["host"], by_case(result)) == ("passed", {"a": "passed", "b": "failed"}), result
    assert "no GPU needed" in result.stdout
    assert project.hitrun("list", "specs", "--cases", "--tag", "cpu").stdout.count("\n") == 3
    assert project.hitrun("specs").code == 3


@pytest.mark.parametrize("options", [[], ["--platform", "nvidia"], ["--platform", "amd"]])
def test_it_builds_and_runs_with_or_without_a_platform(project, options):
    project.spec(
        {"name": "t", "run": "tool", "gpus": 0}, build={"tool": {"command": "cp /bin/true tool", "outputs": "tool"}}
    )
    built = project.hitrun("build", "specs", *options)
    assert built.code == 0, built
    assert project.hitrun("specs", "--no-build", *options).statuses == {"t": "passed"}
    assert project.hitrun("specs", "--no-build", "--min-devices", "1", *options).code == 3


def test_build_says_when_there_is_nothing_to_build(project):
    project.spec(shell("t", "true", gpus=0))
    result = project.hitrun("build", "specs")
    assert (result.code, result.stdout.splitlines()[-1]) == (0, "hitrun: the tests need nothing built")


def test_a_broken_target_still_fails_it(project):
    project.spec(shell("t", "true", gpus=0), build={"bad": {"command": "false", "outputs": "bad"}})
    assert project.hitrun("specs").statuses == {"t": "passed", "build:bad": "error"}


@pytest.mark.parametrize(
    "keys",
    [
        {"each": "device"},
        {"mask": "0"},
        {"requires": {"arch": "gfx942"}},
        {"expect": {"device_count": 0}},
        {"skip": "{{ device_count < 1 }}"},
        {"framework": "gtest", "cases": [{"match": "a", "gpus": 1}]},
        {"env": {"A": {"amd": "1", "nvidia": "2"}}},
    ],
)
def test_what_depends_on_the_devices_needs_one(project, keys):
    project.spec(shell("t", "true", **keys), defaults={"gpus": 0})
    result = project.hitrun("specs")
    assert (result.code, "no device" in result.stderr) == (3, True), result
