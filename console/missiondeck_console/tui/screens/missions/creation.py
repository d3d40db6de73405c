"""Create a Mission from a form, from a TOML file, as a follow-up, or for an ACP folder."""

import asyncio
import copy
import os
from collections.abc import Sequence

from missiondeck.bridge.adopt import adopt, require_adoptable_folder
from missiondeck.git.discovery import find_git_location
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.git_terms import resolve_git_terms
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_field, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.presentation.review_terms import format_brief
from missiondeck_console.tui.screens.missions.commands import (
    get_writable_workspace,
    list_coordinator_names,
)
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    WorkspaceSigningForm,
    open_or_create_workspace,
)
from missiondeck_console.tui.screens.missions.terms_form import (
    CHECKS_FIELD,
    ProposedTerms,
    prompt_and_sign_terms,
    split_lines,
)
from missiondeck_console.tui.widgets.form import FormField, FormValues

_WRITE_APPROVAL_CHOICES = {
    "need my approval": "required",
    "need approval only if declared risky": "not_required",
}


async def create_mission(signing_context: SigningContext) -> None:
    if workspace := await open_or_create_workspace(
        signing_context, signing_context.context.deck.roots[0]
    ):
        with workspace:
            await _prompt_mission_brief(signing_context, workspace, None)


async def create_follow_up(
    signing_context: SigningContext, mission_context: MissionContext
) -> None:
    await _prompt_mission_brief(
        signing_context,
        get_writable_workspace(signing_context, mission_context),
        mission_context.mission,
    )


async def create_mission_from_file(signing_context: SigningContext) -> None:
    if (
        workspace := await open_or_create_workspace(
            signing_context, signing_context.context.deck.roots[0]
        )
    ) is None:
        return

    def send_command(owner: Owner, values: FormValues) -> str:
        path = workspace.root / os.path.expanduser(values["file"])
        return owner.create_mission(MissionBrief.from_toml(path))

    example = (
        'objective = "Ship exports"',
        'done = ["Exports match the UI"]',
        'coordinator = "lead"',
    )
    body = [
        _format_workspace_line(workspace),
        BLANK_LINE,
        *(make_line((row, "code")) for row in example),
    ]
    with workspace:
        form = WorkspaceSigningForm(
            signing_context, workspace, CommandKind.CREATE_MISSION, send_command
        )
        fields = [FormField("file", "TOML file", hint="mission.toml")]
        await _sign_and_open_mission(
            signing_context, form, "New Mission from a file", "create", body, fields
        )


async def adopt_folder(signing_context: SigningContext, path: str) -> None:
    if (workspace := await open_or_create_workspace(signing_context, path)) is None:
        return
    titles = (row.title for row in signing_context.context.snapshot.folders if row.path == path)
    body = [
        make_line((next(titles, ""), "accent")),
        make_field("folder", (shorten_path(path, [str(workspace.root)]), "code")),
        BLANK_LINE,
        make_line("Its gates become the definition of done. Once it completes, you review"),
        make_line("its files and sign. Nothing is written into the folder."),
    ]
    with workspace:
        await asyncio.to_thread(require_adoptable_folder, workspace, path)
        form = WorkspaceSigningForm(
            signing_context,
            workspace,
            CommandKind.CREATE_MISSION,
            lambda owner, _: adopt(owner, path),
        )
        await _sign_and_open_mission(signing_context, form, "Adopt as a Mission?", "adopt", body)


async def _prompt_mission_brief(
    signing_context: SigningContext, workspace: Workspace, predecessor: Mission | None
) -> None:
    predecessor_id = predecessor.id if predecessor else None

    def build_brief(values: FormValues) -> MissionBrief:
        return MissionBrief.from_options(
            filter(None, [values["budget"].strip()]),
            values["permissions"].split(),
            done=split_lines(values["done"]),
            checks=split_lines(values.get("checks", "")),
            **{name: values[name] for name in ("objective", "coordinator", "deadline")},
            write_approval=_WRITE_APPROVAL_CHOICES[values["writes"]],
        )

    def send_command(owner: Owner, values: FormValues) -> str:
        return owner.create_mission(build_brief(values), follow_up_of=predecessor_id)

    def build_git_terms(values: FormValues) -> ProposedTerms[str]:
        git_terms = resolve_git_terms(workspace.worktree_root, values["base"] or None)
        brief = copy.replace(build_brief(values), git=git_terms)
        return ProposedTerms(
            format_brief(brief),
            lambda owner: owner.create_mission(brief, follow_up_of=predecessor_id),
        )

    names = await list_coordinator_names(workspace)
    default_name = ids.shorten_id(predecessor.coordinator.agent_id) if predecessor else ""
    fields = [
        FormField("objective", "Objective", hint="its first line is the title", kind="text"),
        FormField("done", "Done when", hint="one criterion per line", kind="text"),
        FormField(
            "coordinator",
            "Coordinator",
            default_name if default_name in names else "",
            choices=names,
        ),
        FormField("deadline", "Deadline", hint="none, 2h or 2030-01-31T17:00Z", required=False),
        FormField("budget", "Budget", hint="none, or $5 500k 2h toolCalls=900", required=False),
        FormField(
            "permissions", "May use", hint="nothing, or db:orders=read,write", required=False
        ),
        FormField("writes", "Writes", choices=list(_WRITE_APPROVAL_CHOICES)),
    ]
    body = [
        make_line(("after ", "muted"), (predecessor.title, "accent"))
        if predecessor
        else _format_workspace_line(workspace)
    ]
    kind, title = (
        (CommandKind.CREATE_FOLLOW_UP, "Follow-up Mission")
        if predecessor
        else (CommandKind.CREATE_MISSION, "New Mission")
    )
    if find_git_location(workspace.root) is None:
        form = WorkspaceSigningForm(signing_context, workspace, kind, send_command)
        await _sign_and_open_mission(signing_context, form, title, "create", body, fields)
        return
    checks = "\n".join(check.command for check in predecessor.checks) if predecessor else ""
    fields[2:2] = [
        CHECKS_FIELD._replace(value=checks),
        FormField("base", "Base", hint="the current branch, or any ref", required=False),
    ]
    if mission_id := await prompt_and_sign_terms(
        signing_context, workspace, kind, (title, "create"), body, fields, build_git_terms
    ):
        signing_context.context.navigator.open_location(Location("mission", mission_id))


async def _sign_and_open_mission(
    signing_context: SigningContext,
    form: WorkspaceSigningForm[str],
    title: str,
    submit_label: str,
    body: Sequence[Line],
    fields: Sequence[FormField] = (),
) -> None:
    if await form.show_form(title, submit_label, body, fields) and form.result:
        signing_context.context.navigator.open_location(Location("mission", form.result))


def _format_workspace_line(workspace: Workspace) -> Line:
    return make_line(("in ", "muted"), (shorten_path(str(workspace.root)), "code"))
