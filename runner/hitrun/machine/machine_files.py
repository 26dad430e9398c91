"""Machine files: what `--sim` simulates."""

from __future__ import annotations

import hashlib
import os
import re
from functools import cache
from typing import Any

from msgspec import Struct

from hitrun.errors import UsageError, did_you_mean
from hitrun.files import data_path
from hitrun.platforms import BY_NAME, catalogue, owner_of_arch
from hitrun.spec import grammar, matchers, shapes
from hitrun.spec.shapes import BOOLEAN, Choice, Key, ListOf, Named, Record, Scalar, whole_number
from hitrun.spec.tree import Node, read_tree

MACHINE_VARIABLE = "HITRUN_SIM_MACHINE"
MAX_DEVICES = 64
MODELS = ("mi300x", "mi210", "h200")
_DEVICE_FAULTS = ("broken", "corrupting", "lost")
# With no link, AMD's runtime still says that there are atomics.
_DEAD_LINK = {
    "amd": {"PerformanceRank": -1, "AccessSupported": 0, "NativeAtomicSupported": 1, "HipArrayAccessSupported": 0},
    "nvidia": {"PerformanceRank": 0, "AccessSupported": 0, "NativeAtomicSupported": 0, "HipArrayAccessSupported": 0},
}
_PCI = r"(?i)[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


def _answer(text: str) -> int | None:
    if text.lower() == "unsupported":
        return None
    number = shapes.parse_number(text)
    if not isinstance(number, int) or abs(number) >= 1 << 63:
        raise ValueError("a whole number, or unsupported")
    return number


def _reading(text: str) -> int:
    number = shapes.parse_number(text)
    if not isinstance(number, int) or not 0 <= number < 1 << 63:
        raise ValueError("a whole number from 0, or null if it cannot be read")
    return number


def _yes_or_no(text: str) -> int:
    return int(text if text in ("0", "1") else shapes.parse_boolean(text))


def _version(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,2}(\.\d{1,2}(\.\d{1,5})?)?", text, re.ASCII):
        raise ValueError('a version, such as "6.2"')
    return tuple(map(int, text.split(".")))


def _matching(pattern: str, wanted: str) -> Scalar:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(wanted)
        return text

    return Scalar(parse)


_ANSWER = Scalar(_answer)
_ORDINAL = Scalar(whole_number(0, MAX_DEVICES - 1))
_LINE = _matching(r"[ -~]{1,255}", "one line of ASCII text")
_P2P = Named(_ANSWER, grammar.p2p_name)
_VALUES = {
    "attributes": Key(Named(_ANSWER, grammar.attribute_name), "Attributes, each a number or unsupported."),
    "properties": Key(
        Named(lambda name: _LINE if name in catalogue.TEXT_PROPERTIES else _ANSWER, matchers.property_name),
        "Device properties.",
    ),
    "health": Key(
        Named(
            lambda name: Scalar(_yes_or_no if name == "throttled" else _reading), matchers.health_name, keeps_null=True
        ),
        "Health readings, each a number, or null if it cannot be read.",
    ),
}
_DEVICE = Record(
    {
        "uuid": Key(_LINE, "As the vendor writes it."),
        "pci": Key(_matching(_PCI, "a PCI address, such as 0000:c1:00.0"), "The full PCI address."),
        **_VALUES,
    }
)
_LINK = Record(
    {"src": Key(_ORDINAL, "From."), "dst": Key(_ORDINAL, "To."), "attributes": Key(_P2P, "What differs.")},
    required=("src", "dst", "attributes"),
)
_FAULTS = Record(
    {
        "dead_links": Key(ListOf(ListOf(_ORDINAL)), "Pairs of devices that cannot reach each other."),
        "broken": Key(ListOf(_ORDINAL), "Devices whose allocations and copies fail."),
        "corrupting": Key(ListOf(_ORDINAL), "Devices whose copies flip a bit."),
        "lost": Key(ListOf(_ORDINAL), "Devices that the runtime does not list."),
        "ignore_masks": Key(BOOLEAN, "The runtime shows every device, whatever the masks say."),
        "hang": Key(Choice("always", "masked"), "The runtime never answers; or not when a mask hides a device."),
    }
)
_MACHINE = Record(
    {
        "version": grammar.FORMAT_VERSION,
        "description": Key(shapes.TEXT, "What the machine is."),
        "model": Key(Choice(*MODELS), "A built-in model to start from."),
        "platform": Key(Choice(*catalogue.PLATFORMS), "The vendor."),
        "count": Key(Scalar(whole_number(0, MAX_DEVICES)), "How many devices."),
        "runtime": Key(Scalar(_version), "The runtime's version."),
        "driver": Key(Scalar(_version), "The driver's version."),
        "device": Key(Record(_VALUES), "What every device reports. An attribute sets its property too."),
        "devices": Key(Named(_DEVICE, lambda key: str(_ORDINAL.parse(key))), "By ordinal, exactly what differs."),
        "p2p": Key(_P2P, "What every pair reports."),
        "links": Key(ListOf(_LINK), "Pairs that differ."),
        "faults": Key(_FAULTS, "How the machine is sick."),
    }
)


class SimulatedDevice(Struct, frozen=True):
    uuid: str
    pci: str
    health: dict[str, int]  # A reading that cannot be read is absent.
    is_lost: bool  # The runtime does not list it.


class SimulatedMachine(Struct, frozen=True):
    name: str  # As `--sim` takes it.
    platform: str
    count: int
    records: str  # In the form that the simulator reads.
    devices: tuple[SimulatedDevice, ...]  # All of them, whatever the masks hide.
    driver: tuple[int, ...]


def model_path(model: str) -> str:
    return data_path("drivers", "sim", "models", f"{model}.yaml")


def implied_properties(attributes: dict[str, Any]) -> dict[str, Any]:
    """In a machine file an attribute sets its property too."""
    known = catalogue.attributes()
    return {known[name].device_property: value for name, value in attributes.items() if known[name].device_property}


def _read(path: str) -> tuple[dict[str, Any], Node]:
    root = read_tree(path) or Node({}, path, 1, 1)
    own = {key: child for key, child in shapes.entries_of(root).items() if not key.startswith("x-")}
    said: dict[str, Any] = _MACHINE.convert(root.holding(own), shapes.NO_NAMES)
    common = said.setdefault("device", {})
    common["properties"] = implied_properties(common.get("attributes", {})) | common.get("properties", {})
    if "model" in said:
        model, _ = _read(model_path(said["model"]))
        if said.get("platform", model["platform"]) != model["platform"]:
            raise own["platform"].fault(f"the model {said['model']} is on {model['platform']}")
        said["device"] = {key: model["device"][key] | common.get(key, {}) for key in _VALUES}
        said = model | said | {"p2p": model["p2p"] | said.get("p2p", {})}
    if "platform" not in said:
        raise root.fault(f"a machine file needs `platform`, or a `model` to start from: {', '.join(MODELS)}")
    return said, root


def load_machine(choice: str) -> SimulatedMachine:
    """`choice` is MODEL, MODEL:COUNT or a file."""
    model, has_count, count_text = choice.lower().partition(":")
    if model in MODELS:
        said, root = _read(model_path(model))
        try:
            said["count"] = whole_number(0, MAX_DEVICES)(count_text) if has_count else 1
        except ValueError as wanted:
            raise UsageError(f"--sim {choice}: the count must be {wanted}") from None
    elif os.path.isfile(choice):
        said, root = _read(os.path.abspath(choice))
    else:
        raise UsageError(f"--sim {choice}: no such machine file or model{did_you_mean(model, MODELS)}")
    said.setdefault("count", 1 + max(map(int, said.get("devices", ())), default=0))
    said.setdefault("runtime", (0,))
    said.setdefault("driver", said["runtime"])
    devices = tuple(_device(said, index, root) for index in range(said["count"]))
    records = "".join(f"{line}\n" for line in _records(said, devices, root))
    return SimulatedMachine(choice, said["platform"], said["count"], records, devices, said["driver"])


def _records(said: dict[str, Any], devices: tuple[SimulatedDevice, ...], root: Node) -> list[str]:
    platform, faults = said["platform"], said.get("faults", {})
    count = said["count"]
    links = {(link["src"], link["dst"]): link["attributes"] for link in said.get("links", ())}
    for pair in faults.get("dead_links", ()):
        if len(pair) != 2:
            raise root.value["faults"].fault("`dead_links` is a list of pairs, such as [[0, 1]]")
        links[pair] = links[pair[::-1]] = _DEAD_LINK[platform]
    named = [*map(int, said.get("devices", ())), *(ordinal for pair in links for ordinal in pair)]
    if named and max(named) >= count:
        raise root.fault(f"the file speaks of device {max(named)}, and the machine has {count}; raise `count`")
    sick = [(index, fault) for fault in _DEVICE_FAULTS for index in faults.get(fault, ())]
    for index, fault in sick:
        if index >= count:
            place = root.value["faults"].value[fault]
            raise place.fault(f"`{fault}` names device {index}, and the machine has {count}; raise `count`")
    lines = [
        f"machine 0 platform {platform}",
        f"machine 0 runtime {BY_NAME[platform].encode_version(said['runtime'])}",
        f"machine 0 driver {BY_NAME[platform].encode_version(said['driver'])}",
        *(f"machine 0 {fault} {faults[fault]}" for fault in ("ignore_masks", "hang") if faults.get(fault)),
        *(f"fault {index} {fault} True" for index, fault in sick),
    ]
    for index, device in enumerate(devices):
        lines += _device_records(said, index, device)
        for peer in range(count):
            answers = {} if peer == index else said.get("p2p", {}) | links.get((index, peer), {})
            known = ((catalogue.p2p()[name].definition, value) for name, value in answers.items() if value is not None)
            lines += [f"link {index} {peer}:{number} {value}" for number, value in known]
    return lines


def _made_up_uuid(platform: str, index: int) -> str:
    return BY_NAME[platform].format_uuid(hashlib.sha256(f"{platform} {index}".encode()).hexdigest())


def _device(said: dict[str, Any], index: int, root: Node) -> SimulatedDevice:
    platform, own = said["platform"], said.get("devices", {}).get(str(index), {})
    uuid = own.get("uuid") or _made_up_uuid(platform, index)
    if "uuid" in own and not re.fullmatch(BY_NAME[platform].uuid_form, uuid):
        raise root.value["devices"].fault(f"'{uuid}' is not a UUID of {platform}, such as {_made_up_uuid(platform, 0)}")
    pci = own.get("pci") or f"0000:{5 + 3 * index:02x}:00.0"
    health = said["device"].get("health", {}) | own.get("health", {})
    readable = {name: value for name, value in health.items() if value is not None}
    return SimulatedDevice(uuid, pci, readable, index in said.get("faults", {}).get("lost", ()))


@cache
def _attribute_numbers(platform: str) -> dict[str, int]:
    attributes = catalogue.attributes().values()
    return {each.name: each.number_on(platform) for each in attributes if each.simulated_on(platform)}


def _device_records(said: dict[str, Any], index: int, device: SimulatedDevice) -> list[str]:
    platform, own = said["platform"], said.get("devices", {}).get(str(index), {})
    address = [int(part, 16) for part in device.pci.partition(".")[0].split(":")]
    attributes = said["device"].get("attributes", {}) | dict(
        zip(("PciDomainID", "PciBusId", "PciDeviceId"), address, strict=True)
    )
    properties = {"name": "Simulated GPU", **said["device"]["properties"]}
    properties |= dict(zip(("pciDomainID", "pciBusID", "pciDeviceID"), address, strict=True)) | own.get(
        "properties", {}
    )
    if arch := properties.pop("arch", None):
        owner = owner_of_arch(arch)
        properties |= owner.arch_properties(arch) if owner else {"gcnArchName": arch}
    known = _attribute_numbers(platform)
    numbers = {known[name]: value for name, value in (attributes | own.get("attributes", {})).items() if name in known}
    return [
        f"device {index} uuid {device.uuid}",
        f"device {index} pci {device.pci}",
        *(f"attribute {index} {number} {value}" for number, value in numbers.items() if value is not None),
        *(f"property {index} {name} {value}" for name, value in properties.items() if value is not None),
    ]
