"""From a command line to a command, and from its errors to an exit code."""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import os
import re
import signal
import sys
from collections.abc import Sequence
from functools import partial

from hitrun.cli import commands, parsers
from hitrun.commands.destination import remove_stale_reports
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
from hitrun.integrations import github
from hitrun.integrations.github_commands import DefusedStream
from hitrun.report import text
from hitrun.report.terminal import Terminal, defused, is_under_github
from hitrun.version import __version__
from hitrun.words import counted

_ANSWERS = {
    "--version": f"hitrun {__version__}",
    **{f"--{name}-dir": data_path(name) for name in ("cmake", "specs", "diagnose")},
}
_WITH_A_VERDICT = ("run", "diagnose", "merge")


def dispatch(arguments: list[str] | None) -> int:
    _open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal, words = Terminal(), sys.argv[1:] if arguments is None else list(arguments)
    fail = partial(_fail, terminal, words)
    try:
        with _guarded_stderr():
            code = _carry_out(list(words), terminal)
    except SpecError as error:
        return fail(
            f"hitrun: {counted(len(error.faults), 'mistake')} in the input; nothing was run",
            error.exit_code,
            error.faults,
        )
    except HitrunError as error:
        return fail(f"hitrun: {error}", error.exit_code)
    except OSError as error:
        where = f"{shown(os.fsdecode(error.filename))}: " if isinstance(error.filename, str | bytes) else ""
        return fail(f"hitrun: {where}{error.strerror or error}", EXIT_MACHINE)
    except UnicodeEncodeError as error:
        return fail(f"hitrun: a path or argument is not UTF-8: {error.object[:200]!a}", EXIT_USAGE)
    except (KeyboardInterrupt, StoppedError) as stop:
        number = stop.args[0] if stop.args else signal.SIGINT
        return fail(f"hitrun: stopped by {signal.Signals(number).name}", EXIT_SIGNAL_BASE + number)
    if terminal.failure:
        code = EXIT_SIGNAL_BASE + signal.SIGPIPE if terminal.failure.errno in (errno.EPIPE, errno.EIO) else EXIT_MACHINE
        return fail(f"hitrun: cannot write to standard output: {terminal.failure.strerror}", code)
    return code


def _open_closed_streams() -> None:
    """Call it before opening any file, which would otherwise take a stream's number and get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w" if number else "r", errors="replace"))


def _guarded_stderr() -> contextlib.AbstractContextManager[object]:
    if not is_under_github():
        return contextlib.nullcontext()
    return contextlib.redirect_stderr(DefusedStream(sys.stderr))


def _fail(terminal: Terminal, words: list[str], message: str, code: int, faults: Sequence[str] = ()) -> int:
    terminal.end_progress()
    lines = [text.readable(each) for each in (*faults, message)]
    if is_under_github():
        lines = [*_tell_github(words, message, faults), *map(defused, lines)]
    with contextlib.suppress(OSError):
        print("\n".join(lines), file=sys.stderr, flush=True)
    return code


def _tell_github(words: list[str], message: str, faults: Sequence[str]) -> list[str]:
    """Gives the workflow commands to print. A part leaves that to the whole run."""
    if "--part" in words:
        return []
    has_verdict = bool(words) and (words[0] in _WITH_A_VERDICT or words[0] not in commands.NAMES)
    return github.refuse(message, faults, has_verdict=has_verdict or bool(parsers.split_at_tool(words)[1]))


def _carry_out(words: list[str], terminal: Terminal) -> int:
    if words and words[0] in _ANSWERS:
        terminal.say(_ANSWERS[words[0]])
        return EXIT_PASSED
    if not words or words[0] in ("-h", "--help"):
        terminal.say(f"{parsers.OVERVIEW}\n{parsers.parser_for('run').format_help()}".rstrip())
        return EXIT_PASSED if words else EXIT_USAGE
    words, of_tool = parsers.split_at_tool(words)
    if of_tool:
        return _in_front_of(of_tool[0], words, of_tool[1:], terminal)
    command = words.pop(0) if words[0] in commands.NAMES else "run"
    if {"-h", "--help"}.intersection(parsers.with_values_attached(words)):
        terminal.say(parsers.parser_for(command).format_help().rstrip())
        return EXIT_PASSED
    try:
        _refuse_slips(command, words)
        options, own = parsers.parse(command, words)
        parsers.refuse_contradictions(command, options)
    except UsageError:
        _remove_old_reports(command, words)
        raise
    terminal.verbose, terminal.quiet = options.execution.verbose, options.output.quiet
    try:
        return commands.carry_out(command, options, own, terminal)
    except UsageError:
        if command == "diagnose":  # It looks at its options and paths before it takes the output folder.
            remove_stale_reports(options.output)
        raise


def _in_front_of(tool: str, words: list[str], of_tool: list[str], terminal: Terminal) -> int:
    from hitrun.cli import ctest, in_front, pytest  # noqa: PLC0415  A command imports only its own part.
    from hitrun.plan.workload import NothingSelectedError  # noqa: PLC0415

    command = ctest.CTestCommand(of_tool) if tool == "ctest" else pytest.PytestCommand(of_tool)
    if {"-h", "--help"}.intersection([*words, *of_tool]):
        terminal.say(command.help)
        return EXIT_PASSED
    try:
        _refuse_slips(tool, [*words, *of_tool])
        command.read_settings()
        options, own = parsers.parse("run", words)
        options = command.options(options)
        parsers.refuse_contradictions("run", options)
        if not command.only_lists:
            command.prepare_files(terminal)
    except HitrunError:
        if not command.only_lists:
            command.remove_junit_of_tool()
            _remove_old_reports("run", [*words, f"--junit={command.junit}"])
        raise
    terminal.verbose, terminal.quiet = options.execution.verbose, options.output.quiet
    try:
        return commands.carry_out("list" if command.only_lists else "run", options, own, terminal)
    except NothingSelectedError:
        if not in_front.may_select_nothing(options):
            raise
        terminal.say("hitrun: no test is selected, which --no-tests=ignore allows")
        return EXIT_PASSED


def _remove_old_reports(command: str, words: list[str]) -> None:
    if command in (*_WITH_A_VERDICT, "ctest"):
        for place in parsers.report_places(command, words):
            remove_stale_reports(place)


def _refuse_slips(command: str, words: list[str]) -> None:
    for word in (os.getcwd(), *words):
        if not word.isascii() and re.search("[\ud800-\udfff]", word):
            raise UsageError(f"{word!a} is not UTF-8, which reports need")
    if command == "run" and ("-m", "pytest") in itertools.pairwise(words):
        raise UsageError("write `hitrun pytest`, with PYTHONPATH=. if your tests need the folder that `python -m` adds")
    if command == "run" and words and words[0].isalpha() and not os.path.exists(words[0]):
        hint = did_you_mean(words[0], [*commands.NAMES, *parsers.TOOLS, *os.listdir()], or_list=False)
        raise UsageError(f"no such command, file or folder: {words[0]}{hint}")
