"""How each device fared: what passed on it, what failed, and its symptoms."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct

from hitrun.model.results import CaseResult, RunInfo
from hitrun.store.results_file import is_of_device

_MOST_SYMPTOMS = 8


class Card(Struct):
    host: str
    ordinal: int | None  # None for one that the runtime did not list.
    address: str
    passes: int = 0
    failures: int = 0
    is_retired: bool = False
    symptoms: list[str] = []
    has_more_symptoms: bool = False

    def note(self, symptom: str) -> None:
        if symptom in self.symptoms:
            return
        if len(self.symptoms) < _MOST_SYMPTOMS:
            self.symptoms.append(symptom)
        else:
            self.has_more_symptoms = True


class Cards:
    def __init__(self, run: RunInfo) -> None:
        self._only_host = run.hosts[0].name if len({host.name for host in run.hosts}) == 1 else ""
        self._cards: dict[tuple[str, int | None, str], Card] = {}
        addresses: dict[tuple[str, int], set[str]] = defaultdict(set)
        for host in run.hosts:
            for ordinal, device in enumerate(host.inventory.devices if host.inventory else ()):
                self._card(host.name, ordinal, device.pci)
                addresses[host.name, ordinal].add(device.pci)
        # A pass names only an ordinal, which two shards on one host may give to different cards.
        self._addresses = {place: found.pop() for place, found in addresses.items() if len(found) == 1}

    def add(self, host: str, attempt: CaseResult) -> None:
        host = host or self._only_host
        if attempt.devices:
            used = [self._card(host, device.ordinal, device.pci) for device in attempt.devices]
        else:
            used = [self._card(host, each, self._addresses.get((host, each), "")) for each in attempt.held]
        if attempt.status in ("passed", "flaky"):
            for card in used:
                card.passes += 1
        elif is_of_device(attempt):
            for card in self._at(host, attempt.name.partition("[")[0]):
                card.is_retired = True
        elif attempt.fails and not attempt.unfinished:
            for card in used:
                card.failures += 1
        for device in attempt.devices:
            for symptom in device.health:
                self._card(host, device.ordinal, device.pci).note(symptom)
        for unmet in attempt.unmet:
            for card in self._at(host, unmet.pci) if unmet.pci else ():
                card.note(str(unmet))

    def __len__(self) -> int:
        return len(self._cards)

    def worst(self, count: int) -> list[Card]:
        """In the machines' own order."""
        worst_first = sorted(
            self._cards.values(), key=lambda card: (not card.is_retired, not card.symptoms, -card.failures)
        )
        return sorted(worst_first[:count], key=lambda card: (card.host, card.ordinal is None, card.ordinal or 0))

    def _card(self, host: str, ordinal: int | None, address: str) -> Card:
        key = host, ordinal, address.lower()
        if key not in self._cards:
            self._cards[key] = Card(*key)
        return self._cards[key]

    def _at(self, host: str, address: str) -> list[Card]:
        """The partitions of a card share its address."""
        found = [card for card in self._cards.values() if (card.host, card.address) == (host, address.lower())]
        return found or [self._card(host, None, address)]
