"""Matchers: what an observed value must be."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from hitrun.errors import did_you_mean
from hitrun.platforms import catalogue
from hitrun.platforms.inventory import Device, Version
from hitrun.process import patterns
from hitrun.spec import shapes
from hitrun.spec.expressions import Scope, has_expression
from hitrun.spec.shapes import Key, ListOf, Named, Record, Scalar, Schema, Shape
from hitrun.spec.tree import Node

_REGEX_SYNTAX = re.compile(r"[\\.^$*+?{}\[\]|()]")


class Observed(Struct, frozen=True):
    """A value from a runtime or a program. `value` is None where the runtime refused it or does not know it."""

    value: int | float | str | None
    device: Device | None = None
    in_headers: bool = True
    saturates: bool = False
    readings: Mapping[str, int] | None = None  # Of the device's health.


class Matcher(Struct, frozen=True):
    """`operand` is a value, or for "all", "one_of" and "not" a tuple of matchers."""

    kind: str
    operand: Any = None

    def holds(self, observed: Observed) -> bool | None:
        """None where one side of a comparison with a property or a reading is lacking."""
        if self.kind in ("supported", "unsupported"):
            return (observed.value is not None) == (self.kind == "supported")
        if self.kind in ("all", "one_of"):
            answers = [each.holds(observed) for each in self.operand]
            settling = self.kind == "one_of"  # One true answer settles "one_of", and one false answer "all".
            if settling in answers:
                return settling
            return None if None in answers else not settling
        if self.kind == "property":
            return self._equals_property(observed)
        if self.kind == "reading":
            other = (observed.readings or {}).get(self.operand)
            return None if other is None else observed.value == other
        if self.kind == "not":
            (inner,) = self.operand
            answer = inner.holds(observed)
            if answer is None:
                return None
            # An attribute with no value is not "other than 0".
            return not answer and (observed.value is not None or inner.kind == "supported")
        return observed.value is not None and self._accepts(observed.value)

    def _accepts(self, value: int | float | str) -> bool:
        if self.kind == "matches":
            return patterns.is_found(self.operand, str(value))
        if self.kind == "equals":
            # `gfx942` is `gfx942:sramecc+:xnack-` too.
            return bool(value == self.operand or (str(value).startswith(f"{self.operand}:") and "gfx" in str(value)))
        return not isinstance(value, str) and (value >= self.operand if self.kind == "min" else value <= self.operand)

    def _equals_property(self, observed: Observed) -> bool | None:
        other = observed.device.read_property(self.operand) if observed.device else None
        if other is None or not observed.in_headers:
            return None
        if observed.saturates and isinstance(other, int):
            other = min(other, catalogue.INT_MAX)
        return observed.value == other

    def found_in_text(self, found: Callable[[Matcher], bool]) -> bool:
        """For output, which is searched as it streams past: `found` answers for one text or pattern."""
        if self.kind not in ("all", "one_of", "not"):
            return found(self)
        answers = [each.found_in_text(found) for each in self.operand]
        return {"all": all(answers), "one_of": any(answers), "not": not any(answers)}[self.kind]

    def leaves(self) -> Iterator[Matcher]:
        if self.kind in ("all", "one_of", "not"):
            for each in self.operand:
                yield from each.leaves()
        else:
            yield self

    def describe(self, device: Device | None = None, show: Callable[[Any], str] = repr) -> str:
        if self.kind == "not":
            inner: Matcher = self.operand[0]
            return inner.describe_opposite(device, show)
        if self.kind == "all":
            return " and ".join(each.describe(device, show) for each in self.operand)
        if self.kind == "one_of":
            return "one of " + ", ".join(each.describe(device, show) for each in self.operand)
        if self.kind == "property":
            value = device and device.read_property(self.operand)
            return f"property {self.operand}" + ("" if value is None else f" ({value})")
        wording = {"equals": "{}", "contains": "to contain {}", "min": "at least {}", "max": "at most {}"}
        if self.kind == "reading":
            return show(self.operand)
        if self.kind == "matches":
            return f"to match /{self.operand}/"
        return wording[self.kind].format(show(self.operand)) if self.kind in wording else self.kind

    def describe_opposite(self, device: Device | None, show: Callable[[Any], str]) -> str:
        if self.kind == "one_of" and len(self.operand) > 1:
            if all(each.kind == "contains" for each in self.operand):
                return "to contain neither " + " nor ".join(show(each.operand) for each in self.operand)
            if any(leaf.kind == "contains" for leaf in self.leaves()):
                return "neither " + " nor ".join(each.describe(device, show) for each in self.operand)
        if self.kind in ("all", "not"):
            return f"not ({self.describe(device, show)})"
        return f"not {self.describe(device, show)}"


def spelling(what: str, spellings: Callable[[], dict[str, str]]) -> Callable[[str], str]:
    def name_of(text: str) -> str:
        known = spellings()
        folded = catalogue.fold(text)
        if folded not in known:
            raise ValueError(f"unknown {what} '{text}'{did_you_mean(folded, known.values())}")
        return known[folded]

    return name_of


attribute_name = spelling("attribute", catalogue.attribute_spellings)
p2p_name = spelling("peer-to-peer attribute", catalogue.p2p_spellings)
property_name = spelling("property", catalogue.property_spellings)

HEALTH_NAMES = (
    "ecc_uncorrected",
    "ecc_corrected",
    "bad_pages_pending",
    "pcie_width",
    "pcie_max_width",
    "pcie_replays",
    "temperature",
    "throttled",
    "other_processes",
    "memory_used",
)
health_name = spelling("health reading", lambda: {catalogue.fold(name): name for name in HEALTH_NAMES})


class _Name(Shape):
    def __init__(self, name_of: Callable[[str], str], examples: Callable[[], Iterable[str]]) -> None:
        self.name_of = name_of
        self.examples = examples

    def convert(self, node: Node, scope: Scope) -> str:
        try:
            return self.name_of(shapes.text_of(node))
        except ValueError as error:
            raise node.fault(str(error)) from None

    def describe(self) -> Schema:
        return {"type": "string", "examples": list(self.examples())}


class _Negated(Shape):
    """What stands under `not`. A list, however nested, is of things of which none may hold."""

    def __init__(self, matcher: MatcherShape) -> None:
        self.matcher = matcher

    def convert(self, node: Node, scope: Scope) -> Matcher:
        if not isinstance(node.value, list) or not node.value or self.matcher.plain_kind != "contains":
            return self.matcher.convert(node, scope)
        choices: list[Matcher] = []
        for each in ListOf(self).convert(node, scope):
            choices += each.operand if each.kind == "one_of" else [each]
        return choices[0] if len(choices) == 1 else Matcher("one_of", tuple(choices))

    def describe(self) -> Schema:
        return self.matcher.describe()


def _refuse_empty_range(forms: dict[str, Any], node: Node) -> None:
    """Under `not` it would always hold, and in `requires` it would always skip."""
    if "min" not in forms or "max" not in forms or forms["min"] <= forms["max"]:
        return
    # A bound from an expression may still be a stand-in's.
    if not any(map(has_expression, node.value.values())):
        raise node.fault(f"no number is at least {forms['min']} and at most {forms['max']}; swap `min` and `max`")


def _form(kind: str, operand: Any) -> Matcher:
    return Matcher(kind, (operand,) if kind == "not" else operand)


def _contradict_on_values(one: Matcher, other: Matcher) -> bool:
    """It tries each value that they name, and those next to it. Patterns and properties cannot be tried so."""
    leaves = [*one.leaves(), *other.leaves()]
    if any(leaf.kind not in ("equals", "min", "max") for leaf in leaves):
        return False
    values: list[float | str] = ["\0"]  # Text that neither names.
    for leaf in leaves:
        values.append(leaf.operand)
        if not isinstance(leaf.operand, str):
            values += [math.ceil(leaf.operand) - 1, math.floor(leaf.operand) + 1]
    if not any(isinstance(leaf.operand, str) for leaf in leaves):
        del values[0]
    return not any(one.holds(Observed(value)) and other.holds(Observed(value)) for value in values)


def _text(leaf: Matcher) -> str | None:
    is_text = leaf.kind == "contains" or (leaf.kind == "matches" and not _REGEX_SYNTAX.search(leaf.operand))
    return leaf.operand if is_text else None


def _implies(wanted: Matcher, banned: Matcher) -> bool:
    wanted_text, banned_text = _text(wanted), _text(banned)
    return wanted == banned or bool(wanted_text and banned_text and banned_text in wanted_text)


def _choices(matcher: Matcher) -> tuple[Matcher, ...]:
    return tuple(matcher.operand) if matcher.kind == "one_of" else (matcher,)


def _contradict_on_output(one: Matcher, other: Matcher) -> bool:
    """One is a `not` of all that the other would accept."""
    ban, wish = (one, other) if one.kind == "not" else (other, one)
    if ban.kind != "not":
        return False
    return all(any(_implies(wanted, banned) for banned in _choices(ban.operand[0])) for wanted in _choices(wish))


class MatcherShape(Shape):
    """`forms` are the mapping keys that make sense for this sort of value; "supported" allows that word too."""

    def __init__(self, value: Shape, forms: str, plain_kind: str = "equals") -> None:
        self.value = value
        self.plain_kind = plain_kind
        self.has_support = "supported" in forms.split()
        keys = {
            "min": Key(shapes.NUMBER, "At least this."),
            "max": Key(shapes.NUMBER, "At most this."),
            "one_of": Key(ListOf(self), "Any of these holds."),
            "not": Key(_Negated(self), "This does not hold; of a list, none holds."),
            "matches": Key(shapes.REGEX, "The regular expression is found in it."),
            "property": Key(_Name(property_name, catalogue.properties), "It equals this device property."),
            "reading": Key(_Name(health_name, lambda: HEALTH_NAMES), "It equals this reading of the same device."),
        }
        self.record = Record({name: key for name, key in keys.items() if name in forms.split()})

    def over(self, inherited: Node, own: Node) -> Node:
        if not isinstance(inherited.value, dict) or not isinstance(own.value, dict):
            return own
        kept = {kind: form for kind, form in inherited.value.items() if kind not in own.value}
        result = own.holding(kept | own.value)
        result.left_out, result.inherited = own.left_out, tuple(kept)
        return result

    def _contradict(self, one: Matcher, other: Matcher) -> bool:
        """Whether two forms, such as a default's `max` and a test's `min`, cannot both hold."""
        if self.plain_kind == "contains":
            return _contradict_on_output(one, other)
        return _contradict_on_values(one, other)

    def _without_overruled(self, forms: dict[str, Any], node: Node) -> dict[str, Any]:
        """A default's form gives way to one that contradicts it: the test's, or the file's if it is the suite's."""
        kept: dict[str, Any] = {}
        for kind in reversed(forms):
            path = node.value[kind].path
            later = (each for each in kept if each not in node.inherited or node.value[each].path != path)
            clashes = (self._contradict(_form(kind, forms[kind]), _form(each, kept[each])) for each in later)
            if kind not in node.inherited or not any(clashes):
                kept[kind] = forms[kind]
        return dict(reversed(kept.items()))

    def convert(self, node: Node, scope: Scope) -> Matcher:
        if isinstance(node.value, str):
            if self.has_support and node.value.lower() in ("supported", "unsupported"):
                return Matcher(node.value.lower())
            return Matcher(self.plain_kind, self.value.convert(node, scope))
        if isinstance(node.value, list):
            if self.plain_kind != "contains":
                raise node.fault("expected one value or a matcher, found a list; for a choice write {one_of: [...]}")
            parts = list(ListOf(self).convert(node, scope))
        else:
            forms = self._without_overruled(self.record.convert(node, scope), node)
            _refuse_empty_range(forms, node)
            parts = [_form(kind, operand) for kind, operand in forms.items()]
        if not parts or Matcher("one_of", ()) in parts:
            raise node.fault("an empty matcher checks nothing")
        return parts[0] if len(parts) == 1 else Matcher("all", tuple(parts))

    def describe(self) -> Schema:
        words = [{"enum": ["supported", "unsupported"]}] if self.has_support else []
        lists = [{"type": "array", "items": self}] if self.plain_kind == "contains" else []
        return {"anyOf": [*words, self.value.describe(), self.record.describe(), *lists]}


def _number_or_flag(text: str) -> int | float:
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    return shapes.parse_number(text)


def _searched_text(text: str) -> str:
    if not text:
        raise ValueError(
            "text that is not empty, since any output contains that; for no output write {not: {matches: .}}"
        )
    return text


NUMBER = MatcherShape(Scalar(_number_or_flag), "min max one_of not matches")
LINK_NUMBER = MatcherShape(NUMBER.value, "min max one_of not matches supported")
DEVICE_NUMBER = MatcherShape(NUMBER.value, "min max one_of not matches property supported")
DEVICE_TEXT = MatcherShape(shapes.TEXT, "one_of not matches property supported")
OUTPUT = MatcherShape(Scalar(_searched_text), "one_of not matches", "contains")
ATTRIBUTES = Named(DEVICE_NUMBER, attribute_name, catalogue.attributes)
P2P = Named(LINK_NUMBER, p2p_name, catalogue.p2p)
HEALTH = Named(MatcherShape(NUMBER.value, "min max one_of not reading"), health_name, lambda: HEALTH_NAMES)
PROPERTIES = Named(
    lambda name: DEVICE_TEXT if name in ("", *catalogue.TEXT_PROPERTIES) else DEVICE_NUMBER,
    property_name,
    lambda: catalogue.property_spellings().values(),
)

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
    "": operator.eq,
}


class VersionRule(Struct, frozen=True):
    """Such as ">=6.0,<7". Only as many parts are compared as the rule gives, so "6.2" is any 6.2.x."""

    text: str
    clauses: tuple[tuple[str, Version], ...]

    @classmethod
    def parse(cls, text: str) -> VersionRule:
        clauses = []
        for clause in text.split(","):
            if not (match := re.fullmatch(r"\s*([<>=!]=|[<>=]?)\s*(\d{1,9}(?:\.\d{1,9})*)\s*", clause, re.ASCII)):
                raise ValueError('a version, such as "6.2", ">=6.0" or ">=12,<14"')
            clauses.append((match[1], tuple(map(int, match[2].split(".")))))
        return cls(text, tuple(clauses))

    def holds(self, version: Version) -> bool:
        padded = (*version, 0, 0, 0)
        return all(_COMPARISONS[sign](padded[: len(wanted)], wanted) for sign, wanted in self.clauses)


VERSION = Scalar(VersionRule.parse)
