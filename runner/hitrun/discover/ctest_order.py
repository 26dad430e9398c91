"""What `DEPENDS` and the fixture properties say of the order of a CTest folder's tests."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from hitrun.discover.errors import ListingError


class Links(Struct):
    """As in `Imported`."""

    after: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    setups: tuple[str, ...] = ()
    cleanups: tuple[str, ...] = ()
    cleans_up_after: tuple[str, ...] = ()
    is_fixture: bool = False
    has_followers: bool = False


def _distinct(names: Sequence[str]) -> list[str]:
    """Tests in different folders may have one name."""
    taken, given, distinct = set(names), {""}, []
    for name in names:
        free, number = name, 1
        while free in given or (number > 1 and free in taken):
            number += 1
            free = f"{name} #{number}"
        given.add(free)
        distinct.append(free)
    return distinct


def link(titles: Sequence[str], properties: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[Links]]:
    """A distinct name for each test, and its links to the others by those names."""
    names = _distinct(titles)
    members: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, said in zip(names, properties, strict=True):
        for role in ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED"):
            for fixture in said.get(role, ()):
                members[role, fixture].append(name)

    def having(role: str, fixtures: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for fixture in fixtures for name in members[role, fixture]))

    known, links = set(names), {}
    for name, said in zip(names, properties, strict=True):
        required, cleaned = said.get("FIXTURES_REQUIRED", ()), said.get("FIXTURES_CLEANUP", ())
        own = links[name] = Links(is_fixture=bool(cleaned or said.get("FIXTURES_SETUP")))
        if said.get("DISABLED"):
            required = ()
        if required or cleaned or "DEPENDS" in said:
            own.setups, own.cleanups = having("FIXTURES_SETUP", required), having("FIXTURES_CLEANUP", required)
            own.cleans_up_after = having("FIXTURES_SETUP", cleaned) + having("FIXTURES_REQUIRED", cleaned)
            by_fixture = {*own.setups, *own.cleans_up_after}
            own.depends = tuple(each for each in said.get("DEPENDS", ()) if each in known and each not in by_fixture)
            own.after = tuple(dict.fromkeys((*own.depends, *own.setups, *own.cleans_up_after)))
    for name, said in zip(names, properties, strict=True):
        links[name].has_followers |= "FIXTURES_SETUP" in said
        for other in links[name].depends:
            links[other].has_followers = True
    try:
        graphlib.TopologicalSorter({name: own.after for name, own in links.items() if own.after}).prepare()
    except graphlib.CycleError as error:
        raise ListingError(f"CTest's tests depend on each other: {' -> '.join(reversed(error.args[1]))}") from None
    _join_through_setups(links)
    return names, list(links.values())


def _join_through_setups(links: Mapping[str, Links]) -> None:
    """A set-up runs in the shards of its users, so what `DEPENDS` joins to it must be joined to them."""
    user_of: dict[str, str] = {}
    for name, own in links.items():
        if own.setups and not own.is_fixture:
            for setup in _all_setups(own, links):
                own.depends += links[setup].depends
                user_of.setdefault(setup, name)
    for own in links.values():
        own.depends += tuple(user_of[other] for other in own.depends if other in user_of and other not in own.setups)


def _all_setups(own: Links, links: Mapping[str, Links]) -> list[str]:
    setups = list(own.setups)
    for setup in setups:
        setups += [each for each in links[setup].setups if each not in setups]
    return setups
