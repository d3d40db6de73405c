"""The draft of one open form: restoring it, and saving it as the inputs change."""

import asyncio
from collections.abc import Mapping

from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.inputs import FieldInput, LineInput


class FormDraft:
    """Tracks `inputs`, by field name. The caller must not pass an input that holds a secret."""

    def __init__(self, context: ConsoleContext, key: str, inputs: Mapping[str, FieldInput]) -> None:
        self._context, self._key, self._inputs = context, key, inputs
        self._initial_values = {name: widget.get_text() for name, widget in inputs.items()}
        self._saved_values: dict[str, str] = {}

    def restore_values(self) -> bool:
        """Fill the inputs from the stored draft. Return whether that changed any of them."""
        for name, text in self._context.drafts.load_draft(self._key).items():
            if widget := self._inputs.get(name):
                widget.set_text(text)
                if isinstance(widget, LineInput):
                    widget.select_on_focus = False  # The next key would replace the draft.
        self._saved_values = self._get_changed_values()
        return bool(self._saved_values)

    def save_changes(self) -> None:
        if (values := self._get_changed_values()) != self._saved_values:
            self._saved_values = values
            self._write_values(values)

    def delete_stored_values(self) -> None:
        """Delete the stored draft. The next change to an input stores one again."""
        self._saved_values = self._get_changed_values()
        self._write_values({})

    def reset_inputs(self) -> None:
        for name, text in self._initial_values.items():
            self._inputs[name].set_text(text)
        self.delete_stored_values()

    def _get_changed_values(self) -> dict[str, str]:
        return {
            name: text
            for name, widget in self._inputs.items()
            if (text := widget.get_text()) != self._initial_values[name]
        }

    def _write_values(self, values: Mapping[str, str]) -> None:
        future = self._context.drafts.save_draft(self._key, values)
        asyncio.wrap_future(future).add_done_callback(self._report_write_error)

    def _report_write_error(self, future: asyncio.Future[None]) -> None:
        if error := future.exception():
            message = f"The draft is kept only until you quit, because it cannot be saved: {error}"
            self._context.notifier.show_message(message, "bad")
