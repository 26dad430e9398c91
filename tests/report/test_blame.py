"""Code or card, from results alone: what is evidence against a card, and what only looks like it."""

import pytest
from msgspec import structs

from harness import shell
from hitrun.kinds import Kind
from hitrun.model.results import CaseResult, Host
from hitrun.report.blame import bad_cards
from hitrun.store.places import named_ordinals
from made_up_runs import devices_of, report_of
from planning import inventory_of

FOUR = inventory_of(4)
BAD = "device::0000:02:00.0"


def result(name, device, started, status="passed", **more):
    kind = more.pop("kind", Kind.OTHER if status == "failed" else None)
    return CaseResult(f"a::{name}", name, "a", status, 0.0, held=(device,), started=started, kind=kind, **more)


def on_each(bad=2, **failure):
    """Ten queries under `each: device`, which all fail on one."""
    for n in range(10):
        for device in range(4):
            more = {"status": "failed", **failure} if device == bad else {}
            yield structs.replace(result(f"t{n}[device={device}]", device, n, test=f"a::t{n}", **more), held=())


def in_turn(*, retry_passes=True, of_bad=None, **common):
    """Forty tests go round the devices. Those on device 2 fail, and are tried again on device 0."""
    for n in range(40):
        if n % 4 != 2:
            yield result(f"t{n}", n % 4, n, **common)
        else:
            more = common | (of_bad or {})
            first = result(f"t{n}", 2, n, "failed", **more)
            yield result(f"t{n}", 0, n + 0.5, "flaky" if retry_passes else "failed", tries=(first,), **more)


def named(results, devices=FOUR.devices):
    return [error.id for error in bad_cards(report_of(results, Host("n", structs.replace(FOUR, devices=devices))))]


def test_failures_that_pass_on_other_cards_name_a_card():
    assert named(on_each()) == named(on_each(kind=Kind.TIMEOUT)) == named(in_turn()) == [BAD]


def test_programs_under_each_device_are_left_to_the_cross_check():
    assert named(structs.replace(each, held=named_ordinals(each)) for each in on_each()) == []


@pytest.mark.parametrize(
    "failure",
    [
        {"beside": ("a::other",)},
        {"batched": True},
        {"kind": Kind.SANITIZER},
        {"kind": Kind.FIXTURE},
        {"kind": Kind.NOT_STARTED},
        {"kind": Kind.SKIP_AS_FAILURE},
        {"kind": Kind.PASSED_UNDER_XFAIL},
        {"unfinished": True},
        {"status": "xfailed"},
        {"status": "skipped"},
    ],
)
def test_what_is_no_evidence(failure):
    assert named([*on_each(**failure), result("bug", 0, 0, "failed")]) == []


@pytest.mark.parametrize("others", [{"exit_code": 1}, {"status": "skipped"}, {"status": "xfailed"}])
def test_only_a_true_pass_speaks_against_another_card(others):
    assert named(each if each.fails else structs.replace(each, **others) for each in on_each()) == []


def test_bugs_that_happen_to_land_on_one_card_do_not_name_it():
    assert named(in_turn(retry_passes=False)) == []


def test_one_pass_elsewhere_does_not_vouch_for_every_repeat():
    def repeats(n):
        status = "failed" if n % 4 == 2 else "passed"
        return result(f"t{n % 4}[repeat={n}]", n % 4, n, status, base=f"a::t{n % 4}")

    assert named([*map(repeats, range(80)), result("t2[repeat=99]", 0, 99, base="a::t2")]) == []


def test_a_flaky_program_whose_batch_had_one_card_does_not_name_it():
    def with_a_batch(command):
        batch = result("other", 2, 99, batched=True, command=(command,), test="a::p")
        return named([*in_turn(command=("all",), of_bad={"command": (command,)}, test="a::p"), batch])

    assert (with_a_batch("flaky"), with_a_batch("all")) == ([], [BAD])


def test_flaky_tests_with_a_mask_do_not_name_their_card():
    assert named(in_turn(of_bad={"masked": True})) == []


def test_a_card_is_compared_only_with_other_cards_of_its_model():
    assert named(on_each(), devices_of("gfx942", "gfx942", "gfx90a", "gfx942")) == []
    assert named(on_each(), [structs.replace(device, pci="0000:02:00.0") for device in FOUR.devices]) == []


def test_partitions_are_named_by_their_card():
    addresses = ["0000:01:00.0", "0000:01:00.1", "0000:02:00.1", "0000:03:00.0"]
    devices = [structs.replace(device, pci=pci) for device, pci in zip(FOUR.devices, addresses, strict=True)]
    assert named(on_each(), devices) == [BAD]


def test_hosts_are_not_compared_and_a_card_has_its_host():
    results = [each.on_node("m") for each in on_each()] + [each.on_node("n") for each in on_each(bad=None)]
    assert [each.id for each in bad_cards(report_of(results, Host("m", FOUR), Host("n", FOUR)))] == [f"{BAD}[node=m]"]
    alone = [structs.replace(each, host=f"n{each.held[0]}", held=(0,)) for each in in_turn()]
    assert not list(bad_cards(report_of(alone, *(Host(f"n{n}", inventory_of(1)) for n in range(4)))))


def copies(count, script, **keys):
    return shell("copy", script, each="device", matrix={"n": list(range(count))}, **keys)


def test_a_card_is_named_under_each_device_beside_a_bug(project):
    project.spec(copies(8, "test $ROCR_VISIBLE_DEVICES != 2"), shell("bug", "false"), shell("own", "true", mask="1"))
    result = project.run()
    assert "A card is at fault: tests fail on GPU 0000:0b:00.0 and pass on other GPUs." in result.stdout
    assert "a::copy[n=7][device=2]" in result.cases["0000:0b:00.0"]["message"]
    assert "34 cases ran a program" in result.stdout
    assert [name for name, case in result.cases.items() if case.get("masked")] == ["own"]


def test_shards_with_too_few_failed_calls_merge_to_a_run_that_names_the_card(project):
    call = {"setup": "CHECK(hipSetDevice(device)); void* p;", "call": "hipMalloc(&p, 64)"}
    project.spec({"name": "c", "each": "device", "matrix": {"n": list(range(8))}, **call})
    project.write("sick.yaml", "model: mi300x\ncount: 4\nfaults: {broken: [2]}\n")
    for shard, mask in enumerate(["0,1,2,3", "2,3,0,1"], 1):
        part = project.run(
            "--shard", f"{shard}/2", "--out", f"s{shard}", sim="sick.yaml", env={"ROCR_VISIBLE_DEVICES": mask}
        )
        assert (part.code, "is at fault" in part.stdout) == (1, False), part
    for folders, out in ((["s1", "s2"], "all"), (["all"], "again")):
        merged = project.hitrun("merge", *folders, "--out", out)
        errors = [case.get("name") for case in merged.junit.iter("testcase") if case.find("error") is not None]
        assert (merged.code, errors) == (1, ["0000:0b:00.0"])
        assert "8 of 8 failed on it, and 0 of 24 runs" in merged.junit.find(".//error").text


def test_shards_with_a_card_each_say_where_the_failures_were(project):
    project.spec(shell("t", "test $ROCR_VISIBLE_DEVICES != 2", matrix={"n": list(range(8))}), shell("bug", "false"))
    for shard in (1, 2):
        project.run("--shard", f"{shard}/2", "--out", f"s{shard}", env={"ROCR_VISIBLE_DEVICES": str(shard)})
    assert "4 of 5 failures were on GPU 0000:0b:00.0." in project.hitrun("merge", "s1", "s2", "--out", "all").stdout
