"""Running one case of a GoogleTest or Catch2 program in a process of its own."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from hitrun.discover import framework
from hitrun.discover.following import Event, Printed
from hitrun.execute.lister import program_of
from hitrun.execute.runner import Launch
from hitrun.judge.attempt import CaseReport, ProgramRun
from hitrun.plan.cases import Case, InnerCase
from hitrun.process.supervisor import STDERR, Sink


class InnerRun:
    """A sink for that process, which passes on all but the output of other cases. `folder` is an empty one."""

    def __init__(self, name: str, program: framework.Program, case: InnerCase, folder: str, sink: Sink) -> None:
        choice = framework.named(name).choose(program, [case], folder)
        self.command = [program.path, *choice.arguments]
        self.environment = choice.environment
        self._follower = choice.follower
        self._case = case
        self._sink = sink

    def __call__(self, stream: int, data: bytes) -> None:
        self._pass_on(self._follower.feed(stream, data))

    def _pass_on(self, events: Sequence[Event]) -> None:
        for event in events:
            # Nothing orders stderr against the starts and ends on stdout, so any of it may be this case's.
            if isinstance(event, Printed) and (event.case in (None, self._case) or event.stream == STDERR):
                self._sink(event.stream, event.data)

    def flush(self) -> None:
        self._pass_on(self._follower.finish())

    def add_to(self, seen: ProgramRun) -> ProgramRun:
        follower = self._follower
        own = follower.endings.get(self._case)
        others = [ended for case, ended in follower.endings.items() if case != self._case]
        report = CaseReport(
            own.how if own else "unstarted",
            own.reason if own else "",
            follower.stray_failure,
            follower.confusion,
            follower.is_complete,
            tuple(ended.case.name for ended in others),
            any(ended.how == "failed" for ended in others),
        )
        return structs.replace(seen, report=report)


def prepare(case: Case, launch: Launch, cwd: str, own_folder: str) -> None:
    assert case.inner
    program = program_of(case, launch.command, launch.environment, cwd)
    run = InnerRun(case.body.framework, program, case.inner, own_folder, launch.sink)
    launch.command, launch.environment, launch.sink = run.command, run.environment, run
    launch.flushes.append(run.flush)
    launch.findings.append(run.add_to)
