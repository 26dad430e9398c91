"""The commands that a folder's CTestCustom file runs before and after its tests, as fixtures that every test requires.

CTest's list leaves them out, but its debug log has them.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from hitrun.discover.errors import ListingError
from hitrun.files import read_text

_BEFORE, _AFTER = "CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST"
_SOURCE_LINE = r"(?:\S+\.cxx:\d+ )?"  # Old versions start each line so.


class Hook(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    properties: dict[str, Any]


def may_have_hooks(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, f"CTestCustom.{ending}")) for ending in ("cmake", "ctest"))


def cause_in(log_path: str) -> str:
    """Of a failed listing."""
    found = os.path.exists(log_path) and re.search(r"Problem running command: (.*)", read_text(log_path))
    return (
        f"`{found[1]}` of its CTestCustom file failed, and old versions of CTest run it even to list" if found else ""
    )


def read_hooks(log: bytes) -> list[Hook]:
    text, hooks = os.fsdecode(log), list[Hook]()
    for name, command in _commands(text, _BEFORE):
        hooks.append(Hook(name, command, {"FIXTURES_SETUP": [name], "FIXTURES_REQUIRED": fixtures_of(hooks)}))
    for name, command in _commands(text, _AFTER):
        earlier = [hook.name for hook in hooks if "FIXTURES_CLEANUP" in hook.properties]
        hooks.append(Hook(name, command, {"FIXTURES_CLEANUP": [_AFTER], "DEPENDS": earlier}))
    return hooks


def fixtures_of(hooks: Sequence[Hook]) -> list[str]:
    roles = ("FIXTURES_SETUP", "FIXTURES_CLEANUP")
    return list(dict.fromkeys(name for hook in hooks for role in roles for name in hook.properties.get(role, ())))


def _commands(log: str, variable: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    entry = rf"\n+{_SOURCE_LINE}  -- (.*)"
    found = re.search(rf"PopulateCustomVector: {variable}((?:{entry})+)", log)
    for number, text in enumerate(re.findall(entry, found[1]) if found else (), 1):
        try:
            yield f"{variable} {number}", tuple(shlex.split(text))
        except ValueError as error:
            raise ListingError(f"cannot split the command `{text}` of {variable}: {error}") from None
