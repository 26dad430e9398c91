"""The `wrap` key and `--wrap`."""

import pytest

from harness import shell
from scripted_cases import built, by_case, scripted


@pytest.fixture
def image(project):
    """A wrapper with programs of its own, as a container's image has."""
    folder = project.path / "image"
    (folder / "opt").mkdir(parents=True)
    (folder / "opt/unit").symlink_to(built(project.shared_builds))
    project.write("image/opt/tool", "#!/bin/sh\necho inside $1\n").chmod(0o755)
    script = f'#!/bin/sh\nprogram=$(basename "$1")\nshift\nexec {folder}/opt/$program "$@"\n'
    project.write("specs/enter", script).chmod(0o755)


def test_the_key_wraps_one_test_inside_the_option(project):
    project.spec(
        shell("own", "echo $A $B", wrap="env A=own"),
        shell("plain", "echo $A $B"),
        shell("fails", "true", wrap="false"),
        {"name": "call", "call": "hipSetDevice(1)", "wrap": "env ROCR_VISIBLE_DEVICES=0"},
    )
    result = project.run("--wrap", "env A=run B=run")
    assert result.statuses == {"own": "passed", "plain": "passed", "fails": "failed", "call": "failed"}
    assert (result.cases["own"]["stdout"], result.cases["plain"]["stdout"]) == ("own run\n", "run run\n")


@pytest.mark.usefixtures("image")
@pytest.mark.parametrize(("keys", "options"), [({"wrap": "./enter"}, []), ({}, ["--wrap", "specs/enter"])])
def test_a_wrapped_program_need_exist_only_for_its_wrapper(project, keys, options):
    project.spec(
        {"name": "by path", "run": "/nowhere/tool 1", "expect": {"stdout": "inside 1"}},
        {"name": "by name", "run": "tool 2", "expect": {"stdout": "inside 2"}},
        {"name": "absent", "run": "absent"},
        {"name": "absent list", "run": "absent", "framework": "gtest"},
        scripted(project, "a b", "test $CASE = a") | {"run": "/nowhere/unit"},
        defaults=keys,
    )
    result = project.run(*options)
    assert list(result.statuses.values())[:2] == ["passed", "passed"], result
    assert (result.statuses["absent"] in ("failed", "error"), result.statuses["absent list"]) == (True, "error")
    assert by_case(result) == {"a": "passed", "b": "failed"}


def test_a_wrapper_that_is_missing_is_an_error_with_its_place(project):
    project.spec(shell("plain", "true", wrap="no-such-tool"), scripted(project, "a", wrap="./no-such-tool"))
    result = project.run()
    assert result.statuses == {"plain": "error", "t": "error"}
    assert result.cases["plain"]["message"].startswith("specs/a.yaml:")
    assert result.cases["plain"]["message"].endswith("wrap: 'no-such-tool' is not a command on PATH")


@pytest.mark.parametrize("script", ['"$@" | cat', '"$@"; echo done', "echo usage"])
def test_a_wrapper_that_hides_a_failure_is_refused(project, script):
    wrapper = project.write("hides", f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)
    project.spec(shell("own", "false", wrap=str(wrapper), xfail="known"), shell("plain", "false"))
    own, plain = project.run().cases.values()
    assert (own["status"], plain["status"]) == ("error", "failed")
    assert own["message"].startswith("specs/a.yaml:")
    plain = project.run("--wrap", wrapper).cases["plain"]
    assert (plain["status"], plain["message"].startswith("--wrap: the wrapper hides failures")) == ("error", True)


def test_each_wrapper_is_tried_once_before_its_tests(project):
    log = project.path / "log"
    project.spec(shell("t", "true", matrix={"n": [1, 2, 3]}, wrap=["sh", "-c", f'echo $0 >> {log}; exec "$0" "$@"']))
    assert project.run("-j3").code == 0
    assert log.read_text().split() == ["/bin/false", "sh", "sh", "sh"]


def test_a_wrapper_that_runs_nothing_passes_no_case(project):
    project.spec(scripted(project, "a", wrap="true"))
    result = project.run()
    assert (result.code, "passed" in result.statuses.values()) == (1, False)
