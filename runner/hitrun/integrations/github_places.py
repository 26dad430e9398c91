"""The line in GitHub's workspace at which a result is best shown."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from hitrun.files import STATE_DIR
from hitrun.integrations.github_commands import Place
from hitrun.model.results import CaseResult
from hitrun.report.text import readable

_LOCATION = re.compile(r"(.+?):(\d{1,9})(?::|$)")
_COMPLAINT = re.compile(
    r"\s*(?P<path>[^:]+)[:(](?P<line>\d{1,9})(:\d+|\))?: "
    r"(Failure$|FAILED:|failed:"  # GoogleTest and Catch2.
    r"|(fatal |catastrophic )?error\b"  # Compilers.
    r"|.* is false$|.* returned \w+ \(\d+\)$)"  # The checks in hitrun.h.
)
_LONGEST_LINE = 2000


def _in_workspace(path: str, line: str) -> Place | None:
    """What is in a build or output folder is in no commit, so GitHub could not show it."""
    workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or ".")
    names = os.path.relpath(os.path.realpath(path), workspace).split(os.sep)
    folders = (os.path.join(workspace, *names[:depth]) for depth in range(1, len(names)))
    if names[0] == os.pardir or any(os.path.isdir(os.path.join(folder, STATE_DIR)) for folder in folders):
        return None
    return Place("/".join(names), max(int(line), 1))


def place_at(location: str) -> Place | None:
    """From text that starts with `file:line`. The job that merges results may have no checkout to find it in."""
    found = _LOCATION.match(readable(location))
    return _in_workspace(found[1], found[2]) if found else None


def _complaints(case: CaseResult) -> Iterator[Place | None]:
    # A relative path counts from where the compiler ran, which can only be guessed.
    folders = ("", os.path.dirname(case.source or case.location), os.environ.get("GITHUB_WORKSPACE", ""))
    for line in readable(f"{case.stderr}\n{case.stdout}").splitlines():
        if found := _COMPLAINT.match(line[:_LONGEST_LINE]):
            paths = (os.path.join(folder, found["path"]) for folder in folders)
            yield from (_in_workspace(path, found["line"]) for path in paths if os.path.isfile(path))


def place_of(case: CaseResult) -> Place | None:
    named = next(filter(None, _complaints(case)), None) if case.fails else None
    return named or place_at(case.source) or place_at(case.location)
