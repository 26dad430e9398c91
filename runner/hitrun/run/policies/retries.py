"""Retries: whether a case gets another try, and on which devices."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec import structs

from hitrun.judge.programs import expects_failure
from hitrun.kinds import Kind
from hitrun.model.attempt import Attempt
from hitrun.plan.cases import Case, Demand
from hitrun.platforms.inventory import Device
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.placement import within
from hitrun.run.scheduler import Scheduler


def retry_stays(case: Case, failure: Attempt) -> bool:
    """Whether a pass on another device would say nothing of this failure, as where a device's health is the cause."""
    return expects_failure(case) or any(unmet.pci for unmet in failure.unmet)


class Retries(Policy):
    def __init__(self, scheduler: Scheduler, devices: Sequence[Device]) -> None:
        self._scheduler = scheduler
        self._devices = devices

    def wants_again(self, entry: Entry) -> bool:
        """A failure on a device that is retired costs none of the case's retries."""
        if entry.case.is_program or not entry.last.fails:
            return False
        body, own = entry.case.body, self._scheduler.ledger.own_tries(entry)
        if not own:
            return True
        if own[-1].kind is Kind.SANITIZER:  # A race is still there when the next try misses it.
            return False
        return own[-1].outcome == "failed" and not body.xfail and len(own) <= body.retries

    def narrow(self, job: Job, demand: Demand) -> Demand:
        if not (failed := job.entry.failures):
            return demand
        stays = job.is_solo or (not job.case.is_program and retry_stays(job.case, failed[-1]))
        return _for_retry(demand, failed, self._scheduler.queue.devices, self._devices, stays=stays)


def _for_retry(
    demand: Demand, failed: Sequence[Attempt], in_use: Collection[int], devices: Sequence[Device], *, stays: bool
) -> Demand:
    """On devices that it has not failed on, or else not where it failed last. One that `stays` moves only if it must.

    Never on another model, or a fault on one architecture would pass for a flaky test. So there may be too few.
    """
    last = failed[-1].held
    if not last:
        return demand
    models = {devices[ordinal].model for ordinal in last}
    if len(models) > 1:
        return structs.replace(demand, among=last)
    alike = tuple(each for each in demand.among if each in in_use and devices[each].model in models)
    demand = structs.replace(demand, among=alike)
    if stays:
        return within(demand, last)
    avoided = [{ordinal for each in failed for ordinal in each.held}, set(last), {last[-len(failed) % len(last)]}]
    return within(demand, *(set(alike) - others for others in avoided))
