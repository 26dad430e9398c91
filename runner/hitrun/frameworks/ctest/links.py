"""How a CTest folder's tests stand to each other: `DEPENDS`, fixtures, and the commands of its CTestCustom file.

Those commands become fixtures that every test requires. CTest's list leaves them out, but its debug log has them.
"""

from __future__ import annotations

import graphlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from hitrun.files import read_text
from hitrun.frameworks.base import ListingError
from hitrun.plan.declared import Links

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


def distinct(names: Sequence[str]) -> list[str]:
    """Tests in different folders may have one name."""
    taken, given, free_names = set(names), {""}, []
    for name in names:
        free, number = name, 1
        while free in given or (number > 1 and free in taken):
            number += 1
            free = f"{name} #{number}"
        given.add(free)
        free_names.append(free)
    return free_names


def link(titles: Sequence[str], properties: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[Links]]:
    """A distinct name for each test, and its links to the others by those names."""
    names = distinct(titles)
    members: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, said in zip(names, properties, strict=True):
        for role in ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED"):
            for fixture in said.get(role, ()):
                members[role, fixture].append(name)

    def having(role: str, fixtures: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for fixture in fixtures for name in members[role, fixture]))

    known, links = set(names), {}
    followed = {name for name, said in zip(names, properties, strict=True) if "FIXTURES_SETUP" in said}
    for name, said in zip(names, properties, strict=True):
        required = () if said.get("DISABLED") else said.get("FIXTURES_REQUIRED", ())
        cleaned = said.get("FIXTURES_CLEANUP", ())
        setups = having("FIXTURES_SETUP", required)
        cleans_up_after = having("FIXTURES_SETUP", cleaned) + having("FIXTURES_REQUIRED", cleaned)
        by_fixture = {*setups, *cleans_up_after}
        depends = tuple(each for each in said.get("DEPENDS", ()) if each in known and each not in by_fixture)
        followed.update(depends)
        links[name] = Links(
            after=tuple(dict.fromkeys((*depends, *setups, *cleans_up_after))),
            depends=depends,
            setups=setups,
            cleanups=having("FIXTURES_CLEANUP", required),
            cleans_up_after=cleans_up_after,
            is_fixture=bool(cleaned or said.get("FIXTURES_SETUP")),
            shares_folder=True,
        )
    try:
        graphlib.TopologicalSorter({name: own.after for name, own in links.items() if own.after}).prepare()
    except graphlib.CycleError as error:
        raise ListingError(f"CTest's tests depend on each other: {' -> '.join(reversed(error.args[1]))}") from None
    joined = _joined_through_setups(links)
    return names, [structs.replace(links[name], depends=joined[name], has_followers=name in followed) for name in names]


def _joined_through_setups(links: Mapping[str, Links]) -> dict[str, tuple[str, ...]]:
    """A set-up runs in the shards of its users, so what `DEPENDS` joins to it must be joined to them."""
    depends = {name: own.depends for name, own in links.items()}
    user_of: dict[str, str] = {}
    for name, own in links.items():
        if own.setups and not own.is_fixture:
            for setup in _all_setups(own, links):
                depends[name] += depends[setup]
                user_of.setdefault(setup, name)
    for name, own in links.items():
        depends[name] += tuple(user_of[each] for each in depends[name] if each in user_of and each not in own.setups)
    return depends


def _all_setups(own: Links, links: Mapping[str, Links]) -> list[str]:
    setups = list(own.setups)
    for setup in setups:
        setups += [each for each in links[setup].setups if each not in setups]
    return setups
