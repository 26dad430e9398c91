"""The report files of an output folder. They are written all or none, and no stale one stays."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Iterable
from types import ModuleType

from hitrun.files import remove, shown, write_atomically
from hitrun.model.options import OutputOptions
from hitrun.model.results import Report
from hitrun.report import formats
from hitrun.store.results_file import RESULTS

PAGE = "report.html"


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

    def remove(self, but: str = "") -> None:
        """One that cannot be removed does not keep the others."""
        failures = []
        for path in sorted({*self._paths.values(), *self._usual.values()} - {but}):
            try:
                remove(path)
            except NotADirectoryError:
                pass
            except OSError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def make_folders(self) -> None:
        """So that a path that cannot be written shows before the run, and not after it."""
        for path in self._paths.values():
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def _format(self, name: str) -> ModuleType:
        return importlib.import_module(f"{formats.__name__}.{self._modules[name]}")

    def _document(self, name: str, report: Report) -> Iterable[bytes]:
        document: Iterable[bytes] = self._format(name).document(report, os.path.dirname(self._paths[name]))
        return document

    def write(self, report: Report, after_results: Callable[[], None]) -> list[str]:
        """Gives their paths. `junit.xml` comes last, as CI takes it for the end of the run."""
        others = [name for name in reversed(self._wanted) if name != RESULTS]
        try:
            for name in (RESULTS, *others):
                write_atomically(self._paths[name], self._document(name, report))
            after_results()  # Last, to use the memory that the page has given back.
        except OSError:
            with contextlib.suppress(OSError):
                self.remove()
            raise
        return [shown(self._paths[name]) for name in self._wanted]
