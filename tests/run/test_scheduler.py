"""The queue, the loop and the scheduler, with stand-ins for builds and programs that end in any order."""

import signal
from collections import Counter
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import shell, wait_until
from hitrun.build.manifest import Outcome
from hitrun.frameworks.base import ListingError
from hitrun.kinds import Kind
from hitrun.machine.leases import Leases
from hitrun.model.attempt import Attempt
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, RunEnding
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import RunInfo
from hitrun.plan.cases import InnerCase
from hitrun.process.supervisor import StoppedError
from hitrun.process.tasks import Future
from hitrun.run.jobs import Job
from hitrun.run.ledger import Entry
from hitrun.run.queue import Order, Queue
from hitrun.store.journal import Journal, Line
from made_up_runs import run_in
from planning import inventory_of, plan_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("graph")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HITRUN_LEASE_DIR", str(made / "leases"))
        yield made


@pytest.fixture
def queue_of(folder):
    leases = Leases(["a", "b", "c"], 1)

    def made(*tests, timings=None):
        cases = plan_of(folder, tests, 3).cases
        queue = Queue(Order(cases, timings or {}, 3, 1, 9), leases, print)
        for case in cases:
            queue.add(Job(Entry(case)), case.demand)
        return queue

    yield made
    leases.close()


def waves(queue):
    """Who starts on which devices, if all that run end together."""
    rounds = []
    while started := queue.start():
        rounds.append({job.case.test.name: lease.devices for job, lease in started})
        for job, lease in started:
            queue.finish(job, lease)
    assert len(queue) == 0
    return rounds


def test_the_widest_start_first_and_no_device_is_given_twice(queue_of):
    queue = queue_of(shell("one", ""), shell("two", "", gpus=2), shell("all", "", gpus="all"), shell("no", "", gpus=0))
    assert waves(queue) == [{"all": (0, 1, 2), "no": ()}, {"two": (0, 1), "one": (2,)}]


def test_a_wide_case_that_waits_keeps_narrow_ones_off_its_devices(queue_of):
    queue = queue_of(shell("first", "", gpus=2), shell("second", "", gpus=2), shell("narrow", ""))
    assert waves(queue) == [{"first": (0, 1)}, {"second": (0, 1), "narrow": (2,)}]


def test_a_long_case_goes_ahead_of_a_wider_one(queue_of):
    queue = queue_of(shell("wide", "", gpus=2), shell("long", ""), timings={"a::wide": 1, "a::long": 60})
    assert waves(queue) == [{"long": (0,), "wide": (1, 2)}]


def test_a_lock_holds_up_only_those_that_share_it(queue_of):
    queue = queue_of(shell("x", "", lock="x"), shell("xy", "", lock=["x", "y"]), shell("free", ""))
    assert waves(queue) == [{"x": (0,), "free": (1,)}, {"xy": (0,)}]


def test_retiring_a_device_gives_back_what_cannot_run_without_it(queue_of):
    queue = queue_of(shell("all", "", gpus="all"), shell("each", "", each="device"), shell("any", ""))
    assert sorted(str(job.case.id) for job in queue.retire([0])) == ["a::all", "a::each[device=0]"]
    assert {device for wave in waves(queue) for devices in wave.values() for device in devices} == {1, 2}


class World:
    """Builds, listings and tries, of which chance decides the order and the outcome."""

    build_dir, is_forced, provide, now = "/build", False, None, 0

    def __init__(self, chance, stop_after, dead):
        self.dead = dead
        self.chance, self.stop_after, self.stop_signal = chance, stop_after, 0
        self.pending, self.outcomes, self.listed, self.tries, self.held = [], {}, {}, Counter(), Counter()
        self.failed, self.terminated, self.polls = set(), False, 0

    def poll(self, _seconds):
        self.polls += 1
        assert self.polls < 10_000, "the loop does not end"
        if self.polls == self.stop_after:
            self.stop_signal = signal.SIGTERM
        self.chance.shuffle(self.pending)
        for _ in range(min(len(self.pending), self.chance.choice([0, 1, 1, 3]) or self.polls % 2)):
            self.pending.pop().finish()

    def terminate_all(self):
        self.terminated = True

    async def some_time(self, held=()):
        self.held.update(held)
        assert max(self.held.values(), default=0) <= 1
        self.pending.append(future := Future())
        await future
        self.held.subtract(held)

    async def build(self, targets, on_outcome):
        for target in self.chance.sample(targets, len(targets)):
            await self.some_time()
            if self.terminated:
                raise StoppedError
            self.outcomes[target] = Outcome(self.chance.choice(["built"] * 4 + ["failed", "skipped"]), "why")
            on_outcome(target)

    def outcome_of(self, target):
        return self.outcomes[target]

    async def list_cases(self, program, lease):
        await self.some_time([*lease.devices, *program.body.lock])
        if self.terminated:
            raise StoppedError
        if self.dead in lease.devices or self.chance.random() < 0.2:
            survives = self.dead is None and self.chance.random() < 0.3
            raise ListingError("no list", Kind.SURVIVOR if survives else Kind.OTHER)
        self.listed[str(program.id)] = [
            InnerCase(str(n), skip="off" * (n == 2)) for n in range(self.chance.randint(1, 3))
        ]
        return self.listed[str(program.id)]

    async def attempt(self, case, lease, earlier_tries):
        assert [self.outcomes[need].status for need in case.test.needs] == ["built"] * len(case.test.needs)
        assert earlier_tries == self.tries[str(case.id)] <= case.body.retries + (self.dead is not None) * 3
        self.tries[str(case.id)] += 1
        await self.some_time([*lease.devices, *case.body.lock])
        statuses = ["passed", "failed", "skipped", "error"]
        if self.dead is not None:
            statuses = ["failed"] if self.dead in lease.devices else statuses + ["passed"] * 100
        outcome = "error" if self.terminated else self.chance.choice(statuses)
        if outcome == "failed" and case.id.test == case.test.id:  # A cross-check's run has an id of its own.
            self.failed.add((str(case.id), self.dead in lease.devices))
        survivors = ("stuck",) if outcome == "error" and self.chance.random() < 0.2 else ()
        return Attempt(
            outcome, kind=Kind.SURVIVOR if survivors else Kind.OTHER, held=lease.devices, survivors=survivors
        )


TESTS = st.fixed_dictionaries(
    {"retries": st.integers(0, 2), "lock": st.lists(st.sampled_from("xy"), unique=True)},
    optional={"needs": st.lists(st.sampled_from("pq"), unique=True), "framework": st.just("gtest")},
).flatmap(
    lambda keys: st.sampled_from([{}, {"gpus": 0}, {"gpus": 2}, {"gpus": 9}, {"each": "device"}, {"skip": "off"}]).map(
        partial(dict.__or__, keys)
    )
)


@settings(max_examples=300)
@given(
    st.lists(TESTS, min_size=1, max_size=6),
    st.integers(1, 4),
    st.sampled_from([1, 2, 6]),
    st.sampled_from([False, False, True]),
    st.none() | st.integers(1, 15) | st.integers(15, 90),
    st.none() | st.integers(0, 2),
    st.randoms(use_true_random=True),
)
def test_every_planned_case_ends_with_exactly_one_result(
    folder, tests, jobs, repeat, fail_fast, stop_after, dead, chance
):
    targets = {name: {"command": "true", "outputs": name} for name in "pq"}
    plain = [] if dead is None else [{}] * 9  # Enough for failures to gather.
    tests = [shell(f"t{place}", "", **keys) for place, keys in enumerate([*tests, *plain])]
    plan, world = plan_of(folder, tests, 3, repeat=repeat, build=targets), World(chance, stop_after, dead)
    planned, finished, endings = {str(case.id) for case in plan.cases}, Counter(), []
    with Journal.create(folder) as journal:

        def emit(event):
            if isinstance(event, CasesPlanned):
                planned.remove(event.instead_of)
                planned.update(case.id for case in event.unfinished)
                journal.add_pending(event.unfinished)
                journal.write(Line(removed=event.instead_of))
            elif isinstance(event, CaseFinished):
                finished[event.result.id] += 1
                journal.write(Line(result=event.result))
            elif isinstance(event, CaseReopened):
                assert finished[f"device::0000:0{dead}:00.0"]
                del finished[event.unfinished.id]
                journal.add_pending([event.unfinished])
            elif isinstance(event, RunEnding):
                endings.append(event.reason)

        journal.add_pending(case.unfinished() for case in plan.cases)
        leases = Leases([f"{name} {chance.random()}" for name in "abc"], 1)
        queue = Queue(Order(plan.cases, {}, 3, 1, jobs), leases, emit)
        run_in(world, plan, queue, inventory_of(3).devices, ExecutionOptions(fail_fast=fail_fast), emit)
        leases.close()
        results = list(journal.report(RunInfo("amd")).cases())
    retired = [case.held for case in results if case.spec == "device"]
    assert retired in ([], [(dead,)])
    # A program that was listed only at the second try keeps the error of the first.
    first_listings = {case.id for case in results if case.id in world.listed and case.id not in planned and case.fails}
    cases = {case.id: case for case in results if not (case.is_build or case.is_problem or case.id in first_listings)}
    assert (cases.keys(), set(finished.values()) - {1}, world.pending) == (planned, set(), [])
    for case_id, on_dead in world.failed:
        assert cases[case_id].status in ("failed", "error", "flaky") or (on_dead and retired and cases[case_id].tries)
    assert all(world.tries[case.id] for case in cases.values() if case.status in ("passed", "flaky"))
    assert all(case.fails for case in cases.values() if case.id not in finished)
    if not (world.stop_signal or endings):
        assert planned <= finished.keys()
        for program, listed in world.listed.items():
            assert all(any(each.startswith(f"{program}[case={inner.name}]") for each in cases) for inner in listed)
        if any(outcome.status == "failed" for outcome in world.outcomes.values()):
            assert any(case.message == "why" and case.fails for case in results)


def test_a_test_starts_while_other_targets_still_build(project):
    gate = project.path / "gate"
    project.spec(
        shell("opens", f"touch {gate}", needs="quick"),
        shell("late", "true", needs="slow"),
        shell("unsaid", "test -e {{ build_dir }}/graph-slow"),
        build={
            "quick": {"command": "touch graph-quick", "outputs": "graph-quick"},
            "slow": {
                "command": f"until test -e {gate}; do sleep 0.05; done; touch graph-slow",
                "outputs": "graph-slow",
            },
        },
    )
    process = project.start_run("-j", "2")
    wait_until(gate.exists)
    assert project.finish(process).statuses == dict.fromkeys(["opens", "late", "unsaid"], "passed")


def test_a_run_that_is_stopped_while_it_builds_is_red_though_its_tests_passed(project):
    project.spec(shell("t", "true"), build={"p": {"command": "sleep 60", "outputs": "never"}})
    process = project.start_run()
    while not process.stdout.readline().startswith("PASS"):
        assert process.poll() is None
    process.terminate()
    result = project.finish(process)
    assert (result.code, result.statuses) == (143, {"t": "passed", "unfinished run": "error"})
