"""hitrun's own arrangements change no verdict: the order of CTest's tests, and the masks that tests set themselves."""

import pytest

from ctest_folders import add_test, each_ctest, run_on_gpus, script, use_ctest, write_folder
from harness import SHOW_DEVICES, need, shell
from hitrun.machine.leases import Leases
from hitrun.plan.cases import InnerCase
from hitrun.plan.declared import Declared, Links, Resources
from hitrun.plan.listed import with_turns
from hitrun.plan.masked import with_masks_of
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry
from hitrun.run.queue import Order, Queue
from planning import plan_of

ROCR = "ROCR_VISIBLE_DEVICES"


@each_ctest
@pytest.mark.parametrize("options", [["-j4"], ["-j1", "--gpus-per-test", "1"]])
def test_one_at_a_time_tests_run_as_under_ctest_on_every_run(project, version, options):
    use_ctest(project, version)
    log = project.path / "log"
    properties = {
        "clean": {"FIXTURES_CLEANUP": "F"},
        "a": {"DEPENDS": ["e", "d"]},
        "hidden": {"ENVIRONMENT": f"{ROCR}=-1"},
        "user": {"FIXTURES_REQUIRED": "F"},
        "d": {"DEPENDS": "g"},
        "setup": {"FIXTURES_SETUP": "F"},
        "e": {"RESOURCE_LOCK": "x"},
        "slow": {"RESOURCE_LOCK": "x"},
        "g": {},
    }
    write_folder(
        project,
        *(
            script(name, f"echo {name} >> {log}; test {name} != slow || sleep 0.2", **own)
            for name, own in properties.items()
        ),
    )
    project.tool("ctest", "--test-dir", "b")
    wanted = log.read_text()
    for _ in range(2):
        log.unlink()
        assert (run_on_gpus(project, *options).code, log.read_text()) == (0, wanted)


def cases_of_folder(project, resources, **keys):
    plan = plan_of(project.path, [{"name": "t", "ctest": ".", **keys}], 2)
    links = Links(shares_folder=True)
    inners = [InnerCase(name, declared=Declared(links=links, resources=own)) for name, own in resources.items()]
    return with_turns(plan.planner.listed(plan.cases[0], inners).chosen)


def test_a_cost_comes_before_the_order_of_the_list(project):
    cases = cases_of_folder(
        project, {"a": Resources(), "b": Resources(cost=5), "c": Resources(), "d": Resources(cost=5)}
    )
    assert [case.turn for case in cases] == [2, 0, 3, 1]


def test_no_test_passes_one_that_waits_for_another_run(project, monkeypatch):
    monkeypatch.setenv("HITRUN_LEASE_DIR", str(project.path / "leases"))
    ours, theirs = Leases("ab", 1), Leases("ab", 1)
    cases = cases_of_folder(project, {"first": Resources(locks=("x",)), "second": Resources()})
    queue = Queue(Order(cases, {}, 2, 1, 4), ours, print)
    for case in cases:
        queue.add(Job(Entry(case)), case.demand)
    held = theirs.take(0, (), ["x"])
    assert queue.start() == []
    held.release()
    ((job, lease),) = queue.start()
    assert job.case is cases[0]
    queue.finish(job, lease)
    ours.close()
    theirs.close()


def test_tests_that_can_overlap_still_start_longest_first(project):
    cases = cases_of_folder(project, {"quick": Resources(), "slow": Resources()}, gpus=1)
    order = Order(cases, {"a::t[case=quick]": 1, "a::t[case=slow]": 9}, 2, 1, 4)
    assert order.rank(Job(Entry(cases[1]))) < order.rank(Job(Entry(cases[0])))


@pytest.mark.parametrize("mask", ["", "-1"])
def test_a_test_that_hides_the_gpus_runs(project, mask):
    hiding = {"ENVIRONMENT": f"{ROCR}={mask}"}
    write_folder(
        project, script("t", SHOW_DEVICES, **hiding), script("groups", SHOW_DEVICES, RESOURCE_GROUPS="gpus:1", **hiding)
    )
    project.spec(
        {"name": "one", "ctest": "../b", "gpus": 1},
        {"name": "each", "ctest": "../b", "each": "device"},
        shell("spec", SHOW_DEVICES, mask={"rocr": mask}, gpus=8),
    )
    cases = project.run(sim="mi300x:2").cases.values()
    assert [(case["status"], case["stdout"]) for case in cases] == [("passed", f"devices={mask}\n")] * 7


def test_a_mask_in_a_command_counts_the_runs_devices_and_is_held(project):
    need("cmake")
    show = ["sh", "-c", SHOW_DEVICES]
    write_folder(
        project,
        add_test("env", "env", "A=b", f"{ROCR}=1", *show),
        add_test("cmake", "cmake", "-E", "env", f"{ROCR}=1", *show),
        add_test("unset", "cmake", "-E", "env", f"--unset={ROCR}", *show),
    )
    cases = run_on_gpus(project, "-j1", "--gpus-per-test", "1", env={ROCR: "2,3"}).cases.values()
    assert [(case["held"], case["stdout"]) for case in cases] == [([1], "devices=3\n")] * 2 + [([0], "devices=2\n")]


@pytest.mark.parametrize(
    ("keys", "held"),
    [
        ({"run": f"env {ROCR}=2 a", "gpus": 1}, [(2,)]),
        ({"run": f"cmake -E env --modify {ROCR}=set:2 -- a", "gpus": 1}, [(2,)]),
        ({"run": f"env {ROCR}={{{{ device }}}} a", "each": "device"}, [(0,), (1,), (2,)]),
        ({"run": "env HIP_VISIBLE_DEVICES=0 a", "each": "device"}, [(0,), "error", "error"]),
        ({"run": ["sh", "-c", f"{ROCR}=2 a"]}, [(0, 1, 2)]),
        ({"run": "a", "wrap": f"env {ROCR}=2"}, [(0, 1, 2)]),
    ],
)
def test_what_a_command_can_reach_is_held(project, keys, held):
    cases = plan_of(project.path, [{"name": "t", **keys}], 3).cases
    assert ["error" if case.error else case.demand.among for case in cases] == held
    assert all(case.demand.count == len(case.demand.among) for case in cases)


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("env A=b a c=d", "env A=b a c=d"),
        ("env -i A=b a", f"env -i A=b {ROCR}=7 a"),
        (f"env -u {ROCR} a", f"env -u {ROCR} {ROCR}=7 a"),
        (f"cmake -E env {ROCR}=0 -- a", f"cmake -E env {ROCR}=7 -- a"),
    ],
)
def test_env_passes_on_the_mask_that_hitrun_chose(command, changed):
    assert list(with_masks_of({ROCR: "7"}, command.split())) == changed.split()
