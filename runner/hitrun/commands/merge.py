"""`hitrun merge`: one report from many output folders, or from what a killed run left."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from hitrun.commands import conclusion
from hitrun.commands.destination import Destination
from hitrun.errors import UsageError
from hitrun.files import shown
from hitrun.model.options import OutputOptions
from hitrun.model.results import Report
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.store.earlier_tries import read_part_with_tries
from hitrun.store.journal import Journal
from hitrun.store.merge import combine, lacks_tests
from hitrun.store.output import OutputFolder
from hitrun.store.parts import read_part


@contextlib.contextmanager
def merged(
    folders: Sequence[str],
    options: OutputOptions,
    terminal: Terminal,
    *,
    from_ctest: bool = False,
    review: Callable[[Report, OutputFolder], None] | None = None,
    paths: list[str] | None = None,
) -> Iterator[Report]:
    """The report, once it is written. `review` may add to it before that.

    `paths` are those of CTest's run, if that took all their tests.
    """
    with Destination(options) as destination, Journal.temporary(destination.folder.state) as journal:
        if os.path.realpath(destination.folder.path) not in map(os.path.realpath, folders):
            destination.remove_reports()
        read = read_part_with_tries if from_ctest else read_part
        parts = [(shown(folder), read(folder)) for folder in folders]
        report = combine(parts, journal, from_ctest=from_ctest)
        if from_ctest:
            report.run.parts, report.run.paths = [], paths
        if review:
            review(report, destination.folder)
        if not from_ctest and lacks_tests(parts):
            destination.folder.last_runs.lacks_tests = True
        elif report.run.paths:
            destination.folder.last_runs.lacks_tests = False
        if note := text.simulation_note(report.run.simulated):
            terminal.say_progress(f"hitrun: merging the results of a {note}")
        conclusion.publish(report, destination, terminal)
        yield report


def merge(folders: Sequence[str], options: OutputOptions, terminal: Terminal) -> int:
    inputs = set(map(os.path.realpath, folders))
    if len(inputs) > 1 and os.path.realpath(options.out) in inputs:
        raise UsageError(
            f"the merge would replace the results in {options.out}, one of its inputs; give --out another folder"
        )
    with merged(folders, options, terminal) as report:
        return report.exit_code
