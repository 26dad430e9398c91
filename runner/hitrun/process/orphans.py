"""Giving each adopted process to the command that it came from."""

from __future__ import annotations

import os
from collections.abc import Mapping

from hitrun.process import family, marks
from hitrun.process.command import FIRST_KEPT, NEVER, Process


class Orphans:
    """Make it before starting anything. `running` is the live table of commands, by process id."""

    def __init__(self, running: Mapping[int, Process], run: int) -> None:
        self._running = running
        self._run = run
        self._children = family.Children()
        # A shell that execs hitrun hands over its children, which are nobody's.
        self._suspects: dict[int, list[Process]] = {pid: [] for pid in self._children.read()}
        # Their orphans come to us as well, and so does every orphan of a container whose first process we are.
        self._strangers_may_come = bool(self._suspects) or os.getpid() == 1
        self._assigned: list[Process] = []

    def close(self) -> None:
        self._children.close()

    def forget(self, pid: int) -> None:
        """It has ended, and its id is free for another process."""
        self._suspects.pop(pid, None)

    def disown(self, pid: int) -> None:
        self._suspects[pid] = []

    def is_ours(self, child: int) -> bool:
        return child in self._running or bool(self._suspects_of(child))

    def assign(self) -> None:
        """Set each command's `orphans`, which are to be ended, and `in_doubt`."""
        while self._assigned:
            process = self._assigned.pop()
            process.orphans.clear()
            process.in_doubt = False
        for pid in self._children.read():
            if pid not in self._running and self._suspects.get(pid) != []:
                self._assign(pid)

    def _assign(self, orphan: int) -> None:
        if orphan not in self._suspects:
            self._suspects[orphan] = self._suspects_of(orphan)
        suspects = [process for process in self._suspects[orphan] if not process.done]
        ending = [process for process in suspects if process.is_ending]
        active = [process for process in suspects if not process.is_ending]
        self._assigned += ending
        if ending and not active:
            ending[0].orphans.add(orphan)
        # While a running command may need it, it stays, and so do the devices of all who may have left it. But a
        # command with no timeout may be a service that in turn waits for them.
        if not active or any(process.deadline != NEVER for process in active):
            for process in ending:
                process.in_doubt = True

    def _suspects_of(self, orphan: int) -> list[Process]:
        if orphan in self._suspects:
            return self._suspects[orphan]
        running = list(self._running.values())
        if leader := self._running.get(family.session_of(orphan)):
            return [leader]
        if owner := marks.owner_of(orphan, self._run):
            return [process for process in running if process.owner == owner]
        files = marks.open_files(orphan)
        if writers := [process for process in running if _writes_to(process, files)]:
            return writers
        if holders := [process for process in running if _holds_kept(process, files)]:
            return holders
        return [] if self._strangers_may_come else running


def _writes_to(process: Process, files: Mapping[int, marks.FileId]) -> bool:
    return any(marks.file_id(pipe) in files.values() for pipe in process.pipes)


def _holds_kept(process: Process, files: Mapping[int, marks.FileId]) -> bool:
    """All of them, each at the number that it was given: anyone may open a lease's file, and tests share some."""
    given = list(enumerate(sorted(process.kept), FIRST_KEPT))
    return bool(given) and all(number in files and files[number] == marks.file_id(kept) for number, kept in given)
