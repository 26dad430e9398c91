"""The folders that cases start in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hitrun.files import remove_tree


class Scratch:
    """Fresh, empty folders. One that a test left empty is as good as new, and cheaper."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.lease_folder = f"{root}/leases"  # For the hitruns that tests start.
        self._spare: list[str] = []
        self._made = 0
        remove_tree(root)

    def close(self) -> None:
        """Removes the empty folders, so that the next run mostly has no tree to remove."""
        with suppress(OSError):
            while self._spare:
                os.rmdir(self._spare.pop())
            os.rmdir(self._root)

    def take(self) -> str:
        if self._spare:
            return self._spare.pop()
        self._made += 1
        folder = f"{self._root}/{os.getpid()}-{self._made}"
        os.makedirs(folder)
        return folder

    def give_back(self, folder: str, *, keep_files: bool = False) -> bool:
        """True if it holds files, and is kept for the user to look at."""
        try:
            empty = not os.listdir(folder)
        except OSError:
            return False
        if empty:
            self._spare.append(folder)
        elif not keep_files:
            remove_tree(folder)
        return keep_files and not empty

    @contextmanager
    def lending(self) -> Iterator[Callable[[], str]]:
        """Gives a function that takes a folder. All of those go back at the end of the block."""
        folders: list[str] = []

        def new_folder() -> str:
            folders.append(self.take())
            return folders[-1]

        try:
            yield new_folder
        finally:
            for folder in folders:
                self.give_back(folder)
