"""A case's status, from its attempts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitrun.judge.verdict import Facts, decide
from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt
from planning import plan_of

OUTCOMES = {"p": "passed", "s": "skipped", "f": "failed", "e": "error"}
PURPOSES = {"": "try", "a": "alone", "r": "replay"}


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdict")
    return lambda **keys: plan_of(folder, [{"name": "t", "run": "p", **keys}], 2).cases[0]


def attempts(story):
    """A word for each: its outcome, then `a` if it ran alone or `r` if it was a replay. They alternate on 2 devices."""
    return [
        Attempt(OUTCOMES[word[0]], purpose=PURPOSES[word[1:]], behind=("S.0",), held=(number % 2,))
        for number, word in enumerate(story.split())
    ]


@pytest.mark.parametrize(
    ("story", "status", "earlier"),
    [
        ("p", "passed", 0),
        ("f p", "flaky", 1),
        ("f f s", "failed", 1),
        ("f e", "error", 1),
        ("p f", "failed", 0),
        ("p p", "passed", 0),
        ("f fa", "failed", 0),
        ("f pa", "failed", 0),
        ("f sa", "failed", 0),
        ("f pa fr", "flaky", 2),
        ("f pa p", "flaky", 1),
        ("p fr", "failed", 0),
        ("p fa", "failed", 0),
        ("p sa", "skipped", 0),
        ("s fa", "failed", 0),
        ("s pa", "passed", 0),
    ],
)
def test_tries_and_the_attempts_that_examine_them(case_of, story, status, earlier):
    result = decide(case_of(), attempts(story), Facts())
    assert (result.status, len(result.tries)) == (status, earlier)


@given(st.lists(st.tuples(st.sampled_from("psfe"), st.sampled_from(["", "a", "a r"])), min_size=1), st.data())
def test_no_failure_is_ever_plainly_green(case_of, tries, data):
    words = []
    for first, examinations in tries:
        words += [first, *(data.draw(st.sampled_from("psfe")) + purpose for purpose in examinations.split())]
    has_failed = any(word[0] in "fe" for word in words)
    assert (decide(case_of(), attempts(" ".join(words)), Facts()).status in ("passed", "skipped")) != has_failed


@pytest.mark.parametrize(("story", "status"), [("f p", "passed"), ("f f p", "flaky"), ("f", "failed")])
def test_only_a_failure_on_a_retired_device_is_not_the_cases_own(case_of, story, status):
    assert decide(case_of(), attempts(story), Facts(retired=frozenset({0}))).status == status


@pytest.mark.parametrize(
    ("keys", "attempt", "status", "kind"),
    [
        ({"xfail": "known"}, Attempt("failed"), "xfailed", None),
        ({"xfail": "known"}, Attempt("failed", kind=Kind.SANITIZER), "failed", Kind.SANITIZER),
        ({"xfail": "known"}, Attempt("passed"), "failed", Kind.PASSED_UNDER_XFAIL),
        ({"xfail": "known"}, Attempt("error"), "error", Kind.OTHER),
        ({}, Attempt("skipped"), "failed", Kind.SKIP_AS_FAILURE),
    ],
)
def test_xfail_and_fail_on_skip(case_of, keys, attempt, status, kind):
    result = decide(case_of(**keys), [attempt], Facts(fail_on_skip=True))
    assert (result.status, result.kind) == (status, kind)
