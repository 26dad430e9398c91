"""The probe of an earlier run, started before the specs are read. A real runtime takes longer to start than they do."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence

from hitrun.build import runtime
from hitrun.errors import MachineError
from hitrun.files import stamp
from hitrun.machine.backend import Backend
from hitrun.machine.environment import Environments
from hitrun.machine.probe import Probe, probe_timeout
from hitrun.model.options import Options
from hitrun.platforms import masks
from hitrun.process.supervisor import Supervisor
from hitrun.spec.models import Body


class EarlyProbe:
    def __init__(self, options: Options, supervisor: Supervisor) -> None:
        self._options = options
        self._supervisor = supervisor
        self._probe: Probe | None = None
        self._started_as: object = None

    def start(self, backend: Backend) -> None:
        """Only on hardware."""
        build_dir = self._options.build.folder(backend.label)
        path = os.path.join(build_dir, runtime.probe_target().outputs[0])
        if not (version := stamp(path)):
            return
        options = self._options.machine
        visibility = masks.to_inherit(backend.platform, os.environ)
        environment, _ = Environments(build_dir, "", options.inherit_env).make(Body(), (), visibility)
        self._started_as = ([path], version, environment)
        with contextlib.suppress(MachineError):
            self._probe = Probe.start(self._supervisor, [path], environment, probe_timeout(options.timeout))

    def take(self, command: Sequence[str], environment: Mapping[str, str]) -> Probe | None:
        """Once, and only if it is the very program that the build has confirmed since."""
        probe, self._probe = self._probe, None
        if probe and self._started_as != (list(command), stamp(command[0]), environment):
            self._supervisor.terminate(probe.process)
            self._supervisor.wait_for(probe.process)
            return None
        return probe
