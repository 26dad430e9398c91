"""Stands on both sides of compute-sanitizer, so that the whole ends just as the program did.

The sanitizer exits with 0 for any program that makes no CUDA call, gives a signal as an exit code, and waits for every
process that the program leaves behind.
"""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Sequence

# The endings of one start's files.
BEGAN, XML, LOG = ".began", ".xml", ".log"
CLEAN = ".clean"  # The program came to its end, and the sanitizer had no complaint.
_OUTLIVED = ".outlived"  # The program left processes that the sanitizer still watches.
_ENDING = ".ending"

_PR_SET_CHILD_SUBREAPER = 36
_TICK = 0.02
_LINGER = 1.0  # For what the program left behind to end by itself.


def _script(python: str) -> list[str]:
    return [python, "-I", "-S", os.path.abspath(__file__)]


def command(python: str, folder: str, sanitizer: Sequence[str], program: Sequence[str]) -> list[str]:
    return [*_script(python), "outside", folder, str(len(sanitizer)), *sanitizer, *program]


def _start(words: Sequence[str]) -> int:
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to its own.
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
    return os.posix_spawnp(words[0], list(words), environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))


def _note(path: str, text: object = "") -> None:
    with open(path, "w") as file:
        file.write(str(text))


def _await_sanitizer(pid: int, stem: str) -> int | None:
    """Its wait status; or None if it stays on for the program's leftovers, such as the server of a set-up test."""
    deadline = float("inf")
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        if os.path.exists(stem + _OUTLIVED):
            deadline = min(deadline, time.monotonic() + _LINGER)
        time.sleep(_TICK)
    return None


def _has_only_a_heading(log: str) -> bool:
    with open(log, "rb") as file:
        return file.read().strip(b"= \n") in (b"", b"COMPUTE-SANITIZER")


def _die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the program's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _outside(folder: str, count: str, *words: str) -> int:
    stem = f"{folder}/{os.urandom(8).hex()}"  # In containers, ranks may have the same process id.
    _note(stem + BEGAN)
    pattern = stem.replace("%", "%%")
    files = ["--xml", "--save", pattern + XML, "--log-file", pattern + LOG]
    sanitizer, program = words[: int(count)], words[int(count) :]
    status = _await_sanitizer(_start([*sanitizer, *files, *_script(sys.executable), "inside", stem, *program]), stem)
    if not os.path.exists(stem + _ENDING):
        return 1
    with open(stem + _ENDING) as file:
        ending = int(file.read())
    if status == 0 or (status is None and _has_only_a_heading(stem + LOG)):
        _note(stem + CLEAN)
    if ending < 0:
        _die_of(-ending)
    return ending


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _inside(stem: str, *program: str) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # To learn whether it leaves processes behind.
    pid = _start(program)
    while (ended := os.wait())[0] != pid:
        pass
    _note(stem + _ENDING, os.waitstatus_to_exitcode(ended[1]))
    if _has_children():
        _note(stem + _OUTLIVED)
    return 0


if __name__ == "__main__":
    try:
        os._exit({"outside": _outside, "inside": _inside}[sys.argv[1]](*sys.argv[2:]))  # type: ignore[operator]
    except (OSError, ValueError) as error:
        sys.exit(f"hitrun: it could not run under the sanitizer: {error}")
    except KeyboardInterrupt:
        _die_of(signal.SIGINT)
