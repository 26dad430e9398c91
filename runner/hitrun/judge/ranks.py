"""The verdict on a program that ran as several ranks."""

from __future__ import annotations

from hitrun.judge.attempt import ProgramRun
from hitrun.judge.programs import judge_program
from hitrun.judge.verdict import Verdict
from hitrun.plan.cases import Case


def judge_ranks(case: Case, seen: ProgramRun, verdict: Verdict) -> None:
    judge_program(case, seen, verdict)
