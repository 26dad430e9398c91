"""The resource file that a test preset of CMake names. CTest has read these files already, and found them sound."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from hitrun.files import read_text

_MACRO = re.compile(r"\$(env|penv|)\{([^}]*)\}")
# From this version of the format on, ${fileDir} is the folder of the file that has the macro, not of the heir's.
_OWN_FILE_DIR = 12


class _Execution(Struct, rename="camel"):
    resource_spec_file: str = ""


class _Preset(Struct):
    name: str
    inherits: str | list[str] = []
    execution: _Execution | None = None


class _File(Struct, rename="camel"):
    version: int
    include: list[str] = []
    test_presets: list[_Preset] = []


class Presets:
    """`environment` is the one that CTest was started with; it has added the preset's own to ours."""

    def __init__(self, source_dir: str, generator: str, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._macros = {
            "sourceDir": source_dir,
            "sourceParentDir": os.path.dirname(source_dir),
            "sourceDirName": os.path.basename(source_dir),
            "generator": generator,
            "hostSystemName": "Linux",
            "dollar": "$",
            "pathListSep": ":",
        }
        self._files: dict[str, _File] = {}
        self._presets: dict[str, tuple[_Preset, str]] = {}

    def _expand(self, text: str, **macros: str) -> str:
        values = {"": self._macros | macros, "env": os.environ, "penv": self._environment}
        return _MACRO.sub(lambda found: values[found[1]].get(found[2], ""), text)

    def read(self, path: str) -> None:
        """With the files that it includes. One that is absent or unreadable adds nothing."""
        if os.path.realpath(path) in map(os.path.realpath, self._files):
            return
        try:
            file = msgspec.json.decode(read_text(path), type=_File)
        except (OSError, ValueError, msgspec.MsgspecError):
            return
        self._files[path] = file
        self._presets.update((preset.name, (preset, path)) for preset in file.test_presets)
        folder = os.path.dirname(path)
        for included in file.include:
            self.read(os.path.join(folder, self._expand(included, fileDir=folder)))

    def _lineage(self, name: str) -> Iterator[tuple[_Preset, str]]:
        """The preset, and then those that it inherits from, in the order in which they count."""
        waiting, seen = [name], set()
        while waiting:
            name = waiting.pop(0)
            if name in self._presets and name not in seen:
                seen.add(name)
                preset, path = self._presets[name]
                yield preset, path
                parents = [preset.inherits] if isinstance(preset.inherits, str) else preset.inherits
                waiting = [*parents, *waiting]

    def resource_file(self, name: str) -> str:
        for preset, path in self._lineage(name):
            if preset.execution and preset.execution.resource_spec_file:
                home = path if self._files[path].version >= _OWN_FILE_DIR else self._presets[name][1]
                text = preset.execution.resource_spec_file
                return self._expand(text, presetName=name, fileDir=os.path.dirname(home))
        return ""
