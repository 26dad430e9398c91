"""The simulator links with old and new linkers, and keeps the real library's symbol versions."""

import os
import shutil

import pytest

from harness import need

LINKERS = {"OLD_LD": os.environ.get("OLD_LD"), "LLD": os.environ.get("LLD"), "ld.gold": shutil.which("ld.gold")}
SYMBOLS = {
    "mi300x": {"hipMalloc@@hip_4.2", "hipDeviceGetUuid@@hip_5.1", "hipGetDevicePropertiesR0600@@hip_6.0"},
    "h200": {"cudaMalloc@@hip_4.2", "cudaGetDeviceProperties@@hip_4.2"},
}


@pytest.mark.parametrize("sim", SYMBOLS)
@pytest.mark.parametrize("linker", LINKERS)
def test_the_simulator_links(project, linker, sim):
    need(linker, LINKERS[linker] or False)
    used = project.path / "used"
    project.write("tools/ld", f'#!/bin/sh\ntouch {used}\nexec {LINKERS[linker]} "$@"\n').chmod(0o755)
    compiler = project.write("tools/c++", f'#!/bin/sh\nexec c++ -B{project.path}/tools "$@"\n')
    compiler.chmod(0o755)
    project.spec({"name": "t", "expect": {"device_count": 1}})
    result = project.hitrun("specs", "--sim", sim, "--build-dir", "build", env={"CXX": str(compiler)})
    assert (result.code, used.exists()) == (0, True), result
    (library,) = (project.path / "build").rglob("lib*.so")
    exported = set(project.tool("nm", "-D", "--defined-only", "--format=just-symbols", library).stdout.split())
    assert SYMBOLS[sim] <= exported
    assert not any(name.startswith("_Z") for name in exported)
