"""The layer for `--debugger`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec import structs

from hitrun.frameworks.base import Launch, Layer, NewFolder
from hitrun.launch.commands import find_wrapper
from hitrun.plan.cases import Case

# A spec's test does not inherit these, and a debugger needs them to draw.
_FOR_THE_SCREEN = ("TERM", "TERMINFO", "DISPLAY", "XAUTHORITY")


class Debugger(Layer):
    """It is inside the wrappers, or it would debug a wrapper."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = find_wrapper("--debugger", words)

    def takes(self, case: Case) -> bool:
        return bool(self._words) and not (case.test.is_fixture_step or case.links.is_fixture)

    def needs_own_process(self, case: Case) -> bool:
        return self.takes(case)

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        if not self.takes(launch.case):
            return launch
        screen = {name: os.environ[name] for name in _FOR_THE_SCREEN if name in os.environ}
        command = [*self._words, *launch.shown]  # A person reads the output, and needs none of hitrun's reports.
        return structs.replace(launch, command=command, shown=command, environment=screen | launch.environment)
