"""With no compiler, hip-python must ask the runtime that the tests' programs load."""

import platform

import pytest

from compiling import build_helper

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="hip-python is only for x86-64")

RUNTIME = """
int hipGetDeviceCount(int *count) { *count = 0; return 100; }
int hipRuntimeGetVersion(int *number) { *number = VERSION; return 0; }
int hipDriverGetVersion(int *number) { *number = VERSION; return 0; }
"""


@pytest.mark.parametrize(
    ("variables", "version"),
    [
        ({"ROCM_PATH": "rocm"}, "6.4.1"),
        ({"ROCM_PATH": "rocm", "LD_LIBRARY_PATH": "tested/lib"}, "7.15.2"),
        ({"ROCM_PATH": "rocm", "LD_LIBRARY_PATH": "empty"}, "6.4.1"),
        ({"ROCM_PATH": "rocm", "HIP_PATH": "tested"}, "7.15.2"),
    ],
)
def test_the_loaders_order_holds_and_the_bare_name_is_not_needed(project, variables, version):
    source = project.write("runtime.c", RUNTIME)
    for name, number in (("rocm/lib/libamdhip64.so", 60400001), ("tested/lib/libamdhip64.so.7", 71500002)):
        build_helper("cc", [source], project.path / "built/runtime", ["-fPIC", f"-DVERSION={number}"], ["-shared"])
        project.write(name, (project.path / "built/runtime").read_bytes())
    env = project.without_tools() | {name: project.path / folder for name, folder in variables.items()}
    result = project.hitrun("devices", "--platform", "amd", env=env)
    assert f"HIP {version}" in result.text, result
