"""Selection, exit codes and the smaller commands."""

import json
import os
import pty
import re

import jsonschema
import pytest
import yaml

from harness import SPECS, need, needs_no_gpu, shell, wait_until
from hitrun.cli.commands import COMMANDS


@pytest.fixture
def suite(project):
    project.spec(shell("one", "true", tags="fast"), shell("each", "true", each="device", tags="fast gpu"))
    project.spec(
        shell("two", "true"),
        shell("off", "false", skip="later"),
        shell("cuda", "true", requires={"platform": "nvidia"}),
        name="sub/b",
    )
    project.write("specs/.hidden/c.yaml", "not a spec")
    return project


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["-k", "one$", "-k", "^sub.*tw"], ["one", "two"]),
        (["-k", "device=1"], ["each[device=1]"]),
        (["--only", "a::each"], ["each[device=0]", "each[device=1]"]),
        (["--only", "a::each[device=0]", "--only", "sub/b::two"], ["each[device=0]", "two"]),
        (["--tag", "fast", "--skip-tag", "gpu"], ["one"]),
    ],
)
def test_selection(suite, options, names):
    result = suite.run(*options, sim="mi300x:2")
    assert (result.code, list(result.cases)) == (0, names)


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["-k", "nothing"], 2, "nothing selected"),
        (["--only", "a::one", "--only", "a::eech"], 2, "did you mean 'a::each'?"),
        (["--only", "a::one", "--only", "a::each[device=9]"], 2, "no case has the id"),
        (["-k", "("], 2, "regular expression"),
        (["--shard", "0/2"], 2, "I from 1"),
        (["--platform", "nvida"], 2, "invalid choice"),
        (["--platform", "nvidia"], 2, "is on amd"),
        (["--wrap", "no-such-tool"], 2, "not a program"),
        (["--wrap", "env A=\udcff"], 2, "is not UTF-8"),
        (["--frobnicate"], 2, "unrecognized"),
        (["--min-devices", "5"], 3, "too few devices"),
        ([], 3, "no device"),
    ],
)
def test_a_refusal_has_its_exit_code_and_leaves_no_old_report(suite, options, code, said):
    assert suite.run().code == 0
    result = suite.run(*options, sim="mi300x:4" if options else "mi300x:0")
    assert (result.code, said in result.stderr) == (code, True), result
    assert not [name for name in ("junit.xml", "results.json", "report.html") if (result.out / name).exists()]


def test_a_misspelt_command(suite):
    assert "did you mean 'list'?" in suite.hitrun("lsit", "specs").stderr


def test_skips_alone_are_exit_77_or_failures_on_request(suite):
    assert suite.run("-k", "off").code == 77
    result = suite.run("-k", "off|two", "--fail-on-skip")
    assert (result.code, result.statuses) == (1, {"two": "passed", "off": "failed"})


@needs_no_gpu
def test_no_device_names_the_simulator(suite):
    need("hipcc")
    for options in ([], ["--platform", "amd"]):
        result = suite.hitrun("specs", *options)
        assert (result.code, "no device" in result.stderr, "--sim" in result.stderr) == (3, True, True)


def test_no_compiler_is_exit_3(suite):
    result = suite.hitrun("specs", "--sim", "h200", env=suite.without_tools())
    assert (result.code, "no C++ compiler" in result.stderr) == (3, True)


def test_an_output_folder_serves_one_run_at_a_time(project):
    project.spec(shell("t", f"touch {project.path}/began; sleep 60"))
    project.start_run()
    wait_until((project.path / "began").exists)
    assert "in use" in (second := project.run()).stderr
    assert "not writable" in (third := project.run("--out", "began/below")).stderr
    assert (second.code, third.code) == (3, 3)


def test_list_needs_no_gpu_and_no_compiler(suite):
    listed = json.loads(suite.hitrun("list", "specs", "--json", "--platform", "amd", env=suite.without_tools()).stdout)
    assert listed[1] == {"id": "a::each", "name": "each", "spec": "a", "tags": ["fast", "gpu"], "skip": None}
    assert [test["skip"] for test in listed[2:]] == [None, "later", "needs nvidia"]
    assert not (suite.path / "hitrun-out").exists()


def test_quarantine(suite):
    suite.write(
        "specs/hitrun.yaml",
        r"""
        quarantine:
          - {match: 'each\[device=1', reason: bad card, arch: gfx942}
          - {match: one$, reason: elsewhere, platform: nvidia}
          - {match: forgotten, reason: stale}
        """,
    )
    result = suite.run("--tag", "fast", sim="mi300x:2")
    assert list(result.statuses.values()) == ["passed", "passed", "skipped"]
    assert result.cases["each[device=1]"]["message"] == "quarantined: bad card"
    checked = suite.hitrun("check", "specs/a.yaml")
    assert (checked.code, checked.stdout.count("warning"), "hitrun.yaml:4:13: warning" in checked.stdout) == (
        0,
        1,
        True,
    )


def test_last_failed(project):
    project.spec(
        shell("good", "true"), shell("bad", f"test {{{{ device }}}} != 2 -o -e {project.path}/fixed", each="device")
    )
    assert project.run().code == 1
    assert project.run("--last-failed").statuses == {"bad[device=2]": "failed"}
    project.write("fixed", "")
    assert project.run("--last-failed").statuses == {"bad[device=2]": "passed"}
    assert project.run("--last-failed").code == 0


def test_retries_and_repeats(project):
    second_time = "test -e {0} && exit {1}; touch {0}; exit 1".format
    project.spec(
        shell("flaky", second_time(project.path / "a", 0)),
        shell("then skips", second_time(project.path / "b", 77)),
        shell("broken", "false"),
    )
    result = project.run("--retries", "2")
    assert result.statuses == {"flaky": "flaky", "then skips": "failed", "broken": "failed"}
    assert [each.tag for each in result.junit.findall(".//testcase/*[@type='failure']")] == [
        "flakyFailure",
        "failure",
        "failure",
        "rerunFailure",
        "rerunFailure",
    ]
    repeated = project.run("-k", "flaky", "--repeat", "3")
    assert (repeated.code, list(repeated.cases)) == (0, [f"flaky[repeat={n}]" for n in (1, 2, 3)])


def test_fail_fast_still_reports_every_case(project):
    project.spec(shell("slow", "echo so far; sleep 60"), shell("bad", "sleep 0.3; false"), shell("never", "true"))
    result = project.run("--fail-fast", "-j", "2")
    assert (result.code, result.statuses) == (1, {"slow": "error", "bad": "failed", "never": "error"})
    assert "--fail-fast" in result.cases["never"]["message"]


def test_wrap(project):
    project.spec({"name": "t", "run": "printenv WRAPPED"})
    assert project.run("--wrap", "env 'WRAPPED=a b'").cases["t"]["stdout"] == "a b\n"


def test_init_writes_a_suite_that_passes_and_overwrites_nothing(project):
    result = project.hitrun("init")
    assert (result.code, "specs --sim mi300x:2" in result.stdout) == (0, True)
    assert "fallback_sim" not in (project.path / "specs/hitrun.yaml").read_text()
    assert project.run(sim="h200:2").report["summary"]["passed"] == 5
    assert project.hitrun("init").code == 2


def test_the_schema_accepts_the_shipped_specs_and_refuses_a_typo(project):
    schema = json.loads(project.hitrun("schema").stdout)
    suite_schema = json.loads(project.hitrun("schema", "--suite").stdout)
    for path in SPECS.glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), suite_schema if path.name == "hitrun.yaml" else schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tests": [{"name": "t", "expect": {"exit_kode": 1}}]}, schema)
    assert "Tests that share a lock never overlap." in json.dumps(schema)


def test_help_and_version(project):
    assert project.hitrun("--version").stdout.startswith("hitrun 0.")
    for command in COMMANDS:
        assert f"examples:\n  hitrun {'' if command == 'run' else command}" in project.hitrun(command, "--help").stdout


@pytest.mark.parametrize("no_color", [None, "1"])
def test_a_terminal_gets_a_bar_and_a_log_gets_lines(suite, no_color):
    assert re.search(r"^PASS  \[\d+/\d+\] a::one ", plain := suite.run().stdout, re.MULTILINE)
    assert "\x1b" not in plain
    ours, theirs = pty.openpty()
    process = suite.start_run(stdout=theirs, env={"TERM": "xterm", "NO_COLOR": no_color, "LC_ALL": "C.UTF-8"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert suite.finish(process).code == 0
    assert "━" in shown.decode()
    assert b"PASS " not in shown
    assert (b"\x1b[32m" in shown) == (no_color is None)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n"])
def test_an_empty_spec_is_a_fault(project, text):
    project.spec(shell("t", "true", gpus=0))
    project.write("specs/emptied.yaml", text)
    for command in ("check", "run"):
        result = project.hitrun(command, "specs")
        assert (result.code, "emptied.yaml:1:1: this spec is empty" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "words",
    [
        ["specs", "--out", "out", "--out", "other"],
        ["specs", "--out", "out", "--tag", "typo"],
        ["merge", "elsewhere", "--out", "out", "--frobnicate"],
        ["diagnose", "--out", "out", "--last-failed"],
        ["diagnose", "absent.yaml", "--out", "out"],
        ["ctest", "--step", "discover", "specs", "--out", "out", "--frobnicate"],
    ],
)
def test_a_refused_command_leaves_no_old_report(project, words):
    project.spec(shell("t", "true", gpus=0))
    assert project.hitrun("specs", "--out", "out").code == 0
    assert (project.hitrun(*words).code, (project.path / "out/junit.xml").exists()) == (2, False)


def test_a_refused_merge_keeps_its_input(project):
    project.spec(shell("t", "true", gpus=0))
    project.hitrun("specs")
    refused = project.hitrun("merge", "hitrun-out", "--frobnicate")
    assert (refused.code, refused.statuses) == (2, {"t": "passed"})
