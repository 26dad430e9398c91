"""The history file, which is SQLite. All that is done with it is one transaction.

A run's results are packed into arrays, in which a case's number is its place. A row for each result would make a year
of runs slow to read and to check. Zlib's checksum shows damage.
"""

from __future__ import annotations

import contextlib
import math
import os
import sqlite3
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from hitrun.errors import UsageError
from hitrun.files import shown
from hitrun.process.supervisor import is_stopping

Row = TypeVar("Row")

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"hitr", "big")
_WAIT_FOR_OTHERS = 120.0
_WAIT_AT_ONCE = 0.5
_TABLES = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, started REAL NOT NULL, ended REAL NOT NULL,
        commit_id TEXT NOT NULL, platform TEXT NOT NULL, variant TEXT NOT NULL,
        paths TEXT, is_shard INTEGER NOT NULL, size INTEGER NOT NULL)""",
    # The runs that a merged run was made of, or else the run itself.
    """CREATE TABLE sources (
        id TEXT NOT NULL, run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        PRIMARY KEY (id, run)) WITHOUT ROWID""",
    """CREATE TABLE cases (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, test TEXT NOT NULL, is_fault INTEGER NOT NULL)""",
    # Values from before `counts_since` are no basis for `within`.
    """CREATE TABLE series (
        number INTEGER PRIMARY KEY, case_id TEXT NOT NULL, name TEXT NOT NULL, unit TEXT NOT NULL,
        counts_since REAL NOT NULL DEFAULT 0, UNIQUE (case_id, name, unit))""",
    """CREATE TABLE results (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, arch TEXT NOT NULL,
        statuses BLOB NOT NULL, metrics BLOB NOT NULL, seconds BLOB NOT NULL, devices BLOB NOT NULL,
        PRIMARY KEY (run, arch))""",
)
# A file of the first release gets this table when it is next written. That release can still use the file.
_CAUSES = """CREATE TABLE IF NOT EXISTS causes (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, fingerprints BLOB NOT NULL)"""


class HistoryError(UsageError):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"the history file {shown(os.path.abspath(path))} {what}; it is left as it is")


@contextlib.contextmanager
def reading(path: str) -> Iterator[sqlite3.Connection]:
    """A file that is absent or empty reads as one with no run."""
    with _naming(path):
        if _exists(path):
            # Writable if it can be, so that SQLite can undo what a killed writer began.
            with _connected(f"{Path(path).absolute().as_uri()}?mode=rw") as database:
                database.execute("BEGIN")
                _once_unlocked(database, "PRAGMA user_version")  # The first read takes the lock.
                if _has_tables(database, path):
                    yield database
                    return
        with _connected("file::memory:") as database:
            _create(database)
            yield database


@contextlib.contextmanager
def writing(path: str, *, shrink: bool = False) -> Iterator[sqlite3.Connection]:
    with _naming(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with _connected(Path(path).absolute().as_uri()) as database:
            database.execute("PRAGMA foreign_keys = ON")
            _once_unlocked(database, "BEGIN EXCLUSIVE")
            if not _has_tables(database, path):
                _create(database)
            database.execute(_CAUSES)
            yield database
            database.execute("COMMIT")
            if shrink:
                _once_unlocked(database, "VACUUM")


def _once_unlocked(database: sqlite3.Connection, statement: str) -> None:
    """No signal ends SQLite's own wait, so this waits in short steps."""
    deadline = time.monotonic() + _WAIT_FOR_OTHERS
    while True:
        try:
            database.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            # Python has SQLite's error codes only from 3.11 on.
            if str(error) != "database is locked" or is_stopping() or time.monotonic() > deadline:
                raise
        else:
            return


def select(database: sqlite3.Connection, kind: type[Row], query: str, *arguments: object) -> list[Row]:
    """SQLite does not hold a column to its type."""
    return msgspec.convert(database.execute(query, arguments).fetchall(), list[kind])  # type: ignore[valid-type]


def _exists(path: str) -> bool:
    """Unlike `lexists`, it does not take a folder that may not be entered for an empty one."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        return False
    return True


def _connected(uri: str) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(uri, timeout=_WAIT_AT_ONCE, isolation_level=None, uri=True))


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise HistoryError(path, f"cannot be used: {getattr(error, 'strerror', error)}") from None
    except (sqlite3.Error, zlib.error, msgspec.MsgspecError, UnicodeError) as error:
        raise HistoryError(path, f"is damaged: {error}") from None


def _has_tables(database: sqlite3.Connection, path: str) -> bool:
    application, version, check, tables = (
        database.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "PRAGMA integrity_check(1)",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    # SQLite takes a file of one byte for an empty one.
    if not (application or version or tables) and os.path.getsize(path) != 1:
        return False
    if application != _APPLICATION_ID:
        raise HistoryError(path, "is not hitrun's")
    if version != FORMAT_VERSION:
        raise HistoryError(path, f"has format version {version}, which needs a newer hitrun")
    if check != "ok":
        raise HistoryError(path, f"is damaged: {check.splitlines()[-1]}")
    return True


def _create(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def pack_letters(by_number: Mapping[int, str]) -> bytes:
    letters = bytearray(max(by_number, default=0) + 1)
    for number, letter in by_number.items():
        letters[number] = ord(letter)
    return zlib.compress(letters)


def pack_numbers(by_number: Mapping[int, float]) -> bytes:
    numbers = array("d", [math.nan]) * (max(by_number, default=0) + 1)
    for number, value in by_number.items():
        numbers[number] = value
    return zlib.compress(numbers, 1)


def _unpacked(packed: bytes, most_bytes: int) -> bytes:
    data = zlib.decompress(packed)
    if len(data) > most_bytes:
        raise zlib.error("a run has results of cases that the file lacks")
    return data


def unpack_letters(packed: Iterable[bytes], width: int) -> str:
    """The arrays of many runs end to end, so that `[number::width]` is a case's record."""
    return "".join(_unpacked(each, width).ljust(width, b"\0").decode("ascii") for each in packed)


def unpack_numbers(packed: Iterable[bytes], width: int) -> array[float]:
    """Likewise, with NaN for a gap."""
    numbers, gap = array("d"), array("d", [math.nan])
    for each in packed:
        row = array("d", _unpacked(each, width * gap.itemsize))
        numbers += row + gap * (width - len(row))
    return numbers
