"""Scanning a source's code for what its directives leave out: the files that it needs, and its use of devices."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from hitrun.files import read_text, shown
from hitrun.migrate.builds import Build, Source
from hitrun.spec.includes import with_included

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_SEVERAL_DEVICES = r"GetDeviceCount|DeviceGetCount|Peer(?!Access\w+Enabled)|P2P|MultiDevice|VISIBLE_DEVICES"
_ANOTHER_DEVICE = re.compile(r"SetDevice\s*\(\s*(?!0\s*\))")
_DEFINITION = re.compile(
    r"^(?:#\s*define\s+(\w+)|(?!if\b|for\b|while\b|return\b|#)\w[^\n(;=]*?\b(\w+)\s*\([^;{]*\{)", re.MULTILINE
)
_STARTS_PROGRAMS = re.compile(r"\b(?:_?popen|system|exec[lv]\w*|posix_spawnp?)\s*\(|Spawn")
_CHANGES_MASK = re.compile(r"(?:setenv|putenv)\w*\s*\([^;]*VISIBLE_DEVICES|VISIBLE_DEVICES=")
_COUNT_CHECK = re.compile(r"if\s*\([^;{]*(?:dev|gpu)\w*\s*(?:<\s*2|<=\s*1|==\s*1|>\s*1|>=\s*2)\b", re.IGNORECASE)


class SourceScanner:
    def __init__(self, include_dirs: Sequence[str], builds: Sequence[Build]) -> None:
        self._include_dirs = include_dirs
        self._code = cache(_code)
        self._files_of = cache(self._find_files)
        self._by_file_name: dict[str, list[Build]] = {}
        for build in builds:
            self._by_file_name.setdefault(os.path.basename(build.output), []).append(build)

    def _find_files(self, source: Source) -> list[str]:
        return with_included(
            [source.path, *(path for build in source.builds for path in build.files)], self._include_dirs
        )

    def undeclared_needs(self, source: Source, arguments: Iterable[str]) -> list[Build]:
        """The builds whose file the source names in a string, or its tests in an argument."""
        code = re.sub(r"#\s*include.*", "", "\n".join(map(self._code, self._files_of(source))))
        strings = [*_STRING_OR_COMMENT.findall(code), *arguments]
        starts_programs = bool(_STARTS_PROGRAMS.search(re.sub(r"#\s*define\s+\w*(popen|system).*", "", code)))
        found: list[Build] = []
        for text in strings:
            for name in re.findall(r"[\w.+-]+", text):
                builds = self._by_file_name.get(name, [])
                # A program's name may be any word, so it counts only where a program may be meant.
                if builds and (
                    "." in name or f"/{name}" in text or (starts_programs and text.strip('"').startswith(name))
                ):
                    exact = [build for build in builds if build.output in text and "/" in build.output]
                    found += exact or [build for build in builds if build.source.label == source.label] or builds
        return list(dict.fromkeys(found))

    def may_use_several_devices(self, source: Source) -> bool:
        """A helper that many sources share counts only if this one calls the part that looks at other devices."""
        own = self._code(source.path)
        helpers = [self._code(path) for path in self._files_of(source) if path != source.path]
        signs = {_SEVERAL_DEVICES}
        while not re.search("|".join(signs), own):
            names = {name for code in helpers for name in _definitions_with("|".join(signs), code)}
            if "main" in names:
                return True
            if (wider := signs | {rf"\b{name}\b" for name in names}) == signs:
                return bool(_ANOTHER_DEVICE.search(own))
            signs = wider
        return True

    def to_review(self, source: Source, *, several_devices: bool) -> Iterator[str]:
        code = self._code(source.path)
        checks = [
            (_CHANGES_MASK, "it changes a visibility mask itself, and so may reach devices that the run was not given")
        ]
        if several_devices:
            checks.append(
                (_COUNT_CHECK, "it may pass with too few GPUs; if it needs two, add `requires: {devices: 2}`")
            )
        for pattern, remark in checks:
            if found := pattern.search(code):
                line = 1 + code.count("\n", 0, found.start())
                yield f"{shown(source.path)}:{line}: {remark}"


def _code(path: str) -> str:
    """Without its comments, and with its lines where they were."""
    return _STRING_OR_COMMENT.sub(_blank_if_comment, read_text(path))


def _blank_if_comment(found: re.Match[str]) -> str:
    text = found[0]
    return "\n" * text.count("\n") if text.startswith("/") else text


@cache
def _definitions_with(pattern: str, code: str) -> frozenset[str]:
    """The functions and macros in whose text the pattern is found."""
    starts = list(_DEFINITION.finditer(code))
    ends = [*(start.start() for start in starts[1:]), len(code)]
    search = re.compile(pattern).search
    return frozenset(
        start[1] or start[2] for start, end in zip(starts, ends, strict=False) if search(code, start.end(), end)
    )
