"""What `hitrun ctest` and `hitrun pytest` have in common: the tool's own words become the options of a run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from hitrun.errors import UsageError
from hitrun.files import is_own, remove
from hitrun.model.options import AUTO_SLOTS, DECLARED, Options, options_from, values_of
from hitrun.report.terminal import Terminal


class ToolCommand(ABC):
    """What follows the tool's name."""

    help: ClassVar[str]
    own_junit: ClassVar[bytes]  # A pattern for the start of the report that the tool itself writes.

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    @abstractmethod
    def read_settings(self) -> None:
        """Adds what the tool's files and variables say."""

    @property
    @abstractmethod
    def only_lists(self) -> bool: ...

    @property
    @abstractmethod
    def junit(self) -> str: ...

    @abstractmethod
    def options(self, own: Options) -> Options:
        """`own` are the options before the tool's name."""

    def remove_junit_of_tool(self) -> None:
        """The command says to replace the report that the plain tool has left, which may be green."""
        if self.junit and is_own(self.junit, self.own_junit):
            remove(self.junit)

    def prepare_files(self, terminal: Terminal) -> None:
        self.remove_junit_of_tool()


def number(flag: str, text: str, parse: Callable[[str], float]) -> Any:
    try:
        return parse(text)
    except ValueError as wanted:
        raise UsageError(f"{flag}: expected {wanted}, found '{text}'") from None


def at_most(jobs: int, own: Options) -> dict[str, Any]:
    """The tool would start that many processes on one GPU, so hitrun may too."""
    return {"jobs": jobs, "slots_per_gpu": AUTO_SLOTS if jobs > 1 and not own.execution.slots_per_gpu else 0}


def joined(own: Options, of_tool: Mapping[str, Any], tool: str) -> Options:
    """`of_tool` are values by the name of hitrun's field."""
    values = values_of(own)
    for field in DECLARED:
        if of_tool.get(field.name, field.default) != field.default:
            if values[field.name] not in (field.default, of_tool[field.name]):
                flag = "/".join(field.spellings[0].flags)
                raise UsageError(
                    f"{flag} before the word `{tool}` conflicts with what follows the word, or with {tool}'s own "
                    "files or variables. Give only one of the two"
                )
            values[field.name] = of_tool[field.name]
    return options_from(values)


def may_select_nothing(options: Options) -> bool:
    """`ctest --no-tests=ignore` does not excuse hitrun's own options."""
    chosen = options.selection
    has_own_selection = chosen.patterns or chosen.only or chosen.tags or chosen.last_failed
    return options.execution.ctest_may_be_empty and not has_own_selection
