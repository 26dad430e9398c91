"""A source's BUILD and BUILD_CMD directives as targets."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from typing import Any

from msgspec import Struct

from hitrun.files import paths_in
from hitrun.migrate.directives import Directive, Notes
from hitrun.migrate.writing import literal, words
from hitrun.spec.includes import flag_values

_TOOLS = {
    "%hc": "{{ hipcc }} {{ arch_flags }}",
    "%hip-path": "{{ hip_path }}",
    "%rocm-path": "{{ rocm_path }}",
    "%cc": "{{ cc }}",
    "%cxx": "{{ cxx }}",
}
_MARK = re.compile("|".join([*_TOOLS, "%[sStT]"]))


class Source(Struct, eq=False):
    path: str
    label: str  # LABEL/DIR
    spec: str  # Its spec's name.
    spec_dir: str
    directives: list[Directive]
    builds: list[Build] = []

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.path))[0]

    def beside(self, name: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(self.path), name))

    def from_spec(self, path: str) -> str:
        return os.path.relpath(path, self.spec_dir)


class Build(Struct, eq=False):
    source: Source
    directive: Directive
    output: str
    files: list[str]
    keys: dict[str, Any]
    platforms: list[str]
    named: list[str]  # The paths in its command or options, which may be the outputs of other builds.

    @property
    def name(self) -> str:
        return self.directive.words[0]

    def seen_from(self, source: Source) -> str:
        return self.name if source is self.source else f"{self.source.spec}::{self.name}"


def read_build(source: Source, directive: Directive, notes: Notes) -> Build:
    build = _compiled(source, directive, notes) if directive.key == "BUILD" else _command(source, directive, notes)
    if build.platforms:
        notes.review += [
            f"{directive.place}: {source.from_spec(path)} does not exist"
            for path in build.files
            if not os.path.exists(path)
        ]
    return build


def _compiled(source: Source, directive: Directive, notes: Notes) -> Build:
    name, *named = directive.words
    files, section = [source.beside(each) for each in named], directive.sections.get
    # A library that is named for both platforms may be on neither, and HIT never passed these to the linker.
    unlinked = [each for each in section("HIPCC_OPTIONS", []) if re.fullmatch(r"-l(?!ineinfo$).+", each)]
    notes.review += [
        f"{directive.place}: {each} is left out, as HIT never linked with HIPCC_OPTIONS" for each in unlinked
    ]
    flags = {
        "all": [each for each in section("HIPCC_OPTIONS", []) if each not in unlinked],
        "amd": [*section("CLANG_OPTIONS", []), *section("HCC_OPTIONS", [])],
        "nvidia": section("NVCC_OPTIONS", []),
    }
    keyed = {key: words(value) for key, value in flags.items() if value}
    # CMake takes a bare word among these for a library's name.
    link_flags = [each if re.search(r"^-|[/.]", each) else f"-l{each}" for each in section("LINK_OPTIONS", [])]
    output = f"{source.label}/{name}"
    keys = {
        "sources": [literal(source.from_spec(path)) for path in files],
        "flags": keyed["all"] if list(keyed) == ["all"] else keyed,
        "link_flags": words(link_flags),
        "output": literal(output),
    }
    return Build(
        source,
        directive,
        output,
        files,
        keys,
        directive.platforms,
        _paths_in([*link_flags, *itertools.chain(*flags.values())]),
    )


def _command(source: Source, directive: Directive, notes: Notes) -> Build:
    name, *command = directive.words
    folder = os.path.dirname(source.path)
    plain = {"%s": os.path.basename(source.path), "%t": source.stem, "%T": source.label}
    from_spec = source.from_spec(folder)
    in_spec = {mark: literal(shlex.quote(value)) for mark, value in plain.items()} | _TOOLS
    in_spec["%S"] = "{{ spec_dir }}" + ("" if from_spec == "." else f"/{literal(shlex.quote(from_spec))}")
    text = _MARK.sub(lambda mark: in_spec[mark[0]], literal(" ".join(command)))
    # On NVIDIA hipcc knows this option only as its first.
    text = text.replace("{{ arch_flags }} --genco", "--genco {{ arch_flags }}")
    actual = [_MARK.sub(lambda mark: (plain | {"%S": folder}).get(mark[0], mark[0]), word) for word in command]
    named = [os.path.normpath(word) for word, said in zip(actual, command, strict=True) if said.startswith("%S")]
    files = [path for path in named if not os.path.isdir(path)]
    written = [after for word, after in itertools.pairwise(actual) if word in ("-o", ">")]
    outputs = [path for path in map(os.path.normpath, reversed(written)) if not path.startswith(("/", "..", "%"))]
    if not outputs:
        outputs = [f"{source.label}/{name}.done"]
        text += f" && touch {literal(shlex.quote(outputs[0]))}"
        notes.review.append(
            f"{directive.place}: the command has no -o below the build root; name its `outputs` by hand"
        )
    keys = {
        "command": text,
        "inputs": [literal(source.from_spec(path)) for path in files],
        "outputs": list(map(literal, dict.fromkeys(outputs))),
    }
    return Build(source, directive, outputs[0], files, keys, directive.platforms, _paths_in(actual))


def _paths_in(arguments: list[str]) -> list[str]:
    """From the build root, with the libraries that each `-l` may mean."""
    libraries = [f"lib{name}{suffix}" for name in flag_values(arguments, "-l") for suffix in (".a", ".so")]
    found = [os.path.join(folder, name) for folder in flag_values(arguments, "-L") for name in libraries]
    return list(map(os.path.normpath, [*paths_in(" ".join(arguments)), *found]))


def drop_repeats(builds: list[Build], notes: Notes) -> None:
    """Only one target may write a file, and a spec has one target of a name."""
    first: dict[tuple[str, object], Build] = {}
    for build in builds:
        for platform in list(build.platforms):
            claims = ((platform, build.output), (platform, (build.source, build.name)))
            if other := next((first[claim] for claim in claims if claim in first), None):
                build.platforms.remove(platform)
                notes.review.append(
                    f"{build.directive.place}: {build.name} is left out, as {other.directive.place} builds it"
                )
            else:
                first.update(dict.fromkeys(claims, build))
