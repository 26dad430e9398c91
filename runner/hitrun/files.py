"""Where hitrun's own data is, and the file handling that its parts share."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable
from typing import TypeVar

import msgspec

State = TypeVar("State")

# Output and build folders keep their state here.
STATE_DIR = ".hitrun"
# Marks a build folder that already held the user's files when hitrun first built in it.
BORROWED_MARK = os.path.join(STATE_DIR, "borrowed")

_START_SIZE = 1024
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_DATA = f"{_PACKAGE}/data" if os.path.isdir(f"{_PACKAGE}/data") else os.path.dirname(os.path.dirname(_PACKAGE))


class NoLocksError(OSError):
    """The file system refuses to lock a file."""


def data_path(*parts: str) -> str:
    """A path in `drivers/`, `specs/` or `cmake/`: inside the package in a wheel, else at the repository's root."""
    return os.path.join(_DATA, *parts)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def readable(text: str) -> str:
    """The end of the text, in characters that every tool takes in a file name."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")
    return plain[-60:].lstrip("-") or "x"


def slug(text: str) -> str:
    """A file name for any text: readable, safe in every tool, and different for different texts."""
    return f"{readable(text)}-{digest(text)[:10]}"


def shown(path: str) -> str:
    """A path as messages give it: relative if it lies below the current folder."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def paths_in(command: str) -> list[str]:
    """All that may be a path in a shell command or a flag."""
    return re.findall(r"(?:-[IL])?([^\s:;,='\"|&<>()]+)", command)


def tidy(path: str) -> str:
    """An absolute path as `normpath` gives it, except that `..` stays after a link, where it leads somewhere else."""
    if ".." not in path:
        return os.path.normpath(path)
    result = "/"
    for name in path.split("/"):
        if name == ".." and not os.path.islink(result) and not result.endswith("/.."):
            result = os.path.dirname(result)
        elif name not in ("", "."):
            result = os.path.join(result, name)
    return result


def stamp(path: str) -> tuple[int, int, int] | None:
    """Changes whenever the file does, even if an older file with the same time takes its place."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_text(path: str) -> str:
    return read_bytes(path).decode("utf-8-sig", "replace")


def read_state(path: str, kind: type[State]) -> State | None:
    """What hitrun stored for itself; None if that is absent or damaged, as it can be made again."""
    try:
        return msgspec.json.decode(read_bytes(path), type=kind)
    except (OSError, msgspec.MsgspecError):
        return None


def write_atomically(path: str, content: str | bytes | Iterable[bytes]) -> None:
    """Readers see the old file or the whole new one."""
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    folder, name = os.path.split(path)
    os.makedirs(folder or ".", exist_ok=True)
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(partial, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        os.replace(partial, path)
    except OSError as error:
        remove(partial)
        raise OSError(error.errno, error.strerror, path) from None


def is_build_folder(path: str) -> bool:
    """Whether it holds only hitrun's builds, so that a search may leave it out. An output folder may hold anything."""
    has_builds = os.path.exists(os.path.join(path, STATE_DIR, "building"))
    return has_builds and not os.path.exists(os.path.join(path, BORROWED_MARK))


def _start_of(path: str) -> bytes | None:
    """Empty if there is no such file. None for a folder, a link or a device."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
    except (FileNotFoundError, NotADirectoryError):
        return b""
    with open(path, "rb") as file:
        return file.read(_START_SIZE)


def is_own(path: str, start: bytes) -> bool:
    """Whether hitrun wrote this file. `start` is a pattern that is found at the start of its files of that kind."""
    return bool(re.search(start, _start_of(path) or b""))


def may_replace(path: str, start: bytes) -> bool:
    """An empty file, as from mktemp, has nothing to lose."""
    return _start_of(path) == b"" or is_own(path, start)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def remove_tree(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX, way_out: str = "choose a folder on a local disk") -> bool:
    """False if another holds it. On NFS an exclusive lock needs a writable descriptor, and a shared a readable one."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        path = shown(os.readlink(f"/proc/self/fd/{descriptor}"))
        cause = f"its file system refuses flock ({error.strerror})"
        if error.errno == errno.EBADF:
            cause = "its file system locks only files that this user may write"
        raise NoLocksError(f"cannot lock {path}: {cause}; {way_out}") from None
    return True


def find_program(name: str, search_path: str | None = None) -> str | None:
    """By its whole path, since tests start in other folders."""
    found = shutil.which(name, path=search_path)
    return found and os.path.abspath(found)
