"""pytest's cases under all that a run has: leases, sharing, retries, shards and the rest."""

import signal

import pytest

from cmake_tools import configure, ctest
from harness import is_running, need, read_pids
from history_tools import run_count
from python_suites import by_function, by_process, on_gpus, on_host, passing, runs, statuses, write_suite
from slurm_cluster import cluster
from terminal_tools import PLAIN, Keyboard

# Its process is held until another process has also started a case.
MEETING = """
@pytest.fixture(autouse=True)
def meet(note):
    deadline = time.monotonic() + 30
    while len({json.loads(line)[1] for line in open("runs")}) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""
TEARDOWN = """
@pytest.fixture(scope="session", autouse=True)
def server():
    yield
    Path("torn down").touch()
"""
FOUR = {name: passing(f"{name}1", f"{name}2") for name in "abcd"}


def spec(project, **keys):
    project.spec({"name": "unit", "run": "python -m pytest ..", "framework": "pytest", "inherit_env": "all", **keys})


def in_spec(result):
    return {name.removesuffix("]"): status for name, status in statuses(result).items()}


@pytest.mark.slow
def test_a_process_holds_every_gpu_or_as_many_as_it_is_told(project):
    write_suite(project, conftest="", a=passing("x"), b="def test_y(): print(os.getenv('TF_FORCE_GPU_ALLOW_GROWTH'))")
    result = on_gpus(project, sim="mi300x:2")
    assert (by_function(result)["y"]["held"], by_function(result)["y"]["stdout"]) == ([0, 1], "None\n"), result
    assert by_process(project) == [["x", "y"]]
    write_suite(project, conftest="time.sleep(1)" + MEETING)  # However slow a start is, a first run takes both.
    assert on_gpus(project, "-n", "2", own=["--gpus-per-test", "1", "--out", "new"], sim="mi300x:2").code == 0
    assert sorted(mask for _, _, mask in runs(project)) == ["0", "1"]


def test_under_fast_files_share_a_gpu_and_jax_takes_only_what_it_needs(project):
    check = "assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'\n"
    check += "assert os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] == 'mine'"
    write_suite(project, conftest=check + MEETING, **FOUR)
    result = on_gpus(project, own=["--fast", "-j", "2"], env={"TF_FORCE_GPU_ALLOW_GROWTH": "mine"})
    assert result.code == 0, result
    processes = by_process(project)
    pairs = [names[place : place + 2] for names in processes for place in range(0, len(names), 2)]
    assert (len(processes), sorted(pairs)) == (2, [[f"{name}1", f"{name}2"] for name in FOUR])


@pytest.mark.slow
def test_a_later_run_starts_no_process_that_would_not_pay(project):
    write_suite(project, conftest="open('starts', 'a').write('.')", **FOUR)
    on_host(project, "-n", "4")
    (project.path / "starts").unlink()
    assert (on_host(project, "-n", "4").code, (project.path / "starts").read_text()) == (0, ".")


@pytest.mark.parametrize(
    ("dist", "together"),
    [("load", []), ("worksteal", []), ("loadscope", ["0123", "4567"]), ("loadgroup", ["0246", "1357"])],
)
def test_dist_says_what_stays_together(project, dist, together):
    case = "    @pytest.mark.xdist_group('g{1}')\n    def test_{0}(self): pass\n"
    text = "".join(f"class Test{n}:\n" * (n % 4 == 0) + case.format(n, n % 2) for n in range(8))
    write_suite(project, "addopts = --strict-markers", MEETING, a=text)
    result = on_host(project, "-n", "2", "--dist", dist)
    processes = sorted(map("".join, by_process(project)))
    assert (result.code, len(processes), sorted("".join(processes))) == (0, 2, list("01234567")), result
    assert not together or processes == together


IN_COMPANY = """
    pytestmark = pytest.mark.xdist_group("a")
    def has_company():
        return not os.path.exists("left")
    def test_first(): wait_for("came")
    def test_pollutes(): os.environ["DIRTY"] = "1"
    def test_polluted(): assert "DIRTY" not in os.environ
    def test_fails(): assert 0
    def test_crowded(): assert not has_company()
    def test_skips():
        if has_company(): pytest.skip("too little memory")
    def test_last(): Path("done").touch()
"""
COMPANY = """
    def test_company(): Path("came").touch(); wait_for("done"); time.sleep(0.2); Path("left").touch()
"""


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--dist", "loadfile"], ["--dist", "loadgroup"]])
def test_what_fails_or_skips_in_company_runs_alone_and_then_in_its_first_process(project, words):
    write_suite(project, a=IN_COMPANY, b=COMPANY)
    result = on_gpus(project, "-n", "2", *words)
    others = {name: status for name, status in statuses(result).items() if status != "passed"}
    assert others == {"polluted": "failed", "fails": "failed", "crowded": "flaky"}, result
    assert ["first", "pollutes", "polluted", "fails", "crowded"] in by_process(project)
    for _ in range(2):  # Later runs remember that it needs the GPU for itself.
        assert by_function(on_gpus(project, "-n", "2", *words, "-k", "crowded"))["crowded"]["crowded"]


@pytest.mark.slow
@pytest.mark.parametrize(("check", "status"), [("def test_later(): assert not sys.leaks", "failed"), ("", "error")])
def test_what_an_earlier_file_leaves_in_a_process_is_not_put_down_to_a_neighbour(project, check, status):
    conftest = f"""
        sys.leaks = []
        @pytest.fixture(scope="session", autouse=True)
        def no_leaks():
            yield
            assert {bool(check)} or not sys.leaks
    """
    leaks = "def test_1(): sys.leaks.append(1); wait_for('came')\n"
    company = "def test_2(): Path('came').touch(); time.sleep(2)\n"
    grouped = "pytestmark = pytest.mark.xdist_group('one process')\n"
    write_suite(project, conftest=conftest, a=grouped + leaks, b=company, c=grouped + (check or passing("later")))
    result = on_gpus(project, "-n", "2", "--dist", "loadgroup")
    assert (result.code, statuses(result)["later"]) == (1, status), result


def test_a_skipped_case_that_a_stopped_run_left_out_is_no_open_failure(project):
    skips = "def test_slow(): time.sleep(0 if os.path.exists('mended') else 600)\ndef test_s(): pytest.skip()\n"
    write_suite(project, a="def test_x(): assert os.path.exists('mended')\n" + skips)
    assert on_host(project, "-x").code == 1
    project.write("mended", "")
    assert on_host(project, "--lf").code == 0


def test_last_failed_may_be_narrowed_by_pytests_arguments(project):
    write_suite(project, a="def test_x(): assert os.path.exists('mended')\n", b="def test_y(): assert 0\n")
    assert on_host(project).code == 1
    project.write("mended", "")
    result = on_host(project, "--lf", "test_a.py")
    assert (result.code, "test_y failed earlier" in result.stdout) == (0, True), result
    assert statuses(on_host(project, "--lf")) == {"y": "failed"}


def test_a_process_that_cannot_start_in_company_fails_no_case(project):
    conftest = """
        if os.path.exists("busy"): Path("tried").touch(); sys.exit("out of memory")
        Path("busy").touch()
        atexit.register(os.remove, "busy")
    """
    write_suite(project, conftest=conftest, a="def test_x(): wait_for('tried')\n" + passing("y"))
    result = on_gpus(project, "-n", "2")
    assert "Fewer processes will share" in result.stdout
    assert (result.code, statuses(result)) == (0, {"x": "passed", "y": "passed"}), result


def test_a_retry_has_a_new_process_and_another_gpu(project):
    suite = "def test_x(): assert os.path.exists('again') or Path('again').touch()\n" + passing("y")
    write_suite(project, a=suite)
    result = on_gpus(project, own=["--retries", "1", "--gpus-per-test", "1"], sim="mi300x:2")
    assert statuses(result) == {"x": "flaky", "y": "passed"}, result
    first, second = (run for run in runs(project) if run[0] == "x")
    assert first[1] != second[1] and first[2] != second[2]


@pytest.mark.slow
def test_repeats_stop_at_a_cases_first_failure(project):
    write_suite(project, a="def test_x(): assert open('runs').read().count('test_x') != 2\n" + passing("y"))
    result = on_host(project, own=["--repeat", "3", "--until-fail"])
    assert list(statuses(result).values()) == ["passed", "failed", "passed", "passed", "passed"], result
    assert len(on_host(project, own=["--repeat", "3"]).cases) == 6


@pytest.mark.slow
def test_last_failed(project):
    write_suite(project, a="def test_x(): assert 0\ndef test_y(): assert 0\n" + passing("z"), b="import nothing")
    assert on_host(project).code == 1
    assert statuses(on_host(project, "--lf")) == {"x": "failed", "y": "failed", "z": "passed", "b.py": "error"}
    write_suite(project, a=passing("x", "renamed", "z"))
    other = on_host(project, "--lf", "-k", "x")
    assert other.code != 0, other
    write_suite(project, b="def test_new(): assert os.path.exists('mended')")
    result = on_host(project, own=["--last-failed"])
    assert (result.code, statuses(result)["new"]) == (1, "failed"), result
    project.write("mended", "")
    result = on_host(project, "--lf")
    assert (result.code, statuses(result)) == (0, {"new": "passed"}), result
    assert on_host(project, "--lf").code == 0


@pytest.mark.parametrize(("words", "failed"), [(["-x"], 1), (["--maxfail", "2"], 2)])
def test_maxfail_ends_the_run_and_fixtures_are_torn_down(project, words, failed):
    suite = "def test_x(): assert 0\n" * failed + "def test_slow(): time.sleep(600)\n" + passing("y")
    write_suite(project, conftest=TEARDOWN, a=suite.replace("test_x", "test_w", failed - 1))
    result = on_host(project, *words)
    assert (result.code, list(statuses(result).values())) == (1, [*["failed"] * failed, "error", "error"]), result
    assert (project.path / "torn down").exists()


def test_sigint_ends_the_process_and_keeps_the_results(project):
    waits = "def test_waits(): Path('pid').write_text(str(os.getpid())); time.sleep(600)\n"
    write_suite(project, conftest=TEARDOWN, a=passing("x") + waits + passing("y"))
    process = project.start("--gpus-per-test", "0", "pytest")
    (pid,) = read_pids(project.path / "pid")
    process.send_signal(signal.SIGINT)
    result = project.finish(process)
    assert (result.code, list(statuses(result).values())) == (130, ["passed", "error", "error"]), result
    assert (is_running(pid), (project.path / "torn down").exists()) == (False, True)


@pytest.mark.slow
def test_shards_keep_files_whole_and_merge_into_the_history(project):
    write_suite(project, **FOUR, e="import nothing")
    for number in (1, 2):
        on_host(project, own=["--shard", f"{number}/2", "--out", f"s{number}"])
    shards = by_process(project)
    assert (len(shards), {name[0] for name in shards[0]} & {name[0] for name in shards[1]}) == (2, set())
    result = project.hitrun("merge", "s1", "s2", "--out", "all", "--history", "h.db")
    assert (result.code, len(result.cases), result.report["summary"]["passed"]) == (1, 9, 8), result
    write_suite(project, a="def test_a1(): assert 0")
    later = on_host(project, own=["--history", "h.db"])
    assert (run_count(project), later.report["run"]["vanished"]) == (2, ["pytest::test_a.py::test_a2"])
    assert ("test_a", "test_a2") in [(case.get("classname"), case.get("name")) for case in later.junit.iter("testcase")]


@pytest.mark.xdist_group("slurm")
def test_slurm_runs_the_shards(project):
    write_suite(project, "addopts = -s", **FOUR, e="def test_e(): assert 0")
    with cluster() as variables:
        result = on_gpus(project, "--junitxml=r.xml", own=["--slurm", "2"], env=variables)
    assert (result.code, result.report["summary"]["passed"], len(by_process(project))) == (1, 8, 2), result
    assert (project.path / "r.xml").read_text().count("<testcase ") == 9


@pytest.mark.slow
@pytest.mark.parametrize("own", [["-j", "1"], ["--fast", "-j", "2"]], ids=["in turn", "fast"])
def test_a_gpu_on_which_the_cases_fail_is_retired(project, own):
    suite = "@pytest.mark.parametrize('n', range(10))\ndef test(n): assert os.environ['ROCR_VISIBLE_DEVICES'] != '0'"
    write_suite(project, a=suite, b=suite, c=suite)
    result = on_gpus(project, own=["--gpus-per-test", "1", *own], sim="mi300x:2")
    red = [case["id"] for case in result.cases.values() if case["status"] != "passed"]
    assert (result.code, red, len(result.cases)) == (1, ["device::0000:05:00.0"], 31), result


def test_pdb_and_gdb_take_one_case_on_the_terminal(project):
    need("gdb")
    write_suite(project, "addopts = -n 2", a="def test_x(): answer = 6 * 7; assert 0\n" + passing("y"))
    assert "takes one case" in on_host(project, "--trace").stderr
    keyboard = Keyboard(project, "--gpus-per-test", "0", "pytest", "--pdb", "test_a.py::test_x")
    keyboard.answer("(Pdb) ", "p answer + 1\n")
    keyboard.answer("43")
    keyboard.answer("(Pdb) ", "continue\n")
    assert keyboard.finish().code == 77
    keyboard = Keyboard(project, "--gpus-per-test", "0", "-k", "_y", "--debugger", f"gdb {PLAIN} --args", "pytest")
    keyboard.answer("(gdb) ", "run\n")
    keyboard.answer("1 passed")
    keyboard.answer("(gdb) ", "quit\n")
    assert keyboard.finish().code == 77


def test_a_specs_rules_apply_to_marks_and_names(project):
    suite = """
        @pytest.mark.multigpu
        def test_wide(): assert "," in os.environ.get("ROCR_VISIBLE_DEVICES", ",")
        def test_narrow(): assert len(os.environ["ROCR_VISIBLE_DEVICES"]) == 1 and os.path.exists("a.yaml")
        def test_known(): assert 0
        def test_left_out(): assert 0
        def test_variable(): assert os.environ["OWN"]
    """
    write_suite(project, "markers = multigpu", a=suite)
    rules = [
        {"tag": "multigpu", "gpus": "all"},
        {"match": "known", "xfail": "a bug"},
        {"match": "left", "skip": "later"},
    ]
    spec(project, cases=[*rules, {"match": "variable", "env": {"OWN": "1"}}])
    result = project.run(sim="mi300x:2")
    assert list(in_spec(result).values()) == ["passed", "passed", "xfailed", "skipped", "passed"], result
    assert result.report["cases"][0]["id"] == "a::unit[case=test_a.py::test_wide]"
    assert in_spec(project.run("--tag", "multigpu", sim="mi300x:2")) == {"wide": "passed"}


def test_list_check_and_ctest_know_a_specs_suite(project):
    write_suite(project, a=passing("x", "y"))
    spec(project, gpus=0)
    assert project.hitrun("check", "specs").code == 0
    listed = project.hitrun("list", "specs", "--cases").stdout.split()
    assert (listed, runs(project)) == ([f"a::unit[case=test_a.py::test_{name}]" for name in "xy"], [])
    configure(project, simulated=False)
    code, verdicts = ctest(project)
    assert (code, set(verdicts.values()), sorted(name for name, _, _ in runs(project))) == (0, {"Passed"}, ["x", "y"])


def test_without_batches_each_case_has_a_process(project):
    suite = """
        def test_x(): pass
        def test_y(): assert 0
        def test_z(): os._exit(0)
        @pytest.mark.xfail
        def test_w(): assert 0
    """
    write_suite(project, a=suite)
    spec(project, gpus=0, batch=False)
    result = project.hitrun("specs")
    assert in_spec(result) == {"x": "passed", "y": "failed", "z": "failed", "w": "xfailed"}, result
    assert len(by_process(project)) == 4


def test_a_case_must_pass_on_every_rank(project):
    need("mpirun")
    rank = "os.environ.get('OMPI_COMM_WORLD_RANK', os.environ.get('PMI_RANK'))"
    write_suite(project, a=f"def test_x(tmp_path): (tmp_path / 'a').mkdir()\ndef test_y(): assert {rank} == '0'")
    spec(project, gpus=0, ranks=2)
    result = project.hitrun("specs")
    assert (in_spec(result), len(by_process(project))) == ({"x": "passed", "y": "failed"}, 4), result


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("cd .. && pytest; exit $?", 0, "1 passed"),
        ("pytest ..; pytest ..", 1, "starts pytest more than once"),
        ("pytest ..; exit 3", 1, "exit code 3"),
        ("true", 1, "before it had collected"),
        ("pytest .. --junitxml=r.xml", 1, "honour pytest's --junitxml"),
    ],
)
def test_a_script_may_start_pytest_once(project, script, code, words):
    write_suite(project, a=passing("x"))
    spec(project, gpus=0, run=["sh", "-c", script])
    result = project.hitrun("specs")
    assert (result.code, words in result.stdout) == (code, True), result
