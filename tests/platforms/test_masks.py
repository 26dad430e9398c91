"""The simulator reads masks as the vendors do, and hitrun's rewriting never leaves the run's devices."""

import json
import subprocess

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness import DATA, Project
from hitrun.plan.masked import most_shown
from hitrun.platforms.inventory import Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import CUDA, HIP, ROCR, UnsafeMaskError

AMD_UUIDS = ["GPU-babababababababa", "GPU-abbaabbaabbaabba", "GPU-babaabbaabbababa", "GPU-abbababababaabba"]
NVIDIA_UUIDS = [
    f"{kind}-{digit * 8}-aaaa-bbbb-cccc-{'d' * 12}" for kind, digit in zip(["GPU"] * 4, "abcd", strict=True)
]


class Machine:
    """Asks the probe directly, under any variables."""

    def __init__(self, folder, builds, model, uuids):
        project = Project(folder, builds)
        devices = {index: {"uuid": uuid} for index, uuid in enumerate(uuids)}
        machine = project.write(f"{model}.yaml", json.dumps({"model": model, "devices": devices}))
        project.spec({"name": "t", "run": "printenv LD_LIBRARY_PATH HITRUN_SIM_MACHINE"})
        library_path, records = project.run(sim=machine).cases["t"]["stdout"].split()
        self.env = {"LD_LIBRARY_PATH": library_path, "HITRUN_SIM_MACHINE": records}
        self.probe = project.on_simulator(model)[-1] / ".hitrun/drivers/probe"
        self.uuids = uuids

    def look(self, variables):
        said = subprocess.check_output([self.probe], env=self.env | variables, text=True)
        return msgspec.json.decode(said.partition(": ")[2], type=Inventory)

    def physical(self, variables):
        return [self.uuids.index(device.uuid) for device in self.look(variables).devices]


@pytest.fixture(scope="module")
def machines(tmp_path_factory, shared_builds):
    kinds = {"amd": ("mi300x", AMD_UUIDS), "nvidia": ("h200", NVIDIA_UUIDS), "one h200": ("h200", NVIDIA_UUIDS[:1])}
    return {name: Machine(tmp_path_factory.mktemp("m"), shared_builds, *kind) for name, kind in kinds.items()}


def rows(name):
    return [line.split("\t") for line in (DATA / name).read_text().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize(("variables", "devices"), rows("masks-amd.tsv"))
def test_amd_rules(machines, variables, devices):
    assert machines["amd"].physical(json.loads(variables)) == json.loads(devices)


@pytest.mark.parametrize(("mask", "error", "count"), rows("masks-nvidia.tsv"))
def test_nvidia_rules(machines, mask, error, count):
    uuid = NVIDIA_UUIDS[0]
    mask = json.loads(mask.replace("UUID8", uuid[:12]).replace("UUIDlower", uuid.lower()).replace("UUID", uuid))
    seen = machines["one h200"].look({} if mask is None else {CUDA: mask})
    assert seen.error == {"cudaSuccess": 0, "cudaErrorNoDevice": 100, "cudaErrorInvalidDevice": 101}[error]
    assert len(seen.devices) == int(count.replace("-", "0"))


ODD = ["", " 1", "01", "+2", "-0", "0x1", "1x", "all", "-1", "7", '"0"']


def masks_of(platform):
    uuids = AMD_UUIDS if platform == "amd" else NVIDIA_UUIDS
    ordinal = st.sampled_from("0123")
    entries = ordinal | ordinal | st.sampled_from(ODD) | st.sampled_from([*uuids, *(uuid[:9] for uuid in uuids)])
    mask = (
        st.lists(entries, min_size=1, max_size=4)
        | st.lists(ordinal, min_size=1, unique=True)
        | st.lists(st.sampled_from(uuids), min_size=1, unique=True)
    )
    return st.dictionaries(
        st.sampled_from([ROCR, HIP, CUDA] if platform == "amd" else [CUDA]), mask.map(",".join), min_size=1
    )


def inherit(machine, platform, inherited):
    devices = machine.look(inherited).devices
    assume(devices)
    space = DeviceSpace.inherited(platform, inherited, devices, machine.look)
    return space, [machine.uuids.index(each.uuid) for each in devices]


@pytest.mark.parametrize("platform", ["amd", "nvidia"])
@settings(max_examples=250)
@given(data=st.data())
@pytest.mark.slow
def test_no_mask_reaches_outside_the_run(machines, platform, data):
    machine = machines[platform]
    space, own = inherit(machine, platform, data.draw(masks_of(platform)))
    try:
        variables = space.under(data.draw(masks_of(platform)))
    except UnsafeMaskError:
        variables = space.showing()
    assert set(machine.physical(variables)) <= set(own)


@pytest.mark.parametrize("platform", ["amd", "nvidia"])
@settings(max_examples=150)
@given(data=st.data())
@pytest.mark.slow
def test_ordinals_count_the_runs_devices(machines, platform, data):
    machine = machines[platform]
    space, own = inherit(machine, platform, data.draw(masks_of(platform)))
    held = data.draw(st.lists(st.sampled_from(range(len(own))), unique=True))
    wanted = [own[ordinal] for ordinal in held]
    assert machine.physical(space.showing(held)) == wanted
    variable = data.draw(st.sampled_from([ROCR, HIP, CUDA] if platform == "amd" else [CUDA]))
    assert machine.physical(space.under({variable: ",".join(map(str, [*held, len(own), 0]))})) == wanted


@pytest.mark.parametrize("platform", ["amd", "nvidia"])
@settings(max_examples=200)
@given(data=st.data())
@pytest.mark.slow
def test_no_mask_shows_more_than_is_planned_for(machines, platform, data):
    machine, mask = machines[platform], data.draw(masks_of(platform))
    space, _ = inherit(machine, platform, {})
    meant = space.meant_by(mask)
    assert len(machine.physical(mask)) <= most_shown(space, mask)
    assert meant is None or len(meant) == most_shown(space, mask)


@pytest.mark.parametrize("sim", ["mi300x:2", "h200:2"])
def test_a_mask_that_shows_fewer_than_gpus_is_a_skip(project, sim):
    def masked(name, mask, gpus, **expect):
        return {"name": name, "run": "true", "mask": mask, "gpus": gpus, "expect": expect}

    short = {"1,2": 2, "3": 1, "all": 1, "0,0": 2, "0,all": 2, "GPU-ffffffff": 1}
    project.spec(
        *(masked(f"<{mask}>", mask, gpus) for mask, gpus in short.items()),
        masked("enough", "1,0", 2),
        masked("every", "3", "all"),
        masked("stated", "1,2", 2, devices=[1]),
        masked("counted", "3", 1, device_count=0),
        masked("wrong", "1,2", 2, devices=[1, 0]),
    )
    result = project.run(sim=sim)
    assert list(result.statuses.values()) == ["skipped"] * 6 + ["passed"] * 4 + ["failed"], result
    assert result.cases["<1,2>"]["message"] == "has `gpus: 2`, and its mask shows 1 here"


def test_a_mask_that_shows_only_missing_devices_is_a_skip(project):
    masks = ["2,3", "1,2", "1,0", "99"]
    tests = [{"name": f"<{mask}>", "run": "true", "mask": mask} for mask in masks]
    project.spec(*tests, {"name": "counted", "run": "true", "mask": "2,3", "expect": {"device_count": 0}})
    result = project.run(sim="mi300x:2")
    assert list(result.statuses.values()) == ["skipped"] + ["passed"] * 4, result
    assert result.cases["<2,3>"]["message"] == "its mask needs 4 devices, and the run has 2"


def test_a_mask_is_rewritten_within_an_inherited_one(project):
    project.spec(
        {"name": "second", "mask": "1", "expect": {"devices": [1]}},
        {"name": "past the run", "mask": "2", "expect": {"device_count": 0}},
        {"name": "unsafe", "mask": "0x", "expect": {"device_count": 1}},
    )
    result = project.run(sim="h200:4", env={CUDA: "2,3"})
    assert result.statuses == {"second": "passed", "past the run": "passed", "unsafe": "skipped"}
    assert result.cases["second"]["environment"] == {CUDA: "3"}


def test_a_mask_reaches_the_runtime_as_written_on_a_whole_machine(project):
    project.spec({"name": "t", "mask": " 01,x", "run": f"printenv {HIP}"})
    assert project.run().cases["t"]["stdout"] == " 01,x\n"


def test_a_program_is_not_green_on_a_runtime_that_ignores_its_lease(project):
    project.spec(
        {"name": "one", "run": "true", "matrix": {"n": [1, 2, 3]}}, {"name": "all", "run": "true", "gpus": "all"}
    )
    result = project.run(sim=project.write("m.yaml", "model: mi300x\ncount: 2\nfaults: {ignore_masks: true}"))
    assert list(result.statuses.values()) == ["error", "error", "error", "passed"]
    assert f"does not keep to {ROCR}=0" in result.cases["one[n=1]"]["message"]


def test_mig_devices_are_leased_by_their_own_names(project):
    uuids = [uuid.replace("GPU", "MIG") for uuid in NVIDIA_UUIDS]
    devices = {index: {"uuid": uuid, "pci": "0000:05:00.0"} for index, uuid in enumerate(uuids)}
    machine = project.write("h200.yaml", json.dumps({"model": "h200", "devices": devices}))
    project.spec({"name": "t", "each": "device", "run": f"printenv {CUDA}", "expect": {"devices": ["{{ device }}"]}})
    result = project.run(sim=machine, env={CUDA: f"{uuids[3]},{uuids[1]}"})
    assert (result.code, [case["stdout"].strip() for case in result.cases.values()]) == (0, [uuids[3], uuids[1]])
