"""Under `--batch`, a CTest test that runs a whole program is split into the program's cases."""

import json
import shlex

import pytest

from ctest_folders import add_test, run_on_gpus, run_on_host, script, write_folder
from framework_programs import CATCH2S
from framework_programs import built as built_framework
from hitrun.store import timings
from scripted_cases import built

pytestmark = pytest.mark.xdist_group("frameworks")


def unit(project, cases, text="true", *arguments, before=(), **properties):
    """Its cases are `S.NAME`, and each runs the script with NAME in `$CASE`."""
    variables = [f"CASES={cases}", f"SCRIPT={text}"]
    return add_test("unit", *before, built(project.shared_builds), *arguments, ENVIRONMENT=variables, **properties)


def split(**statuses):
    return {f"unit[case=S.{name}]": status for name, status in statuses.items()}


def lines(project, name="trace"):
    return (project.path / "b" / name).read_text().splitlines()


def report(project):
    return json.loads(next(project.path.rglob("results.json")).read_text())


def notes(project):
    return "\n".join(report(project)["run"]["notes"])


def test_cases_share_a_process_and_keep_the_filter(project):
    write_folder(project, unit(project, "a b c", "echo $PPID >> trace", "--gtest_filter=-S.b", LABELS="gpu"))
    assert run_on_host(project, "--batch", "-j1", "--tag", "gpu").statuses == split(a="passed", c="passed")
    first, second = lines(project)
    assert first == second
    assert run_on_host(project).statuses == {"unit": "passed"}


def test_a_crash_loses_no_other_case_and_has_a_rerun_line(project):
    write_folder(project, unit(project, "a b c", "test $CASE != b || kill -9 $PPID"))
    result = run_on_host(project, "--batch")
    assert result.statuses == split(a="passed", b="failed", c="passed")
    assert result.cases["unit[case=S.b]"]["command"][1:] == ["--gtest_filter=S.b"]
    words = shlex.split(result.cases["unit[case=S.b]"]["rerun"])
    assert project.hitrun(*words[words.index("hitrun") + 1 :]).statuses == split(b="failed")


def test_an_id_that_the_program_lacks_is_refused_after_the_clean_up_and_is_not_remembered(project):
    write_folder(
        project,
        script("up", "true", FIXTURES_SETUP="f"),
        unit(project, "a b", FIXTURES_REQUIRED="f"),
        script("down", "echo down >> trace", FIXTURES_CLEANUP="f"),
    )
    result = run_on_host(project, "--only", "ctest::unit[case=S.z]", "--only", "ctest::unit[case=S.a]")
    assert (result.code, "no case with the id 'ctest::unit[case=S.z]'" in result.stderr) == (2, True), result
    assert lines(project) == ["down"]
    assert "no case failed" in run_on_host(project, "--last-failed").stdout


def as_if_slow(project, names):
    """The options that tell of an earlier run in which each of these cases took a minute."""
    timings.write(str(project.path / "slow.json"), {f"ctest::unit[case=S.{name}]": 60.0 for name in names.split()}, {})
    return "--timings", "slow.json"


def test_a_case_that_needs_an_earlier_one_is_not_red(project):
    text = "test $CASE != a || touch made.$PPID && test $CASE = a -o -e made.$PPID"
    write_folder(project, unit(project, "a b", text))
    result = run_on_host(project, "--batch", "-j2", "--fail-fast", *as_if_slow(project, "a b"))
    assert result.statuses == split(a="passed", b="flaky")


def test_a_program_that_fails_only_whole_is_red_in_every_run(project):
    write_folder(project, unit(project, "a b", "test ! -e made.$PPID && touch made.$PPID"))
    for options in ((), (), as_if_slow(project, "a b")):
        assert run_on_host(project, "--batch", "-j4", *options).statuses["unit"] == "failed"


def test_a_new_case_that_was_tried_alone_still_runs_with_the_others(project):
    write_folder(project, unit(project, "a b", "test ! -e made.$PPID && touch made.$PPID"))
    assert run_on_host(project, "--only", "ctest::unit[case=S.a]").code == 0
    assert run_on_host(project, "--batch", "-j4", *as_if_slow(project, "b")).statuses["unit"] == "failed"
    assert "keeps its cases in one process" in notes(project)


@pytest.mark.parametrize(("known", "processes"), [("", 1), ("a b c", 1), ("a b c d", 2)])
def test_cases_are_spread_only_once_all_have_run(project, known, processes):
    write_folder(project, unit(project, "a b c d", "echo $PPID >> trace"))
    assert run_on_host(project, "--batch", "-j2", *as_if_slow(project, known)).code == 0
    assert min(2, len(set(lines(project)))) == processes


def test_the_order_and_the_fixtures_hold(project):
    write_folder(
        project,
        script("up", "echo up >> trace", FIXTURES_SETUP="f"),
        unit(project, "a b", "echo $CASE >> trace && test $CASE = a", FIXTURES_REQUIRED="f"),
        script("down", "echo down >> trace", FIXTURES_CLEANUP="f"),
        script("last", "echo last >> trace"),
    )
    for jobs, left_out in (("-j1", ""), ("-j4", "last")):
        assert run_on_host(project, "--batch", jobs).statuses["unit[case=S.b]"] == "failed"
        expected = [each for each in ("up", "down", "last") if each != left_out]
        trace = [each for each in lines(project) if each != left_out]
        assert [trace[0], *trace[1 - len(expected) :]] == expected
        (project.path / "b/trace").unlink()


def test_cases_spread_over_gpus_with_their_resource_groups(project):
    text = "echo $ROCR_VISIBLE_DEVICES $CTEST_RESOURCE_GROUP_COUNT >> trace"
    write_folder(project, unit(project, "a b c d e f", text, RESOURCE_GROUPS="gpus:1"))
    result = run_on_gpus(project, "--batch", "--gpus-per-test", "1", *as_if_slow(project, "a b c d e f"))
    assert list(result.statuses.values()) == ["passed"] * 6
    assert len(set(lines(project))) > 1
    assert all(line.endswith(" 1") for line in lines(project))


@pytest.mark.parametrize(
    ("arguments", "properties", "options", "why"),
    [
        ((), {"PASS_REGULAR_EXPRESSION": "OK"}, (), "a pattern"),
        ((), {"FAIL_REGULAR_EXPRESSION": "DISABLED"}, (), "only the whole program prints"),
        (("--gtest_list_tests",), {}, (), "it has --gtest_list_tests"),
        (("--gtest_repeat=2",), {}, (), "cannot share a process"),
        ((), {}, ("--fail-on-skip",), "--fail-on-skip"),
    ],
)
def test_the_run_says_why_a_program_stays_whole(project, arguments, properties, options, why):
    write_folder(project, unit(project, "a b", "true", *arguments, **properties))
    assert run_on_host(project, "--batch", *options).statuses == {"unit": "passed"}
    assert why in notes(project)


def with_rule(project, rule, *words):
    project.write("a.yaml", f"tests: [{{name: p, ctest: b, gpus: 0, cases: [{rule}]}}]".encode())
    return project.hitrun("a.yaml", "--batch", "-j1", *words).statuses


def test_only_a_rule_splits_a_program_behind_a_script(project):
    write_folder(project, unit(project, "a b", before=["sh", "-c", 'echo started >> trace; "$@"', "-"]))
    assert list(run_on_host(project, "--batch").statuses) == ["unit"]
    assert lines(project) == ["started"]
    assert "`framework`" in notes(project)
    assert list(with_rule(project, "{match: unit, framework: gtest}")) == [f"p[case=unit][case=S.{n}]" for n in "ab"]
    assert list(with_rule(project, "{match: unit, framework: gtest, batch: false}")) == ["p[case=unit]"]


def test_a_program_that_ignores_filters_runs_whole(project):
    write_folder(project, unit(project, "a b c", before=["sh", "-c", '"$@" "--gtest_filter=-S.b"', "-"]))
    assert with_rule(project, "{framework: gtest}") == {f"p[case=unit][case=S.{n}]": "passed" for n in "ac"}
    text = 'case "$*" in *list*) exec "$@" --gtest_filter=-S.a;; *) exec "$@" "--gtest_filter=*";; esac'
    write_folder(project, unit(project, "a b c", before=["sh", "-c", text, "-"]))
    assert with_rule(project, "{framework: gtest}") == {"p[case=unit]": "passed"}
    assert "is not split into cases" in notes(project)


def test_last_failed_follows_a_test_whole_and_split(project):
    write_folder(project, unit(project, "a b", "test $CASE = a -o -e mended"), script("other", "true"))
    mended = project.path / "b/mended"
    run_on_host(project)
    assert run_on_host(project, "--batch", "--last-failed").statuses == split(a="passed", b="failed")
    mended.touch()
    passes = {**split(a="passed", b="passed"), "unit": "passed"}
    assert run_on_host(project, "--batch", "--last-failed").statuses == passes
    mended.unlink()
    run_on_host(project, "--batch")
    assert run_on_host(project, "--last-failed").statuses == split(b="failed")
    mended.touch()
    run_on_host(project)
    assert run_on_host(project, "--last-failed").statuses == {"unit": "passed", "other": "passed"}


def test_the_history_follows_a_test_whole_and_split(project):
    write_folder(project, unit(project, "a b", "test $CASE = a -o ! -e broken"))
    broken = project.path / "b/broken"

    def changes(*words):
        cases = run_on_host(project, "--history", "h.db", *words).cases
        assert not report(project)["run"]["vanished"]
        return {name: case["change"] for name, case in cases.items() if case.get("change")}

    broken.touch()
    assert changes("--batch") == split(b="new_failure")
    assert changes() == {"unit": "known_failure"}
    broken.unlink()
    assert changes() == {"unit": "fixed"}
    broken.touch()
    assert changes("--batch") == split(b="new_failure")


def test_the_history_command_sees_the_runs_in_which_a_test_was_whole_or_split(project):
    write_folder(project, unit(project, "a b", "test $CASE = a -o ! -e broken"))

    def found(*words):
        run_on_host(project, "--history", "h.db", *words)
        [kind] = json.loads(project.hitrun("history", "h.db", "--json").stdout)["machines"]
        return kind

    found()
    broken = project.write("b/broken", "")
    first = found("--batch")
    assert first["failing"][0]["last_good_run"] == first["runs"][0]
    [whole] = found()["failing"]
    assert (whole["id"], whole["first_bad_run"], whole["bad_runs"]) == ("ctest::unit", first["runs"][1], 2)
    broken.unlink()
    assert found()["flaky"] == []


def test_a_disabled_case_is_not_newly_skipped_when_its_program_is_first_split(project):
    write_folder(project, unit(project, "a b DISABLED_c"))
    run_on_host(project, "--history", "h.db")
    case = run_on_host(project, "--history", "h.db", "--batch").cases["unit[case=S.DISABLED_c]"]
    assert (case["status"], case.get("change")) == ("skipped", None)


def test_one_shard_has_all_the_cases_of_a_test(project):
    write_folder(project, unit(project, "a b"), script("other", "true"))
    shards = [run_on_host(project, "--batch", "--shard", f"{index}/2").statuses for index in (1, 2)]
    assert sorted(shards, key=len) == [{"other": "passed"}, split(a="passed", b="passed")]


@pytest.mark.parametrize("kind", CATCH2S)
def test_catch2_is_known_by_its_file(project, shared_builds, kind):
    write_folder(project, add_test("unit", built_framework(kind, shared_builds), "[memory]"))
    assert run_on_host(project, "--batch").statuses == {"unit[case=prints]": "passed", "unit[case=fails]": "failed"}


def test_a_rule_names_a_framework_only_in_a_ctest_folder(project):
    project.write("a.yaml", b"tests: [{name: p, run: sh, framework: gtest, cases: [{framework: catch2}]}]")
    assert "only for the tests of a CTest folder" in project.hitrun("a.yaml").stderr
