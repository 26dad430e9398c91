"""YAML as a person would lay it out."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from hitrun.platforms.catalogue import PLATFORMS
from hitrun.spec import shell


def literal(text: str) -> str:
    """Text that a spec will not take for an expression."""
    return re.sub(r"\{[{%]", lambda found: f"{{{{ '{found[0]}' }}}}", text)


def words(plain: Sequence[str]) -> str | list[str]:
    """One string where that splits into the same words, and does not look as if it needed a shell."""
    joined = " ".join(plain)
    if all(re.fullmatch(r"""[^\s'"\\{]+""", word) for word in plain) and not shell.syntax_in(joined):
        return joined
    return list(map(literal, plain))


def by_platform(variants: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One item from what it is on each platform where it exists."""
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for variant in variants.values() for key in variant):
        values = {platform: variant[key] for platform, variant in variants.items() if variant.get(key)}
        alike = len(values) == len(variants) and len(set(map(repr, values.values()))) == 1
        if values:
            merged[key] = next(iter(values.values())) if alike else values
    if len(variants) < len(PLATFORMS):
        merged["requires"] = {"platform": next(iter(variants))}
    return merged


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _lay_out(node: yaml.Node, depth_of_values: int) -> None:
    """Items take a line for each key; a key's value takes one line if it is short."""
    if isinstance(node, yaml.ScalarNode):
        node.style = '"' if node.value.startswith("{{") and "\\" not in node.value else node.style
    elif isinstance(node, yaml.CollectionNode):
        children = [pair[1] for pair in node.value] if isinstance(node, yaml.MappingNode) else node.value
        is_long = sum(len(child.value) for child in children if isinstance(child, yaml.ScalarNode)) > 90
        node.flow_style = depth_of_values <= 0 and not is_long
        for child in children:
            _lay_out(child, depth_of_values - 1)


def dump(document: Mapping[str, Any]) -> str:
    sections = []
    for key, value in document.items():
        if value:
            node = _Dumper(io.StringIO(), sort_keys=False).represent_data({key: value})
            _lay_out(node, 3 if key in ("build", "tests") else 2)
            sections.append(yaml.serialize(node, Dumper=_Dumper, allow_unicode=True, width=10_000))
    return "\n".join(sections)
