"""Catch2 2 and 3: listing a program's cases, and choosing some."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence, Set
from pathlib import Path

from hitrun.discover import amd_suite
from hitrun.discover.catch2_arguments import sort_arguments
from hitrun.discover.catch2_console import ConsoleFollower
from hitrun.discover.catch2_listing import Entry, entries
from hitrun.discover.catch2_patterns import Patterns
from hitrun.discover.catch2_xml import XmlFollower
from hitrun.discover.errors import ListingError, NoCasesError
from hitrun.discover.framework import Ask, Choice, Program, without
from hitrun.plan.cases import Address, InnerCase

# Under Bazel, version 3 takes shards, another reporter and a filter from variables.
_BAZEL_OUTPUT = ("XML_OUTPUT_FILE", "TEST_TOTAL_SHARDS", "TEST_SHARD_INDEX", "TEST_SHARD_STATUS_FILE")
_BAZEL = (*_BAZEL_OUTPUT, "TESTBRIDGE_TEST_ONLY", "BAZEL_TEST")


async def list_cases(program: Program, ask: Ask, folder: str) -> list[InnerCase]:
    arguments, plain = sort_arguments(program), without(program.environment, _BAZEL)
    _, answer = await ask([*arguments.for_listing(), "--libidentify", "*"], plain | amd_suite.LOGGING)
    identity = answer.decode(errors="replace")
    if not (found := re.search(r"^framework: +Catch.*\nversion: +(\d+)", identity, re.MULTILINE)):
        raise ListingError("it does not answer as a Catch2 program does")
    version = int(found[1])
    environment = without(program.environment, _BAZEL_OUTPUT)
    listed = await entries(version, ask, arguments.for_listing(), environment, f"{folder}/listed.xml")
    if not listed:
        raise NoCasesError(filtered=arguments.has_filter or "TESTBRIDGE_TEST_ONLY" in environment)
    # A name may also match a case that is hidden, or that the filter leaves out.
    patterns = Patterns(await entries(version, ask, [*arguments.for_listing(), ",*"], plain, f"{folder}/all.xml"))
    disabled = amd_suite.disabled_cases(identity, [entry.title for entry in listed])
    bare = version == 2 and amd_suite.hides_its_list(program.path, identity)
    cases: dict[str, InnerCase] = {}
    for place, entry in enumerate(listed):
        name = _free_name(entry, cases.keys())
        pattern, has_twin = patterns.of(entry)
        address = Address(entry.title, pattern, place, entry.line, version, has_twin, bare)
        cases[name] = InnerCase(name, disabled.get(entry.title, ""), entry.tags, has_twin or bare, address)
    return list(cases.values())


def _free_name(entry: Entry, taken: Set[str]) -> str:
    """Version 3 allows one name under different tags, or in different fixtures."""
    name = os.fsencode(entry.title).decode(errors="replace")
    if name in taken and entry.tags:
        name += " " + "".join(f"[{tag}]" for tag in entry.tags)
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name} #{number}"
    return free


def choose(program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False) -> Choice:
    """The cases are from `list_cases`."""
    order = sorted(cases, key=lambda case: case.address.place)
    first, own = order[0].address, sort_arguments(program)
    environment = without(program.environment, _BAZEL)
    if first.bare and not own.options and not re.search(r'^-|^exclude:|[\\,\[\]"~*]', first.title):
        follower = ConsoleFollower(order[0], "", has_durations=False)
        return Choice([*own.launcher, first.title], environment, order, follower)
    arguments = own.for_choosing()
    if len(order) == 1:
        arguments.append(first.pattern)
    else:
        Path(folder, "cases").write_bytes(b"\n".join(os.fsencode(case.address.pattern) for case in order))
        arguments += ["--input-file", f"{folder}/cases"]
    if len(order) > 1 or first.has_twin:
        arguments += ["--order", "decl", "--reporter", "xml"]
        if stop_at_failure and len(order) > 1 and not {"-a", "--abort"} & set(arguments):
            arguments.append("--abort")
        return Choice(arguments, environment, order, XmlFollower(order))
    # The XML reporter keeps std::cout and std::cerr back until a case ends, and loses them if it never does.
    arguments += ["--reporter", "console", "--durations", "yes"]
    unwrapped = f"{folder}/compact.txt"
    if first.version == 2:
        arguments += ["--use-colour", "no"]
    else:
        arguments += ["--colour-mode", "none", "--reporter", f"compact::out={unwrapped}"]
    return Choice(arguments, environment, order, ConsoleFollower(order[0], unwrapped))
