"""Evidence that GoogleTest or Catch2 ran, in a test of a CTest folder. A `main` may return 0 without calling it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import structs

from hitrun.discover import gtest
from hitrun.discover.catch2_arguments import prints_totals
from hitrun.discover.discovered import names_catch2_case
from hitrun.discover.framework import Program
from hitrun.discover.unchanged import discovered_gtest_case, has_totals
from hitrun.execute.launch import LaunchError
from hitrun.execute.runner import Launch
from hitrun.judge.attempt import ProgramRun
from hitrun.plan.cases import Case
from hitrun.plan.imported import Imported

_REPEAT_COUNT = re.compile(r"(?:\bGTEST_REPEAT|--gtest_repeat)=([^\s;&|)]*)")


def refuse_no_repeats(test: Imported, launch: Launch) -> None:
    """GoogleTest would exit with 0, and print nothing that shows it. A wrapper or a shell's line may set the count."""
    counts = _REPEAT_COUNT.findall(" ".join(launch.command))
    environment = {"GTEST_REPEAT": counts[-1].strip("'\"")} if counts else launch.environment
    if gtest.repeats_of(Program(launch.command[0], launch.command[1:], environment, test.folder)) == 0:
        raise LaunchError("GoogleTest runs no case when --gtest_repeat or GTEST_REPEAT is 0 or empty")


def _check_gtest(mark: str, seen: ProgramRun) -> ProgramRun:
    has_removed_mark = bool(mark) and not os.path.exists(mark)
    if has_removed_mark or has_totals(seen.in_stdout | seen.in_stderr):
        return seen
    return structs.replace(seen, unended="GoogleTest")


def _check_catch2(command: tuple[str, ...], seen: ProgramRun) -> ProgramRun:
    if has_totals(seen.in_stdout | seen.in_stderr) or not (names_catch2_case(command) and prints_totals(command[1:])):
        return seen
    return structs.replace(seen, unended="Catch2")


def ask_for_end(case: Case, launch: Launch, borrow_folder: Callable[[], str]) -> None:
    assert case.imported
    command = case.imported.command
    if not discovered_gtest_case(command[1:]):
        launch.findings.append(partial(_check_catch2, command))
        return
    mark = ""
    # GoogleTest removes this file at its end, whatever it prints. Behind a launcher it may be unable to reach it.
    if launch.command[1].startswith("--gtest_filter=") and not case.body.ranks:
        mark = launch.environment["TEST_PREMATURE_EXIT_FILE"] = f"{borrow_folder()}/unfinished"
        Path(mark).touch()
    launch.findings.append(partial(_check_gtest, mark))
