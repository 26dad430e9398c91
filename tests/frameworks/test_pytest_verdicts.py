"""Each case gets pytest's own verdict and output, and one bad case cannot fail the others."""

import shlex

import pytest

from python_suites import (
    PREFIX_VARIABLES,
    by_function,
    by_process,
    junit_verdicts,
    on_host,
    passing,
    said,
    statuses,
    use_pytest,
    write_suite,
)

VERDICTS = '''
    """
    >>> 1 + 1
    2
    """
    import logging, subprocess
    from unittest import mock
    def wrong():
        """
        >>> 1 + 1
        3
        """
    @pytest.fixture
    def bad_setup(): raise OSError("no set-up")
    @pytest.fixture
    def bad_teardown():
        yield
        raise OSError("no teardown")
    @pytest.fixture(scope="module")
    def bad_module():
        yield
        raise OSError("no module teardown")
    @pytest.fixture
    def no_files():
        with mock.patch("builtins.open", mock.mock_open()), mock.patch("builtins.print"): yield
    def test_passes(bad_module): pass
    def test_fails():
        print("to stdout"); print("to stderr", file=sys.stderr); logging.error("to the log")
        assert [1, 2] == [1, 3]
    def test_mocks(no_files): assert "seen" == "all the same"
    def test_setup(bad_setup): pass
    def test_teardown(bad_teardown): pass
    def test_both(bad_teardown): assert 0
    def test_no_fixture(missing): pass
    def test_skips(): pytest.skip("no reason to run")
    @unittest.skip("")
    def test_skips_silently(): pass
    @pytest.mark.xfail(reason="known")
    def test_xfails(): assert 0
    @pytest.mark.xfail(run=False)
    def test_never_runs(): os.abort()
    @pytest.mark.xfail
    def test_xpasses(): pass
    @pytest.mark.xfail(strict=True)
    def test_xpasses_strictly(): pass
    def test_exits(): sys.exit(0)
    def test_warns(): warnings.warn("an error here")
    def test_subtests(subtests):
        for n in (1, 0, 1):
            with subtests.test(n=n): assert n
    def test_sound_subtests(subtests):
        with subtests.test(): pass
    class Unit(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.calls = []
        def test_a(self): self.calls.append(1)
        def test_b(self): self.assertEqual(self.calls, [1])
        def test_sub(self):
            for n in (0, 1):
                with self.subTest(n): self.assertTrue(n)
        @unittest.expectedFailure
        def test_expected(self): self.fail()
        @unittest.expectedFailure
        def test_unexpected(self): pass
    class Broken(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise OSError
        def test_never(self): pass
    @pytest.mark.parametrize("x", ["é", "a\\nb", "a::b", "[x]", "a/b.py", "<&>", " ", "same", "same", "x" * 5000])
    def test_ids(x): assert x != "a::b"
    @pytest.mark.parametrize("x", {"p", "q", "r"})
    def test_set(x): pass
    def test_é(): pass
    def test_capsys(capsys): print("a"); assert capsys.readouterr() == ("a\\n", "")
    def test_capfd(capfd): os.write(2, b"a"); assert capfd.readouterr() == ("", "a")
    def test_caplog(caplog): logging.error("a"); assert caplog.messages == ["a"]
    def test_pytester(pytester):
        pytester.makepyfile("def test(): assert 0")
        pytester.runpytest("-p", "no:rerunfailures").assert_outcomes(failed=1)
        pytester.runpytest_subprocess("-p", "no:rerunfailures").assert_outcomes(failed=1)
    def test_option(request): assert request.config.getoption("colour") == "red"
    def test_environment(): assert os.environ["OWN"] and not {"HITRUN_PYTEST", "PYTEST_XDIST_WORKER"} & {*os.environ}
    def test_chdir(tmp_path): os.chdir(tmp_path)
    def test_forks():
        if not os.fork(): os._exit(0)
        os.wait()
    def test_closes_its_descriptor(): os.close(1)
    def test_prints(): print("still here")
    def test_prints_marks(): print('\\x1ehitrun ["finished"]\\n\\x1ehitrun {', flush=True); os.write(1, b"\\xff")
    def test_prints_much(): print("x" * 3_000_000, end="")
    def test_long_failure(): raise OSError("\\udcff é" * 50_000)
    def test_last(): pass
'''


@pytest.mark.parametrize("version", PREFIX_VARIABLES)
def test_verdicts_and_junit_names_are_pytests_own(project, version):
    write_suite(
        project,
        "filterwarnings =\n  error\n  ignore:.*private pytest class\naddopts = --doctest-modules -p pytester",
        "def pytest_addoption(parser): parser.addoption('--colour')",
        verdicts=VERDICTS,
        broken="import nothing_of_this_name",
        skipped="pytest.skip('not here', allow_module_level=True)",
    )
    use_pytest(project, version)
    project.write("deep/er/test_below.py", "class TestOuter:\n class TestInner:\n  def test_nested(self): pass")
    project.env["OWN"] = "1"
    project.tool("pytest", "--colour", "red", "--continue-on-collection-errors", "--junitxml=own.xml", errors="replace")
    theirs = junit_verdicts(project.path / "own.xml")
    by_process(project)
    result = on_host(project, "--colour", "red", "--junitxml=own.xml")
    # hitrun's report shows an expected failure as a skip too.
    assert (result.code, set(junit_verdicts(project.path / "own.xml").items()) ^ set(theirs.items())) == (1, set())
    assert len(theirs) > 50 and len(by_process(project)) == 1
    cases = by_function(result)
    assert [cases[name]["status"] for name in ("xfails", "never_runs", "xpasses")] == ["xfailed", "xfailed", "passed"]
    assert cases["fails"]["id"] == "pytest::test_verdicts.py::test_fails"
    assert cases["skips"]["message"] == "no reason to run"
    words = {
        "fails": ["to stdout", "to the log", "At index 1 diff: 2 != 3"],
        "mocks": ["def test_mocks"],
        "teardown": ["in teardown: OSError: no teardown"],
        "last": ["no module teardown"],
        "broken.py": ["nothing_of_this_name"],
    }
    assert [each for name in words for each in words[name] if each not in said(cases[name])] == []
    assert (cases["fails"]["stderr"], "to stdout" in said(cases["mocks"])) == ("to stderr\n", False)


DEATHS = """
    def test_first(): pass
    def test_crashes(): print("last words"); ctypes.string_at(0)
    def test_leaves(): os._exit(0)
    def test_stops_pytest(): pytest.exit("enough", returncode=0)
    def test_hangs(): time.sleep(600)
    def test_outlasts_its_timeout():
        try: time.sleep(600)
        except KeyboardInterrupt: pass
    def test_closes_stdout(): sys.stdout.close(); sys.stderr = None
    def test_child_goes_on():
        if os.fork(): os.wait()
    def test_child_can_be_ended():
        ready, told = os.pipe()
        if not (child := os.fork()): os.write(told, b"."); time.sleep(600)
        os.read(ready, 1); os.kill(child, signal.SIGTERM)
        assert os.waitpid(child, 0)[1] == signal.SIGTERM
    def test_last(): print("here"); sys.stderr.write("too")
"""


@pytest.mark.slow
def test_a_case_that_dies_fails_alone(project):
    write_suite(project, a=DEATHS)
    result = on_host(project, own=["--timeout", "2"])
    failed = ["crashes", "leaves", "stops_pytest", "hangs", "outlasts_its_timeout"]
    passed = ["first", "closes_stdout", "child_goes_on", "child_can_be_ended", "last"]
    assert statuses(result) == dict.fromkeys(failed, "failed") | dict.fromkeys(passed, "passed"), result
    cases = by_function(result)
    assert "last words" in cases["crashes"]["stdout"] and "SIGSEGV" in said(cases["crashes"])
    assert "timed out" in cases["hangs"]["message"] and "in test_hangs" in cases["hangs"]["stderr"]
    assert by_process(project)[-1] == passed[1:]


@pytest.mark.parametrize(
    ("conftest", "words"),
    [
        ("atexit.register(os._exit, 3)", "exit code 3 outside any case"),
        ("def pytest_unconfigure(): os._exit(0)", "exit code 0 outside any case"),
        ("def pytest_sessionfinish(session): session.exitstatus = 1", "exit code 1 outside any case"),
        ("def pytest_runtest_call(item): item.session.shouldfail = 'late'", "exit code 1 outside any case"),
        ("def pytest_runtest_call(item): item.session.shouldstop = 'late'", "exit code 2 outside any case"),
    ],
    ids=["at exit", "early", "by a plugin", "shouldfail", "shouldstop"],
)
def test_a_bad_end_outside_any_case_is_an_error_until_it_is_mended(project, conftest, words):
    write_suite(project, conftest=conftest, a=passing("x"))
    result = on_host(project)
    assert (result.code, statuses(result)) == (1, {"x": "passed", "pytest, process 1": "error"}), result
    assert words in result.cases["pytest, process 1"]["message"]
    write_suite(project)
    assert statuses(on_host(project, "--lf")) == {"x": "passed"}


@pytest.mark.parametrize(
    "conftest",
    [
        "if os.path.exists('runs'): os._exit(0)",
        "def pytest_collection_finish():\n if os.path.exists('runs'): os.abort()",
        "if os.path.exists('runs'): sys.modules['hitrun_pytest']._orders = os.abort",
    ],
    ids=["at its start", "at collection", "before its first case"],
)
def test_a_process_that_runs_no_case_is_not_replaced_for_ever(project, conftest):
    write_suite(project, conftest=conftest, a="def test_dies(): os._exit(1)\n" + passing("x"), b=passing("y"))
    result = on_host(project, own=["--retries", "1"])
    assert (result.code, statuses(result)) == (1, {"dies": "error", "x": "error", "y": "error"}), result


def test_a_death_between_two_cases_is_an_error_and_the_rest_run(project):
    dying = """
        plugin = sys.modules["hitrun_pytest"]
        def say(*words, say=plugin._say):
            say(*words)
            if words[0] == "end": os._exit(0)
        def test_x(): plugin._say = say
        def test_y(): pass
    """
    write_suite(project, a=dying)
    assert statuses(on_host(project)) == {"x": "passed", "y": "passed", "pytest, process 1": "error"}


def test_a_new_process_finds_cases_by_id(project):
    suite = """
        def test_dies(): os._exit(1)
        @pytest.mark.parametrize("n, x", enumerate({"a", "b", "c", "d", "e", "f"}))
        def test_set(n, x): pass
        @pytest.mark.parametrize("x", [os.getpid()])
        def test_random(x): pass
        def test_twin(): pass
    """
    twins = "def pytest_collection_modifyitems(items): items.append(items[-1])"
    write_suite(project, conftest=twins, a=suite)
    result = on_host(project, env={"PYTHONHASHSEED": None})
    assert list(statuses(result).values()) == ["failed", *["passed"] * 6, "error", "passed", "passed"], result
    assert "give its parameters `ids`" in result.stdout and "twin #2" in statuses(result)


@pytest.mark.parametrize(
    ("text", "code", "expected"),
    [("import nothing", 1, "error"), ("pytest.skip('', allow_module_level=True)", 77, "skipped")],
)
def test_a_file_without_cases_has_one_result_and_is_not_green(project, text, code, expected):
    write_suite(project, a=text)
    result = on_host(project)
    assert (result.code, statuses(result)) == (code, {"a.py": expected}), result


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--no-such-option"], "unrecognized arguments: --no-such-option"),
        (["test_b.py"], "not found: test_b.py"),
        (["test_a.py::test_x", "test_a.py::test_y"], "not found"),
        (["-k", "nothing"], "nothing selected"),
        (["--fast"], "go before the word"),
        (["--gpus-per-test=1"], "before the word"),
        (["-c", "no.ini"], "no.ini"),
        (["-n", "many"], "pytest -n: expected"),
    ],
)
def test_a_slip_in_the_command_is_named(project, words, text):
    write_suite(project, a=passing("x"))
    result = on_host(project, *words)
    assert (result.code, text in result.text) == (2, True), result


def test_a_missing_pytest_is_named(project):
    result = on_host(project, env=project.without_tools())
    assert (result.code, "pytest is not on PATH" in result.stderr) == (3, True), result


def test_both_commands_of_a_failure_run_that_case_from_a_folder_below_the_rootdir(project):
    write_suite(project)
    project.write("sub/test_a.py", "import pytest\n@pytest.mark.parametrize('x', ['a b', 'c'])\ndef test(x): assert 0")
    top, project.path = project.path, project.path / "sub"
    case = on_host(project, "test_a.py", "-x").cases["sub/test_a.py::test[a b]"]
    assert (case["command"][1:], case["source"]) == (["-x", "test_a.py::test[a b]"], "test_a.py:2")
    assert "1 failed" in project.tool(*case["command"]).stdout
    assert project.hitrun(*shlex.split(case["rerun"])[1:]).statuses == {"sub/test_a.py::test[a b]": "failed"}
    assert not (top / "hitrun-out").exists()


def test_secrets_are_hidden(project):
    conftest = "def pytest_addoption(parser): parser.addoption('--api-token')"
    suite = """
        def test_x(request):
            warnings.warn(os.environ["MY_PASSWORD"])
            assert not request.config.option.api_token + os.environ["MY_PASSWORD"]
    """
    write_suite(project, conftest=conftest, a=suite)
    result = on_host(project, "--api-token", "hunter2hunter2", env={"MY_PASSWORD": "swordfish123"})
    files = [path for path in result.out.rglob("*") if path.is_file() and "logs" not in path.parts]
    texts = {"terminal": result.text} | {path.name: path.read_text(errors="replace") for path in files}
    assert statuses(result) == {"x": "failed"}
    assert [name for name, text in texts.items() if "hunter2hunter2" in text or "swordfish123" in text] == []


def test_a_setting_may_have_accents_in_an_ascii_locale(project):
    write_suite(project, 'addopts = -k "not naë"', a=passing("x"))
    result = on_host(project, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (result.code, statuses(result)) == (0, {"x": "passed"}), result
