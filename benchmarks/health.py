"""What a passing run pays for the watcher of the devices' health."""

import json
import os
from pathlib import Path

from measuring import HITRUN, compare, run, show, write, write_spec

STAND_INS = Path(__file__).resolve().parent.parent / "tests" / "support" / "nvidia"
UUID, PCI = "GPU-00000000-aaaa-bbbb-cccc-dddddddddddd", "0000:1B:00.0"


def made_up_node(folder):
    """The variables for one card, under the tests' stand-ins for NVML and for the probe."""
    run(["cc", "-shared", "-fPIC", STAND_INS / "nvml.c", "-o", "libnvidia-ml.so.1"], folder)
    device = {"uuid": UUID, "pci": PCI, "properties": {"major": 9, "minor": 0}, "attributes": {}}
    shown = "hitrun-probe: " + json.dumps({"platform": "nvidia", "devices": [device]})
    files = {"init": "0", "count": "1", "shown-all": shown, "0/uuid": UUID, "0/pci": PCI, "0/handle": "0"}
    for name, text in files.items():
        write(folder / "node" / name, text)
    return [f"NV_STAND_IN={folder}/node", f"LD_LIBRARY_PATH={folder}", f"CXX=g++ -include {STAND_INS}/probe.h"]


def watcher(folder):
    """A test that starts a GPU's runtime takes some 0.3 s. The made-up probe takes none, so its runs are too short."""
    is_real = os.path.exists("/dev/nvidiactl")
    variables = [] if is_real else made_up_node(folder)
    for name, test in (("no time", ["true"]), ("0.3 s", ["sleep", "0.3"])):
        write_spec(folder / "a.yaml", [{"name": "t", "run": test}])
        command = [*variables, *HITRUN, "a.yaml", "--platform", "nvidia"]
        costs = compare(folder, 40, watched=["env", *command], unwatched=["env", "HITRUN_NO_WATCH=1", *command])
        what = f"one test of {name} on a {'real' if is_real else 'made-up'} GPU / with no watcher"
        show(what, costs["watched"].seconds, costs["unwatched"].seconds, 1.02)
