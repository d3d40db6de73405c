"""Renders the header and the key hints."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from missiondeck.projection.coverage import count_unverified_missions
from missiondeck.projection.rows import Snapshot
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import Line, join_parts, make_line, make_link
from missiondeck_console.presentation.location import TABS, Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.actions import BoundAction, Keymap

_HINT_SEPARATOR = "   "
_MARGIN_WIDTH = 2


def render_header(
    snapshot: Snapshot, roots: Sequence[str], current_tab: str, read_only: bool, width: int
) -> Line:
    """Return the tabs and status indicators, plus the path and program name if `width` allows."""
    attention_count = len(snapshot.attention_rows)
    tabs = make_line(*(_render_tab(tab, tab == current_tab, attention_count) for tab in TABS))
    indicators = join_parts(_iter_indicators(snapshot, read_only))
    full_path = shorten_path(roots[0]) + (f" +{len(roots) - 1}" if len(roots) > 1 else "")
    name = ("missiondeck ", "accent bold")
    variants = ((name, full_path), (name, os.path.basename(full_path)), (name, ""), ("", ""))
    for prefix, path in variants:
        header = make_line(prefix, tabs, right=join_parts([indicators, (path, "muted")]))
        if header.width <= width - _MARGIN_WIDTH:
            return header
    numbers = (
        _render_tab(tab, tab == current_tab, attention_count, has_title=tab == current_tab)
        for tab in TABS
    )
    return make_line(*numbers, right=indicators)


def render_key_hints(
    actions: Iterable[BoundAction],
    keymap: Keymap,
    width: int,
    pinned_actions: Iterable[BoundAction] = (),
) -> Line:
    """Return hints for the `actions` that fit in `width`, with `pinned_actions` right-aligned."""
    pinned_hints = join_parts(_render_hints(pinned_actions, keymap), _HINT_SEPARATOR)
    actions_by_label: dict[str, list[BoundAction]] = {}
    for bound in actions:
        if bound.action.in_footer:
            actions_by_label.setdefault(bound.label, []).append(bound)
    hints: list[Line] = []
    for first, *others in actions_by_label.values():
        alias_key = keymap.format_keys(first.action) if first.action.is_alias and others else ""
        prefix = make_line((alias_key, "key"), ("/", "muted")) if alias_key else ""
        hints += (
            make_line(prefix, hint)
            for hint in _render_hints(others[:1] if alias_key else [first], keymap)
        )
    remaining_width = width - _MARGIN_WIDTH - pinned_hints.width
    visible_hints = []
    for hint in hints:
        if (hint_width := hint.width + len(_HINT_SEPARATOR)) <= remaining_width:
            remaining_width -= hint_width
            visible_hints.append(hint)
    return make_line(join_parts(visible_hints, _HINT_SEPARATOR), right=pinned_hints)


def _render_hints(actions: Iterable[BoundAction], keymap: Keymap) -> list[Line]:
    return [
        make_link(make_line((key, "key"), " ", (bound.label, "muted")), bound.callback)
        for bound in actions
        if (key := keymap.format_keys(bound.action))
    ]


def _render_tab(
    tab: str, is_current: bool, attention_count: int, *, has_title: bool = True
) -> Line:
    badge = f"({attention_count:,}) " if tab == "inbox" and attention_count else ""
    texts = (f" {TABS.index(tab) + 1} ", f"{tab.title()} " if has_title else "", badge)
    styles = ("tab", "tab", "tab") if is_current else ("key", "muted", "warn bold")
    return make_link(make_line(*zip(texts, styles, strict=True)), Location(tab))


def _iter_indicators(snapshot: Snapshot, read_only: bool) -> Iterator[tuple[str, str]]:
    if offline_times := [row.offline_since for row in snapshot.missions if row.offline_since]:
        yield time.strftime("offline since %H:%M", time.localtime(min(offline_times))), "warn"
    elif any(row.kind == "offline" for row in snapshot.inbox):
        yield "offline", "warn"
    if unverified_count := count_unverified_missions(snapshot):
        yield f"{unverified_count:,} unverified", "warn"
    if snapshot.problems:
        yield f"! {format_count(len(snapshot.problems), 'problem')}", "warn"
    if read_only:
        yield "read-only", "info"
    if progress := snapshot.progress:
        folder_count = progress.folder_count
        suffix = f" {format_count(folder_count, 'folder')}" if folder_count else ""
        yield f"scanning…{suffix}", "muted"
