"""The shipped specs on AMD's real runtimes. docs/amd-runtime.md has the same counts."""

from collections import Counter

import pytest

from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3, HIP_6_3_COMPILED
from harness import ROOT, SPECS, need

TOPOLOGIES = {
    "1 card": {"model": "mi300x", "count": 1},
    "4 on xGMI": {"model": "mi300x", "count": 4},
    "4 on PCIe": {"model": "mi210", "count": 4, "links": "pcie"},
    "4 with no links": {"model": "mi210", "count": 4, "links": "none"},
    "8 on xGMI": {"model": "mi300x", "count": 8},
    "4 with one denied": {"model": "mi300x", "count": 4, "denied": [1]},
    "2 in 4 partitions": {"model": "mi300x", "count": 2, "partitions": 2},
}
RUNTIMES = (HIP_5_2, HIP_6_3, HIP_6_3_COMPILED)
# Passed and skipped, on each of RUNTIMES.
COUNTS = {
    "1 card": [(85, 28), (69, 14), (88, 25)],
    "4 on xGMI": [(289, 35), (271, 17), (307, 17)],
    "4 on PCIe": [(289, 35), (259, 29), (295, 29)],
    "4 with no links": [(289, 35), (259, 29), (295, 29)],
    "8 on xGMI": [(569, 99), (591, 33), (635, 33)],
    "4 with one denied": [(224, 24), (201, 13), (235, 13)],
    "2 in 4 partitions": [(256, 68), (271, 17), (307, 17)],
}


def node_for(project, runtime, **topology):
    """HIP 5.2 knows no MI300X. No real MI210 has partitions, but these show a runtime that cannot tell them apart."""
    return Node(project, runtime, **topology | ({"model": "mi210"} if runtime is HIP_5_2 else {}))


def run_shipped(node, *words, **how):
    """Without what the node cannot do: nothing copies or launches, and hip-python is for a node with no compiler."""
    if node.runtime is HIP_6_3:
        return node.hitrun(SPECS, "--skip-tag", "compiled", *words, **how)
    need("mpirun")
    return node.hitrun(SPECS, "--skip-tag", "kernel", "--skip-tag", "performance", *words, **how)


def assert_counts(result, runtime, topology):
    passed, skipped = COUNTS[topology][RUNTIMES.index(runtime)]
    assert (result.code, Counter(result.statuses.values())) == (0, {"passed": passed, "skipped": skipped}), result
    assert f"HIP {runtime.version}." in result.stdout
    assert "SIMULATED" not in result.stdout


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("runtime", RUNTIMES, ids=str)
def test_passes_on_every_healthy_node(project, runtime, topology):
    assert_counts(run_shipped(node_for(project, runtime, **TOPOLOGIES[topology])), runtime, topology)


@pytest.mark.parametrize("runtime", RUNTIMES, ids=str)
def test_passes_on_part_of_a_node(project, runtime):
    node = node_for(project, runtime, model="mi300x", count=8)
    result = run_shipped(node, env={"ROCR_VISIBLE_DEVICES": "7,2,5,3", "HIP_VISIBLE_DEVICES": "3,0,1"})
    assert result.code == 0, result
    assert result.cases["ROCr's mask chooses a device[device=0]"]["environment"] == {"ROCR_VISIBLE_DEVICES": "3"}
    # Three devices, as with a denied card. Of the odd masks, none is ROCr's, so none has to be skipped.
    assert_counts(result, runtime, "4 with one denied")


def test_the_docs_give_these_counts():
    rows = [line.split(" | ") for line in (ROOT / "docs/amd-runtime.md").read_text().splitlines()]
    written = {row[0].removeprefix("| "): row[2:5] for row in rows if len(row) == 7}
    for topology, counts in COUNTS.items():
        assert written[topology] == [f"{passed} / {skipped}" for passed, skipped in counts]


def test_says_why_it_skips_on_hip_5_2(project):
    result = run_shipped(Node(project, HIP_5_2, count=2), "--tag", "p2p")
    gated = [name for name, case in result.cases.items() if "needs runtime >=5.3" in case.get("message", "")]
    assert result.code == 0, result
    assert gated == [
        "native atomics are a yes or a no on AMD[src=0,dst=1]",
        "the call under a mask[a bad entry first]",
        "the call under a mask that needs a third device",
        "a program that sets its own mask[a bad entry first]",
        "a program whose own mask needs a third device",
    ]


def test_an_mi300x_board_without_its_links_turns_it_red(project):
    result = run_shipped(Node(project, HIP_6_3, "mi300x", count=2, links="none"), "--tag", "p2p")
    failed = [name for name, status in result.statuses.items() if status == "failed"]
    name = "every link of a fully connected board is alive"
    assert (result.code, failed) == (1, [f"{name}[src=0,dst=1]", f"{name}[src=1,dst=0]"])


@pytest.mark.parametrize("topology", ["1 card", "4 with no links", "4 with one denied", "2 in 4 partitions"])
@pytest.mark.parametrize("runtime", [HIP_5_2, HIP_6_3], ids=str)
def test_a_quick_diagnosis_finds_no_fault(project, runtime, topology):
    result = node_for(project, runtime, **TOPOLOGIES[topology]).hitrun("diagnose", "--quick")
    assert (result.code, result.statuses["masks"]) == (0, "passed"), result
    assert "NO FAULT FOUND" in result.stdout.splitlines()[-1]
