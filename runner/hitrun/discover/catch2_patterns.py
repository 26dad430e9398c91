"""Catch2: a filter that takes one case and no other.

Catch2 ignores letter case, and takes a `*` at either end of a name as a wildcard even when it is escaped.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from hitrun.discover.catch2_listing import Entry


def restored(title: str) -> str:
    """Catch2's XML spells out control characters and bytes that are not UTF-8."""
    spelt = re.compile(rb"\\x([0189A-F][0-9A-F])")
    return os.fsdecode(spelt.sub(lambda byte: bytes([int(byte[1], 16)]), os.fsencode(title)))


def _folded(title: str) -> bytes:
    return os.fsencode(title).strip().lower()


def _wildcards(title: str) -> tuple[bool, str, bool]:
    """A wildcard before, the text that must be there, and a wildcard after."""
    title = title.strip()
    if title.startswith("exclude:"):  # Even escaped, this would turn the choice around.
        return True, title[1:], title.endswith("*")
    return title.startswith("*"), title, title.endswith("*")


def _takes(title: str, other: str) -> bool:
    before, text, after = _wildcards(title)
    wanted, name = _folded(text), _folded(other)
    if before:
        return wanted in name if after else name.endswith(wanted)
    return name.startswith(wanted) if after else name == wanted


def _escaped(text: str) -> str:
    return re.sub(r'([\\,\[\]"~])', r"\\\1", text)


def _quoted(title: str) -> str:
    before, text, after = _wildcards(title)
    return ('"*' if before else '"') + _escaped(text) + ('*"' if after else '"')


def _telling_apart(entry: Entry, rival: Entry) -> str:
    if not _takes(rival.title, entry.title):
        return f"~{_quoted(rival.title)}"
    own, others = ({tag.lower(): tag for tag in each.tags} for each in (entry, rival))
    if only_own := sorted(own.keys() - others.keys()):
        return f"[{_escaped(own[only_own[0]])}]"
    if only_others := sorted(others.keys() - own.keys()):
        return f"~[{_escaped(others[only_others[0]])}]"
    return ""


class Patterns:
    def __init__(self, every_case: Sequence[Entry]) -> None:
        self._every_case = every_case
        self._by_name: dict[bytes, list[Entry]] = defaultdict(list)
        for entry in every_case:
            self._by_name[_folded(entry.title)].append(entry)

    def of(self, entry: Entry) -> tuple[str, bool]:
        """The filter, and whether it takes another case all the same."""
        before, _, after = _wildcards(entry.title)
        candidates = self._every_case if before or after else self._by_name[_folded(entry.title)]
        rivals = [other for other in candidates if other != entry and _takes(entry.title, other.title)]
        conditions = [_telling_apart(entry, rival) for rival in rivals]
        spellings = dict.fromkeys([entry.title, restored(entry.title)])
        pattern = ",".join(_quoted(title) + "".join(dict.fromkeys(conditions)) for title in spellings)
        return pattern, "" in conditions
