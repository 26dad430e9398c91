"""A case's id. It is printed and compared, and never taken apart again."""

from __future__ import annotations

from msgspec import Struct

PYTEST_SPEC = "pytest"
PYTEST = f"{PYTEST_SPEC}::"  # The id of the test that `hitrun pytest` makes. Its cases add their node ids.


class CaseId(Struct, frozen=True, gc=False):
    test: str
    devices: tuple[int, ...] = ()  # The device or pair under `each`.
    inner: str | None = None  # Its name inside a program of many cases.
    repeat: int = 0
    node: str = ""
    is_bare: bool = False  # Under `--ctest` the inner name follows the test's id as it is.
    part: str | None = None  # Its name inside the program that the inner case runs, where that is split.

    def __str__(self) -> str:
        return self.test + self.suffix

    @property
    def suffix(self) -> str:
        suffix = self._device_suffix if self.devices else ""
        if self.inner is not None:
            suffix += self._inner_suffix
        if self.part is not None:
            suffix += f"[case={self.part}]"
        if self.repeat:
            suffix += f"[repeat={self.repeat}]"
        return suffix + node_suffix(self.node) if self.node else suffix

    @property
    def _device_suffix(self) -> str:
        if len(self.devices) == 2:
            return f"[src={self.devices[0]},dst={self.devices[1]}]"
        return f"[device={self.devices[0]}]"

    @property
    def _inner_suffix(self) -> str:
        return f"{self.inner}" if self.is_bare else f"[case={self.inner}]"

    @property
    def lineage(self) -> list[str]:
        """The ids that name it, from its test's down to its own. They leave out the repeat and the node."""
        ids = [self.test]
        if self.devices:
            ids.append(self.test + self._device_suffix)
        if self.inner is not None:
            ids.append(ids[-1] + self._inner_suffix)
        if self.part is not None:
            ids.append(f"{ids[-1]}[case={self.part}]")
        return ids

    @property
    def base(self) -> str:
        """What its repeats, and its runs on other nodes, have in common."""
        return self.lineage[-1] if self.devices or self.inner is not None else self.test

    @property
    def device_openings(self) -> tuple[str, ...]:
        """How the ids of its test's cases under `each` start."""
        return f"{self.test}[device=", f"{self.test}[src="

    @property
    def inner_opening(self) -> str:
        return self.base if self.is_bare else f"{self.base}[case="

    @property
    def part_opening(self) -> str:
        return part_opening(self.base)

    @property
    def repeat_opening(self) -> str:
        return f"{self.base}[repeat="


def part_opening(whole: str) -> str:
    """How the ids start of the cases that a CTest test is split into."""
    return f"{whole}[case="


def node_suffix(node: str) -> str:
    return f"[node={node}]" if node else ""
