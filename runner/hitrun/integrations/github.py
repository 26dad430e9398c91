"""Annotations and a step summary, under GitHub Actions."""

from __future__ import annotations

from hitrun.model.results import Report
from hitrun.report.terminal import Terminal


def publish(report: Report, terminal: Terminal) -> None:
    """Called once the reports are written, and before the closing summary."""
