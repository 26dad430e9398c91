"""Asking the runtime about the devices. That is always a child's job: a runtime reads its masks once, and may hang."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from hitrun.errors import MachineError
from hitrun.kinds import Kind
from hitrun.platforms.inventory import Inventory
from hitrun.process.supervisor import Output, Process, Supervisor
from hitrun.words import describe_exit

MARK = "hitrun-probe: "
NO_GPUS_VARIABLE = "HITRUN_CTEST_NO_GPUS"  # Set for those of CTest's tests that run nothing on a device.
# The child must find the same packages as we did, whatever the test's environment leaves out.
HIP_PYTHON_COMMAND = (
    sys.executable,
    "-c",
    f"import sys; sys.path[:] = {sys.path!r}; from hitrun.machine.hip_python import main; main()",
)
CUDA_DRIVER_COMMAND = (sys.executable, "-IS", os.path.join(os.path.dirname(__file__), "cuda_driver.py"), MARK)


def probe_timeout(test_timeout: float | None) -> float:
    """For hitrun's own questions: a healthy runtime may take longer to start than a quick test is given."""
    return min(max(test_timeout or 60.0, 10.0), 60.0)


class ProbeCutShortError(MachineError):
    pass


class Probe(Struct, dict=True):
    """One run of the probe, which every case with the same environment may share."""

    process: Process
    output: Output
    timeout: float

    @classmethod
    def start(
        cls, supervisor: Supervisor, command: Sequence[str], environment: Mapping[str, str], timeout: float
    ) -> Probe:
        output = Output()
        try:
            return cls(supervisor.start(command, environment, output, timeout=timeout), output, timeout)
        except OSError as error:
            raise MachineError(f"the device probe {command[0]} could not start: {error.strerror}") from None

    def inventory(self) -> Inventory:
        """Raises MachineError if the probe gave none."""
        if not hasattr(self, "_inventory"):
            self._inventory = self._read()
        return self._inventory

    def _read(self) -> Inventory:
        if self.process.cut_short:
            raise ProbeCutShortError("the run ended before the device check did")
        if self.process.timed_out:
            raise MachineError(
                f"the GPU runtime did not answer a device query within {self.timeout:g} s: its driver may hang",
                Kind.RUNTIME_HUNG,
            )
        found = re.search(rf"^{MARK}(.*)$", self.output.stdout, re.MULTILINE)
        if self.process.returncode != 0 or not found:
            said = self.output.stderr.strip()[-2000:]
            raise MachineError(f"the device probe ended with {describe_exit(self.process.returncode)}: {said}")
        return msgspec.json.decode(found[1], type=Inventory)


def ctest_devices(count: int) -> list[int] | None:
    """The devices that CTest's resource groups give this test, as ordinals among those visible; None without any."""
    groups = sorted(
        (int(found[1]), os.environ[name])
        for name in os.environ
        if name.startswith("CTEST_") and (found := re.fullmatch(r"CTEST_RESOURCE_GROUP_(\d+)_GPUS", name))
    )
    ordinals = []
    for name in (name for _, value in groups for name in re.findall(r"id:([^,;]*)", value)):
        number = re.fullmatch(r"[a-z_]*(\d{1,9})", name)
        if not number or int(number[1]) >= count:
            raise MachineError(
                f"CTest gave this test the GPU '{name}'; ids in the resource file must be ordinals below {count}, "
                "the number of visible devices"
            )
        ordinals.append(int(number[1]))
    # CTest sets the count for every test, if it has a resource file.
    if not ordinals and "CTEST_RESOURCE_GROUP_COUNT" in os.environ and NO_GPUS_VARIABLE not in os.environ:
        raise MachineError(
            "CTest has a resource file, and gave this test no GPU from it. The file must list `gpus`. "
            "For hitrun_discover_tests, name it in the cache variable CTEST_RESOURCE_SPEC_FILE too; "
            "for add_test, set RESOURCE_GROUPS"
        )
    return list(dict.fromkeys(ordinals)) or None
