"""Annotations and a step summary, under GitHub Actions."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from hitrun.integrations import github_annotations, github_summary
from hitrun.integrations.github_commands import Annotation
from hitrun.model.results import Report
from hitrun.report.terminal import Terminal

# The runner refuses all of a step's summary beyond this, whoever wrote it.
_SUMMARY_LIMIT = 1024 * 1024


def _add_to_summary(write: Callable[[int], str]) -> str:
    """`write` is given the bytes that it may take. Gives the reason if the summary could not be added."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return ""
    try:
        with open(path, "ab") as file:
            room = _SUMMARY_LIMIT - os.fstat(file.fileno()).st_size
            # Half is left to the step's later commands. The blank line ends what came before.
            content = b"\n\n" + write(room // 2).encode()
            if len(content) > room:
                return "it is at GitHub's limit of 1 MiB"
            file.write(content)
    except OSError as error:
        return f"{path}: {error.strerror}"
    return ""


def publish(report: Report, terminal: Terminal) -> None:
    """Called once the reports are written, and before the closing summary."""
    for annotation in github_annotations.of_run(report):
        terminal.say_workflow_command(annotation.command())
    if reason := _add_to_summary(lambda room: github_summary.of_run(report, room)):
        terminal.say(f"hitrun: warning: nothing was added to the step summary: {reason}")


def refuse(message: str, faults: Sequence[str], *, has_verdict: bool) -> list[str]:
    """For a command that ends with an error. Gives the workflow commands to print."""
    annotations = github_annotations.of_faults(faults)
    if has_verdict:
        _add_to_summary(lambda _: github_summary.of_refusal(message, faults))
        annotations = annotations or [Annotation("error", "hitrun", message.removeprefix("hitrun: "))]
    return [annotation.command() for annotation in annotations]
