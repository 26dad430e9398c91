"""`hitrun ctest ARGS`: from CTest's options, its preset and its variables to the options of a run."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hitrun.cli.in_front import ToolCommand, at_most, joined, number
from hitrun.commands.last_failed import of_these_specs
from hitrun.errors import MachineError, UsageError, did_you_mean
from hitrun.files import find_program, may_replace, shown, write_atomically
from hitrun.frameworks.ctest import listing
from hitrun.frameworks.ctest.presets import Presets
from hitrun.model.options import DECLARED, Options, cpu_count
from hitrun.report.terminal import Terminal
from hitrun.spec import shapes
from hitrun.store.output import OutputFolder
from hitrun.words import not_own_file

# Each entry has the spellings of one option. The code below knows an option by its first.
_FILTERS = (
    *("-R --tests-regex", "-E --exclude-regex", "-L --label-regex", "-LE --label-exclude", "-I --tests-information"),
    *("-FA --fixture-exclude-any", "-FS --fixture-exclude-setup", "-FC --fixture-exclude-cleanup", "-U --union"),
    *("--tests-from-file", "--exclude-from-file"),
)
_WITH_VALUE = (
    *("--preset", "--test-dir", "-C --build-config", "-j --parallel", "--timeout", "--repeat", "--repeat-until-fail"),
    *("--no-tests", "--output-junit", "-O --output-log", "--resource-spec-file", "--interactive-debug-mode"),
    # These only shorten CTest's own output.
    *("--max-width", "--test-output-size-passed", "--test-output-size-failed", "--test-output-truncation"),
)
_SWITCHES = (
    *("-N --show-only", "-V --verbose -VV --extra-verbose", "-Q --quiet", "--rerun-failed", "--stop-on-failure"),
    # hitrun does these anyway.
    *("--output-on-failure", "--progress", "--no-label-summary", "--no-subproject-summary", "--no-compress-output"),
    "--force-new-ctest-process",
)
_NAMES = {flag: entry.split()[0] for entry in (*_FILTERS, *_WITH_VALUE, *_SWITCHES) for flag in entry.split()}
_MAY_HAVE_A_VALUE = {"-j", "-U"}
_NEED_A_VALUE = {entry.split()[0] for entry in (*_FILTERS, *_WITH_VALUE)} - _MAY_HAVE_A_VALUE
_VALUES = {
    "-N": "|human",
    "--no-tests": "error|ignore",
    "--interactive-debug-mode": "1",
}
_VARIABLES = {"CTEST_PARALLEL_LEVEL": "-j", "CTEST_NO_TESTS_ACTION": "--no-tests"}
_LOG_START = "Test project "

_HELP = f"""usage: hitrun [OPTION...] ctest [CTEST_OPTION...]

Runs the tests that `ctest` would run. The options of `hitrun run` go before the word, and CTest's after it.

hitrun takes these options of CTest, and refuses any other. Those that only shape CTest's output change nothing.
{"".join(f"  {entry}{os.linesep}" for entry in (*_FILTERS, *_WITH_VALUE, *_SWITCHES))}
examples:
  hitrun ctest --preset ci
  hitrun --fast --history h.db ctest --test-dir build -j8 -LE slow"""

Given = list[tuple[str, str | None]]  # Flags as they were written, each with its value.


def _given(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    rest = list(words)
    while rest:
        word = rest.pop(0)
        attached = re.fullmatch(r"(-j)(\d+)", word) or re.fullmatch(r"(-[\w-]+)=(.*)", word, re.DOTALL)
        name = _NAMES.get(word)
        if attached:
            yield attached[1], attached[2]
        elif rest and (name in _NEED_A_VALUE or (name in _MAY_HAVE_A_VALUE and not rest[0].startswith("-"))):
            yield word, rest.pop(0)
        else:
            yield word, None


def _last(given: Given) -> dict[str, str]:
    """By name. As in CTest, the last value counts."""
    return {_NAMES[flag]: value or "" for flag, value in given if flag in _NAMES}


def _presets_with(name: str) -> Presets:
    """CTest checks the files, and knows which presets their conditions leave."""
    if not (program := find_program("ctest")):
        raise MachineError(listing.NO_CTEST)
    said = subprocess.run([program, "--list-presets"], capture_output=True, text=True, errors="replace", check=False)
    if said.returncode:
        raise UsageError(f"CTest cannot read the presets:\n{said.stderr.strip()}")
    if not re.search(rf'^  "{re.escape(name)}"( +- |$)', said.stdout, re.MULTILINE):
        hint = did_you_mean(name, re.findall(r'^  "(.*?)"', said.stdout, re.MULTILINE))
        raise UsageError(f"ctest --preset: the test preset '{name}' does not exist, or is hidden or disabled{hint}")
    return Presets(os.getcwd(), os.environ)


def _with_preset(typed: Given) -> Given:
    """The command line overrides the preset, and the preset overrides the variables."""
    of_preset: Given = []
    environment = dict(os.environ)
    if name := _last(typed).get("--preset"):
        presets = _presets_with(name)
        of_preset = [("--test-dir", shown(presets.folder(name))), *presets.options(name)]
        environment |= presets.environment(name)
    of_variables = [(flag, environment[each]) for each, flag in _VARIABLES.items() if environment.get(each)]
    return [*of_variables, *of_preset, *typed]


def _refuse_unknown(given: Given, typed: Given) -> None:
    for flag, value in given:
        name, source = _NAMES.get(flag), "" if (flag, value) in typed else ", which the preset or a variable sets"
        if not name:
            if any(flag in option.flags for field in DECLARED for option in field.spellings):
                raise UsageError(f"{flag} is hitrun's option: give it before the word `ctest`")
            if not flag.startswith("-"):
                raise UsageError(f"ctest takes no path; to name a folder, write --test-dir {flag}")
            hint = did_you_mean(flag, _NAMES, or_list=False) or "; `hitrun ctest --help` lists what it can"
            raise UsageError(f"hitrun cannot honour {flag} as an option of CTest{source}{hint}")
        if value is None and name in _NEED_A_VALUE:
            raise UsageError(f"ctest {flag} needs a value")
        if name in _VALUES and not re.fullmatch(_VALUES[name], value or ""):
            raise UsageError(f"hitrun cannot honour CTest's {flag} with the value '{value}'{source}")


def _repeats(last: Mapping[str, str]) -> dict[str, Any]:
    mode, _, text = last.get("--repeat", f"until-fail:{last.get('--repeat-until-fail', 1)}").partition(":")
    if mode not in ("until-fail", "until-pass"):
        raise UsageError(f"ctest --repeat: hitrun takes until-fail:N or until-pass:N, not '{last['--repeat']}'")
    count = number("ctest --repeat", text, shapes.whole_number(1, 1000 if mode == "until-pass" else 1_000_000))
    return {"retries": count - 1} if mode == "until-pass" else {"repeat": count, "until_fail": count > 1}


def _sharing(last: Mapping[str, str], own: Options) -> dict[str, Any]:
    """Without `-j` a project has not said that its tests may overlap."""
    if "-j" not in last:
        if own.execution.jobs:
            return {}
        return {"jobs": 1} if own.execution.slots == 1 else {"in_turn": True}
    return at_most(number("ctest -j", last["-j"] or "0", shapes.whole_number(0, 1_000_000)) or max(2, cpu_count()), own)


def _values(given: Given, own: Options) -> dict[str, Any]:
    """By the name of hitrun's field. CTest starts from the build folder to find the files that it is given."""
    last = _last(given)
    folder, timeout = last.get("--test-dir") or ".", last.get("--timeout", "0")
    filters = [(_NAMES[flag], value) for flag, value in given if any(flag in each.split() for each in _FILTERS)]
    resource_file = last.get("--resource-spec-file")
    return {
        "ctest": folder,
        "ctest_config": last.get("-C", ""),
        # CTest 4 wants a value for -U, and older versions ignore one.
        "ctest_filter": tuple(word for flag, value in filters for word in (flag, "ON" if value is None else value)),
        "ctest_preset": last.get("--preset", ""),
        "ctest_timeout": None if timeout == "0" else number("ctest --timeout", timeout, shapes.parse_duration),
        "ctest_resources": shown(os.path.abspath(os.path.join(folder, resource_file))) if resource_file else "",
        "ctest_may_be_empty": last.get("--no-tests") == "ignore",
        "junit": _junit(last),
        "last_failed": "--rerun-failed" in last,
        "fail_fast": "--stop-on-failure" in last,
        "stream": "-V" in last and "-Q" not in last,
        "quiet": "-Q" in last,
        **_repeats(last),
        **_sharing(last, own),
    }


def _junit(last: Mapping[str, str]) -> str:
    path = last.get("--output-junit")
    return os.path.join(last.get("--test-dir", ""), path) if path else ""


def _failed_under_ctest(folder: str) -> float:
    """When plain CTest last had a failure there, or 0."""
    logs = Path(folder, "Testing", "Temporary").glob("LastTestsFailed*.log")
    return max((log.stat().st_mtime for log in logs), default=0)


class CTestCommand(ToolCommand):
    help = _HELP
    own_junit = rb'<testsuite name="[^"]*"\s+tests='

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        self._given = self._typed = list(_given(words))

    def read_settings(self) -> None:
        self._given = _with_preset(self._typed)

    @property
    def only_lists(self) -> bool:
        return "-N" in _last(self._given)

    @property
    def junit(self) -> str:
        return _junit(_last(self._given))

    def options(self, own: Options) -> Options:
        _refuse_unknown(self._given, self._typed)
        if own.selection.ctest:
            raise UsageError("`hitrun ctest` takes no --ctest; name the folder with `ctest --test-dir DIR`")
        values = _values(self._given, own)
        if fault := listing.folder_fault(os.path.abspath(values["ctest"])):
            raise UsageError(f"ctest: {fault}")
        options = joined(own, values, "ctest")
        if not values["last_failed"]:
            return options
        # CTest's --rerun-failed overrides its filters, and means the last run that had a failure.
        last_runs = OutputFolder(own.output.out).last_runs
        if _failed_under_ctest(values["ctest"]) > last_runs.last_failure:
            return joined(own, values | {"ctest_filter": ("--rerun-failed",), "last_failed": False}, "ctest")
        if of_these_specs(options.selection, last_runs):
            return joined(own, values | {"ctest_filter": ()}, "ctest")
        return options

    def prepare_files(self, terminal: Terminal) -> None:
        super().prepare_files(terminal)
        last = _last(self._given)
        if path := last.get("-O"):
            if not may_replace(path, _LOG_START.encode()):
                raise UsageError(not_own_file(shown(path), "move it, or give --output-log another name"))
            write_atomically(path, f"{_LOG_START}{os.path.abspath(last.get('--test-dir', ''))}\n")
            terminal.copy_to(path)
