"""`--sanitize`: running a program under NVIDIA's compute-sanitizer, and learning whether it came out clean."""

from __future__ import annotations

import glob
import os
import sys
from functools import partial

from msgspec import structs

from hitrun.build.toolchain import Toolchain
from hitrun.errors import MachineError, UsageError
from hitrun.files import find_program, read_bytes
from hitrun.frameworks.base import Launch, Layer, NewFolder
from hitrun.judge.seen import Seen
from hitrun.launch import sanitizer_reports
from hitrun.launch.shims import sanitizer_shim
from hitrun.launch.shims.sanitizer_shim import BEGAN, CLEAN, LOG, XML
from hitrun.plan.cases import Case

_MOST_FINDINGS = 10
_MOST_OF_A_LOG = 16 << 10
_OPTIONS = {
    "--error-exitcode": "86",
    "--target-processes": "all",
    "--require-cuda-init": "no",
    "--launch-timeout": "0",  # Or it gives up on a program whose first CUDA call comes late.
    "--report-api-errors": "no",  # A call that returns an error is no fault of memory, and many tests expect one.
    "--strip-paths": "no",
    "--demangle": "simple",
}
# Without a gap, a write just past one allocation may land in the next, and look valid.
_MEMCHECK_OPTIONS = {"--padding": "32"}


class Sanitizer(Layer):
    def __init__(self, tool: str, toolchain: Toolchain) -> None:
        name = toolchain.platform.sanitizer
        if not name:
            raise UsageError(f"--sanitize: there is no such tool for {toolchain.platform.name}; it needs an NVIDIA GPU")
        if toolchain.simulated:
            raise UsageError(f"--sanitize: {name} cannot see into a simulated GPU, and would check nothing")
        roots = [*filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME"))), "/usr/local/cuda"]
        search_path = os.pathsep.join([os.environ.get("PATH", ""), *(f"{root}/bin" for root in roots)])
        if not (program := find_program(name, search_path)):
            raise MachineError(f"--sanitize: {name} is not on PATH. It comes with the CUDA toolkit")
        options = {"--tool": tool, **_OPTIONS, **(_MEMCHECK_OPTIONS if tool == "memcheck" else {})}
        self._tool = tool
        self._words = [program, *(word for option in options.items() for word in option)]

    def needs_own_process(self, case: Case) -> bool:
        return True

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        if launch.case.test.is_fixture_step:
            return launch
        folder = new_folder()
        return structs.replace(
            launch,
            command=sanitizer_shim.command(sys.executable, folder, self._words, launch.command),
            readers=(*launch.readers, partial(self._add_findings, folder)),
            awaits_output=False,  # The sanitizer keeps it open for as long as anything that the test has left lives.
        )

    def _add_findings(self, folder: str, seen: Seen) -> Seen:
        checks = [_Check(path.removesuffix(BEGAN)) for path in glob.glob(f"{glob.escape(folder)}/*{BEGAN}")]
        unclean = [check for check in checks if not check.is_clean]
        stderr = seen.stderr + "".join(check.log[:_MOST_OF_A_LOG] for check in unclean)
        if findings := list(dict.fromkeys(each for check in checks for each in check.findings)):
            more = [f"and {len(findings) - _MOST_FINDINGS} more"] if len(findings) > _MOST_FINDINGS else []
            said = "\n".join([*(f"{self._tool}: {each}" for each in findings[:_MOST_FINDINGS]), *more])
            return structs.replace(seen, sanitizer_report=said, stderr=stderr)
        # What was stopped has its verdict from that, and its sanitizer was stopped with it.
        stopped = sum(rank.was_stopped or rank.returncode is None for rank in seen.ranks)
        is_checked = seen.timed_out or (checks and len(unclean) <= stopped)
        doubt = "" if is_checked else "compute-sanitizer did not check it to its end"
        return structs.replace(seen, doubt=seen.doubt or doubt, stderr=stderr)


class _Check:
    """What one start of the sanitizer left. A case has one, or one for each rank."""

    def __init__(self, stem: str) -> None:
        self.log = (_content(stem + LOG) or b"").decode(errors="replace")
        xml = _content(stem + XML)  # There is none if the program made no CUDA call.
        records = [] if xml is None else sanitizer_reports.in_xml(xml)
        self.findings = records or sanitizer_reports.in_log(self.log)
        self.is_clean = not self.findings and records is not None and os.path.exists(stem + CLEAN)


def _content(path: str) -> bytes | None:
    try:
        return read_bytes(path)
    except OSError:
        return None
