"""The event list of a collaboration, and the header that describes the selected step."""

import os
from collections.abc import Callable
from functools import partial

from rich.cells import cell_len

from missiondeck.acp.validation.readiness import ReadinessChecklist
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_cell,
    make_heading,
    make_line,
    make_link,
)
from missiondeck_console.tui.screens.collaborations import formatting
from missiondeck_console.tui.screens.collaborations.loader import LoadedFolder
from missiondeck_console.tui.widgets.virtual_list import VirtualList

_MIN_WIDTH_FOR_SUMMARIES = 56
_MAX_SENDER_WIDTH = 16
_MAX_SUMMARY_LENGTH = 200


class AcpEventList(VirtualList[int]):
    """One row per event, keyed by seq. An invalid log has an extra last row for its error."""

    def __init__(self, on_select: Callable[[], None]) -> None:
        super().__init__(
            get_key=int,
            render_item=self._render_row,
            get_search_text=self._get_event_search_text,
            on_select=lambda _: on_select(),
            follow_tail=True,
        )
        self.loaded_folder: LoadedFolder | None = None
        self._event_count = self._row_count = self._sender_width = 0

    @property
    def seq(self) -> int:
        """The seq of the selected event, or of the last valid one if the error row is selected."""
        return min(self.selected_item or self._row_count, self._event_count)

    @property
    def is_live(self) -> bool:
        return self.selected_item in (None, self._row_count)

    def set_folder(self, loaded_folder: LoadedFolder | None) -> None:
        self.loaded_folder = loaded_folder
        self._event_count = len(loaded_folder.timeline) if loaded_folder else 0
        has_error_row = loaded_folder is not None and loaded_folder.timeline.log_error is not None
        self._row_count = self._event_count + 1 if has_error_row else self._event_count
        participants = loaded_folder.folder.participants if loaded_folder else ()
        self._sender_width = min(_MAX_SENDER_WIDTH, max(map(cell_len, participants), default=0))
        self.set_items(range(1, self._row_count + 1))

    def select_latest(self) -> None:
        self.set_filter("")
        self.jump_to_fraction(1)

    def render_header(self, readiness: ReadinessChecklist | None) -> list[Line]:
        if (loaded_folder := self.loaded_folder) is None:
            return [BLANK_LINE] * 4
        folder = loaded_folder.folder
        step = loaded_folder.timeline.step(self.seq) if self.seq else None
        state = step.state if step else folder.state
        is_invalid = any(finding.severity == "error" for finding in loaded_folder.stable_findings)
        status_labels = [
            ("✗ invalid" if is_invalid else "", "bad"),
            ("not watched" if loaded_folder.row is None else "", "warn"),
            (os.path.basename(folder.path), "muted"),
        ]
        position = make_line(
            make_link(("◀ ", "key"), partial(self.move_by, -1)),
            (f"seq {self.seq:,} of {self._event_count:,}", "strong"),
            make_link((" ▶", "key"), partial(self.move_by, 1)),
            (" live", "ok") if self.is_live else (" past", "warn bold"),
        )
        counts = formatting.render_readiness_counts(readiness) if readiness else BLANK_LINE
        return [
            make_line((folder.objective or folder.path, "strong"), right=join_parts(status_labels)),
            formatting.render_phase_progress(state.phase, step.progress_phase if step else None),
            make_line(
                formatting.render_wait_status(folder, state, self.is_live),
                "   ",
                counts,
                right=position,
            ),
            make_heading(""),
        ]

    def _render_row(self, seq: int) -> Line:
        seq_label = (f"{seq:>{len(str(self._row_count))}} ", "muted")
        if self.loaded_folder is None or seq > self._event_count:
            return make_line(seq_label, ("✗ invalid event", "bad"))
        event = self.loaded_folder.folder.events[seq - 1]
        return make_line(
            seq_label,
            make_cell(event.name, 20, formatting.get_event_style(event)),
            make_cell(event.sender, self._sender_width, "accent"),
            (
                f"  {event.summary[:_MAX_SUMMARY_LENGTH]}"
                if self.size.width > _MIN_WIDTH_FOR_SUMMARIES
                else "",
                "muted",
            ),
            right=(f"{formatting.format_event_time(event, '%H:%M')} ", "muted"),
        )

    def _get_event_search_text(self, seq: int) -> str:
        if self.loaded_folder is None or seq > self._event_count:
            return ""
        event = self.loaded_folder.folder.events[seq - 1]
        return f"{seq} {event.name} {event.sender} {event.summary}"
