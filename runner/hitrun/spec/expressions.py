"""Finding `{{ expressions }}` in values and putting their results in."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hitrun.errors import did_you_mean
from hitrun.spec import sandbox, shell
from hitrun.spec.tree import Budget, Node

# Names whose values come later than the spec is read. Until then these stand in, so that the rest is checked.
TOOL_STAND_INS: dict[str, Any] = {
    **{name: name for name in ("hipcc", "nvcc", "cc", "cxx")},
    **{name: f"/{name}" for name in ("hip_path", "rocm_path")},
    "arch_flags": ["--arch"],
}
DEVICE_STAND_INS = {"device_count": 8, "device": 0, "src": 0, "dst": 1}
EACH_NAMES = {"device": ("device",), "pair": ("src", "dst"), "adjacent_pair": ("src", "dst")}
FIXED_NAMES = ("platform", "spec_dir", "build_dir")

MAX_TEXT = 1 << 20
_LONGEST_SEARCH = 8192  # For an expression's end. It is twice the limit on one, which leaves room for spaces.
_NAME = re.compile(r"(?!(?:true|false|none|True|False|None)$)[A-Za-z_]\w*", re.ASCII)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[{}]""", re.DOTALL)
_UNFIT_ESCAPE = re.compile(r"\\x00|\\ud[89a-f]")
_RESULT_MARK = re.compile(r"\0(\d+)\0")
_STATEMENT = re.compile(r"\{%[-+]?\s*(if|for|set|raw|include|import|macro|with)\b")


class Scope:
    """The names that an expression may use here, and which of them were used."""

    __slots__ = ("budget", "late", "names", "text_kind", "used")

    def __init__(self, names: Mapping[str, Any], late: Mapping[str, Any], budget: Budget | None = None) -> None:
        self.names = names
        self.late = late
        self.budget = budget or Budget()
        self.text_kind: type[sandbox.Text] = sandbox.Text
        self.used: set[str] = set()  # Of the late names.

    def allowing(self, *, tools: bool, devices: bool) -> Scope:
        """The same scope for a key that may use only some of the late names."""
        inner = self.apart()
        inner.late = _Only(self.late, tools, devices)
        inner.used = self.used
        return inner

    def apart(self) -> Scope:
        """The same names, with their uses noted apart."""
        return Scope(self.names, self.late, self.budget)

    def look_up(self, name: str, node: Node) -> Any:
        if name in self.names:
            return self.names[name]
        if name in self.late:
            self.used.add(name)
            return self.late[name]
        if name in TOOL_STAND_INS:
            raise node.fault(f"'{name}' is known only in `build` and `env`")
        if name in DEVICE_STAND_INS:
            each = "" if name == "device_count" else f"under `each: {'device' if name == 'device' else 'pair'}`, and "
            raise node.fault(
                f"'{name}' is known only {each}where a value may depend on the machine: "
                "not in `name`, `tags`, `matrix`, `build`, `call` or `setup`"
            )
        if name == "fixtures":
            raise node.fault(
                "'fixtures' is known only in a test that uses a fixture; add `fixtures: [NAME]` to the test"
            )
        raise node.fault(f"undefined name '{name}'{did_you_mean(name, [*self.names, *self.late])}")


class _Only(Mapping[str, Any]):
    def __init__(self, late: Mapping[str, Any], tools: bool, devices: bool) -> None:
        self._late = late
        self._names = [name for name in late if (tools if name in TOOL_STAND_INS else devices)]

    def __getitem__(self, name: str) -> Any:
        return self._late[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@lru_cache(maxsize=4096)
def _pieces(text: str) -> tuple[str, ...]:
    """Literal text at even places, the source of an expression at odd ones."""
    pieces, position = [], 0
    while (start := text.find("{{", position)) >= 0:
        depth = 0
        for token in _TOKEN.finditer(text, start + 2, start + _LONGEST_SEARCH):
            if depth == 0 and text.startswith("}}", token.start()):
                break
            depth += {"{": 1, "}": -1}.get(token[0], 0)
        else:
            if text.find("}}", start + _LONGEST_SEARCH - 1) >= 0:
                raise ValueError("an expression has no '}}' within the limit of 4096 characters")
            raise ValueError("'{{' has no '}}' after it; for the text itself write {{ '{{' }}")
        pieces += [text[position:start], text[start + 2 : token.start()].strip()]
        position = token.start() + 2
    pieces.append(text[position:])
    if any(_STATEMENT.search(literal) for literal in pieces[::2]):
        raise ValueError("a value may hold {{ expressions }} but no {% statements %}; write {{ a if test else b }}")
    return tuple(pieces)


def has_expression(node: Node) -> bool:
    return type(node.value) is str and not node.final and ("{{" in node.value or "{%" in node.value)


def _evaluated(node: Node, scope: Scope) -> list[Any]:
    """The node's pieces, with each expression's result in its place."""
    try:
        pieces: list[Any] = list(_pieces(node.value))
    except ValueError as error:
        raise node.fault(str(error)) from None
    size = 0
    for index in range(1, len(pieces), 2):
        pieces[index] = _evaluate(pieces[index], node, scope)
        if (size := size + len(str(pieces[index]))) > MAX_TEXT:
            raise node.fault("the value is past the limit of 1 MiB of text from expressions")
    scope.budget.spend(size, node)
    return pieces


def _evaluate(source: str, node: Node, scope: Scope) -> Any:
    if _NAME.fullmatch(source):
        return scope.look_up(source, node)
    try:
        result = sandbox.evaluate(source, lambda name: scope.look_up(name, node), scope.text_kind)
    except sandbox.ExpressionError as error:
        raise node.fault(f"in {{{{ {source[:80]} }}}}: {error}") from None
    if _UNFIT_ESCAPE.search(repr(result).replace("\\\\", "")):
        raise node.fault("text cannot hold a NUL character or half a surrogate pair")
    return result


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _as_node(value: Any, place: Node) -> Node:
    if isinstance(value, list):
        return place.holding([_as_node(item, place) for item in value], final=True)
    if isinstance(value, dict):
        return place.holding({key: _as_node(item, place) for key, item in value.items()}, final=True)
    return place.holding("null" if value is None else as_text(value), plain=not isinstance(value, str), final=True)


def expand(node: Node, scope: Scope) -> Node:
    """The node with its own expressions evaluated. A value that is one expression keeps its type."""
    if not has_expression(node):
        return node
    pieces = _evaluated(node, scope)
    if len(pieces) == 3 and not pieces[0] and not pieces[2]:
        return _as_node(pieces[1], node)
    return node.holding("".join(map(as_text, pieces)), final=True)


def split_words(node: Node, scope: Scope) -> list[str]:
    """Split as a shell would. An expression stays in one word, unless it is a word by itself and gives a list."""
    if not has_expression(node):
        return [node.value] if node.final else _shell_split(node.value, node)
    pieces = _evaluated(node, scope)
    results = pieces[1::2]
    # NUL cannot be in a spec, so it marks the results' places while the rest is split.
    marked = "".join(piece if index % 2 == 0 else f"\0{index // 2}\0" for index, piece in enumerate(pieces))
    words: list[str] = []
    for word in _shell_split(marked, node):
        alone = _RESULT_MARK.fullmatch(word)
        if alone and isinstance(results[int(alone[1])], list):
            words += map(as_text, results[int(alone[1])])
        else:
            words.append(_RESULT_MARK.sub(lambda mark: as_text(results[int(mark[1])]), word))
    return words


def shell_syntax(node: Node) -> str:
    """What a shell would act on in a string that `split_words` has read. What expressions give does not count."""
    if node.final:
        return ""
    literals = _pieces(node.value)[::2] if has_expression(node) else (node.value,)
    return shell.syntax_in(shell.OPAQUE.join(literals))


def _shell_split(text: str, node: Node) -> list[str]:
    try:
        return list(shell.split(text))
    except ValueError as error:
        raise node.fault(f"cannot split into words: {str(error).lower()}") from None


def shell_command(node: Node, scope: Scope) -> str:
    """A command in which each result is quoted for where it stands, so that the shell takes it as text."""
    if not has_expression(node):
        return str(node.value)
    command, quote = "", ""
    for index, piece in enumerate(_evaluated(node, scope)):
        if index % 2 == 0:
            command += piece
            quote = _quote_after(piece, quote)
        elif quote:
            command += f"{quote}{shlex.quote(as_text(piece))}{quote}"
        else:
            command += shlex.join(map(as_text, piece if isinstance(piece, list) else [piece]))
    return command


def _quote_after(text: str, quote: str) -> str:
    escaped = in_comment = False
    for previous, character in zip(" " + text, text, strict=False):
        if escaped or in_comment:
            escaped = False
            in_comment = in_comment and character != "\n"
        elif character == "\\" and quote != "'":
            escaped = True
        elif character == "#" and not quote and previous.isspace():
            in_comment = True
        elif character in "'\"" and quote in ("", character):
            quote = "" if quote else character
    return quote
