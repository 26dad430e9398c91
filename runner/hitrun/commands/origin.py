"""What a run records of where it comes from: its id, the commit under test, and the paths that it was given."""

from __future__ import annotations

import contextlib
import os
import shlex

from hitrun.commands.loading import LoadedSuite
from hitrun.files import shown
from hitrun.model.ids import node_suffix
from hitrun.model.options import SelectionOptions
from hitrun.process.command import Output, Process
from hitrun.process.supervisor import Supervisor

COMMIT_VARIABLE = "HITRUN_COMMIT"
_OF_CI_SERVICES = ("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT")
_GIT_TIMEOUT = 5.0


def whole_paths(suite: LoadedSuite) -> list[str] | None:
    """None if options choose among their cases. From the current folder, since a CI job's may differ each time."""
    if not suite.workload.selection.is_unfiltered:
        return None
    chosen = suite.options.selection
    paths = [shown(os.path.join(os.path.abspath(path), "")).rstrip("/") or "." for path in _given(chosen)]
    paths += [shlex.join(chosen.pytest_choice)] if chosen.pytest else []
    return sorted({*paths, *map(node_suffix, chosen.nodes)})


def _given(options: SelectionOptions) -> list[str]:
    return list(filter(None, (options.ctest, *options.paths)))


class Commit:
    """Git is asked at once, and heard when the answer is needed."""

    def __init__(self, options: SelectionOptions, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._output = Output()
        self._git: Process | None = None
        # `diagnose` puts the user's specs behind its own.
        path = os.path.abspath(options.ctest or (".", *options.paths)[-1])
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if not os.environ.get(COMMIT_VARIABLE):
            with contextlib.suppress(OSError):
                command = ["git", "-C", folder, "rev-parse", "--verify", "--quiet", "HEAD"]
                self._git = supervisor.start(command, os.environ, self._output, timeout=_GIT_TIMEOUT)

    def name(self) -> str:
        if self._git:
            self._supervisor.wait_for(self._git)
            if self._git.returncode == 0:
                return self._output.stdout.strip()
        named = (os.environb.get(name.encode()) for name in (COMMIT_VARIABLE, *_OF_CI_SERVICES))
        return next(filter(None, named), b"").decode(errors="replace")
