"""`devices`, `snapshot` and machine files."""

import json

import pytest


def test_devices_shows_the_table_the_peers_and_what_masks_hide(project):
    machine = project.write("m.yaml", "model: mi300x\ncount: 4\nfaults: {dead_links: [[1, 2]]}")
    env = {"ROCR_VISIBLE_DEVICES": "1,2", "GPU_DEVICE_ORDINAL": "0"}
    shown = project.hitrun("devices", "--sim", machine, "--attributes", env=env).stdout
    for expected in (
        "2 x AMD Instinct MI300X",
        "192.0 GiB",
        " NO",
        "WarpSize",
        "=1,2 is in force",
        "hidden: physical device 3",
        "ignores it",
    ):
        assert expected in shown
    assert sorted(path.name for path in project.path.iterdir()) == ["m.yaml"]


def test_devices_names_the_mistake_of_two_masks_with_physical_ordinals(project):
    result = project.hitrun(
        "devices", "--sim", "mi300x:4", "--json", env={"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "2,3"}
    )
    assert result.code == 3
    assert "both seem to hold physical ordinals" in json.loads(result.stdout)["masks"]["warning"]
    assert "under ROCR_VISIBLE_DEVICES=2,3" in result.stderr


@pytest.mark.parametrize("model", ["mi300x", "h200"])
def test_a_capture_replays_as_the_same_machine(project, model):
    sick = project.write(
        "m.yaml",
        f"model: {model}\ncount: 3\n"
        f"devices: {{1: {{attributes: {{WarpSize: 8, EccEnabled: unsupported}}}}}}\nfaults: {{dead_links: [[0, 2]]}}",
    )
    original = json.loads(project.hitrun("devices", "--sim", sick, "--json", "--capture", "captured.yaml").stdout)
    replayed = json.loads(project.hitrun("devices", "--sim", "captured.yaml", "--json").stdout)
    assert replayed | {"simulated": ""} == original | {"simulated": ""}


def test_a_snapshot_passes_on_a_twin_and_fails_by_name_on_a_sick_node(project):
    project.write("specs/node.yaml", project.hitrun("snapshot", "--sim", "mi300x:4").stdout)

    def failures(description):
        result = project.run(sim=project.write("m.yaml", f"model: mi300x\n{description}"))
        return [each["what"] for case in result.cases.values() for each in case.get("unmet", ())]

    assert failures("count: 4\nruntime: '7.0'\ndevices: {0: {uuid: GPU-0123456789abcdef, pci: '0001:c1:00.0'}}") == []
    assert failures("count: 3") == ["device_count"]
    assert failures("count: 4\ndevices: {2: {attributes: {MultiprocessorCount: 300}}}") == [
        "MultiprocessorCount of device 2"
    ]
    assert "AccessSupported from device 3 to 1" in failures("count: 4\nfaults: {dead_links: [[1, 3]]}")


def test_a_snapshot_of_an_uneven_machine_passes_on_it(project):
    machine = project.write(
        "m.yaml", "model: mi300x\ncount: 3\ndevices: {1: {attributes: {WarpSize: 32}}}\nfaults: {dead_links: [[0, 2]]}"
    )
    project.write("specs/node.yaml", project.hitrun("snapshot", "--sim", machine).stdout)
    assert project.run(sim=machine).code == 0
    assert project.run(sim="mi300x:3").code == 1


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("model: mi300x\ncont: 2", "m.yaml:2:1: unknown key 'cont'"),
        ("count: 2", "needs `platform`"),
        ("model: h200\ncount: 1\ndevices: {3: {}}", "raise `count`"),
    ],
)
def test_a_faulty_machine_file(project, text, fault):
    result = project.hitrun("devices", "--sim", project.write("m.yaml", text))
    assert (result.code, fault in result.stderr) == (2, True)
