"""`devices`, `snapshot` and captures on AMD's real runtimes."""

import json

import pytest
import yaml

from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3

on_both = pytest.mark.parametrize("runtime", [HIP_5_2, HIP_6_3], ids=str)
NODES = {
    "5.2, 1 card": (HIP_5_2, {"count": 1}),
    "5.2, 4 with no links": (HIP_5_2, {"links": "none"}),
    "5.2, 8 in two hives": (HIP_5_2, {"count": 8, "links": 4}),
    "5.2, one denied": (HIP_5_2, {"denied": [0], "links": "pcie"}),
    "6.3, 1 card": (HIP_6_3, {"model": "mi300x", "count": 1}),
    "6.3, 4 with no links": (HIP_6_3, {"links": "none"}),
    "6.3, 8 on xGMI": (HIP_6_3, {"model": "mi300x", "count": 8}),
    "6.3, one denied": (HIP_6_3, {"denied": [0], "links": "pcie"}),
    "6.3, partitions": (HIP_6_3, {"model": "mi300x", "count": 2, "partitions": 4, "links": "pcie"}),
}
on_each_node = pytest.mark.parametrize(("runtime", "topology"), NODES.values(), ids=NODES)


def inventory(node, *words, **how):
    result = node.hitrun("devices", "--json", *words, **how)
    assert result.code == 0, result
    return json.loads(result.stdout)


def failures(result):
    return [each["what"] for case in result.cases.values() for each in case.get("unmet", ())]


@on_both
def test_devices_shows_the_cards_and_what_a_mask_hides(project, runtime):
    node = Node(project, runtime, denied=[1])
    shown = node.hitrun("devices", env={"ROCR_VISIBLE_DEVICES": "2,0"}).stdout
    rows = [line.split() for line in shown.splitlines() if "GiB" in line]
    assert [row[-2:] for row in rows] == [[node.cards[index].pci, node.cards[index].uuid] for index in (3, 0)]
    assert " ".join(rows[0][:-2]) == "0 AMD Instinct MI210 gfx90a:sramecc+:xnack- 64.0 GiB 104"
    assert f"amd, HIP {runtime.version}." in shown
    assert f"hidden: physical device 1, AMD Instinct MI210 at {node.cards[2].pci}" in shown
    assert node.cards[1].pci not in shown


@on_both
@pytest.mark.parametrize(("links", "rank", "access"), [("xgmi", 4, 1), ("pcie", 2, 1), ("none", -1, 0)])
def test_devices_shows_each_kind_of_link(project, runtime, links, rank, access):
    answers = [link["attributes"] for link in inventory(Node(project, runtime, count=2, links=links))["links"]]
    assert [(each["PerformanceRank"], each["AccessSupported"]) for each in answers] == [(rank, access)] * 2


def test_the_platform_is_found_by_its_driver(project):
    result = project.hitrun("devices", env=Node(project, HIP_6_3, count=1).env)
    assert "1 x AMD Instinct MI210" in result.stdout or "both AMD's and NVIDIA's" in result.stderr, result


@on_both
@pytest.mark.parametrize(
    ("topology", "what"), [({"may_open_kfd": False}, "/dev/kfd"), ({"denied": [0, 1]}, "any /dev/dri/renderD*")]
)
def test_a_missing_permission_is_named(project, runtime, topology, what):
    node = Node(project, runtime, count=2, **topology)
    project.spec({"name": "t", "expect": {"device_count": 2}})
    for command in ("devices", "specs"):
        result = node.hitrun(command)
        assert (result.code, f"no permission to open {what}:" in result.stderr) == (3, True), result


def test_no_permission_is_blamed_for_what_a_mask_hides(project):
    result = Node(project, HIP_5_2, count=2, denied=[0]).hitrun("devices", env={"ROCR_VISIBLE_DEVICES": "1"})
    assert (result.code, "under ROCR_VISIBLE_DEVICES=1" in result.stderr) == (3, True)
    assert "permission" not in result.stderr


@on_each_node
def test_a_snapshot_holds_on_its_own_node(project, runtime, topology):
    node = Node(project, runtime, **topology)
    project.write("specs/node.yaml", node.hitrun("snapshot").stdout)
    result = node.hitrun("specs")
    count = len(node.devices) - len(topology.get("denied", ()))
    assert (result.code, list(result.statuses.values())) == (0, ["passed"] * (1 + count * count)), result


@pytest.mark.parametrize(("model", "height"), [("mi210", 16384), ("mi300x", None)])
def test_a_snapshot_pins_the_limits_of_images_only_where_there_are_images(project, model, height):
    node = Node(project, HIP_6_3, model, count=1)
    first, second = (node.hitrun("snapshot").stdout for _ in range(2))
    assert first == second
    assert yaml.safe_load(first)["tests"][1]["expect"]["attributes"].get("MaxTexture2DHeight") == height


def test_a_snapshot_of_64_partitions_holds_and_finds_other_links(project):
    def node(links):
        return Node(project, HIP_6_3, "mi300x", count=8, partitions=8, links=links)

    project.write("specs/node.yaml", node(4).hitrun("snapshot").stdout)
    pairs = ("-k", r"src=(0|63),dst=(1|31|32)\]")
    assert list(node(4).hitrun("specs", *pairs).statuses.values()) == ["passed"] * 6
    assert failures(node("xgmi").hitrun("specs", *pairs)) == [
        f"PerformanceRank from device {src} to {dst}" for src, dst in ((0, 32), (63, 1), (63, 31))
    ]


@on_both
def test_a_snapshot_fails_by_name_on_another_node(project, runtime):
    taken = Node(project, runtime, count=2).hitrun("snapshot")
    assert (taken.stderr, "Warning" in taken.stdout) == ("", False)
    project.write("specs/node.yaml", taken.stdout)
    assert failures(Node(project, runtime, count=2, denied=[1]).hitrun("specs")) == ["device_count"]
    unlinked = Node(project, runtime, count=2, links="none").hitrun("specs")
    assert "AccessSupported from device 1 to 0" in failures(unlinked)


@on_both
@pytest.mark.parametrize(
    ("links", "env", "warning"),
    [
        ("none", {}, "pins dead links, with no peer access from device 0 to 1, 0 to 2, "),
        ("xgmi", {"HIP_VISIBLE_DEVICES": "3,1"}, "is taken under a mask, as HIP_VISIBLE_DEVICES=3,1. "),
    ],
)
def test_a_snapshot_warns_of_what_it_may_pin_by_mistake(project, runtime, links, env, warning):
    node = Node(project, runtime, links=links)
    taken = node.hitrun("snapshot", env=env)
    assert (taken.code, taken.stderr.count("\n")) == (0, 1)
    assert taken.stderr.startswith(f"hitrun: warning: this snapshot {warning}")
    assert taken.stdout.startswith(f"# Warning: this snapshot {warning}")
    project.write("specs/node.yaml", taken.stdout)
    assert node.hitrun("specs", env=env).code == 0


@on_each_node
def test_a_capture_replays_as_the_same_node(project, runtime, topology):
    real = inventory(Node(project, runtime, **topology), "--capture", "node.yaml")
    replay = project.hitrun("devices", "--json", *project.on_simulator("node.yaml"))
    assert replay.code == 0, replay
    replayed = json.loads(replay.stdout)
    for key in ("runtime", "driver_number", "links"):
        assert replayed[key] == real[key]
    for device, copy in zip(real["devices"], replayed["devices"], strict=True):
        assert [copy[key] for key in ("uuid", "pci", "attributes")] == [
            device[key] for key in ("uuid", "pci", "attributes")
        ]
        # The simulator's record has fields that an older runtime's lacks.
        assert {name: copy["properties"][name] for name in device["properties"]} == device["properties"]
