"""pytest's options and usual plugins under hitrun."""

import re
from xml.etree import ElementTree

import pytest

from hitrun.frameworks.pytest.settings import refusal
from python_suites import (
    PREFIX_VARIABLES,
    by_function,
    by_process,
    junit_verdicts,
    on_host,
    passing,
    runs,
    said,
    statuses,
    use_pytest,
    write_suite,
)

both_versions = pytest.mark.parametrize("version", PREFIX_VARIABLES)
LIBRARY = "".join(f"def {name}():\n    return 1\n" for name in "abcd")


def write_covered(project, version, ini=""):
    """Each file covers one function, in a process of its own under -n 2."""
    text = "import lib\ndef test_{0}(): lib.{0}(); Path('{0}').touch(); os.environ.get('MEET') and wait_for('{1}')"
    write_suite(project, ini, a=text.format("a", "b"), b=text.format("b", "a"))
    project.write("lib.py", LIBRARY)
    use_pytest(project, version)


def totals(text):
    return re.findall(r"TOTAL +(\d+ +\d+ +\d+%)", text)


@both_versions
def test_coverage_has_pytests_total_once_and_one_threshold(project, version):
    write_covered(project, version, "addopts = --cov lib --cov-report term --cov-report xml")
    result = on_host(project, "-n", "2", "--cov-fail-under", "75", env={"MEET": 1})
    assert (result.code, len(by_process(project)), list(statuses(result))) == (0, 2, ["a", "b", "(coverage)"]), result
    assert ElementTree.parse(project.path / "coverage.xml").getroot().get("line-rate") == "0.75"
    assert [path.name for path in project.path.glob(".coverage*")] == [".coverage"]
    assert totals(result.stdout) == totals(project.tool("pytest").stdout) != []
    project.write(".coveragerc", "[report]\nfail_under = 76")
    result = on_host(project)
    assert statuses(result) == {"a": "passed", "b": "passed", "(coverage)": "failed"}, result
    assert "75.00% is below 76" in result.stdout
    project.write(".coveragerc", "")
    assert statuses(on_host(project, "--lf")) == dict.fromkeys(["a", "b", "(coverage)"], "passed")


@both_versions
def test_coverage_starts_afresh_unless_it_is_to_append(project, version):
    write_covered(project, version)
    project.tool("pytest", "--cov=lib", "test_a.py")
    assert totals(on_host(project, "--cov=lib", "--cov-append", "test_b.py").stdout)[0].endswith("75%")
    assert totals(on_host(project, "--cov=lib", "test_b.py").stdout)[0].endswith("62%")


def test_coverage_with_part_of_the_cases(project):
    write_covered(project, "current", "addopts = --cov=lib --cov-fail-under=75")
    assert statuses(on_host(project, own=["-k", "test_a"])) == {"a": "passed"}
    assert on_host(project, own=["--repeat", "2"]).code == 0
    refused = on_host(project, own=["--shard", "1/2"])
    assert (refused.code, "--cov" in refused.stderr) == (2, True)
    assert on_host(project, "--no-cov", own=["--shard", "1/2"]).code == 0
    project.write("test_b.py", "import os\ndef test_b(): os._exit(0)")
    assert statuses(on_host(project)) == {"a": "passed", "b": "failed", "(coverage)": "failed"}


@both_versions
def test_pytest_timeout_and_rerunfailures(project, version):
    suite = """
        @pytest.mark.timeout(0.2, method="signal")
        def test_signal(): time.sleep(600)
        tries = []
        @pytest.mark.flaky(reruns=2)
        def test_recovers(): tries.append(1); assert len(tries) == 3
        @pytest.mark.flaky(reruns=1)
        def test_never(): assert 0
        @pytest.mark.timeout(0.2, method="thread")
        def test_thread(): time.sleep(600)
        def test_last(): pass
    """
    write_suite(project, a=suite)
    use_pytest(project, version)
    result = on_host(project)
    assert list(statuses(result).values()) == ["failed", "flaky", "failed", "failed", "passed"], result
    cases = by_function(result)
    assert "Timeout" in said(cases["signal"]) and "Timeout" in said(cases["thread"])
    assert (cases["recovers"]["message"], len(by_process(project))) == ("passed on try 3", 2)


SHARING = """
    @pytest.mark.parametrize("own, other", ["{}"])
    def test(own, other, worker_id, testrun_uid, tmp_path_factory, tmp_path):
        shared = tmp_path_factory.getbasetemp().parent
        (shared / own).touch(exist_ok=False)
        wait_for(shared / other)
        print(worker_id, testrun_uid, shared, tmp_path, os.environ.get("PYTEST_XDIST_WORKER"), sep="\\n")
"""


@pytest.mark.parametrize("version", [*PREFIX_VARIABLES, "without xdist"])
@pytest.mark.slow
def test_processes_have_their_own_names_and_share_a_fresh_folder(project, version):
    write_suite(project, "addopts = -n 2 --dist loadfile", a=SHARING.format("ab"), b=SHARING.format("ba"))
    if version in PREFIX_VARIABLES:
        use_pytest(project, version)
    kept = project.write("base/mine", "")
    seen = []
    for number, words in enumerate([[], ["--basetemp=base"], ["--basetemp=base"]]):
        result = on_host(project, *words, own=["--out", f"out{number}"])
        assert result.code == 0, result
        printed = [case["stdout"].split() for case in result.cases.values()]
        ids, uids, shared, own, variables = zip(*printed, strict=True)
        assert (sorted(ids), variables) == (["gw0", "gw1"], ("None", "None"))
        assert [len(set(each)) for each in (uids, shared, own)] == [1, 1, 2]
        assert (project.path / own[0]).exists() == bool(words)
        seen.append(uids[0])
    assert (len(set(seen)), kept.exists()) == (3, True)


def test_one_process_at_a_time_is_the_master_and_only_the_first_clears_the_cache(project):
    suite = """
        def test_dies(cache): cache.set("a/b", 1); os._exit(0)
        def test_x(cache, worker_id): assert (cache.get("a/b", 0), worker_id) == (1, "master")
    """
    write_suite(project, a=suite)
    assert statuses(on_host(project, "--cache-clear")) == {"dies": "failed", "x": "passed"}


@pytest.mark.slow
def test_junitxml_replaces_pytests_report_and_no_other_file(project):
    write_suite(project, a="def test_x(record_property): record_property('speed', 5); assert not os.getenv('FAIL')")
    project.tool("pytest", "--junitxml=r.xml")
    result = on_host(project, env={"FAIL": 1, "PYTEST_ADDOPTS": "--junitxml=r.xml"})
    assert junit_verdicts(project.path / "r.xml") == {("test_a", "test_x"): "failure"}
    assert "speed: 5" in by_function(result)["x"]["stdout"]
    project.tool("pytest", "--junitxml=r.xml")
    assert (on_host(project, "--junitxml=r.xml", "--sw").code, (project.path / "r.xml").exists()) == (2, False)
    mine = project.write("r.xml", "mine")
    assert (on_host(project, "--junitxml=r.xml").code, mine.read_text()) == (2, "mine")


def test_summaries_are_shown_and_pytests_report_is_not(project):
    conftest = "def pytest_terminal_summary(terminalreporter): terminalreporter.line('a summary')"
    write_suite(project, conftest=conftest, a="def test_x(): print('print' + 'ed'); warnings.warn('take care')")
    result = on_host(project)
    assert [each in result.stdout for each in ("a summary", "take care", "printed", "[100%]")] == [1, 1, 0, 0], result
    assert re.search(r"test_a.py::test_x.*printed", on_host(project, "-s").stdout)


def test_too_many_warnings_are_red_or_refused(project):
    write_suite(project, "max_warnings = 0", a="def test_x(): warnings.warn('take care')")
    use_pytest(project, "current")
    assert "exit code 6" in on_host(project).stdout
    result = on_host(project, "-n", "2")
    assert (result.code, "--max-warnings" in result.stderr) == (2, True), result


def test_all_processes_have_one_random_seed_which_the_run_and_its_commands_show(project):
    conftest = "def pytest_addoption(parser): parser.addoption('--randomly-seed', default='default')\n"
    conftest += "def pytest_report_header(config): return f'the seed is {config.option.randomly_seed}'"
    case = "(request): os.system(f'echo {request.config.option.randomly_seed} >> seeds'); os._exit(1)\n"
    write_suite(project, conftest=conftest, a=f"def test_x{case}def test_y{case}")
    result = on_host(project, "-n", "2", "--dist=load", "--junitxml=own.xml")
    _, _, no_report, option, _ = by_function(result)["x"]["command"]
    seed = option.removeprefix("--randomly-seed=")
    assert (no_report, (project.path / "seeds").read_text().split()) == ("--junitxml=", [seed, seed])
    assert f"the seed is {seed}" in result.stdout


def test_collect_only_lists_and_runs_nothing(project):
    write_suite(project, a=passing("x", "y"))
    result = on_host(project, "--collect-only", "-k", "y and not x")
    assert (result.code, result.stdout.split(), runs(project)) == (0, ["pytest::test_a.py::test_y"], []), result


@pytest.mark.slow
def test_each_option_that_cannot_work_is_refused_by_name(project):
    write_suite(project, a=passing("x"))
    use_pytest(project, "old")
    others = ["--json-report", "--report-log", "--benchmark-json", "--store-durations"]
    adding = [" parser.addoption('--html', dest='htmlpath')", *(f" parser.addoption('{each}')" for each in others)]
    project.write("others.py", "\n".join(["def pytest_addoption(parser):", *adding]))
    flags = "--markers --fixtures --fixtures-per-test --cache-show --setup-only --setup-plan --stepwise --stepwise-skip"
    flags += " --version --looponfail --tx=popen --junit-prefix=a --dist=each"
    for flag in [*flags.split(), *(f"{each}=a" for each in ["--html", *others])]:
        result = on_host(project, "-p", "others", flag, env={"PYTHONPATH": project.path})
        assert (result.code, f"honour pytest's {flag.partition('=')[0]}" in result.stderr) == (2, True), result
    assert runs(project) == []


@pytest.mark.parametrize(("name", "flag"), [("xmlpath", "--junitxml"), ("collectonly", "--collect-only")])
def test_a_spec_cannot_set_what_belongs_to_the_run(name, flag):
    assert flag in refusal({name: "a"}, is_shard=False, is_in_spec=True)
    assert not refusal({name: "a"}, is_shard=False)
