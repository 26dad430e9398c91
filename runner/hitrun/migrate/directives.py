"""Reading HIT's directives from a source's comment lines."""

from __future__ import annotations

import os
import re

from msgspec import Struct

from hitrun.files import shown
from hitrun.platforms.catalogue import PLATFORMS

_KEYS = "BUILD_CMD|BUILD|TEST_NAMED|TEST|RUN_NAMED|RUN"
_DIRECTIVE = re.compile(rf" \* (\w*?)({_KEYS}):(.*)")
_NEAR_MISS = re.compile(rf"[\s/*#]*(\w*(?:{_KEYS})\w*)\s*:(.*)", re.IGNORECASE)
_SECTION_LIKE = re.compile(r"EXCLUDE_\w+|[A-Z]+_OPTIONS")
_EXCLUSIONS = ("EXCLUDE_HIP_PLATFORM", "EXCLUDE_HIP_RUNTIME", "EXCLUDE_HIP_COMPILER", "EXCLUDE_HIP_LIB_TYPE")
_OPTIONS = ("HIPCC_OPTIONS", "CLANG_OPTIONS", "HCC_OPTIONS", "NVCC_OPTIONS", "LINK_OPTIONS")
_SECTIONS = {"BUILD": (*_EXCLUSIONS, *_OPTIONS, "DEPENDS"), "BUILD_CMD": (*_EXCLUSIONS, "DEPENDS")}
_PLATFORM_WORDS = {"amd": ("amd", "hcc", "rocclr", "all"), "nvidia": ("nvidia", "nvcc", "all")}
_RUNTIME_AND_COMPILER = {"amd": ("rocclr", "clang"), "nvidia": ("cuda", "nvcc")}


class Notes(Struct):
    """What the user is told at the end, each as `file:line: text`."""

    lost: list[str] = []
    review: list[str] = []


class Directive(Struct, eq=False):
    key: str  # BUILD, BUILD_CMD, TEST or TEST_NAMED
    words: list[str]  # Before the first section, with %s and %t put in.
    sections: dict[str, list[str]]
    place: str
    line: int
    spoiled_as: str = ""

    def why_not_on(self, platform: str) -> str:
        if self.spoiled_as:
            return f"disabled in HIT, as {self.spoiled_as}"
        platforms, runtimes, compilers, types = (
            [word.lower() for word in self.sections.get(name, ())] for name in _EXCLUSIONS
        )
        runtime, compiler = _RUNTIME_AND_COMPILER[platform]
        if not set(platforms).isdisjoint(_PLATFORM_WORDS[platform]):
            because: tuple[str, ...] = _EXCLUSIONS[:1]
        elif (
            (runtimes or compilers)
            and (not runtimes or runtime in runtimes)
            and (not compilers or compiler in compilers)
        ):
            because = _EXCLUSIONS[1:3]
        else:
            because = _EXCLUSIONS[3:] if "shared" in types else ()
        said = " ".join(" ".join([name, *self.sections[name]]) for name in because if self.sections.get(name))
        return f"excluded in HIT by {said}" if said else ""

    @property
    def platforms(self) -> list[str]:
        return [platform for platform in PLATFORMS if not self.why_not_on(platform)]


def read_directives(path: str, text: str, notes: Notes) -> list[Directive]:
    directives, in_block = [], False
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        place = f"{shown(path)}:{number}"
        in_block = "HIT_START" in line or (in_block and "HIT_END" not in line and "*/" not in line)
        found = _DIRECTIVE.fullmatch(line)
        if found and (in_block or re.fullmatch(r"|[XxZz]+_?", found[1])):
            directive = _directive(found, os.path.basename(path), place, number, notes)
            if len(directive.words) >= (1 if directive.key == "TEST" else 2):
                directives.append(directive)
            else:
                notes.lost.append(f"{place}: this {found[2]} has too few words")
        elif (miss := _NEAR_MISS.fullmatch(line)) and (in_block or re.search(r"%[ts]\b.*%[ts]\b|^ *%t\b", miss[2])):
            notes.lost.append(f"{place}: '{line.strip()}' is not a directive to HIT, which reads only ' * KEY: '")
    return directives


def _directive(found: re.Match[str], file_name: str, place: str, line: int, notes: Notes) -> Directive:
    prefix, spelt, rest = found.groups()
    spoiled_as = prefix + spelt if prefix else ""
    directive = Directive(spelt.replace("RUN", "TEST"), [], {}, place, line, spoiled_as)
    names = {"%s": file_name, "%t": os.path.splitext(file_name)[0]}
    current = directive.words
    for word in rest.split():
        if directive.words and word in _SECTIONS.get(directive.key, _EXCLUSIONS):
            current = directive.sections.setdefault(word, [])
            continue
        if _SECTION_LIKE.fullmatch(word):
            notes.review.append(f"{place}: {word} is no section of {spelt}; as in HIT, it is kept as a plain word")
        if directive.key == "BUILD_CMD" and current is directive.words and current:
            current.append(word)  # The command quotes what it puts in.
        else:
            current.append(re.sub("%[st]", lambda mark: names[mark[0]], word))
    known = {word for words in _PLATFORM_WORDS.values() for word in words}
    for name, words in directive.sections.items():
        if not words and name in _EXCLUSIONS:
            notes.review.append(f"{place}: {name} has no value, and excludes nothing")
        elif name == _EXCLUSIONS[0]:
            notes.review += [
                f"{place}: '{word}' is no platform, and excludes nothing" for word in words if word.lower() not in known
            ]
    return directive
