"""`hitrun diagnose` on a real NVIDIA card. These only read its state, and use plain allocations."""

import json
import subprocess

import pytest

from harness import HAS_NVIDIA

pytestmark = [pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU"), pytest.mark.xdist_group("gpu")]

HOLDER = """
#include <cstdio>
int main() {
  void* memory;
  if (cudaMalloc(&memory, size_t{2} << 30) != cudaSuccess) return 1;
  std::puts("holding");
  std::fflush(stdout);
  std::getchar();
}
"""


@pytest.fixture
def card(project):
    """The first device, which alone is visible from here on."""
    first = json.loads(project.hitrun("devices", "--json").stdout)["devices"][0]
    project.env["CUDA_VISIBLE_DEVICES"] = first["uuid"]
    return first


def diagnose(project, *words, **how):
    result = project.hitrun("diagnose", "--build-dir", project.shared_builds / "diagnose", *words, **how)
    result.verdict = result.stdout.splitlines()[-1]
    return result


def test_it_is_green_with_its_figures(project, card):
    # Other tests of this suite may be using the card.
    result = diagnose(project, "--burn", "3", "--skip-tag", "idle")
    assert (result.code, result.verdict[:35]) == (0, "hitrun: NO FAULT FOUND in 1 device."), result
    figures = {name: each["value"] for case in result.cases.values() for name, each in case.get("metrics", {}).items()}
    assert figures["checked"] > card["properties"]["totalGlobalMem"] / 2**30 * 0.4
    assert min(figures[name] for name in ("to_device", "to_host", "memory_speed", "arithmetic_speed")) > 0.5


def test_its_readings_agree_with_nvidia_smi(project, card):
    fields = {
        "ecc_uncorrected": ("ecc.errors.uncorrected.volatile.total", 0),
        "ecc_corrected": ("ecc.errors.corrected.volatile.total", 0),
        "pcie_width": ("pcie.link.width.current", 0),
        "pcie_max_width": ("pcie.link.width.max", 0),
        "temperature": ("temperature.gpu", 10),
    }

    def ask():
        query = "--query-gpu=" + ",".join(field for field, _ in fields.values())
        said = project.tool("nvidia-smi", "-i", card["uuid"], query, "--format=csv,noheader,nounits", check=True).stdout
        return {name: int(cell) for name, cell in zip(fields, said.split(","), strict=True) if cell.strip().isdigit()}

    before = ask()
    health = json.loads(project.hitrun("devices", "--health", "--json").stdout)["devices"][0]["health"]
    after = ask()
    assert "temperature" in before
    for name in before:
        low, high = sorted((before[name], after[name]))
        assert low - fields[name][1] <= health[name] <= high + fields[name][1], name


def test_a_second_process_on_the_card_is_reported(project, card):
    project.tool("nvcc", project.write("holder.cu", HOLDER), "-o", "holder", check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([project.path / "holder"], env=project.env, text=True, **pipes) as holder:
        assert holder.stdout.readline() == "holding\n"
        result = diagnose(project, "--quick")
    assert result.statuses["other processes[device=0]"] == result.statuses["memory in use[device=0]"] == "failed", (
        result
    )
    assert result.verdict.startswith(f"hitrun: UNDECIDED: GPU {card['pci'].lower()} is busy: "), result


def test_the_link_is_read_under_load(project, card):
    result = diagnose(project, "--tag", "pcie-width")
    assert (result.code, result.statuses) == (0, {"PCIe width[device=0]": "passed"}), result


@pytest.mark.parametrize(
    ("spoiled", "test", "words"),
    [
        ("memory", "memory::patterns", "memory has 1 wrong of"),
        ("first-product", "arithmetic::under load", "product 1 is wrong"),
        ("arithmetic", "arithmetic::under load", "product 2 has 1 wrong of"),
    ],
)
def test_a_spoiled_value_is_caught(project, card, spoiled, test, words):
    result = diagnose(project, "--only", test, env={"HITRUN_SPOIL": spoiled})
    assert result.code == 1
    assert result.verdict.startswith(f"hitrun: BAD: {card['pci'].lower()}: {words}"), result
