"""`report.html`, as Chromium shows it with and without Jenkins' content policy."""

import contextlib
import functools
import html
import http.server
import json
import os
import re
import shutil
import signal
import threading
from urllib.parse import unquote

import pytest

from harness import need, shell, wait_until

HOSTILE = "</pre>]]></title></svg><script>document.title='ran'</script>&\"'"
JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
GREEN = 'bgcolor="#1a7f37"'
# The policy lets a page of the same origin look into the report, though no script runs in the report itself.
ONLOOKER = """<!DOCTYPE html><meta charset="utf-8"><body><output></output><script>
async function look(frame) {
  let page = frame.contentDocument;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const shown = (selector) => all(selector).filter((each) => each.checkVisibility());
  const texts = (selector) => shown(selector).map((each) => each.innerText.replace(/\\s+/g, " ").trim());
  const after = async (step) => {
    step(frame.contentWindow);
    await new Promise((done) => setTimeout(done, 1000));
    page = frame.contentDocument;
  };
  const enter = async (selector, value) => {
    page.querySelector(selector).value = value;
    await after(() => page.querySelector(selector).dispatchEvent(new Event("input", {bubbles: true})));
  };
  QUESTION
}
async function answer(frame) {
  frame.onload = null;
  document.querySelector("output").textContent = JSON.stringify(await look(frame).catch(String));
}
</script><iframe src="ADDRESS" width="WIDTH" height="800" onload="answer(this)"></iframe>"""


class JenkinsLike(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        if self.path.endswith("?policy"):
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


def in_chromium(project, result, question, *, policy, width=1280, link="", dark=False):
    """What the JavaScript in `question` returns of the result's page."""
    need("chromium")
    page = f"{result.out.relative_to(project.path)}/report.html{'?policy' if policy else ''}{link}"
    onlooker = ONLOOKER.replace("ADDRESS", page).replace("WIDTH", str(width)).replace("QUESTION", question)
    project.write("onlooker.html", onlooker)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server"]
    flags += [f"--user-data-dir={project.path}/profile", "--virtual-time-budget=60000", "--dump-dom"]
    flags += [f"--blink-settings=preferredColorScheme={0 if dark else 1}"]
    with served(project.path) as address:
        dom = project.tool("chromium", *flags, f"{address}/onlooker.html", timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<output>(.*?)</output>", dom)[1]))


def source(result):
    return (result.out / "report.html").read_text()


def part(result, name):
    """The source of a section, or of the `header`."""
    start, end = ("<header>", "</header>") if name == "header" else (f'<section id="{name}">', "</section>")
    return source(result).split(start)[1].split(end)[0]


def words(result, name):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part(result, name).replace("<wbr>", ""))).split())


def log_links(result):
    return set(re.findall(r'<a href="([^"]*)">log</a>', source(result)))


def merged_with_cases(project, result, cases):
    project.write("made/results.json", json.dumps(result.report | {"cases": cases}))
    return project.hitrun("merge", "made", "--out", "merged")


def measuring(value):
    metrics = {"bandwidth": {"pattern": r"bw (\S+)", "unit": "GB/s"}}
    return shell("copy", f"echo bw {value}", expect={"metrics": metrics})


@pytest.fixture
def mixed(project):
    project.write("specs/bytes", bytes(range(256)) + "\x1b[31mred\x1b[0m \uffff".encode() + b"\xed\xa0\x80")
    project.spec(
        shell("passes", "echo all is well"),
        {"name": "bytes", "run": "cat", "stdin": "bytes", "expect": {"stdout": "absent"}, "retries": 1},
        {"name": HOSTILE, "run": ["echo", HOSTILE], "expect": {"exit_code": 1}},
        shell("a_name_that_is_far_too_long_for_one_line_of_a_narrow_window", "echo error: needle; false"),
        shell("flaky", f"test -e {project.path}/tried || ! touch {project.path}/tried", retries=1),
        shell("skipped", "true", skip=HOSTILE, matrix={"n": [1, 2]}),
        shell("xfailed", "false", xfail="known"),
        {"name": "error", "run": "./absent"},
    )
    return project.run("--out", "mixed")


@pytest.fixture
def nightly(project):
    """Tonight has one change of each kind, among 40 failures that last night had too."""
    old = shell("old", "echo error: mismatch at $$; false", matrix={"n": list(range(40))})
    project.spec(old, measuring(990), *(shell(name, "true") for name in ("breaks", "goes", "skips")))
    project.spec(shell("heals", "false"), name="b")
    project.run("--history", "history.db")
    project.spec(
        old, measuring(985), shell("breaks", "echo error: fresh; false"), shell("skips", "true", skip="no IPC")
    )
    project.spec(shell("heals", "true"), name="b")
    return project.run("--history", "history.db")


@pytest.mark.parametrize("policy", [True, False])
def test_the_page_is_whole_and_text_stays_text(project, mixed, policy):
    question = """
      const links = all("a[href^='#']");
      const target = (link) => page.getElementById(decodeURIComponent(link.hash.slice(1)));
      const controls = shown("input, select").length;
      all("details").forEach((each) => each.open = true);
      return {
        title: page.title, controls, sections: texts("h2"), text: page.body.innerText,
        contents: texts("nav a"), dead: links.filter((each) => !target(each)).length,
        scripts: all("script").length, fetched: all("[src], link").length,
      };"""
    seen = in_chromium(project, mixed, question, policy=policy)
    contents = ["Failures", "Failed tries", "Timeline", "Health", "Slowest", "Skips", "Run and devices", "All cases"]
    assert seen["contents"] == contents
    assert [title.rstrip("0123456789 ") for title in seen["sections"]] == ["What is new?", "Code or card?", *contents]
    assert seen["title"].startswith("hitrun: 1 passed")
    assert (seen["controls"], seen["dead"], seen["scripts"], seen["fetched"]) == (0 if policy else 2, 0, 1, 0)
    for said in (f"a::{HOSTILE}", "red \\uffff", "exit_code: expected 1, actual 0", "all is well", "SIMULATED"):
        assert said in seen["text"]
    assert "Nothing is known of what is new: this run had no --history." in seen["text"]
    assert "WarpSize" in seen["text"]
    assert "<title>a::passes: passed" in part(mixed, "timeline")


@pytest.mark.parametrize("policy", [True, False])
def test_a_narrow_window_needs_no_scrolling_sideways(project, mixed, policy):
    """Space between the letters stands in for a wider font than this machine has."""
    question = """
      all("#failures details").forEach((each) => each.open = true);
      return ["0", "4px"].map((spacing) => {
        page.body.style.letterSpacing = spacing;
        return page.documentElement.scrollWidth - page.documentElement.clientWidth;
      });"""
    assert in_chromium(project, mixed, question, policy=policy, width=400) == [0, 0]


def test_the_first_screen_says_what_is_new(project, nightly):
    question = """
      return {
        bottom: page.querySelector("nav").getBoundingClientRect().bottom, tiles: texts("#news .tile"),
        lines: texts("#news .lines tr"), listed: texts(".failure > summary"), opened: shown(".failure .body").length,
      };"""
    seen = in_chromium(project, nightly, question, policy=True)
    assert seen["bottom"] < 800
    assert seen["tiles"] == ["1 new failure", "1 vanished", "1 newly skipped", "40 known failures", "1 fixed"]
    assert seen["lines"] == [
        "NEW a::breaks exit_code: expected 0, actual 1 | error: fresh",
        "VANISHED a::goes",
        "NOW SKIPS a::skips no IPC",
    ]
    assert (seen["listed"][0], len(seen["listed"]), seen["opened"]) == ("✕ failed a::breaks NEW log", 6, 0)
    strips = re.findall(r'aria-label="Earlier results: ([^"]*)"', part(nightly, "failures"))
    assert strips == ["passed"] + ["failed"] * 40
    assert sum(map(int, re.findall(r"GPU \d (\d+) failed", words(nightly, "blame")))) == 41
    assert "b::heals" in words(nightly, "fixed")


def test_search_and_filter(project, nightly):
    question = """
      const seen = {};
      const state = () => [texts(".failure > summary > b"), texts("#cases td:first-child"), texts("main li")];
      const before = page.body.innerText;
      await enter("input", "a::OLD[n=39]");
      seen.id = state();
      await enter("input", "fresh");
      seen.output = state();
      await enter("input", "no such words");
      seen.nothing = [texts("main h2"), texts("output")];
      await after(() => page.querySelector("nav a").click());
      seen.cleared_by_a_link = page.body.innerText === before;
      await enter("select", all("option").find((each) => each.text === "new or lost").value);
      seen.changed = state();
      await enter("select", "passed");
      seen.passed = state();
      return seen;"""
    assert in_chromium(project, nightly, question, policy=False) == {
        "id": [["a::old[n=39]"], ["old[n=39]"], []],
        "output": [["a::breaks"], ["breaks"], []],
        "nothing": [[], ["0 cases"]],
        "cleared_by_a_link": True,
        "changed": [["a::breaks"], ["breaks", "skips"], ["a::goes", "a::skips", "a::skips"]],
        "passed": [[], ["copy", "heals"], ["b::heals"]],
    }


def test_the_search_counts_cases_and_looks_at_what_they_said(project, nightly):
    counts = {"failed": 41, "passed": 2, "known": 40, "no ipc": 1, "error: mismatch": 40, "mismatch n=39": 1}
    counts |= {"a::goes": 1, "a::copy": 1, "985 GB/s": 1, "rerun": 0, "log": 0, "specs": 0}
    question = f"""
      const seen = {{}};
      for (const words of {list(counts)}) {{
        await enter("input", words);
        seen[words] = parseInt(texts("output")[0]);
      }}
      return seen;"""
    assert in_chromium(project, nightly, question, policy=False) == counts


def test_the_search_survives_a_reload_and_back_and_the_known_tile_leads_to_known_failures(project, nightly):
    question = """
      const state = () => [...all("input, select").map((each) => each.value), ...texts("output")];
      const seen = [];
      await enter("input", "fresh");
      for (const step of [
        (window) => window.location.reload(),
        () => all(".tile a").find((each) => each.text === "known failures").click(),
        (window) => window.history.back(),
        (window) => window.location.assign("results.json"),
        (window) => window.history.back(),
      ]) {
        await after(step);
        seen.push(state());
      }
      return seen;"""
    fresh = ["fresh", "", "1 case"]
    known = ["", "known_failure", "40 cases"]
    assert in_chromium(project, nightly, question, policy=False) == [fresh, known, fresh, [], fresh]
    question = 'return page.querySelector(":target").closest(".cause").innerText;'
    assert in_chromium(project, nightly, question, policy=True, link="#known").startswith("40 failures")


@pytest.mark.parametrize("policy", [True, False])
def test_a_link_opens_on_its_case(project, nightly, policy):
    ids = ["a::old[n=39]", "a::copy", "a::skips", "a::goes", "a::breaks"]
    question = f"""
      const seen = [];
      await after(() => null);
      for (const id of {ids}) {{
        if (seen.length) await after((window) => window.location.hash = id);
        const target = page.querySelector(":target");
        const box = target.getBoundingClientRect();
        const isInSight = target.contains(page.elementFromPoint(box.left + 2, box.top + 5));
        const isMarked = getComputedStyle(target.closest(".failure, tr, li")).outlineStyle !== "none";
        seen.push([target.id, isInSight, isMarked || page.activeElement === target]);
      }}
      return seen;"""
    seen = in_chromium(project, nightly, question, policy=policy, link="#a::old%5Bn=39%5D")
    assert seen == [[each, True, True] for each in ids]
    anchors = re.findall(r' id="([ab]::[^"]*)"', source(nightly))
    assert sorted(anchors) == sorted([*(case["id"] for case in nightly.report["cases"]), "a::goes"])


@pytest.mark.parametrize("policy", [True, False])
def test_a_copied_rerun_line_is_exact(project, policy):
    project.spec(shell("two  spaces", "false"))
    result = project.run()
    question = """
      page.getSelection().selectAllChildren(page.querySelector(".rerun"));
      return page.getSelection().toString();"""
    assert in_chromium(project, result, question, policy=policy) == result.cases["two  spaces"]["rerun"]


def test_a_first_run_has_no_new_failure_and_a_changed_cause_is_new(project):
    question = 'return [texts("#news .tile"), texts("#news .lines tr"), texts(".badge.failed")];'
    project.spec(shell("t", "echo HIP error 2; false"), shell("u", "echo HIP error 700; false"))
    lines = [f"FAILED a::{name} exit_code: expected 0, actual 1 | HIP error {n}" for name, n in (("t", 2), ("u", 700))]
    first = project.run("--history", "history.db")
    assert in_chromium(project, first, question, policy=True) == [[], lines, ["FAILED", "FAILED"]]
    project.spec(shell("t", "echo HIP error 2; false"), shell("u", "kill -SEGV $$"))
    assert in_chromium(project, project.run("--history", "history.db"), question, policy=True) == [
        ["1 new failure", "1 known failure"],
        ["NEW CAUSE a::u exit_code: expected 0, actual signal SIGSEGV"],
        ["NEW CAUSE", "1 NEW", "NEW CAUSE"],
    ]


def test_shards_on_other_gpus_of_one_host_have_their_own_cards_and_lanes(project):
    project.spec(shell("t", "true", each="device", matrix={"n": [1, 2]}), shell("u", "false"))
    for index, mask in ((1, "0,1"), (2, "2,3")):
        project.run("--shard", f"{index}/2", "--out", index, env={"HIP_VISIBLE_DEVICES": mask})
    question = 'return [texts("#timeline td[title]"), texts("#health td b:first-child").filter(isNaN)];'
    gpus = [f"GPU {n}" for n in range(4)]
    merged = project.hitrun("merge", 1, 2)
    assert in_chromium(project, merged, question, policy=True) == [gpus, gpus]
    assert all(map(int, re.findall(r"GPU \d \S+ (\d+)", words(merged, "health"))))


def test_on_a_phone_a_name_has_the_whole_width(project, mixed):
    question = """
      all("details").forEach((each) => each.open = true);
      const names = all("#cases td:first-child, #slowest td:first-child, .lines td:last-child");
      const overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
      return [names.every((each) => each.offsetWidth > 280), overflow];"""
    assert in_chromium(project, mixed, question, policy=False, width=375) == [True, 0]


@pytest.mark.parametrize("dark", [False, True])
def test_every_colour_stands_out(project, mixed, nightly, dark):
    """By WCAG's ratios: 4.5 for text, and 3 for the marks of a figure."""
    question = """
      const lightness = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((each) => each / 255)
        .map((each) => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
        .reduce((sum, each, place) => sum + each * [0.2126, 0.7152, 0.0722][place], 0.05);
      const ground = (each) => {
        const colour = getComputedStyle(each).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? ground(each.parentElement) : colour;
      };
      const faint = new Set();
      const check = (each, colour, behind, least) => {
        const ratio = lightness(colour) / lightness(behind);
        if (Math.max(ratio, 1 / ratio) < least) faint.add(`${each.tagName} ${colour} on ${behind}`);
      };
      all("details").forEach((each) => each.open = true);
      for (const each of shown("body *")) {
        const style = getComputedStyle(each);
        const hasText = [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
        const track = each.ownerSVGElement?.querySelector("#timeline rect, .plot rect");
        const fill = track && getComputedStyle(track).fill;
        const behind = fill && fill !== "none" ? fill : ground(each);
        if (hasText) check(each, each.ownerSVGElement ? style.fill : style.color, behind, 4.5);
        else if (each.matches("rect, circle, polyline") && each !== track)
          check(each, style.fill === "none" ? style.stroke : style.fill, behind, 3);
      }
      return [[...faint], lightness(ground(page.body)) < 0.1];"""
    for result, link in ((mixed, "#a::bytes"), (nightly, "#a::copy")):
        assert in_chromium(project, result, question, policy=False, link=link, dark=dark) == [[], dark]


def test_a_metric_that_sinks_is_on_the_first_screen_and_has_a_plot(project):
    for value in range(990, 799, -10):
        project.spec(measuring(value))
        result = project.run("--history", "history.db")
    assert re.search(r"DRIFT a::copy bandwidth sank from 9\d\d to 8\d\d GB/s", words(result, "news"))
    heights = [float(each) for each in re.findall(r'cy="([\d.]+)"', part(result, "metrics"))]
    assert (len(set(heights)), heights) == (20, sorted(heights))
    assert "bandwidth = 800 GB/s" in words(result, "metrics")


def test_a_green_run_that_lost_coverage_says_so_in_its_headline(project):
    project.spec(shell("stays", "true"), shell("goes", "true"))
    first = project.run("--history", "history.db")
    assert "Nothing is known of what is new: the history has no earlier run" in words(first, "news")
    assert "and nothing vanished" in words(project.run("--history", "history.db"), "news")
    project.spec(shell("stays", "true"))
    result = project.run("--history", "history.db")
    assert words(result, "header").startswith("✓ Passed, but coverage was lost")
    assert "a::goes" in words(result, "lost")


def test_only_a_run_that_passed_is_green(project):
    project.spec(shell("t", "true"))
    assert GREEN in part(project.run(), "header")
    project.spec(shell("t", "true", skip="not today"))
    skipped = project.run()
    assert (GREEN in source(skipped), words(skipped, "header").startswith("○ Nothing was tested")) == (False, True)
    project.spec(shell("slow", f"touch {project.path}/began; sleep 60", matrix={"n": [1, 2]}))
    process = project.start_run("-j", "1")
    wait_until((project.path / "began").exists)
    process.send_signal(signal.SIGTERM)
    stopped = project.finish(process)
    assert GREEN not in source(stopped)
    assert re.match(r"✕ Failed .* Ended early: .* NOT RUN a::slow", words(stopped, "header"))
    assert "a::slow" in words(stopped, "not_run")


def test_a_retired_card_is_named_and_has_its_row(project):
    machine = project.write("sick.yaml", "{model: mi300x, count: 4, devices: {3: {health: {ecc_uncorrected: 2}}}}")
    project.spec(shell("t", "sleep 0.05; test $ROCR_VISIBLE_DEVICES != 3", matrix={"n": list(range(40))}))
    result = project.run("-j", "4", sim=machine)
    assert re.search(r"A card is at fault: .* 0000:0e:00.0.* GPU 3 at fault", words(result, "blame"))
    rows = words(result, "health").split("GPU ")[1:]
    assert [bool(re.fullmatch(r"\d \S+ \d+ 0 none seen ", row)) for row in rows] == [True, True, True, False]
    assert re.fullmatch(r"3 0000:0e:00.0 0 [1-9]\d* AT FAULT ecc_uncorrected is 2", rows[3])


def test_log_links_lead_from_the_page_to_the_logs(project):
    project.spec(shell("t", "echo the whole log; false"))
    result = project.run("--out", "part #1?")
    merged = project.hitrun("merge", result.out, "--out", "all/merged")
    name = os.path.basename(result.cases["t"]["log"])
    assert log_links(result) == {f"logs/{name}"}
    assert log_links(merged) == {f"../../part%20%231%3F/logs/{name}"}
    assert "the whole log" in (merged.out / unquote(*log_links(merged))).read_text()
    shutil.rmtree(result.out / "logs")
    assert log_links(project.hitrun("merge", result.out, "--out", "all/merged")) == set()


def test_a_log_link_has_no_scheme(project):
    project.spec(shell("t", "echo output; false"))
    part_folder = project.run("--out", "javascript:alert(1)").out
    (link,) = log_links(project.hitrun("merge", part_folder, "--out", "."))
    assert link.startswith("javascript%3Aalert%281%29/logs/")


@pytest.mark.slow
def test_20000_cases_give_a_small_page(project, mixed):
    first = mixed.cases["passes"] | {"stdout": ""}
    cases = [
        first | {"id": f"a::{n}", "name": str(n), "started": first["started"] + n / 100, "held": [n % 4]}
        for n in range(20_000)
    ]
    merged = merged_with_cases(project, mixed, cases)
    question = 'await enter("input", "a::19999"); return [texts("#cases td:first-child"), all("rect").length < 2000];'
    assert in_chromium(project, merged, question, policy=False) == [["19999"], True]
    assert (merged.out / "report.html").stat().st_size < 4 << 20


@pytest.mark.slow
def test_what_is_cut_is_said_to_be(project, mixed):
    first = mixed.cases["bytes"] | {"stdout": "first\n" + "output\n" * 3000 + "last", "tries": []}
    letters = str.maketrans("0123456789", "ghijklmnop")  # Causes that differ only in numbers are one.
    messages = ["alike"] * 1100 + [str(n).translate(letters) for n in range(250)]
    cases = [first | {"id": f"a::{n}", "name": str(n), "message": each} for n, each in enumerate(messages)]
    merged = merged_with_cases(project, mixed, cases)
    said = words(merged, "failures")
    for cut in ("99 more failures.", "51 more causes.", "Its output is left out", "characters are left out here"):
        assert cut in said
    assert said.count("output last") > 200
    assert part(merged, "cases").count("✕ failed") == len(cases)
    assert (merged.out / "report.html").stat().st_size < 10 << 20


@pytest.mark.parametrize("fault", ["damaged", "not a folder"])
def test_the_page_is_written_whatever_became_of_the_compiled_templates(project, fault):
    project.spec(shell("t", "true"))
    temporary = project.write("temporary/keep", "").parent
    project.run(env={"TMPDIR": str(temporary)})
    compiled = list(temporary.glob("*/hitrun-*.cache"))
    assert compiled
    for path in compiled:
        path.write_bytes(path.read_bytes()[:20])
    if fault == "not a folder":
        shutil.rmtree(compiled[0].parent)
        compiled[0].parent.touch()
    assert words(project.run(env={"TMPDIR": str(temporary)}), "header").startswith("✓ Passed")
