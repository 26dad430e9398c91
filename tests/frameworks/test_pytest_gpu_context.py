"""The check of the GPU context after each case, and the driver's probe: on stand-ins, and on a real NVIDIA GPU."""

import json
import os
import subprocess

import pytest

from compiling import build_helper
from harness import HAS_NVIDIA, ROOT, need, needs_no_gpu
from hitrun.machine.probe import CUDA_DRIVER_COMMAND
from python_suites import by_function, by_process, on_host, said, statuses, use_pytest, write_suite

CUDA = """
    cuda = ctypes.CDLL("libcuda.so.1")
    def ints(name): return (ctypes.c_int * 3).in_dll(cuda, name)
    def start(device=0): cuda.cuInit(0); ints("active")[device] = 1
    current = ctypes.c_long.in_dll(cuda, "current")
"""
# HIP looks for a fault before it waits, and the versions of 2024 abort while they wait.
HIP = """
#include <stdlib.h>
int calls, pending, fault, aborts;
const char* hipGetErrorName(int error) { return "hipErrorIllegalAddress"; }
int hipDeviceSynchronize(void) {
  ++calls;
  if (fault) return fault;
  if (aborts) abort();
  fault = pending;
  return 0;
}
"""


def build_library(source, path):
    need("cc")
    build_helper("cc", [source], path, ["-fPIC"], ["-shared", f"-Wl,-soname,{path.name}"])


@pytest.fixture
def with_cuda(project):
    build_library(ROOT / "tests/support/nvidia/cuda.c", project.path / "lib/libcuda.so.1")
    project.env["LD_LIBRARY_PATH"] = str(project.path / "lib")
    return project


@pytest.mark.slow
def test_the_case_that_breaks_a_cuda_context_fails_and_no_other(with_cuda):
    suite = """
    def test_unused(): pass
    def test_nothing_was_started(): assert not ints("started")[0]; start(); ints("one_time_error")[0] = 2
    def test_nothing_was_left():
        assert (ints("active")[1], ints("retained")[0], current.value) == (0, 0, 0)
        pytest.fail("a plain failure")
    def test_unnoticed(): start(1); ints("lasting_error")[1] = 700
    def test_noticed(): start(); ints("lasting_error")[0] = 710; assert "own" == "words"
    @pytest.mark.xfail
    def test_expected(): start(); ints("lasting_error")[0] = 700; assert 0
    def test_own_context(): start(); current.value = 3; ints("lasting_error")[2] = 999; pytest.skip()
    def test_innocent(): start()
    """
    write_suite(with_cuda, a=CUDA + suite)
    result = on_host(with_cuda)
    passed = [name for name, status in statuses(result).items() if status == "passed"]
    assert passed == ["unused", "nothing_was_started", "innocent"], result
    cases = by_function(result)
    assert "plain failure" in str(cases["nothing_was_left"]["unmet"])
    assert "it broke the GPU context: CUDA_ERROR_ILLEGAL_ADDRESS (700)" in said(cases["unnoticed"])
    assert "'own' == 'words'; it broke the GPU context: CUDA_ERROR_ASSERT (710)" in said(cases["noticed"])
    assert "CUDA error (999)" in said(cases["own_context"])
    assert list(map(len, by_process(with_cuda))) == [4, 1, 1, 1, 1]


def test_a_context_that_collection_breaks_is_no_cases_fault(with_cuda):
    write_suite(with_cuda, a=CUDA + '    start(); ints("lasting_error")[0] = 700\n    def test_x(): pass')
    result = on_host(with_cuda)
    assert (result.code, "broke the GPU context while it collected" in result.stdout) == (1, True), result


@pytest.mark.slow
@pytest.mark.parametrize("by", ["hitrun", "pytest-timeout"])
def test_a_timeout_ends_the_wait_for_an_endless_kernel(with_cuda, by):
    suite = '    def test_endless(): start(); ints("hangs")[0] = 1\n    def test_next(): pass'
    write_suite(with_cuda, conftest="sys.modules['hitrun_pytest']._TIMEOUT_GRACE = 0.5", a=CUDA + suite)
    if by == "hitrun":
        result = on_host(with_cuda, own=["--timeout", "1"])
    else:
        use_pytest(with_cuda, "current")
        result = on_host(with_cuda, "--timeout", "1")
    assert statuses(result) == {"endless": "failed", "next": "passed"}, result


def test_hip_is_asked_only_once_it_has_started_and_under_any_name(project):
    library = project.path / "libamdhip64-0a1b.so.9"
    build_library(project.write("hip.c", HIP), library)
    suite = f"""
        hip = ctypes.CDLL("{library}")
        driver = sys.modules["hitrun_pytest"]._AMD_DRIVER = os.path.realpath("pytest.ini")
        def variable(name): return ctypes.c_int.in_dll(hip, name)
        def start(): os.open(driver, os.O_RDONLY)
        def test_unused(): pass
        def test_not_started(): assert variable("calls").value == 0; start()
        def test_unnoticed(): variable("pending").value = 700
        def test_aborts(): start(); variable("aborts").value = 1
        def test_innocent(): start()
    """
    write_suite(project, a=suite)
    result = on_host(project)
    assert list(statuses(result).values()) == ["passed", "passed", "failed", "failed", "passed"], result
    assert "hipErrorIllegalAddress (700)" in said(by_function(result)["unnoticed"])


@needs_no_gpu
def test_the_driver_gives_the_devices_where_there_is_no_compiler(with_cuda):
    write_suite(with_cuda, a="def test_x(): assert 0")
    env = with_cuda.without_tools("pytest")
    result = with_cuda.hitrun("--platform", "nvidia", "pytest", env=env)
    found = [(each["uuid"][:13], each["pci"]) for each in by_function(result)["x"]["devices"]]
    assert found == [("GPU-a0a0a0a0-", "0000:0A:00.0"), ("GPU-a1a1a1a1-", "0000:0B:00.0")], result
    assert "2 x Stand-in" in result.stdout
    result = with_cuda.hitrun("--platform", "nvidia", "pytest", env=env | {"CUDA_STAND_IN_ERROR": 100})
    assert (result.code, "NoDevice" in result.stderr) == (3, True), result
    result = with_cuda.hitrun("--platform", "nvidia", "pytest", env=env | {"LD_LIBRARY_PATH": None})
    assert (result.code, "driver cannot be loaded" in result.stderr) == (3, True), result


KERNELS = """
    import cupy
    def launch(statement):
        kernel = cupy.RawKernel('extern "C" __global__ void k(int* p) { %s }' % statement, "k")
        kernel((1,), (1,), (cupy.zeros(1, "i"),))
"""


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
@pytest.mark.xdist_group("gpu")
class TestOnRealHardware:
    """These use the `pytest` on the caller's PATH, whose Python must have the libraries."""

    def write(self, project, library, **files):
        write_suite(project, **files)
        project.env["PATH"] = os.environ["PATH"]
        need("pytest")
        project.write("probe/test_import.py", f"def test(): import {library}")
        if project.tool("pytest", "--noconftest", "probe").returncode:
            pytest.skip(f"needs {library} in the Python of the pytest on PATH")
        (project.path / "probe/test_import.py").unlink()

    def test_an_illegal_address_fails_its_case_and_lack_of_memory_breaks_nothing(self, project):
        suite = """
    def test_out_of_memory():
        with pytest.raises(MemoryError): cupy.empty(1 << 50, "b")
    def test_same_process(): assert cupy.arange(4).sum() == 6
    def test_illegal_address(): launch("*(int*)8 = 1;")
    def test_innocent(): assert cupy.arange(4).sum() == 6
        """
        self.write(project, "cupy", a=KERNELS + suite)
        result = project.hitrun("pytest")
        assert list(statuses(result).values()) == ["passed", "passed", "failed", "passed"], result
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in said(by_function(result)["illegal_address"])
        assert list(map(len, by_process(project))) == [3, 1]

    def test_an_unnoticed_device_assert_fails_its_case(self, project):
        suite = """
            import torch
            def test_asserts(): torch.zeros(2, device="cuda")[torch.tensor([5], device="cuda")]
            def test_innocent(): assert torch.ones(2, device="cuda").sum() == 2
        """
        self.write(project, "torch", a=suite)
        result = project.hitrun("pytest")
        assert statuses(result) == {"asserts": "failed", "innocent": "passed"}, result
        assert "CUDA_ERROR_ASSERT" in said(by_function(result)["asserts"])

    def test_jax_holds_little_memory_under_sharing(self, project):
        suite = """
            import jax
            def test_small():
                assert jax.numpy.ones(2).sum() == 2 and jax.default_backend() == "gpu"
                assert jax.devices()[0].memory_stats()["pool_bytes"] < 1 << 30
        """
        self.write(project, "jax", a=suite)
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": None}
        assert statuses(project.hitrun("--fast", "pytest", env=env)) == {"small": "passed"}
        assert statuses(project.hitrun("pytest", env=env)) == {"small": "failed"}

    def test_the_sanitizer_finds_a_write_past_an_allocation(self, project):
        suite = """
    cupy.cuda.set_allocator(None)
    def test_overruns(): launch("p[2] = 1;")
    def test_sound(): launch("p[0] = 1;")
        """
        self.write(project, "cupy", a=KERNELS + suite)
        result = project.hitrun("--sanitize", "memcheck", "pytest")
        assert statuses(result) == {"overruns": "failed", "sound": "passed"}, result
        assert "Invalid __global__ write" in by_function(result)["overruns"]["message"]

    def test_the_driver_and_the_compiled_probe_name_the_same_devices(self, project):
        listed = project.hitrun("devices", "--json", "--platform", "nvidia", "--build-dir", "build")
        assert listed.code == 0, listed
        printed = subprocess.run(CUDA_DRIVER_COMMAND, capture_output=True, text=True, check=True).stdout
        ours, theirs = (
            [(each["uuid"], each["pci"].lower()) for each in json.loads(text)["devices"]]
            for text in (printed.removeprefix(CUDA_DRIVER_COMMAND[-1]), listed.stdout)
        )
        assert ours == theirs != []
