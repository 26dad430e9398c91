"""Splitting a string into words as a shell does, and finding what else a shell would have done with it."""

from __future__ import annotations

import re
import shlex
from functools import lru_cache

_LONGEST = 128 << 10  # The time that shlex takes grows with the square of a word's length.
_QUOTED_PART = re.compile(r"""'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|\\.""", re.DOTALL)
_BARE_WORD = re.compile(r"[^ \t\r\n]+")

# Stands for text that a shell leaves alone. No spec can hold this character.
OPAQUE = "\0"
_MAY_BE_SYNTAX = re.compile(r"[\n|&;<>()`$#~*?{!]|^\s*\w+\+?=")
_OPERATOR = re.compile(r"[|&;<>]+|[()`]|\$(?:\w+|[{(\0@*#?$!-])")
_FIRST_WORD = re.compile(r"[A-Za-z_]\w*\+?=|!$")
_COMMENT_OR_HOME = re.compile(r"#|~$|~[\w.-]*/")
_BRACES = re.compile(r"\{[^{}]*\}")
_PATH_START = re.compile(r"(\.{0,2}|\0)/")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,4}$")


@lru_cache(maxsize=4096)  # Every row of a matrix has the same text.
def split(text: str) -> tuple[str, ...]:
    if len(text) > _LONGEST:
        raise ValueError("the string is past the limit of 131,072 characters; write a list")
    return tuple(shlex.split(text))


def syntax_in(command: str) -> str:
    """The first thing outside quotes that a shell would act on, as a message names it; or nothing."""
    if not _MAY_BE_SYNTAX.search(command):
        return ""
    bare = _QUOTED_PART.sub(_hide, command).strip()
    if "\n" in bare:
        return "a second line"
    if operator := _OPERATOR.search(bare):
        return _named(operator[0])
    words = _BARE_WORD.findall(bare)
    if words and _FIRST_WORD.match(words[0]):
        return _named(words[0])
    for word in words:
        if _COMMENT_OR_HOME.match(word) or _is_brace_list(word) or _is_file_glob(word):
            return _named(word)
    return ""


def _hide(quoted: re.Match[str]) -> str:
    # A shell joins the lines around this, but `split` makes a word of the line break.
    return "\n" + OPAQUE if quoted[0] == "\\\n" else OPAQUE


def _named(syntax: str) -> str:
    return "'" + syntax[:80].replace(OPAQUE, "...") + "'"


def _is_brace_list(word: str) -> bool:
    return any("," in braces or ".." in braces for braces in _BRACES.findall(word))


def _is_file_glob(word: str) -> bool:
    """Test filters have wildcards too, so only a word that looks like a path counts."""
    if word.startswith(("-", "~", "[")) or not ("*" in word or "?" in word):
        return False
    return bool(_PATH_START.match(word) or _EXTENSION.search(word))
