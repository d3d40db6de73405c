"""Modal dialogs: the base class, a text dialog and an option picker."""

import asyncio
from collections.abc import Iterable, Sequence

from textual.app import ComposeResult
from textual.screen import ModalScreen
from textual.widget import Widget

from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext, get_context
from missiondeck_console.tui.theme import BUILT_IN_DIRECTORY
from missiondeck_console.tui.widgets.bars import render_key_hints
from missiondeck_console.tui.widgets.base import StaticLines, find_first_focusable
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList

CLOSE = Action("dialog.close", "close", "escape", "Close this dialog")
SCROLL_DOWN = Action("dialog.read-on", "scroll", "pagedown", "Scroll the dialog's text down")
SCROLL_UP = Action(
    "dialog.read-back", "scroll up", "pageup", "Scroll the dialog's text up", in_footer=False
)

CONFIRM = Action("dialog.confirm", "confirm", "enter", "Confirm what this dialog shows")

_DIALOG_WIDTH = 76  # Must match dialog.tcss.
TEXT_WIDTH = _DIALOG_WIDTH - 5  # Without the border, the margins and the scrollbar.
_FRAME_HEIGHT = 7  # The border, the title, the key hints and the margins.
_MAX_PICKER_HEIGHT = 20


class DialogBody(TextPane, can_focus=False):
    """A dialog's text. It scrolls through the dialog's actions and never takes the focus."""

    _is_overflowing = False

    def fit_height(self, max_height: int) -> int:
        """Set the height to that of the text, up to `max_height`, and return it."""
        text_height = self.measure_height(TEXT_WIDTH)
        self._is_overflowing = text_height > max_height
        self.styles.height = height = min(text_height, max_height)
        return height

    def get_scroll_actions(self) -> Iterable[BoundAction]:
        if self._is_overflowing:
            yield SCROLL_DOWN(lambda: self.move_by(self.size.height))
            yield SCROLL_UP(lambda: self.move_by(-self.size.height))


class Dialog[T](ModalScreen[T | None], inherit_bindings=False):
    """Receives every key until it closes. Its result is None if the user cancels it."""

    DEFAULT_CSS = (BUILT_IN_DIRECTORY / "dialog.tcss").read_text()
    DEFAULT_CLASSES = "dialog"
    SCOPED_CSS = False
    AUTO_FOCUS = ""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.ready = asyncio.Event()
        """Set once the dialog is mounted and can receive keys."""
        self._heading = StaticLines(make_line((title, "strong")), BLANK_LINE)
        self._hints = StaticLines()

    @property
    def context(self) -> ConsoleContext:
        return get_context(self)

    @property
    def available_height(self) -> int:
        return max(1, self.app.size.height - _FRAME_HEIGHT)

    def compose_content(self) -> Iterable[Widget]:
        raise NotImplementedError

    def fit_content(self) -> None:
        """Size the content to `available_height`."""

    def compose(self) -> ComposeResult:
        yield Widget(self._heading, *self.compose_content(), self._hints, id="box")

    def on_mount(self) -> None:
        self.fit_content()
        self.set_focus(find_first_focusable(self))
        self.refresh_hints()
        self.context.refresh_hints()
        self.ready.set()

    def on_resize(self) -> None:
        self.fit_content()
        self.refresh_hints()

    def refresh_hints(self) -> None:
        hints = render_key_hints(self.get_actions(), self.context.keymap, _DIALOG_WIDTH)
        self._hints.set_lines([BLANK_LINE, hints])

    def get_actions(self) -> Iterable[BoundAction]:
        yield CLOSE(self.close_dialog)

    def close_dialog(self, result: T | None = None) -> None:
        if self.is_active:
            self.dismiss(result)


class TextDialog(Dialog[bool]):
    """Shows read-only text, such as the help."""

    def __init__(self, title: str, lines: Sequence[Line]) -> None:
        super().__init__(title)
        self._body = DialogBody(lines)

    def compose_content(self) -> Iterable[Widget]:
        yield self._body

    def fit_content(self) -> None:
        self._body.fit_height(self.available_height)

    def get_actions(self) -> Iterable[BoundAction]:
        yield from self._body.get_scroll_actions()
        yield from self._body.get_actions()
        yield from super().get_actions()


class ConfirmDialog(TextDialog):
    """Shows text. Its result is True if the user confirms it."""

    def __init__(self, title: str, lines: Sequence[Line], confirm_label: str) -> None:
        super().__init__(title, lines)
        self._confirm_label = confirm_label

    def get_actions(self) -> Iterable[BoundAction]:
        yield CONFIRM(lambda: self.close_dialog(True), self._confirm_label)
        yield from self._body.get_scroll_actions()
        yield CLOSE(self.close_dialog, "cancel")


class _PickerList(VirtualList[tuple[int, Line]]):
    """A list whose filter is always being edited. The dialog handles `enter` and `escape`."""

    def get_actions(self) -> Iterable[BoundAction]:
        return (bound for bound in super().get_actions() if not bound.action.in_footer)


class PickerDialog(Dialog[int]):
    """A filterable list. Its result is the index of the chosen element of `options`."""

    def __init__(self, title: str, options: Sequence[Line]) -> None:
        super().__init__(title)
        self._option_count = len(options)
        self._option_list = _PickerList(
            get_key=lambda option: option[0], render_item=lambda option: option[1]
        )
        self._option_list.start_filter_input()
        self._option_list.set_items(list(enumerate(options)))

    def compose_content(self) -> Iterable[Widget]:
        yield self._option_list

    def fit_content(self) -> None:
        self._option_list.styles.height = min(
            self.available_height, self._option_count + 1, _MAX_PICKER_HEIGHT
        )

    def get_actions(self) -> Iterable[BoundAction]:
        if option := self._option_list.selected_item:
            yield OPEN(lambda: self.close_dialog(option[0]), "choose")
        yield from super().get_actions()


async def choose_option[T](
    context: ConsoleContext, title: str, options: Sequence[tuple[Line, T]]
) -> T | None:
    """Show `options`, pairs of a label and a value. Return the chosen value, or None."""
    index = await context.dialogs.show_dialog(PickerDialog(title, [label for label, _ in options]))
    return None if index is None else options[index][1]
