"""The review screen's dialogs: notes, waivers, export, approval and change requests."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from missiondeck.errors import MissiondeckError
from missiondeck.missions.interfaces import MissionOwner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.review.checks.model import Check
from missiondeck.review.comments import format_location
from missiondeck.review.record.export import ExportFormat, export_record
from missiondeck.review.session import ReviewSession
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_field, make_line
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.presentation.review_list import format_artifact_hash, format_cause
from missiondeck_console.presentation.review_summary import format_outcome_warnings
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.screens.missions.presenter import MissionPresenter
from missiondeck_console.tui.screens.missions.signing import (
    SdkSigningForm,
    SigningForm,
    WorkspaceSigningForm,
    require_writable_workspace,
)
from missiondeck_console.tui.widgets.dialog import TextDialog
from missiondeck_console.tui.widgets.form import FormDialog, FormField, FormValues
lazy from missiondeck.bridge.git.integration import is_generated_type
lazy from missiondeck.bridge.git.tags import get_tag_name

_FORMATS_BY_SUFFIX: dict[str, ExportFormat] = {".html": "html", ".htm": "html", ".md": "markdown"}


class ApprovalPrompt:
    """The passphrase dialog for exactly the revision and Artifacts of one session."""

    def __init__(self, presenter: MissionPresenter, session: ReviewSession) -> None:
        self._context, self._session = presenter.context, session
        self.form, self._signer_lines = _build_signing_form(
            presenter, session, CommandKind.APPROVE_MISSION, self._sign_approval
        )

    async def request_signature(self) -> bool:
        self._session.validate_approval()
        title = f"Approve revision {self._session.review.revision}?"
        return await self.form.show_form(title, "sign", self._format_terms())

    def interrupt_signing(self) -> None:
        """Replace the form with a modal notice, which absorbs the rest of the passphrase."""
        self.form.close_form()
        differences = [
            make_line(("· ", "muted"), text, wrap_indent=2) for text in self._session.differences
        ]
        lines = [make_line(("Nothing was signed. While you were typing:", "warn")), *differences]
        self._context.dialogs.push_dialog(TextDialog("Signing stopped", lines))

    def _sign_approval(self, owner: MissionOwner, _: FormValues) -> None:
        self._session.approve_mission(owner)

    def _format_terms(self) -> list[Line]:
        session, review = self._session, self._session.review
        lines = [
            make_line((review.record.title, "accent")),
            *format_outcome_warnings(review),
            BLANK_LINE,
        ]
        lines += (
            make_field("waived", (f"{check.name}: ", "warn"), session.waivers[check.id])
            for check in review.checks
            if check.id in session.waivers
        )
        if session.comment:
            lines.append(make_field("comment", session.comment))
        if comments := session.marks.comments:
            text = f"{format_count(len(comments), 'comment')} on files"
            lines.append(make_field("not sent", (text, "warn")))
        viewed_count, file_count = session.count_viewed_files()
        unviewed_count = file_count - viewed_count
        warning = f" · {unviewed_count} not marked viewed" if unviewed_count else ""
        if manifest := review.manifest:
            change = f"{format_count(len(manifest.changes), 'file')} for {session.target or 'HEAD'}"
            other_artifacts = [
                ref
                for ref in review.artifacts
                if not is_generated_type(ref.media_type)
                and ref.hash
                != (session.mission.submission and session.mission.submission.record_hash)
            ]
            return [
                *lines,
                make_field("commit", (manifest.commit, "code")),
                make_field("changes", change, (warning, "warn")),
                *(make_field("also", format_artifact_hash(ref)) for ref in other_artifacts),
                make_field("signed tag", (get_tag_name(session.mission.id), "code")),
                *self._signer_lines,
            ]
        return [
            *lines,
            *self._signer_lines,
            make_field("Artifacts", str(len(review.artifacts)), (warning, "warn")),
            *(
                make_line("  ", format_artifact_hash(ref), wrap_indent=16)
                for ref in review.artifacts
            ),
        ]


async def request_changes(presenter: MissionPresenter, session: ReviewSession) -> bool:
    """Show the change request form. Return whether the request was signed."""
    context, review = presenter.context, session.review
    # Exactly these are shown and sent. Any that another process wrote are listed first.
    comments = sorted(session.marks.comments, key=session.marks.is_comment_confirmed)

    def send_command(owner: MissionOwner, values: FormValues) -> Path | None:
        return session.request_changes(owner, values["text"], comments)

    message = session.get_initial_feedback()
    fields = [FormField("text", "What to change", message, kind="text", required=not comments)]
    suffix = f" and {format_count(len(comments), 'comment')}:" if comments else "."
    is_adopted = session.mission.git and session.mission.git.branch
    effect = "waits for a new commit," if is_adopted else "returns to its agents"
    body = [
        make_line((review.record.title, "accent")),
        make_line(f"The Mission {effect} with this text{suffix}"),
    ]
    for comment in comments:
        is_confirmed = session.marks.is_comment_confirmed(comment)
        warning = ("" if is_confirmed else "unconfirmed ", "warn bold")
        location = (f"{format_location(comment)}: ", "code")
        body.append(make_line(warning, location, comment.text, wrap_indent=2))
    form, _ = _build_signing_form(presenter, session, CommandKind.REQUEST_CHANGES, send_command)
    form.draft_key = f"request changes {session.mission.id}"
    if not await form.show_form(
        f"Request changes to revision {review.revision}?", "sign", body, fields
    ):
        return False
    message = "Changes requested."
    if form.result:
        round_path = shorten_path(str(form.result), context.deck.roots)
        message += f" Start the agents on the new round, {round_path}."
    context.notifier.show_message(message)
    return True


async def sign_marks(presenter: MissionPresenter, session: ReviewSession) -> None:
    """Sign the marks and comments made in this console, which any other unlock also does."""
    form = WorkspaceSigningForm(
        presenter,
        require_writable_workspace(presenter, session.source, session.mission.id),
        CommandKind.REQUEST_CHANGES,
        lambda owner, _: session.session_marks.sign_entries(owner.signer.key),
    )
    body = [make_line("Marks and comments that are not signed are unconfirmed after you quit.")]
    if await form.show_form("Sign your marks?", "sign", body):
        presenter.context.notifier.show_message("Signed your marks and comments.")


def _build_signing_form[T](
    presenter: MissionPresenter,
    session: ReviewSession,
    kind: CommandKind,
    send_command: Callable[[MissionOwner, FormValues], T],
) -> tuple[SigningForm[T], list[Line]]:
    """Return the signing form for the source of `session`, and lines that identify the signer."""
    source = session.source
    if source.workspace is None:
        form = SdkSigningForm(presenter, source, send_command)
        return form, [
            make_field("in", (shorten_path(source.name), "muted")),
            make_field("as", (session.mission.owner.id, "muted")),
            make_field("your key", (shorten_path(str(form.key_file)), "muted")),
        ]
    workspace = require_writable_workspace(presenter, source, session.mission.id)
    key = make_field("your key", (workspace.owner_key.fingerprint, "muted"))
    return WorkspaceSigningForm(presenter, workspace, kind, send_command), [key]


async def prompt_for_waiver(context: ConsoleContext, session: ReviewSession, check: Check) -> None:
    body = [
        make_line(("Your reason is signed into the Approval. It covers only this:", "muted")),
        *map(format_cause, check.causes),
    ]
    reason = FormField("reason", "Reason", hint="why this is acceptable")
    form = FormDialog(
        f"Waive {check.name}?",
        [reason],
        body=body,
        submit_label="waive",
        draft_key=f"waive {session.mission.id} {session.review.revision} {check.id}",
        draft_policy="always",
    )
    if values := await context.dialogs.show_dialog(form):
        session.add_waiver(check, values["reason"])


async def prompt_for_note(
    context: ConsoleContext, title: str, body: list[Line], text: str, draft_key: str = ""
) -> str | None:
    """Edit `text`. With `draft_key`, the draft also outlives a submission, which is not stored."""
    fields = [
        FormField("note", "Text", text, "leave it empty for none", kind="text", required=False)
    ]
    values = await context.dialogs.show_dialog(
        FormDialog(
            title,
            fields,
            body=body,
            submit_label="save",
            draft_key=draft_key,
            draft_policy="always" if draft_key else "until_submitted",
        )
    )
    return None if values is None else values["note"]


async def export_approval(context: ConsoleContext, session: ReviewSession) -> None:
    def get_output_path(values: FormValues) -> Path:
        return output_directory / os.path.expanduser(values["file"])

    def write_export(path: Path) -> None:
        if (export_format := _FORMATS_BY_SUFFIX.get(path.suffix.lower())) is None:
            raise MissiondeckError(f"{path.name} has an unsupported extension. Use .html or .md.")
        if not path.parent.is_dir():
            raise MissiondeckError(f"There is no directory {path.parent}. Create it first.")
        if path.exists():
            raise MissiondeckError(f"{path} exists. Choose another name.")
        text = export_record(session.source, session.mission.id, export_format)
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(text)

    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(write_export, get_output_path(values))

    workspace = session.source.workspace
    output_directory = workspace.root if workspace else Path.cwd()
    name = FormField("file", "File", f"approval-{ids.shorten_id(session.mission.id)}.html")
    body = [
        make_line("One self-contained page, for a pull request or an auditor."),
        BLANK_LINE,
        make_field("format", "HTML, or Markdown if the name ends in .md"),
        make_field("directory", (shorten_path(str(output_directory)), "code")),
    ]
    form = FormDialog(
        "Export the record", [name], body=body, submit_label="export", on_submit=submit_form
    )
    if values := await context.dialogs.show_dialog(form):
        context.notifier.show_message(f"Wrote {shorten_path(str(get_output_path(values)))}")
