"""A value whose name looks like a secret reaches the test, and nothing that hitrun shows or stores."""

import html
import json
import shlex

import pytest

from framework_programs import built
from harness import need, shell
from hitrun.model.results import RunInfo, problem
from hitrun.model.secrets import Secrets, looks_secret
from hitrun.store.results_file import ResultsFile, write_part


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("env 'HF_TOKEN=a b' prog", "env HF_TOKEN=<hidden> prog"),
        ("prog --token=x --api-key y --token-file z", "prog --token=<hidden> --api-key <hidden> --token-file z"),
        ("cmake -DDB_PASSWORD=x --env=my_secret=y", "cmake -DDB_PASSWORD=<hidden> --env=my_secret=<hidden>"),
        ("""sh -c 'A_KEY="a b" prog --password c; d' """, "sh -c 'A_KEY=<hidden> prog --password <hidden>; d'"),
        ("get https://me:x@host -H 'Bearer x'", "get https://<hidden>@host -H 'Bearer <hidden>'"),
        ("prog made-up-4711 --token=made-up-4711", "prog <hidden> --token=<hidden>"),
        ("cd x && prog --max-tokens=128 --tokenizer bpe ''", "cd x && prog --max-tokens=128 --tokenizer bpe ''"),
    ],
)
def test_in_a_command(line, shown):
    assert list(Secrets().hide_in_command(shlex.split(line))) == shlex.split(shown)
    assert shlex.split(Secrets().hide_in_shell_line(line)) == shlex.split(shown)


@pytest.mark.parametrize("name", ["PWD", "OLDPWD", "NCCL_IB_PKEY", "GPU_BYPASS", "TOKENIZERS_PARALLELISM"])
def test_a_setting_is_no_secret(name):
    assert not looks_secret(name)


def leaks(result):
    files = [path for path in result.out.rglob("*") if path.is_file() and "build" not in path.parts]
    return [path.name for path in files if b"made-up" in path.read_bytes()] + ["terminal"] * ("made-up" in result.text)


def test_of_a_spec_a_wrapper_and_the_environment(project):
    script = 'echo "got $MY_TOKEN $WRAP_SECRET $OUTER_KEY $0"; exit $((${#MY_TOKEN} + ${#OUTER_KEY}))'
    test = shell("t", script, env={"MY_TOKEN": "made-up-1"}, inherit_env="OUTER_KEY", gpus=0, retries=1)
    test["run"].append("--password=made-up-2")
    project.spec(test | {"matrix": {"pass": [1]}})
    result = project.hitrun("specs", "-v", "--wrap", "env WRAP_SECRET=made-up-3", env={"OUTER_KEY": "made-up-4"})
    case = result.cases["t[pass=1]"]
    assert (case["exit_code"], leaks(result)) == (18, [])
    assert case["stdout"] == "got <hidden> <hidden> <hidden> --password=<hidden>\n"
    assert project.tool("sh", "-c", case["rerun"]).returncode == 1


def test_of_a_ctest_folder(project):
    need("ctest")
    tests = 'add_test(t sh -c "printenv HF_TOKEN; false")\n'
    project.write("b/CTestTestfile.cmake", tests + "set_tests_properties(t PROPERTIES ENVIRONMENT HF_TOKEN=made-up-1)")
    result = project.hitrun("--ctest", "b", "--gpus-per-test", "0", "-v")
    assert (result.cases["t"]["stdout"], leaks(result)) == ("<hidden>\n", [])


def test_of_a_ctest_environment_modification(project):
    need("ctest")
    changes = '"A_TOKEN=set:made-up-1;B_TOKEN=string_append:made-up-2"'
    tests = 'add_test(t sh -c "printenv A_TOKEN B_TOKEN; false")\n'
    project.write(
        "b/CTestTestfile.cmake", f"{tests}set_tests_properties(t PROPERTIES ENVIRONMENT_MODIFICATION {changes})"
    )
    result = project.hitrun("--ctest", "b", "--gpus-per-test", "0", "-v")
    assert (result.cases["t"]["stdout"], leaks(result)) == ("<hidden>\n<hidden>\n", [])


def test_of_a_fixture(project):
    fails, stays = ["sh", "-c", "echo got $MY_TOKEN; false"], ["sh", "-c", "echo got $MY_TOKEN; sleep 60"]
    steps = {"setup": {"setup": fails}, "teardown": {"teardown": fails}, "dies": {"service": fails, "ready": "never"}}
    steps["stays"] = {"service": stays, "ready": "got"}
    fixtures = {name: keys | {"env": {"MY_TOKEN": "made-up-1"}} for name, keys in steps.items()}
    project.spec(*(shell(name, "true", fixtures=name, gpus=0) for name in fixtures), fixtures=fixtures)
    result = project.hitrun("specs", "-v")
    assert [log.read_text() for log in (result.out / "logs").iterdir()] == ["got <hidden>\n"] * 4
    assert leaks(result) == []


def test_of_a_part_that_waits_for_a_merge(tmp_path):
    failure = problem("fixture", "it printed made-up-1")
    failure.command = ("login", "--token=made-up-1")
    write_part(str(tmp_path), RunInfo("amd"), [failure])
    (stored,) = ResultsFile(str(tmp_path / "results.json")).cases()
    assert (stored.message, stored.command) == ("it printed <hidden>", ("login", "--token=<hidden>"))


@pytest.mark.parametrize(
    "value", ['{"key":"made-up"}', "made-up\\'<\"", "-----BEGIN-----\nmade-up-base64\n-----END-----\n"]
)
def test_in_the_forms_that_frameworks_print(value):
    hide = Secrets().hider([], {"MY_TOKEN": value})
    in_xml, as_diff = html.escape(value, quote=False), "\n+".join(value.splitlines())
    for printed in (json.dumps(value), repr(value), repr(json.dumps(value)), in_xml, as_diff):
        assert "made-up" in printed
        assert "made-up" not in hide(printed)


def test_in_googletest_s_hex_escapes():
    assert Secrets().hider([], {"MY_TOKEN": "made-up-é1"})(r'"made-up-\xC3\xA9" "1"') == '"<hidden>"'


def test_of_a_failed_build(project):
    project.write("specs/p.cpp", "int main() { return API_TOKEN; }")
    target = {"sources": ["p.cpp"], "compiler": "cxx", "defines": {"API_TOKEN": "made-up-1"}}
    project.spec({"name": "t", "run": "p"}, build={"p": target})
    result = project.run("-v")
    assert (result.statuses, leaks(result)) == ({"t": "error"}, [])
    assert "-DAPI_TOKEN=<hidden>" in result.cases["t"]["stderr"]


@pytest.mark.parametrize("kind", ["xml", "json"])
def test_of_the_googletest_report_that_hitrun_writes(project, kind):
    report = project.path / "report"
    run = [built("gtest", project.shared_builds), "--gtest_filter=A.Fails", f"--gtest_output={kind}:{report}"]
    test = {"name": "t", "run": list(map(str, run)), "framework": "gtest"}
    project.spec(test)
    project.run()
    assert "Expected equality" in report.read_text()
    project.spec(test | {"env": {"MY_TOKEN": "Expected equality"}})
    project.run()
    assert ("Expected equality" in report.read_text(), "hidden" in report.read_text()) == (False, True)
