"""The verdict on ranks, for endings that real launchers give only now and then."""

import pytest

from hitrun.judge.findings import Findings
from hitrun.judge.ranks import StrandedRank, ending_of_job, judge_ranks
from hitrun.judge.seen import Rank, Seen
from hitrun.plan.cases import Case
from hitrun.spec.discovery import find_specs
from hitrun.spec.loader import Loader, Trees

STRANDED = StrandedRank(1, -15, was_stopped=True)


@pytest.mark.parametrize(
    ("expect", "ranks", "launcher", "status", "said"),
    [
        ({}, [Rank(0, 0), Rank(1, 0)], 0, "passed", ""),
        ({}, [Rank(0, 0), Rank(1, 0)], 1, "failed", "but the launcher with exit code 1"),
        ({}, [Rank(0, 0)], 0, "error", "rank 1 did not start"),
        ({}, [Rank(0, 0), Rank(1, None)], 0, "failed", "rank 1 did not get to the end"),
        ({}, [Rank(0, 0), Rank(1, 0, was_stopped=True)], 0, "failed", "rank 1 did not get to the end"),
        ({}, [Rank(0, 77), Rank(1, None)], 1, "failed", "rank 1 did not get to the end"),
        ({}, [Rank(0, 77), Rank(1, 1)], 77, "failed", "rank 1 ended with exit code 1"),
        ({}, [Rank(0, 77), STRANDED], 1, "error", "rank 1 did not end, and had to be stopped"),
        ({}, [Rank(1, 2), Rank(0, 2)], 0, "failed", "ranks 0, 1 ended with exit code 2"),
        ({"exit_code": 3}, [Rank(0, 3), STRANDED], 0, "failed", "rank 1 did not end"),
        ({"exit_code": 3}, [Rank(0, None), Rank(1, None)], 3, "passed", ""),
        ({"exit_code": 3}, [Rank(0, -11), Rank(1, None)], 3, "failed", "rank 0 ended with signal SIGSEGV"),
        ({"exit_code": {"not": 0}}, [Rank(0, None), Rank(1, None)], 137, "failed", "did not get to the end"),
        ({"exit_code": 77}, [Rank(0, 77), Rank(1, 77)], 0, "passed", ""),
    ],
)
def test_a_verdict_from_each_ranks_ending(project, expect, ranks, launcher, status, said):
    path = project.spec({"name": "t", "run": "true", "ranks": 2, **({"expect": expect} if expect else {})})
    (test,) = Loader("amd", str(project.path), Trees()).load(find_specs([str(path)])).tests
    seen, findings = Seen(ending_of_job(test.body, ranks, launcher), ranks=tuple(ranks)), Findings()
    judge_ranks(Case.for_test(test, ""), seen, findings)
    found, message, _ = findings.gravest()
    assert (found, said in message) == (status, True), message
