"""Starts CTest's listing once no other run is listing the folder.

Discovery scripts, such as AMD's, rewrite the files that they then read, so two listings at once lose tests in silence.
This script runs in the test's environment, and so imports only from the standard library.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

# The first of CTest's arguments, if the listing has other variables than plain ctest would have.
PROVISIONAL = "--provisional"


def _case_lists() -> dict[Path, int]:
    """The files in which GoogleTest's and Catch2's discovery keep their lists, each with its time."""
    times = {}
    for path in Path().rglob("*_tests*.cmake"):
        with contextlib.suppress(OSError):
            times[path] = path.stat().st_mtime_ns
    return times


def _list_provisionally(command: list[str]) -> int:
    """DISCOVERY_MODE PRE_TEST keeps a list until its program is newer, so the lists written here are made old."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # CTest gets the signal too, and the lists must still be made old.
    before = _case_lists()
    code = subprocess.call(command)
    for path, _ in _case_lists().items() - before.items():
        os.utime(path, (0, 0))
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    _, program, folder, *arguments = sys.argv
    os.chdir(folder)
    # A folder that cannot be locked is listed all the same. On NFS the lock needs a writable descriptor.
    with contextlib.suppress(OSError):
        name = "CTestTestfile.cmake"
        descriptor = os.open(name, os.O_RDWR if os.access(name, os.W_OK) else os.O_RDONLY)
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    if arguments[0] == PROVISIONAL:
        sys.exit(_list_provisionally([program, *arguments[1:]]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it.
    os.execv(program, [program, *arguments])
