import contextlib
import functools
import http.server
import json
import re
import threading

import pytest

from harness import need, shell

HOSTILE = "</pre>]]><script>document.title='ran'</script>&\"'"
JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"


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
