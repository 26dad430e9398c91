"""Catch2: reading the lists of cases that versions 2 and 3 give."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from hitrun.discover.errors import ListingError
from hitrun.discover.framework import Ask
from hitrun.discover.xml_files import read_listing


class Entry(Struct, frozen=True):
    title: str
    tags: tuple[str, ...]
    line: int


async def entries(version: int, ask: Ask, arguments: list[str], environment: dict[str, str], path: str) -> list[Entry]:
    """In the order of their declaration. `path` is a file that does not exist yet."""
    arguments = [*arguments, "--list-tests", "--order", "decl"]
    if version == 2:
        # One list has whole names and the other has tags.
        both = ["--list-test-names-only", "--verbosity", "high", "--use-colour", "no"]
        code, text = await ask([*arguments, *both], environment)
        return _read_text(text, code)
    code, _ = await ask([*arguments, "--reporter", "xml", "--out", path], environment)
    return [
        Entry(case.findtext("Name", ""), _tags(case.findtext("Tags", "")), int(case.findtext("SourceInfo/Line", "0")))
        for case in read_listing(path, code).iterfind("TestCase")
    ]


def _tags(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\[([^\]]+)\]", text))


def _read_text(text: bytes, exit_code: int) -> list[Entry]:
    total = re.search(rb"^(\d+) (?:matching )?test cases?\n\n", text, re.MULTILINE)
    if not total:
        raise ListingError(f"asked for its cases, it gave no list (exit code {exit_code})")
    # Each name's place in the source tells it from what the program prints itself.
    found = re.findall(rb"^(.*)\t@.*:(\d+)$", text[total.end() :], re.MULTILINE)
    if len(found) != int(total[1]):
        raise ListingError(f"it listed {len(found)} Catch2 cases, and counts {int(total[1])}")
    names = [re.sub(rb'^"(#.*)"$', rb"\1", name) for name, _ in found]
    tags = _wrapped_tags(names, text[: total.start()].split(b"\n"))
    return [Entry(os.fsdecode(name), own, int(line)) for name, own, (_, line) in zip(names, tags, found, strict=True)]


def _wrapped_tags(names: Sequence[bytes], lines: Sequence[bytes]) -> list[tuple[str, ...]]:
    """A case's name starts two spaces in, and its tags are six in. Both are wrapped."""
    texts = [b""] * len(names)
    current = -1
    for line in lines:
        is_next = current + 1 < len(names) and (b"  " + names[current + 1]).startswith(line.removesuffix(b"-"))
        if is_next and line.strip():
            current += 1
        elif current >= 0 and line.startswith(b" " * 6):
            # A line is broken at a space, which is lost, or beside punctuation.
            at_space = texts[current][-1:].isalnum() and line[6:7].isalnum()
            texts[current] += (b" " if at_space else b"") + line[6:]
    return [_tags(text.decode(errors="replace")) for text in texts]
