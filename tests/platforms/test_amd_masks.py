"""Inherited masks and leases on AMD's real runtimes: a test gets its devices, and no others."""

import json
import os
import subprocess

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3, HIP_6_3_COMPILED
from harness import Project, shell, wait_until
from hitrun.machine.leases import Leases
from hitrun.machine.machine import Devices
from hitrun.platforms import BY_NAME, masks
from hitrun.platforms.inventory import Device, Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import CUDA, HIP, ROCR, UnsafeMaskError

on_both = pytest.mark.parametrize("runtime", [HIP_5_2, HIP_6_3], ids=str)
PARTITIONS = {"model": "mi300x", "count": 2, "partitions": 2}
SHOW_LEASES = 'for file in /proc/self/fd/*; do /usr/bin/readlink "$file"; done | /usr/bin/grep /unit-'


def with_uuids(node, variables):
    return {name: mask.format(*(card.uuid for card in node.cards)) for name, mask in variables.items()}


@pytest.mark.parametrize(
    ("runtime", "topology", "inherited", "own"),
    [
        *(
            (runtime, *row)
            for runtime in (HIP_5_2, HIP_6_3)
            for row in [
                ({}, {ROCR: "3,1"}, [3, 1]),
                ({}, {CUDA: "2,2,0,9,1"}, [2, 0]),
                ({}, {ROCR: "3,0,2", HIP: "2,0", CUDA: "1"}, [2, 3]),
                ({}, {ROCR: "{2}, 01"}, [2, 1]),
                ({"denied": [1]}, {HIP: "2,1"}, [3, 2]),
            ]
        ),
        # Each reads this mask of HIP's as unset.
        (HIP_5_2, {}, {HIP: "", CUDA: "2"}, [2]),
        (HIP_6_3, {}, {HIP: '""', CUDA: "2"}, [2]),
        (HIP_5_2, {"has_uuids": False}, {ROCR: "3,1", HIP: ""}, [3, 1]),
        (HIP_6_3, {}, {HIP: "{3},0"}, [3, 0]),
        (HIP_6_3, PARTITIONS, {HIP: "{1}"}, [2]),
        (HIP_6_3, PARTITIONS, {CUDA: "{1},1"}, [2, 1]),
        (HIP_6_3, PARTITIONS, {ROCR: "0,3", HIP: "{1}"}, [3]),
    ],
    ids=str,
)
def test_a_test_sees_its_own_part_of_an_inherited_mask(project, runtime, topology, inherited, own):
    node = Node(project, runtime, **topology)
    inherited, addresses = with_uuids(node, inherited), [node.devices[index].pci for index in own]
    assert node.tool(*node.print_addresses, env=inherited).stdout.split() == addresses

    project.spec(
        {"name": "each", "each": "device", "run": node.print_addresses},
        {"name": "all", "gpus": "all", "run": node.print_addresses},
        {"name": "past the end", "mask": {"rocr": str(len(own))}, "run": node.print_addresses},
    )
    result = node.hitrun("specs", env=inherited)
    assert result.code == 0, result
    seen = [case.get("stdout", "").split() for case in result.cases.values()]
    assert seen == [*([address] for address in addresses), addresses, []]


def test_a_program_that_sets_its_own_mask_stays_inside(project):
    node = Node(project, HIP_6_3)
    project.spec({"name": "t", "run": ["env", f"{HIP}=0,1,2,3", *node.print_addresses]})
    assert node.hitrun("specs", env={HIP: "2"}).cases["t"]["stdout"].split() == [node.cards[2].pci]


def test_devices_that_nothing_tells_apart_are_not_vouched_for(project):
    project.spec(
        {"name": "twin", "mask": "1", "expect": {"devices": [1]}},
        {"name": "other card", "mask": "1", "expect": {"devices": [2]}},
        {"name": "attribute", "each": "device", "mask": "{{ device }}", "expect": {"attributes": {"WarpSize": 64}}},
    )
    result = Node(project, HIP_5_2, count=2, partitions=2).hitrun("specs")
    assert list(result.statuses.values()) == ["skipped", "failed", *["passed"] * 4], result
    assert result.cases["twin"]["message"].startswith("cannot tell which device this is")


@pytest.mark.parametrize("unset", ["", '""'])
def test_twins_keep_to_cudas_mask_where_hips_counts_as_unset(project, unset):
    project.spec(shell("t", f"echo ${ROCR}", gpus="all"))
    result = Node(project, HIP_5_2, count=2, partitions=2).hitrun("specs", env={HIP: unset, CUDA: "1,3"})
    assert result.cases["t"]["stdout"].split() == ["1,3"], result


def test_a_mask_that_may_show_either_twin_is_refused():
    twin = Device("GPU-0000000000000001", "0000:11:00.0", {}, {})
    with pytest.raises(UnsafeMaskError, match="nothing tells which of them the mask shows"):
        DeviceSpace.inherited("amd", {HIP: "0x1"}, [twin], lambda _masks: Inventory("amd", devices=(twin, twin)))


@pytest.mark.parametrize(
    ("runtime", "hip", "cuda", "in_force", "ignored"),
    [
        (HIP_6_3, '""', "1,3", CUDA, HIP),
        (HIP_6_3, "", "1,3", HIP, CUDA),
        (HIP_5_2, "", "1,3", CUDA, HIP),
        (HIP_5_2, "", "9", CUDA, HIP),
    ],
    ids=str,
)
def test_devices_names_the_mask_that_is_obeyed(project, runtime, hip, cuda, in_force, ignored):
    result = Node(project, runtime).hitrun("devices", "--json", env={HIP: hip, CUDA: cuda})
    facts = json.loads(result.stdout)["masks"]
    assert (list(facts["in_force"]), list(facts["ignored"])) == ([in_force], [ignored])


def test_no_device_under_two_masks_names_both(project):
    result = Node(project).hitrun("devices", env={ROCR: "1", HIP: "1"})
    assert f" under {ROCR}=1 and {HIP}=1. " in result.stderr


@on_both
def test_a_specs_mask_of_two_quotation_marks_counts_as_unset(project, runtime):
    node = Node(project, runtime)
    project.spec({"name": "t", "mask": {"hip": '""', "cuda": "1"}, "gpus": 1, "run": node.print_addresses})
    case = node.hitrun("specs").cases["t"]
    assert (case["status"], case["stdout"].split()) == ("passed", [node.cards[1].pci])


@pytest.mark.parametrize(("runtime", "status"), [(HIP_5_2, "error"), (HIP_6_3, "passed")], ids=str)
def test_a_program_does_not_run_under_an_empty_mask_that_shows_all(project, runtime, status):
    project.spec({"name": "t", "mask": "", "run": "true"})
    assert Node(project, runtime).hitrun("specs").statuses == {"t": status}


def test_an_attribute_that_the_headers_lack_fails_with_that_cause(project):
    project.spec({"name": "t", "expect": {"attributes": {"WallClockRate": 100000}}})
    result = Node(project, HIP_6_3_COMPILED, count=1).hitrun("specs")
    assert result.statuses == {"t": "failed"}
    assert "unsupported: the HIP headers or hip-python here lack it" in result.stdout


def leases_under(project, run, inherited):
    project.spec(shell("t", SHOW_LEASES, each="device"))
    result = run(env=inherited)
    assert result.code == 0, result
    return [case["stdout"] for case in result.cases.values()]


@pytest.mark.parametrize(
    ("runtime", "topology"), [(HIP_5_2, {}), (HIP_5_2, {"has_uuids": False}), (HIP_6_3, PARTITIONS)], ids=str
)
def test_a_device_has_one_lease_under_every_mask(project, runtime, topology):
    node = Node(project, runtime, **topology)

    def run(env):
        return node.hitrun("specs", env=env)

    whole = leases_under(project, run, {})
    assert len(set(whole)) == 4
    assert leases_under(project, run, {ROCR: "3,1", HIP: "1,0"}) == [whole[1], whole[3]]


@pytest.mark.parametrize(
    ("first", "mask", "second", "left"),
    [
        (HIP_6_3_COMPILED, "1", HIP_5_2, ["2", "3"]),
        (HIP_5_2, "01,0", HIP_6_3_COMPILED, ["2", "3"]),
        (HIP_6_3_COMPILED, "1", HIP_6_3_COMPILED, ["0", "2", "3"]),
    ],
    ids=str,
)
def test_runs_on_two_runtimes_never_hold_one_partition(project, first, mask, second, left):
    holder, other = (Node(project, runtime, count=2, partitions=2) for runtime in (first, second))
    began, gate, log = project.path / "began", project.path / "gate", project.write("log", "")
    os.mkfifo(gate)
    project.spec(shell("holder", f"touch {began}; cat {gate}"), name="holder")
    project.spec(shell("t", f"echo ${ROCR} >> {log}", each="device"), name="other")
    holding = holder.start("specs/holder.yaml", "--out", "holder", env={ROCR: mask})
    wait_until(began.exists)
    waiting = other.start("specs/other.yaml", "-j", "1", stderr=subprocess.STDOUT)
    assert any("that another hitrun holds" in line for line in waiting.stdout)
    wait_until(lambda: len(log.read_text().split()) >= len(left))
    assert sorted(log.read_text().split()) == left
    gate.write_text("")
    assert (project.finish(holding).code, project.finish(waiting).code) == (0, 0)


def half_an_mi300x(function):
    properties = {"gcnArchName": "gfx942", "multiProcessorCount": 152}
    return Device("GPU-0000000000000001", f"0000:11:00.{function}", properties, {})


def leases_of(version, *devices, slots=1):
    inventory = Inventory("amd", runtime_number=BY_NAME["amd"].encode_version(version), devices=devices)
    run = Devices(inventory, DeviceSpace("amd", (), (), False), False)
    return Leases(inventory.distinct_identities(), slots, run.cards)


@pytest.fixture
def own_leases(monkeypatch, tmp_path):
    monkeypatch.setenv("HITRUN_LEASE_DIR", str(tmp_path))


@pytest.mark.usefixtures("own_leases")
def test_a_partition_whose_twins_are_hidden_takes_its_whole_card():
    old, new = leases_of((6, 1), half_an_mi300x(0)), leases_of((6, 3), half_an_mi300x(1))
    for first, second in [(old, new), (new, old)]:
        lease = first.take(1, [0], [])
        assert second.take(1, [0], []) is None
        lease.release()


@pytest.mark.usefixtures("own_leases")
def test_one_run_uses_twins_side_by_side_and_yields_the_card_to_a_claim():
    old, new = leases_of((6, 1), half_an_mi300x(0), half_an_mi300x(0)), leases_of((6, 3), half_an_mi300x(2))
    first, second = old.take(1, [0], []), old.take(1, [1], [])
    first.release()
    assert new.take(1, [0], []) is None
    new.claim([0])
    assert old.take(1, [0], []) is None
    second.release()
    assert new.take(1, [0], []).devices == (0,)


@pytest.mark.usefixtures("own_leases")
def test_runs_on_hip_6_1_share_the_slots_of_a_whole_card():
    whole = msgspec.structs.replace(half_an_mi300x(0), properties={"gcnArchName": "gfx942", "multiProcessorCount": 304})
    leases = [leases_of((6, 1), whole, slots=2).take(1, [0], []) for _ in range(3)]
    assert [lease is not None for lease in leases] == [True, True, False]


@on_both
def test_a_run_takes_only_the_device_that_another_run_leaves(project, runtime):
    node = Node(project, runtime)
    began, gate = project.path / "began", project.path / "gate"
    os.mkfifo(gate)
    project.spec(shell("holder", f"touch {began}; cat {gate}"), name="holder")
    project.spec({"name": "t", "run": node.print_addresses, "matrix": {"n": [1, 2, 3]}}, name="other")
    holder = node.start("specs/holder.yaml", "--out", "holder", env={HIP: "2"})
    wait_until(began.exists)
    other = node.hitrun("specs/other.yaml", env={ROCR: f"{node.cards[2].uuid},1"})
    gate.write_text("")
    assert [case["stdout"].split() for case in other.cases.values()] == [[node.cards[1].pci]] * 3
    assert project.finish(holder).code == 0


class Prober:
    """Runs the compiled probe itself, which is quick enough for hundreds of masks."""

    def __init__(self, node):
        assert node.hitrun("devices").code == 0
        self._command = node.build_dir / ".hitrun/drivers/probe"
        self._env = {"LD_PRELOAD": node.env["LD_PRELOAD"]}
        self._known = {}
        uuids = [card.uuid for card in node.cards]
        odd = ["", " 1", "01", "+2", "0x1", "1x", "all", "-1", "7", '"0"', '""', "4294967297", *uuids, uuids[0][:9]]
        ordinal = st.sampled_from("0123")
        entries = st.lists(ordinal, min_size=1, unique=True) | st.lists(
            ordinal | ordinal | st.sampled_from(uuids) | st.sampled_from(odd), min_size=1, max_size=4
        )
        self.masks = st.dictionaries(st.sampled_from([ROCR, HIP, CUDA]), entries.map(",".join), min_size=1, max_size=2)

    def look(self, variables):
        key = frozenset(variables.items())
        if key not in self._known:
            # No core file is wanted from Debian's ROCr, which aborts on an empty entry.
            command = ["/bin/sh", "-c", 'ulimit -c 0; exec "$0"', self._command]
            said = subprocess.run(command, env=self._env | variables, capture_output=True, text=True).stdout
            self._known[key] = msgspec.json.decode(said.partition(": ")[2] or '{"platform": "amd"}', type=Inventory)
        return self._known[key]

    def addresses(self, variables):
        return [device.pci for device in self.look(variables).devices]

    def inherit(self, environment):
        """The run's space, and what the runtime shows any other program of this environment."""
        inherited = masks.to_inherit("amd", environment)
        assume(own := self.addresses(environment))
        return DeviceSpace.inherited("amd", inherited, self.look(inherited).devices, self.look), own


@pytest.fixture(scope="module", params=[(HIP_5_2, {}), (HIP_6_3_COMPILED, PARTITIONS)], ids=["5.2", "6.3"])
def prober(request, tmp_path_factory, shared_builds):
    runtime, topology = request.param
    return Prober(Node(Project(tmp_path_factory.mktemp("amd"), shared_builds), runtime, **topology))


@settings(max_examples=50)
@given(data=st.data())
def test_no_mask_reaches_outside_the_run(prober, data):
    space, own = prober.inherit(data.draw(prober.masks))
    try:
        variables = space.under(data.draw(prober.masks))
    except UnsafeMaskError:
        variables = space.showing()
    assert set(prober.addresses(variables)) <= set(own)


@settings(max_examples=50)
@given(data=st.data())
def test_ordinals_count_the_runs_devices(prober, data):
    space, own = prober.inherit(data.draw(prober.masks))
    held = data.draw(st.lists(st.sampled_from(range(len(own))), unique=True))
    wanted = [own[ordinal] for ordinal in held]
    assert prober.addresses(space.showing(held)) == wanted
    variable = data.draw(st.sampled_from([ROCR, HIP, CUDA]))
    assert prober.addresses(space.under({variable: ",".join(map(str, [*held, len(own), 0]))})) == wanted
