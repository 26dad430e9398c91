"""GoogleTest: the flags and variables that a program is given."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hitrun.frameworks.base import Program


def flags_of(program: Program) -> dict[str, str]:
    """The last value of each, by its name without `--gtest_`."""
    found = (re.fullmatch(r"--gtest_(\w+)(?:=(.*))?", word, re.DOTALL) for word in _with_flag_files(program))
    return {flag[1]: flag[2] or "" for flag in found if flag}


def _with_flag_files(program: Program) -> Iterator[str]:
    for word in program.arguments:
        yield word
        if word.startswith("--gtest_flagfile="):
            with contextlib.suppress(OSError):  # The program will complain of it.
                yield from Path(program.cwd, word.partition("=")[2]).read_text(errors="replace").splitlines()


def overrides(flags: dict[str, str]) -> list[str]:
    """They undo the flags that would hide a case, or move it."""
    neutral = {"list_tests": 0, "brief": 0, "shuffle": 0, "total_shards": -1, "shard_index": -1}
    return [f"--gtest_{name}={value}" for name, value in neutral.items() if name in flags]


def runs_disabled(program: Program, flags: dict[str, str]) -> bool:
    if "also_run_disabled_tests" in flags:
        return not flags["also_run_disabled_tests"].startswith(("0", "f", "F"))
    return program.environment.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"


def repeats_of(program: Program) -> int:
    text = flags_of(program).get("repeat", program.environment.get("GTEST_REPEAT", "1"))
    try:
        return int(text or 0)  # As GoogleTest reads an empty one.
    except ValueError:
        return 1


def filters_in(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if word.startswith("--gtest_filter=")]


def discovered_case(arguments: Sequence[str]) -> str | None:
    """The case that a test is named for, if the words after the program are as `gtest_discover_tests` writes them."""
    filters = filters_in(arguments)
    if not filters or "--gtest_also_run_disabled_tests" not in arguments:
        return None
    name = filters[0].partition("=")[2]
    return name if re.fullmatch(r"[^-:*?]+\.[^-:*?]+", name) else None
