"""The stand-in for AMD's kernel driver stays inside the test's processes and folder."""

import pytest

from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3

OPEN_FILES = "print(open('/proc/self/maps').read(), *(os.path.realpath(f) for f in glob.glob('/proc/self/fd/*')))"


@pytest.mark.parametrize("runtime", [HIP_5_2, HIP_6_3], ids=str)
def test_the_real_runtime_holds_no_device_and_no_shared_memory(project, runtime):
    node = Node(project, runtime, count=2)
    python, *_, script, library = node.print_addresses
    program = f"import glob, os, runpy; runpy.run_path({script!r}); {OPEN_FILES}"
    said = node.tool(python, "-c", program, library, check=True).stdout
    assert said.splitlines()[:2] == [card.pci for card in node.cards]
    assert str(runtime.library.resolve()) in said
    assert "libhsa-runtime64" in said
    assert [word for word in said.split() if word.startswith(("/dev/kfd", "/dev/dri", "/dev/shm"))] == []


def test_the_shared_memory_of_hip_5_2_goes_into_the_tree(project):
    node = Node(project, HIP_5_2, count=1)
    node.tool(*node.print_addresses, check=True)
    assert [path.name for path in (node.root / "dev/shm").iterdir()] == ["hsakmt_shared_mem"]


def test_rocm_smi_reads_the_health_that_a_test_sets(project):
    node = Node(project, count=2)
    node.set_health(1, celsius=77, replays=4)
    lines = [" ".join(line.split()) for line in node.rocm_smi("--showtemp", "--showreplaycount").stdout.splitlines()]
    assert [line for line in lines if line.startswith("GPU")] == [
        "GPU[0] : Temperature (Sensor junction) (C): 40.0",
        "GPU[1] : Temperature (Sensor junction) (C): 77.0",
        "GPU[0] : PCIe Replay Count: 0",
        "GPU[1] : PCIe Replay Count: 4",
    ]
