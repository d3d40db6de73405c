"""The form that unlocks the key for hiding an inbox row that is addressed to the owner."""

from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.owner import Owner
from missiondeck.projection.rows import InboxRow
from missiondeck_console.presentation.lines import BLANK_LINE, make_line, make_paragraph
from missiondeck_console.tui.screens.missions.signing import SigningContext, SigningForm
from missiondeck_console.tui.widgets.form import FormValues


class _MarkSigningForm(SigningForm[PrivateKey]):
    """Never uses the cached key, because agents can send keystrokes to a terminal."""

    def __init__(self, signing_context: SigningContext, row: InboxRow) -> None:
        super().__init__(signing_context)
        self._row = row

    def _send_command(self, values: FormValues) -> PrivateKey:
        workspace = self._signing_context.context.deck.get_row_workspace(self._row)
        return Owner.unlock(workspace, values["passphrase"]).signer.key


async def prompt_for_mark_key(
    signing_context: SigningContext, row: InboxRow, verb: str
) -> PrivateKey | None:
    """Return the owner's key for `row`, or None if the user cancels."""
    body = [
        *make_paragraph(row.reason),
        BLANK_LINE,
        make_line(("This row is addressed to you, so hiding it needs your key.", "muted")),
    ]
    form = _MarkSigningForm(signing_context, row)
    is_submitted = await form.show_form(f"{verb.capitalize()} {row.title}", verb, body)
    return form.result if is_submitted else None
