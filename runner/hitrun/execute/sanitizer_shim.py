"""Stands on both sides of compute-sanitizer, so that the whole ends just as the program did.

The sanitizer exits with 0 for any program that makes no CUDA call, and gives a signal as an exit code. This script runs
in the test's environment, and so imports only from the standard library.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence

_HAS_FINDINGS = "86"


def _script(python: str) -> list[str]:
    return [python, "-I", "-S", os.path.abspath(__file__)]


def command(python: str, folder: str, sanitizer: Sequence[str], program: Sequence[str]) -> list[str]:
    return [*_script(python), "outside", folder, str(len(sanitizer)), *sanitizer, *program]


def _run(words: Sequence[str]) -> int:
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to its own.
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
    pid = os.posix_spawnp(words[0], list(words), environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _note(path: str, text: object = "") -> None:
    with open(path, "w") as file:
        file.write(str(text))


def _outside(folder: str, count: str, *words: str) -> int:
    stem = f"{folder}/{os.getpid()}"
    _note(f"{stem}.began")
    pattern = stem.replace("%", "%%")
    options = ["--require-cuda-init", "no", "--target-processes", "all", "--error-exitcode", _HAS_FINDINGS]
    # A call that returns an error is no fault of memory, and many tests expect one.
    options += ["--report-api-errors", "no", "--xml", "--save", f"{pattern}.xml", "--log-file", f"{pattern}.log"]
    code = _run([*words[: int(count)], *options, *_script(sys.executable), "inside", stem, *words[int(count) :]])
    if not os.path.exists(f"{stem}.ending"):
        return 1
    if code == 0:
        _note(f"{stem}.clean")
    with open(f"{stem}.ending") as file:
        ending = int(file.read())
    if ending < 0:
        if ending != -signal.SIGKILL:
            signal.signal(-ending, signal.SIG_DFL)
        os.kill(os.getpid(), -ending)
    return ending


def _inside(stem: str, *program: str) -> int:
    _note(f"{stem}.ending", _run(program))
    return 0


if __name__ == "__main__":
    try:
        os._exit({"outside": _outside, "inside": _inside}[sys.argv[1]](*sys.argv[2:]))  # type: ignore[operator]
    except OSError as error:
        sys.exit(f"hitrun: it could not start: {error}")
