"""A device is the same device after a merge, whatever ordinal each part gave it."""

from hitrun.model.results import CaseResult, Host, RunInfo
from hitrun.store.journal import Journal
from hitrun.store.merge import combine
from hitrun.store.parts import Part
from hitrun.store.places import places_of
from planning import inventory_of

WHOLE = inventory_of(4)


def part(host, ordinals):
    """Each device has a case that failed on the first device and then passed there."""

    def cases():
        for held, physical in enumerate(ordinals):
            name = f"{host}{physical}"
            first = CaseResult(name, name, "a", "failed", 0.0, held=(0,))
            yield CaseResult(name, name, "a", "flaky", 0.0, held=(held,), tries=(first,))

    return host, Part(RunInfo("amd", hosts=[Host(host, WHOLE.narrowed(ordinals))]), cases)


def test_each_try_keeps_its_device(tmp_path):
    with Journal.create(tmp_path) as journal:
        report = combine([part("a", [3, 2]), part("a", [0, 1]), part("b", [1])], journal)
        found = {case.id: [places_of(each, report.run) for each in (*case.tries, case)] for case in report.cases()}
    a = [[("a", device.pci.lower(), ordinal)] for ordinal, device in enumerate(WHOLE.devices)]
    b = [("b", WHOLE.devices[1].pci.lower(), 0)]
    assert found == {"a0": [a[0], a[0]], "a1": [a[0], a[1]], "a2": [a[3], a[2]], "a3": [a[3], a[3]], "b1": [b, b]}
    assert report.run.hosts[0].inventory.devices == WHOLE.devices
