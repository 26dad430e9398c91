import contextlib
import functools
import http.server
import json
import re
import shutil
import threading

import pytest

from harness import DATA, need, shell

HOSTILE = "</pre>]]><script>document.title='ran'</script>&\"'"
JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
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


class JenkinsLike(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", JENKINS_POLICY)
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(folder):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(JenkinsLike, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def in_chromium(project, url):
    need("chromium")
    flags = ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server")
    return project.tool(
        "chromium", *flags, f"--user-data-dir={project.path}/profile", "--dump-dom", url, timeout=120
    ).stdout


def test_the_html_report_in_chromium(project, mixed):
    with served(mixed.out) as address:
        under_policy = in_chromium(project, f"{address}/report.html")
    assert re.findall(r"<h2>(.*?)</h2>", under_policy) == [
        "Failures",
        "Skips",
        "Devices",
        "Who held which GPU",
        "All cases",
    ]
    assert "<td>exit_code</td><td>1</td><td>0</td>" in under_policy
    assert "<summary><b>2</b> &lt;/pre&gt;" in under_policy
    assert "<title>a::passes: passed" in under_policy
    unrestricted = in_chromium(project, (mixed.out / "report.html").as_uri())
    assert "<title>hitrun: 1 passed" in unrestricted
    assert not re.search(r"<script|<link|\b(src|href|style)=\"", unrestricted)


def test_20000_cases_give_a_small_page(project, mixed):
    report = mixed.report
    first = report["cases"][0]
    report["cases"] = [
        first | {"id": f"a::{n}", "name": str(n), "started": first["started"] + n / 100, "held": [n % 4]}
        for n in range(20_000)
    ]
    project.write("big/results.json", json.dumps(report))
    page = project.hitrun("merge", "big", "--out", "merged").out / "report.html"
    shown = in_chromium(project, page.as_uri())
    assert "<td>19999</td>" in shown
    assert shown.count("<rect") < 2000
    assert page.stat().st_size < 3 << 20


def test_results_of_format_1_open_whole(project):
    """The stored file is never regenerated: users have files like it."""
    (project.path / "old").mkdir()
    stored = json.loads(shutil.copy(DATA / "results-1.json", project.path / "old/results.json").read_text())
    assert project.hitrun("merge", "old").report["cases"] == stored["cases"]


@pytest.mark.parametrize(("content", "said"), [('{"version": 2}', "needs a newer hitrun"), ("{", "is not hitrun's")])
def test_results_that_cannot_be_read(project, content, said):
    project.write("old/results.json", content)
    result = project.hitrun("merge", "old")
    assert (result.code, said in result.stderr) == (2, True)


@pytest.mark.parametrize(("failing", "failures_are_whole"), [(3, True), (300, False)])
def test_junit_stays_under_30_mb_and_passes_give_way_first(project, mixed, failing, failures_are_whole):
    report, output = mixed.report, "first\n" + "<é>" * 10_000 + "\nlast"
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
