"""The line that a failure prints, run through a shell."""

import json
import shlex

import pytest

from harness import SHOW_DEVICES, Result, need, shell
from slurm_cluster import cluster

FAILS = f"{SHOW_DEVICES}; false"


def rerun(project, case, env=None):
    done = project.tool("sh", "-c", case["rerun"], env=env)
    again = Result(done.returncode, done.stdout, done.stderr, project.path / shlex.split(case["rerun"])[-1])
    assert (again.code, "Traceback" in again.stderr) == (1, False), again.stderr
    [same] = again.report["cases"]
    return again, same


def files_of(out):
    kept = [*out.glob("*.*"), *out.glob("logs/*")]
    return {path: path.read_bytes() for path in kept if path.is_file()}


@pytest.mark.parametrize(
    "mask",
    [
        {},
        {"ROCR_VISIBLE_DEVICES": "3,1,2"},
        {"HIP_VISIBLE_DEVICES": "2,3,1"},
        {"HIP_VISIBLE_DEVICES": "2,3,1", "CUDA_VISIBLE_DEVICES": "0"},
        {"CTEST_RESOURCE_GROUP_0_GPUS": "id:3;id:1;id:2"},
    ],
)
@pytest.mark.slow
def test_it_takes_the_same_devices_with_the_mask_or_without(project, mask):
    tests = [shell("one", FAILS, retries=1), shell("two", FAILS, gpus=2, retries=1), shell("all", FAILS, gpus="all")]
    project.spec(*tests, shell("pair", FAILS, each="adjacent_pair"))
    cases = project.run("-j", "1", "--no-cross-check", env=mask).cases
    assert cases["one"]["held"] == [1]
    inherited = {} if "CTEST_RESOURCE_GROUP_0_GPUS" in mask else mask
    for name, env in (("one", inherited), ("two", {}), ("all", {}), ("pair[src=1,dst=2]", inherited)):
        _, same = rerun(project, cases[name], env)
        assert (same["id"], same["stdout"]) == (cases[name]["id"], cases[name]["stdout"])


def test_ranks_get_the_same_devices(project):
    need("mpirun")
    project.spec(shell("t", FAILS, ranks=2, gpus=2, retries=1))
    case = project.run().cases["t"]
    assert case["held"] == rerun(project, case)[1]["held"] == [2, 3]


def test_it_reuses_the_build_and_leaves_the_reports_and_logs(project):
    build = {"made": {"command": f"echo >> {project.path}/builds; touch made", "outputs": "made"}}
    project.spec(shell("t", "echo $$; false", needs="made"), shell("other", "echo said; false"), build=build)
    first = project.hitrun("specs", "--sim", "mi300x:2", "--out", "my out")
    before = files_of(first.out)
    again, _ = rerun(project, first.cases["t"])
    assert len(before) >= 6
    assert files_of(first.out) == before
    assert ("BUILD" in again.stdout, (project.path / "builds").read_text()) == (False, "\n")


def test_partitions_are_told_apart(project):
    project.write("node.yaml", "model: mi300x\ncount: 2\ndevices: {1: {pci: '0000:05:00.0'}}\n")
    project.spec(shell("t", FAILS, retries=1))
    case = project.run(sim="node.yaml").cases["t"]
    assert case["stdout"] == rerun(project, case)[1]["stdout"] == "devices=1\n"


def test_a_pinned_device_that_is_missing_is_refused_unless_slurm_chose_the_devices(project):
    project.spec(shell("t", SHOW_DEVICES))
    assert project.run("--pin-devices", "0000:0B:00.0").cases["t"]["held"] == [2]
    result = project.run("--pin-devices", "0000:99:00.0")
    assert (result.code, "the run has no device '0000:99:00.0'" in result.stderr) == (3, True)
    result = project.run("--pin-devices", "0000:99:00.0", env={"SLURM_JOB_ID": "1"})
    assert (result.code, "Slurm gave this job other devices" in result.report["run"]["notes"][0]) == (0, True)


def test_too_few_pinned_devices_get_a_note(project):
    project.spec(shell("one", "true"), shell("two", "true", gpus=2), shell("each", "true", each="device"))
    notes = project.run("--pin-devices", "3").report["run"]["notes"]
    assert notes == ["--pin-devices names too few devices that fit a::two, so it takes any"]


def test_a_part_of_ctest_s_run_leaves_that_run_s_reports(project):
    need("ctest")
    project.spec(shell("t", FAILS, retries=1))
    project.hitrun("ctest", "--step", "discover", "--script", "CTestTestfile.cmake", "specs", *project.on_simulator())
    project.tool("ctest")
    out = project.path / "hitrun-out"
    before, [case] = files_of(out), json.loads((out / "results.json").read_text())["cases"]
    log = (project.path / case["log"]).stat()
    assert rerun(project, case)[1]["stdout"] == "devices=1\n"
    assert (files_of(out), (project.path / case["log"]).stat().st_mtime_ns) == (before, log.st_mtime_ns)


def test_on_slurm_it_has_the_same_options_node_and_device(project):
    said = f"echo $SLURMD_NODENAME $SLURM_JOB_PARTITION $SLURM_JOB_NAME; {FAILS}"
    project.spec(shell("t", said, retries=1, inherit_env="SLURM*"))
    options = ["--partition", "second", "--gpus", "4", "--sbatch", "--job-name 'a b'"]
    with cluster() as variables:
        for how in (["--slurm", "1"], ["--slurm-nodes", "n2"]):
            first = project.run(*how, *options, env=variables)
            before, [case] = files_of(first.out), first.report["cases"]
            assert case["stdout"] == rerun(project, case, variables)[1]["stdout"] == "n2 second a b\ndevices=1\n"
            assert files_of(first.out) == before
            assert (project.path / case["log"]).exists()


@pytest.mark.parametrize("name", ["a\rPASS  fine", "\x1b[1mbold \\n %s 'é'", "a\nPASS  fine"])
def test_control_characters_in_a_name_are_spelt_out_and_the_printed_line_works(project, name):
    need("ctest")
    project.write("b/CTestTestfile.cmake", f"add_test([=[{name}]=] false)".encode())
    printed = project.hitrun("--ctest", "b", "--gpus-per-test", "0", "-v").stdout
    assert all(line.isprintable() and not line.startswith("PASS") for line in printed.split("\n"))
    line = printed.partition("rerun:")[2].partition("\n")[0]
    assert rerun(project, {"rerun": line})[1]["name"] == name


def test_it_repeats_a_rare_failure_until_it_comes_back_and_keeps_its_folder(project):
    count = project.path / "count"
    project.spec(shell("rare", f"echo >> {count}; test $(($(wc -l < {count}) % 3)) != 0", gpus=0))
    line = project.hitrun("specs", "--repeat", "4", "-j1").cases["rare[repeat=3]"]["rerun"]
    done = project.tool("sh", "-c", line)
    assert (done.returncode, count.read_text().count("\n")) == (1, 6)
    assert f"rerun:   {line}\n" in done.stdout
