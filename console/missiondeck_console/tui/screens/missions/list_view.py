"""The list of all Missions as trees, grouped by the state of each root."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from textual.app import ComposeResult

from missiondeck.missions.protocol import ids
from missiondeck.projection.rows import MissionRow, Snapshot
from missiondeck_console.presentation import mission_labels
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_age,
    make_field,
    make_line,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.missions.presenter import ADOPT, MissionPresenter
from missiondeck_console.tui.view import View
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import VirtualList
lazy from missiondeck_console.tui.screens.missions import adoption, creation

CREATE = Action("mission.create", "new", "n", "Create a Mission", is_write=True)
ADOPT_BRANCH = Action(
    "mission.adopt-branch", "adopt branch", "b", "Adopt a git branch as a Mission", is_write=True
)
FROM_FILE = Action(
    "mission.from-file",
    "from file",
    "N",
    "Create a Mission from TOML",
    is_write=True,
    in_footer=False,
)

_COUNTED_WORK_STATES = (("blocked", "muted"), ("failed", "bad"))
_SECTION_TITLES = ("Awaiting approval", "Active", "Finished")


class MissionTreeNode(NamedTuple):
    """A Mission's row, with the tree guides that precede its two lines."""

    row: MissionRow
    title_prefix: str
    detail_prefix: str


class MissionListView(View):
    def __init__(self, presenter: MissionPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self.rows: VirtualList[MissionTreeNode] = VirtualList(
            get_key=lambda node: node.row.id,
            render_item=_render_node,
            on_select=lambda node: self._update_preview(),
            on_open=lambda node: self.context.navigator.open_location(
                Location("mission", node.row.id)
            ),
        )
        self.detail = TextPane()
        self._split = SplitPane(self.rows, self.detail, width_percent=42, stacked_height_percent=55)
        self._missions: Sequence[MissionRow] | None = None

    def compose(self) -> ComposeResult:
        yield self._split

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.missions is not self._missions:
            self._missions = snapshot.missions
            self.rows.placeholder = self._build_placeholder()
            self.rows.set_items(list(_iter_list_items(snapshot.missions)))
            self._split.set_detail_enabled(bool(snapshot.missions))
        self._update_preview()

    def get_actions(self) -> Iterable[BoundAction]:
        if node := self.rows.selected_item:
            yield from self._presenter.get_actions(node.row.id)
        if self.context.deck.roots:  # A Mission cannot be created in an SDK deployment.
            yield CREATE(lambda: creation.create_mission(self._presenter))
            yield ADOPT_BRANCH(lambda: adoption.adopt_branch(self._presenter))
            yield FROM_FILE(lambda: creation.create_mission_from_file(self._presenter))

    def _update_preview(self) -> None:
        if node := self.rows.selected_item:
            self.detail.load_lines(
                partial(self._presenter.load_preview, node.row.id),
                node.row.id,
            )
        else:
            self.detail.set_lines([])

    def _build_placeholder(self) -> list[Line]:
        def format_key(action: Action) -> tuple[str, str]:
            return self.context.keymap.format_keys(action), "key"

        hints = [
            make_field(
                "adopt",
                "press ",
                format_key(ADOPT),
                " on a collaboration, to sign off on its result",
            ),
            make_field("", "press ", format_key(ADOPT_BRANCH), " to review a git branch"),
            make_field(
                "create",
                "press ",
                format_key(CREATE),
                " for a form, or ",
                format_key(FROM_FILE),
                " for TOML",
            ),
        ]
        return [
            BLANK_LINE,
            make_line(("No Missions yet.", "strong")),
            make_line(
                "A Mission is work that ends with your signature on exactly what you reviewed."
            ),
            BLANK_LINE,
            *([] if self.context.read_only else hints),
        ]


def _iter_list_items(rows: Sequence[MissionRow]) -> Iterator[MissionTreeNode | SectionHeading]:
    mission_ids = {row.id for row in rows}
    children_by_parent: dict[str | None, list[MissionRow]] = defaultdict(list)
    for row in rows:
        children_by_parent[row.parent_id if row.parent_id in mission_ids else None].append(row)

    def iter_subtree(
        row: MissionRow, title_prefix: str = "", detail_prefix: str = ""
    ) -> Iterator[MissionTreeNode]:
        children = children_by_parent[row.id]
        yield MissionTreeNode(row, title_prefix, detail_prefix)
        for child in children:
            connector, continuation = ("╰ ", "  ") if child is children[-1] else ("├ ", "│ ")
            yield from iter_subtree(child, detail_prefix + connector, detail_prefix + continuation)

    for section_index, title in enumerate(_SECTION_TITLES):
        if roots := [
            row for row in children_by_parent[None] if _get_section_index(row) == section_index
        ]:
            yield SectionHeading(title, f"{len(roots):,}")
            for root in sorted(roots, key=lambda row: (row.title.casefold(), row.id)):
                yield from iter_subtree(root)


def _get_section_index(row: MissionRow) -> int:
    if row.approval == "forged":
        return 0
    return {"awaiting_approval": 0, "active": 1}.get(row.state, 2)


def _render_node(node: MissionTreeNode) -> list[Line]:
    row, states = node.row, list(node.row.work_items.values())
    verified_count = states.count("verified")
    planned_count = len(states) - states.count("cancelled")
    progress = make_line(
        mission_labels.format_gauge(verified_count, planned_count, width=6),
        (f" {verified_count}/{planned_count} ", "muted"),
    )
    details = [
        mission_labels.format_state(row.state, row.approval),
        ("offline" if row.offline_since else "", "warn"),
        *(
            (f"{states.count(state)} {state}", style)
            for state, style in _COUNTED_WORK_STATES
            if state in states
        ),
        (row.fingerprint or f"rev {row.revision} · {ids.shorten_id(row.id)}", "muted"),
    ]
    return [
        make_line((node.title_prefix, "muted"), row.title, right=progress if planned_count else ""),
        make_line(
            (node.detail_prefix, "muted"),
            join_parts(details),
            right=make_line(make_age(row.updated_at), " "),
        ),
    ]
