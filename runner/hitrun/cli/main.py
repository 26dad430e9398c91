"""From a command line to a command, and from its errors to an exit code."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import signal
import sys

from hitrun import __version__
from hitrun.cli import commands, parsers
from hitrun.errors import (
    EXIT_MACHINE,
    EXIT_PASSED,
    EXIT_SIGNAL_BASE,
    EXIT_USAGE,
    HitrunError,
    SpecError,
    StoppedError,
    UsageError,
    did_you_mean,
)
from hitrun.files import data_path, shown
from hitrun.model.options import OutputOptions
from hitrun.process.inherited import open_closed_streams
from hitrun.report import text
from hitrun.report.terminal import Terminal
from hitrun.words import counted

_ANSWERS = {
    "--version": f"hitrun {__version__}",
    **{f"--{name}-dir": data_path(name) for name in ("cmake", "specs", "diagnose")},
}
# Their values may start with a dash, which argparse would take for another option.
_FREE_VALUES = ("--sbatch", "--wrap", "--only", "--tag", "--skip-tag", "-k")


def dispatch(arguments: list[str] | None) -> int:
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal = Terminal()
    try:
        code = _carry_out(sys.argv[1:] if arguments is None else list(arguments), terminal)
    except SpecError as error:
        return _fail(
            terminal, f"{error}\nhitrun: {counted(len(error.faults), 'fault')}; nothing was run", error.exit_code
        )
    except HitrunError as error:
        return _fail(terminal, f"hitrun: {error}", error.exit_code)
    except OSError as error:
        where = f"{shown(os.fsdecode(error.filename))}: " if isinstance(error.filename, str | bytes) else ""
        return _fail(terminal, f"hitrun: {where}{error.strerror or error}", EXIT_MACHINE)
    except UnicodeEncodeError as error:
        return _fail(terminal, f"hitrun: a path or argument is not UTF-8: {error.object[:200]!a}", EXIT_USAGE)
    except (KeyboardInterrupt, StoppedError) as stop:
        number = stop.args[0] if stop.args else signal.SIGINT
        return _fail(terminal, f"hitrun: stopped by {signal.Signals(number).name}", EXIT_SIGNAL_BASE + number)
    if terminal.failure:
        code = EXIT_SIGNAL_BASE + signal.SIGPIPE if terminal.failure.errno in (errno.EPIPE, errno.EIO) else EXIT_MACHINE
        return _fail(terminal, f"hitrun: cannot write to standard output: {terminal.failure.strerror}", code)
    return code


def _fail(terminal: Terminal, message: str, code: int) -> int:
    terminal.end_progress()
    with contextlib.suppress(OSError):
        print(text.readable(message), file=sys.stderr, flush=True)
    return code


def _joined(words: list[str]) -> list[str]:
    joined, rest = [], iter(words)
    for word in rest:
        value = next(rest, None) if word in _FREE_VALUES else None
        if value is None:
            joined.append(word)
        else:
            joined += [f"{word}={value}"] if value.startswith("-") else [word, value]
    return joined


def _carry_out(words: list[str], terminal: Terminal) -> int:
    if words and words[0] in _ANSWERS:
        terminal.say(_ANSWERS[words[0]])
        return EXIT_PASSED
    if not words or words[0] in ("-h", "--help"):
        terminal.say(f"{parsers.OVERVIEW}\n{parsers.parser_for('run').format_help()}".rstrip())
        return EXIT_PASSED if words else EXIT_USAGE
    command = words.pop(0) if words[0] in commands.BY_NAME else "run"
    parser = parsers.parser_for(command)
    if "-h" in (words := _joined(words)) or "--help" in words:
        terminal.say(parser.format_help().rstrip())
        return EXIT_PASSED
    try:
        _refuse_slips(command, words)
        given = parser.parse_intermixed_args(words)
        options = commands.options_from(given)
    except UsageError:
        if command in ("run", "diagnose"):
            _remove_old_reports(words)
        raise
    terminal.verbose, terminal.quiet = options.execution.verbose, options.output.quiet
    return commands.BY_NAME[command](given, options, terminal)


def _refuse_slips(command: str, words: list[str]) -> None:
    for word in (os.getcwd(), *words):
        if not word.isascii() and re.search("[\ud800-\udfff]", word):
            raise UsageError(f"{word!a} is not UTF-8, which reports need")
    if command == "run" and words and words[0].isalpha() and not os.path.exists(words[0]):
        hint = did_you_mean(words[0], [*parsers.COMMANDS, *os.listdir()], or_list=False)
        raise UsageError(f"no such command, file or folder: {words[0]}{hint}")


def _remove_old_reports(words: list[str]) -> None:
    from hitrun.commands.destination import remove_stale_reports

    with contextlib.suppress(UsageError):
        given, _ = parsers.output_parser().parse_known_args(words)
        remove_stale_reports(OutputOptions(given.out, given.junit or ""))
