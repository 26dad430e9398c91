"""Choosing one platform's values, and merging defaults into an item. Each key's definition says how it merges."""

from __future__ import annotations

from hitrun.errors import SpecError, did_you_mean
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.spec.shapes import FREE_KEY, Key, Merge, Shape
from hitrun.spec.tree import Joined, Node

_PLATFORM_KEYS = frozenset((*PLATFORMS, "all"))


def for_platform(node: Node, platform: str, faults: list[str], key: Key = FREE_KEY) -> Node | None:
    """The value of this key with every platform key resolved; None if only another platform has it."""
    value = node.value
    if type(value) is str:
        return node
    if isinstance(value, list):
        item_key = key.shape.key_of_items()
        items = [for_platform(item, platform, faults, item_key) for item in value]
        kept = [item for item in items if item]
        return node.holding(kept) if kept or not value else None
    if value and (value.keys() <= _PLATFORM_KEYS or not value.keys().isdisjoint(PLATFORMS)):
        return _choose(node, platform, faults, key)
    entries, left_out = {}, []
    for name, child in value.items():
        if type(child.value) is str:
            entries[name] = child
        elif chosen := for_platform(child, platform, faults, key.shape.key_of(name)):
            entries[name] = chosen
        else:
            left_out.append(name)
    result = node.holding(entries)
    result.left_out = tuple(left_out)
    return result


def _choose(node: Node, platform: str, faults: list[str], key: Key) -> Node | None:
    choices: dict[str, Node] = node.value
    for name in choices.keys() - _PLATFORM_KEYS:
        faults += choices[name].key_fault(f"unknown platform '{name}'{did_you_mean(name, _PLATFORM_KEYS)}").faults
    names = [name for name in ("all", platform) if name in choices]
    if key.merge is not Merge.FLAGS:
        names = names[-1:]
    chosen = [each for name in names if (each := for_platform(choices[name], platform, faults, key))]
    if not chosen:
        return None
    first = chosen[0]
    result = first.holding(Joined(chosen)) if len(chosen) > 1 else first.holding(first.value, plain=first.plain)
    result.key_line, result.key_column, result.left_out = node.key_line, node.key_column, first.left_out
    return result


def merge(defaults: Node | None, item: Node, shape: Shape, rule: Merge = Merge.BY_KEY) -> Node:
    """The item, which has this shape, over its defaults."""
    if defaults is None or not isinstance(defaults.value, dict) or not isinstance(item.value, dict):
        return item
    if rule is Merge.BY_NAME and (repeats := shape.repeated_names(defaults)):
        raise SpecError(repeats)
    inherited = shape.spelt_as(defaults, item)
    entries = inherited | item.value
    for name in inherited.keys() & item.value.keys():
        if rule is Merge.BY_KEY:
            entries[name] = _merge_values(inherited[name], item.value[name], shape.key_of(name))
        else:
            entries[name] = shape.key_of(name).shape.over(inherited[name], item.value[name])
    result = item.holding(entries)
    result.left_out = tuple(name for name in (*defaults.left_out, *item.left_out) if name not in entries)
    result.inherited = tuple(name for name in inherited if name not in item.value)
    return result


def _merge_values(inherited: Node, own: Node, key: Key) -> Node:
    if own.is_null or inherited.is_null or key.merge is Merge.REPLACE:
        return own
    if key.merge is Merge.BY_FORM:
        return key.shape.over(inherited, own)
    if key.merge in (Merge.APPEND, Merge.FLAGS):
        return own.holding(Joined([inherited, own]))
    return merge(inherited, own, key.shape, key.merge)
