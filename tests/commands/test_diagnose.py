"""`hitrun diagnose` on one simulated node."""

import fcntl
import json
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import structs

from harness import DATA, ROOT, need, needs_no_gpu, read_pids, shell
from hitrun.commands import diagnose as diagnose_command
from hitrun.kinds import Kind
from hitrun.model.options import Options
from hitrun.model.results import CaseResult, RunInfo, problem
from hitrun.report.diagnosis import Condition, node_verdict
from hitrun.spec.matchers import HEALTH_NAMES
from hitrun.store.journal import Journal

A, B, C, D = ADDRESSES = ("0000:05:00.0", "0000:08:00.0", "0000:0b:00.0", "0000:0e:00.0")
KERNELS = "arithmetic::under load, memory::patterns"


def diagnose(project, *words, machine="", model="mi300x", count=4, **how):
    path = project.write(f"{model}.yaml", f"model: {model}\ncount: {count}\n{machine}")
    result = project.hitrun("diagnose", *project.on_simulator(path.name), *words, **how)
    result.verdict = result.stdout.splitlines()[-1].partition(". SIMULATED machine")[0] if result.stdout else ""
    result.blamed = [address for address in ADDRESSES if address in result.verdict]
    return result


@pytest.mark.parametrize("model", ["mi300x", "h200"])
@pytest.mark.slow
def test_a_sound_node_is_green_and_says_what_was_not_checked(project, model):
    result = diagnose(project, model=model)
    assert (result.code, result.verdict) == (0, f"hitrun: NO FAULT FOUND in 4 devices. Not checked: {KERNELS}"), result
    assert result.stdout.endswith("no GPU was used\n")
    assert set(result.cases["host[device=3]"]["metrics"]) == {"to_device", "to_host"}
    assert result.cases["peer[src=3,dst=0]"]["metrics"]["to_peer"]["value"] > 0


@pytest.mark.parametrize(
    "reading",
    [
        "ecc_uncorrected: 1",
        "ecc_corrected: 101",
        "bad_pages_pending: 1",
        "pcie_replays: 101",
        "temperature: 86",
        "throttled: true",
    ],
)
def test_each_bad_reading_names_its_device(project, reading):
    result = diagnose(project, "--quick", machine=f"devices: {{2: {{health: {{{reading}}}}}}}")
    assert (result.code, result.blamed) == (1, [C]), result
    assert result.verdict.startswith(f"hitrun: BAD: {C}: {reading.partition(':')[0]}: expected ")


BUSY = "other_processes: 1"


@pytest.mark.parametrize("use", [BUSY, "memory_used: 2GiB"])
def test_a_busy_device_is_undecided_and_so_is_its_heat(project, use):
    machine = f"devices: {{2: {{health: {{{use}, temperature: 90, throttled: true}}}}}}"
    result = diagnose(project, "--quick", machine=machine)
    assert (result.code, result.blamed) == (1, [C]), result
    assert result.verdict.startswith(f"hitrun: UNDECIDED: GPU {C} is busy: {use.partition(':')[0]} is ")


@pytest.mark.parametrize(
    ("more", "words", "bad"),
    [
        ("device: {health: {ecc_uncorrected: 1}}", ["--quick"], [A, B]),
        ("device: {health: {temperature: 90}}", ["--quick"], [A]),
        ("faults: {corrupting: [1]}", ["-k", "host|other processes"], [B]),
    ],
)
def test_being_busy_excuses_no_real_fault_and_no_other_device(project, more, words, bad):
    result = diagnose(project, *words, count=2, machine=f"devices: {{1: {{health: {{{BUSY}}}}}}}\n{more}")
    assert (result.verdict[:12], result.blamed) == ("hitrun: BAD:", bad), result


@pytest.mark.parametrize(
    ("script", "mode", "verdict"),
    [("exit 2", 0, "UNDECIDED"), ("echo FAULT: x; exit 1", 0, "BAD"), ("echo FAULT: x; exit 1", 3, "UNDECIDED")],
)
def test_a_program_may_fail_on_a_busy_device_for_want_of_room(project, script, mode, verdict):
    project.spec(shell("t", script, each="device"))
    machine = f"device: {{health: {{{BUSY}}}, attributes: {{ComputeMode: {mode}}}}}"
    result = diagnose(project, "specs", "--only", "a::t", model="h200", count=1, machine=machine)
    assert (result.code, result.verdict.split(": ")[1]) == (1, verdict), result


def test_a_narrow_link_is_judged_only_under_load_and_not_on_an_integrated_gpu(project):
    machine = "devices: {1: {health: {pcie_width: 8}}, 2: {health: {pcie_width: 1}, attributes: {Integrated: 1}}}"
    assert diagnose(project, "--quick", machine=machine).code == 0
    result = diagnose(project, "--tag", "pcie-width", machine=machine)
    assert (result.blamed, result.statuses["PCIe width[device=2]"]) == ([B], "skipped"), result
    assert result.verdict.startswith(f"hitrun: BAD: {B}: pcie_width: expected ")


MIG = "device: {properties: {name: NVIDIA H100 80GB HBM3 MIG 3g.40gb}}\np2p: {AccessSupported: 0}\n"


def test_mig_instances_need_no_peers_no_equal_speed_and_no_ordinals(project):
    metrics = {"speed": {"pattern": "(\\S+)", "unit": "GB/s"}}
    project.spec(shell("t", "echo {{ 100 if device else 50 }}", each="device", expect={"metrics": metrics}))
    result = diagnose(project, "specs", model="h200", count=2, machine=MIG)
    assert (result.code, result.statuses["links[src=0,dst=1]"]) == (0, "skipped"), result
    whole_cards = diagnose(project, "--quick", model="h200", count=2, machine=MIG.replace(" MIG 3g.40gb", ""))
    assert whole_cards.verdict.startswith("hitrun: BAD: the link between"), whole_cards
    unmasked = diagnose(project, "-k", "host", model="h200", count=2, machine=MIG + "faults: {ignore_masks: true}")
    assert unmasked.verdict.startswith("hitrun: UNDECIDED: the runtime does not keep to"), unmasked


@pytest.mark.parametrize(
    ("faults", "blamed", "words"),
    [
        ("broken: [3]", [D], "hipMalloc returned hipErrorUnknown"),
        ("corrupting: [1, 2]", [B, C], "a copy to the host changed data"),
        ("dead_links: [[1, 3]]", [B, D], f"the link between {B} and {D}"),
        ("dead_links: [[1, 0], [1, 2], [1, 3]]", [B], "with every peer"),
        ("lost: [1]", [B], "lost"),
        ("ignore_masks: true", [], "runtime::masks"),
    ],
)
def test_each_fault_of_a_machine_file_is_red_and_blames_no_sound_device(project, faults, blamed, words):
    result = diagnose(project, machine=f"faults: {{{faults}}}")
    assert (result.code, result.blamed) == (1, blamed), result
    assert result.verdict.startswith("hitrun: BAD: ")
    assert words in result.verdict


@pytest.mark.parametrize("hang", ["always", "masked"])
@pytest.mark.slow
def test_a_runtime_that_hangs_is_a_bad_node(project, hang):
    result = diagnose(project, "--quick", "--timeout", "1", machine=f"faults: {{hang: {hang}}}")
    assert (result.code, result.verdict[:12]) == (1, "hitrun: BAD:"), result
    assert "did not answer" in result.verdict
    assert result.junit.find(".//error") is not None


def test_no_device_is_bad_unless_a_mask_hides_them(project):
    assert diagnose(project, "--quick", count=0).verdict.startswith("hitrun: BAD: the node: no device")
    assert diagnose(project, "--quick", "--min-devices", "5").verdict.startswith("hitrun: BAD: the node: too few")
    hidden = diagnose(project, "--quick", env={"ROCR_VISIBLE_DEVICES": "-1"})
    assert (hidden.code, hidden.verdict[:18]) == (3, "hitrun: UNDECIDED:"), hidden


def test_what_keeps_hitrun_from_checking_is_no_sick_card(project):
    unbuilt = project.hitrun("diagnose", "--sim", "mi300x", env=project.without_tools())
    assert (unbuilt.code, unbuilt.stdout.splitlines()[-1][:38]) == (3, "hitrun: UNDECIDED: no C++ compiler: c+"), (
        unbuilt
    )
    project.write("broken.cpp", "not C++")
    project.spec(
        {"name": "t", "each": "device", "run": "p"}, build={"p": {"sources": "../broken.cpp", "host_only": True}}
    )
    miswritten = diagnose(project, "specs", "--only", "a::t", "--only", "runtime::masks")
    assert (miswritten.code, miswritten.verdict[:18], miswritten.blamed) == (1, "hitrun: UNDECIDED:", []), miswritten
    strict = diagnose(project, "-k", "patterns|masks", "--fail-on-skip")
    assert (strict.code, strict.verdict[:18], strict.blamed) == (1, "hitrun: UNDECIDED:", []), strict
    skipped = diagnose(project, "-k", "patterns")
    assert (skipped.code, skipped.verdict[:42]) == (77, "hitrun: UNDECIDED: every check was skipped")


@needs_no_gpu
def test_with_no_driver_it_never_simulates(project):
    result = project.hitrun("diagnose")
    assert (result.code, result.stdout.splitlines()[-1][:28]) == (3, "hitrun: UNDECIDED: no device"), result


def test_the_verdict_has_all_that_was_left_out(project):
    unread = "devices: {1: {health: {temperature: null}}}"
    result = diagnose(project, "--quick", "--skip-tag", "wear", machine=unread, env={"ROCR_VISIBLE_DEVICES": "1,3"})
    assert result.verdict == (
        "hitrun: NO FAULT FOUND in 2 devices. Not checked: memory, copies, arithmetic and PCIe width (--quick), "
        "what the options leave out, any device that ROCR_VISIBLE_DEVICES hides, health::temperature"
    )


def test_under_a_mask_a_device_is_still_named_by_its_own_address(project):
    result = diagnose(project, machine="faults: {corrupting: [3]}", env={"ROCR_VISIBLE_DEVICES": "3,0"})
    assert result.blamed == [D], result


def test_quick_starts_no_program_and_waits_for_no_lease(project):
    diagnose(project, "-k", "copies::host")
    leases = [path.open() for path in (project.path / "leases").iterdir()]
    assert len(leases) > 4
    for lease in leases:
        fcntl.flock(lease, fcntl.LOCK_EX)
    project.spec(shell("t", "true"), {"name": "count", "expect": {"device_count": 4}})
    result = diagnose(project, "--quick", "specs")
    assert (result.code, result.statuses["count"]) == (0, "passed"), result
    assert [case for case in result.cases.values() if "command" in case or "held" in case] == []


def test_a_snapshot_names_the_card_that_is_gone_and_not_the_last(project):
    project.write("node.yaml", project.hitrun("snapshot", *project.on_simulator()).stdout)
    assert diagnose(project, "--quick", "node.yaml").code == 0
    result = diagnose(project, "--quick", "node.yaml", machine="faults: {lost: [1]}")
    assert (result.code, result.blamed) == (1, [B]), result
    off_the_bus = diagnose(project, "--quick", "node.yaml", count=2, machine=f"devices: {{1: {{pci: '{D}'}}}}")
    assert (off_the_bus.code, off_the_bus.blamed) == (1, [B, C]), off_the_bus
    other_slots = diagnose(project, "--quick", "node.yaml", count=3, machine="devices: {0: {pci: '0001:c1:00.0'}}")
    assert other_slots.verdict.startswith("hitrun: BAD: node::device count: device_count: expected 4, actual 3. ")


def test_the_links_behind_a_lost_card_are_not_blamed_for_their_new_ordinals(project):
    links = "links: [{src: 2, dst: 3, attributes: {PerformanceRank: 5}}]\n"
    good = project.write("good.yaml", f"model: mi300x\ncount: 4\n{links}")
    project.write("node.yaml", project.hitrun("snapshot", *project.on_simulator(good.name)).stdout)
    result = diagnose(project, "--quick", "node.yaml", machine=links + "faults: {lost: [0]}")
    assert (result.statuses["peer link[src=1,dst=2]"], result.blamed) == ("failed", [A]), result


def test_a_spec_with_the_name_of_a_shipped_one_adds_to_it(project):
    project.spec({"name": "uncorrected errors", "expect": {"device_count": 4}}, name="health")
    result = diagnose(project, "--quick", "specs", machine="devices: {2: {health: {ecc_uncorrected: 1}}}")
    assert (result.code, result.blamed, result.statuses["uncorrected errors"]) == (1, [C], "passed"), result
    failure = result.cases["uncorrected errors[device=2]"]
    assert failure["id"] == "shipped-health::uncorrected errors[device=2]"
    assert project.tool("sh", "-c", failure["rerun"]).returncode == 1


@pytest.mark.parametrize("which", ["device: {health: %s}", "devices: {1: {health: %s}}"])
def test_a_device_with_no_reading_is_not_green_in_any_report(project, which):
    unread = json.dumps(dict.fromkeys(name for name in HEALTH_NAMES if name != "pcie_max_width"))
    result = diagnose(project, "--quick", machine=which % unread, count=2)
    assert (result.code, result.verdict[:23], B in result.stdout) == (1, "hitrun: UNDECIDED: GPU ", True), result
    assert "gave no health reading" in result.junit.find(".//error").get("message")


def test_a_run_that_is_stopped_is_undecided(project):
    project.spec(shell("t", f"echo $$ > {project.path}/pid; exec sleep 300"))
    process = project.start("diagnose", "specs", *project.on_simulator(), "-k", "a::t|masks")
    read_pids(project.path / "pid")
    process.terminate()
    result = project.finish(process)
    assert (result.code, result.stdout.splitlines()[-1][:39]) == (143, "hitrun: UNDECIDED: the run was stopped "), (
        result
    )


def test_the_wheel_carries_the_checks(project):
    project.tool("sh", "-c", 'cd "$0" && "$1" -m hatchling build -t wheel -d "$2"', ROOT, sys.executable, project.path)
    names = zipfile.ZipFile(next(project.path.glob("*.whl"))).namelist()
    shipped = [path.relative_to(ROOT) for path in (ROOT / "diagnose").rglob("*") if path.is_file()]
    assert shipped
    assert [path for path in shipped if f"hitrun/data/{path}" not in names] == []


def speeds(project, figures, unit="GB/s", machine="", **keys):
    metrics = {"speed": {"pattern": "(\\S+)", "unit": unit}}
    figure = f"{{{{ {figures}[{'src][dst' if keys.get('each') else 'device'}] }}}}"
    project.spec({"name": "t", "each": "device", "run": ["echo", figure], "expect": {"metrics": metrics}, **keys})
    return diagnose(project, "specs", "--only", "a::t", count=len(figures), machine=machine)


def test_a_device_more_than_a_tenth_behind_its_best_sibling_is_bad(project):
    slow = speeds(project, [100, 89, 95, 95])
    assert (slow.code, slow.blamed) == (1, [B]), slow
    assert f"BAD: {B}: speed is 89 GB/s, 11% behind its best sibling's 100" in slow.verdict
    assert slow.junit.find(".//error") is not None
    assert speeds(project, [100, 90, 95, 95]).code == 0
    assert speeds(project, [100, 10, 10, 10]).blamed == [B, C, D]
    assert speeds(project, [50, 100]).blamed == [A]
    assert speeds(project, [100, 50, 100, 100], unit="GiB").code == 0
    assert speeds(project, [100, 50, 100, 100], tags=["timed"]).code == 0


def test_a_slow_device_that_is_busy_is_undecided_though_no_check_asked_whether_it_is(project):
    machine = f"devices: {{1: {{health: {{{BUSY}}}}}}}"
    result = speeds(project, [100, 50], machine=machine)
    assert (result.code, result.verdict.startswith(f"hitrun: UNDECIDED: GPU {B} is busy")) == (1, True), result
    assert speeds(project, [100, 50, 50], machine=machine).blamed == [C]
    assert speeds(project, [100, 100], machine=machine).code == 0


def test_one_short_route_makes_no_other_link_slow(project):
    assert speeds(project, [[0, 20, 9, 9], [20, 0, 9, 9], [9, 9, 0, 20], [9, 9, 20, 0]], each="pair").code == 0


def test_a_slow_link_is_named_by_both_ends(project):
    result = speeds(project, [[0, 9, 9], [9, 0, 4], [9, 9, 0]], each="pair")
    assert f"BAD: the link between {B} and {C}: speed is 4 GB/s" in result.verdict


def test_a_retry_does_not_clear_a_device(project):
    once = f"test {{{{ device }}}} != 2 -o -e {project.path}/tried || {{ touch {project.path}/tried; exit 1; }}"
    project.spec(shell("t", once, each="device"))
    result = diagnose(project, "specs", "--only", "a::t", "--retries", "1")
    assert (result.code, result.statuses["t[device=2]"], result.blamed) == (1, "flaky", [C]), result


def test_a_flaky_test_on_any_device_is_named_with_its_card(project):
    project.spec(shell("t", "test $ROCR_VISIBLE_DEVICES != 0"))
    result = diagnose(project, "specs", "--only", "a::t", "--retries", "1")
    assert result.verdict.startswith(f"hitrun: BAD: {A}: a::t passed only on a retry: exit_code"), result


def test_undecided_never_exits_with_0(monkeypatch):
    monkeypatch.setattr(diagnose_command, "run", lambda *_: 0)
    said, options = [], Options(*(field.type() for field in structs.fields(Options)))
    assert diagnose_command.diagnose(options, SimpleNamespace(say=said.append)) == 1
    assert said[-1].startswith("hitrun: UNDECIDED")


@pytest.mark.parametrize(
    ("kind", "message", "condition"),
    [
        (Kind.RUNTIME_HUNG, "any words", Condition.BAD),
        (Kind.SURVIVOR, "any words", Condition.BAD),
        (Kind.OTHER, "7 survived SIGKILL, and did not answer a device query", Condition.UNDECIDED),
    ],
)
def test_the_kind_of_an_error_decides_and_not_its_words(tmp_path, kind, message, condition):
    with Journal.create(tmp_path) as journal:
        report = journal.report(RunInfo("amd"))
        report.extend([CaseResult("a::t", "t", "a", "passed", 0.0), problem("p", message, kind)])
        assert node_verdict(report, []).condition is condition


def test_with_every_check_made_the_node_is_healthy(tmp_path):
    with Journal.create(tmp_path) as journal:
        report = journal.report(RunInfo("amd"))
        report.extend([CaseResult("a::t", "t", "a", "passed", 0.0)])
        assert node_verdict(report, []).text.startswith("hitrun: HEALTHY: ")
        assert node_verdict(report, ["a::u"]).text.startswith("hitrun: NO FAULT FOUND ")


def test_last_failed_is_refused(project):
    result = diagnose(project, "--last-failed")
    assert (result.code, "takes no --last-failed" in result.stderr) == (2, True)


def test_quick_names_the_user_s_tests_that_it_leaves_out(project):
    project.spec(shell("runs", "false"), {"name": "calls", "call": "hipFree(0)"}, shell("off", "false", tags="off"))
    result = diagnose(project, "--quick", "specs", "--skip-tag", "off")
    assert (result.code, result.verdict.endswith(", a::runs, a::calls")) == (0, True), result
    assert "diagnose did not check: memory, copies, arithmetic" in (result.out / "report.html").read_text()


def test_a_slow_device_is_found_though_a_reading_is_lacking(project):
    expect = {"health": {"throttled": False}, "metrics": {"s": {"pattern": r"s (\d+)", "unit": "GB/s"}}}
    project.spec(shell("t", "test {{ device }} = 1 && echo s 5 || echo s 100", each="device", expect=expect))
    result = diagnose(project, "specs", "--only", "a::t", machine="device: {health: {throttled: null}}")
    assert (result.code, result.statuses["t[device=1]"], result.blamed) == (1, "skipped", [B]), result


def test_a_device_that_the_run_retires_is_in_the_verdict(project):
    project.spec(shell("t", "test $ROCR_VISIBLE_DEVICES != 0", matrix={"n": list(range(40))}))
    result = diagnose(project, "specs", "-k", "a::t", "-j", "1")
    assert (result.code, result.statuses[A], result.blamed) == (1, "error", [A]), result


def test_checks_that_fail_on_one_device_are_not_run_again(project):
    project.spec(
        shell("t", "echo >> {{ spec_dir }}/runs; test {{ device }} != 0", each="device", matrix={"n": [*"abcdef"]})
    )
    result = diagnose(project, "specs", "-k", "a::t")
    assert (result.blamed, len((project.path / "specs/runs").read_text())) == ([A], len(result.statuses)), result


def test_slurm_shards_are_refused(project):
    assert "give --slurm-nodes" in diagnose(project, "--slurm", "2").stderr


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    """A user's copy of the shipped specs, in which the kernels are built for the host."""
    copy = tmp_path_factory.mktemp("copy") / "diagnose"
    shutil.copytree(ROOT / "diagnose", copy)
    for path in (copy / "memory.yaml", copy / "arithmetic.yaml"):
        flags = json.dumps(["-O2", "-Wall", "-Werror", "-include", str(DATA / "kernels_on_host.h")])
        text = path.read_text().replace("requires: {hardware: true}", "host_only: true")
        path.write_text(text.replace("[-O2]", flags))
    return copy


# Fewer blocks, so that the last has work.
SMALL = "device: {attributes: {MultiprocessorCount: 1}}"


@pytest.mark.slow
def test_a_copy_of_the_shipped_specs_runs_beside_them(project, on_host):
    result = diagnose(project, on_host, "--burn", "0.5", count=2, machine=SMALL)
    unchecked = "shipped-arithmetic::under load, shipped-memory::patterns"
    assert (result.code, result.verdict) == (0, f"hitrun: NO FAULT FOUND in 2 devices. Not checked: {unchecked}")
    burn = result.cases["under load[device=1]"]
    assert burn["environment"]["HITRUN_BURN_SECONDS"] == "0.5"
    assert burn["duration"] >= 0.5


def test_a_burn_is_added_to_the_timeout_of_tests_with_its_tag(project):
    project.spec(
        shell("burn", "sleep 0.2; echo $HITRUN_BURN_SECONDS", tags=["burn"], timeout=0.01),
        shell("other", "echo $HITRUN_BURN_SECONDS"),
    )
    result = project.run("--burn", "10m")
    assert [(case["status"], case["stdout"]) for case in result.cases.values()] == [
        ("passed", "600\n"),
        ("passed", "\n"),
    ]


@pytest.mark.parametrize(
    ("test", "variables", "words"),
    [
        ("patterns", {"HITRUN_SPOIL": "memory"}, "memory has 1 wrong of 2097152 words"),
        ("patterns", {"LOST_KERNEL": "fill"}, "memory has 262144 wrong of 2097152 words"),
        ("patterns", {"LOST_KERNEL": "compare"}, "a kernel read 1835008 of 2097152 words"),
        ("under load", {"HITRUN_SPOIL": "first-product"}, "product 1 is wrong in row 255"),
        (
            "under load",
            {"HITRUN_SPOIL": "arithmetic"},
            "product 2 has 1 wrong of 65536 elements, such as one in row 255",
        ),
        ("under load", {"LOST_KERNEL": "multiply"}, "product 1 is wrong in row 24"),
        ("under load", {"LOST_KERNEL": "compare"}, "a kernel read 57344 of 65536 elements"),
    ],
)
def test_the_kernels_catch_a_spoiled_value_and_work_that_was_not_done(project, on_host, test, variables, words):
    options = ("-k", test, "--inherit-env", "LOST_KERNEL")
    result = diagnose(project, on_host, *options, count=1, machine=SMALL, env=variables)
    assert (result.code, result.verdict.startswith(f"hitrun: BAD: {A}: {words}")) == (1, True), result


@pytest.mark.parametrize(("compiler", "arch"), [("hipcc", "gfx90a"), ("nvcc", "sm_90")])
def test_the_programs_build_for_both_vendors(project, compiler, arch):
    need(compiler)
    folder = Path(project.hitrun("--diagnose-dir").stdout.strip())
    assert project.hitrun("check", folder).code == 0
    result = project.hitrun("build", folder, "--arch", arch)
    assert (result.code, "hitrun: 5 built" in result.stdout) == (0, True), result


def test_it_names_a_lost_card_and_does_not_advise_itself(project):
    result = diagnose(project, "--quick", machine="faults: {lost: [1]}")
    assert f"card {B} is missing from the runtime" in result.stdout
    assert "run `hitrun diagnose`" not in result.stdout + (result.out / "report.html").read_text()
