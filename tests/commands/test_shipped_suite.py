import pytest

from harness import HAS_NVIDIA, SPECS, need, needs_no_gpu


@pytest.mark.parametrize(
    "sim", ["mi300x:1", "mi300x:2", "mi300x:4", "mi300x:8", "mi210:1", "mi210:4", "h200:1", "h200:2", "h200:4"]
)
@pytest.mark.slow
def test_passes_on_every_healthy_machine(project, sim):
    result = project.run(path=SPECS, sim=sim)
    assert result.code == 0, result
    assert result.report["summary"]["passed"] >= (150 if sim.endswith(("4", "8")) else 60)


@pytest.mark.parametrize(
    ("sim", "inherited"),
    [
        ("mi300x:8", {"ROCR_VISIBLE_DEVICES": "7,2,5,3", "HIP_VISIBLE_DEVICES": "3,0,1"}),
        ("h200:8", {"CUDA_VISIBLE_DEVICES": "6,1,4"}),
    ],
)
@pytest.mark.slow
def test_passes_on_part_of_a_machine(project, sim, inherited):
    result = project.run(path=SPECS, sim=sim, env=inherited)
    assert result.code == 0, result
    assert "3 x" in result.stdout


@pytest.mark.parametrize("model", ["mi300x", "h200"])
@pytest.mark.parametrize(
    ("sickness", "failing"),
    [
        ("devices: {2: {attributes: {MaxThreadsPerBlock: 512}}}", "equals its property[MaxThreadsPerBlock][device=2]"),
        ("device: {attributes: {WarpSize: 16}}", "limits are those of a real GPU[device=0]"),
        ("faults: {dead_links: [[1, 3]]}", "every link of a fully connected board is alive[src=3,dst=1]"),
        ("faults: {ignore_masks: true}", "a device alone is that device[device=1]"),
    ],
)
def test_a_sick_machine_turns_it_red(project, model, sickness, failing):
    machine = project.write(f"{model}.yaml", f"model: {model}\ncount: 4\n{sickness}\n")
    result = project.run(path=SPECS, sim=machine)
    assert (result.code, result.statuses[failing]) == (1, "failed")


def test_compares_52_attributes_and_reports_119(project):
    result = project.run("--tag", "attributes", path=SPECS, sim="mi300x:1")
    assert [status for name, status in result.statuses.items() if name.startswith("equals its")] == ["passed"] * 52
    lines = result.cases["report of every attribute"]["stdout"].splitlines()
    assert len([line for line in lines if line.startswith("  ")]) == 119
    assert {"Common attributes", "CUDA-only attributes", "AMD-only attributes"} <= set(lines)
    assert any(line.endswith("unsupported") for line in lines)


@pytest.mark.parametrize(("tool", "platform", "arch"), [("hipcc", "amd", "gfx90a"), ("nvcc", "nvidia", "sm_90")])
def test_builds_with_the_real_compilers(project, tool, platform, arch):
    need(tool)
    result = project.hitrun("build", SPECS, "--platform", platform, "--arch", arch)
    assert result.code == 0, result
    assert arch.encode() in (project.path / f"hitrun-out/build/{platform}/bin/kernel/saxpy").read_bytes()


@needs_no_gpu
def test_falls_back_to_the_simulator_and_says_so(project):
    result = project.hitrun(SPECS, "--tag", "masks", "--build-dir", project.shared_builds / "amd")
    lines = result.stdout.splitlines()
    assert result.code == 0
    assert "SIMULATED" in lines[0]
    assert "SIMULATED" in lines[-1]
    assert all("SIMULATED" in (result.out / name).read_text() for name in ("junit.xml", "report.html"))
    assert result.report["run"]["simulated"] == "mi300x:4"


@needs_no_gpu
@pytest.mark.parametrize("variable", ["CI", "JENKINS_URL"])
def test_never_falls_back_in_ci(project, variable):
    result = project.hitrun(SPECS, env={variable: "1"})
    assert result.code == 3
    assert "--sim" in result.stderr


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
class TestOnRealHardware:
    def test_passes(self, project):
        result = project.hitrun(SPECS, "--platform", "nvidia")
        assert (result.code, result.statuses["saxpy[device=0]"]) == (0, "passed"), result

    def test_a_wrong_warp_size_fails(self, project):
        project.spec({"name": "warp", "expect": {"attributes": {"WarpSize": 64}}})
        result = project.hitrun("specs", "--platform", "nvidia")
        assert (result.code, result.cases["warp"]["unmet"][0]["actual"]) == (1, "32")

    def test_a_kernel_past_its_timeout_is_ended_and_the_next_test_passes(self, project):
        project.write(
            "specs/spin.cu",
            """
            #include <hitrun.h>
            __global__ void spin(long long ticks) { for (long long end = clock64() + ticks; clock64() < end;) {} }
            int main(int, char** argv) { spin<<<1, 1>>>(std::atoll(argv[1])); CHECK(hipDeviceSynchronize()); }
            """,
        )
        tests = [{"name": "a minute", "run": "spin 100000000000", "timeout": 5}, {"name": "next", "run": "spin 1000"}]
        project.spec(*tests, build={"spin": {"sources": ["spin.cu"]}})
        result = project.hitrun("specs", "--platform", "nvidia", "-j", "1")
        assert result.statuses == {"a minute": "failed", "next": "passed"}
        assert "timed out" in result.cases["a minute"]["message"]
