"""The GPUs in CTest's resource file, and how many of them a test asks for."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from hitrun.files import read_text
from hitrun.frameworks.ctest.presets import FILES, Presets
from hitrun.frameworks.ctest.resource_file import read_resource_file
from hitrun.plan.masked import with_mask_of_command
from hitrun.spec.models import ALL_GPUS, Test, with_needs

_CACHE = "CMakeCache.txt"


def _option(words: Sequence[str], flag: str) -> str:
    """Its last value."""
    value = ""
    for place, word in enumerate(words):
        if word == flag and place + 1 < len(words):
            value = words[place + 1]
        elif word.startswith(f"{flag}="):
            value = word.removeprefix(f"{flag}=")
    return value


def binary_folders(script: str) -> list[Path]:
    """From the top one down to the script's."""
    folders = []
    for folder in Path(script).absolute().parents:
        folders.append(folder)
        if (folder / _CACHE).is_file():
            return folders[::-1]
    return folders[:1]


def _from_preset(words: Sequence[str], top: Path, environment: Mapping[str, str]) -> str:
    name = _option(words, "--preset")
    if not name or not (top / _CACHE).is_file():
        return ""
    cache = dict(re.findall(r"^(\w+):INTERNAL=(.*)", read_text(str(top / _CACHE)), re.MULTILINE))
    given = _option(words, "--presets-file")
    presets = Presets(cache.get("CMAKE_HOME_DIRECTORY", ""), environment, [given] if given else FILES)
    with contextlib.suppress(KeyError):  # CTest has read the presets of another folder.
        return dict(presets.options(name)).get("--resource-spec-file") or ""
    return ""


def find_resource_file(from_cache: str, script: str) -> str:
    """CTest tells its scripts only of the cache variable, so this looks at its command line. Empty if none is found."""
    try:
        ctest = psutil.Process(os.getppid())
        words, environment = ctest.cmdline(), ctest.environ()
    except psutil.Error:
        words, environment = [], {}
    folders = binary_folders(script)
    path = _option(words, "--resource-spec-file") or _from_preset(words, folders[0], environment) or from_cache
    candidates = (os.path.join(folder, path) for folder in [*map(str, folders), environment.get("PWD", "")])
    return next(filter(os.path.isfile, candidates), "")


def slots_of_gpus(resource_file: str) -> list[int]:
    """Empty if there is no file to be had. CTest itself reports a faulty one."""
    try:
        return [slots for slots in read_resource_file(resource_file).get("gpus", {}).values() if slots > 0]
    except ValueError:
        return []


def _rules_choose_devices(test: Test) -> bool:
    return any(rule.settings.get(key) for rule in test.body.cases for key in ("gpus", "requires", "exclusive"))


def needs_gpus(test: Test) -> bool:
    body = with_mask_of_command(test.body)
    sees_none = body.holds_devices and body.gpus == 0 and body.mask is None and not body.each
    return not (test.skip or (sees_none and not _rules_choose_devices(test)))


def _count_wanted(test: Test) -> int | None:
    """None for all that there are."""
    body = with_mask_of_command(test.body)
    if not body.run or body.each or body.mask is not None or body.gpus == ALL_GPUS or test.uses_device_count:
        return None
    if _rules_choose_devices(test):
        return None
    required = [body.requires, *(target.recipe.requires for target in with_needs(test.needs))]
    if any(each.arch or each.attributes or each.properties for each in required):
        return None
    return max(body.gpus or 1, *(each.devices for each in required))


def resource_groups(test: Test, slots: Sequence[int]) -> str:
    """A test that wants all GPUs of an unknown file asks for none, and refuses to run if such a file is in force."""
    if not needs_gpus(test):
        return ""
    count = _count_wanted(test)
    if not slots:
        return f"{count},gpus:1" if count else ""
    if count == 1:
        return "1,gpus:1"
    # CTest may give two groups one GPU unless each fills it. With more groups than GPUs it would fail the test.
    if count and count < len(slots) and len(set(slots)) == 1:
        return f"{count},gpus:{slots[0]}"
    return ";".join(f"gpus:{each}" for each in slots)
