"""Catch2: the lists of cases that versions 2 and 3 give, and for each case a filter that takes no other.

Catch2 ignores letter case, and takes a `*` at either end of a name as a wildcard even when it is escaped.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from hitrun.frameworks.base import Ask, ListingError, read_listing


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
        code, text, _ = await ask([*arguments, *both], environment)
        return _read_text(text, code)
    code, _, _ = await ask([*arguments, "--reporter", "xml", "--out", path], environment)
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


def restored(title: str) -> str:
    """Catch2's XML spells out control characters and bytes that are not UTF-8."""
    spelt = re.compile(rb"\\x([0189A-F][0-9A-F])")
    return os.fsdecode(spelt.sub(lambda byte: bytes([int(byte[1], 16)]), os.fsencode(title)))


def folded(title: str) -> bytes:
    return os.fsencode(title).strip().lower()


def _wildcards(title: str) -> tuple[bool, str, bool]:
    """A wildcard before, the text that must be there, and a wildcard after."""
    title = title.strip()
    if title.startswith("exclude:"):  # Even escaped, this would turn the choice around.
        return True, title[1:], title.endswith("*")
    return title.startswith("*"), title, title.endswith("*")


def _takes(title: str, other: str) -> bool:
    before, text, after = _wildcards(title)
    wanted, name = folded(text), folded(other)
    if before:
        return wanted in name if after else name.endswith(wanted)
    return name.startswith(wanted) if after else name == wanted


def escaped(text: str) -> str:
    return re.sub(r'([\\,\[\]"~])', r"\\\1", text)


def _quoted(title: str) -> str:
    before, text, after = _wildcards(title)
    return ('"*' if before else '"') + escaped(text) + ('*"' if after else '"')


def _telling_apart(entry: Entry, rival: Entry) -> str:
    if not _takes(rival.title, entry.title):
        return f"~{_quoted(rival.title)}"
    own, others = ({tag.lower(): tag for tag in each.tags} for each in (entry, rival))
    if only_own := sorted(own.keys() - others.keys()):
        return f"[{escaped(own[only_own[0]])}]"
    if only_others := sorted(others.keys() - own.keys()):
        return f"~[{escaped(others[only_others[0]])}]"
    return ""


class Patterns:
    def __init__(self, every_case: Sequence[Entry]) -> None:
        self._every_case = every_case
        self._by_name: dict[bytes, list[Entry]] = defaultdict(list)
        for entry in every_case:
            self._by_name[folded(entry.title)].append(entry)

    def of(self, entry: Entry) -> tuple[str, bool]:
        """The filter, and whether it takes another case all the same."""
        before, _, after = _wildcards(entry.title)
        candidates = self._every_case if before or after else self._by_name[folded(entry.title)]
        rivals = [other for other in candidates if other != entry and _takes(entry.title, other.title)]
        conditions = [_telling_apart(entry, rival) for rival in rivals]
        spellings = dict.fromkeys([entry.title, restored(entry.title)])
        pattern = ",".join(_quoted(title) + "".join(dict.fromkeys(conditions)) for title in spellings)
        return pattern, "" in conditions
