"""Starts CTest's listing once no other run is listing the folder.

Discovery scripts, such as AMD's, rewrite the files that they then read, so two listings at once lose tests in silence.
This script runs in the test's environment, and so imports only from the standard library.
"""

import contextlib
import fcntl
import os
import signal
import sys

if __name__ == "__main__":
    _, program, folder, *arguments = sys.argv
    os.chdir(folder)
    # A folder that cannot be locked is listed all the same. On NFS the lock needs a writable descriptor.
    with contextlib.suppress(OSError):
        name = "CTestTestfile.cmake"
        descriptor = os.open(name, os.O_RDWR if os.access(name, os.W_OK) else os.O_RDONLY)
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it.
    os.execv(program, [program, *arguments])
