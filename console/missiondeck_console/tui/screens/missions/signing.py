"""The forms that sign the owner's Commands, and workspace setup on first use."""

import asyncio
import getpass
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from missiondeck.errors import MissiondeckError
from missiondeck.missions.interfaces import MissionOwner, MissionSource
from missiondeck.missions.owner import KEY_CACHE_SECONDS, Owner, OwnerKeyCache
from missiondeck.missions.owner_key import get_default_key_file
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.sources import unlock_owner
from missiondeck.missions.storage.workspace_directory import find_workspace_root
from missiondeck.missions.workspace import Workspace
from missiondeck.review.marks import SessionMarks
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_field, make_line
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.dialog import ConfirmDialog
from missiondeck_console.tui.widgets.form import FormDialog, FormField, FormValues

_PASSPHRASE_FIELD = FormField("passphrase", "Passphrase", kind="secret")


class SigningContext(Protocol):
    """The console state that signing needs. `MissionPresenter` implements it."""

    @property
    def context(self) -> ConsoleContext: ...

    @property
    def keyring(self) -> OwnerKeyCache: ...

    @property
    def session_marks(self) -> SessionMarks: ...


class SigningForm[T](ABC):
    """Collects the input for one owner Command, and sends the Command from a thread."""

    def __init__(self, signing_context: SigningContext) -> None:
        self._signing_context = signing_context
        self._form: FormDialog | None = None
        self.is_submitting = False
        self.on_failure: Callable[[], None] = lambda: None
        self.result: T | None = None
        self.draft_key = ""  # Set it if the form's title or body can change between two uses.

    async def show_form(
        self, title: str, submit_label: str, body: Sequence[Line], fields: Sequence[FormField] = ()
    ) -> bool:
        """Show `fields`, then a passphrase field if needed. Return whether it was signed."""
        if self._is_passphrase_required():
            fields = [
                *fields,
                _PASSPHRASE_FIELD._replace(hint=self._signing_context.context.passphrase_hint),
            ]
        if not fields:
            await self._submit_form({})
            return True
        self._form = FormDialog(
            title,
            fields,
            body=body,
            submit_label=submit_label,
            on_submit=self._submit_form,
            draft_key=self.draft_key,
        )
        return await self._signing_context.context.dialogs.show_dialog(self._form) is not None

    async def confirm_terms(self, title: str, submit_label: str, body: Sequence[Line]) -> bool:
        """Like `show_form` without fields, but show `body` even if the key is unlocked."""
        dialogs = self._signing_context.context.dialogs
        if not self._is_passphrase_required() and not await dialogs.show_dialog(
            ConfirmDialog(title, body, submit_label)
        ):
            return False
        return await self.show_form(title, submit_label, body)

    def close_form(self) -> None:
        if self._form:
            self._form.close_dialog()

    def _is_passphrase_required(self) -> bool:
        return True

    @abstractmethod
    def _send_command(self, values: FormValues) -> T: ...

    async def _submit_form(self, values: FormValues) -> None:
        self.is_submitting = True
        try:
            self.result = await asyncio.to_thread(self._send_command, values)
        except BaseException:
            self.is_submitting = False
            self.on_failure()
            raise
        finally:
            _schedule_key_eviction(self._signing_context)
        self._signing_context.context.deck.request_rescan()


class SdkSigningForm[T](SigningForm[T]):
    """Signs on an SDK deployment. No key is pinned there, so none is cached."""

    def __init__(
        self,
        signing_context: SigningContext,
        source: MissionSource,
        send_command: Callable[[MissionOwner, FormValues], T],
    ) -> None:
        super().__init__(signing_context)
        self._source, self._callback = source, send_command
        self.key_file = source.get_signing_key_file()

    def _send_command(self, values: FormValues) -> T:
        return self._callback(unlock_owner(self._source, values[_PASSPHRASE_FIELD.name]), values)


class WorkspaceSigningForm[T](SigningForm[T]):
    """Signs in a workspace. `send_command` receives the unlocked owner and the form's values."""

    def __init__(
        self,
        signing_context: SigningContext,
        workspace: Workspace,
        kind: CommandKind,
        send_command: Callable[[Owner, FormValues], T],
    ) -> None:
        super().__init__(signing_context)
        self._workspace, self._kind, self._callback = workspace, kind, send_command

    def _is_passphrase_required(self) -> bool:
        return self._get_cached_owner() is None

    def _send_command(self, values: FormValues) -> T:
        owner = self._unlock_owner(values)
        try:
            self._signing_context.session_marks.sign_entries(owner.signer.key)
        except (MissiondeckError, OSError) as error:
            # The marks stay valid in this console, and the next unlock tries again.
            logging.getLogger(__name__).info("Cannot sign the review marks: %s", error)
        return self._callback(owner, values)

    def _get_cached_owner(self) -> Owner | None:
        return self._signing_context.keyring.get_cached_owner(self._workspace, self._kind)

    def _unlock_owner(self, values: FormValues) -> Owner:
        if passphrase := values.get(_PASSPHRASE_FIELD.name):
            return self._signing_context.keyring.unlock_owner(self._workspace, passphrase)
        if owner := self._get_cached_owner():
            return owner
        raise MissiondeckError(
            f"Your key locked again after {KEY_CACHE_SECONDS} seconds. "
            "Cancel and reopen the form, which keeps your text."
        )


def _schedule_key_eviction(signing_context: SigningContext) -> None:
    signing_context.context.tasks.schedule_call(
        KEY_CACHE_SECONDS + 1, signing_context.keyring.evict_expired_key
    )


def require_writable_workspace(
    signing_context: SigningContext, source: MissionSource, mission_id: str
) -> Workspace:
    if source.workspace is None:
        raise MissiondeckError(f"{source.name} is an SDK deployment, so it is read-only.")
    rows = signing_context.context.snapshot.missions
    if any(row.id == mission_id and row.offline_since is not None for row in rows):
        raise MissiondeckError(
            f"The store of {source.name} is offline, so nothing can be signed. Try again later."
        )
    return source.workspace


async def open_or_create_workspace(signing_context: SigningContext, path: str) -> Workspace | None:
    """Open the workspace that contains `path`, or offer to create one. None if cancelled."""
    context = signing_context.context
    if root := find_workspace_root(path) or await _prompt_workspace_setup(
        signing_context, _get_project_directory(signing_context, path)
    ):
        workspace = await asyncio.to_thread(Workspace, root)
        context.deck.request_rescan()
        return workspace
    return None


def _get_project_directory(signing_context: SigningContext, path: str) -> str:
    """Return the root that contains `path`, or its parent if it is one ACP folder or file."""
    context = signing_context.context
    root = next((root for root in context.deck.roots if Path(path).is_relative_to(root)), path)
    is_single_item = os.path.isfile(root) or any(
        row.path == root for row in context.snapshot.folders
    )
    return os.path.dirname(root) if is_single_item else root


async def _prompt_workspace_setup(
    signing_context: SigningContext, project_directory: str
) -> Path | None:
    key_file = get_default_key_file()
    is_new_key = not key_file.exists()
    body = [
        make_line("Missions are stored in a workspace, and you sign them with your own key."),
        make_line("Its passphrase prevents agents from signing as you."),
        BLANK_LINE,
        make_field(
            "workspace", (shorten_path(os.path.join(project_directory, ".missiondeck")), "code")
        ),
        make_field("new key" if is_new_key else "your key", (shorten_path(str(key_file)), "code")),
    ]
    fields = [FormField("owner", "Your name", getpass.getuser()), _PASSPHRASE_FIELD]
    if is_new_key:
        fields[1:] = [
            _PASSPHRASE_FIELD._replace(hint="choose one"),
            FormField("again", "Once more", kind="secret"),
        ]

    def create_workspace(values: FormValues) -> None:
        passphrase = values[_PASSPHRASE_FIELD.name]
        if values.get("again", passphrase) != passphrase:
            raise MissiondeckError("The two passphrases differ. Type both again.")
        with init_workspace(project_directory, passphrase, owner=values["owner"]) as workspace:
            signing_context.keyring.unlock_owner(workspace, passphrase)

    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(create_workspace, values)
        _schedule_key_eviction(signing_context)

    form = FormDialog(
        "Set up a workspace", fields, body=body, submit_label="set up", on_submit=submit_form
    )
    return (
        Path(project_directory) if await signing_context.context.dialogs.show_dialog(form) else None
    )
