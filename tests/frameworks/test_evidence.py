"""What a framework says of a command that runs unchanged, and the reports that users ask GoogleTest for."""

import json
from xml.etree import ElementTree

import pytest

from ctest_folders import add_test, run_on_gpus, run_on_host, write_folder
from framework_programs import CATCH2S, GTESTS, built

pytestmark = pytest.mark.xdist_group("frameworks")

DISCOVERED = "--gtest_also_run_disabled_tests"


def verdicts_hold(project, tests):
    """`tests` has the status, the command and the mode of each, by name."""
    write_folder(project, *(add_test(name, *t[1], ENVIRONMENT=list(t[2:])) for name, t in tests.items()))
    assert run_on_host(project).statuses == {name: test[0] for name, test in tests.items()}


@pytest.mark.parametrize("kind", CATCH2S)
def test_catch2s_reports_are_evidence_printed_or_in_a_file(project, shared_builds, kind):
    program, tests = built(kind, shared_builds), {}
    cases = [("prints", "passed"), ("many tags", "passed"), ("may fail", "passed"), ("absent", "failed")]
    cases += [("leaves early", "failed"), *[("own skip", "skipped")] * (kind == "catch2-3")]
    for reporter in ("junit", "xml", "console"):
        for place in ("printed", "file"):
            for case, status, *mode in [*cases, ("fails", "failed", "MODE=zero"), ("prints", "failed", "MODE=no-gpu")]:
                name = f"{reporter} {place} {case} {status}"
                tests[name] = (status, [program, case, "-r", reporter, *["-o", name] * (place == "file")], *mode)
    if kind == "catch2-3":
        tests["own file"] = ("failed", [program, "fails", "--reporter=junit::out=own.xml"], "MODE=zero")
    verdicts_hold(project, tests)


@pytest.mark.parametrize("kind", GTESTS)
@pytest.mark.parametrize("form", ["xml:{}.xml", "json:{}.json", "xml:reports/"])
def test_googletests_report_is_evidence(project, shared_builds, kind, form):
    cases = {"A.Passes": "passed", "A.Fails": "failed", "A.Skips": "skipped", "No": "failed", "Ends.Early": "failed"}
    program, mode = built(kind, shared_builds), "MODE=no-printer zero"
    words = {case: [program, f"--gtest_filter={case}", f"--gtest_output={form.format(case)}"] for case in cases}
    verdicts_hold(project, {case: (status, words[case], mode) for case, status in cases.items()})


def test_an_earlier_runs_report_is_no_evidence(project, shared_builds):
    write_folder(
        project,
        add_test("gtest", built("gtest", shared_builds), "--gtest_filter=A.Passes", "--gtest_output=xml"),
        add_test("catch2", built("catch2-2", shared_builds), "prints", "--reporter", "junit", "--out", "report.xml"),
    )
    assert run_on_host(project).statuses == {"gtest": "passed", "catch2": "passed"}
    assert run_on_host(project, env={"MODE": "no-gpu"}).statuses == {"gtest": "failed", "catch2": "failed"}


def test_a_report_that_another_test_writes_at_the_same_time_is_no_evidence(project, shared_builds):
    program = built("gtest", shared_builds)
    wait = "until [ -e {} ]; do sleep 0.02; done"
    lines = {
        "A.Passes": f'"$@"; touch first; {wait.format("second")}',
        "A.Fails": f'{wait.format("first")}; "$@"; touch second',
    }
    commands = {
        case: ["sh", "-c", line, "sh", program, f"--gtest_filter={case}", "--gtest_output=xml"]
        for case, line in lines.items()
    }
    write_folder(project, *(add_test(case, *command, TIMEOUT="60") for case, command in commands.items()))
    assert run_on_host(project, "-j", 2).statuses == {"A.Passes": "passed", "A.Fails": "failed"}


def test_no_case_is_allowed_only_where_the_program_was_told_so(project, shared_builds):
    gtest, catch2 = built("gtest", shared_builds), built("catch2-3", shared_builds)
    shard, catch2_shard = ("GTEST_TOTAL_SHARDS=3", "GTEST_SHARD_INDEX=2"), ["--shard-count", "3", "--shard-index", "2"]
    tests = {
        "shard": ("passed", [gtest, "--gtest_filter=A.Passes"], *shard),
        "brief shard": ("passed", ["env", *shard, gtest, "--gtest_filter=A.Passes", "--gtest_brief=1"]),
        "named for a case": ("skipped", [gtest, "--gtest_filter=A.Passes", DISCOVERED], *shard),
        "misspelt flag": ("failed", [gtest, "--gtest_filtre=A.Passes"], *shard),
        "allowed": ("passed", [catch2, "absent", "--allow-running-no-tests"]),
        "catch2 shard": ("skipped", [catch2, "prints", *catch2_shard]),
        "catch2 shard of nothing": ("failed", [catch2, "absent", *catch2_shard]),
        "all skip": ("skipped", [gtest, "--gtest_filter=A.Skips"]),
        "some skip": ("passed", [catch2, "own skip,prints"]),
        "all skip, coloured": ("skipped", [catch2, "own skip", "--colour-mode", "ansi"], "MODE=zero"),
        "some skip, coloured": ("passed", [catch2, "own skip,prints", "--colour-mode", "ansi"]),
    }
    verdicts_hold(project, tests)


def test_a_program_that_cannot_load_is_an_error_whatever_is_expected(project):
    project.write("main.c", "int main(void) { return 0; }")
    project.tool("cc", "-shared", "main.c", "-o", "libgone.so", check=True)
    project.tool("cc", "main.c", "-Wl,--no-as-needed", "-L.", "-lgone", "-o", "program", check=True)
    said = {"WILL_FAIL": "ON", "SKIP_RETURN_CODE": "127", "PASS_REGULAR_EXPRESSION": "error"}
    write_folder(project, *(add_test(key, str(project.path / "program"), **{key: said[key]}) for key in said))
    assert run_on_host(project).statuses == dict.fromkeys(said, "error")


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_folder_is_listed_with_the_gpus_that_plain_ctest_would_see(project, gpus):
    masks = "$ENV{ROCR_VISIBLE_DEVICES}/$ENV{CUDA_VISIBLE_DEVICES}"
    write_folder(project, f'file(WRITE {project.path}/masks "{masks}")', add_test("t", "true"))
    for outer, wanted in [({}, "/"), ({"ROCR_VISIBLE_DEVICES": "1,2"}, "1,2/")]:
        assert run_on_gpus(project, "--gpus-per-test", gpus, env=outer).code == 0
        assert (project.path / "masks").read_text() == wanted


def reported(*paths):
    """The name of each entry, and whether it has a failure. The totals must agree."""
    entries = []
    for path in paths:
        if path.suffix == ".json":
            report = json.loads(path.read_text())
            own = [(case["name"], "failures" in case) for suite in report["testsuites"] for case in suite["testsuite"]]
        else:
            root = ElementTree.parse(path).getroot()
            report = root.attrib
            own = [(case.get("name"), case.find("failure") is not None) for case in root.iter("testcase")]
        assert (int(report["tests"]), int(report["failures"])) == (len(own), sum(failed for _, failed in own))
        entries += own
    return sorted(entries)


@pytest.mark.parametrize("batch", [[], ["--batch"]])
@pytest.mark.parametrize("form", ["xml:{}/all.xml", "json:{}/all.json", "xml:{}/"])
def test_the_report_that_a_framework_test_asks_for_has_every_case(project, shared_builds, form, batch):
    cases = "A.Passes:A.Fails:A.Skips:Talk.OfFailure:Ends.InACrash:Suite.Good"
    run = [
        built("gtest", shared_builds),
        f"--gtest_filter={cases}",
        f"--gtest_output={form.format(project.path / 'r')}",
    ]
    project.spec({"name": "t", "run": run, "framework": "gtest"})
    project.run(*batch, sim="mi300x:1")
    (path,) = (project.path / "r").iterdir()
    names = ["Fails", "Good", "InACrash", "OfFailure", "Passes", "Skips"]
    assert reported(path) == [(name, name in ("Fails", "InACrash")) for name in names]


@pytest.mark.parametrize("batch", [[], ["--batch"]])
def test_ctests_tests_lose_no_report_in_the_folder_of_gtest_output(project, shared_builds, batch):
    program, names = built("gtest", shared_builds), ["Fails", "Passes", "PassesToo", "Skips"]
    write_folder(project, *(add_test(name, program, f"--gtest_filter=A.{name}", DISCOVERED) for name in names))
    run_on_host(project, "-j", 4, *batch, env={"GTEST_OUTPUT": f"xml:{project.path}/r/"})
    assert set(reported(*(project.path / "r").iterdir())) == {(name, name == "Fails") for name in names}


@pytest.mark.parametrize("batch", [[], ["--batch"]])
def test_a_report_that_cannot_be_written_is_an_error(project, shared_builds, batch):
    variables = {"GTEST_OUTPUT": f"xml:{project.write('file', '')}/report.xml"}
    run = [built("gtest", shared_builds), "--gtest_filter=A.Passes*"]
    project.spec({"name": "t", "run": run, "framework": "gtest", "env": variables})
    result = project.run(*batch, sim="mi300x:1")
    assert (set(result.statuses.values()), "report could not be written" in result.text) == ({"error"}, True)


def test_a_specs_test_inherits_gtest_output(project, shared_builds):
    project.spec({"name": "t", "run": [built("gtest", shared_builds), "--gtest_filter=A.Passes"], "gpus": 0})
    project.hitrun("specs", env={"GTEST_OUTPUT": f"xml:{project.path}/r.xml"})
    assert reported(project.path / "r.xml") == [("Passes", False)]
