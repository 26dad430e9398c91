"""YAML as a tree that knows its positions and keeps every scalar as the text that was typed."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, ClassVar

import yaml
from msgspec import Struct

from hitrun.errors import HitrunError, SpecError
from hitrun.files import shown

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_NODES = 2_000_000
MAX_TEXT = 32 << 20
MAX_TOTAL = 256 << 20
_VALUE_COST = 8  # What a value counts for beyond its text, so that many empty ones are bounded too.
_LONGEST_MESSAGE = 2000
_TOO_DEEP = f"the spec is past the nesting limit of {MAX_DEPTH}"
_TOO_MANY = "the spec is past the limit of 2 million nodes after aliases"
_TOO_LONG = "the spec is past the limit of 32 MiB of text after aliases"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_KNOWN_TAGS = frozenset(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "null", "seq", "map"))


# Every test asks for these, and a file has many tests.
_shown = lru_cache(maxsize=64)(shown)
_folder = lru_cache(maxsize=64)(os.path.dirname)


class Node(Struct, gc=False):
    """`value` is text, a list of nodes, or a dict from text to nodes."""

    value: Any
    path: str
    line: int
    column: int
    plain: bool = False  # An unquoted scalar.
    key_line: int = 0  # Where its key stands, for a value in a mapping.
    key_column: int = 0
    left_out: tuple[str, ...] = ()  # Keys that only another platform has.
    inherited: tuple[str, ...] = ()  # Keys that came from defaults.
    final: ClassVar[bool] = False

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS

    @property
    def file(self) -> str:
        """Its file's path as messages show it."""
        return _shown(self.path)

    @property
    def folder(self) -> str:
        folder: str = _folder(self.path)
        return folder

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def holding(self, value: Any, *, plain: bool = False, final: bool = False) -> Node:
        """Another value at the same place."""
        kind = Computed if final else Node
        return kind(value, self.path, self.line, self.column, plain, self.key_line, self.key_column)

    def fault(self, message: str) -> SpecError:
        return SpecError([f"{self.place}: {message[:_LONGEST_MESSAGE]}"])

    def key_fault(self, message: str) -> SpecError:
        return SpecError([f"{self.file}:{self.key_line}:{self.key_column}: {message[:_LONGEST_MESSAGE]}"])


class Computed(Node, gc=False):
    """Made by an expression, so never expanded or split again."""

    final: ClassVar[bool] = True


class Joined(list[Node]):
    """Lists of words to append, each of which may still be one string."""


class OverBudgetError(HitrunError):
    """Not a SpecError, since reading goes on after one of those."""


class Budget:
    """A bound on the text that specs grow to, since defaults, a matrix and expressions each multiply what was typed."""

    def __init__(self) -> None:
        self.left = MAX_TOTAL

    def spend(self, size: int, node: Node) -> None:
        self.left -= size
        if self.left < 0:
            raise OverBudgetError(
                f"{node.place}: here the specs are past the limit of 256 MiB of text after defaults, matrices and "
                "expressions; keep long text in a file, or run fewer tests at a time"
            )


def measure(node: Node) -> int:
    """What it costs to read the node once."""
    value = node.value
    if isinstance(value, str):
        return _VALUE_COST + len(value)
    if isinstance(value, list):
        return _VALUE_COST + sum(map(measure, value))
    return _VALUE_COST + sum(map(len, value)) + sum(map(measure, value.values()))


class _Builder:
    """Builds the tree from the parser's events, so that a limit stops it before the rest is read."""

    def __init__(self, path: str, content: bytes, *, is_spec: bool) -> None:
        self.is_spec = is_spec
        self.path = path
        self.next_event = yaml.CSafeLoader(content).get_event
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}  # The node, its nodes, its characters, its height.
        self.nodes = 0
        self.characters = 0
        self.deepest = 0
        self.faults: list[str] = []

    def document(self) -> Node | None:
        self.next_event()
        if isinstance(self.next_event(), yaml.StreamEndEvent):
            return None
        root = self.node(self.next_event(), 0)
        self.next_event()
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            further = self.node(self.next_event(), 0)
            if not further.is_null:
                raise self.at(event).fault("a file holds one YAML document; remove this '---' or split the file")
            self.next_event()
        return None if root.is_null else root

    def at(self, event: Any) -> Node:
        mark = event.start_mark
        return Node(None, self.path, mark.line + 1, mark.column + 1)

    def grow(self, node: Node, count: int, depth: int) -> None:
        self.nodes += count
        if self.nodes > MAX_NODES:
            raise node.fault(_TOO_MANY)
        if depth > self.deepest:
            self.deepest = depth
            if depth > MAX_DEPTH:
                raise node.fault(_TOO_DEEP)

    def scalar(self, event: Any, depth: int) -> Node:
        text, mark = event.value, event.start_mark
        node = Node(text, self.path, mark.line + 1, mark.column + 1, not event.style)
        self.nodes += 1
        if self.nodes > MAX_NODES or depth > self.deepest:  # Most scalars are spared the call.
            self.grow(node, 0, depth)
        self.characters += len(text)
        if "\0" in text:
            raise node.fault("text cannot hold a NUL character")
        return node

    def node(self, event: Any, depth: int) -> Node:
        kind = type(event)
        if kind is yaml.ScalarEvent and not (event.anchor or event.tag):
            return self.scalar(event, depth)
        node = self.at(event)
        if kind is yaml.AliasEvent:
            if event.anchor not in self.anchors:
                raise node.fault(f"the alias *{event.anchor} has no complete anchor before it")
            original, count, characters, height = self.anchors[event.anchor]
            self.characters += characters
            self.grow(node, count, depth + height)
            if self.characters > MAX_TEXT:
                raise node.fault(_TOO_LONG)
            return original.holding(original.value, plain=original.plain)
        if event.tag and event.tag not in _KNOWN_TAGS:
            raise node.fault(f"the YAML tag {event.tag} is not supported; quote text that starts with '!'")
        nodes_before, characters_before, deepest_before = self.nodes, self.characters, self.deepest
        if event.anchor:
            self.deepest = depth
        if kind is yaml.ScalarEvent:
            node = self.scalar(event, depth)
            node.plain &= not (event.tag or "").endswith(":str")
        else:
            self.grow(node, 1, depth + 1)
            if kind is yaml.SequenceStartEvent:
                node.value = self.items(depth + 1)
            else:
                node.value = self.entries(depth + 1, in_braces=event.flow_style)
        if event.anchor:
            characters = self.characters - characters_before
            self.anchors[event.anchor] = (node, self.nodes - nodes_before, characters, self.deepest - depth)
            self.deepest = max(self.deepest, deepest_before)
        return node

    def items(self, depth: int) -> list[Node]:
        items = []
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            items.append(self.node(event, depth))
        return items

    def entries(self, depth: int, *, in_braces: bool) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        sources: list[Node] = []
        merge_key = None
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.node(event, depth)
            if type(key.value) is not str:
                raise key.fault('a key must be text; a value that starts with an expression needs quotes: "{{ x }}"')
            value = self.node(self.next_event(), depth)
            value.key_line, value.key_column = key.line, key.column
            if self.is_spec and value.plain and not value.value:
                # A blank is more often a slip than a wish to unset, and a lost expectation would pass in silence.
                self.faults += key.fault(no_value(key.value, in_braces=in_braces)).faults
                value.value = "null"
            if key.value == "<<" and key.plain:
                if merge_key and self.is_spec:
                    way_out = "merge several mappings as <<: [*first, *second]"
                    problem = f"duplicate key '<<'; the first is on line {merge_key.line}"
                    self.faults += key.fault(f"{problem}; {way_out}").faults
                merge_key = key
                sources += _merge_sources(key, value)
            elif key.value in entries:
                first = entries[key.value].key_line
                self.faults += key.fault(f"duplicate key '{key.value}'; the first is on line {first}").faults
            else:
                entries[key.value] = value
        if not sources:
            return entries
        merged: dict[str, Node] = {}
        for source in reversed(sources):  # The first source that has a key gives its value.
            merged |= source.value
        return merged | entries


def _merge_sources(key: Node, value: Node) -> list[Node]:
    sources = value.value if isinstance(value.value, list) else [value]
    if not all(isinstance(source.value, dict) for source in sources):
        raise key.fault("'<<' merges a mapping or a list of mappings")
    return sources


def no_value(key: str, *, in_braces: bool = False) -> str:
    if ":" in key or "=" in key:
        return f"'{key[:80]}' has no value; write NAME: VALUE, with a colon and a space"
    message = f"'{key[:80]}' has no value; give it one, remove it, or write null for none or \"\" for empty text"
    if in_braces:
        message += "; inside { }, a value with a comma needs quotes"
    return message


def _least_nodes(content: bytes) -> int:
    """Counted in C, far faster than a tree is built. A collection has two events, and a mark that opens it."""
    opened = content.count(b"[") + content.count(b"{")
    if opened - content.count(b"]") - content.count(b"}") > MAX_DEPTH:
        return 0  # Deep nesting slows the parser, and the builder refuses it sooner.
    events: int = yaml.CSafeLoader(content).raw_parse() - 4
    return max(events // 2, events - opened - sum(map(content.count, (b"- ", b"-\n", b"-\r", b":", b"?"))))


def read_tree(path: str, faults: list[str] | None = None) -> Node | None:
    """The file's one document, or None if it is empty.

    A spec gives `faults`, for those that leave a usable tree. Only in a spec is a blank a fault wherever it stands.
    """
    _shown.cache_clear()  # The working folder may have changed since the last file.
    start = Node(None, path, 1, 1)
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise start.fault(f"cannot read the file: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise start.fault("the file is past the limit of 16 MiB for a spec")
    builder = _Builder(path, content, is_spec=faults is not None)
    try:
        if len(content) > MAX_NODES and _least_nodes(content) > MAX_NODES:
            raise start.fault(_TOO_MANY)
        root = builder.document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(path, content, error) from None
    except yaml.reader.ReaderError as error:
        before = content[: error.position].split(b"\n")
        place = Node(None, path, len(before), len(before[-1]) + 1)
        raise place.fault(f"{error.reason}; save the file as UTF-8 text") from None
    if faults is not None:
        faults += builder.faults
    elif builder.faults:
        raise SpecError(builder.faults)
    return root


def _syntax_fault(path: str, content: bytes, error: yaml.MarkedYAMLError) -> SpecError:
    mark = error.problem_mark or error.context_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    text = b"".join(content.splitlines()[line : line + 1])
    hint = ""
    if b"\t" in text:
        hint = "; YAML is indented with spaces, and this line has a tab"
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(content.splitlines()[max(0, line - 3) : line + 1]):
        hint = "; this line or one just above has a no-break space, which YAML does not take for a space"
    elif text.startswith(b"```"):
        hint = "; remove the ``` lines, which are Markdown"
    elif b"{{" in text:
        hint = "; an expression at the start of a value, or inside [ ] or { }, needs quotes"
    if "nesting depth" in str(error.problem):  # The parser reads ahead, and may reach its own limit before ours.
        return Node(None, path, line + 1, column + 1).fault(_TOO_DEEP)
    problem = " ".join(filter(None, (error.problem, error.context)))
    return Node(None, path, line + 1, column + 1).fault(f"invalid YAML: {problem}{hint}")
