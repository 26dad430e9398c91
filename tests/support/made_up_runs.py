"""Whole runs in memory, on a made-up clock, with tests whose outcome a function decides."""

import heapq
import itertools
import random
from collections import Counter

from msgspec import structs

from hitrun.kinds import Kind
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, Notice
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import Host, Report, RunInfo, Stored
from hitrun.platforms.inventory import Inventory
from hitrun.process.tasks import Future
from hitrun.report.blame import bad_cards
from hitrun.run.discovery import Discovery
from hitrun.run.engine import device_policies
from hitrun.run.loop import Loop
from hitrun.run.queue import Order, Queue
from hitrun.run.scheduler import Scheduler
from planning import inventory_of


class SoleLeases:
    def take(self, count, candidates, _locks, _slots, **_):
        return Lease(tuple(sorted(candidates[:count])), [])

    def taken_slots(self, _device):
        return 0

    def claim(self, *_):
        pass


def devices_of(*arches):
    devices = inventory_of(len(arches)).devices
    return [
        structs.replace(device, properties={**device.properties, "gcnArchName": arch})
        for device, arch in zip(devices, arches, strict=True)
    ]


def report_of(results, *hosts):
    results = list(results)
    entries = [Stored(each.spec, each.status, 0.0, each.order, False, place, 0) for place, each in enumerate(results)]
    return Report(RunInfo("amd", hosts=list(hosts)), entries, lambda entry: results[entry.offset], None)


def run_in(world, plan, queue, devices, options, emit, room=None):
    """`world` stands in for the supervisor, the builder and the launcher."""
    scheduler = Scheduler(Loop(world, queue), world, world.provide, options, emit, lambda: world.now)
    scheduler.policies = device_policies(scheduler, plan, devices, options, room or {})
    scheduler.loop.tasks.start(Discovery(plan, world, world.list_cases, scheduler).build())
    scheduler.run()


class Run:
    """`outcome(run, name, held)` gives a status, "hangs" or "fails late". `sizes` are the bytes that tests hold."""

    build_dir, is_forced, stop_signal, list_cases = "/build", False, 0, None

    def __init__(self, plan, outcome, devices=None, seed=0, jobs=8, slots=1, room=None, sizes=None, **options):
        self.outcome, self.chance = outcome, random.Random(seed)
        self.now, self.due, self.numbers = 0.0, [], itertools.count()
        self.runs, self.log, self.results, self.fixture_steps = Counter(), [], {}, []
        self.sizes, self.on_devices, self.notices = sizes or {}, [], []
        self._retired, self.held_by_fixtures = [], {}
        self.devices = devices = devices or devices_of(*["gfx942"] * 4)
        queue = Queue(Order(plan.cases, {}, len(devices), slots, jobs), SoleLeases(), self.emit)
        run_in(self, plan, queue, devices, ExecutionOptions(**options), self.emit, room)

    def emit(self, event):
        if isinstance(event, CaseFinished):
            assert event.result.id not in self.results
            self.results[event.result.id] = event.result
            if event.result.spec == "device":
                self._retired += event.result.held
        elif isinstance(event, CaseReopened):
            assert self.retired, "a result was taken back with no device's error"
            del self.results[event.unfinished.id]
        elif isinstance(event, Notice):
            self.notices.append(event.text)
        else:
            assert not isinstance(event, CasesPlanned) or event.instead_of not in self.results

    @property
    def retired(self):
        return sorted(self._retired)

    @property
    def red(self):
        return sorted(result.name for result in self.results.values() if result.fails)

    @property
    def at_fault(self):
        """The retired devices, and those that the results then show at fault."""
        report = report_of(self.results.values(), Host("node", Inventory("amd", devices=tuple(self.devices))))
        return sorted([*self.retired, *(error.held[0] for error in bad_cards(report))])

    def beside(self, held):
        return [name for name, devices in self.on_devices if set(devices) & set(held)]

    def poll(self, seconds):
        assert self.due or not seconds, "the run waits for nothing"
        if seconds:
            self.now, _, future = heapq.heappop(self.due)
            future.finish()

    def terminate_all(self):
        pass

    async def attempt(self, case, lease, _earlier_tries):
        name, started = case.test.name, self.now
        assert all(self.fixture_steps.count(fixture.id) == 1 for fixture in case.test.fixtures)
        assert not set(lease.devices).intersection(self.retired)
        self.runs[name] += 1
        status = self.outcome(self, name, lease.devices)
        self.log.append((name, lease.devices, status))
        seconds = {"hangs": case.body.timeout, "failed": 0.01}.get(status) or self.chance.uniform(0.5, 1.5)
        heapq.heappush(self.due, (started + seconds, next(self.numbers), future := Future()))
        self.on_devices.append((name, lease.devices))
        await future
        self.on_devices.remove((name, lease.devices))
        outcome = "failed" if status in ("hangs", "fails late") else status
        return Attempt(
            outcome,
            "it is made up",
            Kind.TIMEOUT if status == "hangs" else Kind.OTHER,
            held=lease.devices,
            started=started,
            duration=seconds,
            gpu_memory=self.sizes.get(name, 0) * (status == "passed"),
        )

    def provide(self, fixture, _user):
        return _Fixture(fixture.id, self.fixture_steps, self.held_by_fixtures)


class _Fixture:
    def __init__(self, name, steps, held):
        self.name, self.steps, self.held = name, steps, held

    async def bring_up(self, lease, _is_wanted):
        self.steps.append(self.name)
        self.held[self.name] = lease.devices

    def failure(self):
        return None

    async def take_down(self):
        if self.held.pop(self.name, None) is not None:  # It may never have got its devices.
            self.steps.append(self.name)
        return []


def bad_code(seed):
    """A mix of tests that fail in every way but by their device's fault, and the machine that it runs on."""
    chance = random.Random(seed)
    arches = [chance.choice(["gfx942", "gfx90a"] if seed % 3 == 0 else ["gfx942"]) for _ in range(chance.randint(2, 8))]
    rate, moment, period = chance.uniform(0.05, 0.95), chance.uniform(0, 20), chance.randint(2, 7)
    kinds = [
        lambda run, name, held: True,
        lambda run, name, held: chance.random() < rate,
        lambda run, name, held: run.runs[name] == 1,
        lambda run, name, held: run.runs[name] > 1,
        lambda run, name, held: run.runs[name] % period == 0,
        lambda run, name, held: run.runs[name] % period != 0,
        lambda run, name, held: run.runs.total() % period == 0,
        lambda run, name, held: run.now > moment,
        lambda run, name, held: run.now < moment,
        lambda run, name, held: moment < run.now < moment + period,
        lambda run, name, held: run.now % period < period * rate,
        lambda run, name, held: arches[held[0]] == "gfx90a",
    ]
    mix, share, of_test = chance.sample(kinds, chance.randint(1, 3)), chance.choice([0.1, 0.3, 0.6, 1.0]), {}

    def outcome(run, name, held):
        if name not in of_test:
            of_test[name] = chance.choice(mix) if chance.random() < share else None
        return "failed" if of_test[name] and of_test[name](run, name, held) else "passed"

    machine = {"devices": devices_of(*arches), "jobs": chance.choice([1, 2, 16]), "slots": chance.choice([1, 1, 2])}
    return outcome, machine
