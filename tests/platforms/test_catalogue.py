"""A misspelt name would read as "unsupported", so the catalogue is held against the vendors' real headers."""

import re
import subprocess

import pytest

from harness import need
from hitrun.platforms import catalogue

NEWER_THAN_HIP_5_2 = {
    *("VirtualMemoryManagementSupported", "HostRegisterSupported", "MemoryPoolSupportedHandleTypes", "HostNumaId"),
    *("DmaBufSupported", "GPUDirectRDMAWithHipVMMSupported", "HandleTypeFabricSupported", "WallClockRate"),
    *("NumberOfXccs", "MaxAvailableVgprsPerThread", "PciChipId", "ExpertSchedMode", "MaxDynDataPrefetchRegions"),
}


def names_in(*command, source):
    return set(re.findall(r"\w+", subprocess.check_output([*command, "-E", "-"], input=source, text=True)))


def test_hips_names():
    need("hipcc")
    names = names_in(
        "c++", "-x", "c++", "-D__HIP_PLATFORM_AMD__", "-I/opt/rocm/include", source="#include <hip/hip_runtime_api.h>"
    )
    need("the headers of HIP 5", "hipGetDevicePropertiesR0600" not in names)
    absent = {name for name, attribute in catalogue.attributes().items() if names.isdisjoint(attribute.hip_names)}
    assert {name for name in absent if not name.startswith("Unused")} <= NEWER_THAN_HIP_5_2
    assert {entry.hip for entry in catalogue.api() if entry.kind in ("function", "p2p")} <= names


def test_cudas_names():
    need("nvcc")
    names = names_in("nvcc", "-x", "cu", source="#include <cuda_runtime.h>")
    assert {each.cuda for each in catalogue.attributes().values() if each.simulated_on("nvidia")} <= names
    assert {entry.cuda for entry in catalogue.api() if entry.cuda and entry.kind != "flag"} <= names
    assert {error.cuda for error in catalogue.errors() if error.cuda} <= names
    assert {field.name for field in catalogue.fields() if field.on == "both"} <= names


def test_cudas_error_numbers():
    need("nvcc")
    header = subprocess.check_output(["nvcc", "-x", "cu", "-E", "-"], input="#include <cuda_runtime.h>", text=True)
    real = {name: int(number) for name, number in re.findall(r"\b(cuda(?:Success|Error\w+)) *= *(\d+)", header)}
    ours = {error.cuda: error.number for error in catalogue.errors() if error.cuda}
    ours |= {entry.cuda: int(entry.definition) for entry in catalogue.api() if entry.kind == "error"}
    assert ours == {name: real[name] for name in ours}


def members_of(enum):
    """Without the names that only mark where a range begins or ends."""
    members = getattr(pytest.importorskip("hip").hip, enum).__members__
    return {name: int(value) for name, value in members.items() if not name.endswith(("Begin", "End", "Tbd"))}


def test_the_attributes_are_those_of_hip_python():
    ours = {name: each.number for each in catalogue.attributes().values() for name in each.hip_names}
    assert ours == members_of("hipDeviceAttribute_t")


def test_the_errors_are_those_of_hip_python():
    ours = {name: number for name, number in catalogue.error_numbers("amd").items() if name.startswith("hip")}
    assert ours == members_of("hipError_t")


@pytest.mark.parametrize("sim", ["mi300x", "h200"])
def test_specs_and_calls_may_use_the_newer_names(project, sim):
    attributes = {"WallClockRate": {"amd": 100000, "nvidia": "unsupported"}, "DmaBufSupported": "unsupported"}
    project.spec(
        {"name": "attributes", "expect": {"attributes": attributes}},
        {"name": "alias", "call": "hipErrorInvalidResourceHandle", "expect": {"error": "hipErrorInvalidHandle"}},
        {"name": "new", "call": "hipErrorInvalidResourceType", "expect": {"error": "cudaErrorInvalidResourceType"}},
        {"name": "renumbered", "call": "hipErrorInvalidTexture", "expect": {"error": {"amd": 912, "nvidia": 18}}},
    )
    assert list(project.run(sim=sim).statuses.values()) == ["passed"] * 4
