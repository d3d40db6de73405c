"""Dialogs that create, steer or edit a collaboration. Irreversible writes need a confirmation."""

import asyncio
import os
import re

from missiondeck.acp import steering
from missiondeck.acp.create import Plan, create_folder
from missiondeck.acp.notes import add_note
from missiondeck.acp.rounds import can_start_new_round
from missiondeck.acp.templates import render_all_prompts
from missiondeck.acp.validation.declaration import SECTIONS_BY_TYPE
from missiondeck.errors import MissiondeckError
from missiondeck_console.presentation.lines import BLANK_LINE, make_field, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.screens.collaborations.formatting import render_finding
from missiondeck_console.tui.screens.collaborations.loader import LoadedFolder
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormDialog, FormField, FormValues

_VERSION_1_CHOICE = "none (ACP v1)"


async def leave_note(context: ConsoleContext, loaded_folder: LoadedFolder) -> None:
    folder = loaded_folder.folder
    body = [
        make_line((folder.objective, "accent")),
        make_line((shorten_path(folder.path, context.deck.roots), "muted")),
        BLANK_LINE,
        make_line("Every participant gets this with each turn. The round continues."),
    ]

    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(add_note, folder.path, values["note"])

    fields = [FormField("note", "Note", hint="what the agents must know", kind="text")]
    form = FormDialog("Leave a note", fields, body=body, submit_label="send", on_submit=submit_form)
    if await context.dialogs.show_dialog(form):
        context.deck.request_rescan(folder.path)
        context.notifier.show_message(f"Left a note: {folder.objective}")


async def stop_collaboration(context: ConsoleContext, loaded_folder: LoadedFolder) -> None:
    folder = loaded_folder.folder
    path = folder.path
    body = [
        make_line((folder.objective, "accent")),
        make_line((shorten_path(path, context.deck.roots), "muted")),
        BLANK_LINE,
        make_line(f"This logs a blocked event from {folder.owner}, marked as sent by you."),
        make_line((steering.STOP_WARNING, "warn")),
    ]

    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(steering.stop, path, values["reason"])

    fields = [FormField("reason", "Reason", hint="the agents will read this")]
    form = FormDialog(
        "Stop this collaboration?",
        fields,
        body=body,
        confirmation_word="stop",
        on_submit=submit_form,
    )
    if await context.dialogs.show_dialog(form):
        context.deck.request_rescan(path)
        context.notifier.show_message(f"Stopped: {folder.objective}")


async def start_new_round(
    context: ConsoleContext, loaded_folder: LoadedFolder, *, should_open: bool = True
) -> None:
    folder = loaded_folder.folder
    path = folder.path
    for mission in context.snapshot.missions:
        if path in mission.folders and mission.state == "awaiting_approval":
            raise MissiondeckError(
                f"Mission {mission.title!r} awaits your review. Request changes there instead."
            )
    if not can_start_new_round(folder):
        raise MissiondeckError(f"{path} is still in the {folder.phase} phase. Stop it first.")
    new_path = steering.find_next_round_path(path)
    body = [
        make_line((folder.objective, "accent")),
        make_field("new folder", (shorten_path(new_path, context.deck.roots), "code")),
        BLANK_LINE,
        make_line(
            "The participants, gates and documents are copied. The old folder is not modified."
        ),
    ]

    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(steering.start_new_round, path, values["feedback"], new_path)

    fields = [FormField("feedback", "Feedback", hint="what should change", kind="text")]
    if await context.dialogs.show_dialog(
        FormDialog(
            "Start a new round?",
            fields,
            body=body,
            confirmation_word="start",
            on_submit=submit_form,
        )
    ):
        if should_open:
            _open_new_folder(context, new_path)
        else:
            context.deck.request_rescan(new_path)
            context.notifier.show_message("Started a new round. Its row has the agents' prompts.")


async def create_collaboration(context: ConsoleContext) -> None:
    root = context.deck.roots[0]
    if os.path.isfile(root) or any(row.path == root for row in context.snapshot.folders):
        root = os.path.dirname(root)
    created_paths: list[str] = []

    async def submit_form(values: FormValues) -> None:
        plan = Plan(
            values["objective"],
            values["participants"].replace(",", " ").split(),
            [gate for gate in values["gates"].split("\n") if gate.strip()],
            None if values["type"] == _VERSION_1_CHOICE else values["type"],
        )
        name = "-".join(re.findall(r"\w+", plan.objective.lower())[:5])[:60] or "collaboration"
        path = os.path.join(root, os.path.expanduser(values["folder"]) or f".acp/{name}")
        created_paths.append(await asyncio.to_thread(create_folder, path, plan))

    fields = [
        FormField("objective", "Objective", hint="what the agents must decide"),
        FormField("participants", "Participants", hint="api, security; the first one proposes"),
        FormField("gates", "Gates", hint="what must be true at the end, one per line", kind="text"),
        FormField("type", "Deliverable", choices=[*SECTIONS_BY_TYPE, _VERSION_1_CHOICE]),
        FormField(
            "folder", "Folder", hint="by default in .acp/, named by its objective", required=False
        ),
    ]
    body = [make_line(("in ", "muted"), (shorten_path(root), "code"))]
    if await context.dialogs.show_dialog(
        FormDialog(
            "New collaboration",
            fields,
            body=body,
            confirmation_word="create",
            on_submit=submit_form,
        )
    ):
        _open_new_folder(context, created_paths[0])


async def copy_prompt(context: ConsoleContext, loaded_folder: LoadedFolder) -> None:
    folder = loaded_folder.folder
    prompts = render_all_prompts(folder)
    options = [
        (
            make_line(name, right=("waited for " if name in folder.waiting_for else "", "muted")),
            name,
        )
        for name in sorted(prompts, key=lambda name: name not in folder.waiting_for)
    ]
    if name := await choose_option(context, "Copy the prompt for", options):
        context.clipboard.copy_text(prompts[name], f"the prompt for {name}")


async def edit_document(context: ConsoleContext, loaded_folder: LoadedFolder) -> None:
    """Open a finding's line or a document in $EDITOR. Only files inside the root are offered."""
    folder = loaded_folder.folder
    options = [
        (render_finding(folder, finding), (name, finding.line))
        for finding in loaded_folder.stable_findings
        if (name := loaded_folder.find_document_name(finding.file))
    ]
    options += [
        (make_line(name), (name, None))
        for name in loaded_folder.versions.document_names
        if loaded_folder.find_document_name(name)
    ]
    if selection := await choose_option(context, "Open in $EDITOR", options):
        context.editor.open_file(folder.paths[selection[0]], selection[1])


def _open_new_folder(context: ConsoleContext, path: str) -> None:
    context.deck.request_rescan(path)
    context.navigator.open_location(Location("folder", path))
    context.notifier.show_message("Created. Copy each participant's prompt to start the agents.")
