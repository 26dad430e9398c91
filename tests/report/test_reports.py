import json
import re
import shutil

import pytest

from harness import DATA, shell

HOSTILE = "</pre>]]><script>document.title='ran'</script>&\"'"
# What the xUnit plugin's schema allows.
ATTRIBUTES = {
    "testsuites": "name time tests failures errors",
    "testsuite": "name tests failures errors time skipped timestamp hostname",
    "testcase": "name time classname",
    "property": "name value",
    **dict.fromkeys(("failure", "error", "skipped", "flakyFailure", "rerunFailure"), "type message"),
    **dict.fromkeys(("properties", "system-out", "system-err", "stackTrace"), ""),
}


@pytest.fixture
def mixed(project):
    project.write("specs/bytes", bytes(range(256)) + "\x1b[31mred\x1b[0m \uffff".encode() + b"\xed\xa0\x80")
    project.spec(
        shell("passes", "true"),
        {"name": "bytes", "run": "cat", "stdin": "bytes", "expect": {"stdout": "absent"}, "retries": 1},
        {"name": HOSTILE, "run": ["echo", HOSTILE], "expect": {"exit_code": 1}},
        shell("silent", "false"),
        shell("skipped", "true", skip=HOSTILE, matrix={"n": [1, 2]}),
        shell("xfailed", "false", xfail="known"),
        {"name": "error", "run": "./absent"},
    )
    return project.run()


def test_junit_is_strictly_valid_whatever_a_test_prints(mixed):
    for element in mixed.junit.iter():
        assert set(element.attrib) <= set(ATTRIBUTES[element.tag].split())
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))
    cases = mixed.junit.findall("testsuite/testcase")
    verdicts = [[child.tag for child in case if child.tag in ("failure", "error", "skipped")] for case in cases]
    assert verdicts == [[], ["failure"], ["failure"], ["failure"], ["skipped"], ["skipped"], ["skipped"], ["error"]]
    assert (cases[2].get("name"), cases[2].find("system-out").text.splitlines()[-1]) == (HOSTILE, HOSTILE)
    assert "red \\uffff" in cases[1].find("system-out").text
    assert "[31m" not in cases[1].find("system-out").text
    assert {each.get("name") for each in mixed.junit.iter("property")} >= {"host", "devices", "runtime", "compiler"}
    assert mixed.report["version"] == 1


def test_results_of_format_1_open_whole(project):
    """The stored file is never regenerated: users have files like it."""
    (project.path / "old").mkdir()
    stored = json.loads(shutil.copy(DATA / "results-1.json", project.path / "old/results.json").read_text())
    cases = project.hitrun("merge", "old").report["cases"]
    for case in cases:
        for attempt in (case, *case.get("tries", ())):
            assert attempt.pop("kind", None) == ("other" if attempt["status"] in ("failed", "error") else None)
    assert cases == stored["cases"]


@pytest.mark.parametrize(("content", "said"), [('{"version": 2}', "needs a newer hitrun"), ("{", "is not hitrun's")])
def test_results_that_cannot_be_read(project, content, said):
    project.write("old/results.json", content)
    result = project.hitrun("merge", "old")
    assert (result.code, said in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("failing", "filler", "failures_are_whole"),
    [(3, "<é>", True), (300, "<é>", False), (3, "&&", True)],  # The last is 6 MB of results, and 30 as XML.
)
@pytest.mark.slow
def test_junit_stays_under_30_mb_and_passes_give_way_first(project, mixed, failing, filler, failures_are_whole):
    report, output = mixed.report, "first\n" + filler * 10_000 + "\nlast"
    report["cases"] = [
        report["cases"][0] | {"id": f"a::{n}", "name": str(n), "stdout": output, "status": status}
        for n, status in enumerate(["failed"] * failing + ["passed"] * 300)
    ]
    project.write("big/results.json", json.dumps(report))
    merged = project.hitrun("merge", "big", "--out", "merged")
    kept = [(case.findtext("system-out") or "") for case in merged.junit.iter("testcase")]
    assert 25e6 < (merged.out / "junit.xml").stat().st_size < 30e6
    assert (kept[0].endswith(output), "first" in kept[0], kept[0].endswith("last")) == (failures_are_whole, True, True)
    assert len(kept[-1]) < len(kept[0])
    assert merged.cases["299"]["stdout"] == output
