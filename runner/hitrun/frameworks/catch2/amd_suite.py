"""The programs of ROCm/hip-tests that carry a list of disabled cases, some of which hang a GPU.

Their `main` applies the list only when a bare name is its sole argument. Which list it takes depends on its version,
its folder, its variables and the card, so it is asked and not imitated.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
from collections.abc import Sequence

from hitrun.frameworks.base import ListingError

LOGGING = {"HT_LOG_ENABLE": "1"}


def disabled_cases(log: str, titles: Sequence[str]) -> dict[str, str]:
    """The reason for each that is disabled. `log` is what the program printed under `LOGGING`."""
    reasons: dict[str, str] = {}
    paths = re.findall(r"^Config file path: (.+)", log, re.MULTILINE)
    for path, contents in zip(paths, log.split("Json contents:: ")[1:], strict=False):
        try:
            entries = json.JSONDecoder(strict=False).raw_decode(contents.lstrip())[0].get("DisabledTests", [])
            patterns = [entry.replace("*", ".*") for entry in entries]
        except (ValueError, AttributeError, TypeError):
            raise ListingError(f"its list of disabled cases cannot be read: {path}") from None
        for pattern in patterns:
            with contextlib.suppress(re.error):  # Comments stand among the entries.
                disabled = filter(re.compile(pattern).fullmatch, titles)
                reasons |= dict.fromkeys(disabled, f"disabled in {os.path.basename(path)}")
    return reasons


def hides_its_list(path: str, log: str) -> bool:
    """It reads such a list, and does not say which. Only a bare name is safe then."""
    if "Env Config file: " in log or "Config file path: " in log:
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            return contents.find(b"DisabledTests") >= 0
    except OSError:
        return False
