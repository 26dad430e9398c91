"""From the declared options to each command's parser and help, and from words to `Options`."""

from __future__ import annotations

import argparse
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from msgspec import structs

from hitrun.cli.commands import COMMANDS, OwnOptions
from hitrun.errors import UsageError, did_you_mean
from hitrun.model.options import (
    AUTO_SLOTS,
    DECLARED,
    DEFAULT_OUT,
    DIAGNOSE_OUT,
    Declared,
    Form,
    Option,
    Options,
    OutputOptions,
    declared_in,
    options_from,
)
from hitrun.report.files import PAGE
from hitrun.spec import shapes
from hitrun.spec.values import parse_gpus
from hitrun.store.journal import JOURNAL
from hitrun.store.results_file import RESULTS

TOOLS = ("ctest", "pytest")  # hitrun can be put in front of these.
OVERVIEW = "\n".join(
    [
        "usage: hitrun [COMMAND] PATH... [OPTION...]",
        *(f"       hitrun [OPTION...] {tool} [{tool.upper()}_OPTION...]" for tool in TOOLS),
        "\nBuilds and runs the HIP and CUDA tests that YAML specs describe, or those that CTest or pytest would run.\n",
        *(f"  {name:<13}{summary}" for name, (summary, _) in COMMANDS.items()),
        "\n  --version       print the version",
        "  --specs-dir     print the folder of the shipped conformance specs",
        "  --diagnose-dir  print the folder of the specs that `diagnose` runs",
        "  --cmake-dir     print the folder to set Hitrun_DIR to",
        "\n`hitrun COMMAND --help` has each command's options. Those of `run` follow.\n",
    ]
)
_EXIT_CODES = """exit codes:
  0 passed   1 a case failed   2 bad usage or spec, or nothing selected
  3 the machine cannot serve   77 all skipped   128+N stopped by signal N"""
_OWN = declared_in(OwnOptions)
_TAKE_DASHES = {flag for each in DECLARED for option in each.spellings if option.takes_dashes for flag in option.flags}


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError("I/N with I from 1 to N, such as 2/8")
    return int(found[1]), int(found[2])


def _parse_slots(text: str) -> int:
    if text.lower() == "auto":
        return AUTO_SLOTS
    try:
        return shapes.whole_number(1, 1_000_000)(text)
    except ValueError as wanted:
        raise ValueError(f"auto or {wanted}") from None


def _parse_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("words with every quote closed") from None


# The ValueError of each says what was wanted.
_READERS: dict[Form, Callable[[str], object]] = {
    Form.ANY_TEXT: str,
    Form.TEXT: shapes.parse_filled,
    Form.REGEX: shapes.parse_regex,
    Form.COUNT: shapes.whole_number(1, 1_000_000),
    Form.RETRIES: shapes.whole_number(0, 1000),
    Form.TIME: shapes.parse_duration,
    Form.SHARD: _parse_shard,
    Form.GPUS: parse_gpus,
    Form.SLOTS: _parse_slots,
    Form.COMMAS: lambda text: text.lower().split(","),
    Form.WORDS: _parse_words,
}


def _read(option: Option, text: str) -> object:
    if option.choices:
        return text.lower()
    if option.form is Form.OPTION:
        return [f"{option.flags[0]}={text}"]
    try:
        return _READERS[option.form](text)
    except ValueError as wanted:
        raise argparse.ArgumentTypeError(f"expected {wanted}, found '{text}'") from None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee `{self.prog} --help`.")


def _help(field: Declared, option: Option) -> str:
    if not option.help:
        return argparse.SUPPRESS
    choices = f"; one of {', '.join(option.choices)}" if option.choices else ""
    default = f"; default: {field.default}" if field.default and field.default is not True else ""
    return option.help + choices + default


def _settings(field: Declared, option: Option) -> dict[str, Any]:
    """For `add_argument`. Each use of a flag is kept, and `_values` makes one value of them."""
    settings: dict[str, Any] = {"dest": field.name, "help": _help(field, option)}
    if isinstance(field.default, bool):
        return settings | {"action": "append_const", "const": not field.default}
    settings |= {"metavar": option.value_name, "type": partial(_read, option), "choices": option.choices or None}
    if option.flags:
        return settings | {
            "action": "append",
            "nargs": "+" if option.takes_several else None,
            "required": option.required,
        }
    if option.takes_several:
        return settings | {"nargs": "+" if option.required else "*"}
    return settings | {"nargs": None if option.required else "?"}


def _refuse_second_value(flag: str, values: Sequence[object]) -> None:
    if len(set(map(repr, values))) > 1:
        way_out = "; for several folders write a spec with a `ctest` test for each" if flag == "--ctest" else ""
        raise UsageError(f"give {flag} once: it takes one value, and was given {len(values)}{way_out}")


def _values(given: argparse.Namespace, fields: Iterable[Declared]) -> dict[str, Any]:
    """By the field's name, for the options that were given."""
    values = {}
    for field in fields:
        value, option = getattr(given, field.name, None), field.spellings[0]
        if value in (None, []):
            continue
        if option.repeats:
            value = [item for use in value for item in (use if isinstance(use, list) else [use])]
            for flag in (each.flags[0] for each in field.spellings if each.form is Form.OPTION):
                _refuse_second_value(flag, [word for word in value if word.startswith(f"{flag}=")])
        elif option.flags:
            _refuse_second_value(option.flags[-1], value)
            value = value[0]
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return values


def _default_out(command: str) -> str:
    return DIAGNOSE_OUT if command == "diagnose" else DEFAULT_OUT


def parser_for(command: str) -> argparse.ArgumentParser:
    summary, examples = COMMANDS.get(command, ("serves hitrun_discover_tests", ""))
    epilog = "examples:\n" + "".join(f"  {line}\n" for line in examples.splitlines())
    if command in ("run", "diagnose"):
        epilog += f"\n{_EXIT_CODES}"
    parser = _Parser(
        f"hitrun {command}",
        description=summary,
        epilog=epilog,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    headings = dict.fromkeys(field.section for field in DECLARED)
    sections = {heading: parser.add_argument_group(heading) for heading in headings}
    positionals = []
    for declared in (*_OWN, *DECLARED):
        field = structs.replace(declared, default=_default_out(command)) if declared.name == "out" else declared
        for option in field.spellings:
            if command not in option.commands:
                continue
            section = sections.get(option.section or field.section, parser) if option.flags else parser
            section.add_argument(*option.flags, **_settings(field, option))
            if not option.flags:
                word = option.value_name + ("..." if option.takes_several else "")
                positionals.append(word if option.required or _needs_paths(command) else f"[{word}]")
    parser.usage = " ".join(["%(prog)s", *positionals, "[OPTION...]"])
    return parser


def _needs_paths(command: str) -> bool:
    """Unless `--ctest` names a folder. `diagnose` has specs of its own."""
    return command in ("run", "list", "build", "check", "ctest")


def with_values_attached(words: Sequence[str]) -> list[str]:
    """argparse would take a value that starts with a dash for another option."""
    attached, rest = [], iter(words)
    for word in rest:
        value = next(rest, None) if word in _TAKE_DASHES else None
        if value is None:
            attached.append(word)
        else:
            attached += [f"{word}={value}"] if value.startswith("-") else [word, value]
    return attached


def split_at_tool(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """hitrun's words and the tool's command, which starts at the first word that is no option and no option's value."""
    options = (option for field in DECLARED if not isinstance(field.default, bool) for option in field.spellings)
    with_value = {flag for option in options for flag in option.flags}
    place = 0
    while place < len(words) and words[place].startswith("-"):
        place += 2 if words[place] in with_value else 1
    # `ctest --step` serves hitrun_discover_tests.
    if set(TOOLS).isdisjoint(words[place : place + 1]) or list(words[place : place + 2]) == ["ctest", "--step"]:
        return list(words), []
    return list(words[:place]), list(words[place:])


def parse(command: str, words: Sequence[str]) -> tuple[Options, OwnOptions]:
    parser = parser_for(command)
    given, unknown = parser.parse_known_intermixed_args(with_values_attached(words))
    if unknown:
        flags = [flag for field in (*DECLARED, *_OWN) for option in field.spellings for flag in option.flags]
        hint = "" if unknown[0] in flags else did_you_mean(unknown[0], flags, or_list=False)
        for tool in set(TOOLS).intersection(() if hint else words):
            hint = f"; {tool}'s own options go after the word `{tool}`"
        parser.error(f"unrecognized argument {unknown[0]}{hint}")
    values = {"out": _default_out(command)} | _values(given, DECLARED)
    return options_from(values), OwnOptions(**_values(given, _OWN))


def refuse_contradictions(command: str, options: Options) -> None:
    selection, output, slurm = options.selection, options.output, options.slurm
    if _needs_paths(command) and not (selection.paths or selection.ctest or selection.pytest):
        instead = ", or --ctest DIR" if command in ("run", "list") else ""
        raise UsageError(f"the following arguments are required: PATH{instead}")
    if selection.gpus_per_test is not None and not (selection.ctest or selection.pytest):
        raise UsageError("--gpus-per-test needs --ctest, `hitrun ctest` or `hitrun pytest`; in a spec, write `gpus`")
    if output.quiet and options.execution.verbose:
        raise UsageError("give only one of -q and -v")
    if options.execution.until_fail and options.cases.repeat == 1:
        raise UsageError("--until-fail needs --repeat N, the most times to run a case")
    folder, name = os.path.split(output.junit)
    if name in (RESULTS, PAGE, JOURNAL) and os.path.realpath(folder) == os.path.realpath(output.out):
        raise UsageError(f"--junit {output.junit} is another of hitrun's files; choose another name")
    if sum(map(bool, (slurm.slurm, slurm.slurm_nodes, selection.shard))) > 1:
        raise UsageError("give only one of --slurm, --slurm-nodes and --shard")
    if slurm.sbatch and not slurm.is_used:
        raise UsageError("--partition, --gpus, --time and --sbatch need --slurm or --slurm-nodes")
    if slurm.slurm and command == "diagnose":
        raise UsageError("diagnose judges whole nodes, so give --slurm-nodes and not --slurm")
    if slurm.node_wait and not slurm.slurm_nodes:
        raise UsageError("--node-wait needs --slurm-nodes")


def report_places(command: str, words: Sequence[str]) -> list[OutputOptions]:
    """Finds each `--out` and `--junit` in a command line that is otherwise wrong."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    for flag in ("--out", "--junit"):
        parser.add_argument(flag, action="append", nargs="?")
    given, others = parser.parse_known_args(with_values_attached(words))
    folders = [folder for folder in given.out or [_default_out(command)] if folder]
    if command == "merge":  # The results in a folder that is to be merged are its input.
        folders = [folder for folder in folders if os.path.realpath(folder) not in map(os.path.realpath, others)]
    return [OutputOptions(folder, junit or "") for folder in folders for junit in given.junit or [""]]
