"""The simulator answers as AMD's real runtime does, which runs here over the stand-in for the kernel driver."""

import ctypes
import itertools
import json
import re
import sys

import pytest

import hip_sessions
from amd.node import Node
from amd.runtimes import HIP_5_2, HIP_6_3
from harness import ROOT, Project
from hitrun.platforms import catalogue
from hitrun.platforms.variables import HIP

SEED = 14
# The differences that are meant. docs/amd-runtime.md lists them too.
EXCEPTIONS = (
    # On a card with no image support the runtime leaves these unset, and they change from one process to the next.
    r"hipDeviceGetAttribute\(int, MaxTexture(2DHeight|3DHeight|3DDepth), .*, simulated \[0, 0\]",
    r"property max(Texture|Surface)[23]D\[[12]\]: .*, simulated 0 ",
    # Addresses, which change likewise.
    r"hipDeviceGetAttribute\(size, Hdp(Mem|Reg)FlushCntl, \d\): real \[0, \d+\], simulated \[0, ",
    r"property hdp(Mem|Reg)FlushCntl: ",
    # The runtime only echoes the stand-in, which plays a kernel driver that is too old for it.
    r"hipDeviceGetAttribute\(int, VirtualMemoryManagementSupported, \d\): real \[0, 0\], simulated \[0, 1\]",
    # Errors that later versions added or renamed, and that specs may name.
    r"hipGetErrorName\((911|912|914|915|916|1054)\)",
    # The simulator has no copy of AMD's sentences.
    r"hipGetErrorString\(1\): .*, simulated \['hipErrorInvalidValue'\]",
)
C_TYPES = {"char": ctypes.c_char, "int": ctypes.c_int, "unsigned int": ctypes.c_uint, "hipUUID": ctypes.c_char * 16}


def c_type(field):
    single = C_TYPES.get(field.type, ctypes.c_size_t)
    return single * field.length if field.length else single


class Properties(ctypes.Structure):
    _fields_ = [(field.name, c_type(field)) for field in catalogue.fields()]


def properties_in(digits):
    record = Properties.from_buffer_copy(bytes.fromhex(digits).ljust(ctypes.sizeof(Properties), b"?"))
    found = {}
    for field in catalogue.fields():
        value = getattr(record, field.name)
        if isinstance(value, ctypes.Array):
            found |= {f"{field.name}[{index}]": each for index, each in enumerate(value)}
        else:
            found[field.name] = value
    return found


def by_question(call, answer):
    """An answer under the name of what was asked. The properties are one answer for each field."""
    name, *arguments = call
    if name == hip_sessions.PROPERTIES and answer[0] == 0:
        return {f"property {field}": value for field, value in properties_in(answer[1]).items()}
    names = {each.number: each.name for each in catalogue.attributes().values()}
    if name == "hipDeviceGetAttribute" and arguments[1] in names:
        arguments[1] = names[arguments[1]]
    return {f"{name}({', '.join(map(str, arguments))})": answer}


def differences_in(call, real, simulated):
    if "the process ended" in str(real[0]):
        return [f"{call} on the real runtime: {real[0]}"]
    if real == simulated:
        return []
    real, simulated = by_question(call, real), by_question(call, simulated)
    differing = [question for question in real | simulated if real.get(question) != simulated.get(question)]
    return [f"{question}: real {real.get(question)}, simulated {simulated.get(question)}" for question in differing]


class Twins:
    """A made-up node under a real runtime, and the simulator with a model and that node's addresses."""

    def __init__(self, project, model, machine=None, runtime=HIP_6_3, count=hip_sessions.COUNT, **shape):
        self.project = project
        self.node = Node(project, runtime, model, count, **shape)
        self.uuids = [each.card.uuid for each in self.node.devices]
        self.pci = self.node.cards[1].pci
        devices = {
            each.index: {"uuid": each.card.uuid, "pci": f"{each.card.pci[:-1]}{each.partition}"}
            for each in self.node.devices
        }
        file = project.write("machine.yaml", json.dumps({"model": model, "devices": devices, **(machine or {})}))
        project.spec({"name": "t", "run": "printenv LD_LIBRARY_PATH HITRUN_SIM_MACHINE"})
        folders, records = project.run(sim=file).cases["t"]["stdout"].split()
        self.simulator = f"{folders.split(':')[0]}/libamdhip64.so"
        self.simulator_env = {"HITRUN_SIM_MACHINE": records}

    @staticmethod
    def _answers(tool, library, sessions, env=None):
        command = (sys.executable, "-IS", ROOT / "tests/support/hip_caller.py", library)
        done = tool(*command, input=json.dumps(sessions), env=env)
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    def real(self, sessions):
        return self._answers(self.node.tool, self.node.runtime.library, sessions)

    def simulated(self, sessions):
        return self._answers(self.project.tool, self.simulator, sessions, self.simulator_env)

    def differences(self, sessions):
        """Those that no exception covers."""
        found = []
        both = zip(sessions, self.real(sessions), self.simulated(sessions), strict=True)
        for number, (session, real, simulated) in enumerate(both):
            # A process that died has fewer answers, of which the last says so.
            for index, answers in enumerate(zip(session["calls"], real, simulated, strict=False)):
                where = f"session {number}, call {index}, under {session['env']}"
                found += [f"{each} ({where})" for each in differences_in(*answers)]
        return [each for each in found if not any(re.match(pattern, each) for pattern in EXCEPTIONS)]


@pytest.fixture(scope="module")
def mi300x(tmp_path_factory, shared_builds):
    return Twins(Project(tmp_path_factory.mktemp("twins"), shared_builds), "mi300x")


def test_odd_masks(mi300x):
    assert mi300x.differences(hip_sessions.odd_masks(mi300x.uuids)) == []


def test_mixed_masks(mi300x):
    assert mi300x.differences(hip_sessions.mixed_masks(mi300x.uuids, 451, SEED)) == []


@pytest.mark.parametrize(
    ("shape", "machine"),
    [({"has_uuids": False}, {}), ({"count": 2, "partitions": 2}, {}), ({"denied": [1]}, {"faults": {"lost": [1]}})],
    ids=["no UUIDs", "partitions share a UUID", "a card is missing"],
)
def test_masks_on_other_nodes(project, shape, machine):
    twins = Twins(project, "mi300x", machine, **shape)
    assert twins.differences(hip_sessions.mixed_masks(twins.uuids, 60, SEED)) == []


def test_masks_follow_the_version_of_the_runtime(project):
    twins = Twins(project, "mi210", {"runtime": "5.2"}, HIP_5_2)
    # It is HIP's reading that changed. Debian's ROCr aborts on a blank entry.
    sessions = [each for each in hip_sessions.odd_masks(twins.uuids) if HIP in each["env"]]
    assert twins.differences(sessions) == []


def test_good_and_bad_arguments(mi300x):
    assert mi300x.differences(hip_sessions.edge_calls(mi300x.pci)) == []


def test_each_way_to_end_each_kind_of_memory(mi300x):
    assert mi300x.differences(hip_sessions.memory_endings()) == []


def test_sequences_of_calls(mi300x):
    assert mi300x.differences(hip_sessions.sequences(mi300x.pci, 100, 80, SEED)) == []


def test_the_texts_of_errors(mi300x):
    assert mi300x.differences(hip_sessions.error_texts()) == []


@pytest.mark.parametrize(("model", "links"), [("mi300x", "xgmi"), ("mi210", "pcie")])
def test_a_models_attributes_properties_and_links(project, model, links):
    assert Twins(project, model, links=links).differences(hip_sessions.attributes() + hip_sessions.peers()) == []


def test_a_dead_link_is_as_no_link(project):
    pairs = list(itertools.combinations(range(hip_sessions.COUNT), 2))
    twins = Twins(project, "mi210", {"faults": {"dead_links": pairs}}, links="none")
    assert twins.differences(hip_sessions.peers()) == []


def test_a_wrong_model_and_a_wrong_mask_rule_are_found(project):
    twins = Twins(project, "mi300x", {"runtime": "6.1", "device": {"attributes": {"WarpSize": 32}}})
    questions = {each.partition(":")[0] for each in twins.differences(hip_sessions.attributes())}
    assert questions == {"property warpSize", *(f"hipDeviceGetAttribute(int, WarpSize, {each})" for each in range(4))}
    assert twins.differences([hip_sessions.under_mask({HIP: twins.uuids[2]})])


@pytest.mark.parametrize(
    ("sim", "error"), [("mi300x, runtime: '6.4'", 0), ("mi300x, runtime: '7.0'", 101), ("h200", 101)]
)
def test_a_success_clears_the_last_error_only_before_hip_7(project, sim, error):
    """No HIP 7 runs here. Its rule is the one that AMD's notes on that release give."""
    setup = "(void)hipSetDevice(-1); CHECK(hipSetDevice(0));"
    project.spec({"name": "t", "setup": setup, "call": "hipGetLastError()", "expect": {"error": error}})
    machine = project.write(f"{sim.partition(',')[0]}.yaml", f"{{model: {sim}}}")
    assert project.run(sim=machine).statuses == {"t": "passed"}
