"""`hitrun migrate`: a tree of sources with HIT's directives as a suite of specs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hitrun.errors import UsageError
from hitrun.files import STATE_DIR, is_build_folder, read_bytes, read_text, shown, write_atomically
from hitrun.migrate.builds import Source, drop_repeats, read_build
from hitrun.migrate.convert import Converter
from hitrun.migrate.directives import Notes, read_directives
from hitrun.migrate.scanner import SourceScanner
from hitrun.migrate.writing import dump, literal
from hitrun.spec import layers, shapes
from hitrun.spec.discovery import SUITE_FILE
from hitrun.spec.tree import read_tree
from hitrun.words import counted

_MARK = "# From `hitrun migrate`"
_VERDICTS = f"""{_MARK}: what every test shares.
#
# A test passes if it prints PASSED and exits with 0. HIT ignored the exit code: if a test is meant to exit with
# another, give that test its own `expect: {{exit_code: N}}`. Exit code 127 is a skip, as in HIT. To have tests
# skip with 77 instead, remove `skip_on`.

"""
_DEFAULTS = {
    "expect": {"output": "PASSED", "exit_code": 0},
    "skip_on": {"exit_code": 127},
    "cwd": "{{ build_dir }}",
    "inherit_env": "all",
    "env": {"HIP_PATH": "{{ hip_path }}"},
    "timeout": "25m",  # CTest's own default.
}


def _files(root: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot search {shown(error.filename)}: {error.strerror}")

    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        unseen = (name for name in subfolders if os.path.realpath(os.path.join(folder, name)) not in seen)
        subfolders[:] = sorted(
            name
            for name in unseen
            if name not in (".git", STATE_DIR) and not is_build_folder(os.path.join(folder, name))
        )
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names)))


def _read_sources(root: str, to: str, label: str, notes: Notes) -> list[Source]:
    sources, taken = [], set()
    for path in _files(root):
        if not re.search(rb"(?i)HIT_START|(?:BUILD|TEST|RUN)\w*\s*:", read_bytes(path)) or path.endswith(
            (".md", ".yaml")
        ):
            continue
        if directives := read_directives(path, read_text(path), notes):
            folder, name = os.path.split(os.path.relpath(path, root))
            spec = re.sub(r"(^|/)\.", r"\1_", os.path.join(folder, os.path.splitext(name)[0]))
            if spec.lower() in taken or os.path.basename(spec).lower() == "hitrun":
                spec += os.path.splitext(name)[1]
            taken.add(spec.lower())
            spec_dir = os.path.dirname(os.path.join(to, spec))
            source = Source(path, os.path.normpath(os.path.join(label, folder)), spec, spec_dir, directives)
            source.builds = [read_build(source, each, notes) for each in directives if each.key.startswith("BUILD")]
            sources.append(source)
    return sources


def _included_by(suite_file: str) -> list[str]:
    node = read_tree(suite_file)
    for key in ("build_defaults", "include_dirs"):
        node = node and layers.for_platform(node, "amd", [])
        node = node.value.get(key) if node and isinstance(node.value, dict) else None
    return [each.path for each in shapes.PATHS.read(node, shapes.NO_NAMES)] if node else []


def _include_keys(folders: Sequence[str], start: str) -> dict[str, Any]:
    if not folders:
        return {}
    return {"include_dirs": [literal(os.path.relpath(each, start)) for each in dict.fromkeys(folders)]}


def migrate(source_dir: str, to_dir: str, label: str, more_includes: Sequence[str], *, force: bool) -> str:
    """Writes the specs, and gives the summary to print."""
    for folder in (source_dir, *more_includes):
        if not os.path.isdir(folder):
            raise UsageError(f"no such folder: {folder}")
    if not re.fullmatch(r"\w[\w./+-]*", label) or ".." in label:
        raise UsageError(f"--label {label}: a label is a path below the build folder, such as unit_tests")
    root, to, notes = os.path.realpath(source_dir), os.path.realpath(to_dir), Notes()
    if not (sources := _read_sources(root, to, label, notes)):
        return "\n".join([*notes.lost, f"There is no HIT directive under {source_dir}, so nothing was written."])
    builds = [build for source in sources for build in source.builds]
    drop_repeats(builds, notes)
    includes = [root, *map(os.path.realpath, more_includes)]
    converter = Converter(builds, SourceScanner(includes, builds), notes)
    suite_file = os.path.join(to, SUITE_FILE)
    # A suite file that stays may serve other specs too. What it lacks for these goes into each of them.
    stays = os.path.exists(suite_file) and not force
    known = _included_by(suite_file) if os.path.exists(suite_file) else []
    kept_text = read_text(suite_file) if stays else _MARK
    is_enough = _MARK in kept_text and not re.search(r"^[^#\n]*exit_code: any", kept_text, re.MULTILINE)
    own_defaults = {} if is_enough else _DEFAULTS
    own_includes = [folder for folder in includes if stays and folder not in known]
    texts = {}
    if not stays:
        shared = {"defaults": _DEFAULTS, "build_defaults": _include_keys([*known, *includes], to)}
        texts[suite_file] = _VERDICTS + dump(shared)
    for source in sources:
        spec = converter.spec(source)
        spec["defaults"] = own_defaults | spec["defaults"]
        text = dump({"build_defaults": _include_keys(own_includes, source.spec_dir), **spec})
        texts[os.path.join(to, f"{source.spec}.yaml")] = text or "tests: []\n"
    kept = [path for path, text in texts.items() if not force and os.path.lexists(path) and read_text(path) != text]
    for path in texts.keys() - kept:
        write_atomically(path, texts[path])
    counts = converter.counts
    lists = {
        "Not carried over:": notes.lost,
        "To review:": notes.review,
        "Kept as they are, since they differ from what would be written; --force overwrites them:": map(shown, kept),
    }
    lines = []
    for title, items in lists.items():
        if unique := dict.fromkeys(items):
            lines += [title, *(f"  {each}" for each in unique), ""]
    return "\n".join(
        [
            *lines,
            f"{counted(len(sources), 'source')} gave {counted(len(sources) - len(kept), 'spec')} in {shown(to)}, "
            f"with {counted(len(builds), 'build')} and {counted(counts['tests'], 'test')}: "
            f"{counts['amd']} run on AMD and {counts['nvidia']} on NVIDIA. "
            f"{len(set(notes.lost))} lines were not carried over, and {len(set(notes.review))} are to review.",
        ]
    )
