"""Reading a compiler's command line, or a shell command, for the files that it names."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from hitrun.files import paths_in, read_bytes, tidy
from hitrun.spec.includes import flag_values

_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|[^\s\\"'])+""", re.DOTALL | re.ASCII)
_OPTIONS_FILE = ("--options-file", "-optf")
# These hand a list of arguments to another tool.
_PASSES_ON = re.compile(r"(?:-W[lpa],|-X(?:compiler|linker|ptxas|nvlink)=|--(?:compiler|linker)-options=)(.*)")
_PASSES_NEXT_ON = ("-Xcompiler", "-Xlinker", "-Xptxas", "-Xnvlink", "--compiler-options", "--linker-options")
_TAKES_AN_INPUT = ("-include", "-imacros", "-specs", "-T", "--script", "--version-script", "--dynamic-list", "--config")
# The value of these is text, or a file that the tool writes.
_NEXT_IS_NO_INPUT = ("-D", "-o", "-MF", "-MJ", "-Map", "--Map", "-soname", "--dependency-file", "--time", "-time")
_HOLDS_NO_INPUT = re.compile(
    r"-D|--?(?:Map|soname|dependency-file|time|print-[\w-]+|why-extract)="
    r"|-f(?:opt-info|dump-|time-trace|optimization-record|profile-(?:instr-)?generate)"
)
_SCRIPT_INCLUDE = re.compile(rb'(?:\bINCLUDE|%include\w*)\s+[<"]?([^>"\s\0;]+)')
_LARGEST_SCRIPT = 1 << 20
_SHELL_PART = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;&|<>()`]+""", re.DOTALL)
_SHELL_TOKEN = re.compile(rf"#[^\n]*|(?P<word>(?:{_SHELL_PART.pattern})+)|[<>][>&|]?|[;&|()`\n]", re.DOTALL)


def split_response_file(text: str) -> list[str]:
    """As GCC, Clang and the linkers do: a backslash escapes the next character, inside quotes too."""
    return [_unquoted(word) for word in _WORD.findall(text)]


def _unquoted(word: str) -> str:
    result, quote, characters = [], "", iter(word)
    for character in characters:
        if character == "\\":
            result.append(next(characters, ""))
        elif character == quote:
            quote = ""
        elif character in "'\"" and not quote:
            quote = character
        else:
            result.append(character)
    return "".join(result)


class Arguments:
    """A command line as its tools see it: with response files read, and lists such as `-Wl,a,b` taken apart."""

    def __init__(self, words: Sequence[str], folder: str) -> None:
        """`folder` is where the command runs."""
        self._folder = folder
        self.response_files: list[str] = []
        self.words = list(self._expanded(words))

    def _expanded(self, words: Sequence[str]) -> Iterator[str]:
        pending = list(reversed(words))
        while pending:
            word = pending.pop()
            flag, _, value = word.partition("=")
            if word.startswith("@"):
                pending += reversed(self._read(word[1:]))
            elif flag in _OPTIONS_FILE and (value or pending):
                pending += [f"@{name}" for name in self._listed(value or pending.pop())]
            elif word in _PASSES_NEXT_ON and pending:
                pending += reversed(self._listed(pending.pop()))
            elif passed := _PASSES_ON.fullmatch(word):
                pending += reversed(self._listed(passed[1]))
            else:
                yield word

    def _listed(self, text: str) -> list[str]:
        """Commas part the items. nvcc lets spaces do so too, but a file's name may have either."""
        if self._names_a_file(text):
            return [text]
        return [word for item in text.split(",") for word in ([item] if self._names_a_file(item) else item.split())]

    def _names_a_file(self, word: str) -> bool:
        return any(os.path.exists(os.path.join(self._folder, name)) for name in _possible_names(word))

    def _read(self, name: str) -> list[str]:
        path = os.path.join(self._folder, name)
        if path in self.response_files or not os.path.isfile(path):
            return []
        self.response_files.append(path)
        return split_response_file(os.fsdecode(_content(path)))

    def folders(self, *flags: str) -> list[str]:
        values = [value.removeprefix("=") for flag in flags for value in flag_values(self.words, flag)]
        return [os.path.join(self._folder, value) for value in values]

    def named_files(self, *, only_after_flags: bool = False) -> list[str]:
        """The files that exist and that the words name, unless a flag shows that they are not read."""
        pending = []
        for before, word in zip(["", *self.words], self.words, strict=False):
            if before in _NEXT_IS_NO_INPUT or _HOLDS_NO_INPUT.match(word):
                continue
            if not only_after_flags or word.startswith("-") or before in _TAKES_AN_INPUT:
                pending += _possible_names(word)
        folders = [self._folder, *self.folders("-L", "-B")]
        found = dict.fromkeys(self.response_files)
        while pending:
            name = pending.pop()
            for path in (os.path.join(folder, name) for folder in folders):
                if path not in found and os.path.isfile(path):
                    found[path] = None
                    pending += _included_by_script(path)
        return list(found)

    def libraries(self) -> list[str]:
        """Every file that a `-l` could mean, there or not, since a new one may take an old one's place."""
        names = []
        for name in flag_values(self.words, "-l"):
            names += [name[1:]] if name.startswith(":") else [f"lib{name}.a", f"lib{name}.so"]
        inherited = filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))
        return [os.path.join(folder, name) for folder in (*self.folders("-L"), *inherited) for name in names]


def _possible_names(word: str) -> list[str]:
    if not word.startswith("-"):
        return [word.removeprefix("@")]
    joined = [word.removeprefix(flag) for flag in (*_TAKES_AN_INPUT, "-L", "-I") if word.startswith(flag)]
    return list(filter(None, [*joined, word.partition("=")[2]]))


def _included_by_script(path: str) -> list[str]:
    """What a linker script or a GCC specs file takes in."""
    if path.endswith((".o", ".a", ".so")) or os.path.getsize(path) > _LARGEST_SCRIPT:
        return []
    return [os.fsdecode(name) for name in _SCRIPT_INCLUDE.findall(_content(path))]


def _content(path: str) -> bytes:
    try:
        return read_bytes(path)
    except OSError:
        return b""  # The compiler reports it.


class ShellCommand:
    """What the text of a target's `command` shows of the files that it reads."""

    def __init__(self, text: str, folder: str) -> None:
        """`folder` is where the command starts."""
        self.words: list[str] = []
        self._folders = [folder]
        self._names: list[str] = []
        self._written: set[str] = set()
        self._patterns: list[str] = []
        program = before = ""
        for token in _SHELL_TOKEN.finditer(text.replace("\\\n", "")):
            if token["word"]:
                word = "".join(shlex.split(token[0]))
                self._note(word, token[0], program, before)
                program = program or word
            elif token[0][0] not in "<>":
                program = ""
            before = token[0]

    def _note(self, word: str, as_typed: str, program: str, before: str) -> None:
        self.words.append(word)
        is_plain_text = program in ("", "echo", "printf") and before != "<" and not re.search(r"[/(`]", word)
        if before.startswith(">") or (before in _NEXT_IS_NO_INPUT and before != "-D"):
            self._written.add(word)
        elif before in ("cd", "-C"):
            self._folders.append(os.path.join(self._folders[-1], word))
        elif not (is_plain_text or _HOLDS_NO_INPUT.match(word)):
            parts = _SHELL_PART.findall(as_typed)
            pattern = "".join(glob.escape(shlex.split(part)[0]) if part[0] in "'\"\\" else part for part in parts)
            if pattern not in (glob.escape(word), "*", "[", "[["):
                self._patterns.append(pattern)
            elif any(map(os.path.exists, self._paths([word]))):
                self._names.append(word)
            else:  # It may be a flag with a value, or a command for another shell.
                self._names += [word, *paths_in(word)]

    def _paths(self, names: Iterable[str]) -> set[str]:
        return {tidy(os.path.join(folder, name)) for folder in self._folders for name in names}

    def matches(self) -> list[str]:
        """The files that its wildcards stand for now."""
        patterns = [os.path.join(glob.escape(folder), each) for folder in self._folders for each in self._patterns]
        found = {tidy(path) for pattern in patterns for path in glob.glob(pattern) if os.path.isfile(path)}
        return sorted(found - self._paths(self._written))

    def paths(self) -> list[str]:
        """All that may be a file which it reads, whether there or not."""
        paths = self._paths(self._names) - self._paths(self._written)
        return sorted(path for path in paths if not path.startswith(("/proc/", "/sys/")))
