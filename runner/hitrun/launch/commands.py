"""A case's program, and the wrappers that it is started through."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from hitrun.errors import UsageError
from hitrun.files import find_program, shown
from hitrun.frameworks.base import LaunchError
from hitrun.plan import masked
from hitrun.plan.cases import Case

_NO_PROGRAM = "is neither a target nor a command on PATH"


def find_wrapper(flag: str, words: Sequence[str]) -> list[str]:
    """By its whole path, as tests run in other folders."""
    if not words:
        return []
    if not (program := find_program(words[0])):
        raise UsageError(f"{flag}: '{words[0]}' is not a program")
    return [program, *words[1:]]


class Commands:
    def __init__(self, build_dir: str, wrap: Sequence[str]) -> None:
        self._build_dir = build_dir
        self._wrap = find_wrapper("--wrap", wrap)
        self._found: dict[tuple[str, str, str], str] = {}

    def program(self, case: Case, environment: Mapping[str, str]) -> list[str]:
        """The program and its arguments, with no wrapper or launcher."""
        run, target = case.body.run, case.test.program
        if not run:
            assert target
            devices = case.id.devices
            device = devices[0] if devices else 0
            src, dst = devices if len(devices) == 2 else (0, 1)
            return [self._find(f"{self._build_dir}/{target.outputs[0]}", "", {}), str(device), str(src), str(dst)]
        name, *arguments = run.words if target else masked.with_masks_of(environment, run.words)
        if target:
            return [self._find(f"{self._build_dir}/{target.outputs[0]}", "", {}), *arguments]
        # A wrapper may look for the program elsewhere, as in a container's image.
        if case.body.wrap and "/" not in name:
            return [name, *arguments]
        try:
            return [self._find(name, run.folder, environment), *arguments]
        except LaunchError:
            if self.is_wrapped(case) and not os.path.exists(os.path.join(run.folder, name)):
                return [name, *arguments]
            raise

    def _find(self, name: str, folder: str, environment: Mapping[str, str], lacking: str = _NO_PROGRAM) -> str:
        key = (name, folder, environment.get("PATH", os.defpath))
        if key not in self._found:
            beside = os.path.join(folder, name)
            found = find_program(beside) if "/" in name else find_program(name, key[2])
            if found:
                self._found[key] = found
            elif "/" in name:
                lack = "is not executable" if os.path.exists(beside) else "does not exist"
                raise LaunchError(f"{shown(os.path.normpath(beside))} {lack}")
            else:
                hint = f"; for the file beside the spec write ./{name}" if os.path.isfile(beside) else ""
                raise LaunchError(f"'{name}' {lacking}{hint}")
        return self._found[key]

    def is_wrapped(self, case: Case) -> bool:
        return bool(self._wrap or case.body.wrap) and not case.test.is_fixture_step

    def wrapped(self, case: Case, command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
        """Through `--wrap`, and inside that through the case's own `wrap`."""
        if not self.is_wrapped(case):
            return list(command)
        if not (own := case.body.wrap):
            return [*self._wrap, *command]
        name, *arguments = own.words
        try:
            wrapper = self._find(name, own.folder, environment, lacking="is not a command on PATH")
        except LaunchError as error:
            raise LaunchError(f"{own.place}: wrap: {error}") from None
        return [*self._wrap, wrapper, *arguments, *command]
