"""`diagnose --quick` with the vendors' own health readers, on made-up nodes."""

import os

from amd import sysfs
from amd.node import Node as AmdNode
from amd.runtimes import HIP_6_3
from harness import shell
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
    left_out = "Not checked: memory, copies, arithmetic and PCIe width (--quick), health::throttling"
    assert verdict(node) == (0, f"hitrun: NO FAULT FOUND in 4 devices. {left_out}")
    node.set_health(1, link_width=8)
    sysfs.write(node.pci_folder(2), {"ras/xgmi_wafl_err_count": "ue: 4\nce: 0"})
    errors = "ecc_uncorrected: expected 0, actual 4 (4 in xgmi_wafl)"
    assert verdict(node) == (1, f"hitrun: BAD: {node.cards[2].pci}: {errors}. {left_out}")


def test_a_job_that_comes_after_the_first_reading_leaves_a_slow_card_undecided(project):
    node = NvidiaNode(project)
    script = f"test {{{{ device }}}} = 0 && echo 100 || {{ echo {os.getpid()} > {node.root}/1/processes; echo 50; }}"
    project.spec(shell("t", script, each="device", expect={"metrics": {"s": {"pattern": r"(\d+)", "unit": "GB/s"}}}))
    result = node.hitrun("diagnose", "specs", "-k", "a::t|other processes")
    assert result.statuses["other processes[device=1]"] == "passed", result
    assert result.stdout.splitlines()[-1].startswith(f"hitrun: UNDECIDED: GPU {pci(1).lower()} is busy"), result


def test_a_card_that_nvml_has_lost_is_bad_and_a_missing_nvml_is_not(project):
    node = NvidiaNode(project)
    node.write(1, handle=IS_LOST)
    code, line = verdict(node, "-k", "health")
    assert (code, line.partition(". Not")[0]) == (1, f"hitrun: BAD: {pci(1).lower()}: NVML: GPU is lost")
    node.write(".", init=NO_DRIVER)
    code, line = verdict(node, "-k", "health")
    assert (code, line[:23], "gave no health reading" in line) == (1, "hitrun: UNDECIDED: GPU ", True)
