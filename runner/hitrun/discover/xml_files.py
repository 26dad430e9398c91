"""The XML files that frameworks write."""

from __future__ import annotations

from xml.etree import ElementTree

from hitrun.discover.errors import ListingError


def read_xml(path: str) -> ElementTree.Element | None:
    """None unless it was written to its end."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return ElementTree.fromstring(file.read())
    except (OSError, ElementTree.ParseError):
        return None


def read_listing(path: str, exit_code: int) -> ElementTree.Element:
    listing = read_xml(path)
    if listing is None:
        raise ListingError(f"asked for its cases, it gave no list (exit code {exit_code})")
    return listing
