"""Catch2: telling a test's own filter and reporter from its other arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hitrun.frameworks.base import Program

_FILES = ("-f", "--input-file")
# hitrun sets these itself, and Catch2 refuses most options when they come twice.
_REPLACED = (
    *("-r", "--reporter", "-o", "--out", "-d", "--durations", "-D", "--min-duration", "-v", "--verbosity"),
    *("--use-colour", "--colour-mode", "--order", "--shard-count", "--shard-index"),
)
_DROPPED = (
    *("-l", "--list-tests", "-t", "--list-tags", "--list-test-names-only", "--list-reporters", "--list-listeners"),
    "--libidentify",
)
_FLAGS = (
    *("-s", "--success", "-b", "--break", "-e", "--nothrow", "-i", "--invisibles", "-a", "--abort", "-#"),
    *("--filenames-as-tags", "--skip-benchmarks", "--benchmark-no-analysis", "--allow-running-no-tests"),
)
_WITH_VALUE = ("-n", "--name", "-x", "--abortx", "-w", "--warn", "-c", "--section")


class Arguments(Struct):
    launcher: list[str] = []  # Up to the program, if another one starts it.
    options: list[str] = []
    filtered: list[str] = []  # The options and the filter, in their order.
    has_filter: bool = False
    has_alternatives: bool = False

    def for_listing(self) -> list[str]:
        return [*self.launcher, *self.filtered]

    def for_choosing(self) -> list[str]:
        """A filter without alternatives holds for each listed case, so it can stay.

        That leaves alone the words that only look like one, and that the program's own `main` takes.
        """
        return [*self.launcher, *(self.options if self.has_alternatives else self.filtered)]


def sort_arguments(program: Program) -> Arguments:
    start = _after_program(program)
    sorted_out = Arguments(list(program.arguments[:start]))
    for option, words in _grouped(program.arguments[start:]):
        if option in _REPLACED or option in _DROPPED:
            continue
        sorted_out.filtered += words
        if option and option not in _FILES:
            sorted_out.options += words
        else:
            sorted_out.has_filter = True
            sorted_out.has_alternatives |= bool(option) or "," in words[0]
    return sorted_out


def has_only_options(arguments: Sequence[str]) -> bool:
    return all(option and option not in (*_FILES, *_DROPPED) for option, _ in _grouped(arguments))


class Reporter(Struct, frozen=True):
    name: str
    path: str  # Empty if it prints.


def reporters(arguments: Sequence[str]) -> list[Reporter]:
    """Version 3 takes several, as in `-r junit::out=report.xml -r console`."""
    named, path = [], ""
    for option, words in _grouped(arguments):
        value = words[1] if words[1:] else words[0][len(option) + 1 :]
        if option in ("-o", "--out"):
            path = value
        elif option in ("-r", "--reporter"):
            named.append(value)
    found = []
    for name, *settings in (each.split("::") for each in named or ["console"]):
        own = next((each.removeprefix("out=") for each in settings if each.startswith("out=")), path)
        found.append(Reporter(name.lower(), "" if own in ("-", "%stdout", "%stderr", "%debug") else own))
    return found


def report_files(program: Program) -> list[str]:
    own = reporters(program.arguments[_after_program(program) :])
    return [each.path for each in own if each.path and not each.path.startswith("/dev/")]


def options_in(arguments: Sequence[str]) -> set[str]:
    return {option for option, _ in _grouped(arguments)}


def asks_for_no_run(arguments: Sequence[str]) -> bool:
    return not options_in(arguments).isdisjoint([*_DROPPED, "-h", "-?", "--help"])


def _after_program(program: Program) -> int:
    """As in `run: env A=1 ./unit [gpu]`."""
    for index, word in enumerate(program.arguments):
        path = os.path.join(program.cwd, word)
        is_value = index > 0 and program.arguments[index - 1] in (*_FILES, *_REPLACED)
        if os.path.isfile(path) and os.access(path, os.X_OK) and not is_value:
            return index + 1
    return 0


def _grouped(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option with its words. The option of a filter is empty."""
    words = [each for word in arguments for each in _unbundled(word)]
    while words:
        word = words.pop(0)
        option = re.split("[ :=]", word)[0] if word.startswith("-") else ""
        if word == option and words and _takes(option, words[0]):
            yield option, [word, words.pop(0)]
        else:
            yield option, [word]


def _unbundled(word: str) -> list[str]:
    if re.fullmatch(r"-[sbeialt#]+[rodDvfnxwc]?", word):
        return [f"-{letter}" for letter in word[1:]]
    return [word]


def _takes(option: str, next_word: str) -> bool:
    if not option or option in _FLAGS or option in _DROPPED:
        return False
    if option in (*_FILES, *_REPLACED, *_WITH_VALUE):
        return True
    # An option of the program's own has a value, unless what follows looks like an option or a filter.
    return not re.search(r'^[-~"]|[\[*]', next_word)
