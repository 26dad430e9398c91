"""Choosing one platform's values, and merging defaults into an item."""

from __future__ import annotations

from hitrun.errors import did_you_mean
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.spec.tree import Node

_PLATFORM_KEYS = frozenset((*PLATFORMS, "all"))
_FLAG_LISTS = frozenset(("flags", "link_flags"))
_APPENDING = _FLAG_LISTS | {"include_dirs", "tags"}
# Each of these is one value that happens to be a mapping: two of them merged would mean neither.
_REPLACED_WHOLE = frozenset(("matrix", "mask", "stdout", "stderr", "output", "exit_code", "value", "device_count"))
_OF_NAMES = frozenset(("attributes", "properties", "p2p", "env", "defines"))


class Joined(list[Node]):
    """Lists of words to append, each of which may still be one string."""


def for_platform(node: Node, platform: str, faults: list[str], key: str = "") -> Node | None:
    """The node with every platform key resolved; None if only another platform has it."""
    value = node.value
    if type(value) is str:
        return node
    if isinstance(value, list):
        items = [for_platform(item, platform, faults) for item in value]
        kept = [item for item in items if item]
        return node.holding(kept) if kept or not value else None
    if value and (value.keys() <= _PLATFORM_KEYS or any(name in value for name in PLATFORMS)):
        return _choose(node, platform, faults, key)
    entries, left_out = {}, []
    for name, child in value.items():
        chosen = child if type(child.value) is str else for_platform(child, platform, faults, name)
        if chosen:
            entries[name] = chosen
        else:
            left_out.append(name)
    result = node.holding(entries)
    result.left_out = tuple(left_out)
    return result


def _choose(node: Node, platform: str, faults: list[str], key: str) -> Node | None:
    choices: dict[str, Node] = node.value
    for name in choices.keys() - _PLATFORM_KEYS:
        faults += choices[name].key_fault(f"unknown platform '{name}'{did_you_mean(name, _PLATFORM_KEYS)}").faults
    names = [name for name in ("all", platform) if name in choices]
    if key not in _FLAG_LISTS:
        names = names[-1:]
    chosen = [each for name in names if (each := for_platform(choices[name], platform, faults, key))]
    if not chosen:
        return None
    first = chosen[0]
    result = first.holding(Joined(chosen)) if len(chosen) > 1 else first.holding(first.value, plain=first.plain)
    result.key_line, result.key_column, result.left_out = node.key_line, node.key_column, first.left_out
    return result


def merge(defaults: Node | None, item: Node, *, deep: bool = True) -> Node:
    """Mappings merge key by key; flags, include folders and tags append; the rest is replaced."""
    if defaults is None or not isinstance(defaults.value, dict) or not isinstance(item.value, dict):
        return item
    entries = dict(defaults.value)
    for key, child in item.value.items():
        inherited = entries.get(key)
        if inherited is None or child.is_null or inherited.is_null or key in _REPLACED_WHOLE or not deep:
            entries[key] = child
        elif key in _APPENDING:
            entries[key] = child.holding(Joined([inherited, child]))
        else:
            entries[key] = merge(inherited, child, deep=key not in _OF_NAMES)
    result = item.holding(entries)
    result.left_out = tuple(key for key in (*defaults.left_out, *item.left_out) if key not in entries)
    result.inherited = tuple(key for key in defaults.value if key not in item.value)
    return result
