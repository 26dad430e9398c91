"""`diagnose --quick` with the vendors' own health readers, on made-up nodes."""

from amd import sysfs
from amd.node import Node as AmdNode
from amd.runtimes import HIP_6_3
from nvidia.node import Node as NvidiaNode
from nvidia.node import pci

NO_DRIVER, IS_LOST = "error 9", "error 15"


def verdict(node, *words):
    result = node.hitrun("diagnose", "--quick", *words)
    return result.code, result.stdout.splitlines()[-1]


def test_on_amds_runtime_and_sysfs(project):
    node = AmdNode(project, HIP_6_3, "mi300x", count=4)
    for card in range(4):
        sysfs.write(node.pci_folder(card), {"class": "0x120000"})
    left_out = "Not checked: memory, copies and arithmetic (--quick), health::throttling"
    assert verdict(node) == (0, f"hitrun: NO FAULT FOUND in 4 devices. {left_out}")
    node.set_health(1, link_width=8)
    narrow = "pcie_width: expected pcie_max_width (16), actual 8"
    assert verdict(node) == (1, f"hitrun: BAD: {node.cards[1].pci}: {narrow}. {left_out}")


def test_a_card_that_nvml_has_lost_is_bad_and_a_missing_nvml_is_not(project):
    node = NvidiaNode(project)
    node.write(1, handle=IS_LOST)
    code, line = verdict(node, "-k", "health")
    assert (code, line.partition(". Not")[0]) == (1, f"hitrun: BAD: {pci(1).lower()}: NVML: GPU is lost")
    node.write(".", init=NO_DRIVER)
    code, line = verdict(node, "-k", "health")
    assert (code, line[:23], "gave no health reading" in line) == (1, "hitrun: UNDECIDED: GPU ", True)
