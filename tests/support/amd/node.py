"""A made-up AMD node, and running hitrun or any program on it."""

import errno
import hashlib
import os
import sys
import tempfile
from pathlib import Path

from amd import kfd_tree, pci_tree, sysfs
from amd.cards import MODELS, Card, Device, Health
from amd.library import built_library
from amd.runtimes import HIP_6_3
from harness import need


def _unique_id(index):
    return int(hashlib.sha256(f"card {index}".encode()).hexdigest()[:16], 16)


class Node:
    """
    `links` is "xgmi", "pcie", "none", or the number of cards in each xGMI hive, with PCIe between the hives.
    `denied` lists the cards that a container would hide. `partitions` splits each MI300X into 2, 4 or 8 devices.
    """

    def __init__(
        self,
        project,
        runtime=HIP_6_3,
        model="mi210",
        count=4,
        *,
        links="xgmi",
        denied=(),
        partitions=1,
        has_uuids=True,
        may_open_kfd=True,
    ):
        self.project = project
        self.runtime = runtime
        self.root = Path(tempfile.mkdtemp(prefix="node-", dir=project.path))
        hive_size = {"xgmi": count, "pcie": 1, "none": 1}.get(links, links)
        self.cards = [
            Card(
                index,
                MODELS[model],
                unique_id=_unique_id(index) if has_uuids else 0,
                hive=1 + index // hive_size if hive_size * partitions > 1 else 0,
                partitions=partitions,
            )
            for index in range(count)
        ]
        parts = [(card, partition) for card in self.cards for partition in range(partitions)]
        self.devices = [Device(index, *part) for index, part in enumerate(parts)]

        kfd_tree.write(self.root, self.devices, has_pcie_peers=links != "none")
        pci_tree.write(self.root, self.devices)
        self._write_device_files(denied, may_open_kfd)
        (self.root / "driver.so").symlink_to(built_library(project.shared_builds))

    def _write_device_files(self, denied, may_open_kfd):
        """Each holds the errno that refuses it, or 0, and a render node then the name that libdrm gives."""
        files = {"kfd": 0 if may_open_kfd else errno.EACCES}
        for device in self.devices:
            refusal = errno.EPERM if device.card.index in denied else 0
            files[f"dri/renderD{device.render_minor}"] = f"{refusal} {device.card.model.name}"
        sysfs.write(self.root / "dev", files)
        (self.root / "dev/shm").mkdir()

    def pci_folder(self, card):
        return pci_tree.folder_of(self.root, self.cards[card])

    def set_health(self, card, **values):
        """The fields of `Health`. Those not given become healthy again."""
        pci_tree.write_health(self.root, self.cards[card], Health(**values))

    @property
    def env(self):
        """What to change in the project's environment, where None unsets. hitrun passes LD_PRELOAD on."""
        return {"LD_PRELOAD": str(self.root / "driver.so"), **self.runtime.environment(self.project)}

    @property
    def build_dir(self):
        """Shared by all nodes, so that the probe is built once."""
        return self.project.shared_builds / f"hip-{self.runtime}"

    @property
    def print_addresses(self):
        """A command that asks the runtime, without hitrun, which devices it shows."""
        return [
            sys.executable,
            "-I",
            "-S",
            str(Path(__file__).with_name("print_addresses.py")),
            str(self.runtime.library),
        ]

    def start(self, *words, env=None, **how):
        # The platform is named for a machine that has NVIDIA's driver too.
        options = ["--platform", "amd", "--build-dir", self.build_dir]
        return self.project.start(*words, *options, env=self.env | (env or {}), **how)

    def hitrun(self, *words, **how):
        return self.project.finish(self.start(*words, **how))

    def tool(self, *command, env=None, **how):
        changes = self.env | (env or {})
        unset = [word for name, value in changes.items() if value is None for word in ("-u", name)]
        kept = {name: value for name, value in changes.items() if value is not None}
        return self.project.tool("/usr/bin/env", *unset, *command, env=kept, **how)

    def rocm_smi(self, *words):
        program = Path(os.environ.get("ROCM_SMI_PREFIX", "/nonexistent")) / "bin/rocm-smi"
        need("rocm-smi", program.exists())
        return self.tool(sys.executable, program, *words)
