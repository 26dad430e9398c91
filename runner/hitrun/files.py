"""Where hitrun's own data is, and the file handling that its parts share."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

State = TypeVar("State")

# Output and build folders keep their state here, and a folder that has it is never searched for specs.
STATE_DIR = ".hitrun"

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_DATA = f"{_PACKAGE}/data" if os.path.isdir(f"{_PACKAGE}/data") else os.path.dirname(os.path.dirname(_PACKAGE))


def data_path(*parts: str) -> str:
    """A path in `drivers/`, `specs/` or `cmake/`: inside the package in a wheel, else at the repository's root."""
    return os.path.join(_DATA, *parts)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def slug(text: str) -> str:
    """A file name for any text: readable, safe in every tool, and different for different texts."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', text).strip('-')[-60:].lstrip('-') or 'x'}-{digest(text)[:10]}"


def shown(path: str) -> str:
    """A path as messages give it: relative if it lies below the current folder."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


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


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def remove_tree(path: str) -> None:
    if os.path.lexists(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_program(name: str, search_path: str | None = None) -> str | None:
    import shutil

    found = shutil.which(name, path=search_path)
    return found and os.path.abspath(found)
