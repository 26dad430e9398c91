"""A made-up NVIDIA node, and running hitrun on it."""

import json
import os
from pathlib import Path

from compiling import build_helper
from harness import need

_SOURCES = Path(__file__).parent
HOST_NAMESPACE, CONTAINER_NAMESPACE = "pid:[4026531836]", "pid:[4026532999]"
_IDLE = 0x1
_HEALTHY = {
    **dict.fromkeys(["handle", "uncorrected", "corrected", "remap_pending", "remap_failed", "replays", "used"], 0),
    "width": 16,
    "max_width": 16,
    "celsius": 35,
    "reasons": _IDLE,
    "processes": "",
}


def _built_library(builds):
    library = builds / "nvml" / "libnvidia-ml.so.1"
    if not library.exists():
        need("cc")
        build_helper("cc", [_SOURCES / "nvml.c"], library, ["-fPIC"], ["-shared"])
    return library


def uuid(card):
    return f"GPU-0000000{card}-aaaa-bbbb-cccc-dddddddddddd"


def pci(card):
    """With a capital, as CUDA has it."""
    return f"0000:{card + 1}B:00.0"


class Node:
    """`shown` are the cards that the runtime lists, in its order. `root` holds its /sys, /proc and /dev too."""

    def __init__(self, project, count=2, shown=None):
        need("nvcc")
        self.project = project
        self.root = project.path / "node"
        self.env = {
            "NV_STAND_IN": str(self.root),
            "HITRUN_SYSTEM_ROOT": str(self.root),
            "LD_LIBRARY_PATH": str(_built_library(project.shared_builds).parent),
            "CXX": f"c++ -include {_SOURCES / 'probe.h'}",
        }
        self.write(".", init=0, count=count)
        self.link("proc/self/ns/pid", HOST_NAMESPACE)
        for card in range(count):
            self.write(card, uuid=uuid(card), pci=pci(card), **_HEALTHY)
            self._plug_in(card)
        self.show([(uuid(card), pci(card)) for card in (range(count) if shown is None else shown)])

    def _plug_in(self, card):
        self.write(self.on_bus(card), vendor="0x10de\n", device="0x2330\n", config=b"\xde\x10", **{"class": "0x030200"})
        self.link(f"{self.on_bus(card)}/driver", "../../drivers/nvidia")
        self.write(f"proc/driver/nvidia/gpus/{pci(card).lower()}", information=f"Device Minor: \t {card}\n")
        self.write("dev", **{f"nvidia{card}": ""})

    def on_bus(self, card):
        return f"sys/bus/pci/devices/{pci(card).lower()}"

    def show(self, addresses):
        properties = {"name": "NVIDIA H100", "major": 9, "minor": 0}
        devices = [{"uuid": uuid, "pci": pci, "properties": properties, "attributes": {}} for uuid, pci in addresses]
        for mask, shown in [("all", devices), *((ordinal, [device]) for ordinal, device in enumerate(devices))]:
            inventory = {"platform": "nvidia", "runtime_number": 12080, "driver_number": 13000, "devices": shown}
            self.write(".", **{f"shown-{mask}": f"hitrun-probe: {json.dumps(inventory)}\n"})

    def write(self, folder, **files):
        """None removes a file."""
        for name, content in files.items():
            path = self.root / str(folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if content is not None:
                path.write_bytes(content if isinstance(content, bytes) else str(content).encode())

    def link(self, name, target):
        self.write(".", **{name: None})
        os.symlink(target, self.root / name)

    def start(self, *words, env=None, **how):
        options = ["--platform", "nvidia", "--build-dir", self.project.shared_builds / "nvidia-stand-in"]
        return self.project.start(*words, *options, env=self.env | (env or {}), **how)

    def hitrun(self, *words, **how):
        return self.project.finish(self.start(*words, **how))

    def devices(self, **how):
        result = self.hitrun("devices", "--health", "--json", **how)
        document = json.loads(result.stdout)
        assert result.code == (3 if document.get("lost_devices") else 0), result
        return document
