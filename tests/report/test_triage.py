"""The summary with which a run ends."""

import re
from itertools import islice, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmake_tools import configure, ctest
from harness import shell
from history_tools import night, steered
from hitrun.model.results import CaseResult, RunInfo
from hitrun.report import closing
from hitrun.report.causes import without_particulars
from hitrun.report.terminal import Terminal
from hitrun.store.journal import Journal

FAULT = (
    "seq 30; printf 'Memory access fault by GPU node-%s at 0x7f%x (pid %s) in /tmp/%s/k.cpp:%s\\n' "
    "$ROCR_VISIBLE_DEVICES $((N * 1237)) $$ $(echo $N | tr 0-9 a-j) $N >&2; exit 1"
)
MANY = shell("copy", FAULT, matrix={"n": list(range(40))}, env={"N": "{{ n }}"})


def headings(result):
    return re.findall(r"^CAUSE of (\d+) failures", result.stdout, re.MULTILINE)


def test_40_failures_of_one_cause_fit_in_a_screen(project):
    project.spec(MANY, shell("good", "true", matrix={"n": list(range(40))}))
    quiet = project.run("-q")
    assert (quiet.code, quiet.stderr, headings(quiet)) == (1, "", ["40"])
    assert len(quiet.stdout.splitlines()) <= 24, quiet
    assert ("PASS" in quiet.stdout, "rerun:" in quiet.stdout) == (False, True)
    usual = project.run().stdout.partition("CAUSE")[2]
    assert (usual.count("rerun:"), len(set(re.findall(r"a::copy\[n=\d+\]", usual)))) == (1, 40)
    assert project.run("-v").stdout.count("rerun:") == 40
    assert project.run("-q", "-v").code == 2


def test_other_causes_stay_apart_and_new_ones_come_first(project):
    others = [shell(name, f"echo '{name}' >&2; exit 1", matrix={"n": [1, 2, 3]}) for name in ("error: a", "error: b")]
    project.spec(MANY, *others, steered(project, "late", matrix={"n": [1, 2]}))
    assert headings(night(project, "-q", scripts={"late": "true"})) == ["40", "3", "3"]
    result = night(project, "-q", scripts={"late": "kill -SEGV $$"})
    assert headings(result) == ["2", "40", "3"]
    assert "AND 1 more cause, of 3 failures" in result.stdout
    assert "CAUSE of 2 failures, 2 new: exit_code: expected 0, actual signal SIGSEGV" in result.stdout


@given(st.integers(0, 2**64), st.floats(), st.uuids(), st.integers(-999, 999))
def test_numbers_and_addresses_make_no_other_cause(address, value, uuid, count):
    said = f"error at {address:#x} on GPU-{uuid} (0000:{count % 256:02x}:00.0): got {value}, not {count} in k.cu:7"
    assert without_particulars(said) == "error at # on GPU# (#): got #, not # in #"


def test_repeats_give_pass_rates(project):
    project.spec(shell("good", "true"), shell("once", f"mkdir {project.path}/made"), shell("skips", "exit 77"))
    result = project.run("--repeat", 4)
    assert "pass rates:\n  1/4 (25%)  a::once\n  4/4 (100%)  a::good\n" in result.stdout
    assert "1/4 (25%)  a::once" in project.hitrun("merge", "hitrun-out", "--out", "merged", "-q").stdout


@pytest.fixture
def flaky(project):
    project.spec(shell("t", f"rmdir {project.path}/made || ! mkdir {project.path}/made", retries=1), shell("u", "true"))
    return project


def test_fail_on_flaky(flaky):
    assert flaky.run("--out", "lenient").code == 0
    result = flaky.run("--fail-on-flaky")
    assert (result.code, result.statuses) == (1, {"t": "flaky", "u": "passed", "flaky a::t": "error"})
    assert result.junit.get("errors") == "1"
    for words in (("lenient", "--fail-on-flaky"), ("hitrun-out",), ("hitrun-out", "--fail-on-flaky")):
        merged = flaky.hitrun("merge", *words, "--out", "merged")
        assert (merged.code, merged.statuses) == (1, result.statuses)
    (flaky.path / "hitrun-out/results.json").unlink()
    assert flaky.hitrun("merge", "hitrun-out", "--out", "merged").statuses == result.statuses  # From the journal.
    assert flaky.run("--last-failed").statuses == {"t": "flaky"}


def test_fail_on_flaky_under_ctest(flaky):
    configure(flaky, "--fail-on-flaky")
    assert ctest(flaky) == (8, {"a::t": "Failed", "a::u": "Passed"})


@pytest.mark.parametrize(
    ("script", "keys", "said"),
    [
        (
            "test $ROCR_VISIBLE_DEVICES != 3",
            {},
            "A card is at fault: tests fail on GPU 0000:0e:00.0 and pass on other GPUs.",
        ),
        ("test $N -ge 20", {}, "The code is most likely at fault: cases failed on 4 different GPUs."),
        ("test $N != 7", {}, "The only failure was on GPU 0000:"),
        ("false", {"gpus": "all"}, "so hitrun cannot tell the code from a card"),
        ("false", {"gpus": 0}, "No card is involved"),
    ],
)
def test_it_says_whether_the_code_or_a_card_is_at_fault(project, script, keys, said):
    project.spec(shell("t", f"sleep 0.02; {script}", matrix={"n": list(range(40))}, env={"N": "{{ n }}"}, **keys))
    assert said in project.run("-q").stdout


def test_plain_bugs_do_not_hide_where_the_other_failures_gather(project):
    copies = shell("copy", "test $ROCR_VISIBLE_DEVICES != 2", each="device", matrix={"n": [1, 2, 3]})
    project.spec(copies, shell("bug", "false", each="device", matrix={"n": [1, 2, 3]}))
    result = project.run("-q", "--no-cross-check")
    assert "points to the code. All 3 other failures were on GPU 0000:0b:00.0." in result.stdout


def test_plain_bugs_point_to_no_card(project):
    project.spec(shell("good", "true"), shell("bug", "false", matrix={"n": [1, 2]}))
    assert "on GPU 0000:05:00.0, and no other GPU ran a test.\n" in project.run("-j1", "--no-cross-check").stdout
    assert "The code is most likely at fault" in project.run("-j1", "--retries", "1").stdout


def test_with_one_gpu_it_says_nothing_of_code_or_card(project):
    project.spec(shell("t", "false"), shell("u", "false"))
    assert "All 2 failures were on GPU 0000:05:00.0. To check" in project.run("--pin-devices", "0").stdout
    result = project.run(sim="mi300x:1")
    assert ("card" in result.stdout, "Code or card" in (result.out / "report.html").read_text()) == (False, False)


def test_the_quiet_summary_is_short_for_any_number_of_causes(tmp_path, capsys):
    def summary(count):
        terminal = Terminal()
        terminal.quiet = True
        words = ["".join(letters) for letters in islice(product("ghijklmnop", repeat=3), count)]
        kinds = {"failed": {}, "skipped": {"change": "newly_skipped"}, "error": {"unfinished": True}, "passed": {}}
        with Journal.create(tmp_path) as journal:
            report = journal.report(RunInfo("amd", compared=True, notes=words))
            report.extend(
                CaseResult(f"a::{status} {word}", word, "a", status, 0.0, message=word, warnings=(word,), **more)
                for status, more in kinds.items()
                for word in words
            )
            closing.conclude(report, [], terminal)
        return capsys.readouterr().out

    assert len(summary(20).splitlines()) == len(summary(1000).splitlines()) < 70
    assert "AND 17 more causes, of 17 failures" in summary(20)


def test_no_card_is_blamed_for_a_program_that_never_started(project):
    project.write("specs/crlf.sh", b"#!/bin/sh\r\ntrue\r\n").chmod(0o755)
    project.write("specs/hides.sh", '#!/bin/sh\n"$@" | cat\n').chmod(0o755)
    project.spec(
        {"name": "missing", "run": "./nope"},
        {"name": "unlisted", "run": "./nope", "framework": "gtest"},
        {"name": "crlf", "run": "./crlf.sh"},
        {"name": "wrapped", "run": "true", "wrap": "./hides.sh"},
        shell("not excused", "nope", xfail="a bug"),
    )
    result = project.run()
    assert (set(result.statuses.values()), "No card is involved" in result.stdout) == ({"error"}, True), result
    assert "has Windows line endings (CRLF)" in result.cases["crlf"]["message"]
