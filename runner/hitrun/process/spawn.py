"""Starting a program in a session of its own, through the C library.

`subprocess.Popen` cannot give a descriptor another number, resets only the signals that Python itself ignores, and
waits for its children itself. `os.posix_spawn` has only the flags of the C library on the machine that built Python.
"""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from collections.abc import Mapping, Sequence

from hitrun.errors import MachineError

# PyDLL keeps the interpreter's lock, so no other thread runs while the folder and the limits are the child's.
libc = ctypes.PyDLL(None, use_errno=True)

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_SIGNAL_SET_BYTES = 128
# Larger than the C library's opaque structures, and aligned for them.
_Opaque = ctypes.c_uint64 * 128


def _check(error: int, path: str | None = None) -> None:
    if error:
        raise OSError(error, os.strerror(error), path)


def _attributes(*, new_session: bool) -> ctypes.Array[ctypes.c_uint64]:
    """With no signal ignored or blocked, whatever hitrun inherited."""
    attributes = _Opaque()
    libc.posix_spawnattr_init(attributes)
    # Not sigfillset, which leaves out the C library's own two signals; posix_spawn would leave those ignored.
    libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * _SIGNAL_SET_BYTES)
    libc.posix_spawnattr_setsigmask(attributes, bytes(_SIGNAL_SET_BYTES))
    if libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | (_SETSID if new_session else 0)):
        raise MachineError("this machine's C library is too old: hitrun needs glibc 2.27 or later")
    return attributes


def _strings(words: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    """As C takes them, with a null pointer at the end."""
    encoded = os.fsencode("\0".join(words)).split(b"\0") if words else []
    if len(encoded) != len(words):
        raise OSError(errno.EINVAL, "an argument or a variable holds a NUL character")
    return (ctypes.c_char_p * (len(words) + 1))(*encoded)


class Descriptors:
    """What a program finds open: its three streams, and `kept` in ascending order from the number `first_kept`.

    With no `stdin` it has hitrun's own, and stays in hitrun's session and process group, which own the terminal.
    Make it before lowering the limit on open files, since the C library refuses a number past the limit.
    """

    _destroy = libc.posix_spawn_file_actions_destroy  # At Python's exit, `libc` may go before the last of these.

    def __init__(self, stdin: str | None, stdout: int, stderr: int, kept: Sequence[int], first_kept: int) -> None:
        self.actions = _Opaque()
        libc.posix_spawn_file_actions_init(self.actions)
        self.has_terminal = stdin is None
        self._copy(stdout, 1)
        self._copy(stderr, 2)
        moves = list(enumerate(sorted(kept), first_kept))
        down = [(target, source) for target, source in moves if source >= target]
        up = [(target, source) for target, source in reversed(moves) if source < target]
        # In this order none is overwritten before it has moved.
        for target, source in down + up:
            if source == target and not self.has_terminal:
                # Before glibc 2.29, a descriptor that is copied onto itself still closes at exec.
                self._copy(source, 0)
                self._copy(0, target)
            else:
                self._copy(source, target)
        if stdin is not None:
            self._stdin = _strings([stdin])[0]
            _check(libc.posix_spawn_file_actions_addopen(self.actions, 0, self._stdin, os.O_RDONLY, 0))

    def __del__(self) -> None:
        self._destroy(self.actions)

    def _copy(self, source: int, target: int) -> None:
        error = libc.posix_spawn_file_actions_adddup2(self.actions, source, target)
        # EBADF says that the target is past the limit.
        _check(errno.EMFILE if error == errno.EBADF else error)


def spawn(command: Sequence[str], environment: Mapping[str, str], descriptors: Descriptors) -> int:
    """Returns the process id."""
    if "=" in "".join(environment):
        raise OSError(errno.EINVAL, "a variable's name holds '='")
    variables = _strings([f"{name}={value}" for name, value in environment.items()])
    arguments, pid = _strings(command), ctypes.c_int()
    attributes = _attributes(new_session=not descriptors.has_terminal)
    error = libc.posix_spawnp(ctypes.byref(pid), arguments[0], descriptors.actions, attributes, arguments, variables)
    _check(error, command[0])
    return pid.value


def python_calling(module: str, function: str) -> list[str]:
    """A command. With `python -m`, a user's `hitrun.py` or `select.py` in the current folder would come first."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import {function}; {function}()"
    return [sys.executable, "-c", code]


def memory_file(name: str) -> int:
    descriptor: int = libc.memfd_create(name.encode(), 1)  # MFD_CLOEXEC
    _check(ctypes.get_errno() if descriptor < 0 else 0)
    return descriptor
