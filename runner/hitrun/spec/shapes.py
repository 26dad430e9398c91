"""Shapes turn nodes into typed values, report what does not fit, and describe themselves as JSON Schema."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, get_type_hints

from msgspec import Struct

from hitrun.errors import SpecError, did_you_mean
from hitrun.files import tidy
from hitrun.process import patterns
from hitrun.spec import expressions
from hitrun.spec.expressions import Scope, expand
from hitrun.spec.sandbox import BOOLEANS
from hitrun.spec.tree import Joined, Node, no_value

# The kinds of test and of target, by the names that messages give them.
RUN = "a `run` test"
CALL = "a `call` test"
CTEST = "a `ctest` test"
DEVICE_CHECK = "a device check"
COMPILED = "a compiled target"
COMMAND = "a `command` target"

Schema = dict[str, Any]
SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_UNITS = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("ib", 1024), ("b", 1000))
}
_NUMBER = re.compile(r"([-+]?(?:\d{1,40}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?)\s*([kmgt]i?b)?", re.ASCII)


class Shape:
    def read(self, node: Node, scope: Scope) -> Any:
        return self.convert(expand(node, scope), scope)

    def convert(self, node: Node, scope: Scope) -> Any:
        raise NotImplementedError

    def describe(self) -> Schema:
        """The schema of a value that is neither keyed by platform nor an expression. It may hold other shapes."""
        raise NotImplementedError

    def key_of(self, name: str) -> Key:
        """The definition of what stands under this name, if the value is a mapping."""
        return FREE_KEY

    def key_of_items(self) -> Key:
        """Likewise for its items, if it is a list."""
        return FREE_KEY

    def over(self, inherited: Node, own: Node) -> Node:
        """What a value becomes when it takes the place of one from defaults."""
        return own

    def spelt_as(self, defaults: Node, item: Node) -> dict[str, Node]:
        """The entries of the defaults, under the item's spelling of their names."""
        return entries_of(defaults)

    def repeated_names(self, mapping: Node) -> list[str]:
        """A fault for each of the mapping's own keys that spells an earlier one another way."""
        return []


class Merge(Enum):
    """How a key's value combines with the one from defaults. What is no mapping and does not append is replaced."""

    BY_KEY = auto()  # Mappings merge, each entry by its own rule.
    BY_NAME = auto()  # Mappings merge, and each entry is replaced whole, unless it is a matcher.
    BY_FORM = auto()  # A matcher's forms merge, and each is replaced whole.
    REPLACE = auto()  # Even a mapping is one value: two of them merged would mean neither.
    APPEND = auto()
    FLAGS = auto()  # They append, and those under `all` come before a platform's own.


class Key(Struct, frozen=True):
    shape: Shape
    description: str
    merge: Merge = Merge.BY_KEY
    kinds: tuple[str, ...] = ()  # The kinds of test or target that take it; by default all.
    not_inherited_by: tuple[str, ...] = ()  # Kinds that take it, but not from defaults.
    needs_probe: bool = False  # To judge it, the runtime is asked about the devices.
    tools: bool = False  # Its expressions may use the toolchain's names.
    devices: bool = True  # They may depend on the machine.


FREE_KEY = Key(Shape(), "A name of the user's own, or one that is unknown.")


def collect(read: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Read every item, and raise all their faults together."""
    results, faults = [], []
    for item in items:
        try:
            results.append(read(item))
        except SpecError as error:
            faults += error.faults
    if faults:
        raise SpecError(faults)
    return results


def mismatch(node: Node, wanted: str) -> SpecError:
    if isinstance(node.value, dict):
        # Most often a platform key that is misspelt.
        for name, child in entries_of(node).items():
            if name.lower() in ("amd", "nvidia", "all", "hip", "cuda", "rocm"):
                return child.key_fault(f"unknown platform '{name}'{did_you_mean(name, ('amd', 'nvidia', 'all'))}")
        return node.fault(f"expected {wanted}, found a mapping")
    found = "a list" if isinstance(node.value, list) else f"'{node.value[:80]}'"
    return node.fault(f"expected {wanted}, found {found}")


def text_of(node: Node, wanted: str = "text") -> str:
    if not isinstance(node.value, str):
        raise mismatch(node, wanted)
    return node.value


def entries_of(node: Node, wanted: str = "a mapping") -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise mismatch(node, wanted)
    return node.value


def parse_number(text: str) -> int | float:
    """Decimal or 0x hexadecimal, with an optional size such as KiB or GB."""
    text = text.strip().lower()
    if re.fullmatch(r"[-+]?0x[0-9a-f]{1,32}", text):
        return int(text, 16)
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError("a number, such as 64, 0x40 or 64KiB")
    digits, unit = match.groups()
    number = (int(digits) if digits.lstrip("+-").isdigit() else float(digits)) * _UNITS.get(unit, 1)
    return int(number) if number == int(number) else number


def parse_size(text: str) -> int:
    with contextlib.suppress(ValueError):
        if (size := parse_number(text)) >= 1 << 20:  # A bare 40 was meant to have a unit.
            return int(size)
    raise ValueError("a size of at least 1MiB, such as 40GiB")


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(ms|s|m|min|h)?", text.strip().lower(), re.ASCII)
    if not match or not float(match[1]):
        raise ValueError("a time above zero, such as 90, 90s or 5m")
    return float(match[1]) * {"ms": 0.001, "m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def parse_boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("true or false")
    return BOOLEANS[text.lower()]


def parse_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


def parse_filled(text: str) -> str:
    if not text.strip():
        raise ValueError("text that is not empty")
    return text


def whole_number(least: int, most: int = 1 << 31) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?\d{1,12}(\.0)?", text.strip(), re.ASCII) or not least <= float(text) <= most:
            raise ValueError(f"a whole number from {least}" + (f" to {most}" if most < 1 << 31 else ""))
        return int(float(text))

    return parse


class Scalar(Shape):
    """Text that `parse` reads. Its ValueError says what was wanted."""

    def __init__(self, parse: Callable[[str], Any] = str, schema: Schema = SCALAR) -> None:
        self.parse = parse
        self.schema = schema

    def convert(self, node: Node, scope: Scope) -> Any:
        try:
            return self.parse(text_of(node, "one value"))
        except ValueError as wanted:
            raise mismatch(node, str(wanted)) from None

    def describe(self) -> Schema:
        return self.schema


class Regex(Scalar):
    """A pattern to search for. One that a slip makes match any text is a fault."""

    def convert(self, node: Node, scope: Scope) -> Any:
        pattern = super().convert(node, scope)
        has_empty_choice = "" in pattern.split("|")
        # A match between two NULs shows that the bar is not escaped or in a group that needs more.
        if has_empty_choice and patterns.bounded(pattern, 0, lambda: bool(re.compile(pattern).match("\0\0", 1))):
            way_out = "for a bar itself write \\|, and for no output {not: {matches: .}}"
            raise node.fault(f"an empty pattern or alternative is found in any text; {way_out}")
        return pattern


class Choice(Shape):
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def convert(self, node: Node, scope: Scope) -> str:
        text = text_of(node)
        if text.lower() not in self.choices:
            raise node.fault(f"unknown value '{text}'{did_you_mean(text, self.choices)}")
        return text.lower()

    def describe(self) -> Schema:
        return {"enum": list(self.choices)}


class Words(Shape):
    """A list of words, or one string that is split as a shell would split it."""

    def read(self, node: Node, scope: Scope) -> tuple[Any, ...]:
        if isinstance(node.value, Joined):
            return tuple(word for part in node.value for word in self.read(part, scope))
        if isinstance(node.value, str):
            words = expressions.split_words(node, scope)
            for word in words:
                self.check(word, node)
            return tuple([self.finish(word, node) for word in words])
        if isinstance(node.value, dict):
            raise mismatch(node, "a list of words, or one string")
        return tuple(self._flattened(node, scope))

    def _flattened(self, node: Node, scope: Scope) -> list[Any]:
        """Nested lists are spliced, so that an alias or a platform's key can give several words."""
        node = expand(node, scope)
        if isinstance(node.value, list):
            return [word for item in node.value for word in self._flattened(item, scope)]
        word = text_of(node, "a word")
        self.check(word, node)
        return [self.finish(word, node)]

    def check(self, word: str, node: Node) -> None:
        """Raise the fault of a word that does not fit. By default all do."""

    def finish(self, word: str, node: Node) -> Any:
        return word

    def describe(self) -> Schema:
        return {"anyOf": [SCALAR, {"type": "array", "items": self}]}


class InputPath(Struct, frozen=True):
    path: str
    place: str


def beside(node: Node, path: str) -> str:
    """Input paths are relative to the file that they stand in."""
    joined = os.path.join(node.folder, path)
    return tidy(joined) if ".." in path and os.path.exists(joined) else os.path.normpath(joined)


class Paths(Words):
    def finish(self, word: str, node: Node) -> InputPath:
        return InputPath(beside(node, word), node.place)


class Path(Scalar):
    def convert(self, node: Node, scope: Scope) -> InputPath:
        return InputPath(beside(node, super().convert(node, scope)), node.place)


class ListOf(Shape):
    """A list, for which one item may stand alone."""

    def __init__(self, item: Shape) -> None:
        self.item = item

    def convert(self, node: Node, scope: Scope) -> tuple[Any, ...]:
        items = node.value if isinstance(node.value, list) else [node]
        return tuple(collect(lambda item: self.item.read(item, scope), items))

    def key_of_items(self) -> Key:
        return Key(self.item, "")

    def describe(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.item}, self.item]}


class Named(Shape):
    """A mapping from names. `name_of` gives a name's one true spelling, or raises ValueError with the fault."""

    def __init__(
        self,
        value: Shape | Callable[[str], Shape],
        name_of: Callable[[str], str] = str,
        suggestions: Callable[[], Iterable[str]] = tuple,
        *,
        keeps_null: bool = False,
    ) -> None:
        self.shape_for = (lambda _name: value) if isinstance(value, Shape) else value
        self.name_of = name_of
        self.suggestions = suggestions
        self.keeps_null = keeps_null

    def convert(self, node: Node, scope: Scope) -> dict[str, Any]:
        values: dict[str, Any] = {}
        own_names: set[str] = set()
        earlier: dict[str, Node] = {}

        def read_entry(key: str, child: Node) -> None:
            try:
                name = self.name_of(text_of(expand(child.holding(key, final=node.final), scope)))
            except ValueError as error:
                raise child.key_fault(str(error)) from None
            # An item's spelling replaces a default's, but two spellings in one mapping are one key twice.
            if name in own_names:
                raise _spelt_again(key, name, child)
            if key not in node.inherited:
                own_names.add(name)
            if name in earlier:
                child = self.shape_for(name).over(earlier[name], child)
            earlier[name] = child
            child = expand(child, scope)
            if not child.is_null:
                values[name] = self.shape_for(name).read(child, scope)
            elif self.keeps_null:
                values[name] = None
            else:
                _refuse_blank(key, child)
                values.pop(name, None)

        collect(lambda entry: read_entry(*entry), entries_of(node).items())
        return values

    def key_of(self, name: str) -> Key:
        return Key(self.shape_for(name), "")

    def _name_or_key(self, key: str) -> str:
        try:
            return self.name_of(key)
        except ValueError:
            return key  # An expression, or a fault that reading the mapping reports.

    def spelt_as(self, defaults: Node, item: Node) -> dict[str, Node]:
        own = {self._name_or_key(key): key for key in item.value}
        return {own.get(self._name_or_key(key), key): child for key, child in defaults.value.items()}

    def repeated_names(self, mapping: Node) -> list[str]:
        faults, seen = [], set()
        for key, child in mapping.value.items():
            if key in mapping.inherited:
                continue
            try:
                name = self.name_of(key)
            except ValueError:
                continue  # Reading the mapping reports it.
            if name in seen:
                faults += _spelt_again(key, name, child).faults
            seen.add(name)
        return faults

    def describe(self) -> Schema:
        known = {name: self.shape_for(name) for name in self.suggestions()}
        return {"type": "object", "properties": known, "additionalProperties": self.shape_for("")}


def _spelt_again(key: str, name: str, value: Node) -> SpecError:
    return value.key_fault(f"duplicate key: '{key}' is {name} again; keep one of them")


def _refuse_blank(key: str, node: Node) -> None:
    if not node.value:
        raise node.key_fault(no_value(key))


class Record(Shape):
    """A mapping with fixed keys. Null leaves a key unset."""

    def __init__(
        self, keys: Mapping[str, Key], make: Callable[..., Any] = dict, required: tuple[str, ...] = ()
    ) -> None:
        self.keys = keys
        self.make = make
        self.required = required
        self.restricted = frozenset(name for name, key in keys.items() if key.kinds)

    @classmethod
    def of(cls, struct: type[Struct], required: tuple[str, ...] = ()) -> Record:
        """For a struct whose fields are each `Annotated` with their key."""
        hints = get_type_hints(struct, include_extras=True)
        return cls({name: hints[name].__metadata__[0] for name in struct.__struct_fields__}, struct, required)

    def key_of(self, name: str) -> Key:
        return self.keys.get(name, FREE_KEY)

    def convert(self, node: Node, scope: Scope) -> Any:
        values: dict[str, Any] = {}
        faults: list[str] = []
        entries = entries_of(node)
        for name, child in entries.items():
            try:
                key = self.keys.get(name)
                if key is None:
                    raise child.key_fault(f"unknown key '{name}'{did_you_mean(name, self.keys)}")
                inner = self.scope_for(key, child, scope)
                if child.is_null:
                    _refuse_blank(name, child)
                elif not self._gives_null(child, inner):
                    values[name] = key.shape.read(child, inner)
            except SpecError as error:
                faults += error.faults
        if not faults:
            for name in self.required:
                if name not in values:
                    faults += node.fault(f"'{name}' is missing").faults
        if faults:
            raise SpecError(faults)
        return self.make(**values)

    def scope_for(self, key: Key, child: Node, scope: Scope) -> Scope:
        return scope

    @staticmethod
    def _gives_null(child: Node, scope: Scope) -> bool:
        return expressions.has_expression(child) and child.value.startswith("{{") and expand(child, scope).is_null

    def describe(self) -> Schema:
        described = {name: {"description": key.description, "allOf": [key.shape]} for name, key in self.keys.items()}
        return {"type": "object", "properties": described, "additionalProperties": False}


class Item(Record):
    """A test: each key decides which late names its expressions may use."""

    def scope_for(self, key: Key, child: Node, scope: Scope) -> Scope:
        if type(child.value) is str and "{{" not in child.value:
            return scope
        return scope.allowing(tools=key.tools, devices=key.devices)


TEXT = Scalar()
FILLED = Scalar(parse_filled)
NUMBER = Scalar(parse_number)
COUNT = Scalar(whole_number(0), {"type": "integer", "minimum": 0})
BOOLEAN = Scalar(parse_boolean, {"type": "boolean"})
DURATION = Scalar(parse_duration)
REGEX = Regex(parse_regex)
WORDS = Words()
PATHS = Paths()
PATH = Path(parse_filled)
NO_NAMES = Scope({}, {})
