"""`--sanitize`: running a program under NVIDIA's compute-sanitizer, and reading what it found."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from xml.etree import ElementTree

from msgspec import structs

from hitrun.build.toolchain import Toolchain
from hitrun.errors import MachineError, UsageError
from hitrun.execute import sanitizer_shim
from hitrun.execute.runner import Launch
from hitrun.files import find_program, read_text, shown
from hitrun.judge.attempt import ProgramRun

_MOST_FINDINGS = 10


class Sanitizer:
    def __init__(self, tool: str, toolchain: Toolchain) -> None:
        name = toolchain.platform.sanitizer
        if not name:
            raise UsageError(f"--sanitize: there is no such tool for {toolchain.platform.name}; it is NVIDIA's alone")
        roots = [*filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME"))), "/usr/local/cuda"]
        search_path = os.pathsep.join([os.environ.get("PATH", ""), *(f"{root}/bin" for root in roots)])
        if not (program := find_program(name, search_path)):
            raise MachineError(f"--sanitize: {name} is not on PATH. It comes with the CUDA toolkit")
        self._tool = tool
        self._words = [program, "--tool", tool]

    def prepare(self, launch: Launch, folder: str) -> None:
        launch.command = sanitizer_shim.command(sys.executable, folder, self._words, launch.command)
        launch.findings.append(partial(self._add_findings, folder))

    def _add_findings(self, folder: str, seen: ProgramRun) -> ProgramRun:
        """The folder has files for each process that the shim started: one, or one for each rank."""
        stems = [path.removesuffix(".began") for path in glob.glob(f"{glob.escape(folder)}/*.began")]
        findings = list(dict.fromkeys(each for stem in stems for each in _findings(f"{stem}.xml")))
        if findings:
            more = [f"and {len(findings) - _MOST_FINDINGS} more"] if len(findings) > _MOST_FINDINGS else []
            said = "\n".join([*(f"{self._tool}: {each}" for each in findings[:_MOST_FINDINGS]), *more])
            return structs.replace(seen, findings=said, stderr=seen.stderr + "".join(map(_log, stems)))
        unsure = [stem for stem in stems if not os.path.exists(f"{stem}.clean")]
        if (unsure or not stems) and not seen.timed_out and not any(rank.was_stopped for rank in seen.ranks):
            doubt = seen.doubt or "compute-sanitizer did not check it to its end"
            return structs.replace(seen, doubt=doubt, stderr=seen.stderr + "".join(map(_log, unsure)))
        return seen


def _log(stem: str) -> str:
    with suppress(OSError):
        return read_text(f"{stem}.log")[: 16 << 10]
    return ""


def _findings(path: str) -> Iterator[str]:
    """A file that was cut off still gives the records before the cut."""
    with suppress(OSError, ElementTree.ParseError):
        for _, element in ElementTree.iterparse(path):
            if element.tag == "record":
                yield _describe(element)
                element.clear()


def _describe(record: ElementTree.Element) -> str:
    """The kernel is the outermost function on the device, and the place is the innermost outside CUDA's headers."""
    for stack in record.findall("hostStack"):
        record.remove(stack)
    text = record.findtext("what/text") or record.findtext("kind") or "a finding"
    if kind := record.findtext("what/type"):
        text += f" ({kind})"
    frames = [each for each in record.iter() if each.find("func") is not None]
    if frames:
        text += f" in kernel {frames[-1].findtext('func')}"
    places = [(each.findtext("path", ""), each.findtext("line")) for each in frames if each.findtext("line")]
    if places:
        path, line = next((place for place in places if "/targets/" not in place[0]), places[0])
        text += f" at {shown(path)}:{line}"
    return text
