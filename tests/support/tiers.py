"""A pytest plugin that says which tests run.

By default it leaves out those marked `slow` or `tools`, and those that call `need` for more than a compiler.
With `--all`, with `-m`, or when a file or a test is named, it leaves out none.
"""

import pytest

_MARKS = {"slow", "tools"}
_COMPILERS = ("cc", "c++", "g++")
_LEFT_OUT = "in the tier `tools`"
_takes_all = True


def note_tool(name):
    if not _takes_all and name not in _COMPILERS:
        pytest.skip(_LEFT_OUT)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and those that need more tools")


def pytest_configure(config):
    global _takes_all
    names_a_file = any(word.partition("::")[0].endswith(".py") for word in config.args)
    _takes_all = bool(config.option.all or config.option.markexpr or names_a_file)


def pytest_collection_modifyitems(config, items):
    if _takes_all:
        return
    kept, left_out = [], []
    for item in items:
        is_marked = any(mark.name in _MARKS for mark in item.iter_markers())
        (left_out if is_marked else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    """A test that has started can only be stopped by a skip. It is counted with the others of its tier."""
    if report.skipped and _LEFT_OUT in str(report.longrepr):
        return "deselected", "", ""
    return None
