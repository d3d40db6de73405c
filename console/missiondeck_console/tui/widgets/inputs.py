"""The input widgets of a form, with uniform access to their text."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from textual import events
from textual.widgets import Input, TextArea

from missiondeck.text import to_single_line, visible
from missiondeck_console.presentation.lines import make_line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.base import StaticLines

NEXT_CHOICE = Action("form.next-choice", "next choice", "right space", in_footer=False)
PREVIOUS_CHOICE = Action("form.previous-choice", "previous choice", "left", in_footer=False)
# Textual's key for this is ctrl+z, which suspends the console.
UNDO = Action("form.undo", "undo", "ctrl+underscore ctrl+slash", in_footer=False)

type FieldInput = LineInput | MultilineInput | ChoiceInput


class FormField(NamedTuple):
    name: str
    label: str
    value: str = ""
    hint: str = ""
    kind: Literal["line", "secret", "text"] = "line"
    choices: Sequence[str] = ()
    required: bool = True


class LineInput(Input):
    def get_text(self) -> str:
        return self.value

    def set_text(self, text: str) -> None:
        self.value = to_single_line(text)
        self.cursor_position = len(self.value)

    def on_paste(self, event: events.Paste) -> None:
        # This runs before Textual's handler, which inserts only the first line.
        text = " ".join(filter(None, event.text.splitlines()))
        event.text = text if self.password else to_single_line(text)


class MultilineInput(TextArea):
    def get_text(self) -> str:
        return self.text

    def set_text(self, text: str) -> None:
        self.text = visible(text)
        self.move_cursor(self.document.end)

    def get_actions(self) -> Iterable[BoundAction]:
        yield UNDO(self.undo)

    def on_paste(self, event: events.Paste) -> None:
        # Terminals send a pasted line break as CR.
        event.text = visible(event.text.replace("\r\n", "\n").replace("\r", "\n"))


class ChoiceInput(StaticLines, can_focus=True):
    """An input that cycles through `choices`."""

    def __init__(self, choices: Sequence[str], value: str) -> None:
        super().__init__(classes="choice")
        self._choices = choices
        self.value = value or choices[0]
        self._cycle_choice(0)

    def get_text(self) -> str:
        return self.value

    def set_text(self, text: str) -> None:
        """Select the choice `text`, if there is one."""
        if text in self._choices:
            self.value = text
            self._cycle_choice(0)

    def get_actions(self) -> Iterable[BoundAction]:
        yield NEXT_CHOICE(lambda: self._cycle_choice(1))
        yield PREVIOUS_CHOICE(lambda: self._cycle_choice(-1))

    def _cycle_choice(self, step: int) -> None:
        index = (self._choices.index(self.value) + step) % len(self._choices)
        self.value = self._choices[index]
        position = (f"← {index + 1} of {len(self._choices)} →", "muted")
        self.set_lines([make_line(self.value, right=position)])


def create_input(field: FormField) -> FieldInput:
    if field.choices:
        return ChoiceInput(field.choices, field.value)
    placeholder = to_single_line(field.hint)
    widget: LineInput | MultilineInput
    if field.kind == "text":
        widget = MultilineInput(visible(field.value), placeholder=placeholder)
        widget.highlight_cursor_line = False
        widget.move_cursor(widget.document.end)
    else:
        is_secret = field.kind == "secret"
        widget = LineInput(to_single_line(field.value), placeholder, password=is_secret)
    widget.cursor_blink = False
    return widget
