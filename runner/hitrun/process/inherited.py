"""Undoing what a caller may leave to hitrun: closed streams and blocked signals."""

from __future__ import annotations

import os
import signal
import sys


def open_closed_streams() -> None:
    """Call it before opening any file, which would otherwise take a stream's number and get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w" if number else "r", errors="replace"))


def unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
