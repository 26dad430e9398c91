"""Which failures have one cause, within a run and from night to night."""

from itertools import islice, product

import pytest

from harness import shell
from history_tools import changes, night, steered
from hitrun.model.results import CaseResult, RunInfo, Unmet
from hitrun.report.causes import causes, fingerprint
from hitrun.store.journal import Journal

WORDS = ["".join(letters) for letters in islice(product("ghijklmnop", repeat=3), 100)]


def failure(stderr="", *, name="t", code=1, message=""):
    unmet = (Unmet("exit_code", "0", str(code)),)
    return CaseResult(
        f"a::{name}", name, "a", "failed", 0.0, message=message, unmet=unmet, exit_code=code, stderr=stderr
    )


@pytest.fixture
def sizes(tmp_path):
    def of_causes(cases):
        for number, case in enumerate(cases):
            case.id = f"a::{number}"
        with Journal.create(tmp_path) as journal:
            report = journal.report(RunInfo("amd"))
            report.extend(cases)
            return [len(cause.failures) for cause in causes(report)]

    return of_causes


@pytest.mark.parametrize(
    "said",
    [
        "HIP error {}",
        "HIP error {} at a.cpp:10",
        "CUDA error: {} in copy",
        "hipMalloc returned {}.",
        "CUDA error at a.cu:7 code={}(unknown)",
        "failed: status -{}",
        "fatal: hipError_t({})",
    ],
)
def test_another_error_code_is_another_cause(sizes, said):
    cases = [failure(said.format(code)) for code in (2, 700, 700)]
    assert (sizes(cases), len(set(map(fingerprint, cases)))) == ([2, 1], 2)


@pytest.mark.parametrize(
    "said",
    [
        "error {}.5 is above the tolerance",
        "max error {}",
        "failed: max_abs_error={}",
        "error: {} values differ",
        "error {}%",
        "HIP error 700 at 0x7f00{}",
        "mismatch in " + "row {0} of the result, " * 30,
    ],
)
def test_another_value_is_the_same_cause(sizes, said):
    cases = [failure(said.format(value)) for value in (2, 700)]
    assert (sizes(cases), len(set(map(fingerprint, cases)))) == ([2], 1)


def test_exit_codes_and_places_are_causes_unless_there_are_very_many(sizes):
    assert sizes([failure(code=1), failure(code=2)]) == [1, 1]
    assert sizes([failure(code=code) for code in range(1, 100)]) == [99]
    everywhere = [failure(f"HIP error 700 at /src/a.cpp:{line}") for line in range(100)]
    assert sizes(everywhere[:2]) == [1, 1]
    assert sizes([*everywhere, failure("HIP error 2 at /src/a.cpp:1")]) == [100, 1]
    assert len(set(map(fingerprint, everywhere))) == 1


def test_the_values_of_a_matrix_make_no_other_cause(sizes):
    assert sizes([failure(f"error: {word} is wrong", name=f"t[op={word},n=1]") for word in WORDS]) == [100]
    assert sizes([failure("error: copy is wrong", name=f"t[op={word}]") for word in ("copy", "fill")]) == [2]


def test_each_assert_of_pytest_is_one_cause_whatever_its_values(sizes):
    def asserted(line, word):
        return failure(word, message=f"tests/test_a.py:{line}: AssertionError: assert '{word}' == 'x'\nmore")

    assert sizes([asserted(line, word) for line in range(30) for word in WORDS[:4]]) == [4] * 30


def test_a_known_failure_with_another_cause_is_new_once(project):
    project.spec(steered(project, "t"), shell("same", "echo error: off by 0.$$ at a.cpp:$$; false"))
    summary = project.write("summary.md", "")
    on_github = {"env": {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}}
    first = night(project, "-q", scripts={"t": "echo error: above the tolerance; false"}, **on_github)
    assert not any(word in first.stdout + summary.read_text() for word in ("(new", "new failure", "New failure"))

    second = night(project, "-q", scripts={"t": "kill -SEGV $$"}, **on_github)
    since = f"failing since run {first.report['run']['id']}"
    assert changes(second) == {"t": "new_failure", "same": "known_failure"}
    for said in (f"a::t (new cause, {since}", "1 new failure, 1 known failure", "New failure%3A a%3A%3At"):
        assert said in second.stdout
    assert "<b>New failure</b> <code>a::t</code>" in summary.read_text()
    assert "but the cause is new" in summary.read_text()
    third = night(project)
    assert changes(third) == {"t": "known_failure", "same": "known_failure"}
    assert f"a::t (known, since run {second.report['run']['id']}" in third.stdout


def test_a_warning_does_not_hide_the_cause(sizes):
    assert sizes([failure(f"warning: error budget low\nerror: {word} is wrong") for word in ("A", "B")]) == [1, 1]


def test_a_night_on_which_a_failure_could_not_start_does_not_make_its_cause_new(project):
    seen = []
    for program in ("false", "./absent", "./absent", "false"):
        project.spec({"name": "t", "run": program})
        seen.append(changes(night(project))["t"])
    assert seen == ["new_failure", "new_failure", "known_failure", "known_failure"]
