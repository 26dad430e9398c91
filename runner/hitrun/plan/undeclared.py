"""Uses of targets that no `needs` gives, as far as the paths in tests and targets show them."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hitrun.files import paths_in
from hitrun.plan.cases import Case
from hitrun.plan.rules import with_settings
from hitrun.spec import shell
from hitrun.spec.models import Body, Recipe, Target, Test, with_needs, writers

_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")


@functools.lru_cache(256)
def _path_from(folder: str, word: str) -> str:
    return os.path.normpath(os.path.join(folder, word))


def _texts_of(body: Body) -> list[str | None]:
    texts = [
        *body.env.values(),
        *(each.path for each in (body.cwd, body.stdin, body.ctest) if each),
        body.setup,
        body.call,
    ]
    for command in filter(None, (body.run, body.wrap)):
        texts += [*command.words, _path_from(command.folder, command.words[0])]
    return texts


def _all_texts(test: Test, body: Body) -> list[str]:
    """With those of its fixtures and its rules."""
    steps = (step.body for fixture in test.fixtures for step in fixture.steps.values())
    bodies = [body, *steps, *(with_settings(body, rule) for rule in body.cases)]
    return [text for each in bodies for text in _texts_of(each) if text]


def _words(text: str) -> list[str]:
    try:
        return shell.split(text)
    except ValueError:  # Its quotes do not pair up, as in a here-document.
        return []


@functools.lru_cache(256)
def _spellings(text: str) -> list[str]:
    """Also as a shell reads its paths: without quotes, `..` and doubled slashes."""
    unquoted = re.sub("['\"]", "", text)
    quoted = _words(text) if unquoted != text else []
    return [text, *map(os.path.normpath, [unquoted, *quoted, *re.findall(r"/[^\s:;,|&<>()]*", unquoted)])]


def _naming(build_dir: str, texts: Iterable[str]) -> list[str]:
    return [each for text in texts if "/" in text for each in _spellings(text) if build_dir in each]


def _paths_inside(build_dir: str, texts: Iterable[str]) -> list[str]:
    """Those that the texts name in the build folder, from there. The folder itself is a dot."""
    inside = re.escape(build_dir) + r"(?:/([^\s:;,'\"|&<>()]*)|(?![\w.-]))"
    paths = []
    for text in _naming(build_dir, texts):
        paths += re.findall(inside, text)
        if rest := text.partition(f"{build_dir}/")[2]:  # The text may be one path, with spaces in it.
            paths.append(rest)
    return [*map(os.path.normpath, paths), *_folders_of_patterns(paths)]


def _folders_of_patterns(paths: Iterable[str]) -> list[str]:
    """Where the shell would look for what has a wildcard or a variable in it."""
    starts = (re.match(r"[^*?\[{$`\s]*(?=[*?\[{$`])", path) for path in paths)
    return [os.path.normpath(os.path.dirname(start[0])) for start in starts if start]


def _writers_of(path: str, by_output: dict[str, Target]) -> list[Target]:
    """An output may be a folder."""
    parts = path.split("/")
    return list(filter(None, (by_output.get("/".join(parts[: end + 1])) for end in range(len(parts)))))


def add_named_needs(tests: Iterable[Test], targets: Sequence[Target], build_dir: str) -> None:
    """A test that gives the path of a target's output needs that target, whether it says so or not."""
    by_output = writers(targets)
    for test in tests if by_output else ():
        paths = _paths_inside(build_dir, _all_texts(test, test.body))
        if named := [target for path in paths for target in _writers_of(path, by_output)]:
            test.needs = tuple(dict.fromkeys([*test.needs, *named]))
            test.skip = test.skip or next((need.skip for need in test.needs if need.skip), "")
            test.fault = test.fault or next((need.fault for need in with_needs(test.needs) if need.fault), "")


def _runs_own_file(test: Test, body: Body) -> bool:
    program = body.run.words[0] if body.run else ""
    return "/" in program and not test.needs and not program.startswith(_SYSTEM_FOLDERS)


def may_use_any_target(case: Case, build_dir: str) -> bool:
    """It names the build folder, or runs a file of its own and names no target. It has to wait for them all."""
    if _runs_own_file(case.test, case.body):
        return True
    return bool(_naming(build_dir, [*_all_texts(case.test, case.body), os.environ.get("PATH", "")]))


def _paths_in_recipe(recipe: Recipe, build_dir: str) -> list[str]:
    """From the build folder, which is where its commands run."""
    texts = [recipe.command, *recipe.flags, *recipe.link_flags]
    words = [*recipe.flags, *recipe.link_flags, *_words(recipe.command)]
    relative = [*words, *(path for text in texts for path in paths_in(text))]
    folders = [folder for folder in _folders_of_patterns(relative) if folder != "."]  # Not for each variable.
    texts += [each.path for each in (*recipe.named_files, *recipe.include_dirs)]
    return [*map(os.path.normpath, filter(None, relative)), *folders, *_paths_inside(build_dir, texts)]


def maybe_read(tests: Sequence[Test], built: Iterable[Target], every: Sequence[Target], build_dir: str) -> list[Target]:
    """Those of `every` that are not built, although these tests or what is built may read their old outputs."""
    taken = dict.fromkeys(with_needs(list(dict.fromkeys(built))))
    if not (others := [target for target in every if target not in taken]):
        return []
    by_output = writers(others)
    by_spec: dict[str, list[Target]] = defaultdict(list)
    for target in others:
        by_spec[target.spec.path].append(target)

    def reached(spec: str, paths: Iterable[str], *, programs: bool) -> list[Target]:
        """A folder stands for the outputs of the same spec in it, or each filtered run might build the whole suite."""
        found = []
        for path in dict.fromkeys(paths):
            found += _writers_of(path, by_output)
            in_folder = (target for target in by_spec[spec] if _has_output_in(path, target))
            found += (target for target in in_folder if programs or not _is_program(target))
        return found

    def read_by(target: Target) -> list[Target]:
        return reached(target.spec.path, _paths_in_recipe(target.recipe, build_dir), programs=False)

    pending = []
    for test in tests:
        if by_spec[test.spec.path]:
            paths = ["."] if _runs_own_file(test, test.body) else _paths_inside(build_dir, _all_texts(test, test.body))
            pending += reached(test.spec.path, paths, programs=not test.program)
    for target in taken:
        pending += read_by(target)
    added = []
    while pending:
        if (target := pending.pop()) not in taken:
            taken[target] = None
            added.append(target)
            pending += target.needs
            pending += read_by(target)
    return added


def _has_output_in(folder: str, target: Target) -> bool:
    return folder == "." or any(output.startswith(f"{folder}/") for output in target.outputs)


def _is_program(target: Target) -> bool:
    return target.recipe.kind == "executable" and not target.recipe.command
