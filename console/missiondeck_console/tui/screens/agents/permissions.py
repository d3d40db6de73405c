"""The dialog in which the owner allows or denies an agent's request."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial

from textual.widget import Widget

from missiondeck.errors import MissiondeckError
from missiondeck.runs.control import answer_permission
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import PermissionAnswer, Run
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.presentation.run_status import format_request
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.dialog import CLOSE, Dialog, DialogBody

ALLOW_ONCE = Action("permission.allow-once", "allow once", "y", "Allow this request")
ALLOW_RUN = Action(
    "permission.allow-run", "allow for this run", "A", "Allow this and each identical request"
)
DENY = Action("permission.deny", "deny", "d", "Deny this request")

_CONFIRMATIONS = {
    "allow_once": "Allowed once",
    "allow_run": "Allowed for this run",
    "deny": "Denied",
}
_VERBS = {"execute": "run a command", "edit": "edit a file", "read": "read a file"}


class PermissionDialog(Dialog[PermissionAnswer]):
    """Offers to allow only once the end of the request has been on screen."""

    def __init__(self, title: str, lines: Sequence[Line]) -> None:
        super().__init__(title)
        self._body = DialogBody(lines)
        self._has_shown_end = False

    def compose_content(self) -> Iterable[Widget]:
        yield self._body

    def fit_content(self) -> None:
        self._body.fit_height(self.available_height)

    def get_actions(self) -> Iterable[BoundAction]:
        body = self._body
        scroll_actions = list(body.get_scroll_actions())
        is_fitted = self.ready.is_set()
        self._has_shown_end |= is_fitted and (not scroll_actions or body.is_at_end)
        if self._has_shown_end:
            yield ALLOW_ONCE(partial(self.close_dialog, "allow_once"))
            yield ALLOW_RUN(partial(self.close_dialog, "allow_run"))
        yield DENY(partial(self.close_dialog, "deny"))
        for bound in scroll_actions:
            yield bound if self._has_shown_end else bound._replace(label="read on, to allow it")
        yield from body.get_actions()
        yield CLOSE(self.close_dialog, "later")

    def on_mount(self) -> None:
        self.call_after_refresh(self.refresh_hints)


async def answer_request(
    context: ConsoleContext, directory: RunDirectory, run: Run, request_id: str
) -> None:
    request = next((item for item in run.permission_requests if item.id == request_id), None)
    if request is None:
        raise MissiondeckError(f"Request {request_id} was answered elsewhere, or withdrawn.")
    scope = ("inside its sandbox", "muted") if run.is_sandboxed else ("as you, unsandboxed", "warn")
    lines = [
        make_line((run.title, "accent"), right=scope),
        BLANK_LINE,
        *await asyncio.to_thread(format_request, request),
    ]
    title = f"Allow {run.agent} to {_VERBS.get(request.kind, 'use a tool')}?"
    if answer := await context.dialogs.show_dialog(PermissionDialog(title, lines)):
        await asyncio.to_thread(answer_permission, directory, request_id, answer)
        context.notifier.show_message(f"{_CONFIRMATIONS[answer]}: {run.title}")
