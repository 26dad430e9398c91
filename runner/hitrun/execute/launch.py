"""The command that a case starts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from hitrun.errors import UsageError
from hitrun.files import find_program, shown
from hitrun.plan.cases import Case


class LaunchError(Exception):
    """The case cannot start."""


def find_wrapper(words: Sequence[str]) -> list[str]:
    """By its whole path, as tests run in other folders."""
    if not words:
        return []
    if not (program := find_program(words[0])):
        raise UsageError(f"--wrap: '{words[0]}' is not a program")
    return [program, *words[1:]]


class Commands:
    def __init__(self, build_dir: str, wrap: Sequence[str]) -> None:
        self._build_dir = build_dir
        self._wrap = find_wrapper(wrap)
        self._found: dict[tuple[str, str, str], str] = {}

    def program(self, case: Case, environment: Mapping[str, str]) -> list[str]:
        """The program and its arguments, with no wrapper or launcher."""
        run, target = case.body.run, case.test.program
        if run:
            arguments = list(run.words[1:])
        else:
            devices = case.id.devices
            device = devices[0] if devices else 0
            src, dst = devices if len(devices) == 2 else (0, 1)
            arguments = [str(device), str(src), str(dst)]
        name = f"{self._build_dir}/{target.outputs[0]}" if target else run.words[0] if run else ""
        return [self._find(name, run.folder if run else "", environment.get("PATH", os.defpath)), *arguments]

    def _find(self, name: str, folder: str, search_path: str) -> str:
        key = (name, folder, search_path)
        if key not in self._found:
            beside = os.path.join(folder, name)
            found = find_program(beside) if "/" in name else find_program(name, search_path)
            if found:
                self._found[key] = found
            elif "/" in name:
                raise LaunchError(
                    f"{shown(beside)} {'is not executable' if os.path.exists(beside) else 'does not exist'}"
                )
            else:
                hint = f"; for the file beside the spec write ./{name}" if os.path.isfile(beside) else ""
                raise LaunchError(f"'{name}' is neither a target nor a command on PATH{hint}")
        return self._found[key]

    def whole(self, case: Case, environment: Mapping[str, str]) -> list[str]:
        return self.wrapped(self.program(case, environment))

    def wrapped(self, command: Sequence[str]) -> list[str]:
        return [*self._wrap, *command]
