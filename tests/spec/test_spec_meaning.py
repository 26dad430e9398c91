"""A spec does what it says, or the place where it cannot is a fault."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitrun.spec import shell
from spec_faults import faults_of


def numbered(keys_of_each):
    """A spec whose test N is on line N + 2, and a last one that passes."""
    tests = [f"  - {{name: t{number}, {keys}}}\n" for number, keys in enumerate(keys_of_each)]
    return "".join(["tests:\n", *tests, "  - {name: other, run: 'true'}\n"])


SAYS_NO = [
    *(f"KEY: {word}" for word in ("no", "Off", "False", "'false'", "0", "none", "'No'", "'null'", "' no '")),
    *(f"KEY: '{{{{ v }}}}', matrix: {{v: [{word}]}}" for word in ("false", "no", "0", "null")),
    *(f"KEY: '{{{{ \"why\" if v }}}}', matrix: {{v: [{word}]}}" for word in ("false", "off", "0")),
    "KEY: '{{ \"why\" if v != 4 }}', matrix: {v: [4]}",
    "KEY: '{{ \"why\" if v.broken }}', matrix: {v: [{broken: no}]}",
    "KEY: '{{ 1 > 2 }}'",
    "KEY: '{{ 0.0 }}'",
    "KEY: '{{ device_count > 4 }}'",
    "KEY: '{{ device_count - 4 }}'",
    'KEY: \'{{ "yes" if device_count > 4 else "no" }}\'',
    "KEY: {amd: no, nvidia: why}",
]


@pytest.mark.parametrize("key", ["skip", "xfail"])
def test_saying_no_switches_nothing_on(project, key):
    spec = numbered(f"run: 'false', {keys.replace('KEY', key)}" for keys in SAYS_NO)
    project.write("specs/a.yaml", f"defaults: {{{key}: by default}}\n{spec}")
    statuses = project.run("-k", "::t").statuses
    assert list(statuses.values()) == ["failed"] * len(SAYS_NO), statuses


def test_saying_yes_skips(project):
    said = ["yes", "no GPU is large enough", "'{{ device_count < 8 }}'", "'{{ \"why\" if not v }}', matrix: {v: [no]}"]
    project.write("specs/a.yaml", numbered(f"run: 'false', skip: {each}" for each in said))
    assert [case["message"] for case in project.run().cases.values() if case["status"] == "skipped"] == [
        "yes",
        "no GPU is large enough",
        "{{ device_count < 8 }} is true on this machine",
        "why",
    ]


def test_matrix_values_mean_in_a_condition_what_they_say(project):
    run = "echo {{ 'fast' if fast else 'slow' }} {{ n == 16 }} {{ fast == true }} {{ n }} {{ fast }}"
    project.spec({"name": "t", "run": run, "matrix": [{"fast": True, "n": "0x10"}, {"fast": False, "n": "010"}]})
    assert [case["stdout"] for case in project.run().cases.values()] == [
        "fast true true 0x10 true\n",
        "slow false false 010 false\n",
    ]


def test_a_target_whose_skip_says_no_is_built(project):
    project.write(
        "specs/a.yaml",
        """
        build:
          parked: {command: "false", skip: later}
          unfinished: {command: "true", skip: off}
          first: {command: touch same, outputs: same}
          second: {command: touch same, outputs: same, skip: 0}
          early: {command: touch early, outputs: early, skip: "{{ 'why' if cxx == 'cxx' }}"}
        """,
    )
    unfinished, early, clash = faults_of(project)
    assert "a.yaml:3:3: target 'unfinished' needs `outputs`" in unfinished
    assert "decided before the compilers are found" in early
    assert "duplicate output 'same'" in clash
    project.spec({"name": "t", "run": "p"}, build={"p": {"command": "false", "outputs": "broken", "skip": "no"}})
    assert project.run().statuses == {"t": "error"}


def test_not_with_a_list_means_neither(project):
    def printing(name, matcher):
        return {"name": name, "run": "echo A", "expect": {"stdout": matcher}}

    project.spec(
        printing("one is there", {"not": ["A", "B"]}),
        printing("nested", {"not": [["B", "A"], "C"]}),
        printing("computed", {"not": "{{ ['B', 'A'] }}"}),
        printing("mixed", {"not": ["B", {"matches": "^A"}]}),
        printing("none is there", {"not": ["B", "C"]}),
        printing("twice", {"not": {"not": ["A", "B"]}}),
        {"name": "no skip", "run": "echo A", "skip_on": {"output": {"not": ["A", "B"]}}},
    )
    result = project.run()
    assert {name: case["unmet"][0]["expected"] for name, case in result.cases.items() if case.get("unmet")} == {
        "one is there": "to contain neither 'A' nor 'B'",
        "nested": "to contain neither 'B' nor 'A' nor 'C'",
        "computed": "to contain neither 'B' nor 'A'",
        "mixed": "neither to contain 'B' nor to match /^A/",
    }
    assert [result.statuses[name] for name in ("none is there", "twice", "no skip")] == ["passed"] * 3


SHELL_SYNTAX = {
    "true && false": "'&&'",
    "true||false": "'||'",
    "echo a | grep b": "'|'",
    "true; false": "';'",
    "true &": "'&'",
    "true 2>&1": "'>&'",
    "true <input": "'<'",
    "test -n $UNSET": "'$UNSET'",
    "true ${X}": "'${'",
    "true $(false)": "'$('",
    "true `false`": "'`'",
    "true ${{ platform }}": "'$...'",
    "X=1 true": "'X=1'",
    "! true": "'!'",
    "true ~/data": "'~/data'",
    "true # why": "'#'",
    "true data/*.bin": "'data/*.bin'",
    "true {{ spec_dir }}/*": "'.../*'",
    "true {1..3}": "'{1..3}'",
    "true\nfalse\n": "a second line",
    "true \\\n  --flag": "a second line",
}


def test_shell_syntax_in_a_one_string_run_is_a_fault(project):
    project.write("specs/a.yaml", numbered(f"run: {json.dumps(run)}" for run in SHELL_SYNTAX))
    errors = faults_of(project)
    for number, named in enumerate(SHELL_SYNTAX.values()):
        place = f"specs/a.yaml:{number + 2}:{20 + len(str(number))}"
        assert errors[number].startswith(f"{place}: `run` starts one program with no shell, and has {named}; ")


def test_filters_quoted_text_and_results_are_not_shell_syntax(project):
    arguments = {
        "[tag] ~[slow] ~name Unit_* --gtest_filter=A/B.*:-*.c x=1 a#b end$\n": None,
        "'a && b' \"$HOME;\" \\| 'two\nlines'": ["a && b", "$HOME;", "|", "two\nlines"],
        "{{ '&&' }} {{ ['$X', '>'] | list }}": ["&&", "$X", ">"],
    }
    project.spec(*({"name": f"t{n}", "run": f"printf '<%s>' {text}"} for n, text in enumerate(arguments)))
    assert [case["stdout"] for case in project.run().cases.values()] == [
        "".join(f"<{word}>" for word in words or text.split()) for text, words in arguments.items()
    ]


# Each with an @ at the place of its fault.
SLIPS = {
    "env: {A: x,@y}": "'y' has no value",
    "env: {@A:1}": "'A:1' has no value; write NAME: VALUE",
    "env: {A: {@amd: , nvidia: 1}}": "'amd' has no value",
    "env: {PATH: @'/opt:$PATH'}": "no shell reads `env`",
    "matrix: [{id: r, @v: }]": "'v' has no value",
    "@setup: ": "'setup' has no value",
    "<<: {skip: why}, @<<: {skip: no}": "duplicate key '<<'",
    "requires: {arch: [@gfx90a. gfx942]}": "'gfx90a. gfx942' cannot be an architecture",
    "requires: {arch: @'gfx90a,gfx942'}": "'gfx90a,gfx942' cannot be an architecture",
    "requires: {arch: [gfx942, @sm90]}": "'sm90' cannot be an architecture",
    "requires: {arch: @'mi3*'}": "'mi3*' cannot be an architecture",
    "requires: {arch: @gfx94}": "'gfx94' cannot be an architecture",
    "requires: {properties: @{arch: mi300}}": "'mi300' cannot be an architecture",
    "requires: {programs: @'sh,ls'}": "'sh,ls' is not one program's name",
    "requires: {attributes: {WarpSize: @{min: 64, max: 32}}}": "no number is at least 64 and at most 32",
    "expect: {stdout: {matches: @''}}": "an empty pattern",
    "expect: {stdout: {matches: @'| PASS |'}}": "an empty pattern or alternative",
}


def test_a_slip_is_a_fault_with_its_place(project):
    marked = numbered(f"run: ls, {keys}" for keys in SLIPS)
    project.write("specs/a.yaml", marked.replace("@", ""))
    errors = sorted(faults_of(project), key=lambda fault: int(fault.split(":")[1]))
    places = [f"{number}:{line.index('@') + 1}" for number, line in enumerate(marked.splitlines(), 1) if "@" in line]
    wanted = [f"specs/a.yaml:{place}: {fault}" for place, fault in zip(places, SLIPS.values(), strict=True)]
    assert [error[: len(start)] for error, start in zip(errors, wanted, strict=True)] == wanted


def test_a_value_that_the_call_never_sets_cannot_be_expected(project):
    project.spec(
        {"name": "t", "setup": "int count;", "call": "hipGetDeviceCount(&count)", "expect": {"value": 0}},
        {"name": "other", "call": "hipGetDeviceCount(&value)", "expect": {"value": 4}},
    )
    (fault,) = faults_of(project)
    assert "the call never sets `value`" in fault


def test_a_bar_in_a_pattern_may_be_meant(project):
    patterns = [r"PASS \|", "^(a||b)$|PASS", "[|]|x"]
    project.spec({"name": "t", "run": "echo 'PASS |'", "expect": {"stdout": [{"matches": each} for each in patterns]}})
    assert project.run().statuses == {"t": "passed"}


def test_architectures_that_can_be(project):
    names = ["GFX942", "gfx942:xnack+", "gfx90a:sramecc-:xnack+", "sm_90a", "sm_120", "gfx11-generic", "gfx1[01]*", "*"]
    project.spec({"name": "t", "run": "true", "requires": {"arch": names}})
    assert project.run().statuses == {"t": "passed"}


def test_faults_in_defaults_rows_targets_and_the_quarantine(project):
    project.write(
        "specs/hitrun.yaml",
        """
        defaults: {env: {A: }}
        quarantine:
          - {match: quarantined, reason: why, arch: mi300}
        """,
    )
    project.write("specs/a.yaml", "tests:\n  - {name: inherits, run: 'true'}")
    project.write(
        "specs/b.yaml",
        """
        defaults: {env: {A: set}}
        build:
          blank: {sources: p.c, compiler: cc, defines: {X: }}
          twice: {sources: p.c, compiler: cc, defines: X=1 X=2}
        tests:
          - {name: overrides, run: "true"}
          - {name: quarantined, run: "true"}
          - {name: row, run: "true", matrix: [{v: 1}, {v: }]}
          - {name: uses, run: "{{ p }}", matrix: {p: [blank, twice]}}
        """,
    )
    project.write("specs/p.c", "int main(void) { return 0; }")
    project.write(
        "specs/c.yaml",
        """
        defaults: {env: {A: set}, expect: {attributes: {WarpSize: 32, warp_size: 64}}}
        tests:
          - {name: spelt twice, expect: {attributes: {MaxThreadsPerBlock: 1024}}}
        """,
    )
    project.write("specs/d.yaml", "<<: {tests: [{name: merged, run: 'true', env: {A: set}}]}\n<<: {tests: []}")
    places = sorted(fault.split(": ")[0].removeprefix("specs/") for fault in faults_of(project))
    assert places == [
        *("b.yaml:3:49", "b.yaml:4:48", "b.yaml:8:48", "c.yaml:1:63", "d.yaml:2:1"),
        *("hitrun.yaml:1:18", "hitrun.yaml:3:45"),
    ]


def test_a_fault_that_reaches_no_running_test_stops_the_run_too(project):
    project.write(
        "specs/a.yaml",
        """
        build:
        defaults:
        x-unused: {a: }
        tests:
          - {name: t, run: "true"}
          - {name: parked, run: a && b, skip: later}
        """,
    )
    result, checked = project.run(), project.hitrun("check", "specs")
    assert (result.code, result.report, checked.code) == (2, None, 2)
    places = [line.split(": ")[0].removeprefix("specs/a.yaml:") for line in checked.stderr.splitlines()[:-1]]
    assert places == ["1:1", "2:1", "3:12", "6:25"]


TEXT = st.text(st.sampled_from("a= \t\n'\"\\$;&|*/#~{,}"), max_size=12)


@settings(max_examples=300)
@given(st.lists(TEXT, max_size=3), st.sampled_from(["&&", "|", ";", ">", "$X"]))
def test_only_what_stands_outside_quotes_is_shell_syntax(arguments, operator):
    quoted = shlex.join(["p", *arguments])
    assert shell.syntax_in(quoted) == ""
    assert shell.syntax_in(f"{quoted} {operator} {quoted}") == f"'{operator}'"


def test_a_matcher_merges_with_its_defaults_by_form(project):
    def out(default, own):
        return {"stdout": default}, {"stdout": own}, "echo FAILED done"

    def code(default, own):
        return {"exit_code": default}, {"exit_code": own}, "sh -c 'exit 5'"

    def warp(default, own, name="WarpSize"):
        return {"attributes": {"WarpSize": default}}, {"attributes": {name: own}}, "true"

    failing = [
        out({"not": "FAILED"}, {"matches": "done"}),
        out({"not": "FAILED"}, {"matches": "FAILED|done"}),
        out({"not": "FAILED"}, {"one_of": ["FAILED", "done"]}),
        out({"matches": "PASSED"}, {"not": "ERROR"}),
        code({"not": 5}, {"min": 1}),
        warp({"max": 32}, {"min": 1}),
        warp({"max": 32}, {"min": 32}),
        warp({"max": 32}, {"min": 1}, "warp_size"),
        warp({"max": 32}, {"min": 1}, "{{ 'WarpSize' }}"),
        warp({"max": 32, "not": 64}, {"min": 33}),
        ({"device_count": {"max": 0}}, {"device_count": {"not": 9}}, "true"),
    ]
    passing = [
        out({"not": "FAILED"}, "done"),
        out({"not": "FAILED"}, ["done"]),
        out("PASSED", {"matches": "done"}),
        out({"not": "FAILED"}, {"not": {"matches": "ERROR"}}),
        out({"not": "FAILED"}, {"not": None, "matches": "done"}),
        out({"not": ["FAILED", "ERROR"]}, {"matches": "FAILED done"}),
        out({"matches": "PASSED"}, {"not": "PASS"}),
        code({"max": 0}, {"not": 0, "min": 1}),
        code({"not": 5}, {"one_of": [5]}),
        warp({"max": 32}, {"max": 64}),
        warp({"max": 32}, {"min": "{{ 60 + 4 }}"}),
        warp({"one_of": [16, 32]}, {"min": 33}, "warp_size"),
        warp({"max": 32}, 64),
    ]
    wanted = {}
    for number, (default, own, run) in enumerate(failing + passing):
        project.spec({"name": f"t{number}", "run": run, "expect": own}, name=f"s{number}", defaults={"expect": default})
        wanted[f"t{number}"] = "failed" if number < len(failing) else "passed"
    assert project.run().statuses == wanted


def test_matchers_merge_through_three_layers_and_in_requires(project):
    project.write("specs/hitrun.yaml", "defaults: {expect: {attributes: {WarpSize: {max: 32}}}}")
    project.write(
        "specs/a.yaml",
        """
        defaults: {expect: {attributes: {warp_size: {min: 64}}}}
        tests:
          - {name: inherits}
          - {name: adds, expect: {attributes: {WarpSize: {not: 1}}}}
        """,
    )
    project.write(
        "specs/b.yaml",
        """
        defaults:
          expect: {attributes: {warp_size: {min: 1}}}
          requires: {properties: {warpSize: {max: 32}}}
        tests:
          - {name: suite, requires: null, expect: {attributes: {WarpSize: {not: 1}}}}
          - {name: requires, requires: {properties: {warpSize: {min: 1}}}}
        """,
    )
    assert project.run().statuses == {"inherits": "passed", "adds": "passed", "suite": "failed", "requires": "skipped"}
