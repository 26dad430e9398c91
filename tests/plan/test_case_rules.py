"""The rules under `cases`, and the files that `listed_in` names."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmake_tools import configure, ctest, merged
from harness import need, shell
from hitrun.spec import name_lists
from scripted_cases import by_case, scripted

IDLE = "this rule matches no case"


def test_each_key_of_a_rule_reaches_its_cases_and_no_others(project):
    script = f"""
        echo "A=$A B=$B"
        case $CASE in
          slow) sleep 30;;
          known|plain_failure) false;;
          flaky) test -e {project.path}/tried || ! touch {project.path}/tried;;
          locked*) mkdir {project.path}/held && sleep 0.1 && rmdir {project.path}/held;;
        esac"""
    rules = {
        "wide": {"gpus": "all"},
        "none": {"gpus": 0},
        "greedy": {"gpus": 5},
        "slow": {"timeout": 0.3},
        "known": {"xfail": "a bug"},
        "mended": {"xfail": "a bug"},
        "flaky": {"retries": 1},
        "locked": {"lock": "l"},
        "variable": {"env": {"B": None}},
        "wrapped": {"wrap": "env A=wrapped"},
        "tagged": {"tags": "more"},
        "off": {"skip": "not today"},
        "unfit": {"requires": {"arch": "gfx90a"}},
        "foreign": {"requires": {"platform": "nvidia"}},
        "batched": {"batch": False},
    }
    cases = [{"match": rf"\.{name}", **keys} for name, keys in rules.items()]
    names = " ".join([*rules, "locked_too", "plain", "plain_failure"])
    project.spec(scripted(project, names, script, env={"A": "a", "B": "b"}, tags="own", cases=cases))
    result = project.run("-j", "4")
    assert {name: status for name, status in by_case(result).items() if status != "passed"} == {
        **dict.fromkeys(["greedy", "off", "unfit", "foreign"], "skipped"),
        **dict.fromkeys(["slow", "mended", "plain_failure"], "failed"),
        "known": "xfailed",
        "flaky": "flaky",
    }, result
    held, said, tags = (by_case(result, key) for key in ("held", "message", "tags"))
    assert (held["wide"], held["none"], len(held["plain"])) == ([0, 1, 2, 3], None, 1)
    assert (said["off"], said["foreign"], said["slow"]) == ("not today", "needs nvidia", "timed out after 0.3 s")
    printed = {name: re.search("A=.*", by_case(result, "stdout")[name])[0] for name in ("plain", "variable", "wrapped")}
    assert printed == {"plain": "A=a B=b", "variable": "A=a B=", "wrapped": "A=wrapped B=b"}
    assert (tags["tagged"], tags["plain"]) == (["own", "more"], ["own"])
    assert by_case(project.run("--tag", "more")) == {"tagged": "passed"}
    assert IDLE not in result.text


def test_rules_apply_in_order_after_those_of_the_defaults(project):
    project.write("specs/hitrun.yaml", "defaults: {cases: [{match: '[abc]$', skip: suite}]}")
    rules = [
        {"match": "b$", "skip": False, "tags": "late"},
        {"match": "c$", "skip": None},
        {"tag": "late", "gpus": 2},
        {"match": "d$", "wrap": None},
    ]
    test = scripted(project, "a b c d e f", 'test -z "$WRAPPED"', wrap="env WRAPPED=1", cases=rules)
    project.spec(test, shell("no program", "true"), defaults={"cases": [{"match": "[ae]$", "skip": "file"}]})
    result = project.run()
    assert "".join(status[0] for status in by_case(result).values()) == "sffpsf"
    assert (by_case(result, "message")["a"], len(by_case(result, "held")["b"])) == ("file", 2)


def test_a_rule_takes_the_cases_that_meet_all_its_selectors(project):
    project.write("specs/bad.txt", "S.a*\n")
    rules = [
        {"listed_in": "bad.txt", "match": "1", "arch": "gfx94*", "skip": "here"},
        {"listed_in": "bad.txt", "arch": ["gfx90a", "sm_90"], "skip": "elsewhere"},
        {"match": {"nvidia": "b1"}, "skip": "on nvidia"},
    ]
    project.spec(scripted(project, "a1 a2 b1", cases=rules))
    result = project.run()
    assert (by_case(result, "message"), IDLE in result.text) == ({"a1": "here", "a2": None, "b1": None}, False)


def test_a_rule_adds_to_what_the_test_requires(project):
    project.write("two.yaml", "model: mi300x\ncount: 2\ndevices: {1: {attributes: {WarpSize: 32}}}")
    rules = [{"requires": {"devices": 2}}]
    project.spec(scripted(project, "a", requires={"attributes": {"WarpSize": 32}}, cases=rules))
    result = project.run(sim="two.yaml")
    assert by_case(result, "held") == {"a": [1]}, result


def test_a_rule_may_have_expressions(project):
    rules = [
        {"match": "{{ off }}$", "skip": "{{ 'too few' if device_count < 8 }}"},
        {"match": "c$", "skip": "{{ 'too few' if device_count < 2 }}", "env": {"COMPILER": "{{ cxx }}"}},
    ]
    project.spec(scripted(project, "a c", 'test -x "$COMPILER"', matrix={"off": ["a"]}, cases=rules))
    result = project.run()
    assert by_case(result, test="t[off=a]") == {"a": "skipped", "c": "passed"}, result


def test_a_rule_cannot_change_what_a_case_under_each_holds(project):
    project.spec(scripted(project, "a b", each="device", cases=[{"match": "a$", "gpus": "all"}]))
    result = project.run(sim="mi300x:1")
    assert by_case(result, test="t[device=0]") == {"a": "error", "b": "passed"}
    assert "a rule cannot set `gpus`" in result.stdout


def test_a_case_waits_for_the_build_that_its_rule_names(project):
    build = {"tool": {"command": "sleep 0.5; cp /usr/bin/env rule-tool", "outputs": "rule-tool"}}
    project.spec(scripted(project, "a", cases=[{"wrap": "{{ build_dir }}/rule-tool"}]), build=build)
    assert by_case(project.run()) == {"a": "passed"}


def test_rules_come_after_ctests_properties(project):
    need("ctest")
    project.write(
        "b/CTestTestfile.cmake",
        """
        add_test(one printenv A)
        add_test(two printenv A)
        set_tests_properties(one two PROPERTIES ENVIRONMENT A=ctest ENVIRONMENT_MODIFICATION A=string_append:!)
        set_tests_properties(two PROPERTIES LABELS small)
        """,
    )
    project.spec({"name": "t", "ctest": "../b", "cases": [{"tag": "small", "gpus": 1, "env": {"A": "rule"}}]})
    cases = project.run().cases.values()
    assert [(case["stdout"], len(case["held"])) for case in cases] == [("ctest!\n", 4), ("rule\n", 1)]


def test_a_rule_gets_its_devices_from_ctests_resource_file(project):
    gpus = [{"id": str(n)} for n in range(4)]
    file = project.write("gpus.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}))
    project.spec(
        scripted(project, "a b", gpus=0, cases=[{"match": "a$", "gpus": "all"}]),
        scripted(project, "a", name="skipped", skip="for now"),
    )
    configure(project)
    assert ctest(project, "--resource-spec-file", file) == (0, {"a::t": "Passed", "a::skipped": "Skipped"})
    assert [case.get("held") for case in merged(project)] == [[0, 1, 2, 3], None, None]


def test_a_rule_that_matches_nothing_is_one_warning(project):
    rules = [{"match": "typo", "skip": "x"}, {"match": "b$", "skip": "x"}]
    project.spec(
        scripted(project, "a", matrix={"n": [1, 2]}), scripted(project, "b", name="u"), defaults={"cases": rules}
    )
    result = project.run()
    assert (result.code, result.text.count(IDLE)) == (0, 1), result
    assert re.fullmatch(rf"specs/a.yaml:4:\d+: warning: {IDLE}", *result.report["run"]["notes"])
    assert project.run("-k", "S.a").text.count(IDLE) == 1
    assert IDLE not in project.run("--only", "a::t[n=1]").text


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("{match: a}", "this rule sets nothing"),
        ("{match: null, skip: x}", "'match' selects nothing"),
        ("{tag: [], skip: x}", "'tag' selects nothing"),
        ("{match: '(', skip: x}", "regular expression"),
        ("{mach: a, skip: x}", "did you mean 'match'"),
        ("{arch: mi300, skip: x}", "cannot be an architecture"),
        ("{lock: null}", "cannot unset 'lock'"),
        ("{batch: perhaps}", "true or false"),
        ("just text", "a mapping"),
        ("{listed_in: absent, skip: x}", "cannot read specs/absent"),
        ("{listed_in: ., skip: x}", "cannot read specs"),
        *((f"{{listed_in: {name}, skip: x}}", "is not UTF-8") for name in ("wide", "latin")),
        *((f"{{listed_in: {name}, skip: x}}", "list `DisabledTests`") for name in ("cut", "array", "source", "other")),
    ],
)
def test_a_faulty_rule_is_named_with_its_place(project, rule, said):
    files = {
        "wide": "S.a".encode("utf-16"),
        "latin": "S.é".encode("latin-1"),
        "cut": '{"DisabledTests": ["S.a",',
        "array": '["S.a"]',
        "source": '#define COMMON\n{\n  "DisabledTests": ["S.a"]\n}',
        "other": '{"disabled": ["S.a"]}',
    }
    for name, content in files.items():
        project.write(f"specs/{name}", content)
    project.write("specs/a.yaml", f"tests:\n- name: t\n  run: unit\n  framework: gtest\n  cases:\n  - {rule}\n")
    result = project.hitrun("check", "specs")
    assert (result.code, said in result.stderr, "specs/a.yaml:6:" in result.stderr) == (2, True, True), result


def test_only_a_test_with_cases_takes_rules(project):
    project.spec(shell("t", "true", cases=[{"skip": "x"}]))
    assert "'cases' is for a test with `framework` or `ctest`" in project.hitrun("check", "specs").stderr


def test_a_list_counts_however_it_was_saved(project):
    plain = "# known\n\n  S.a  \nS.b*  # all of them\nS.e\u0301\n"
    amd = json.dumps({"Info": ["S.c"], "DisabledTests": ["=== [hangs] (", "S.a", "S.b*", "S.é"]}, indent=1)
    for name, text in {"plain": plain, "amd": amd}.items():
        project.write(f"specs/{name}-lf", text.encode())
        project.write(f"specs/{name}-crlf", text.replace("\n", "\r\n").encode("utf-8-sig"))
    files = ["plain-lf", "plain-crlf", "amd-lf", "amd-crlf"]
    rules = [{"listed_in": "{{ file }}", "skip": "listed"}]
    project.spec(scripted(project, "a aa b1 é c", matrix={"file": files}, cases=rules))
    result = project.run()
    for file in files:
        ran = [name for name, status in by_case(result, test=f"t[file={file}]").items() if status == "passed"]
        assert ran == ["aa", "c"], file


NAMES = st.text("ab*?[]!.\\-( é\u2028", min_size=1, max_size=5).filter(lambda name: name == name.strip())


@given(st.lists(NAMES, max_size=5), st.lists(NAMES, max_size=5), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_list_has_the_names_that_its_entries_spell(entries, others, newline):
    patterns = [".*".join(map(re.escape, entry.split("*"))) for entry in entries]
    names = [*others, *entries, *(entry.replace("*", other) for entry in entries for other in ["", *others])]
    expected = [any(re.fullmatch(pattern, name) for pattern in patterns) for name in names]
    for text in (newline.join(["# a", *entries, ""]), json.dumps({"DisabledTests": entries})):
        listed = name_lists.parse(text)
        assert [name in listed for name in names] == expected
