"""The files that `listed_in` names: one name a line, or AMD's JSON with `DisabledTests`."""

from __future__ import annotations

import fnmatch
import re
import unicodedata
from collections.abc import Iterable

import msgspec

from hitrun.files import read_bytes, shown
from hitrun.spec import shapes
from hitrun.spec.expressions import Scope
from hitrun.spec.shapes import Scalar
from hitrun.spec.tree import Node


class _AmdConfig(msgspec.Struct):
    entries: list[str] = msgspec.field(name="DisabledTests")


def _composed(name: str) -> str:
    """An editor may save an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


class NameList:
    """Each entry is a whole name, in which `*` stands for any text."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._names = frozenset(map(_composed, entries))
        globs = (re.sub(r"[?\[]", r"[\g<0>]", entry) for entry in self._names if "*" in entry)
        self._globs = [re.compile(fnmatch.translate(glob)) for glob in globs]

    def __contains__(self, name: str) -> bool:
        name = _composed(name)
        return name in self._names or any(glob.match(name) for glob in self._globs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NameList) and self._names == other._names

    def __hash__(self) -> int:
        return hash(self._names)


def parse(text: str) -> NameList:
    """Raises ValueError for JSON that is not AMD's."""
    # Read as plain names, JSON of another shape would match nothing, and the cases that it lists would run.
    if re.match(r'\s*(\{\s*["}]|\[\s*")', text) or re.search(r'^[ \t{]*"DisabledTests"', text, re.MULTILINE):
        return NameList(msgspec.json.decode(text, type=_AmdConfig).entries)
    lines = [line for line in map(str.strip, re.split(r"[\r\n]", text)) if line and not line.startswith("#")]
    # A name may have a `#` of its own, so a line counts both with and without what looks like a comment.
    return NameList([*lines, *(re.split(r"\s#", line)[0].rstrip() for line in lines)])


class NameListFile(Scalar):
    def convert(self, node: Node, scope: Scope) -> NameList:
        path = shapes.beside(node, super().convert(node, scope))
        try:
            text = read_bytes(path).decode("utf-8-sig")
            if "\0" in text:
                raise UnicodeError
            return parse(text)
        except UnicodeError:
            raise node.fault(f"{shown(path)} is not UTF-8 text") from None
        except OSError as error:
            raise node.fault(f"cannot read {shown(path)}: {error.strerror}") from None
        except (ValueError, msgspec.MsgspecError) as error:
            raise node.fault(f"{shown(path)} is not JSON with a list `DisabledTests`: {error}") from None
