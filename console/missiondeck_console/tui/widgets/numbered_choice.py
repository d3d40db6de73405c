"""A dialog in which one digit selects an option."""

from collections.abc import Iterable, Sequence
from functools import partial

from textual.widget import Widget

from missiondeck_console.presentation.lines import Line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.dialog import Dialog, DialogBody

_CHOOSE_ACTIONS = [
    Action(f"choice.{number}", f"choice {number}", str(number), in_footer=False)
    for number in range(1, 10)
]
OTHER = Action("choice.other", "other answer", "o", "Type an answer instead of choosing one")


class NumberedChoiceDialog(Dialog[int]):
    """Shows `lines`, which number the options from 1. Its result is the number, or 0 for other."""

    def __init__(self, title: str, lines: Sequence[Line], option_count: int) -> None:
        super().__init__(title)
        self._body = DialogBody(lines)
        self._option_count = option_count

    def compose_content(self) -> Iterable[Widget]:
        yield self._body

    def fit_content(self) -> None:
        self._body.fit_height(self.available_height)

    def get_actions(self) -> Iterable[BoundAction]:
        for number, action in enumerate(_CHOOSE_ACTIONS[: self._option_count], 1):
            yield action(partial(self.close_dialog, number))
        yield OTHER(partial(self.close_dialog, 0))
        yield from self._body.get_scroll_actions()
        yield from super().get_actions()
