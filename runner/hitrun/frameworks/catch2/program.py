"""Catch2: listing a program's cases, and choosing some."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence, Set
from pathlib import Path

from hitrun.frameworks.base import Ask, Choice, Console, Framework, ListingError, Named, NoCasesError, Program, without
from hitrun.frameworks.catch2 import amd_suite
from hitrun.frameworks.catch2.arguments import has_only_options, sort_arguments
from hitrun.frameworks.catch2.console import Catch2Console, names_a_case
from hitrun.frameworks.catch2.following import ConsoleFollower, XmlFollower
from hitrun.frameworks.catch2.listing import Entry, Patterns, entries
from hitrun.plan.cases import Address, InnerCase

# Under Bazel, version 3 takes shards, another reporter and a filter from variables.
_BAZEL_OUTPUT = ("XML_OUTPUT_FILE", "TEST_TOTAL_SHARDS", "TEST_SHARD_INDEX", "TEST_SHARD_STATUS_FILE")
_BAZEL = (*_BAZEL_OUTPUT, "TESTBRIDGE_TEST_ONLY", "BAZEL_TEST")
# Catch2 holds every case against every name, and repeats all the names in one tag.
_LONGEST_NAMES = 32 << 10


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


class Catch2(Framework):
    name = "catch2"
    skip_code = 4
    failure_codes = (1, 42)  # Older versions count the failed assertions, and stop at the first.
    totals = re.compile(r"assertions|test.cases?|tests.passed|PASSED")
    loses_output_in_crash = True
    has_exact_names = False

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        arguments, plain = sort_arguments(program), without(program.environment, _BAZEL)
        answer = await ask([*arguments.for_listing(), "--libidentify", "*"], plain | amd_suite.LOGGING)
        identity = answer.stdout.decode(errors="replace")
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

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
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

    def most_at_once(self, cases: Sequence[Address]) -> int:
        sizes = itertools.accumulate(len(case.pattern) + len("&quot;") * 2 for case in cases)
        return max(1, sum(size <= _LONGEST_NAMES for size in sizes))

    def console(self, command: Sequence[str]) -> Console:
        return Catch2Console(command)

    def named_by(self, command: Sequence[str], variables: Set[str]) -> Named | None:
        if not (names_a_case(command) and has_only_options(command[2:])):
            return None
        return Named((command[0], *command[2:]), re.sub(r"\\(.)", r"\1", command[1]))
