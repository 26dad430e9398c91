"""The operations of CTest's `ENVIRONMENT_MODIFICATION`."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping

_SEPARATORS = {"string": "", "path_list": ":", "cmake_list": ";"}
OPERATIONS = ("set", "unset", *(f"{kind}_{side}" for kind in _SEPARATORS for side in ("append", "prepend")))


def apply(changes: Iterable[tuple[str, str, str]], variables: MutableMapping[str, str]) -> None:
    for name, operation, text in changes:
        if operation == "set":
            variables[name] = text
        elif operation == "unset":
            variables.pop(name, None)
        else:
            kind, _, side = operation.rpartition("_")
            old = variables.get(name, "")
            separator = _SEPARATORS[kind] if old else ""
            variables[name] = old + separator + text if side == "append" else text + separator + old
