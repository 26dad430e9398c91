"""Following the plugin's marked lines."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from hitrun.frameworks.following import Ending, LineFollower, WorkerFollower
from hitrun.model.attempt import Standing
from hitrun.plan.cases import InnerCase

_MISSING = (
    "its collection: this process of pytest did not collect the case. "
    "If its id has a random part, an address or a time, give its parameters `ids`"
)
_ENDINGS: dict[str, tuple[Ending, Standing | None]] = {
    "passed": ("passed", None),
    "flaky": ("passed", "flaky"),
    "xfailed": ("passed", "xfailed"),
    "skipped": ("skipped", None),
    "unfinished": ("unfinished", None),
    "failed": ("failed", None),
    "broke": ("failed", None),
    "error": ("failed", "error"),
    "missing": ("failed", "error"),
}


class PytestFollower(LineFollower, WorkerFollower):
    """`mark` starts the plugin's lines. `orders` is the file that the plugin reads its further orders from."""

    MARK = re.compile(b"\x1ehitrun ")

    def __init__(
        self, chosen: Sequence[InnerCase], mark: str, orders: str, read_list: Callable[[], list[InnerCase]]
    ) -> None:
        super().__init__(chosen)
        self._mark = mark.encode()
        self._by_key = {case.address.pattern: case for case in chosen}
        self._orders = orders
        self._read_list = read_list

    def ask_for_list(self) -> None:
        self._write(["list"])

    def listed(self) -> list[InnerCase]:
        return self._read_list()

    def order(self, cases: Sequence[InnerCase], *, is_last: bool) -> None:
        self._by_key.update((case.address.pattern, case) for case in cases)
        self._write([*(case.address.pattern for case in cases), *(["end"] if is_last else [])])

    def _write(self, lines: Sequence[str]) -> None:
        with open(self._orders, "a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def _read_line(self, line: str, data: bytes) -> None:
        before, mark, said = data.partition(self._mark)
        self._print(before)
        match json.loads(said) if mark else None:
            case ["ready"]:
                self.is_ready = True
            case ["listed"]:
                self.has_listed = True
            case ["start", key] if key in self._by_key:
                self._start(self._by_key[key])
            case ["end", key, word, reason] if key in self._by_key:
                how, standing = _ENDINGS[word]
                self.is_spent |= word == "broke"
                self._end(self._by_key[key], how, _MISSING if word == "missing" else reason, standing)
            case ["twice"]:
                self.confusion = "its command starts pytest more than once; give each start a test of its own"
            case ["finished"]:
                self.is_complete = True
