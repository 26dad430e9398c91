"""The findings on a program that ran as several ranks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from hitrun.judge.findings import Findings
from hitrun.judge.programs import judge_program, names_exit_code
from hitrun.judge.seen import Rank, Seen
from hitrun.plan.cases import Case
from hitrun.spec.matchers import Observed
from hitrun.spec.models import Body
from hitrun.words import describe_exit

# The value of a setting that only another MPI than the launcher's reads, and quotes as it refuses it.
OTHER_MPI = "hitrun-launcher-of-another-mpi"
_REFUSAL = re.compile(f"{OTHER_MPI}|unsupported PMI version")
_ABORT = re.compile(r"MPI_ABORT was invoked on rank (\d+)|called MPI_Abort\(.*\) - process (\d+)")


class StrandedRank(Rank, frozen=True):
    """Stopped by hitrun: it had MPI loaded, and went on long after another rank had left."""


def _may_be_skip(body: Body, code: int) -> bool:
    return code in body.skip_on.exit_code and not names_exit_code(body, code)


def is_allowed(body: Body, code: int) -> bool:
    """Whether a rank may end so without failing its case. A signal is negative."""
    expect = body.expect
    if _may_be_skip(body, code):
        return True
    if expect.signal:
        return code == -expect.signal
    if expect.exit_code is None:
        return code == 0
    return code >= 0 and bool(expect.exit_code.holds(Observed(code)))


def _own_endings(ranks: Iterable[Rank]) -> dict[int, int]:
    return {rank.number: rank.returncode for rank in ranks if rank.returncode is not None and not rank.was_stopped}


def _cut_off(ranks: Sequence[Rank]) -> list[int]:
    """Those that did not get to their own end, but for the stranded."""
    ended = _own_endings(ranks)
    return [rank.number for rank in ranks if rank.number not in ended and not isinstance(rank, StrandedRank)]


def ending_of_job(body: Body, ranks: Sequence[Rank], launcher: int | None) -> int | None:
    """The one ending that stands for all. The launcher's own tells only of MPI_Abort and of its own complaints."""
    codes = _own_endings(ranks).values()
    if failures := [code for code in codes if not is_allowed(body, code)]:
        return failures[0]
    if _cut_off(ranks):
        return launcher
    skips = [code for code in codes if _may_be_skip(body, code)]
    others = [code for code in codes if code != 0]
    return [*skips, *others, launcher][0]


def named(numbers: Iterable[int]) -> str:
    listed = sorted(numbers)
    return f"rank {listed[0]}" if len(listed) == 1 else f"ranks {', '.join(map(str, listed))}"


def _describe(endings: dict[int, int]) -> str:
    by_code: dict[int, list[int]] = {}
    for number, code in endings.items():
        by_code.setdefault(code, []).append(number)
    return "; ".join(f"{named(numbers)} ended with {describe_exit(code)}" for code, numbers in by_code.items())


def judge_ranks(case: Case, seen: Seen, found: Findings) -> None:
    body, code = case.body, seen.returncode
    judge_program(case, seen, found)
    endings = _own_endings(seen.ranks)
    failed = {number: ending for number, ending in endings.items() if not is_allowed(body, ending)}
    unstarted = set(range(body.ranks or 0)) - {rank.number for rank in seen.ranks}
    if code != 0 and (_refuses_launcher(seen.stderr) or _refuses_launcher(seen.stdout)):
        found.error = "the mpirun on PATH belongs to another MPI than the one that the program loads"
    elif seen.timed_out or code is None:
        late = set(range(body.ranks or 0)) - set(endings)
        details = [found.failure, f"{named(late)} had not ended" if late else "", _describe(endings)]
        found.failure = "; ".join(filter(None, details))
    elif failed:
        found.failure = _describe(failed)
    elif unstarted:
        found.error = f"{named(unstarted)} did not start: {_complaint(seen.stderr)}"
    elif cut_off := _cut_off(seen.ranks):
        _judge_abort(body, code, cut_off, seen.stderr, found)
    elif stranded := [rank.number for rank in seen.ranks if isinstance(rank, StrandedRank)]:
        said = f"{_describe(endings)}; {named(stranded)} did not end, and had to be stopped"
        if found.skip:  # A stopped rank might have failed later.
            found.error = f"{said}. To skip the test, let every rank skip"
        else:
            found.failure = said
    elif code != 0 and not any(endings.values()):
        found.failure = f"every rank ended with exit code 0, but the launcher with {describe_exit(code)}"


def _refuses_launcher(output: str) -> bool:
    """The value alone is no sign of that: a rank may print its environment."""
    return bool(_REFUSAL.search(output)) and ("MPI_Init" in output or "MPI_INIT" in output)


def _complaint(stderr: str) -> str:
    words = re.sub(r"-{10,}", "", stderr).split()
    return " ".join(words)[:300] or "the launcher did not say why"


def _judge_abort(body: Body, code: int, cut_off: list[int], stderr: str, found: Findings) -> None:
    """MPI_Abort ends every rank with one code, which only a spec that names it accepts."""
    if code > 0 and (names_exit_code(body, code) or code in body.skip_on.exit_code):
        return
    if abort := _ABORT.search(stderr):
        found.failure = f"rank {abort[1] or abort[2]} called MPI_Abort, and the job ended with {describe_exit(code)}"
    else:
        found.failure = f"{named(cut_off)} did not get to the end, and the job ended with {describe_exit(code)}"
