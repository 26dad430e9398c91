"""Architectures and MPI, as builds see them."""

import pytest

from harness import need


@pytest.mark.parametrize(
    ("arch", "built"),
    [
        ("sm_90a", {"sm_90", "sm_90a", "sm_9?"}),
        ("sm_90", {"sm_90", "sm_90a", "sm_9?"}),
        ("sm_100f", {"sm_100f", "sm_103"}),
        ("sm_103", {"sm_100f", "sm_103"}),
        ("gfx90a:xnack+", {"gfx90a", "gfx90a:xnack+"}),
    ],
)
def test_a_build_for_an_architecture_has_all_that_its_devices_can_run(project, arch, built):
    need("nvcc" if arch.startswith("sm") else "hipcc")
    required = ["sm_80", "sm_90", "sm_90a", "sm_9?", "sm_100f", "sm_103", "gfx90a", "gfx90a:xnack+", "gfx942"]
    build = {
        f"t{index}": {"command": f"touch {project.path}/'{each}' t{index}", "outputs": f"t{index}"}
        | {"requires": {"arch": each}}
        for index, each in enumerate(required)
    }
    project.spec(build=build)
    folder = project.shared_builds / f"real-{arch[:2]}"
    assert (result := project.hitrun("build", "specs", "--arch", arch, "--build-dir", folder)).code == 0, result
    assert {each for each in required if (project.path / each).exists()} == built


@pytest.mark.parametrize(
    ("sim", "met", "unmet"), [("h200", "sm_90a", "sm_100f"), ("mi300x", "gfx942:xnack-", "gfx942:xnack+")]
)
def test_a_device_meets_the_features_that_it_has(project, sim, met, unmet):
    project.spec(*({"name": each, "run": "true", "requires": {"arch": each}} for each in (met, unmet)))
    assert project.run(sim=sim).statuses == {met: "passed", unmet: "skipped"}


def test_a_targets_own_features_replace_the_plain_architecture(project):
    need("hipcc")
    project.write("specs/k.cpp", "__attribute__((global)) void k() {}")
    target = {"sources": "k.cpp", "kind": "code_object", "flags": "--offload-arch=gfx90a:xnack+", "output": "k"}
    project.spec(build={"k": target})
    folder = project.shared_builds / "real-gf"
    assert (result := project.hitrun("build", "specs", "--arch", "gfx90a", "--build-dir", folder)).code == 0, result
    assert b"gfx90a:xnack+" in (folder / "k").read_bytes()


@pytest.mark.parametrize("keys", [{"requires": {"arch": "sm_90a"}}, {"flags": "-gencode arch=compute_90a,code=sm_90a"}])
def test_a_target_for_sm_90a_is_not_compiled_for_plain_sm_90(project, keys):
    need("nvcc")
    project.write("specs/k.cu", "#if __CUDA_ARCH__ && !defined(__CUDA_ARCH_FEAT_SM90_ALL)\n#error plain\n#endif\n")
    project.spec(build={"k": {"sources": "k.cu", "kind": "code_object", **keys}})
    result = project.hitrun("build", "specs", "--arch", "sm_90", "--build-dir", project.shared_builds / "real-sm")
    assert result.code == 0, result


def two_mpis(project, rpath):
    """Both have the same library name. The wrapper on PATH stands for the first."""
    for value in (1, 2):
        project.write(f"mpi{value}/v.c", f"int mpi_value(void) {{ return {value}; }}")
        project.tool("cc", "-shared", "-fPIC", f"mpi{value}/v.c", "-o", f"mpi{value}/libmpi.so", check=True)
    folder = project.path / "mpi1"
    flags = f"-pthread -L{folder} {rpath.format(folder)} -lmpi"
    project.write("mpi1/mpicxx", f"#!/bin/sh\necho g++ {flags}\n").chmod(0o755)
    project.write("specs/m.c", '#include <stdio.h>\nint mpi_value(void);\nint main() { printf("%d", mpi_value()); }')
    return {"PATH": f"{folder}:{project.env['PATH']}"}


@pytest.mark.parametrize("rpath", ["", "-Wl,-rpath -Wl,{}"])
def test_a_program_loads_the_mpi_that_it_was_built_with(project, rpath):
    env = two_mpis(project, rpath) | {"LD_LIBRARY_PATH": str(project.path / "mpi2")}
    project.spec({"name": "t", "run": "m"}, build={"m": {"sources": "m.c", "compiler": "cc", "mpi": True}})
    assert project.run(env=env).cases["t"]["stdout"] == "1"
    assert project.run("--no-build", env=env).cases["t"]["stdout"] == "1"


@pytest.mark.parametrize(("tool", "arch"), [("hipcc", "gfx90a"), ("nvcc", "sm_90")])
def test_the_wrappers_rpath_gets_past_the_vendors_compilers(project, tool, arch):
    need(tool)
    env = two_mpis(project, "-Wl,-rpath -Wl,{}")
    project.spec(build={"m": {"sources": "m.c", "mpi": True, "output": "m"}})
    folder = project.shared_builds / f"real-{arch[:2]}"
    result = project.hitrun("build", "specs", "--arch", arch, "--build-dir", folder, env=env)
    assert result.code == 0, result
    assert project.tool(folder / "m").stdout == "1"
