"""Jinja expressions that can neither reach Python nor make a huge value. Imported only when a spec needs one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hitrun.errors import did_you_mean
from hitrun.spec import truth

MAX_SOURCE = 4096
MAX_SIZE = 64 << 10
MAX_WORK = 16 << 20
_ITEM_WORK = 32  # An item of a list takes far longer to handle than a character does.

_FILTERS = (
    "abs capitalize count d default first float format int join last length list lower map max min reject replace "
    "reverse round select sort string sum title trim unique upper"
)
_TEXT_METHODS = "endswith join lower lstrip partition replace rsplit rstrip split startswith strip upper"
_CAN_GROW = frozenset(("*", "**", "%", "round", "format", "join", "replace", "select", "reject", "map", "sum"))
_MAPPING_METHODS = "get items keys values"


class ExpressionError(Exception):
    pass


# How much the expression that is being evaluated has read and made. It bounds the time and memory of all its steps.
_work: ContextVar[int] = ContextVar("work")


def _count_work(amount: int) -> None:
    total = _work.get() + amount
    _work.set(total)
    if total > MAX_WORK:
        raise ExpressionError("its steps are past the limit of 16 MiB of text for an expression")


def _work_for(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return value.bit_length() // 3
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return _ITEM_WORK * len(value) + sum(map(_work_for, value))
    return 0


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return value.bit_length() * 16
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    total = 1
    if isinstance(value, list | tuple | range):
        for item in value:
            total += 1 + (0 if isinstance(item, int) and abs(item) < 1 << 64 else _size(item))
            if total > MAX_SIZE:
                break
    return total


def _refuse_over(size: float) -> None:
    if size > MAX_SIZE:
        raise ExpressionError("the value would be past the limit of 64 KiB for an expression")


def _bounded(value: Any) -> Any:
    if type(value) is int and value.bit_length() <= 64:
        return value
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
        items, total = [], 0
        for item in value:
            items.append(item)
            _refuse_over(total := total + _size([item]))
        value = items
    _refuse_over(_size(value))
    _count_work(_work_for(value))
    return value


def _foresee(operation: str, operands: list[Any]) -> None:
    """Refuse, before it runs, an operation whose result can be far larger than its operands."""
    if operation not in _CAN_GROW:
        return
    sizes = [_size(operand) for operand in operands]
    numbers = [abs(operand) for operand in operands if isinstance(operand, int)]
    if operation == "*" and len(numbers) == 1:
        _refuse_over(numbers[0] * max(_size(each) for each in operands if not isinstance(each, int)))
    elif operation == "**" and len(numbers) == 2:
        _refuse_over(sizes[0] * numbers[1])
    elif operation == "round":
        _refuse_over(100 * max(numbers[1:] if isinstance(operands[0], int) else numbers, default=0))
    elif operation in ("%", "format") and isinstance(operands[0], str):
        widths = re.findall(r"%(?:\([^)]*\))?([-+ #0-9.*]*)", operands[0])
        padding = sum(int(width[:9]) for width in re.findall(r"[1-9]\d*", " ".join(widths)))
        _refuse_over(MAX_SIZE + 1 if "*" in "".join(widths) else padding + len(widths) * max(sizes[1:], default=0) // 8)
    elif operation in ("join", "replace") and len(sizes) > 1:
        _refuse_over(sizes[0] * max(sizes[1:]) // 256)
    elif operation in ("select", "reject", "map") and len(sizes) > 2:
        _count_work(sizes[0] * max(sizes[2:]) // 8)  # The further operands are gone through for each item.
    elif operation == "sum" and any(isinstance(operand, list | tuple) for operand in operands[1:]):
        _count_work(sizes[0] ** 2 // 8)  # Each addition copies the list so far.


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        _foresee(name, [*arguments[skipped:], *named.values()])
        return _bounded(function(*arguments, **named))

    return call


def _range(*arguments: int) -> list[int]:
    return _bounded(iter(range(*arguments)))  # type: ignore[no-any-return]


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(undefined=jinja2.StrictUndefined, optimized=False)
        self.filters = {name: _guarded(name, self.filters[name]) for name in _FILTERS.split()}
        self.globals = {"range": _range}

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

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        _foresee(operator, [left, right])
        return _bounded(super().call_binop(context, operator, left, right))

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if not isinstance(function, jinja2.Undefined):
            _foresee(getattr(function, "__name__", ""), [getattr(function, "__self__", ""), *arguments])
        return _bounded(super().call(context, function, *arguments, **named))


_sandbox = cache(_Sandbox)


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
def _compile(source: str) -> tuple[dict[str, int], Callable[..., Any]]:
    """How often it uses each name, and the function that evaluates it."""
    if len(source) > MAX_SOURCE:
        raise ExpressionError(f"it is past the limit of {MAX_SOURCE} characters")
    sandbox = _sandbox()
    function = sandbox.compile_expression(source, undefined_to_none=False)
    uses = Counter(name.name for name in sandbox.parse(f"{{{{ {source} }}}}").find_all(nodes.Name))
    return {name: uses[name] for name in sorted(uses) if name not in sandbox.globals}, function


def evaluate(source: str, look_up: Callable[[str], Any], text_kind: type[truth.Text]) -> tuple[Any, int]:
    """The result, and the work that it took.

    Every name in the source is looked up, so an undefined one is found in a branch that is not taken.
    """
    try:
        uses, function = _compile(source)
    except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
        raise ExpressionError(str(error)) from None
    _work.set(0)
    values = {}
    for name, count in uses.items():
        value = look_up(name)
        _count_work(count * _work_for(value))
        values[name] = truth.with_text_as(text_kind, value)
    try:
        result = function(values)
        # An inline `if` with no `else` gives a lenient undefined, which means nothing here.
        result = "" if type(result) is jinja2.Undefined else _plain(_bounded(result))
        return result, _work.get()
    except SecurityError:
        raise ExpressionError("it reaches outside the sandbox") from None
    except TypeError as error:
        message = re.sub(r"\b(Switch)?Text\b", "str", str(error))
        raise ExpressionError(f"{message}; matrix values are text, so arithmetic takes '| int'") from None
    except (jinja2.TemplateError, ArithmeticError, AssertionError, LookupError, ValueError, AttributeError) as error:
        raise ExpressionError(str(error)) from None
