"""The progress bar. Imported only for a terminal, since rich is slow to load."""

from __future__ import annotations

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text


class Bar:
    def __init__(self, *, colours: bool) -> None:
        self._console = Console(color_system="standard" if colours else None)
        words = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        # No thread refreshes it: hitrun changes its folder for a moment to start each test.
        self._progress = Progress(
            BarColumn(30),
            MofNCompleteColumn(),
            words,
            console=self._console,
            auto_refresh=False,
            transient=True,
            expand=True,
        )
        self._task = self._progress.add_task("")
        self._drawn = 0.0

    def show(self, done: int, total: int, words: str) -> None:
        self._progress.update(self._task, completed=done, total=total, description=words)
        if time.monotonic() - self._drawn > 0.05 or done in (0, total):
            self._progress.start()
            self._progress.refresh()
            self._console.show_cursor()  # If hitrun is killed, nobody else would.
            self._drawn = time.monotonic()

    def print(self, lines: str) -> None:
        self._console.print(Text.from_ansi(lines.removesuffix("\n")), soft_wrap=True)

    def close(self) -> None:
        self._progress.stop()
