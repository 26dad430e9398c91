"""`hitrun init`."""

from __future__ import annotations

import os
import shlex

from hitrun.errors import EXIT_PASSED, UsageError
from hitrun.files import data_path, read_bytes, write_atomically
from hitrun.report.terminal import Terminal


def init(folder: str, terminal: Terminal) -> int:
    starter = data_path("drivers", "starter")
    paths = {name: os.path.join(folder, name) for name in sorted(os.listdir(starter))}
    if taken := [path for path in paths.values() if os.path.lexists(path)]:
        raise UsageError(f"{', '.join(taken)} would be overwritten; name another folder")
    for name, path in paths.items():
        write_atomically(path, read_bytes(os.path.join(starter, name)))
    command = f"hitrun run {shlex.quote(folder)}"
    terminal.say(f"wrote {', '.join(paths.values())}")
    terminal.say(f"Run it on this machine's GPUs: {command}")
    terminal.say(f"With no GPU, simulate two:     {command} --sim mi300x:2")
    return EXIT_PASSED
