"""`hitrun ctest ARGS`, held to what `ctest ARGS` does."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest

from ctest_folders import add_test, script, use_ctest, write_folder
from hitrun.cli import parsers
from scripted_cases import built

each_version = pytest.mark.parametrize("version", ["system", "3.28", "current"])
SHOWN = [
    "A",
    "B",
    "C",
    "D",
    "E",
    "OWN",
    "CALLER",
    "CMAKE_CONFIG_TYPE",
    "CTEST_RESOURCE_GROUP_COUNT",
    "CTEST_RESOURCE_GROUP_0_CORES",
]
PRESETS = {
    "version": 6,
    "include": ["more/base.json"],
    "configurePresets": [
        {"name": "b", "inherits": "any", "environment": {"A": "configure", "B": "configure", "C": "${presetName}"}}
    ],
    "testPresets": [
        {
            "name": "ci",
            "inherits": ["first", "second"],
            "environment": {"A": "own", "CALLER": None, "OWN": "preset", "D": "$env{A}+$penv{A}+${dollar}{x}"},
            "filter": {"exclude": {"name": "^slow$"}},
        },
        {"name": "alone", "inherits": "second", "inheritConfigureEnvironment": False},
        {
            "name": "some",
            "configurePreset": "b",
            "filter": {
                "include": {"name": "user", "useUnion": True, "index": {"start": 1, "end": 1, "specificTests": [8]}},
                "exclude": {"fixtures": {"cleanup": "db"}},
            },
            "execution": {"repeat": {"mode": "until-fail", "count": 2}, "resourceSpecFile": "${sourceDir}/pool.json"},
        },
        {"name": "heir", "inherits": "some", "filter": {"include": {"name": "unit"}}},
        {"name": "off", "configurePreset": "b", "condition": False},
        {"name": "random", "configurePreset": "b", "execution": {"scheduleRandom": True}},
        {"name": "files", "configurePreset": "b", "output": {"outputLogFile": "l.log", "outputJUnitFile": "j.xml"}},
    ],
}
BASE = {
    "version": 6,
    "configurePresets": [{"name": "any", "hidden": True, "binaryDir": "${presetName}", "generator": "Unix Makefiles"}],
    "testPresets": [
        {"name": "first", "hidden": True, "environment": {"B": "first", "E": "${fileDir} ${generator}"}},
        {
            "name": "second",
            "hidden": True,
            "configurePreset": "b",
            "configuration": "Debug",
            "environment": {"B": "second", "CALLER": "second"},
            "filter": {"include": {"label": "gpu"}, "exclude": {"label": "big"}},
        },
    ],
}
POOL = '{"version": {"major": 1, "minor": 0}, "local": [{"cores": [{"id": "6"}]}]}'


def front(project, line, *own, **how):
    return project.hitrun("--gpus-per-test", "0", *own, "ctest", *shlex.split(line), **how)


def write_project(project):
    def noting(name, ending="true", **properties):
        values = " ".join(f'"${{{each}-unset}}"' for each in SHOWN)
        return script(name, f'echo {name} "$PWD" {values} >> {project.path}/seen; {ending}', **properties)

    write_folder(
        project,
        noting("unit.a", LABELS=["gpu", "tier1"], ENVIRONMENT="OWN=test"),
        noting("unit.b", "false", LABELS=["gpu", "big"]),
        noting("user", LABELS="gpu", FIXTURES_REQUIRED="db"),
        noting("up", FIXTURES_SETUP="db"),
        noting("down", FIXTURES_CLEANUP="db"),
        noting("slow", "sleep 1.5", LABELS="gpu", TIMEOUT="60"),
        noting("costly", COST="9", LABELS="tier1"),
        noting("off", DISABLED="1"),
    )
    project.write("CMakePresets.json", json.dumps(PRESETS))
    project.write("more/base.json", json.dumps(BASE))
    project.write("pool.json", POOL)


def taken(path):
    text = path.read_text()
    path.unlink()
    return text.splitlines()


@each_version
@pytest.mark.parametrize(
    "line",
    [
        "--test-dir b --timeout 1 -LE big",
        "--test-dir b -R ^u[ns] -E b$ -FS db -C Release",
        "--test-dir b -L gpu -L tier",
        "--test-dir b -I 1,,3 --resource-spec-file ../pool.json",
        "--test-dir b -R unit --repeat until-pass:3",
        "--preset ci",
        "--preset=ci -L tier1 -E user",
        "--preset alone -E slow",
        "--preset some",
        "--preset heir",
    ],
)
def test_the_tests_their_order_variables_and_verdicts_are_ctests(project, version, line):
    use_ctest(project, version)
    write_project(project)
    env = {"A": "caller", "CALLER": "caller"}
    ours = front(project, line, env=env)
    our_order = taken(project.path / "seen")
    theirs = project.tool("ctest", *shlex.split(line), "--output-junit", project.path / "ctest.xml", env=env)
    their_order = taken(project.path / "seen")
    if "some" in line or "heir" in line:  # hitrun does not repeat a set-up test.
        our_order, their_order = (
            [each for each in order if not each.startswith("up ")] for order in (our_order, their_order)
        )
    assert our_order == their_order
    words = {"run": "passed", "fail": "failed", "disabled": "skipped"}
    cases = ElementTree.parse(project.path / "ctest.xml").iter("testcase")
    verdicts = {re.sub(r"\[repeat=\d]", "", name): status for name, status in ours.statuses.items()}
    assert verdicts == {case.get("name"): words[case.get("status")] for case in cases}
    assert bool(ours.code) == bool(theirs.returncode)


@pytest.mark.parametrize(
    ("line", "before", "after"),
    [
        ("ctest", [], []),
        ("--fast -j 2 --out=o ctest -j 3", ["--fast", "-j", "2", "--out=o"], ["-j", "3"]),
        ("-k ctest ctest -R ctest", ["-k", "ctest"], ["-R", "ctest"]),
        *((line, line.split(), None) for line in ("--out ctest specs", "run ctest", "a ctest", "ctest --step merge")),
    ],
)
def test_the_word_ctest_counts_only_where_a_command_would(line, before, after):
    assert parsers.split_at_tool(line.split()) == (before, [] if after is None else ["ctest", *after])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-T Test", "cannot honour -T "),
        ("--repeat after-timeout:2", "not 'after-timeout:2'"),
        ("--repeat 3", "takes until-fail:N or until-pass:N, not '3'"),
        ("--fast", "give it before the word"),
        ("--preset random", "--schedule-random as an option of CTest, which the preset"),
        ("--preset off", "'off' does not exist, or is hidden or disabled"),
        ("b", "write --test-dir b"),
        ("--rerun-faild", "did you mean '--rerun-failed'"),
        ("-j x", "ctest -j: expected"),
        ("-R", "-R needs a value"),
        ("-R nothing", "give --only 'ctest::TEST[case=NAME]'"),
    ],
)
def test_a_refusal_names_the_option_runs_nothing_and_leaves_no_old_report(project, line, said):
    write_project(project)
    project.tool("ctest", "--test-dir", "b", "-R", "costly", "--output-junit", "old.xml")
    taken(project.path / "seen")
    result = front(project, f"--test-dir b --output-junit old.xml {line}")
    assert result.code == 2
    assert said in result.stderr
    assert not (project.path / "seen").exists()
    assert not (project.path / "b/old.xml").exists()


def test_no_tests_ignore_excuses_only_ctests_own_selection(project):
    write_project(project)
    write_folder(project, name="empty")
    assert front(project, "--test-dir b -R nothing --no-tests=ignore").code == 0
    assert front(project, "--test-dir empty", env={"CTEST_NO_TESTS_ACTION": "ignore"}).code == 0
    assert front(project, "--test-dir empty").code == 1
    assert front(project, "--test-dir b --no-tests=ignore", "-k", "nothing").code == 2


def test_a_run_writes_the_presets_files_and_a_listing_does_not(project):
    write_project(project)
    project.tool("ctest", "--preset", "files", "-R", "costly")
    log, junit = project.path / "l.log", project.path / "b/j.xml"
    before = log.read_text(), junit.read_text()
    assert front(project, "--preset files -N -R user").stdout.split() == ["ctest::user", "ctest::up", "ctest::down"]
    assert (log.read_text(), junit.read_text()) == before
    assert front(project, "--preset files -R unit.a").code == 0
    assert "ctest::unit.a" in log.read_text()
    assert [case.get("name") for case in ElementTree.parse(junit).iter("testcase")] == ["unit.a"]


def test_the_rerun_line_keeps_the_presets_variables_and_the_default_timeout(project):
    write_project(project)
    write_folder(project, script("t", 'test "$A" != own || sleep 60', LABELS="gpu"))
    line = front(project, "--preset ci --timeout 0.3").cases["t"]["rerun"]
    assert "timed out" in project.hitrun(*shlex.split(line)[1:]).stdout


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-R a ctest", "go after the word"),
        ("--fsat ctest", "mean '--fast'"),
        ("ctets -j2", "mean 'ctest'"),
        ("-j2 ctest --test-dir b -j3", "-j/--jobs before the word `ctest` conflicts"),
        ("--gpus-per-test 0 -k S.a ctest --test-dir b", "give --only"),
    ],
)
def test_a_slip_before_the_word_gets_a_hint(project, line, said):
    write_folder(project, add_test("t", "true"))
    result = project.hitrun(*line.split())
    assert (result.code, said in result.stderr) == (2, True), result


def test_only_the_same_preset_clears_a_failure(project):
    write_project(project)
    write_folder(project, script("t", 'test "$A" != own', LABELS="gpu"))
    assert front(project, "--preset ci").code == 1
    assert front(project, "--test-dir b").code == 0
    assert front(project, "--test-dir b --rerun-failed").statuses == {"t": "failed"}


@each_version
def test_rerun_failed_follows_the_latest_failure_of_either_tool(project, version):
    use_ctest(project, version)
    write_folder(project, add_test("good", "true"), add_test("ours", "false"), add_test("theirs", "false"))
    front(project, "--test-dir b -R ours")
    project.tool("ctest", "--test-dir", "b", "-R", "theirs")
    assert front(project, "--test-dir b -R good").code == 0
    assert front(project, "--test-dir b --rerun-failed -R good").statuses == {"theirs": "failed"}
    assert front(project, "--test-dir b --rerun-failed").statuses == {"ours": "failed", "theirs": "failed"}


def test_shards_of_two_presets_do_not_merge_into_one_run(project):
    write_project(project)
    write_folder(project, *(add_test(name, "true", LABELS="gpu") for name in "ab"))
    twins = [{"name": name, "configurePreset": "b"} for name in ("one", "two")]
    project.write("CMakePresets.json", json.dumps(PRESETS | {"testPresets": twins}))
    for name, shard in (("one", "1/2"), ("two", "2/2")):
        assert front(project, f"--preset {name}", "--shard", shard, "--out", name).code == 0
    assert project.hitrun("merge", "one", "two").code != 0


def test_a_filter_neither_clears_nor_renames_a_failure(project):
    write_folder(project, add_test("same", "false"), "subdirs(sub)")
    write_folder(project, add_test("same", "true"), name="b/sub")
    assert front(project, "--test-dir b").code == 1
    assert front(project, "--test-dir b -I 2,2").statuses == {"same #2": "passed"}
    assert front(project, "--test-dir b -I 2,2", "--last-failed").code != 0
    assert front(project, "--test-dir b -I 2,2 --rerun-failed").statuses == {"same": "failed"}


def test_shards_divide_what_ctest_chose_and_merge_only_with_the_same_choice(project):
    write_project(project)
    for name, shard, line in (("s1", "1/2", "-L tier1"), ("s2", "2/2", "-L tier1"), ("other", "2/2", "-R unit.a|cos")):
        assert front(project, f"--test-dir b {line}", "--shard", shard, "--out", name).code == 0
    assert project.hitrun("merge", "s1", "s2").statuses == {"unit.a": "passed", "costly": "passed"}
    assert project.hitrun("merge", "s1", "other").code != 0


def test_with_j_tests_see_every_gpu_and_yet_run_together(project):
    meet = 'touch $0; echo "$CUDA_VISIBLE_DEVICES" > mask; until [ -e a -a -e b -a -e c -a -e d ]; do sleep 0.02; done'
    folder = write_folder(project, *(add_test(name, "sh", "-c", meet, name, TIMEOUT="20") for name in "abcd"))
    result = project.hitrun(*project.on_simulator("h200:2"), "ctest", "--test-dir", "b", "-j4")
    assert set(result.statuses.values()) == {"passed"}
    assert (folder / "mask").read_text().strip() in ("", "0,1")


@pytest.mark.parametrize("own", [["--fast"], ["--gpus-per-test", "1"], ["--fast", "--gpus-per-test", "1"]])
def test_without_j_tests_never_overlap(project, own):
    tests = (script(name, f"echo {name} >> order; sleep 0.1; echo {name} >> order") for name in "cab")
    folder = write_folder(project, *tests)
    assert project.hitrun(*project.on_simulator("h200:2"), *own, "ctest", "--test-dir", "b").code == 0
    assert "".join(taken(folder / "order")) == "ccaabb"


def test_under_fast_only_the_batches_of_one_program_overlap(project):
    project.env |= {"CASES": "a b c d e f g h", "SCRIPT": "echo + >> order; sleep 0.4; echo - >> order"}
    words = (built(project.shared_builds), "--gtest_also_run_disabled_tests")
    cases = [add_test(f"S.{name}", words[0], f"--gtest_filter=S.{name}", words[1]) for name in "abcdefgh"]
    folder = write_folder(project, script("first", "echo [ >> order"), *cases, script("last", "echo ] >> order"))
    assert project.hitrun(*project.on_simulator("h200:2"), "--fast", "ctest", "--test-dir", "b").code == 0
    order = "".join(taken(folder / "order"))
    assert re.fullmatch(r"\[[-+]{16}]", order)
    assert "++" in order


def test_the_folders_resource_file_gives_slots_and_ids(project):
    kinds = {"gpus": [{"id": "1", "slots": 2}], "cores": [{"id": "6"}]}
    project.write(
        "b/pool.json", f'// A comment.\n{{"version": {{"major": 1, "minor": 0,}}, "local": [{json.dumps(kinds)}]}}'
    )
    check = 'test "$CTEST_RESOURCE_GROUP_1_GPUS $CTEST_RESOURCE_GROUP_2_CORES" = "id:1,slots:1 id:6,slots:1"'
    test = script("t", check, RESOURCE_GROUPS=["2,gpus:1", "cores:1"])
    write_folder(project, 'set(CTEST_RESOURCE_SPEC_FILE "pool.json")', test)
    words = [*project.on_simulator("h200:2"), "ctest", "--test-dir", "b"]
    assert project.hitrun(*words).statuses == {"t": "passed"}
    missing = project.hitrun(*words, "--resource-spec-file", "none.json")
    assert missing.code == 1
    assert "cannot use the resource file b/none.json" in missing.stdout


def test_with_no_gpu_for_a_test_its_devices_are_no_gpus(project):
    write_folder(
        project,
        add_test("cpu", "true", RESOURCE_GROUPS="2,devices:1"),
        add_test("gpu", "true", RESOURCE_GROUPS="gpus:1"),
    )
    assert front(project, "--test-dir b").statuses == {"cpu": "passed", "gpu": "error"}


def test_a_ctest_folder_given_as_specs_gets_the_command_to_type(project):
    write_folder(project, add_test("t", "true"))
    project.write("b/CMakeFiles/CMakeConfigureLog.yaml", "events: []")
    result = project.hitrun("b/")
    assert result.code == 2
    assert "type: hitrun ctest --test-dir b/" in result.stderr
