"""The report files of an output folder. They are written all or none, and no stale one stays."""

from __future__ import annotations

import contextlib
import importlib
import os
from types import ModuleType

from hitrun.files import remove, shown, write_atomically
from hitrun.model.options import OutputOptions
from hitrun.model.results import Report
from hitrun.report import formats
from hitrun.store.results_file import RESULTS


def _modules_by_file_name() -> dict[str, str]:
    """Found by their names, so that a new format is one new file, and none is imported until it is written."""
    files = sorted(os.listdir(formats.__path__[0]))
    modules = [name.removesuffix(".py") for name in files if name.endswith(".py") and not name.startswith("_")]
    return {".".join(module.rsplit("_", 1)): module for module in modules}


class ReportFiles:
    def __init__(self, options: OutputOptions) -> None:
        self._modules = _modules_by_file_name()
        self._usual = {name: os.path.abspath(os.path.join(options.out, name)) for name in self._modules}
        self._paths = self._usual.copy()
        if options.junit:
            self._paths["junit.xml"] = os.path.abspath(options.junit)
        self._wanted = [RESULTS] if options.part else list(self._modules)

    def remove(self) -> None:
        for path in dict.fromkeys([*self._paths.values(), *self._usual.values()]):
            with contextlib.suppress(NotADirectoryError):
                remove(path)

    def make_folders(self) -> None:
        """So that a path that cannot be written shows before the run, and not after it."""
        for path in self._paths.values():
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def load_formats(self) -> dict[str, ModuleType]:
        return {name: importlib.import_module(f"{formats.__name__}.{self._modules[name]}") for name in self._wanted}

    def write(self, report: Report) -> list[str]:
        """Gives their paths. `junit.xml` comes last, as CI takes it for the end of the run."""
        try:
            for name, module in reversed(self.load_formats().items()):
                path = self._paths[name]
                write_atomically(path, module.document(report, os.path.dirname(path)))
        except OSError:
            with contextlib.suppress(OSError):
                self.remove()
            raise
        return [shown(self._paths[name]) for name in self._wanted]
