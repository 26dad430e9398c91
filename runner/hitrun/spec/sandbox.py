"""The Jinja sandbox of specs and templates, and evaluating a spec's expressions in it.

A spec can run any command, so this is no security boundary. It only keeps a slip from making a huge value.
"""

from __future__ import annotations

import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment

from hitrun.errors import did_you_mean

MAX_SOURCE = 4096
_FILTERS = (
    "abs capitalize count d default first float format int join last length list lower map max min reject replace "
    "reverse round select sort string sum title trim unique upper"
)
_TEXT_METHODS = "endswith join lower lstrip partition replace rsplit rstrip split startswith strip upper"
_MAPPING_METHODS = "get items keys values"
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_OFF = re.compile(r"|false|no|n|off|none|null|~|0+(\.0*)?", re.IGNORECASE)


def is_off(text: str) -> bool:
    """Whether this text, given for `skip` or `xfail`, says that there is no reason."""
    return _OFF.fullmatch(text.strip()) is not None


class Text(str):
    """Matrix values are text as typed. In a condition such a value equals the number or boolean that it spells."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return self.lower() not in ("", "false")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool) and self.lower() in BOOLEANS:
            return BOOLEANS[self.lower()] == other
        if isinstance(other, int | float):
            with suppress(ValueError):
                return int(self, 0) == other
            with suppress(ValueError):
                return float(self) == other
        return str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)


class SwitchText(Text):
    """For the expressions in `skip` and `xfail`, where `no`, `0` and their like are false too."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return not is_off(self)


def _with_text_as(kind: type[Text], value: Any) -> Any:
    if isinstance(value, str):
        return kind(value)
    if isinstance(value, list):
        return [_with_text_as(kind, item) for item in value]
    if isinstance(value, dict):
        return {key: _with_text_as(kind, item) for key, item in value.items()}
    return value


class ExpressionError(Exception):
    pass


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return 0 if value.bit_length() <= 64 else value.bit_length() * 16
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        return len(value) + sum(map(_size, value))
    return 0


class Sandbox(SandboxedEnvironment):
    """It refuses a product or a power whose size would be past the limit, before working it out."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, limit: int, limit_in_words: str, **settings: Any) -> None:
        super().__init__(undefined=jinja2.StrictUndefined, optimized=False, **settings)
        self._limit = limit
        self._limit_in_words = limit_in_words

    def check_size(self, size: int) -> None:
        if size > self._limit:
            raise ExpressionError(f"the value would be past the limit of {self._limit_in_words}")

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            self.check_size(left.bit_length() * 16 * right)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            self.check_size(count * _size(repeated))
        return super().call_binop(context, operator, left, right)


class _Expressions(Sandbox):
    """With only the documented filters and methods, which give lists where Jinja's give iterators."""

    def __init__(self) -> None:
        super().__init__(64 << 10, "64 KiB for an expression")
        self.filters = {name: self._giving_lists(self.filters[name]) for name in _FILTERS.split()}
        self.globals = {"range": self._range}

    def _range(self, *arguments: int) -> list[int]:
        numbers = range(*arguments)
        self.check_size(len(numbers))
        return list(numbers)

    def _giving_lists(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            return self.checked(function(*arguments, **named))

        return call

    def checked(self, value: Any) -> Any:
        if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
            value = list(value)
        self.check_size(_size(value))
        return value

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        allowed = _TEXT_METHODS if isinstance(obj, str) else _MAPPING_METHODS if isinstance(obj, dict) else ""
        return attr in allowed.split()

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes before a method: a fixture may be named `keys`."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, dict) and not hasattr(obj, attribute):
            return self.undefined(f"undefined name '{attribute}'{did_you_mean(attribute, list(map(str, obj)))}")
        return super().getattr(obj, attribute)

    def wrap_str_format(self, value: Any) -> None:
        """Jinja would let `str.format` through ahead of the check above."""

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        return self.checked(super().call(context, function, *arguments, **named))


_EXPRESSIONS = _Expressions()


def _plain(value: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        str(value)  # A strict undefined raises the error that it stands for.
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    raise ExpressionError("the result is not text, a number, a list or a mapping")


@cache
def _compile(source: str) -> tuple[list[str], Callable[..., Any]]:
    """The names that it uses, and the function that evaluates it."""
    if len(source) > MAX_SOURCE:
        raise ExpressionError(f"it is past the limit of {MAX_SOURCE} characters")
    function = _EXPRESSIONS.compile_expression(source, undefined_to_none=False)
    names = {name.name for name in _EXPRESSIONS.parse(f"{{{{ {source} }}}}").find_all(nodes.Name)}
    return sorted(names - _EXPRESSIONS.globals.keys()), function


def evaluate(source: str, look_up: Callable[[str], Any], text_kind: type[Text]) -> Any:
    """Every name in the source is looked up, so an undefined one is found in a branch that is not taken."""
    try:
        names, function = _compile(source)
    except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
        raise ExpressionError(str(error)) from None
    values = {name: _with_text_as(text_kind, look_up(name)) for name in names}
    try:
        result = function(values)
        # An inline `if` with no `else` gives a lenient undefined, which means nothing here.
        return "" if type(result) is jinja2.Undefined else _plain(_EXPRESSIONS.checked(result))
    except SecurityError:
        raise ExpressionError("it reaches outside the sandbox") from None
    except TypeError as error:
        message = re.sub(r"\b(Switch)?Text\b", "str", str(error))
        raise ExpressionError(f"{message}; matrix values are text, so arithmetic takes '| int'") from None
    except (jinja2.TemplateError, ArithmeticError, AssertionError, LookupError, ValueError, AttributeError) as error:
        raise ExpressionError(str(error)) from None
