"""A machine file's health readings, and its broken and corrupting devices."""

import json

import pytest

from harness import DATA
from hitrun.machine.machine_files import MODELS, load_machine
from hitrun.spec.matchers import HEALTH_NAMES

# Prints what becomes of data on each way that leads through device 0, with device 1 as its peer.
COPIES = r"""
#include <hitrun.h>
#include <cstring>

int flipped(const unsigned char* data, size_t size, unsigned char byte) {
  int bits = 0;
  for (size_t at = 0; at < size; ++at) bits += __builtin_popcount(data[at] ^ byte);
  return bits;
}

int main(int, char** argv) {
  const size_t size = std::atoi(argv[1]);
  const unsigned char byte = std::atoi(argv[2]);
  unsigned char host[4096], *own, *second, *peer;
  CHECK(hipSetDevice(1));
  CHECK(hipMalloc(&peer, size));
  CHECK(hipSetDevice(0));
  CHECK(hipMalloc(&own, size));
  CHECK(hipMalloc(&second, size));
  // Simulated device memory is host memory, so it can be read without another copy.
  const auto show = [&](const char* way, const unsigned char* result) {
    std::printf("%s=%d ", way, flipped(result, size, byte));
    for (unsigned char* each : {host, own, second, peer}) std::memset(each, byte, size);
  };
  std::memset(host, byte, size);
  CHECK(hipMemcpy(own, host, size, hipMemcpyHostToDevice));
  show("to", own);
  CHECK(hipMemcpy(host, own, size, hipMemcpyDeviceToHost));
  show("from", host);
  CHECK(hipMemcpy(second, own, size, hipMemcpyDeviceToDevice));
  show("within", second);
  CHECK(hipMemcpyPeer(peer, 1, own, 0, size));
  show("to-peer", peer);
  CHECK(hipMemcpyPeer(own, 0, peer, 1, size));
  show("from-peer", own);
  CHECK(hipMemcpy(peer, host, size, hipMemcpyHostToDevice));
  show("elsewhere", peer);
  int unharmed = 0;
  for (int trip = 0; trip < 100; ++trip) {
    CHECK(hipMemcpy(own, host, size, hipMemcpyDefault));
    CHECK(hipMemcpy(host, own, size, hipMemcpyDefault));
    unharmed += !flipped(host, size, byte);
  }
  std::printf("unharmed-trips=%d", unharmed);
}
"""
ERRORS = r"""
#include <hitrun.h>

int main() {
  char from[8] = {}, to[8];
  void* memory;
  std::printf("%d ", hipMalloc(&memory, 8));
  std::printf("%d ", hipMemcpy(to, from, 8, hipMemcpyDefault));
  std::printf("%d ", hipMemcpyPeer(to, 1, from, 0, 8));
  std::printf("%d", hipMemcpyPeer(to, 1, from, 1, 8));
}
"""


def run_program(project, model, faults, source, tests):
    project.write("specs/program.cpp", source)
    project.spec(*tests, build={"program": {"sources": ["program.cpp"], "host_only": True}})
    result = project.run(sim=project.write(f"{model}.yaml", f"model: {model}\ncount: 4\nfaults: {faults}"))
    assert result.code == 0, result
    return list(result.statuses.values())


@pytest.mark.parametrize("model", ["mi300x", "h200"])
def test_a_corrupting_device_flips_one_bit_in_each_copy_and_no_round_trip_mends_it(project, model):
    sick = "to=1 from=1 within=1 to-peer=1 from-peer=1 elsewhere=0 unharmed-trips=0"
    well = "to=0 from=0 within=0 to-peer=0 from-peer=0 elsewhere=0 unharmed-trips=100"
    tests = [
        {"name": f"{size} of {byte}", "run": f"program {size} {byte}", "mask": "2,0", "expect": {"stdout": sick}}
        for size in (1, 4, 4096)
        for byte in (0, 128, 255)
    ]
    tests.append({"name": "others", "run": "program 64 0", "mask": "3,0", "expect": {"stdout": well}})
    assert run_program(project, model, "{corrupting: [2]}", COPIES, tests) == ["passed"] * 10


@pytest.mark.parametrize("model", ["mi300x", "h200"])
def test_a_broken_device_fails_allocations_and_copies_under_any_mask(project, model):
    tests = [
        {"name": mask, "run": "program", "mask": mask, "expect": {"stdout": errors}}
        for mask, errors in {"3,0": "999 999 999 0", "0,3": "0 0 999 999", "2,1,0,3": "0 0 0 0"}.items()
    ]
    assert run_program(project, model, "{broken: [3]}", ERRORS, tests) == ["passed"] * 3


@pytest.mark.parametrize("model", ["mi300x", "h200"])
def test_a_lost_device_is_not_listed_and_later_ones_move_up(project, model):
    file = project.write(f"{model}.yaml", f"model: {model}\ncount: 4\nfaults: {{lost: [1], dead_links: [[2, 3]]}}")
    devices = load_machine(str(file)).devices
    assert [device.is_lost for device in devices] == [False, True, False, False]

    def shown(mask):
        words = ("devices", "--json", *project.on_simulator(file))
        return json.loads(project.hitrun(*words, env={"CUDA_VISIBLE_DEVICES": mask}).stdout)

    assert [each["pci"] for each in shown(None)["devices"]] == [devices[index].pci for index in (0, 2, 3)]
    assert [link["attributes"]["AccessSupported"] for link in shown("1,2")["links"]] == [0, 0]
    assert len(shown(f"{devices[0].uuid},{devices[1].uuid}")["devices"]) == 1


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_every_reading(model):
    for device in load_machine(f"{model}:2").devices:
        assert set(device.health) == set(HEALTH_NAMES)
        assert device.health["pcie_width"] == device.health["pcie_max_width"]


def test_a_devices_readings_lie_over_those_of_every_device_and_of_the_model(project):
    file = project.write(
        "m.yaml",
        """
        model: h200
        count: 2
        device: {health: {temperature: 70, pcie_replays: null}}
        devices:
          1:
            pci: "0000:c1:00.0"
            health: {temperature: null, pcie_replays: 5, throttled: true, memory_used: 2GiB}
        """,
    )
    machine = load_machine(str(file))
    first, second = (device.health for device in machine.devices)
    assert (first["temperature"], "pcie_replays" in first, first["throttled"]) == (70, False, 0)
    assert ("temperature" in second, second["pcie_replays"], second["throttled"]) == (False, 5, 1)
    assert (second["memory_used"], second["pcie_width"]) == (2 << 30, 16)
    assert (machine.devices[1].pci, machine.driver) == ("0000:c1:00.0", (13, 0))


def test_a_file_with_no_model_and_no_health_has_no_readings():
    assert [device.health for device in load_machine(str(DATA / "release-1/machine.yaml")).devices] == [{}, {}]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("device: {health: {temprature: 3}}", "3:19: unknown health reading 'temprature'; did you mean 'temperature'?"),
        ("devices: {1: {health: {pcie_width: x8}}}", "3:36: expected a number"),
        ("device: {health: {ecc_corrected: -1}}", "3:34: expected a whole number from 0"),
        ("device: {health: {throttled: 2}}", "3:30: expected true or false"),
        ("faults: {broken: [2]}", "3:18: `broken` names device 2, and the machine has 2"),
        ("faults: {corrupting: [first]}", "3:23: expected a whole number"),
        ("faults: {corupting: [1]}", "did you mean 'corrupting'?"),
    ],
)
def test_a_mistake_is_named_with_its_place(project, text, fault):
    result = project.hitrun("devices", "--sim", project.write("m.yaml", f"model: mi300x\ncount: 2\n{text}"))
    assert (result.code, fault in result.stderr) == (2, True), result
