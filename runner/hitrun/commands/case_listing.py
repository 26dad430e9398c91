"""`hitrun list` down to the cases: with `--cases`, and for `--ctest`."""

from __future__ import annotations

import os
import sys
import tempfile

from msgspec import structs

from hitrun.commands.loading import Earlier, load_suite
from hitrun.errors import UsageError
from hitrun.frameworks.base import Answer, ListingError, Program
from hitrun.frameworks.ctest import listing as ctest
from hitrun.frameworks.ctest.source import CTest
from hitrun.judge.attempts import without_running
from hitrun.judge.verdict import Facts, decide
from hitrun.machine.machine import Machine
from hitrun.model.events import CaseFinished, Event, Notice
from hitrun.model.options import ExecutionOptions, Options
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult
from hitrun.plan import listed
from hitrun.plan.cases import Case, InnerCase
from hitrun.plan.listed import Listed
from hitrun.plan.workload import Workload
from hitrun.process.supervisor import Output, Supervisor
from hitrun.process.tasks import Tasks
from hitrun.report.text import readable
from hitrun.run.engine import Engine


def _as_planned(case: Case) -> CaseResult:
    return case.unfinished() if case.runs else decide(case, [without_running(case)], Facts())


def whole_cases(options: Options, earlier: Earlier) -> tuple[Workload, list[CaseResult]]:
    """The cases that a run would have on this machine. Only the programs that list cases are built."""
    results: list[CaseResult] = []

    def on_event(event: Event) -> None:
        if isinstance(event, CaseFinished):
            results.append(event.result)
        elif isinstance(event, Notice):
            print(readable(f"hitrun: {event.text}"), file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="hitrun-") as folder, Supervisor() as supervisor:
        suite = load_suite(structs.replace(options, output=structs.replace(options.output, out=folder)), earlier)
        with Machine(suite.backend, options.machine, options.build, supervisor, on_event) as machine:
            devices = machine.find_devices(are_needed=suite.needs_a_device)
            plan = structs.replace(suite.plan(machine, devices), extra_targets=[])
            engine = Engine(machine, devices, options.execution, Remembered(), folder, on_event)
            engine.run(plan, on_case=lambda case: results.append(_as_planned(case)))
        supervisor.raise_if_stopped()
    return suite.workload, sorted(results, key=lambda result: result.order)


def ctest_cases(workload: Workload, options: ExecutionOptions) -> list[CaseResult]:
    """Those of `--ctest`, with no device."""
    program = next((Case.for_test(test) for test in workload.tests if not test.name), None)
    if not program or not program.body.ctest:
        return []
    folder, output = program.body.ctest.path, Output()

    async def ask(arguments: list[str], environment: dict[str, str]) -> Answer:
        nonlocal output
        output = Output()
        process = supervisor.start([command[0], *arguments], environment, output, timeout=ctest.LISTING_TIMEOUT)
        await process
        return Answer(process.returncode or 0, output.stdout_bytes, output.stderr)

    async def list_cases() -> None:
        inners.extend(
            await CTest(options).list_cases(Program(command[0], command[1:], dict(os.environ), own), ask, own)
        )

    inners: list[InnerCase] = []
    try:
        with tempfile.TemporaryDirectory(prefix="hitrun-") as own, Supervisor() as supervisor:
            command, tasks = ctest.lister(folder), Tasks(supervisor.poll)
            tasks.start(list_cases())
            while tasks:
                supervisor.raise_if_stopped()
                tasks.wait(1.0)
    except ListingError as error:
        raise UsageError(f"{error}\n{output.stderr[-4000:]}".rstrip()) from None
    cases = [
        Case(
            structs.replace(program.id, inner=inner.name),
            program.test,
            structs.replace(program.body, tags=inner.tags),
            inner=inner,
            skip=inner.skip,
            error=inner.declared.error if inner.declared and not inner.skip else "",
            declared=inner.declared or program.declared,
        )
        for inner in inners
    ]
    every = Listed(program, cases, list(filter(workload.selection.takes_case, cases)))
    chosen = every.with_fixtures(every.chosen)
    if share := workload.case_share:
        (chosen,), _ = listed.split([every], share.index, share.loads, share.timings)
    return list(map(_as_planned, chosen))
