"""A misspelt name would read as "unsupported", so the catalogue is held against the vendors' real headers."""

import re
import subprocess

from harness import need
from hitrun.platforms import catalogue

NEWER_THAN_HIP_5_2 = {"HostRegisterSupported", "NumberOfXccs", "ExpertSchedMode", "VirtualMemoryManagementSupported"}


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
