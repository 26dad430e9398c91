"""What a test inherits, and that its mask holds."""

import pytest

from harness import shell

SETTINGS = [
    "UBSAN_OPTIONS",
    "ASAN_OPTIONS",
    "LD_BIND_NOW",
    "MALLOC_PERTURB_",
    "OMP_NUM_THREADS",
    "KMP_AFFINITY",
    "ROCBLAS_LAYER",
    "MIOPEN_LOG_LEVEL",
    "DEBUG_HIP_GRAPH_MIN_OVERLAP",
    "HSA_XNACK",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDNN_LOGLEVEL_DBG",
    "NCCL_IB_PKEY",
    "GPU_BYPASS",
]
SECRETS = ["CUDA_repo_token", "NCCL_APIKEY", "ROCM_PASS", "HIP_Password", "SLURM_JWT", "AMD_auth"]


def inherited(result):
    return {line.partition("=")[0] for line in result.cases["t"]["stdout"].splitlines()}


def test_settings_pass_and_the_verbose_mode_names_what_does_not(project):
    project.spec({"name": "t", "run": "env"})
    result = project.run("-v", env=dict.fromkeys(SETTINGS, "1") | dict.fromkeys([*SECRETS, "MINE"], "hunter2"))
    assert inherited(result) & {*SETTINGS, *SECRETS, "MINE"} == set(SETTINGS)
    (notice,) = (line for line in result.stdout.splitlines() if "held back" in line)
    assert set(notice.split()) & {*SETTINGS, *SECRETS, "MINE"} == {*SECRETS, "MINE"}
    assert "hunter2" not in result.stdout


@pytest.mark.parametrize(("names", "passed"), [(["MY_A"], {"MY_A"}), (["MY_*"], {"MY_A", "MY_B"}), (["all"], None)])
def test_inherit_env_for_the_whole_run(project, names, passed):
    project.spec({"name": "t", "run": "env", "expect": {"exit_code": 1}})
    variables = dict.fromkeys(["MY_A", "MY_B", "OTHER"], "1")
    result = project.run("--inherit-env", *names, env=variables)
    assert inherited(result) & variables.keys() == (passed or variables.keys())
    assert "--inherit-env" in result.cases["t"]["rerun"]


def test_the_verbose_mode_hides_what_was_asked_for_and_passwords_in_addresses(project):
    project.spec(shell("t", "true"))
    result = project.run("-v", "--inherit-env", "MINE", env={"MINE": "hunter2", "ROCM_REPO": "https://me:hunter2@x"})
    assert (result.code, "MINE=<inherited>" in result.stdout, "hunter2" in result.stdout) == (0, True, False)


@pytest.mark.parametrize("model", ["mi300x", "h200"])
def test_a_mask_that_the_runtime_ignores_is_an_error(project, model):
    project.spec(
        shell("program", "true", matrix={"m": ["1", "1,0", "", "0,99"]}, mask="{{ m }}"),
        {"name": "call", "call": "hipSetDevice(0)", "mask": "1"},
    )
    assert set(project.run(sim=f"{model}:2").statuses.values()) == {"passed"}
    result = project.run(
        sim=project.write(f"{model}.yaml", f"model: {model}\ncount: 2\nfaults: {{ignore_masks: true}}")
    )
    assert list(result.statuses.values()) == ["error"] * 5
    assert all("does not keep to" in case["message"] for case in result.cases.values())
