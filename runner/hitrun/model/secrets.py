"""Hiding each value whose name looks like a secret. Tests get the real values, and people read `<hidden>`."""

from __future__ import annotations

import html
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from hitrun.files import read_bytes, write_atomically
from hitrun.model.attempt import Attempt
from hitrun.model.results import CaseResult

Evidence = TypeVar("Evidence", Attempt, CaseResult)

HIDDEN, INHERITED = "<hidden>", "<inherited>"
# These are settings: NCCL_IB_PKEY, GPU_BYPASS, TOKENIZERS_PARALLELISM, --max-tokens and PWD.
_SECRET_WORD = (
    r"TOKEN(?!S(?![A-Z])|IZ)|SECRET|PASSW(?:OR)?D?|PASSPHRASE|CREDENTIALS?|JWT|(?:API|ACCESS|PRIVATE|LICEN[CS]E|SSH)KEY"
    r"|_KEY|(?:-KEY|[_-]PWD|PWD(?=_)|(?<![A-Z0-9])(?:PASS|AUTH|CREDS?|COOKIE))(?![A-Z0-9])"
)
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
_ASSIGNMENT = rf"(?<![\w-])(?=[\w-]+=)(?=[\w-]*?(?:{_SECRET_WORD}))[\w-]+="  # NAME= or --token=
_FLAG = rf"(?<![\w-])(?=--)[\w-]*?(?:{_SECRET_WORD})"  # --token, whose value is the next word.
_SECRET_FLAG = re.compile(_FLAG, re.IGNORECASE)
_WHOLE_WORD = re.compile(rf"({_ASSIGNMENT})(.+)", re.IGNORECASE | re.DOTALL)
_IN_SCRIPT = re.compile(
    rf"""({_ASSIGNMENT}|{_FLAG} +(?!-)|\bBearer +)((?:'[^']*'|"[^"]*"|[^\s'";&|])+)""", re.IGNORECASE
)
PASSWORD_IN_URL = re.compile(r"(://)([^/@\s]+)(?=@)")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])+""", re.DOTALL)
# A shorter value, such as 1 or true, is hidden only beside its name, since output has it by chance.
_SHORTEST_SOUGHT = 6
_SHORTEST_LINE = 12  # Of a value with several lines, which a diff prints one by one.


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def shell_words(line: str) -> list[str]:
    return ["".join(shlex.split(quoted)) for quoted in _SHELL_WORD.findall(line)]


def _escaped(text: str) -> set[str]:
    """As in a string of C, JSON or Python, and as in XML."""
    in_python = repr(text)[1:-1], repr(text + '"')[1:-2]  # The second has each ' escaped.
    in_xml = html.escape(text, quote=False)
    in_json = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    # GoogleTest prints other bytes than ASCII in hex, and starts a new string where a hex digit follows.
    in_gtest = re.sub(r"(?<=[^\0-\x7f])(?=[0-9A-Fa-f])", '" "', in_json[1])
    in_gtest = "".join(chr(byte) if byte < 128 else f"\\x{byte:02X}" for byte in in_gtest.encode(errors="replace"))
    return {text, in_gtest, *in_python, *in_json, in_xml, in_xml.replace('"', "&quot;")}


def _printed_forms(value: str) -> set[str]:
    """Escaped up to twice, since a message may quote output that has quoted the value."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE]
    parts = {value, value.strip().strip("'\""), *lines}
    once = {form for part in parts if len(part) >= _SHORTEST_SOUGHT for form in _escaped(part)}
    return {form for each in once for form in _escaped(each)}


class _Search:
    """Hides values that stand beside a secret's name, and collects them to hide them in other text too."""

    def __init__(self, known: frozenset[str] = frozenset()) -> None:
        self.values = set(known)

    def _hide(self, value: str) -> str:
        if len(value) >= _SHORTEST_SOUGHT and value not in (HIDDEN, INHERITED):
            self.values |= _printed_forms(value)
        return HIDDEN

    def _in_script(self, script: str) -> str:
        for pattern in (_IN_SCRIPT, PASSWORD_IN_URL):
            script = pattern.sub(lambda found: found[1] + self._hide(found[2].strip("'\"")), script)
        return script

    def _in_word(self, word: str, previous: str) -> str:
        if _SECRET_FLAG.fullmatch(previous) and not word.startswith("-"):
            return self._hide(word)
        is_script = previous.startswith("-") and previous.endswith("c")  # As after `sh -c` or `bash -ec`.
        if not is_script and (found := _WHOLE_WORD.fullmatch(word)):
            return found[1] + self._hide(found[2])
        return self._in_script(word)

    def in_command(self, words: Sequence[str]) -> list[str]:
        return list(map(self._in_word, words, ["", *words]))

    def in_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {
            name: self._hide(value) if value and looks_secret(name) else self._in_script(value)
            for name, value in variables.items()
        }

    def in_text(self, text: str) -> str:
        for value in sorted(self.values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        return text


class Secrets:
    """Those in hitrun's own environment, and those in the command and the variables of whatever it is given."""

    def __init__(self) -> None:
        search = _Search()
        search.in_variables(os.environ)
        self._inherited = frozenset(search.values)

    def hide_in_command(self, words: Sequence[str]) -> tuple[str, ...]:
        search = _Search(self._inherited)
        return tuple(map(search.in_text, search.in_command(words)))

    def hide_in_shell_line(self, line: str) -> str:
        """Words without a secret keep their quoting, so that `&&` stays an operator."""
        words = shell_words(line)
        pairs = zip(words, self.hide_in_command(words), strict=True)

        def next_word(quoted: re.Match[str]) -> str:
            word, hidden = next(pairs)
            return quoted[0] if hidden == word else shlex.quote(hidden)

        return _SHELL_WORD.sub(next_word, line)

    def hider(self, command: Sequence[str], variables: Mapping[str, str]) -> Callable[[str], str]:
        """For the output of a process with this command and these variables."""
        search = _Search(self._inherited)
        search.in_command(command)
        search.in_variables(variables)
        return search.in_text

    def hide_in_result(self, result: CaseResult) -> CaseResult:
        """Its id stays as it is, since commands and files name the case by its id."""
        hidden = self.hide_in_try(result)
        hidden.tries = tuple(map(self.hide_in_result, result.tries))
        return hidden

    def hide_in_try(self, result: Evidence) -> Evidence:
        search = _Search(self._inherited)
        command, variables = search.in_command(result.command), search.in_variables(result.environment)
        hide = search.in_text
        return structs.replace(
            result,
            command=tuple(map(hide, command)),
            environment={name: hide(value) for name, value in variables.items()},
            message=hide(result.message),
            unmet=tuple(
                structs.replace(each, expected=hide(each.expected), actual=hide(each.actual)) for each in result.unmet
            ),
            warnings=tuple(map(hide, result.warnings)),
            stdout=hide(result.stdout),
            stderr=hide(result.stderr),
        )

    def hide_in_log(self, result: Attempt | CaseResult) -> None:
        if not os.path.isfile(result.log):  # It has none, or a full disk kept the log from being written.
            return
        search = _Search(self._inherited)
        search.in_command(result.command)
        search.in_variables(result.environment)
        if search.values:
            output = read_bytes(result.log).decode(errors="surrogateescape")
            if (hidden := search.in_text(output)) != output:
                write_atomically(result.log, hidden)
