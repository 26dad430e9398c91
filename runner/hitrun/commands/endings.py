"""How a run that was stopped ends."""

from __future__ import annotations

import signal

from hitrun.errors import EXIT_SIGNAL_BASE
from hitrun.model.results import Report
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal


def stop_when_unread(terminal: Terminal, supervisor: Supervisor) -> None:
    terminal.on_failure = lambda: supervisor.stop(signal.SIGPIPE)


def describe_stop(supervisor: Supervisor, terminal: Terminal) -> str:
    if terminal.failure and supervisor.stop_signal == signal.SIGPIPE:
        return f"the run was stopped, as its output could not be written: {terminal.failure.strerror}"
    return f"the run was stopped by {signal.Signals(supervisor.stop_signal).name}"


def exit_code(report: Report, supervisor: Supervisor) -> int:
    return EXIT_SIGNAL_BASE + supervisor.stop_signal if supervisor.stop_signal else report.exit_code
