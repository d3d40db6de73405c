"""The global dialogs: help, the command palette, the action list and the theme picker."""

from collections.abc import Iterable, Iterator, Sequence

from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_cell,
    make_heading,
    make_line,
)
from missiondeck_console.tui.actions import (
    Action,
    BoundAction,
    Keymap,
    get_display_rank,
    load_all_actions,
)
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.theme import list_theme_names, load_theme
from missiondeck_console.tui.widgets.dialog import TextDialog, choose_option

CLOSE_HELP = Action("help.close", "close", "q ? f1", "Close the help", in_footer=False)

_VIEW_SECTION = "This view"
_SECTION_BY_ID_PREFIX = {
    "move": "Movement",
    "pane": "Movement",
    "go": "Global",
    "console": "Global",
}
_HELP_KEYS_WIDTH = 17
_ACTION_ID_WIDTH = 26
_ACTION_KEY_WIDTH = 10


class _HelpDialog(TextDialog):
    def get_actions(self) -> Iterable[BoundAction]:
        yield from super().get_actions()
        yield CLOSE_HELP(self.close_dialog)


async def show_help(context: ConsoleContext) -> None:
    actions = [bound.action for bound in _list_sorted_actions(context)]
    _, *lines = _render_help_sections(actions, context.keymap)  # Skip the leading blank line.
    await context.dialogs.show_dialog(_HelpDialog("Keys", lines))


async def show_palette(context: ConsoleContext) -> None:
    options = []
    for bound in _list_sorted_actions(context):
        if not bound.action.id.startswith("move."):
            key = (f"{context.keymap.format_keys(bound.action)} ", "key")
            options.append((make_line(bound.action.description, right=key), bound))
    if chosen := await choose_option(context, "Commands", options):
        context.tasks.run_callback(chosen.callback)


async def show_all_actions(context: ConsoleContext) -> None:
    lines = [
        make_line(
            make_cell(action_id, _ACTION_ID_WIDTH, "code"),
            make_cell(context.keymap.format_keys(action), _ACTION_KEY_WIDTH, "key"),
            action.description,
            wrap_indent=_ACTION_ID_WIDTH + _ACTION_KEY_WIDTH,
        )
        for action_id, action in sorted(load_all_actions().items())
    ]
    await context.dialogs.show_dialog(_HelpDialog("All actions", lines))


async def choose_theme(context: ConsoleContext) -> None:
    options = [(make_line(name), name) for name in list_theme_names()]
    if name := await choose_option(context, "Theme", options):
        context.theme.apply_theme(load_theme(name))


def _list_sorted_actions(context: ConsoleContext) -> list[BoundAction]:
    return sorted(context.actions.get_available_actions(), key=get_display_rank)


def _render_help_sections(actions: Sequence[Action], keymap: Keymap) -> Iterator[Line]:
    for section in dict.fromkeys([_VIEW_SECTION, *_SECTION_BY_ID_PREFIX.values()]):
        yield from (BLANK_LINE, make_heading(section))
        for action in actions:
            if _SECTION_BY_ID_PREFIX.get(action.id.partition(".")[0], _VIEW_SECTION) == section:
                keys = keymap.format_keys(action, limit=2) or "palette"
                keys_cell = make_cell(keys, _HELP_KEYS_WIDTH, "key")
                yield make_line(keys_cell, action.description, wrap_indent=_HELP_KEYS_WIDTH)
