"""The history file: damage, other writers, kills and pruning."""

import contextlib
import random
import shutil
import sqlite3
import subprocess
import sys

import pytest

from harness import DATA, shell, wait_until
from history_tools import add_runs, changes, findings, night, run_count
from hitrun.commands.history import lines
from hitrun.model.results import CaseResult, Metric, RunInfo
from hitrun.report.causes import fingerprint
from hitrun.store.history import database, editing
from hitrun.store.history import findings as finder
from hitrun.store.history.digest import Digest, SeriesKey
from hitrun.store.history.table import every_table

# It has changed the file itself by the time that it waits, as its cache is too small.
HALF_DONE = """
import sqlite3, sys
database = sqlite3.connect("h.db", isolation_level=None)
database.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM runs; UPDATE results SET devices = zeroblob(900000)")
print("writing", flush=True)
sys.stdin.read()
"""


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def overwrite_last_page(path):
    path.write_bytes(path.read_bytes()[:-4096] + b"\xa5" * 4096)


def as_another_programs(path):
    path.unlink()
    execute(path, "CREATE TABLE theirs (x)")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "has format version 2, which needs a newer hitrun"),
        (lambda path: path.write_text("notes\n" * 100), "is damaged"),
        (lambda path: path.write_text("\n"), "is not hitrun's"),
        (lambda path: path.write_bytes(path.read_bytes()[:10000]), "is damaged"),
        (lambda path: execute(path, "UPDATE results SET statuses = x'0102'"), "is damaged"),
        (lambda path: execute(path, "DELETE FROM cases"), "is damaged"),
        (overwrite_last_page, "is damaged"),
        (as_another_programs, "is not hitrun's"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left(project, spoil, said):
    project.spec(shell("t", "true"))
    night(project)
    spoil(path := project.path / "h.db")
    before = path.read_bytes()
    result = night(project)
    assert (result.code, result.statuses, f"h.db {said}" in result.stdout) == (0, {"t": "passed"}, True), result
    assert f"h.db {said}" in (result.out / "junit.xml").read_text().replace("&apos;", "'")
    for words in ((), ("--keep", 1), ("--add", "hitrun-out")):
        refused = project.hitrun("history", "h.db", *words)
        assert (refused.code, f"h.db {said}" in refused.stderr) == (2, True), refused
    assert path.read_bytes() == before


def test_a_place_that_cannot_be_written_costs_no_report(project):
    project.spec(shell("t", "false"))
    for place in ("specs", "specs/a.yaml/h.db"):
        result = project.run("--history", place)
        assert (result.code, result.statuses, f"{place} cannot be used" in result.stdout) == (1, {"t": "failed"}, True)
    assert project.run("--history", "new folder/é?#%41.db").code == 1
    assert (project.path / "new folder/é?#%41.db").stat().st_size


def test_any_spoiled_byte_is_harmless_or_a_clear_error(tmp_path):
    whole, chance, errors = (DATA / "history-1.db").read_bytes(), random.Random(1), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for _ in range(600):
        spoiled = bytearray(whole)
        spoiled[chance.choice(used)] = chance.randrange(256)
        (tmp_path / "h.db").write_bytes(spoiled)
        try:
            with database.reading(str(tmp_path / "h.db")) as stored:
                tables = every_table(stored)
        except database.HistoryError:
            errors += 1
            continue
        assert all(list(lines(finder.find(table, lambda _: True))) for table in tables)
    assert errors > 100


def test_format_1_opens_whole(project):
    """The stored file is never made again: users have files like it."""
    shutil.copy(DATA / "history-1.db", project.path / "h.db")
    (found,) = findings(project)
    listed = {name: [each["id"] for each in found[name]] for name in ("failing", "flaky", "slower", "drifting")}
    assert listed == {"failing": ["a::broken"], "flaky": ["a::flaky"], "slower": ["a::slow"], "drifting": ["a::sinks"]}
    assert (len(found["runs"]), sum(device["failures"] for device in found["devices"])) == (20, 5)
    project.spec(shell("broken", "false"))
    result = night(project)
    assert (changes(result), len(result.report["run"]["vanished"])) == ({"broken": "known_failure"}, 5)
    project.spec(shell("broken", "exit 3"))  # The file had no causes, and now has those of one run.
    assert (changes(night(project)), run_count(project)) == ({"broken": "new_failure"}, 22)


@pytest.mark.slow
def test_runs_that_write_at_once_lose_nothing(project):
    project.spec(shell("t", "true", gpus=0))
    project.run()
    started = [project.start_run("--history", "h.db", "--out", f"out-{number}") for number in range(12)]
    ids = {project.finish(each).report["run"]["id"] for each in started}
    assert {run["id"] for run in findings(project)[0]["runs"]} == ids
    assert len(ids) == 12


def test_a_writer_that_is_killed_loses_nothing(project):
    project.spec(shell("t", "false"))
    night(project)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HALF_DONE], cwd=project.path, text=True, **pipes) as writer:
        assert writer.stdout.readline() == "writing\n"
        waiting = project.start_run("--history", "h.db")
        assert (project.path / "h.db").stat().st_size > 500_000
        writer.kill()
    assert (changes(project.finish(waiting)), run_count(project)) == ({"t": "known_failure"}, 2)
    assert [path.name for path in project.path.glob("h.db*")] == ["h.db"]


def test_it_keeps_no_output(project):
    project.spec(shell("t", "echo secret-$((6 * 7)); false"))
    assert "secret-42" in night(project).stdout
    assert b"secret" not in (project.path / "h.db").read_bytes()


@pytest.mark.slow
def test_pruning_keeps_the_last_runs_of_each_kind_and_the_last_whole_one(project):
    project.spec(shell("t", "true"), shell("u", "true"))
    add_runs(project, project.run(), [{}] * 200)
    night(project, sim="mi210:1")
    parts = [night(project, "-k", "t").report["run"]["id"] for _ in range(3)]
    size = (project.path / "h.db").stat().st_size
    assert project.hitrun("history", "h.db", "--keep", 2).stdout == "hitrun: removed 200 runs\n"
    other, own = findings(project)
    assert (len(other["runs"]), [run["id"] for run in own["runs"]]) == (1, ["day-199", *parts[1:]])
    assert (project.path / "h.db").stat().st_size < size


def add_and_prune(path, day, names, paths):
    cases = [
        CaseResult(f"a::{name}", name, "a", "passed", day, test="a::", metrics={"bw": Metric(day)}) for name in names
    ]
    with database.writing(path, shrink=True) as stored:
        editing.add(stored, Digest(RunInfo("amd", id=str(day), started=day, paths=paths), cases, fingerprint))
        editing.prune(stored, 2)
    with database.reading(path) as stored:
        return every_table(stored)[0]


def test_pruning_forgets_names_that_are_gone_and_keeps_the_values_of_the_others(tmp_path):
    for day in range(1, 21):
        table = add_and_prune(str(tmp_path / "h.db"), day, [f"at {day}", *["stays"] * (day > 3)], ["specs"])
    assert (
        set(table.cases) == {key.case for key in table.series} == {"a::stays", *(f"a::at {n}" for n in range(16, 21))}
    )
    assert [point.value for point in table.last_points(SeriesKey("a::stays", "bw", ""), 9)] == [16, 17, 18, 19, 20]
    assert (table.record("a::at 19"), table.last_seconds(table.cases["a::at 19"], 9)) == ("\0\0\0p\0", [19])


@pytest.mark.parametrize("are_whole", [False, True])
def test_pruning_spares_only_so_many_runs(tmp_path, monkeypatch, are_whole):
    monkeypatch.setattr(editing, "_MOST_SPARED", 3)
    for day in range(1, 11):
        table = add_and_prune(str(tmp_path / "h.db"), day, [f"at {day}"], [f"build-{day}"] if are_whole else None)
    assert [row.run.id for row in table.rows] == ["6", "7", "8", "9", "10"]


@pytest.mark.parametrize("lock", ["EXCLUSIVE", "IMMEDIATE"])
@pytest.mark.slow
def test_a_signal_ends_the_wait_for_the_file(project, lock):
    project.spec(shell("t", "true", gpus=0))
    night(project)
    with contextlib.closing(sqlite3.connect(project.path / "h.db", isolation_level=None)) as holder:
        holder.execute(f"BEGIN {lock}")
        process = project.start_run("--history", "h.db")
        assert any(line.startswith("PASS") for line in process.stdout)
        process.terminate()
        wait_until(lambda: process.poll() is not None)
    result = project.finish(process)
    assert (result.code, result.junit.get("failures"), run_count(project)) == (143, "0", 1)
