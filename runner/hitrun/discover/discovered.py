"""The GoogleTest or Catch2 case behind a test that `gtest_discover_tests` or `catch_discover_tests` has added."""

from __future__ import annotations

import functools
import mmap
import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from hitrun.discover.unchanged import discovered_gtest_case
from hitrun.plan.cases import InnerCase

_CATCH2_NAME = re.compile(r'(?!-|exclude:)(?:[^\\,\[\]"~*]|\\[\\,\[\];])+')


class Discovered(Struct, frozen=True):
    framework: str
    program: tuple[str, ...]  # The command without the word that chooses the case.
    name: str


@functools.cache
def _has_catch2(path: str) -> bool:
    """Looked up, not asked: another program could take the question for an order."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            return contents[:4] == b"\x7fELF" and max(contents.find(b"--libidentify"), contents.find(b"libCatch2")) >= 0
    except (OSError, ValueError):
        return False


def names_catch2_case(command: Sequence[str]) -> bool:
    return len(command) > 1 and bool(_CATCH2_NAME.fullmatch(command[1])) and _has_catch2(command[0])


def behind(command: Sequence[str]) -> Discovered | None:
    """None for any other command, such as one that starts with a launcher."""
    if len(command) < 2:
        return None
    path, choice, *rest = command
    name = discovered_gtest_case(command[1:])
    if name and choice == f"--gtest_filter={name}" and "\n" not in name:
        changes_what_runs = any(re.match("--gtest_(filter|repeat|flagfile|list_tests)", word) for word in rest)
        return None if changes_what_runs else Discovered("gtest", (path, *rest), name)
    if names_catch2_case(command):
        from hitrun.discover.catch2_arguments import has_only_options

        name = re.sub(r"\\(.)", r"\1", choice)
        return Discovered("catch2", (path, *rest), name) if has_only_options(rest) else None
    return None


def by_sole_title(listed: Sequence[InnerCase]) -> dict[str, InnerCase]:
    """The Catch2 cases that their bare name would run, with no other beside them."""
    counts = Counter(case.address.title.lower() for case in listed)
    plain = (case for case in listed if not (case.alone or case.skip))
    return {case.address.title: case for case in plain if counts[case.address.title.lower()] == 1}
