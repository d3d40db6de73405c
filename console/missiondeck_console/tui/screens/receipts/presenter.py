"""The preview and actions of a selected receipt, shared by the inbox and the Receipts tab."""

from asyncio import to_thread
from collections.abc import Iterable, Sequence
from functools import partial

from missiondeck.receipts.queries.lineage import find_first_broken_link
from missiondeck.receipts.queries.statuses import read_next_command
from missiondeck.receipts.records import Receipt
from missiondeck_console.presentation.lines import Line, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.receipts.detail import (
    COMPACT_GRAPH_LIMIT,
    find_mission_by_goal,
    render_receipt,
)
from missiondeck_console.tui.shared_actions import COPY
from missiondeck_console.tui.view import LinkPresenter

BROKEN_LINK = Action("receipt.broken-link", "broken link", "b", "Go to the first broken link")
MISSION = Action("receipt.mission", "Mission", "m", "Go to the Mission with this goal hash")
COPY_COMMAND = Action("receipt.next-command", "copy next", "n", "Copy the next command")
FILE = Action(
    "receipt.file", "file", "o", "Open the file that contains the receipt", in_footer=False
)


class ReceiptPresenter(LinkPresenter):
    async def load_preview(
        self, target: str, graph_limit: int = COMPACT_GRAPH_LIMIT
    ) -> Sequence[Line]:
        deck, snapshot = self.context.deck, self.context.snapshot
        lines = await to_thread(
            render_receipt, deck.receipt_index, target, deck.roots, snapshot.missions, graph_limit
        )
        placeholder = (
            "Reading the receipts…" if snapshot.progress else "This receipt no longer exists."
        )
        return lines or [make_line((placeholder, "muted"))]

    def get_actions(self, target: str) -> Iterable[BoundAction]:
        receipt = self.context.deck.receipt_index.get_receipt(target)
        return self._iter_actions(receipt) if receipt else ()

    def _iter_actions(self, receipt: Receipt) -> Iterable[BoundAction]:
        navigate, copy = self.context.navigator.open_location, receipt.primary_copy
        if receipt.origin_key:
            yield BROKEN_LINK(partial(self._open_broken_link, receipt))
        if mission := find_mission_by_goal(copy.goal_hash, self.context.snapshot.missions):
            yield MISSION(partial(navigate, Location("mission", mission.id)))
        if self.context.deck.receipt_index.is_file_source(copy.source):
            yield FILE(partial(navigate, Location("file", copy.source, None, copy.line)))
        if copy.status and copy.status.is_unfinished:
            yield COPY_COMMAND(partial(self._copy_next_command, receipt))
        yield COPY(partial(self.context.clipboard.copy_text, receipt.name))

    def _copy_next_command(self, receipt: Receipt) -> None:
        if command := read_next_command(self.context.deck.receipt_index, receipt.primary_copy):
            self.context.clipboard.copy_text(command, "the next command")
        else:
            self.context.notifier.show_message(f"{receipt.name} has no next command.", "warn")

    def _open_broken_link(self, receipt: Receipt) -> None:
        if link := find_first_broken_link(self.context.deck.receipt_index, receipt):
            self.context.navigator.open_location(Location("receipt", link.receipt.key))
            if link.receipt is receipt:
                self.context.notifier.show_message(
                    f"This is the first broken link: {link.reason}", "warn"
                )
