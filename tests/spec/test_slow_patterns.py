"""Regular expressions that would take for ever."""

import pytest

from harness import shell

DOTS = "head -c 1000000 /dev/zero | tr '\\0' .; echo; echo PASSED"
NESTED = "(a+)+$"
AS = "a" * 60 + "!"


def test_a_leading_anything_costs_nothing(project):
    project.spec(
        shell("found", DOTS, expect={"stdout": {"matches": ".*PASSED"}}),
        shell("absent", DOTS, expect={"stdout": {"matches": ".*FAILED"}}),
    )
    assert project.run().statuses == {"found": "passed", "absent": "failed"}


@pytest.mark.slow
def test_a_search_past_the_limit_is_an_error_and_never_a_pass(project):
    project.spec(
        shell("short", f"echo {AS}", expect={"stdout": {"not": {"matches": NESTED}}}, xfail="known"),
        shell("metric", f"echo {AS}", expect={"metrics": {"m": {"pattern": NESTED}}}),
        shell("skip", f"echo {AS}", skip_on={"output": {"matches": NESTED}}),
        shell("long", DOTS, expect={"stdout": {"not": {"matches": r"\.+FAILED"}}}),
        shell("hangs", "sleep 60", timeout=1),
    )
    result = project.run()
    assert list(result.statuses.values()) == ["error"] * 4 + ["failed"]
    assert all("is past the limit of 2 s" in case["message"] for case in result.report["cases"][:4])


@pytest.mark.parametrize("in_quarantine", [False, True])
@pytest.mark.slow
def test_a_slow_pattern_for_ids_is_refused(project, in_quarantine):
    project.spec(shell(AS, "true"))
    if in_quarantine:
        project.write("specs/hitrun.yaml", f"quarantine: [{{match: '{NESTED}', reason: r}}]")
    result = project.run(*([] if in_quarantine else ["-k", NESTED]))
    assert (result.code, "is past the limit" in result.stderr) == (2, True)
