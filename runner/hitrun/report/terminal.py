"""What a run prints as it goes: a progress bar on a terminal, and plain lines in a log."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hitrun.model.events import BuildProgress, CaseFinished, CaseReopened, CommandStarted, Event, Notice, OutputCame
from hitrun.model.results import CaseResult
from hitrun.model.secrets import Secrets
from hitrun.report import text
from hitrun.words import joined, spelt_out

if TYPE_CHECKING:
    from hitrun.report.progress import Bar

LABELS = {
    "passed": "PASS",
    "flaky": "FLAKY",
    "failed": "FAIL",
    "error": "ERROR",
    "skipped": "SKIP",
    "xfailed": "XFAIL",
}
SILENCE = 30.0  # Seconds, after which a log says what is running.
_MOST_NAMED = 8
_COLOURS = {"passed": 32, "flaky": 33, "failed": 31, "error": 31, "skipped": 33, "xfailed": 33}
# GitHub's runner ends a line at a carriage return too, and drops a byte order mark at the start of a stream.
_COMMAND_START = re.compile(r"(?<![^\r\n])(\ufeff?[^\S\r\n]*)::")


def is_under_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(lines: str) -> str:
    """With a backslash in whatever GitHub's runner could take for a workflow command.

    Its `stop-commands` is no way out: if hitrun were killed, the rest of the step would have no commands.
    """
    return _COMMAND_START.sub(r"\1\\::", lines).replace("##[", "##\\[")


def _print(lines: str) -> None:
    sys.stdout.write(lines)
    sys.stdout.flush()


def _append(path: str, lines: str) -> None:
    with open(path, "a", errors="backslashreplace") as file:
        file.write(lines)


class Terminal:
    def __init__(self) -> None:
        self.verbose = False
        self.quiet = False
        self.total = 0  # Of the results to come, as far as that is known.
        self.failure: OSError | None = None
        self.on_failure: Callable[[], None] = lambda: None
        self._log = ""  # A file that gets a copy.
        self._defuses = is_under_github()
        # There even a terminal, as of `docker run -t`, ends in a log.
        self._interactive = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not self._defuses
        self._colours = self._interactive and not os.environ.get("NO_COLOR")
        self._bar: Bar | None = None
        self._counts: Counter[str] = Counter()
        self._last_said = time.monotonic()
        self._building = ""
        self._secrets = Secrets()

    @property
    def hides_passes(self) -> bool:
        return self.quiet or (self._interactive and not self.verbose)

    def forgo_bar(self) -> None:
        """Another program is to have the screen."""
        self._interactive = False

    def break_silence(self, running: Callable[[], Sequence[str]]) -> None:
        if self.quiet or self._interactive or time.monotonic() - self._last_said < SILENCE:
            return
        if names := running():
            more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            self.say(f"hitrun: still running: {spelt_out(', '.join(names[:_MOST_NAMED]))}{more}")

    def say(self, lines: str) -> None:
        self._write(text.readable(lines) + "\n")

    def say_progress(self, lines: str) -> None:
        if not self.quiet:
            self.say(lines)

    def say_parts(self, *parts: tuple[str, str]) -> None:
        """One line, from words that each have a status for their colour, or none."""
        self._write("".join(self._painted(text.readable(words), status) for words, status in parts) + "\n")

    def say_json(self, value: object) -> None:
        document = json.dumps(value, indent=2)
        if self._defuses:
            document = document.replace("##[", "##\\u005b")  # The same string. No line of JSON starts with a colon.
        self._write_as_is(document + "\n")

    def copy_to(self, log: str) -> None:
        """From here on it prints plain lines, as in a pipe."""
        self._log, self._interactive, self._colours = log, False, False

    def say_workflow_command(self, line: str) -> None:
        self._write_as_is(line + "\n")

    def _write(self, lines: str) -> None:
        self._write_as_is(defused(lines) if self._defuses else lines)

    def _write_as_is(self, lines: str) -> None:
        if self._log:
            self._guarded(_append, self._log, lines)
        if self.failure is None:
            self._guarded(self._bar.print if self._bar else _print, lines)
        self._last_said = time.monotonic()

    def _guarded(self, write: Callable[..., None], *arguments: object) -> None:
        try:
            write(*arguments)
        except OSError as error:
            self.failure = error
            self.on_failure()

    def _painted(self, words: str, status: str) -> str:
        return f"\x1b[{_COLOURS[status]}m{words}\x1b[0m" if self._colours and status else words

    def _progress(self, done: int, total: int, words: str) -> None:
        if self._bar is None:
            from hitrun.report.progress import Bar  # noqa: PLC0415  It loads rich.

            self._bar = Bar(colours=self._colours)
        self._guarded(self._bar.show, done, total, text.readable(words))

    def end_progress(self) -> None:
        if self._bar:
            bar, self._bar = self._bar, None
            self._guarded(bar.close)

    def expect(self, total: int) -> None:
        self.total = total
        if self._interactive and not self.quiet:
            self._progress(self._counts.total(), total, "running")

    def __call__(self, event: Event) -> None:
        if isinstance(event, OutputCame) and event.lines:
            self.say("\n".join(f"{spelt_out(event.subject)} | {line}" for line in event.lines))
        if self.quiet:
            return
        if isinstance(event, CaseFinished):
            self._case_finished(event.result)
        elif isinstance(event, Notice) and event.at_once:
            self.say(f"hitrun: {event.text}")
        elif isinstance(event, CaseReopened):
            self._counts[event.had_status] -= 1
            self.say(f"hitrun: {spelt_out(event.unfinished.id)} will run again, as its result is now in doubt")
        elif isinstance(event, CommandStarted):
            if self.verbose:
                command = self._secrets.hide_in_shell_line(event.command)
                self.say(f"START {spelt_out(event.subject)}\n      {command}")
        elif isinstance(event, BuildProgress):
            self._step_finished(event)

    def _step_finished(self, step: BuildProgress) -> None:
        self._building = f"built {step.done}/{step.total}" if step.done < step.total else ""
        if not self._interactive:
            self.say(f"BUILD [{step.done}/{step.total}] {step.step}")
        elif self._counts:
            self._show_tally()
        else:
            self._progress(step.done, step.total, f"building {step.step}")

    def _show_tally(self) -> None:
        done = self._counts.total()
        self._progress(done, max(done, self.total), joined([text.tally(self._counts), self._building]))

    def _case_finished(self, case: CaseResult) -> None:
        self._counts[case.status] += 1
        if self.verbose or not self._interactive or case.status not in ("passed", "skipped", "xfailed") or case.metrics:
            if case.status == "skipped":
                more = f": {self._secrets.hide_in_result(case).message}"
            elif case.metrics:
                more = f" ({case.duration:.2f} s, {', '.join(text.measured(case))})"
            else:
                more = f" ({case.duration:.2f} s)"
            label = self._painted(f"{LABELS[case.status]:<5}", case.status)
            done = self._counts.total()
            number = "" if self._interactive else f"[{done}/{max(done, self.total)}] "
            self._write(f"{label} {number}{text.readable(spelt_out(case.id) + more)}\n")
        if self._interactive:
            self._show_tally()
