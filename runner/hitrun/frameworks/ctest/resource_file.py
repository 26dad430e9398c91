"""CTest's resource file: the ids and slots of each kind of resource."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

import msgspec
from msgspec import Struct

from hitrun.files import read_text
from hitrun.frameworks.ctest.presets import read_json
from hitrun.plan.declared import Pool


class _Resource(Struct):
    id: str
    slots: int = 1


class _Version(Struct):
    major: int
    minor: int


class _ResourceFile(Struct):
    version: _Version
    local: list[dict[str, Any]]


def read_resource_file(path: str) -> Pool:
    """Raises ValueError for one that CTest would refuse."""
    try:
        file = msgspec.convert(read_json(path), _ResourceFile)
        if file.version != _Version(1, 0) or len(file.local) > 1:
            raise ValueError("it is not version 1.0 with one entry in `local`")
        kinds = {kind: entries for socket in file.local for kind, entries in socket.items() if kind.isidentifier()}
        pool = msgspec.convert(kinds, dict[str, list[_Resource]])
    except OSError as error:
        raise ValueError(error.strerror) from None
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    return {kind: {each.id: each.slots for each in entries} for kind, entries in pool.items()}


def named_by(folder: str) -> str:
    """The file that the project gave as CTEST_RESOURCE_SPEC_FILE, if any. CTest's list leaves it out."""
    with contextlib.suppress(OSError):
        text = read_text(os.path.join(folder, "CTestTestfile.cmake"))
        paths = re.findall(r'(?m)^\s*(?i:set)\s*\(\s*CTEST_RESOURCE_SPEC_FILE\s+"?(.*?)"?\s*\)\s*$', text)
        if paths and paths[-1]:
            return os.path.join(folder, re.sub(r"\$\{CMAKE_CURRENT_(LIST|BINARY|SOURCE)_DIR}", ".", paths[-1]))
    return ""
