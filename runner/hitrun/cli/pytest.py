"""`hitrun pytest ARGS`: from pytest's options, which pytest itself reads, to the options of a run."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hitrun.cli.in_front import ToolCommand, at_most, joined, number
from hitrun.errors import MachineError, UsageError
from hitrun.files import find_program
from hitrun.frameworks.pytest import settings
from hitrun.frameworks.pytest.program import copy_plugin, with_plugin
from hitrun.model.options import Options, cpu_count
from hitrun.spec import shapes


def _ask_pytest(words: Sequence[str]) -> settings.Settings:
    """It ends before it loads any `conftest.py`. Only pytest knows which configuration file counts."""
    if not (program := find_program("pytest")):
        raise MachineError("pytest is not on PATH. Activate the environment in which you run it")
    with tempfile.TemporaryDirectory(prefix="hitrun-") as folder:
        environment = with_plugin(dict(os.environ), copy_plugin(folder), folder, "settings")
        said = subprocess.run(
            [program, *words], env=environment, capture_output=True, text=True, errors="replace", check=False
        )
        if not (answer := Path(folder, "settings")).exists():
            raise UsageError(
                f"pytest ended before it looked for tests, and said:\n{(said.stdout + said.stderr).strip()}"
            )
        found: settings.Settings = json.loads(answer.read_bytes())
    return found


class PytestCommand(ToolCommand):
    help = """usage: hitrun [OPTION...] pytest [PYTEST_OPTION...] [PATH...]

Runs the cases that `pytest` would run. The options of `hitrun run` go before the word, and pytest's after it.
A case that crashes, hangs or breaks the GPU context fails alone. `pytest --help` lists pytest's options.

examples:
  hitrun pytest tests -m 'not slow'
  hitrun --fast --gpus-per-test 1 pytest tests -n 8 --junitxml=report.xml"""
    own_junit = rb'<testsuites( name="pytest tests")?><testsuite name="[^"]*" errors='

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        self._settings: settings.Settings = {}

    def read_settings(self) -> None:
        for word in self._words:
            if word.startswith(("--gpus-per-test", "--slots-per-gpu")):  # A project may have its own `--fast`.
                raise UsageError(f"{word} is hitrun's option: give it before the word `pytest`")
        self._settings = _ask_pytest(self._words)

    @property
    def only_lists(self) -> bool:
        return bool(self._settings.get("collectonly"))

    @property
    def junit(self) -> str:
        return os.path.expanduser(os.path.expandvars(self._settings.get("xmlpath") or ""))

    def _processes(self, own: Options) -> dict[str, Any]:
        """pytest runs one case at a time unless it is told otherwise."""
        given, most = self._settings.get("numprocesses"), self._settings.get("maxprocesses")
        if given is None:
            return {} if own.execution.jobs or own.execution.slots != 1 else {"jobs": 1}
        if given in ("auto", "logical"):
            given = own.execution.jobs or cpu_count()
        count = max(1, number("pytest -n", str(given), shapes.whole_number(0, 1_000_000)))
        return at_most(min(count, most or count), own)

    def options(self, own: Options) -> Options:
        found = self._settings
        if own.selection.ctest:
            raise UsageError("`hitrun pytest` takes no --ctest; to run both, name them in a spec")
        if why := settings.refusal(found, is_shard=bool(own.selection.shard or own.slurm.is_used)):
            raise UsageError(why)
        is_debugged = (found.get("usepdb") or found.get("trace")) and not own.execution.debugger
        values = {
            "pytest": ("pytest", *self._words),
            "pytest_choice": settings.choice(found),
            "junit": self.junit,
            "last_failed": bool(found.get("lf")),
            "fail_fast": bool(found.get("maxfail")),
            "most_failures": found.get("maxfail") or 1,
            # `-s` is often in `addopts`, and Slurm's jobs cannot stream.
            "stream": found.get("capture") in ("no", "tee-sys") and not own.slurm.is_used,
            "debugger": ("env",) if is_debugged else (),  # pdb is inside pytest, and needs only the terminal.
            **self._processes(own),
        }
        return joined(own, values, "pytest")
