"""Holding devices and named locks against every hitrun on this host.

A lease is a set of `flock`s, so it dies with its holders. It is taken whole or not at all, so it cannot deadlock.
Whoever has waited long puts a claim on what it needs, and others leave claimed things alone. Claims are taken in one
order by all, so they cannot deadlock either.

Runs may disagree on which partition of a card a device is, so a lease may also hold the device's card: shared by a run
that knows its partition, and exclusive by one that does not. All the leases of a run share its one lock on a card.

A fixture keeps its devices while its tests wait for more, which could deadlock two runs. So among runs that have a
device in common, only one at a time has such fixtures, and that run ignores the claims of the others.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from hitrun.errors import MachineError
from hitrun.files import slug, try_lock
from hitrun.platforms.base import Card
from hitrun.process import limits

FOLDER_VARIABLE = "HITRUN_LEASE_DIR"
# Not under TMPDIR: Jenkins and Slurm give each job its own.
_DEFAULT_FOLDER = "/tmp/hitrun-leases"
_WAY_OUT = f"set {FOLDER_VARIABLE} to a folder on a local disk that all users of this host can write"


class _RunLock(Struct):
    """A lock that the leases of one run share. The last to leave unlocks it."""

    name: str
    mode: int
    descriptor: int = -1
    users: int = 0
    is_abandoned: bool = False

    def leave(self, *, abandons: bool) -> None:
        self.users -= 1
        self.is_abandoned |= abandons
        if not self.users:
            if not self.is_abandoned:
                fcntl.flock(self.descriptor, fcntl.LOCK_UN)
            os.close(self.descriptor)
            self.is_abandoned = False


class Lease(Struct):
    devices: tuple[int, ...] = ()
    descriptors: list[int] = []  # With those of the shared locks.
    shared: list[_RunLock] = []

    def release(self) -> None:
        self._leave_shared(abandons=False)
        for descriptor in self.descriptors:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        self.abandon()

    def abandon(self) -> None:
        """Whatever is left of the test has the descriptors too, and holds the lease until it dies."""
        self._leave_shared(abandons=True)
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _leave_shared(self, *, abandons: bool) -> None:
        while self.shared:
            lock = self.shared.pop()
            self.descriptors.remove(lock.descriptor)
            lock.leave(abandons=abandons)

    def add(self, lock: _RunLock) -> None:
        self.descriptors.append(lock.descriptor)
        self.shared.append(lock)


class Leases:
    def __init__(self, device_identities: Sequence[str], slots: int, cards: Mapping[int, Card] | None = None) -> None:
        self._folder = os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER
        self._devices = [f"unit-{slug(identity)}" for identity in device_identities]
        card_locks = {
            card.name: _RunLock(f"card-{slug(card.name)}", fcntl.LOCK_EX if card.is_taken_whole else fcntl.LOCK_SH)
            for card in (cards or {}).values()
        }
        self._cards = {device: card_locks[card.name] for device, card in (cards or {}).items()}
        self._kept = [_RunLock(name, fcntl.LOCK_EX) for name in self._devices]  # By fixtures, and their tests.
        self._rights_to_keep = [_RunLock(f"{name}.fixtures", fcntl.LOCK_EX) for name in sorted(self._devices)]
        # Only these are claimed, or a wait for one partition would keep all runs off the others.
        self._refused_cards: set[str] = set()
        self._slots = slots
        self._claim_files: dict[str, int] = {}
        self._claimed: list[str] = []

    def _open(self, name: str) -> int:
        path = f"{self._folder}/{name}"
        try:
            try:
                return _open_existing(path)  # Without O_CREAT, which a sticky folder refuses on another user's file.
            except FileNotFoundError:
                self._create(path)
                return _open_existing(path)
        except OSError as error:
            limits.raise_if_shortage(error)
            raise MachineError(f"cannot lease devices through {path}: {error.strerror}; {_WAY_OUT}") from None

    def _create(self, path: str) -> None:
        umask = os.umask(0)
        try:
            os.makedirs(self._folder, 0o1777, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
        finally:
            os.umask(umask)

    def _lock(self, name: str, mode: int = fcntl.LOCK_EX) -> list[int]:
        descriptor = self._open(name)
        if try_lock(descriptor, mode, _WAY_OUT):
            return [descriptor]
        os.close(descriptor)
        return []

    def _claim_file(self, name: str) -> int:
        if name not in self._claim_files:
            self._claim_files[name] = self._open(f"{name}.claim")
        return self._claim_files[name]

    @property
    def _has_fixtures(self) -> bool:
        return any(lock.users for lock in self._kept)

    def _is_claimed_by_another(self, name: str) -> bool:
        if name in self._claimed or self._has_fixtures:
            return False
        claim = self._claim_file(name)
        unclaimed = try_lock(claim, fcntl.LOCK_SH, _WAY_OUT)
        if name.startswith("lock-"):
            os.close(self._claim_files.pop(name))  # There may be more locks than descriptors.
        else:
            fcntl.flock(claim, fcntl.LOCK_UN)
        return not unclaimed

    def _join(self, lock: _RunLock) -> bool:
        if self._is_claimed_by_another(lock.name):
            return False
        if not lock.users:
            if not (held := self._lock(lock.name, lock.mode)):
                return False
            lock.descriptor = held[0]
        lock.users += 1
        return True

    def _add_device(self, lease: Lease, device: int, slots: int, *, keeps: bool) -> bool:
        card = self._cards.get(device)
        new_card = card if card and card not in lease.shared else None
        # The card first, so that a run that another's claim keeps off it claims it too, in the order of all claims.
        if new_card and not self._join(new_card):
            self._refused_cards.add(new_card.name)
            return False
        kept = self._kept[device]
        if keeps or kept.users:
            if is_held := self._join(kept):
                lease.add(kept)
        else:
            descriptors = self._take(self._devices[device], slots)
            lease.descriptors += descriptors
            is_held = bool(descriptors)
        if new_card and is_held:
            lease.add(new_card)
        elif new_card:
            new_card.leave(abandons=False)
        return is_held

    def _take(self, name: str, slots: int) -> list[int]:
        if self._is_claimed_by_another(name):
            return []
        if slots >= self._slots:
            return self._lock(name)
        # Shared, so that a case or a run that wants the device to itself still gets that.
        held = self._lock(name, fcntl.LOCK_SH)
        for index in range(self._slots if held else 0):
            held += self._lock(f"{name}.{index}")
            if len(held) > slots:
                return held
        Lease((), held).release()
        return []

    def take(
        self, count: int, candidates: Iterable[int], locks: Iterable[str], slots: int = 1, *, keeps: bool = False
    ) -> Lease | str | None:
        """The lease; or the name of a lock that another run holds; or None if other runs hold the devices.

        `keeps` is for a fixture. This run's later leases may then have the same devices.
        """
        lease = Lease()
        devices: list[int] = []
        for right in self._rights_to_keep if keeps else ():
            if not self._join(right):
                lease.release()
                return None
            lease.add(right)
        for lock in locks:
            if not (held := self._take(_lock_file(lock), self._slots)):
                lease.release()
                return lock
            lease.descriptors += held
        for device in candidates:
            if len(devices) == count:
                break
            if self._add_device(lease, device, slots, keeps=keeps):
                devices.append(device)
        if len(devices) < count:
            lease.release()
            return None
        lease.devices = tuple(sorted(devices))
        return lease

    def taken_slots(self, device: int) -> int:
        """By all runs, this one too."""
        taken = 0
        for index in range(self._slots):
            held = self._lock(f"{self._devices[device]}.{index}", fcntl.LOCK_SH)
            taken += not held
            Lease((), held).release()
        return taken

    def claim(self, devices: Sequence[int] = (), locks: Iterable[str] = ()) -> None:
        """Replace this run's claims. It gets them in order, as far as no other run has them."""
        self._refused_cards &= {self._cards[device].name for device in devices if device in self._cards}
        wanted = sorted({*self._refused_cards, *map(_lock_file, locks), *(self._devices[device] for device in devices)})
        while self._claimed != wanted[: len(self._claimed)]:
            fcntl.flock(self._claim_files[self._claimed.pop()], fcntl.LOCK_UN)
        for name in wanted[len(self._claimed) :]:
            if not try_lock(self._claim_file(name), fcntl.LOCK_EX, _WAY_OUT):
                break
            self._claimed.append(name)

    def close(self) -> None:
        self._claimed.clear()
        while self._claim_files:
            os.close(self._claim_files.popitem()[1])


def _open_existing(path: str) -> int:
    """For writing if this user may, which NFS needs for an exclusive lock. Nothing is ever written."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, flags | os.O_RDWR)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return os.open(path, flags | os.O_RDONLY)


def _lock_file(name: str) -> str:
    return f"lock-{slug(name)}"
