"""pytest's options, as pytest itself has read them from its command line, its variables and its configuration."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]  # By the names that pytest and its plugins keep them under.

_RUNS_NO_TEST = "it runs no test, so give it to pytest itself"
_OWN_REPORT = "each of pytest's processes would overwrite that report. hitrun writes junit.xml and report.html"
_REFUSED = {
    "version": ("--version", _RUNS_NO_TEST),
    "markers": ("--markers", _RUNS_NO_TEST),
    "showfixtures": ("--fixtures", _RUNS_NO_TEST),
    "show_fixtures_per_test": ("--fixtures-per-test", _RUNS_NO_TEST),
    "cacheshow": ("--cache-show", _RUNS_NO_TEST),
    "setuponly": ("--setup-only", _RUNS_NO_TEST),
    "setupplan": ("--setup-plan", _RUNS_NO_TEST),
    "stepwise": ("--stepwise", "give -x, and then --lf"),
    "stepwise_skip": ("--stepwise-skip", "give --maxfail 2, and then --lf"),
    "looponfail": ("--looponfail", "hitrun runs the cases once"),
    "session_timeout": ("--session-timeout", "start hitrun under `timeout`, and it will write its reports"),
    "tx": ("--tx", "to use other machines, give hitrun --slurm"),
    "junitprefix": ("--junit-prefix", "hitrun writes the JUnit report, with pytest's usual names"),
    "htmlpath": ("--html", _OWN_REPORT),
    "json_report": ("--json-report", _OWN_REPORT),
    "report_log": ("--report-log", _OWN_REPORT),
    "benchmark_json": ("--benchmark-json", _OWN_REPORT),
    "store_durations": ("--store-durations", "hitrun keeps the cases' times itself, for its --shard"),
}
# `hitrun pytest` turns these into options of the run, which one test of a spec cannot set.
_REFUSED_IN_SPECS = {
    "xmlpath": ("--junitxml", "give hitrun --junit instead. To cancel it in `addopts`, add --junitxml= to `run`"),
    "collectonly": ("--collect-only", "use `hitrun list --cases`"),
}


def measures_coverage(settings: Settings) -> bool:
    return bool(settings.get("cov_source")) and not settings.get("no_cov")


def refusal(settings: Settings, *, is_shard: bool, is_in_spec: bool = False) -> str:
    """Why hitrun cannot run pytest with these settings, if it cannot."""
    refused = [
        said for name, said in (_REFUSED | (_REFUSED_IN_SPECS if is_in_spec else {})).items() if settings.get(name)
    ]
    if settings.get("dist") == "each":
        refused.append(("--dist each", "to run every case on every GPU, write a spec with `each: device`"))
    if is_shard and measures_coverage(settings):
        refused.append(("--cov", "a shard or a Slurm job would have only a part of the total. Add --no-cov"))
    return "hitrun cannot honour pytest's {}: {}".format(*refused[0]) if refused else ""


def for_one_case(settings: Settings) -> tuple[str, ...]:
    """What a command to paste needs, so that it has the run's seed and leaves the run's reports alone."""
    words = ["--junitxml="] if settings.get("xmlpath") else []
    words += ["--no-cov"] if measures_coverage(settings) else []
    return (*words, f"--randomly-seed={settings['randomly_seed']}") if "randomly_seed" in settings else tuple(words)


def choice(settings: Settings) -> tuple[str, ...]:
    """The words that choose the cases. Two runs with the same words have the same tests."""
    # Until it has read `conftest.py`, pytest takes the values of that file's options for paths. They may be secrets.
    words = [each for each in settings["file_or_dir"] if settings["pyargs"] or os.path.exists(each.partition("::")[0])]
    for name, flag in {"keyword": "-k", "markexpr": "-m"}.items():
        words += [flag, settings[name]] if settings.get(name) else []
    for name in ("deselect", "ignore", "ignore_glob"):
        words += [f"--{name.replace('_', '-')}={each}" for each in settings.get(name) or ()]
    return ("pytest", *words)
