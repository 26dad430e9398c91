"""Health on a real NVIDIA GPU. These only read its state, and make one plain allocation."""

import json
import subprocess
import sys

import pytest

from harness import HAS_NVIDIA, need

pytestmark = pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")

FIELDS = {
    "ecc_uncorrected": "ecc.errors.uncorrected.volatile.total",
    "ecc_corrected": "ecc.errors.corrected.volatile.total",
    "pcie_width": "pcie.link.width.current",
    "pcie_max_width": "pcie.link.width.max",
    "temperature": "temperature.gpu",
    "memory_used": "memory.used",
}
SLOWDOWNS = ("hw_slowdown", "sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
HOLDER = """
#include <cstdio>
int main() {
  void* memory;
  if (cudaMalloc(&memory, 256 << 20) != cudaSuccess) return 1;
  std::puts("holding");
  std::fflush(stdout);
  std::getchar();
}
"""


def first_device(project):
    result = project.hitrun("devices", "--health", "--json", "--platform", "nvidia", "--build-dir", "build")
    assert result.code == 0, result
    return json.loads(result.stdout)["devices"][0]


def nvidia_smi(project, device, *fields):
    query = [f"--id={device['pci']}", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return project.tool("nvidia-smi", *query, check=True).stdout.strip().split(", ")


def test_the_readings_agree_with_nvidia_smi(project):
    need("nvidia-smi")
    device = first_device(project)
    before = nvidia_smi(project, device, *FIELDS.values())
    health = first_device(project)["health"]
    after = nvidia_smi(project, device, *FIELDS.values())
    for name, *said in zip(FIELDS, before, after, strict=True):
        if not said[0].isdigit():
            assert health[name] is None, name
            continue
        ours = health[name] / 2**20 if name == "memory_used" else health[name]
        slack = {"temperature": 5, "memory_used": 64}.get(name, 0)
        assert min(map(int, said)) - slack <= ours <= max(map(int, said)) + slack, name
    reasons = nvidia_smi(project, device, *(f"clocks_throttle_reasons.{name}" for name in SLOWDOWNS))
    assert health["throttled"] == ("Active" in reasons)


NEWER_TEMPERATURE = """
import sys, pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByPciBusId(sys.argv[1])
print(pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU))
"""


def test_the_newer_call_gives_the_temperature(project):
    """hitrun falls back to the older call, which would hide a fault in its use of the newer."""
    device = first_device(project)
    said = project.tool(sys.executable, "-c", NEWER_TEMPERATURE, device["pci"])
    if "FunctionNotFound" in said.stderr:
        pytest.skip("the driver has only the older call")
    assert said.returncode == 0, said.stderr
    assert abs(int(said.stdout) - device["health"]["temperature"]) <= 5


def test_a_second_process_on_the_card_is_reported(project):
    need("nvcc")
    project.tool("nvcc", project.write("holder.cu", HOLDER), "-o", "holder", check=True)
    before = first_device(project)["health"]
    project.spec({"name": "alone", "each": "device", "expect": {"health": {"other_processes": 0}}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([project.path / "holder"], env=project.env, text=True, **pipes) as holder:
        assert holder.stdout.readline() == "holding\n"
        during = first_device(project)["health"]
        result = project.hitrun("specs", "--platform", "nvidia")
    assert during["other_processes"] == before["other_processes"] + 1
    assert during["memory_used"] >= before["memory_used"] + (256 << 20)
    assert result.statuses["alone[device=0]"] == "failed"
