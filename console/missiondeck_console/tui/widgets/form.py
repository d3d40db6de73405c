"""Form dialogs, with drafts and an optional typed confirmation."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Literal

from textual.widget import Widget
from textual.widgets import Input, TextArea

from missiondeck.common.draft_files import MIN_DISTINCT_SECRET_LENGTH
from missiondeck.errors import MissiondeckError
from missiondeck.text import format_excerpt
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line, make_paragraph
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.dialog import CLOSE, TEXT_WIDTH, Dialog, DialogBody
from missiondeck_console.tui.widgets.form_draft import FormDraft
from missiondeck_console.tui.widgets.inputs import FormField as FormField
from missiondeck_console.tui.widgets.inputs import create_input

type FormValues = dict[str, str]
type SubmitHandler = Callable[[FormValues], Awaitable[object]]
type DraftPolicy = Literal["until_submitted", "always", "never"]

ENTER = Action("form.enter", "next", "enter", "Go to the next field, or submit from the last")
SUBMIT = Action("form.submit", "submit", "ctrl+s", "Submit the form")
NEXT_FIELD = Action("form.next", "next field", "tab")
PREVIOUS_FIELD = Action("form.previous", "previous field", "shift+tab", in_footer=False)
DISCARD_DRAFT = Action("form.discard-draft", "discard draft", "ctrl+r", in_footer=False)

_CONFIRMATION_FIELD_NAME = "confirmation"
_MIN_TEXT_HEIGHT = 3  # Applies to the body and to each multi-line field.
_MAX_NUMBER_DIGITS = 12
_DRAFT_SAVE_SECONDS = 0.2


class FormDialog(Dialog[FormValues]):
    """Shows `fields` below the text `body`. Its result maps field names to values.

    If `confirmation_word` is set, the user must type it, so that a stray key cannot submit.
    `on_submit` runs while the form is open. If it raises `MissiondeckError` or `OSError`, the form
    shows the message and keeps all values except secrets.

    All fields except secrets and the confirmation are saved as a draft, which the next form with
    the same `draft_key` restores. The default key is the text of `title` and `body`. Use the
    `draft_policy` `always` if a submitted value exists only in memory.
    """

    def __init__(
        self,
        title: str,
        fields: Sequence[FormField] = (),
        *,
        body: Sequence[Line] = (),
        submit_label: str = "",
        confirmation_word: str = "",
        on_submit: SubmitHandler | None = None,
        draft_key: str = "",
        draft_policy: DraftPolicy = "until_submitted",
    ) -> None:
        super().__init__(title)
        self._fields = list(fields)
        if confirmation_word:
            hint = f"type {confirmation_word}"
            self._fields.append(FormField(_CONFIRMATION_FIELD_NAME, "Confirm", hint=hint))
        self._inputs = [create_input(field) for field in self._fields]
        self._labels = [StaticLines(classes="label") for _ in self._fields]
        self._body = DialogBody(body)
        self._status = StaticLines(wrap=True)
        self._submit_label = submit_label or confirmation_word or "submit"
        self._confirmation_word = confirmation_word
        self._submit_handler = on_submit
        self._is_submitting = False
        body_texts = ("".join(span.text for span in line.spans) for line in body)
        self._draft_key = draft_key or "\n".join([title, *body_texts])
        self._draft_policy = draft_policy
        self._draft: FormDraft | None = None
        self._is_draft_restored = False

    def on_mount(self) -> None:
        inputs = {
            field.name: widget
            for field, widget in zip(self._fields, self._inputs, strict=True)
            if field.kind != "secret" and field.name != _CONFIRMATION_FIELD_NAME
        }
        if not inputs or self._draft_policy == "never":
            return
        self._draft = FormDraft(self.context, self._draft_key, inputs)
        self._is_draft_restored = self._draft.restore_values()
        if self._is_draft_restored:
            key = (self.context.keymap.format_keys(DISCARD_DRAFT), "key")
            message = make_line(("Restored your draft. ", "warn"), key, (" discards it.", "muted"))
            self._show_status([message])
        self.set_interval(_DRAFT_SAVE_SECONDS, self._save_draft)

    def on_unmount(self) -> None:
        self._save_draft()  # The inputs have now processed the keys that preceded `close_dialog`.

    def close_dialog(self, result: FormValues | None = None) -> None:
        self._save_draft()
        if self._draft and result is not None and self._draft_policy == "until_submitted":
            self._draft.delete_stored_values()
        super().close_dialog(result)

    def delete_draft(self) -> None:
        if self._draft:
            self._draft.delete_stored_values()

    def _save_draft(self) -> None:
        if self._draft:
            self._draft.save_changes()

    def _discard_draft(self, draft: FormDraft) -> None:
        draft.reset_inputs()
        self._is_draft_restored = False
        self._show_status([make_line(("Discarded the draft.", "muted"))])

    def compose_content(self) -> Iterable[Widget]:
        rows = zip(self._labels, self._inputs, strict=True)
        if self._body.lines:
            yield from (self._body, StaticLines(BLANK_LINE))
        yield Widget(*(Widget(*row, classes="field") for row in rows), id="fields")
        yield self._status

    def fit_content(self) -> None:
        """Allocate rows in priority order: status, fields, body, gaps, taller multi-line fields."""
        text_areas = [widget for widget in self._inputs if isinstance(widget, TextArea)]
        required_height = len(self._inputs) + (_MIN_TEXT_HEIGHT - 1) * len(text_areas)
        free_height = self.available_height - max(1, self._status.measure_height(TEXT_WIDTH))
        if self._body.lines:
            max_body_height = max(_MIN_TEXT_HEIGHT, free_height - required_height - 1)
            free_height -= 1 + self._body.fit_height(max_body_height)
        gap_count = len(self._inputs) - 1
        has_gaps = required_height + gap_count <= free_height
        if has_gaps:
            required_height += gap_count
        container = self.query_one("#fields")
        container.set_class(has_gaps, "spaced")
        container.styles.max_height = max(1, free_height)
        spare_height = max(0, free_height - required_height)
        for text_area in text_areas:
            text_area.styles.min_height = _MIN_TEXT_HEIGHT
            text_area.styles.max_height = _MIN_TEXT_HEIGHT + spare_height // len(text_areas)

    def refresh_hints(self) -> None:
        for field, label, widget in zip(self._fields, self._labels, self._inputs, strict=True):
            marker, style = ("▶", "key") if widget is self.focused else (" ", "muted")
            label.set_lines([make_line((f"{marker} {field.label}", style))])
        super().refresh_hints()

    def get_actions(self) -> Iterable[BoundAction]:
        if self._is_submitting:
            return
        is_multiline = isinstance(self.focused, TextArea)
        if self.focused is self._inputs[-1] and not is_multiline:
            yield ENTER(self._submit_form, self._submit_label)
        else:
            if not is_multiline:
                yield ENTER(self._cycle_focus)
            yield SUBMIT(self._submit_form, self._submit_label)
        if len(self._inputs) > 1:
            yield NEXT_FIELD(self._cycle_focus)
            yield PREVIOUS_FIELD(lambda: self._cycle_focus(-1))
        if self._draft and self._is_draft_restored:
            yield DISCARD_DRAFT(partial(self._discard_draft, self._draft))
        yield from self._body.get_scroll_actions()
        yield CLOSE(self.close_dialog, "cancel")

    def _cycle_focus(self, step: int = 1) -> None:
        focused_index = next(
            (index for index, widget in enumerate(self._inputs) if widget is self.focused), -step
        )
        self.set_focus(self._inputs[(focused_index + step) % len(self._inputs)])

    def _read_values(self) -> FormValues:
        """Return the field values. If one is invalid, focus its input and raise."""
        values = {}
        for field, widget in zip(self._fields, self._inputs, strict=True):
            text = widget.get_text()
            value = text if field.kind == "secret" else text.strip()
            if field.name == _CONFIRMATION_FIELD_NAME:
                if value != self._confirmation_word:
                    self.set_focus(widget)
                    raise MissiondeckError(f"Type {self._confirmation_word} to confirm.")
            elif field.required and not value:
                self.set_focus(widget)
                raise MissiondeckError(f"{field.label} cannot be empty.")
            else:
                values[field.name] = value
        return values

    def _reject_exposed_secret(self, values: FormValues) -> None:
        """Raise if a secret was also typed into a field that is stored and sent to agents."""
        secrets = [values[field.name] for field in self._fields if field.kind == "secret"]
        for field, widget in zip(self._fields, self._inputs, strict=True):
            text = "" if field.kind == "secret" else values.get(field.name, "")
            if text != field.value and any(
                len(secret) >= MIN_DISTINCT_SECRET_LENGTH and secret in text for secret in secrets
            ):
                if self._draft:
                    self._draft.delete_stored_values()
                self.set_focus(widget)
                raise MissiondeckError(f"{field.label} contains your passphrase. Remove it there.")

    async def _submit_form(self) -> None:
        if self._is_submitting:
            return
        self._is_submitting = True
        try:
            await self._wait_for_queued_keys()
            values = self._read_values()
            self._reject_exposed_secret(values)
            if self._submit_handler:
                await self._run_submit_handler(self._submit_handler, values)
        except (MissiondeckError, OSError) as error:
            self._is_submitting = False
            self._show_status(make_paragraph(str(error), "bad"))
            self.refresh_hints()
        else:
            for field in self._fields:
                if field.kind == "secret":  # It may have been typed into an abandoned form.
                    self.context.drafts.erase_secret(values[field.name])
            self.close_dialog(values)

    def _show_status(self, lines: Sequence[Line]) -> None:
        self._status.set_lines([BLANK_LINE, *lines])
        if self.is_active:
            self.fit_content()

    async def _wait_for_queued_keys(self) -> None:
        """Wait until every input has processed the keys in its own message queue."""
        for widget in self._inputs:
            queue_drained = asyncio.Event()
            widget.call_later(queue_drained.set)
            await queue_drained.wait()

    async def _run_submit_handler(self, handler: SubmitHandler, values: FormValues) -> None:
        self._show_status([make_line(("Working…", "muted"))])
        try:
            await handler(values)
        finally:
            for widget in self._inputs:
                if isinstance(widget, Input) and widget.password:
                    widget.value = ""


async def ask_number(context: ConsoleContext, title: str, label: str) -> int | None:
    """Ask for a non-negative integer. Return None if the user cancels."""

    async def validate_number(values: FormValues) -> None:
        text = values["number"]
        if not text.isdecimal() or len(text) > _MAX_NUMBER_DIGITS:
            raise MissiondeckError(
                f"{label} must be a whole number of at most {_MAX_NUMBER_DIGITS} digits, "
                f"not '{format_excerpt(text)}'."
            )

    fields = [FormField("number", label)]
    form = FormDialog(
        title, fields, submit_label="go", on_submit=validate_number, draft_policy="never"
    )
    values = await context.dialogs.show_dialog(form)
    return None if values is None else int(values["number"])
