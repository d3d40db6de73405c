"""The Triage page: the codes in use. A `next_command` can be copied but is never executed."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

from textual.app import ComposeResult

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.code_usage import CodeUsage, list_code_usage
from missiondeck.receipts.triage import format_code_warning
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_field,
    make_heading,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.receipts.page import ReceiptsPage
from missiondeck_console.tui.shared_actions import COPY
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import VirtualList

COPY_NEXT = Action("triage.copy-next", "copy next", "n", "Copy the next command")
COPY_ENTRY = Action("triage.copy-entry", "copy entry", "e", "Copy the entry for the catalog")
COPY_ALIAS = Action("triage.copy-alias", "copy alias", "a", "Copy the alias for the catalog")

_EMPTY_PLACEHOLDER = [BLANK_LINE, make_line(("No receipt has a triage code.", "muted"))]
_STATUS_STYLES = {"listed": "muted", "minted": "info", "unverified": "warn"}


class TriageView(ReceiptsPage[list[CodeUsage]]):
    kind = "triage"

    def __init__(self) -> None:
        super().__init__()
        self.rows: VirtualList[CodeUsage] = VirtualList(
            get_key=lambda usage: usage.code,
            render_item=_render_row,
            on_select=self._show_detail,
            on_open=lambda usage: self.context.navigator.open_location(
                Location("receipt", usage.latest_receipt.key)
            ),
            placeholder=_EMPTY_PLACEHOLDER,
        )
        self.detail = TextPane()
        self._split = SplitPane(self.rows, self.detail, stacked_height_percent=35)

    def compose(self) -> ComposeResult:
        yield from (self.header, self._split)

    def query_index(self, index: ReceiptIndex) -> list[CodeUsage]:
        return list_code_usage(index)

    def show_result(self, result: list[CodeUsage]) -> None:
        self.rows.set_items(list(_group_into_sections(result)))
        self._split.set_detail_enabled(bool(result))

    def get_actions(self) -> Iterable[BoundAction]:
        if usage := self.rows.selected_item:
            for action, text, description in (
                (COPY_NEXT, usage.next_command, "the next command"),
                (COPY_ENTRY, usage.entry_to_add, "the catalog entry"),
                (COPY_ALIAS, usage.alias_to_add, "the alias"),
                (COPY, usage.code, "the code"),
            ):
                if text:
                    # Copy the sanitized single line: a shell executes each pasted line.
                    yield action(
                        partial(
                            self.context.clipboard.copy_text,
                            make_line(text).plain_text,
                            description,
                        )
                    )
        yield from super().get_actions()

    def _show_detail(self, usage: CodeUsage | None) -> None:
        self.detail.set_lines(list(_render_detail(usage)) if usage else [], usage and usage.code)


def _group_into_sections(usages: list[CodeUsage]) -> Iterator[CodeUsage | SectionHeading]:
    for is_recurring, group in groupby(usages, lambda usage: usage.is_recurring):
        yield SectionHeading("Recurring: promote or alias" if is_recurring else "In use")
        yield from group


def _format_status(usage: CodeUsage) -> tuple[str, str]:
    label = f"alias of {usage.alias_of}" if usage.alias_of else usage.status
    return label, "warn" if usage.is_recurring else _STATUS_STYLES.get(usage.status, "bad")


def _render_row(usage: CodeUsage) -> list[Line]:
    return [
        make_line(
            (usage.code, "strong"),
            right=make_line(_format_status(usage), (f" ×{usage.receipt_count:,} ", "muted")),
        ),
        make_line((usage.cause or "no cause given", "muted")),
    ]


def _render_detail(usage: CodeUsage) -> Iterator[Line]:
    yield make_line((usage.code, "strong"), right=_format_status(usage))
    if message := format_code_warning(usage.code, usage.status):
        yield make_line((message, _format_status(usage)[1]))
    fields = (
        ("cause", usage.cause, ""),
        ("matched", usage.token, "code"),
        ("next", usage.next_command, "code"),
    )
    yield from (make_field(label, (value, style)) for label, value, style in fields if value)
    latest_link = make_link(
        (usage.latest_receipt.name, "link"), Location("receipt", usage.latest_receipt.key)
    )
    yield make_field(
        "seen in", format_count(usage.receipt_count, "receipt"), (", latest ", "muted"), latest_link
    )
    if usage.entry_to_add and usage.alias_to_add:
        yield from (BLANK_LINE, make_heading("Promote it: add to the catalog's codes"))
        yield make_line((usage.entry_to_add, "code"))
        yield from (BLANK_LINE, make_heading("Or alias it: add to the catalog's aliases"))
        yield make_line((usage.alias_to_add, "code"))
