"""`ranks` with `framework`, under each MPI."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from framework_programs import build_with, built, framework_of
from hitrun.launch.mpi_following import Frames
from mpi_tools import MPIS, prefix_of, use_mpi

LIBRARY = """
#include <mpi.h>
static int rank;
int begin_mpi(void) { MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); return rank; }
int sum_of_ranks(void) { int sum; MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); return sum; }
int end_mpi(void) { return MPI_Finalize(); }
"""
STATUSES = {
    "Passes": "passed",
    "FailsOnOne": "failed",
    "SkipsOnOne": "skipped",
    "Skips": "skipped",
    "LeavesOnOne": "failed",
}


def on_two_ranks(project, mpi, kind):
    use_mpi(project, mpi)
    prefix, library = prefix_of(mpi), project.path / "libranks.so"
    command = [prefix / "bin/mpicc", "-shared", "-fPIC", "-xc", "-", "-o", library, f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(command, input=LIBRARY, text=True, env=os.environ | {"OMPI_CC": "cc", "MPICH_CC": "cc"}, check=True)
    framework = framework_of(kind)
    program = build_with(kind, "rank_cases.cpp", project.path / kind, [f"-D{framework.upper()}"], [str(library)])
    return {"name": "t", "run": program, "framework": framework, "ranks": 2, "gpus": 0}


def by_case(result):
    return {name.removeprefix("t[case=R.").removesuffix("]"): case for name, case in result.cases.items()}


def statuses(result):
    return {name: case["status"] for name, case in by_case(result).items()}


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize("kind", ["gtest", "catch2-3", "doctest"])
def test_a_case_passes_only_if_it_does_on_every_rank(project, mpi, kind):
    test = on_two_ranks(project, mpi, kind)
    project.spec(test | {"env": {"ZERO": "1"}})
    result = project.hitrun("specs", "--batch")
    assert statuses(result) == STATUSES
    assert by_case(result)["SkipsOnOne"]["message"] == "no second card"
    assert "rank_cases.cpp:25 on rank 1" in result.stdout

    project.spec(test | {"env": {"QUIET": "1"}})
    result = project.hitrun("specs", "-k", "Passes|Fails|Skips\\]")
    assert statuses(result) == {name: STATUSES[name] for name in ("Passes", "FailsOnOne", "Skips")}


def test_googletest_shows_that_a_silent_rank_left_early(project):
    project.spec(on_two_ranks(project, "open-mpi", "gtest") | {"env": {"QUIET": "1"}})
    assert statuses(project.hitrun("specs", "-k", "Leaves")) == {"LeavesOnOne": "failed"}


def test_googletests_own_report_has_another_ranks_failure(project):
    report = project.path / "own.xml"
    project.spec(on_two_ranks(project, "open-mpi", "gtest") | {"env": {"GTEST_OUTPUT": f"xml:{report}"}})
    project.hitrun("specs", "-k", "Passes|Fails")
    assert [case.get("name") for case in ElementTree.parse(report).iterfind(".//testcase[failure]")] == ["FailsOnOne"]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_frames_may_be_cut_anywhere(size):
    data, frames, said = b"0 4\n1 2\n1 2\nhi-1 2\nx\nstray\n0 1\n!", Frames(), {-1: b"", 0: b"", 1: b""}
    for start in range(0, len(data), size):
        for rank, piece in frames.pieces(data[start : start + size]):
            said[rank] += piece
    assert said == {-1: b"x\nstray\n", 0: b"1 2\n!", 1: b"hi"}


def test_catch2_2_lists_on_stdout_and_exits_with_its_count(project, shared_builds):
    use_mpi(project, "open-mpi")
    test = {"run": built("catch2-2", shared_builds), "framework": "catch2", "gpus": 0}
    project.spec(test | {"name": "alone"}, test | {"name": "ranks", "ranks": 2})
    listed = project.hitrun("list", "specs", "--cases").stdout
    assert listed.count("alone[case=") == listed.count("ranks[case=") > 1


@pytest.mark.parametrize("mpi", MPIS)
def test_stream_shows_the_ranks_words_without_hitruns_marks(project, mpi):
    project.spec(on_two_ranks(project, mpi, "gtest") | {"env": {"ZERO": "1"}})
    result = project.hitrun("specs", "--stream", "-k", "FailsOnOne")
    assert statuses(result) == {"FailsOnOne": "failed"}
    streamed = [line.partition(" | ")[2] for line in result.stdout.splitlines() if line.startswith("a::t[case=")]
    assert streamed == by_case(result)["FailsOnOne"]["stdout"].splitlines()
    assert streamed.count("[ RUN      ] R.FailsOnOne") == 2
