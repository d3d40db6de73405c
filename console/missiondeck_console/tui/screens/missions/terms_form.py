"""A form in two steps: enter a Mission's terms, then read them as resolved, and sign."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck_console.presentation.lines import Line
from missiondeck_console.tui.screens.missions.signing import SigningContext, WorkspaceSigningForm
from missiondeck_console.tui.widgets.form import FormDialog, FormField, FormValues

CHECKS_FIELD = FormField(
    "checks", "Checks", hint="one shell command per line", kind="text", required=False
)


class ProposedTerms[T](NamedTuple):
    lines: Sequence[Line]
    # Signs exactly what `lines` show.
    sign_terms: Callable[[Owner], T]


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


async def prompt_and_sign_terms[T](
    signing_context: SigningContext,
    workspace: Workspace,
    kind: CommandKind,
    labels: tuple[str, str],
    body: Sequence[Line],
    fields: Sequence[FormField],
    build_terms: Callable[[FormValues], ProposedTerms[T]],
) -> T | None:
    """Return the signed result, or None if cancelled. `labels` are the title and the verb.

    `build_terms` runs in a thread. Cancelling the second step returns to the filled-in first.
    """
    title, verb = labels
    proposals: list[ProposedTerms[T]] = []

    async def resolve_terms(values: FormValues) -> None:
        proposals.append(await asyncio.to_thread(build_terms, values))

    while True:
        # The draft outlives the first step, so that cancelling the second loses no text.
        first_step = FormDialog(
            title,
            fields,
            body=body,
            submit_label="continue",
            on_submit=resolve_terms,
            draft_policy="always",
        )
        if await signing_context.context.dialogs.show_dialog(first_step) is None:
            return None
        form = WorkspaceSigningForm(
            signing_context, workspace, kind, lambda owner, _: proposals[-1].sign_terms(owner)
        )
        if await form.confirm_terms(f"{title}: sign these terms?", verb, proposals[-1].lines):
            first_step.delete_draft()
            return form.result
