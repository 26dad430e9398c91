"""A test preset of CMake as a folder, variables and CTest's options. CTest must have found the files sound.

`ctest --preset` cannot be asked: its list lacks most of a preset, and making that list overwrites the preset's log.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from hitrun.files import read_text

FILES = ("CMakePresets.json", "CMakeUserPresets.json")
_MACRO = re.compile(r"\$(env|penv|)\{([^}]*)\}")
_STRING = r'("(?:[^"\\]|\\.)*")'
# From this version of the format on, ${fileDir} is the folder of the file that has the macro, not of the heir's.
_OWN_FILE_DIR = 12
_MERGED = ("output", "filter", "filter.include", "filter.exclude", "execution")  # An heir replaces any other key whole.
_FLAGS = {
    "configuration": "-C",
    "overwriteConfigurationFile": "--overwrite",
    "output.debug": "--debug",
    "output.outputJUnitFile": "--output-junit",
    "output.outputLogFile": "--output-log",
    "output.quiet": "--quiet",
    "filter.include.name": "-R",
    "filter.include.label": "-L",
    "filter.include.useUnion": "-U",
    "filter.exclude.name": "-E",
    "filter.exclude.label": "-LE",
    "execution.enableFailover": "-F",
    "execution.jobs": "-j",
    "execution.resourceSpecFile": "--resource-spec-file",
    "execution.scheduleRandom": "--schedule-random",
    "execution.stopOnFailure": "--stop-on-failure",
    "execution.testLoad": "--test-load",
    "execution.timeout": "--timeout",
}


def read_json(path: str) -> Any:
    """As CMake reads it, with comments and trailing commas."""
    text = read_text(path)
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.DOTALL)
    return json.loads(text)


def _flat(keys: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if start + key in _MERGED:
            yield from _flat(value, f"{start}{key}.")
        elif value not in ("", []) or key == "jobs":  # An empty value is inherited.
            yield start + key, value


def _inherit(heir: dict[str, Any], parent: dict[str, Any]) -> dict[str, Any]:
    if any(key.startswith("filter.include.") for key in heir):  # CMake then inherits all of `include` but this key.
        parent = {key: value for key, value in parent.items() if key != "filter.include.useUnion"}
    return parent | heir | {"environment": parent["environment"] | heir["environment"]}


def _options(key: str, value: Any) -> list[tuple[str, str | None]]:
    """Each flag with its value. A key that this does not know stands as its own flag, and so gets refused."""
    match key, value:
        case "execution.interactiveDebugging", bool():
            return [("--interactive-debug-mode", str(int(value)))]
        case (_, False) | ("output.verbosity" | "execution.noTestsAction", "default"):
            return []
        case "output.verbosity", _:
            return [("-V", None)]
        case "execution.noTestsAction", _:
            return [("--no-tests", value)]
        case "execution.showOnly", _:
            return [("--show-only", value)]
        case "execution.repeat", _:
            return [("--repeat", f"{value['mode']}:{value['count']}")]
        case "filter.exclude.fixtures", _:
            return [(f"--fixture-exclude-{role}", pattern) for role, pattern in value.items() if pattern]
        case "filter.include.index", dict():
            numbers = [*(value.get(name, "") for name in ("start", "end", "stride")), *value.get("specificTests", ())]
            return [("-I", ",".join(map(str, numbers)))]
        case "filter.include.index", _:
            return [("-I", value)]
    if key in _FLAGS or key.startswith(("filter.", "execution.")):
        return [(_FLAGS.get(key, key), None if value is True else str(value))]
    return []  # It describes the preset, or shapes CTest's own printing.


class _Macros:
    def __init__(self, values: Mapping[str, str], own: Mapping[str, str | None], caller: Mapping[str, str]) -> None:
        self._values, self._own, self._caller = values, own, caller

    def _value(self, found: re.Match[str]) -> str:
        kind, name = found.groups()
        if kind == "env" and (own := self._own.get(name)) is not None:
            return self.expand(own)
        return (self._caller if kind else self._values).get(name, "")

    def expand(self, text: str) -> str:
        return _MACRO.sub(self._value, text)


class Presets:
    """`caller` is the environment that CTest is started with."""

    def __init__(self, source_dir: str, caller: Mapping[str, str], files: Sequence[str] = FILES) -> None:
        self._source_dir, self._caller = source_dir, caller
        self._paths: set[str] = set()
        self._presets: dict[tuple[str, str], dict[str, Any]] = {}  # By kind and name.
        for name in files:
            self._read(os.path.join(source_dir, name))

    def _macros(self, preset: Mapping[str, Any]) -> _Macros:
        values = {
            "sourceDir": self._source_dir,
            "sourceParentDir": os.path.dirname(self._source_dir),
            "sourceDirName": os.path.basename(self._source_dir),
            "presetName": preset.get("name", ""),
            "generator": preset.get("generator", ""),
            "fileDir": preset["fileDir"],
            "hostSystemName": "Linux",
            "dollar": "$",
            "pathListSep": ":",
        }
        return _Macros(values, preset.get("environment", {}), self._caller)

    def _read(self, path: str) -> None:
        """With the files that it includes."""
        if os.path.realpath(path) in self._paths or not os.path.isfile(path):
            return
        self._paths.add(os.path.realpath(path))
        file, folder = read_json(path), os.path.dirname(os.path.abspath(path))
        if file["version"] >= _OWN_FILE_DIR:
            file = json.loads(json.dumps(file).replace("${fileDir}", json.dumps(folder)[1:-1]))
        for kind in ("configure", "test"):
            for preset in file.get(f"{kind}Presets", ()):
                self._presets[kind, preset["name"]] = {"environment": {}, **dict(_flat(preset)), "fileDir": folder}
        for included in file.get("include", ()):
            self._read(os.path.join(folder, self._macros({"fileDir": folder}).expand(included)))

    def _whole(self, kind: str, name: str) -> dict[str, Any]:
        """With what it inherits. The earlier parent wins."""
        own = self._presets[kind, name]
        parents = own.get("inherits", [])
        parents = [parents] if isinstance(parents, str) else parents
        return reduce(_inherit, (self._whole(kind, parent) for parent in parents), own)

    def _test_preset(self, name: str) -> dict[str, Any]:
        test = self._whole("test", name)
        configure = self._whole("configure", test["configurePreset"])
        inherited = configure["environment"] if test.get("inheritConfigureEnvironment", True) else {}
        return test | {"generator": configure.get("generator", ""), "environment": inherited | test["environment"]}

    def folder(self, name: str) -> str:
        configure = self._whole("configure", self._whole("test", name)["configurePreset"])
        path = self._macros(configure).expand(configure.get("binaryDir", ""))
        return os.path.normpath(os.path.join(self._source_dir, path))

    def environment(self, name: str) -> dict[str, str]:
        """`null` only undoes an inherited value, and leaves the caller's."""
        preset = self._test_preset(name)
        macros = self._macros(preset)
        return {key: macros.expand(value) for key, value in preset["environment"].items() if value is not None}

    def options(self, name: str) -> list[tuple[str, str | None]]:
        preset = self._test_preset(name)
        macros = self._macros(preset)
        options = (option for key, value in preset.items() for option in _options(key, value))
        return [(flag, value and macros.expand(value)) for flag, value in options]


def environment_of(name: str) -> dict[str, str]:
    """Of a preset of the current folder, or of none."""
    return Presets(os.getcwd(), os.environ).environment(name) if name else {}
