"""Addresses of the console's views. Links and the navigation history contain them."""

from typing import NamedTuple

TABS = ("inbox", "missions", "collaborations", "receipts", "agents")
"""The header's tabs, in order. Each is also a `Location.kind`."""


class Location(NamedTuple):
    kind: str  # A key of the route table in `tui.routes`.
    target: str = ""  # A Mission id, a receipt id or a path.
    part: str | None = None  # A WorkItem id or a document name.
    position: int | None = None  # A sequence number, or a line number in `part`.
