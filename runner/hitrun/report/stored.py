"""Reading what a run left in its output folder."""

from __future__ import annotations

import os

import msgspec

from hitrun.errors import UsageError
from hitrun.files import read_text, shown
from hitrun.report.journal import JournalReader
from hitrun.results.model import FORMAT_VERSION, Report

RESULTS = "results.json"
KILLED = "the run was killed"


class _Versioned(msgspec.Struct):
    version: int


def read_results(path: str) -> Report:
    try:
        content = read_text(path)
        if (version := msgspec.json.decode(content, type=_Versioned).version) != FORMAT_VERSION:
            raise UsageError(f"{shown(path)} has format version {version}, which needs a newer hitrun")
        return msgspec.json.decode(content, type=Report)
    except OSError as error:
        raise UsageError(f"cannot read {shown(path)}: {error.strerror}") from None
    except msgspec.MsgspecError as error:
        raise UsageError(f"{shown(path)} is not hitrun's {RESULTS}: {error}") from None


def read_folder(folder: str) -> Report | None:
    """The run's report; or, if it never wrote one, what its journal holds; or None if it never began."""
    if os.path.exists(path := os.path.join(folder, RESULTS)):
        return read_results(path)
    journal = JournalReader(folder)
    try:
        journal.read_on()
    except msgspec.MsgspecError as error:
        journal.run = journal.run and msgspec.structs.replace(journal.run, ending=f"its journal is damaged: {error}")
    if not journal.run:
        return None
    run = journal.run
    run.ending = run.ending or KILLED
    run.duration = max([0.0, *(case.started + case.duration - run.started for case in journal.cases.values())])
    return journal.report(run)
