"""Following a framework's case on every rank of an MPI job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from hitrun.frameworks.following import GRAVITY, Event, Follower, Printed
from hitrun.judge.ranks import named
from hitrun.launch.shims.rank_relay import LAUNCHER
from hitrun.plan.cases import InnerCase
from hitrun.process.supervisor import STDOUT

_HEADING = re.compile(rb"(-?\d+) (\d+)")


class Frames:
    """Takes apart the relay's stdout, in which a line with a rank and a size comes before each piece."""

    def __init__(self) -> None:
        self._pending = b""
        self._rank = self._size = 0

    def pieces(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        data, self._pending = self._pending + data, b""
        while data:
            if self._size:
                piece, data = data[: self._size], data[self._size :]
                self._size -= len(piece)
                yield self._rank, piece
            elif b"\n" in data:
                heading, _, data = data.partition(b"\n")
                if found := _HEADING.fullmatch(heading):
                    self._rank, self._size = int(found[1]), int(found[2])
                else:  # A preloaded library may print in the relay too.
                    yield LAUNCHER, heading + b"\n"
            else:
                data, self._pending = b"", data


class RanksFollower(Follower):
    """Each rank has its own follower, and the gravest ending stands.

    A `main` may silence all ranks but one. Only its exit code then speaks for such a rank.
    """

    def __init__(self, ranks: Sequence[Follower]) -> None:
        super().__init__(ranks[0].chosen)
        self._ranks = ranks
        self._frames = Frames()

    def _read(self, data: bytes) -> None:
        for rank, piece in self._frames.pieces(data):
            if rank == LAUNCHER:
                self._show(piece)
            else:
                self._pass_on(self._ranks[rank].feed(STDOUT, piece))

    def _pass_on(self, events: Sequence[Event]) -> None:
        self._events += (event for event in events if isinstance(event, Printed))

    def _read_rest(self) -> None:
        for rank in self._ranks:
            self._pass_on(rank.finish())
        heard = {number: rank for number, rank in enumerate(self._ranks) if not rank.is_silent}
        self.is_complete = bool(heard) and all(rank.is_complete for rank in heard.values())
        for number, rank in heard.items():
            self.confusion = self.confusion or rank.confusion
            self._fail_outside(rank.stray_failure and f"{rank.stray_failure} on rank {number}")
        for case in dict.fromkeys(case for rank in heard.values() for case in rank.endings):
            self._join(case, heard)

    def _join(self, case: InnerCase, heard: dict[int, Follower]) -> None:
        endings = {number: rank.endings[case] for number, rank in heard.items() if case in rank.endings}
        gravest = max(endings.values(), key=lambda ended: GRAVITY.index(ended.how))
        if gravest.how == "failed":
            places: dict[str, list[int]] = {}
            for number, ended in endings.items():
                if ended.how == "failed":
                    places.setdefault(ended.reason or "an unknown place", []).append(number)
            self._end(case, "failed", ", and ".join(f"{at} on {named(ranks)}" for at, ranks in places.items()))
        elif len(endings) == len(heard) or case not in self.chosen:
            self._end(case, gravest.how, gravest.reason)
        else:
            self._end(case, "unfinished")
